//! Says in plain words what happened in a run.

mod remedy;
mod symptoms;

use squall_core::event::RunEnd;
use squall_core::fault::Evidence;
use squall_core::output::NewLine;
use squall_core::result::{FaultResult, HypothesisResult, RunResult, ServiceState, Verdict};
use squall_core::words::{count, number, printable, quote};

pub(crate) use self::remedy::Remedy;
use crate::ledger;
use crate::recorded::{Recorded, Subject, subjects};
use crate::wording::{condition, moment, time};

/// From here on, more calls for each request are retries and not rounding.
const RETRYING: f64 = 1.5;

/// The parts of a diagnosis that say what to do. The HTML report shows the same ones.
pub(crate) struct Advice {
    pub(crate) breaches: Vec<String>,
    pub(crate) callers: Vec<String>,
    pub(crate) doubts: Vec<String>,
    pub(crate) remedies: Vec<Remedy>,
}

impl Advice {
    /// For a run of Squall's own.
    pub(crate) fn of(result: &RunResult) -> Self {
        Self::new(result, false, &subjects(result, true))
    }

    fn new(result: &RunResult, is_foreign: bool, subjects: &[Subject]) -> Self {
        Self {
            breaches: breaches(result),
            callers: result.fault_log.iter().flat_map(callers).collect(),
            doubts: doubts(result, is_foreign),
            remedies: remedy::all(result, is_foreign, subjects),
        }
    }
}

/// The whole diagnosis as text.
pub fn diagnose(report: &Recorded) -> String {
    let result = &report.result;
    let subjects = report.subjects(report.tells_probes_apart());
    let verdict = match result.verdict {
        Verdict::Held => "held",
        Verdict::Violated => "was violated",
        Verdict::Inconclusive => "is inconclusive",
    };
    let advice = Advice::new(result, report.foreign_tool.is_some(), &subjects);
    let remedies =
        advice.remedies.iter().map(|each| format!("{}: {}. {}", each.lead(), each.problem, each.advice));
    let sections = [
        ("Left behind", left_behind(result)),
        ("Faults", result.fault_log.iter().map(|each| fault(each, report.foreign_tool)).collect()),
        ("What broke", advice.breaches),
        ("What became of the writes", result.ledgers.iter().flat_map(ledger::account).collect()),
        ("What was seen", subjects.iter().flat_map(|each| symptoms::describe(each, result)).collect()),
        ("How callers behaved", advice.callers),
        ("What the services wrote only since the faults began", new_output(result)),
        ("What is not proven", advice.doubts),
        ("What usually helps", remedies.collect()),
        ("Warnings", result.warnings.clone()),
    ];
    let mut text = format!("{} {verdict}. {}\n", quote(&result.name), indented(&result.reason));
    for (title, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
        text += &format!("\n{title}\n");
        text.extend(lines.iter().map(|line| format!("  - {}\n", indented(line))));
    }
    text
}

/// The text with its control characters escaped, and with any further lines indented under the first.
fn indented(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n    ")
}

fn new_output(result: &RunResult) -> Vec<String> {
    let line = |new: &NewLine| match new.times {
        1 => format!("\n| {}", new.line),
        times => format!("\n| {} ({times} times)", new.line),
    };
    let excerpts = result.output.iter().filter(|excerpt| !excerpt.new_lines.is_empty());
    let blocks = excerpts.map(|excerpt| {
        format!("{}:{}", quote(&excerpt.name), excerpt.new_lines.iter().map(line).collect::<String>())
    });
    blocks.collect()
}

fn left_behind(result: &RunResult) -> Vec<String> {
    let lines = result.left_behind.iter().map(|left| match left.by_hand.as_str() {
        "" => format!("{} was not undone: {}", left.change, left.error),
        by_hand => format!("{}: {}. Run `squall recover`, or by hand: {by_hand}", left.change, left.error),
    });
    lines.collect()
}

fn fault(fault: &FaultResult, foreign_tool: Option<&str>) -> String {
    let when = match (fault.start_s, fault.end_s) {
        (Some(start), Some(end)) => format!("ran from {} to {}", moment(start), moment(end)),
        (Some(start), None) => format!("started at {}", moment(start)),
        (None, _) => return format!("{} ({}) never started.", quote(&fault.name), fault.kind),
    };
    let how = match (fault.effect.landed, fault.effect.evidence) {
        _ if foreign_tool.is_some() => ". Whether it landed is not known",
        (true, Evidence::Confirmed) => ", and was confirmed but not measured",
        (true, _) => ", and landed",
        (false, _) if fault.allow_no_effect => ", and did not land, which the scenario allows",
        _ if fault.effect.is_partial() => ", and landed only in part",
        (false, _) => ", but did not land",
    };
    format!("{} ({}) {when}{how}: {}.", quote(&fault.name), fault.kind, fault.effect.detail)
}

fn breaches(result: &RunResult) -> Vec<String> {
    let aborted = (result.aborted.iter())
        .map(|abort| format!("The run was aborted at {} because {}.", moment(abort.offset_s), abort.reason));
    let failed = result.hypotheses.iter().flat_map(|hypothesis| {
        hypothesis.findings.iter().filter(|finding| finding.has_failed()).map(|finding| {
            let of = finding.probe.as_deref().map(|name| format!(" for {}", quote(name))).unwrap_or_default();
            let limit = finding.baseline.and(finding.threshold);
            let limit = limit.map(|at| format!(" ({})", hypothesis.metric.format(at))).unwrap_or_default();
            let during =
                finding.window.as_ref().map(|window| format!(" during {window}")).unwrap_or_default();
            format!("Hypothesis {}{limit} failed{of}{during}: {}.", title(hypothesis), finding.observed)
        })
    });
    let closing = result.probe_summary.iter().filter_map(|probe| {
        Some(format!("The closing probe {} failed: {}.", quote(&probe.name), probe.end_error.as_ref()?))
    });
    let crashed =
        result.services.iter().filter(|service| service.restarts > 0 || service.state == ServiceState::Dead);
    let crashed = crashed.map(|service| format!("Service {} {}.", quote(&service.name), service.describe()));
    let unrecovered = result.fault_log.iter().filter_map(|fault| {
        Some(format!("After {}, {}.", quote(&fault.name), fault.effect.unrecovered.as_ref()?))
    });
    aborted.chain(failed).chain(closing).chain(crashed).chain(unrecovered).collect()
}

fn title(hypothesis: &HypothesisResult) -> String {
    let name = &hypothesis.name;
    let condition = condition(hypothesis);
    if name.ends_with(&condition) { quote(name) } else { format!("{} ({condition})", quote(name)) }
}

fn callers(fault: &FaultResult) -> Vec<String> {
    let name = quote(&fault.name);
    let calls = fault.amplification.filter(|_| fault.effect.landed).map(|times| {
        let meaning = match times {
            RETRYING.. => "callers retry",
            _ if retries(fault) => "callers retry the calls that it touched",
            ..0.5 => "most calls were no longer made",
            _ => "little or no retrying",
        };
        format!(
            "During {name}, each request made {}x the calls that it made before: {meaning}.",
            number(times)
        )
    });
    let gave_up = fault.effect.gave_up.map(|left| {
        let callers = count(left.callers, "caller");
        format!("During {name}, {callers} gave up, after {} on average.", time(left.after))
    });
    let doubled =
        fault.suspected_double_writes.iter().map(|write| format!("During {name}, {}.", write.describe()));
    calls.into_iter().chain(gave_up).chain(doubled).collect()
}

/// Whether callers repeat calls. A fault that touches few of them hardly moves the factor of all calls.
fn retries(fault: &FaultResult) -> bool {
    fault.amplification.is_some_and(|times| times >= RETRYING)
        || fault.retries_per_call.is_some_and(|retries| retries >= 0.5)
        || !fault.suspected_double_writes.is_empty()
}

fn doubts(result: &RunResult, is_foreign: bool) -> Vec<String> {
    let mut lines = Vec::new();
    if let RunEnd::Interrupted { reason } | RunEnd::Refused { reason } | RunEnd::Failed { reason, .. } =
        &result.outcome
    {
        let (first, rest) = reason.split_once('\n').unwrap_or((reason, ""));
        lines.push(format!("The run did not finish: {}.\n{rest}", first.trim_end_matches('.')));
    }
    lines.extend(result.hindered.iter().map(|limit| format!("Squall itself {limit}.")));
    let idle = |fault: &&FaultResult| !is_foreign && !fault.effect.landed;
    for fault in result.fault_log.iter().filter(idle).filter(|fault| !fault.allow_no_effect) {
        let hint = match fault.effect.touched {
            Some(0) => {
                " Check that traffic goes through its proxy, and that `match` and `percent` select some."
            }
            _ => "",
        };
        lines.push(format!(
            "Fault {} did not land, so the run says nothing about it.{hint}",
            quote(&fault.name)
        ));
    }
    if let Some(error) = result.load.as_ref().and_then(|load| load.error.as_ref()) {
        lines.push(format!("The load did not run as planned: {error}."));
    }
    for hypothesis in &result.hypotheses {
        let worst = &hypothesis.worst;
        let title = title(hypothesis);
        if let Some(doubt) = &worst.doubt {
            lines.push(format!("The run cannot settle {title}: {doubt}."));
        } else if let Some(interval) = worst.interval.filter(|_| worst.inconclusive) {
            let remedy = match interval.samples_needed {
                Some(needed) => {
                    format!("It would take about {needed}: run for longer, or sample more often.")
                }
                None => "It is too near its limit for more samples to settle it.".to_owned(),
            };
            lines.push(format!(
                "{} cannot settle {title} at {}% confidence: it may be {}. {remedy}",
                count(worst.samples, "sample"),
                interval.confidence,
                interval.describe(hypothesis.metric)
            ));
        } else if worst.no_data {
            lines.push(format!("There were no samples by which to judge {title}."));
        }
    }
    if result.hypotheses.is_empty() && result.command.is_none() {
        lines.push("The scenario has no hypothesis, so no error rate or latency could fail it.".to_owned());
    }
    lines
}
