//! What a rule asks for, as plain data.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::RuleError;
use crate::limits;
use crate::protocol::database::DatabaseError;

/// An action, and the share of the traffic that it applies to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rule {
    /// The chance, from 0 to 100, of choosing each matching call. For a connection it is drawn once,
    /// and holds for both directions.
    pub percent: f64,
    /// Starts the rule's own random stream. The same seed gives the same sequence of decisions.
    pub seed: u64,
    pub action: Action,
}

/// What a rule does, and in which layer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    /// Acts on the bytes of a client's connection, under any protocol.
    Connection(Direction, ConnectionAction),
    /// Acts on the matching calls, so it needs a protocol that reads them.
    Call(RequestMatch, CallAction),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    /// From the client to the server.
    Upstream,
    /// From the server to the client.
    Downstream,
    Both,
}

/// What a rule does to each direction that it holds. Only `Reset`, `Limit` and `Discard` lose bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConnectionAction {
    /// Each chunk leaves `delay` after it arrived, moved by a uniform time from `-early` to `+late`.
    Delay { delay: Duration, early: Duration, late: Duration },
    /// Paces each connection to this many bytes a second.
    Throttle { rate: u64 },
    /// Writes pieces of `size` bytes, give or take `variation`, and pauses after each.
    Slice { size: u64, variation: u64, pause: Duration },
    /// Holds everything, the close included, until it is disarmed.
    Stall,
    /// Passes the close on late.
    SlowClose { delay: Duration },
    /// Holds the next bytes or close for `after`, then resets both peers.
    Reset { after: Duration },
    /// Refuses each attempt that is screened, and resets any other new client. Open connections are left alone.
    Refuse,
    /// Gives no answer to each attempt that is screened. Any other client has connected already, and is left alone.
    IgnoreAttempt,
    /// Passes this many bytes, then closes both peers.
    Limit { bytes: u64 },
    /// Drops all bytes. Closes after `close_after` without any, and when it is disarmed.
    Discard { close_after: Option<Duration> },
    /// Resets each connection that was open when the rule was armed, even an idle one.
    Drop,
    /// Like `Drop`, and sends each new connection to this address. Those are reset when it is disarmed.
    Failover { to: SocketAddr },
}

impl ConnectionAction {
    /// Whether the action decides if a client may connect, and does nothing to open connections.
    pub(crate) fn acts_on_attempts(self) -> bool {
        matches!(self, Self::Refuse | Self::IgnoreAttempt)
    }
}

/// Selects calls as the client sent them. Every part that is given must hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RequestMatch {
    /// The method, in any letter case.
    pub method: Option<String>,
    /// A glob over the whole path, undecoded and without the query. `*` is any run of characters,
    /// `/` included, and `?` is one character.
    pub path: Option<String>,
    /// Each name, in any letter case, must occur with exactly this value.
    pub headers: Vec<(String, String)>,
    /// With this, the rule is about the statements of a database, and not about HTTP requests.
    pub statements: Option<StatementMatch>,
    /// How many of the matching calls are left alone at first.
    pub skip: u64,
    /// The most calls that the rule chooses.
    pub times: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StatementMatch {
    /// A glob over the whole statement or its first word, in any letter case.
    pub pattern: Option<String>,
    pub writes: Option<bool>,
}

/// What a rule does to a call that it chooses.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CallAction {
    /// Waits for `delay` plus a uniform share of `jitter`. If the client leaves in that time, the
    /// request is dropped and never forwarded.
    Delay { delay: Duration, jitter: Duration },
    /// Forwards the request at once, and passes its answer on that much later. The upstream gets to
    /// finish even if the client leaves. An answer or reset that a later rule gives is delayed too.
    DelayResponse { delay: Duration, jitter: Duration },
    /// Answers without calling the upstream.
    Respond(Reply),
    /// Has a database fail the statement.
    Fail(DatabaseError),
    /// Resets the client's connection, or its HTTP/2 stream, without calling the upstream.
    Reset,
    /// Forwards the request, reads the response, and ends the client's connection or stream without it.
    LoseResponse,
    /// Sends `text` in place of the response's body.
    ReplaceBody { text: String },
    /// Ends the response's body after `size` bytes.
    TruncateBody { size: u64 },
    /// Changes each byte of the response's body with this chance, from 0 to 100.
    CorruptBody { percent: f64 },
    /// Passes the body of each response on at `rate` bytes a second.
    Throttle { rate: u64 },
}

/// An answer that a rule gives in the upstream's place. The protocol checks it and writes it out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    /// An HTTP response, which is `text/plain` unless `headers` say otherwise.
    Http { code: u16, body: String, headers: Vec<(String, String)> },
    /// The status of a failed gRPC call. Other requests do not match a rule that gives it.
    Grpc { code: u8, message: String },
}

impl Rule {
    /// Checks the rule's numbers, and caps its times so that they are safe to add to a clock.
    pub(super) fn checked(mut self) -> Result<Self, RuleError> {
        use {CallAction as Call, ConnectionAction as Connection};
        let times = match &mut self.action {
            Action::Connection(_, Connection::Throttle { rate: 0 })
            | Action::Call(_, Call::Throttle { rate: 0 }) => return Err(RuleError::Zero("rate")),
            Action::Connection(_, Connection::Slice { size: 0, .. }) => return Err(RuleError::Zero("size")),
            Action::Connection(_, Connection::Delay { delay, early, late }) => vec![delay, early, late],
            Action::Connection(
                _,
                Connection::Slice { pause: time, .. }
                | Connection::SlowClose { delay: time }
                | Connection::Reset { after: time }
                | Connection::Discard { close_after: Some(time) },
            ) => vec![time],
            Action::Call(_, Call::Delay { delay, jitter } | Call::DelayResponse { delay, jitter }) => {
                vec![delay, jitter]
            }
            Action::Call(_, Call::CorruptBody { percent }) => check_percent(*percent).map(|()| Vec::new())?,
            _ => Vec::new(),
        };
        for time in times {
            *time = limits::LONGEST_DELAY.min(*time);
        }
        check_percent(self.percent).map(|()| self)
    }
}

fn check_percent(percent: f64) -> Result<(), RuleError> {
    if (0.0..=100.0).contains(&percent) { Ok(()) } else { Err(RuleError::Percent(percent)) }
}
