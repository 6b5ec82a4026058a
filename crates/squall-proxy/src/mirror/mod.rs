//! Lets proxies in other processes act as one with a proxy in this process, which is called their original.
//!
//! A [`Mirror`] carries out the [`Orders`] of its original, and sends back a [`Report`] of what it has seen. The
//! original adds each report to its own counters, so whoever arms a rule on it or counts its calls gets the sum over
//! all mirrors. How the messages travel is up to the caller.

mod follower;
mod group;
mod original;
mod turns;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::follower::Mirror;
pub use self::group::{Link, Mirrors};
pub(crate) use self::turns::Mirrored;
use crate::call::{CallCount, WriteEvent};
use crate::{CallName, Dialect, Rule, RuleStats, Shortage};

/// All that an original wants of one mirror. Each message holds the whole state, so earlier ones may be skipped.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Orders {
    /// The rules that have not been disarmed, in the order in which they were armed.
    rules: Vec<Order>,
    takes_census: bool,
    /// Set while writes are watched. It is the key under which they are hashed.
    writes: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Order {
    id: u64,
    /// The rule with this mirror's own seed, and with its part of `times`.
    rule: Rule,
    /// A number that grows each time that the rule is retuned.
    revision: u64,
    is_wound_down: bool,
}

/// What a mirror has seen since its previous report, so none may be skipped.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    rules: Vec<RuleReport>,
    calls: u64,
    connections: u64,
    received: u64,
    census: Vec<(CallName, CallCount)>,
    #[serde(default)]
    unnamed_calls: u64,
    dialect: Option<Dialect>,
    shortage: Option<Shortage>,
    /// The writes, with the key of the watch that saw them.
    writes: Option<(u64, Vec<WriteEvent>)>,
}

#[derive(Debug, Serialize, Deserialize)]
struct RuleReport {
    id: u64,
    /// The counters since the rule was armed.
    stats: RuleStats,
    /// The calls that it has newly chosen, each with how long ago that was.
    chosen: Vec<(Duration, CallName)>,
}
