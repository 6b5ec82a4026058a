//! What to do to which requests. Nothing here touches a socket or depends on the version of HTTP.

mod delay;
mod grpc;
mod ledger;
mod list;
mod live;
mod matcher;
mod pick;

use std::time::Duration;

use http::{HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

use crate::RuleError;

pub(crate) use delay::Delays;
pub(crate) use grpc::is_grpc;
pub use ledger::RuleStats;
pub use list::Armed;
pub(crate) use list::{Outcome, RuleList};
pub(crate) use live::Reply;
pub(crate) use pick::{Change, Pick};

/// An action, and the requests that it applies to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rule {
    pub matcher: RequestMatch,
    /// From 0 to 100: the chance for each matching request, drawn independently.
    pub percent: f64,
    /// Starts the rule's own random stream. The same seed gives the same sequence of decisions.
    pub seed: u64,
    pub action: Action,
}

/// Selects requests as the client sent them. Every part that is given must hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RequestMatch {
    /// In any letter case.
    pub method: Option<String>,
    /// A glob over the whole path, undecoded and without the query. `*` is any run of characters,
    /// `/` included, and `?` is one character.
    pub path: Option<String>,
    /// Each name, in any letter case, must occur with exactly this value.
    pub headers: Vec<(String, String)>,
}

/// What a rule does to a request that it selects.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    /// Waits for `delay` plus a uniform share of `jitter`. If the client leaves in that time, the
    /// request is dropped and never forwarded.
    Delay { delay: Duration, jitter: Duration },
    /// Forwards the request at once, and passes its answer on that much later. The upstream gets to
    /// finish even if the client leaves. An answer or reset that a later rule gives is delayed too.
    DelayResponse { delay: Duration, jitter: Duration },
    /// Answers without calling the upstream, as `text/plain` unless `headers` say otherwise.
    Respond { code: u16, body: String, headers: Vec<(String, String)> },
    /// Fails a gRPC call without calling the upstream. Other requests do not match.
    GrpcStatus { code: u8, message: String },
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

fn parse_header((name, value): &(String, String)) -> Result<(HeaderName, HeaderValue), RuleError> {
    Ok((
        name.parse().map_err(|_| RuleError::HeaderName(name.clone()))?,
        value.parse().map_err(|_| RuleError::HeaderValue(name.clone()))?,
    ))
}
