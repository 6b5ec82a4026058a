//! Rules, their counters, and the lists that hold those in force. Nothing here touches a socket.

mod action;
mod list;
mod live;
mod matcher;
mod stats;

pub use action::{Action, CallAction, ConnectionAction, Direction, Reply, RequestMatch, Rule};
pub use list::Armed;
pub(crate) use list::{CallCheck, RuleList, Rules};
pub(crate) use live::{LiveRule, Settings, fraction};
pub(crate) use matcher::Call;
pub use stats::RuleStats;
