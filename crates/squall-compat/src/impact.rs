//! The impact of a fault whose record does not give one.
//!
//! Reports and journals from before Squall recorded impacts, litmus-lite's reports and ChaosBlade's plugin specs
//! all have only a name. A new kind declares its impact, and needs no line here.

use squall_core::fault::Impact;
use squall_core::result::RunResult;

/// Gives an impact to each fault that has none, as in an old run or from a plugin, so that the run gets its remedies.
pub fn with_impacts(mut result: RunResult) -> RunResult {
    for fault in result.fault_log.iter_mut().filter(|fault| fault.impact.is_undeclared()) {
        fault.impact = impact_by_name(&fault.kind);
    }
    result
}

/// The impact that a kind's name suggests. A plugin's action is taken to do what a built-in one of that name does.
pub(crate) fn impact_by_name(kind: &str) -> Impact {
    match kind.split_once('.').unwrap_or_default() {
        (_, "latency" | "timeout" | "bandwidth" | "blackhole" | "slice" | "slow-close" | "pause")
        | ("net", "delay" | "loss" | "reorder" | "corrupt") => Impact::Slows,
        ("net", "partition") | ("dns", "block") | ("docker", "stop" | "disconnect") => Impact::CutsOff,
        (_, "status-inject" | "status" | "refuse" | "reset") => Impact::Rejects,
        (_, "lost-response") | ("tcp", "limit") => Impact::LosesAnswers,
        (_, "body") => Impact::Corrupts,
        (_, "kill") | ("docker", "restart") | ("k8s", "pod-kill" | "container-kill" | "node-drain") => {
            Impact::Kills
        }
        (_, "hog" | "burn") => Impact::Starves,
        ("disk", "fill") => Impact::FillsDisk,
        _ => Impact::Varies,
    }
}
