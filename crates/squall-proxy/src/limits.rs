//! Every bound on a buffer or a wait. `docs/reference/proxy.md` states them for users.

use std::time::Duration;

const KIB: usize = 1024;

pub(crate) const HEAD_SIZE: usize = 64 * KIB;
pub(crate) const HEAD_FIELDS: usize = 100;
/// Room behind a head for a longer `Host` or a short body, so that most messages are built in one allocation.
pub(crate) const HEAD_SLACK: usize = 256;
pub(crate) const HTTP_BUFFER: usize = 128 * KIB;
pub(crate) const RELAY_BUFFER: usize = 64 * KIB;
pub(crate) const STREAMS: u32 = 1024;
pub(crate) const STREAM_WINDOW: u32 = HTTP_BUFFER as u32;
/// What one HTTP/2 stream queues for a peer, besides the frame in hand.
pub(crate) const STREAM_SEND_BUFFER: usize = 64 * KIB;
/// The most that is read at once from the HTTP/1.1 upstream of a stream, so that its buffers fit a window.
pub(crate) const STREAM_READ: usize = 32 * KIB;
/// Room for every stream, so that those which a rule holds cannot starve the others.
pub(crate) const CONNECTION_WINDOW: u32 = STREAMS * STREAM_WINDOW;
/// How often one stream is sent upstream. A GOAWAY can cost two attempts: the one that it refuses, and one
/// in which hyper notes that the connection has closed.
pub(crate) const STREAM_ATTEMPTS: usize = 4;
pub(crate) const DRAIN_SIZE: usize = 64 * KIB * KIB;
pub(crate) const IDLE_UPSTREAMS: usize = 64;
/// Twice what 300 MB/s needs to pass through a delay of 100 ms.
pub(crate) const DELAY_BUFFER: usize = 64 * KIB * KIB;
/// The most that all delays hold together, however much memory there is.
pub(crate) const ALL_DELAY_BUFFERS: usize = 256 * KIB * KIB;
/// The size of a delayed connection's read while delays hold all that they may. It may still hold one such read.
pub(crate) const SMALL_READ: usize = 4 * KIB;
#[cfg(target_os = "linux")]
pub(crate) const SPLICE_PIPE: usize = 256 * KIB;
/// Smaller reads are copied: unlike `splice`, a short read shows that the socket is drained, which saves a call.
#[cfg(target_os = "linux")]
pub(crate) const SPLICE_FROM: usize = 16 * KIB;
pub(crate) const READ_AHEAD: usize = 1024 * KIB;
/// How much of a database's message is looked at. The rest is streamed.
pub(crate) const STATEMENT_SIZE: usize = 64 * KIB;
/// How much text of prepared statements one session keeps.
pub(crate) const PREPARED_TEXT: usize = 16 * KIB * KIB;
/// How many messages of one session may wait for their answers while Squall keeps a record of each.
pub(crate) const PENDING_MESSAGES: usize = 1 << 20;
/// How many delayed answers one session holds before it stops reading from the server.
pub(crate) const HELD_ANSWERS: usize = 4096;

pub(crate) const RESOLVE: Duration = Duration::from_secs(10);
pub(crate) const CONNECT: Duration = Duration::from_secs(10);
pub(crate) const HANDSHAKE: Duration = Duration::from_secs(10);
pub(crate) const UPSTREAM_TURN: Duration = Duration::from_secs(40);
pub(crate) const HTTP_SILENCE: Duration = Duration::from_secs(60 * 60);
pub(crate) const HALF_CLOSED_SILENCE: Duration = Duration::from_secs(10 * 60);
pub(crate) const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);
pub(crate) const LINGER: Duration = Duration::from_secs(30);
pub(crate) const LINGER_SILENCE: Duration = Duration::from_secs(5);
pub(crate) const DRAIN_TIME: Duration = Duration::from_secs(5);
pub(crate) const LOST_RESPONSE: Duration = Duration::from_secs(5);
/// How long a new client may be silent before the upstream is asked whether it speaks first.
pub(crate) const CLIENTS_TURN: Duration = Duration::from_millis(100);
/// How long a client whose answer is being lost gets to send the Sync that commits its work.
pub(crate) const LAST_SYNC: Duration = Duration::from_secs(1);
/// How long a connection that was dialled in advance is kept for a request that a rule holds.
pub(crate) const UNUSED_UPSTREAM: Duration = Duration::from_secs(1);
/// How long an upstream gets to finish a delayed request whose caller has left.
pub(crate) const DETACHED_CALL: Duration = Duration::from_secs(30);
/// A reused connection that ends later than this after a request was not closed for being idle.
pub(crate) const IDLE_CLOSE_RACE: Duration = Duration::from_secs(1);
/// A receiver that closes sooner than this after a held close was not waiting for it.
pub(crate) const CLOSE_NOTICED: Duration = Duration::from_millis(500);
/// A throttle that holds a transfer back for less than this in all has not slowed it.
pub(crate) const THROTTLE_NOTICED: Duration = Duration::from_millis(1);
pub(crate) const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
pub(crate) const SHORTAGE_PAUSE: Duration = Duration::from_millis(20);
/// How often a stream that waits for memory is recorded as a shortage. Thousands may wait at once.
pub(crate) const MEMORY_PAUSE: Duration = Duration::from_millis(250);
/// How long a full share of responses may free nothing before streams that their clients do not read are reset.
pub(crate) const STALLED_STREAMS: Duration = Duration::from_secs(1);
/// How long it may free nothing before those clients are closed, since resets have not been enough.
pub(crate) const STALLED_CLIENTS: Duration = Duration::from_secs(5);
/// How long a new client waits for idle upstream connections to close, before idle clients are closed for it.
/// It does not wait for requests to end, since a stream may never do so.
pub(crate) const ADMISSION: Duration = Duration::from_millis(100);
/// How long a connection is tried again while the system lacks the means for it.
pub(crate) const STARVATION: Duration = Duration::from_secs(60);
/// How long an HTTP client must have been idle before it is closed to make room.
pub(crate) const IDLE_GRACE: Duration = Duration::from_secs(2);
/// The idle time allowed to a client that is yet to send a request, and so is less ready for a close.
pub(crate) const LONG_IDLE_GRACE: Duration = Duration::from_secs(10);
/// The cap on every wait in a rule, which makes the wait safe to add to any clock.
pub(crate) const LONGEST_DELAY: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Enough for a resolver's files and sockets, and for the connection that follows.
pub(crate) const SPARE_DESCRIPTORS: usize = 4;
pub(crate) const WORKERS: usize = 8;
pub(crate) const RESOLVER_THREADS: usize = 8;
/// The kernel lowers this to its own maximum.
pub(crate) const ACCEPT_BACKLOG: i32 = 4096;
