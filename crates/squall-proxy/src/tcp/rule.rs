//! What to do to which connections.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{RuleError, limits};

/// An action, and the connections that it applies to.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TcpRule {
    /// From 0 to 100: the chance for each connection, drawn once, and shared by both directions.
    pub percent: f64,
    /// Starts the rule's own random stream.
    pub seed: u64,
    pub direction: Direction,
    pub action: TcpAction,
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
pub enum TcpAction {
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
    /// Resets each new client without calling the upstream. Open connections are left alone.
    Refuse,
    /// Passes this many bytes, then closes both peers.
    Limit { bytes: u64 },
    /// Drops all bytes. Closes after `close_after` without any, and when it is disarmed.
    Discard { close_after: Option<Duration> },
}

/// What a rule has done so far, as one consistent snapshot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TcpStats {
    /// Connections that met this rule.
    pub seen: u64,
    /// Of those, the ones that `percent` drew.
    pub drawn: u64,
    /// Of those, the ones that were in use, and that it acted on while the receiver had not closed.
    pub touched: u64,
    /// Chunks or closes whose delay was timed, or pieces written.
    pub acts: u64,
    /// The bytes that it let through or dropped, for actions that count them.
    pub bytes: u64,
    /// What those acts took, by the clock.
    pub time: Duration,
}

impl TcpRule {
    /// Checks the rule, and caps its times so that they are safe to add to a clock.
    pub(super) fn checked(mut self) -> Result<Self, RuleError> {
        if !(0.0..=100.0).contains(&self.percent) {
            return Err(RuleError::Percent(self.percent));
        }
        let times = match &mut self.action {
            TcpAction::Throttle { rate: 0 } => return Err(RuleError::Zero("rate")),
            TcpAction::Slice { size: 0, .. } => return Err(RuleError::Zero("size")),
            TcpAction::Delay { delay, early, late } => vec![delay, early, late],
            TcpAction::Slice { pause: time, .. }
            | TcpAction::SlowClose { delay: time }
            | TcpAction::Reset { after: time }
            | TcpAction::Discard { close_after: Some(time) } => vec![time],
            _ => Vec::new(),
        };
        for time in times {
            *time = limits::LONGEST_DELAY.min(*time);
        }
        Ok(self)
    }
}
