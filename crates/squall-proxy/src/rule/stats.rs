//! Counts what a rule really did. Every time in it is read from the clock.

use std::ops::Add;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// What a rule has done so far, as one consistent snapshot.
///
/// A rule on connections counts connections, and a rule on calls counts calls. For a delay of calls,
/// `touched` is always `served + abandoned + waiting`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleStats {
    /// The connections or calls that reached this rule while it was armed.
    pub seen: u64,
    /// How many of `seen` the matcher selected. Every connection matches.
    pub matched: u64,
    /// How many of `matched` were chosen by `skip`, `times` and `percent`.
    pub drawn: u64,
    /// How many of the `drawn` calls were given a wait above zero.
    pub due: u64,
    /// How many of `drawn` the rule acted on while their receiver was still there.
    pub touched: u64,
    /// Waits of calls that ran their full time.
    pub served: u64,
    pub served_time: Duration,
    /// Waits that were cut short: the client gave up, the rule let go, or another rule ended the connection.
    pub abandoned: u64,
    pub abandoned_time: Duration,
    /// How many of the `abandoned` waits ended because the client gave up.
    pub given_up: u64,
    /// The time from the arrival of each such call until its client gave up, which shows the clients' own timeout.
    pub given_up_time: Duration,
    /// Waits still under way.
    pub waiting: u64,
    pub waiting_time: Duration,
    /// The chunks or closes of connections whose delay was timed, or the pieces that were written.
    pub acts: u64,
    /// The bytes that were let through, dropped or open to corruption, for actions that count them.
    pub bytes: u64,
    /// Bytes of bodies that were corrupted, cut off or put in.
    pub bytes_changed: u64,
    /// How long the `acts` or the paced `bytes` took, without the pauses of their sender.
    pub time: Duration,
    /// The latest reason why a rule on statements could not see or touch a client's traffic.
    pub obstacle: Option<Obstacle>,
}

impl Add for RuleStats {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            seen: self.seen + other.seen,
            matched: self.matched + other.matched,
            drawn: self.drawn + other.drawn,
            due: self.due + other.due,
            touched: self.touched + other.touched,
            served: self.served + other.served,
            served_time: self.served_time + other.served_time,
            abandoned: self.abandoned + other.abandoned,
            abandoned_time: self.abandoned_time + other.abandoned_time,
            given_up: self.given_up + other.given_up,
            given_up_time: self.given_up_time + other.given_up_time,
            waiting: self.waiting + other.waiting,
            waiting_time: self.waiting_time + other.waiting_time,
            acts: self.acts + other.acts,
            bytes: self.bytes + other.bytes,
            bytes_changed: self.bytes_changed + other.bytes_changed,
            time: self.time + other.time,
            obstacle: self.obstacle.or(other.obstacle),
        }
    }
}

/// Why a rule on statements cannot act on a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Obstacle {
    #[error(
        "a session was passed on unread, because its TLS leads beyond loopback; turn TLS off in the client"
    )]
    RemoteTls,
    #[error(
        "a session was passed on unread, because it is encrypted from its first byte; turn TLS off in the client"
    )]
    Encrypted,
    #[error(
        "a session was passed on unread, because a client refused Squall's certificate; \
         let the client accept any, or give the proxy `certFile` and `keyFile`"
    )]
    CertificateRefused,
    #[error(
        "a session was passed on unread, because the server takes this user only with TLS; add a `host` line to pg_hba.conf"
    )]
    ServerNeedsTls,
    #[error("a session was passed on unread, because it is compressed; turn compression off in the client")]
    Compressed,
    #[error(
        "a session was passed on unread, because it does not follow the proxy's protocol, or uses a part that Squall does not know"
    )]
    NotUnderstood,
    #[error(
        "a statement was passed on unread, because its session has more prepared or pending than Squall keeps"
    )]
    TooMany,
    #[error("the database speaks a protocol that has no such error")]
    NoSuchError,
}

/// [`RuleStats`], with what it takes to keep the time of unfinished waits.
#[derive(Debug)]
pub(crate) struct Counters {
    /// The counts as of `settled_at`.
    pub(super) stats: RuleStats,
    settled_at: Instant,
}

impl Counters {
    pub(super) fn new() -> Self {
        Self { stats: RuleStats::default(), settled_at: Instant::now() }
    }

    /// Brings `waiting_time` up to date without a record of each wait, and gives the time.
    pub(super) fn settle(&mut self) -> Instant {
        let now = Instant::now();
        let waiting = u32::try_from(self.stats.waiting).unwrap_or(u32::MAX);
        self.stats.waiting_time += (now - self.settled_at) * waiting;
        self.settled_at = now;
        now
    }

    pub(crate) fn begin_wait(&mut self) -> Instant {
        let began = self.settle();
        self.stats.touched += 1;
        self.stats.waiting += 1;
        began
    }

    /// `gave_up_after` is `None` if it was a rule that cut the wait short.
    pub(crate) fn end_wait(&mut self, began: Instant, served: bool, gave_up_after: Option<Duration>) {
        let waited = self.settle() - began;
        let stats = &mut self.stats;
        stats.waiting -= 1;
        stats.waiting_time = stats.waiting_time.saturating_sub(waited);
        if served {
            stats.served += 1;
            stats.served_time += waited;
        } else {
            stats.abandoned += 1;
            stats.abandoned_time += waited;
            if let Some(patience) = gave_up_after {
                stats.given_up += 1;
                stats.given_up_time += patience;
            }
        }
    }
}
