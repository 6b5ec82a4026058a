//! `when`, `interval`, `cron`, `wait` and `dryRun`.

use std::time::Duration;

use squall_core::diagnostic::Diagnostics;
use squall_core::document::Node;

use super::Kind;
use super::keys::Map;
use crate::fields::Fields;

/// The translated `schedule`, and its interval if it has one.
pub(super) fn translate(kind: Kind, scenario: Map, found: &mut Diagnostics) -> (Fields, Option<Duration>) {
    let when = match kind {
        Kind::Killing | Kind::Rollout => Some("periodic"),
        Kind::GorillaKill | Kind::NodeDrain => {
            scenario.needed("when", found).and_then(|_| scenario.choice("when", &["once", "periodic"], found))
        }
    };
    let interval = scenario.positive("interval", found);
    let wait = scenario.duration("wait", found).filter(|wait| !wait.is_zero());
    let every = scenario.get("interval");
    let cron = scenario.get("cron");
    let mut schedule = Fields::at(&scenario.node.origin).copy("every", every).copy("cron", cron);
    match (when, every, cron) {
        (Some("once"), None, None) => schedule = schedule.text("once", "true"),
        (Some("once"), Some(extra), _) | (Some("once"), _, Some(extra)) => {
            found.error(
                &extra.origin,
                "`when: once` takes no `interval` or `cron`",
                "remove it, or write `when: periodic`",
            );
        }
        (Some(_), None, None) | (Some(_), Some(_), Some(_)) => {
            found.error(
                scenario.origin_of("cron"),
                "a periodic scenario needs one of `interval` and `cron`",
                "write just one, such as `interval: 5m`",
            );
        }
        (_, _, Some(_)) if wait.is_some() => {
            found.error(scenario.origin_of("wait"), "`wait` cannot be used with `cron`", "remove it");
        }
        _ => {}
    }
    if let Some(interval) = interval.filter(|interval| wait >= Some(*interval)) {
        scenario.outlasts("wait", interval, found);
    }
    (schedule.copy("wait", wait.and(scenario.get("wait"))), interval)
}

pub(super) fn dry_run(scenario: Map, found: &mut Diagnostics) -> Option<Node> {
    let is_dry = scenario.flag("dryRun", found)?;
    Some(Node::scalar(&is_dry.to_string(), scenario.origin_of("dryRun")))
}
