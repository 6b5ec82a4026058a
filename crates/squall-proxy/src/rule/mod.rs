//! Rules, their counters, and the lists that hold those in force. Nothing here touches a socket.

mod action;
mod list;
mod live;
mod matcher;
mod stats;

pub use action::{
    Action, CallAction, ConnectionAction, Direction, Reply, RequestMatch, Rule, StatementMatch,
};
pub use list::Armed;
pub(crate) use list::{CallCheck, RuleList, Rules};
pub(crate) use live::{LiveRule, Settings, fraction};
pub use matcher::CallName;
pub(crate) use matcher::{Call, Fit, Matcher};
pub use stats::{Obstacle, RuleStats};
