//! Squall's data path: a streaming reverse proxy for HTTP/1.1 and HTTP/2, and a TCP proxy.
//!
//! This crate is internal to the `squall` binary and offers no stable Rust API.
//!
//! A [`Proxy`] knows nothing of scenarios. It reads an immutable list of [`Rule`]s, which
//! [`Proxy::arm`] and [`Armed::disarm`] replace atomically. Connections run on the crate's own
//! threads, so a busy caller adds no jitter. No two client connections share an upstream connection.
//!
//! # What changes with no rule armed
//!
//! - `Host` becomes the upstream's, unless [`Config::preserve_host`] is set, and the upstream's path
//!   is prefixed.
//! - `Keep-Alive`, `Proxy-Connection` and the headers that `Connection` names are removed, and `TE`
//!   keeps only `trailers`. An offer to upgrade to `h2c` is removed too, since rules could not see
//!   the requests after it.
//! - Headers of one name are grouped. Names in trailers and 1xx responses are written in Title-Case.
//! - Chunks may be cut differently and lose their extensions. An HTTP/1.1 response that ends by
//!   closing its connection is passed on in chunks.
//!
//! # When a peer fails
//!
//! An upstream that cannot be reached, or gives no valid answer, causes a 502; a TCP client is
//! reset. An idle upstream connection that has closed is replaced. A request that was written is
//! never sent again: if a reused connection ends without a byte of the answer, the client's ends in
//! the same way, and the client decides whether to retry, as it would with no proxy.
//!
//! A half-close is passed on. During a delay it counts as leaving, because TCP shows no difference.
//!
//! # Limits
//!
//! | What | Limit | Beyond it |
//! |---|---|---|
//! | A message head, or trailers | 64 KiB, 100 fields | 431 for a request head, 502 for a response head; trailers end the connection |
//! | HTTP buffers | 128 KiB each for reading and writing, per socket | The sender waits |
//! | HTTP/2 | 1024 streams on a connection, each with windows of 128 KiB | The sender waits |
//! | TCP and upgraded connections | 64 KiB per direction (256 KiB if spliced), held only while the receiver is slow | The sender waits |
//! | Bytes in a TCP delay | 64 MiB per direction, 512 MiB for the process | The sender waits |
//! | Reading ahead of a waiting request | 1 MiB | The sender waits, and a close behind the unread bytes goes unseen |
//! | 1xx responses that the client has not read | 64 KiB | Further ones are dropped |
//! | Reading a response that a rule drops | 5 s | The upstream is left |
//! | Resolving a name; connecting to all its addresses | 10 s each | 502 |
//! | A TLS handshake | 10 s | A client is closed; an upstream gives a 502 |
//! | Silence on an HTTP connection, delays aside | 1 h | Closed |
//! | Silence after a half-close | 10 min | Closed |
//! | Silence on an open TCP or upgraded connection | While both peers answer keep-alive probes, sent after 60 s | Reset |
//! | Discarding input after the last response | 30 s, or 5 s of silence | Closed |
//! | Worker threads | One per core, at most 8, for the whole process | |
//! | Connections | The process's descriptors, two for each | Accepting is retried every 50 ms |

mod address;
mod error;
mod http1;
mod http2;
mod limits;
mod listener;
mod proxy;
mod relay;
mod remote;
mod response;
mod rules;
mod set;
mod socket;
mod stream;
mod tcp;
mod timer;
mod tls;
mod workers;

pub use error::{RuleError, StartError};
pub use proxy::{Config, Protocol, Proxy};
pub use remote::{RemoteRule, Socket};
pub use rules::{Action, Armed, RequestMatch, Rule, RuleStats};
pub use set::ProxySet;
pub use tcp::{ArmedTcp, Direction, TcpAction, TcpControl, TcpRule, TcpStats, Traffic};
pub use tls::Tls;
