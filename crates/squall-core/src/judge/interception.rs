//! Keeps the limits of interception from deciding a verdict.

use std::time::Duration;

use super::record::Record;
use super::span::{covered, length};
use crate::condition::Metric;
use crate::result::RunResult;
use crate::units::format_duration;
use crate::words::{count, quote};

/// A fault on a proxy counts as whole if new containers or pods went without it for at most this share of its time.
const TOLERATED_LAPSE: f64 = 0.1;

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
    // A proxy resets connections as it moves in, so no earlier failure can be due to that.
    let moved_in = record.lapses.first().map(|lapse| lapse.start).unwrap_or_default();
    let failed_before =
        record.samples.iter().any(|sample| sample.error.is_some() && sample.finished() < moved_in);
    if (1..=record.late_resets).contains(&failures) && !failed_before {
        return Some(format!(
            "The failure may be Squall's doing, because it reset {} to bring a new container or pod to its proxy",
            count(record.late_resets, "open connection")
        ));
    }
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
        record.bypass.map(str::to_owned).or_else(|| long_lapse(record))?
    ))
}

fn long_lapse(record: &Record) -> Option<String> {
    record.faults.iter().zip(&record.outline().faults).find_map(|(fault, outline)| {
        let window = fault.window().filter(|_| outline.params.get("proxy").is_some())?;
        let (lapse, all) = (covered(&window, &record.lapses), length(&window));
        (lapse > all.mul_f64(TOLERATED_LAPSE)).then(|| {
            format!(
                "for {} of the {} of {}, a new container or pod was at work before its proxy had moved in; \
                 make the fault last ten times as long as that",
                format_duration(lapse),
                format_duration(all),
                quote(&outline.name)
            )
        })
    })
}

/// Explains why the proxies have not seen every call up to the end of the faults.
pub(super) fn uncounted_calls(record: &Record) -> Option<String> {
    let end = record.faults.iter().filter_map(|fault| Some(fault.window()?.end)).max()?;
    let lapse = Some(covered(&(Duration::ZERO..end), &record.lapses)).filter(|lapse| !lapse.is_zero())?;
    Some(format!("for {}, the calls of a new container or pod went past its proxy", format_duration(lapse)))
}
