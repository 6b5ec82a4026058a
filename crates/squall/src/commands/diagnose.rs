//! `squall diagnose`: explains a report in plain words.

use std::path::PathBuf;

use serde_json::json;
use squall_core::exit::Exit;
use squall_report::Nature;

use crate::failure::Outcome;
use crate::output::Output;
use crate::recorded;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A JSON report
    report: PathBuf,
}

pub(crate) fn execute(args: &Args, output: Output) -> Outcome {
    let text = squall_report::diagnose(&recorded::read(&args.report)?, nature_of);
    output.data(&text, &json!({ "text": text }));
    Ok(Exit::Success)
}

/// By the kind's name, because a report can hold kinds that this build does not have.
fn nature_of(kind: &str) -> Nature {
    match kind.split_once('.').unwrap_or_default() {
        (_, "latency" | "timeout" | "bandwidth" | "blackhole" | "slice" | "slow-close" | "pause") => {
            Nature::Slows
        }
        (_, "status-inject" | "status" | "refuse" | "reset") => Nature::Rejects,
        (_, "lost-response") | ("tcp", "limit") => Nature::LosesAnswers,
        (_, "body") => Nature::Corrupts,
        (_, "kill") | ("k8s", "pod-kill" | "container-kill" | "node-drain") => Nature::Kills,
        (_, "hog" | "burn") => Nature::Starves,
        ("disk", "fill") => Nature::FillsDisk,
        _ => Nature::Other,
    }
}
