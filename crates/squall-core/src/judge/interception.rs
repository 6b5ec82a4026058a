//! Keeps the limits of interception from deciding a verdict.

use super::record::Record;
use crate::condition::Metric;
use crate::result::RunResult;
use crate::words::count;

/// Explains why a violation may be Squall's own doing: it interrupted at least as many calls as there are failures.
pub(super) fn excuse(result: &RunResult, record: &Record) -> Option<String> {
    // An interrupted call fails at once. It makes nothing slow, and changes no number and no workload.
    let mut failed = result.hypotheses.iter().filter(|hypothesis| hypothesis.worst.has_failed());
    if failed.any(|hypothesis| hypothesis.metric.is_speed() || hypothesis.metric == Metric::Value)
        || result.fault_log.iter().any(|fault| fault.effect.unrecovered.is_some())
    {
        return None;
    }
    let of_samples = result.probe_summary.iter().map(|probe| probe.failed);
    let of_load = result.load.iter().map(|load| load.failed);
    let of_command = result.command.iter().map(|end| u64::from(end.symptom.is_some()));
    let failures: u64 = of_samples.chain(of_load).chain(of_command).sum();
    (1..=record.interrupted_calls).contains(&failures).then(|| {
        format!(
            "The failure may be Squall's doing, because a signal interrupted {} that it had trapped; \
             to rewrite addresses instead, set SQUALL_INTERCEPT=environment",
            count(record.interrupted_calls, "call")
        )
    })
}

/// Explains why the run cannot hold if some connections may have gone past the faults.
pub(super) fn doubt(record: &Record) -> Option<String> {
    Some(format!(
        "The run cannot hold, because connections may have gone past its faults: {}",
        record.bypass?
    ))
}
