//! How figures and states are put, so that every report says the same.

use std::time::Duration;

use squall_core::result::{
    FaultResult, Figures, Finding, HypothesisResult, LoadResult, ProbeSummary, ServiceResult, ServiceState,
    Verdict,
};
use squall_core::units::format_duration;
use squall_core::words::{count, number};

/// What is shown for a missing figure, since a zero would look like a measurement.
pub(crate) const NO_FIGURE: &str = "–";

/// How one check came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tone {
    Good,
    Bad,
    Doubtful,
    /// The check showed nothing, and the scenario accepts that.
    Excused,
}

impl Tone {
    pub(crate) fn of_verdict(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Held => Self::Good,
            Verdict::Violated => Self::Bad,
            Verdict::Inconclusive => Self::Doubtful,
        }
    }

    pub(crate) fn of_finding(finding: &Finding) -> Self {
        match (finding.passed, finding.no_data) {
            (true, false) => Self::Good,
            (true, true) => Self::Excused,
            (false, _) if finding.inconclusive => Self::Doubtful,
            (false, _) => Self::Bad,
        }
    }

    pub(crate) fn of_closing_probe(probe: &ProbeSummary) -> Self {
        if probe.end_error.is_some() { Self::Bad } else { Self::Good }
    }

    pub(crate) fn of_service(service: &ServiceResult) -> Self {
        match service.state {
            ServiceState::Dead => Self::Bad,
            ServiceState::Unexplained | ServiceState::CrashLooping => Self::Doubtful,
            ServiceState::Running | ServiceState::Finished | ServiceState::KilledByFault => Self::Excused,
        }
    }

    pub(crate) fn of_load(load: &LoadResult) -> Self {
        if load.error.is_some() { Self::Doubtful } else { Self::Good }
    }

    pub(crate) fn of_fault(fault: &FaultResult) -> Self {
        match (fault.effect.landed, fault.allow_no_effect) {
            (true, _) => Self::Good,
            (false, true) => Self::Excused,
            (false, false) => Self::Doubtful,
        }
    }

    pub(crate) fn mark(self) -> &'static str {
        match self {
            Self::Good => "✓",
            Self::Bad => "✗",
            Self::Doubtful => "?",
            Self::Excused => "–",
        }
    }
}

/// A hypothesis's condition as it was written, such as `p95 < +300ms`.
pub(crate) fn condition(hypothesis: &HypothesisResult) -> String {
    format!("{} {} {}", hypothesis.metric.name(), hypothesis.operator.symbol(), hypothesis.limit)
}

/// What stands in the place of a limit in the row of a closing probe.
pub(crate) const CLOSING_PROBE: &str = "closing probe";

/// What a closing probe saw.
pub(crate) fn closing_outcome(probe: &ProbeSummary) -> &'static str {
    if probe.end_error.is_some() { "failed" } else { "passed" }
}

/// What a finding's figure does not say: the window that it is from, and how sure it is.
pub(crate) fn remark(hypothesis: &HypothesisResult, finding: &Finding) -> Option<String> {
    let window = finding.window.as_ref().filter(|_| !finding.passed).map(|window| format!("during {window}"));
    let remarks = finding.doubt.clone().or(window).into_iter().chain(interval(hypothesis, finding));
    remarks.reduce(|first, second| format!("{first}; {second}"))
}

/// What a finding with `confidence` leaves open.
fn interval(hypothesis: &HypothesisResult, finding: &Finding) -> Option<String> {
    let interval = finding.interval?;
    let needed = interval.samples_needed.map(|needed| format!("; it would take about {needed}"));
    Some(format!(
        "{}% confidence: {}, from {}{}",
        interval.confidence,
        interval.describe(hypothesis.metric),
        count(finding.samples, "sample"),
        needed.unwrap_or_default()
    ))
}

/// How those who call through a fault's proxy behaved, if that is known.
pub(crate) fn callers(fault: &FaultResult) -> Option<String> {
    let retries =
        fault.amplification.map(|times| format!("{times:.1}x the baseline's calls for each request"));
    let gave_up = fault
        .effect
        .gave_up
        .map(|each| format!("{} gave up, after {} on average", each.callers, time(each.after)));
    retries.into_iter().chain(gave_up).reduce(|first, second| format!("{first}; {second}"))
}

/// A duration to three significant digits, which is all that a measurement of one is worth.
pub(crate) fn time(duration: Duration) -> String {
    let nanos = duration.as_nanos();
    let step = 10u128.pow(nanos.checked_ilog10().unwrap_or(0).saturating_sub(2)).min(1_000_000_000);
    format_duration(Duration::from_nanos(u64::try_from((nanos + step / 2) / step * step).unwrap_or(u64::MAX)))
}

pub(crate) fn seconds(seconds: f64) -> String {
    time(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

/// A moment in a run, in seconds from its start.
pub(crate) fn moment(offset: f64) -> String {
    format_duration(Duration::try_from_secs_f64((offset * 10.0).round() / 10.0).unwrap_or_default())
}

/// A rate as a percentage. Rounding never turns a few failures into none, or most into all.
pub(crate) fn share(rate: f64) -> String {
    match rate * 100.0 {
        percent if percent > 0.0 && percent < 0.01 => "<0.01%".to_owned(),
        percent if percent > 99.99 && percent < 100.0 => ">99.99%".to_owned(),
        percent => format!("{}%", number(percent)),
    }
}

pub(crate) const FIGURE_NAMES: [&str; 7] = ["samples", "failed", "errors", "p50", "p95", "p99", "rps"];

pub(crate) const LOAD_FIGURE_NAMES: [&str; 7] = ["requests", "failed", "errors", "p50", "p95", "p99", "rps"];

/// A phase's figures as text, in the order of [`FIGURE_NAMES`].
pub(crate) fn figures(figures: &Figures) -> [String; 7] {
    let known = |figure: String| if figures.samples == 0 { NO_FIGURE.to_owned() } else { figure };
    // Some load tools tell no latencies.
    let latency =
        |latency: Duration| if figures.p99.is_zero() { NO_FIGURE.to_owned() } else { time(latency) };
    [
        figures.samples.to_string(),
        known(figures.failed.to_string()),
        known(share(figures.error_rate)),
        latency(figures.p50),
        latency(figures.p95),
        latency(figures.p99),
        known(format!("{:.1}", figures.rps)),
    ]
}

/// At most `width` columns of the text, ending in an ellipsis if it was cut.
pub(crate) fn shorten(text: &str, width: usize) -> String {
    console::truncate_str(&squall_core::words::printable(text), width, "…").into_owned()
}

/// The parameter that `find` varied, with the units of its values, as in `delay of slow, in ms and s`.
pub(crate) fn varied(search: &squall_core::search::Search) -> String {
    let owner = search.fault.as_ref().map_or("load", |fault| &fault.name);
    let key = search.parameter.strip_prefix(owner).and_then(|rest| rest.strip_prefix('.'));
    let values = search.trials.iter().filter_map(|trial| trial.value.as_deref());
    let suffixes =
        values.map(|value| value.trim_start_matches(|c: char| c.is_ascii_digit() || ".-".contains(c)));
    let mut units: Vec<&str> = suffixes.filter(|suffix| !suffix.is_empty()).collect();
    units.sort_unstable();
    units.dedup();
    let unit = if units.is_empty() { search.unit.clone() } else { Some(units.join(" and ")) };
    let unit = unit.map(|unit| format!(", in {unit}")).unwrap_or_default();
    format!("{} of {owner}{unit}", key.unwrap_or(&search.parameter))
}

/// Lists combinations of faults, as in `a + b, c`.
pub(crate) fn sets(sets: &[Vec<String>]) -> String {
    sets.iter().map(|set| set.join(" + ")).collect::<Vec<_>>().join(", ")
}

/// What keeps a search from being complete, each as a clause.
pub(crate) fn open_questions(result: &squall_core::search::Exploration) -> Vec<String> {
    const MOST_NAMED: usize = 5;
    let untried = &result.untried[..result.untried.len().min(MOST_NAMED)];
    let notes = [
        result.unsettled.first().map(|first| {
            let mut trials = result
                .trials
                .iter()
                .filter(|trial| trial.faults == *first && trial.verdict == Verdict::Inconclusive);
            let why = trials.next_back().map(|trial| format!(". {}", trial.reason)).unwrap_or_default();
            format!("no steady verdict: {}{why}", sets(&result.unsettled))
        }),
        result.stopped.as_ref().map(|why| format!("stopped: {why}")),
        (!untried.is_empty()).then(|| {
            let left = squall_core::words::count(result.untried_count as u64, "combination");
            format!("not tried: {left}, such as {}", sets(untried))
        }),
    ];
    result.gaps.iter().map(|gap| format!("not tested: {gap}")).chain(notes.into_iter().flatten()).collect()
}

/// The clause that qualifies a finding of `explore`, to follow the names of its faults.
pub(crate) fn caveat(finding: &squall_core::search::Finding) -> &'static str {
    match (finding.outlived, finding.confirmed) {
        (true, _) => ", and the failure outlived the fault",
        (false, false) => ", seen only once",
        (false, true) => "",
    }
}
