//! Compares two runs. A probe or phase that has samples in the baseline but not in the candidate is a regression too.

mod noise;
mod whole_run;

pub use noise::Thresholds;
use serde::Serialize;
use squall_core::outline::Phase;
use squall_core::result::{Figures, PhaseResult};
use squall_core::words::{count, printable};

use self::noise::{Change, Side, milliseconds};
use crate::recorded::{Recorded, Source, Subject};
use crate::wording::Tone;

pub struct Comparison {
    pub rows: Vec<Row>,
    /// Why the two runs may not be alike.
    pub warnings: Vec<String>,
    /// Why it is no pass even without a regression, as a clause. `None` if the candidate held.
    caveat: Option<&'static str>,
}

/// One figure in both runs. The field names are a public format.
#[derive(Default, Serialize)]
pub struct Row {
    /// A phase's name in reports, or `run`.
    pub phase: &'static str,
    pub metric: &'static str,
    pub baseline: f64,
    pub candidate: f64,
    pub regressed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub load: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Row {
    fn new(source: Source, phase: Phase, metric: &'static str, values: [f64; 2], change: Change) -> Self {
        Self {
            phase: if phase == Phase::Steady { "steady" } else { phase.label() },
            metric,
            baseline: values[0],
            candidate: values[1],
            regressed: change == Change::Regressed,
            probe: if let Source::Probe(name) = source { Some(name.to_owned()) } else { None },
            load: source == Source::Load,
            note: (change == Change::Noise).then(|| "within noise".to_owned()),
        }
    }

    fn line(&self) -> String {
        let Self { phase, metric, baseline, candidate, .. } = self;
        let mut words = vec![format!("{phase} {metric}: baseline={baseline:.4} candidate={candidate:.4}")];
        words.extend(self.probe.iter().map(|name| format!("probe={name}")));
        words.extend(self.load.then(|| "load".to_owned()));
        words.extend(self.note.iter().map(|note| format!("({note})")));
        words.push(if self.regressed { "REGRESSED" } else { "ok" }.to_owned());
        printable(&words.join(" ")) + "\n"
    }
}

impl Comparison {
    pub fn regressions(&self) -> usize {
        self.rows.iter().filter(|row| row.regressed).count()
    }

    /// A line for each row, which ends in `ok` or `REGRESSED`.
    pub fn text(&self) -> String {
        self.rows.iter().map(Row::line).collect()
    }

    pub(crate) fn tone(&self) -> Tone {
        match (self.regressions(), self.caveat) {
            (0, None) => Tone::Good,
            (0, Some(_)) => Tone::Doubtful,
            _ => Tone::Bad,
        }
    }

    pub(crate) fn headline(&self) -> String {
        match self.regressions() {
            0 => format!("No regression{}", self.caveat.unwrap_or_default()),
            _ => "Regressed".to_owned(),
        }
    }

    pub fn conclusion(&self) -> String {
        let checks = count(self.rows.len() as u64, "check");
        match self.regressions() {
            0 => format!("No regression in {checks}{}", self.caveat.unwrap_or_default()),
            some => format!("{} in {checks}", count(some as u64, "regression")),
        }
    }
}

/// Compares a candidate with its baseline. Returns `None` if no probe or load has samples in the same phase of both.
pub fn compare(base: &Recorded, candidate: &Recorded, thresholds: &Thresholds) -> Option<Comparison> {
    let per_probe = base.tells_probes_apart() && candidate.tells_probes_apart();
    let mut rows = Vec::new();
    let mut warnings = Vec::new();
    let mut has_overlap = false;
    if !per_probe {
        warnings.push("a report does not tell its probes apart, so they are compared together".to_owned());
    }
    let mut unmatched = candidate.subjects(per_probe);
    for before in base.subjects(per_probe) {
        let place = unmatched.iter().position(|each| each.source == before.source);
        let after = place.map(|place| unmatched.remove(place));
        let name = before.source.describe();
        for phase in Phase::ALL {
            match (before.during(phase), after.as_ref().and_then(|after| Some((after, after.during(phase)?))))
            {
                (Some(old), Some((after, new))) => {
                    has_overlap = true;
                    let sides = [side(&before, old), side(after, new)];
                    let timed = before.has_latencies && after.has_latencies;
                    rows.extend(measure(before.source, &sides, timed, thresholds));
                }
                (Some(old), None) => {
                    let note = if after.is_some() { "no samples in" } else { "missing from" };
                    let samples = [old.figures.samples as f64, 0.0];
                    let row = Row::new(before.source, phase, "samples", samples, Change::Regressed);
                    rows.push(Row { note: Some(format!("{note} the candidate")), ..row });
                }
                (None, Some(_)) => warnings.push(format!(
                    "the baseline has no samples of {name} in phase `{}`, which is not compared",
                    phase.label()
                )),
                (None, None) => {}
            }
        }
        if after.is_some_and(|after| after.has_latencies != before.has_latencies) {
            warnings.push(format!("only one run has latencies of {name}, so they are not compared"));
        }
    }
    let new = unmatched.iter().map(|each| each.source.describe());
    warnings.extend(new.map(|name| format!("only the candidate has {name}, which is not compared")));
    let mut comparison = Comparison { rows, warnings, caveat: whole_run::caveat(candidate) };
    whole_run::add(&mut comparison, base, candidate);
    has_overlap.then_some(comparison)
}

fn side<'a>(subject: &Subject, phase: &'a PhaseResult) -> Side<'a> {
    let own = subject.samples.iter().filter(|sample| sample.phase == Some(phase.name));
    let mut latencies: Vec<f64> = own.map(|sample| milliseconds(sample.latency)).collect();
    // Probes that share a name have their samples mixed.
    if latencies.len() as u64 != phase.figures.samples {
        latencies.clear();
    }
    latencies.sort_by(f64::total_cmp);
    Side { phase, latencies }
}

fn measure(source: Source, sides: &[Side; 2], has_latencies: bool, thresholds: &Thresholds) -> Vec<Row> {
    let both = |figure: fn(&Figures) -> f64| sides.each_ref().map(|side| figure(&side.phase.figures));
    let row = |metric, values, change| Row::new(source, sides[0].phase.name, metric, values, change);
    let errors = both(|figures| figures.error_rate);
    let mut rows = vec![row("error_rate", errors, thresholds.rate(errors, sides))];
    // A timeout counts as its elapsed time, so a shorter `timeout` would pass for a faster service.
    let timeouts = both(|figures| figures.timed_out as f64 / figures.samples as f64);
    if source != Source::Pooled && timeouts != [0.0; 2] {
        rows.push(row("timeout_rate", timeouts, thresholds.rate(timeouts, sides)));
    }
    if has_latencies {
        let p50 = both(|figures| milliseconds(figures.p50));
        let p95 = both(|figures| milliseconds(figures.p95));
        let median = thresholds.median(p50, sides);
        rows.extend([row("p50_ms", p50, median), row("p95_ms", p95, thresholds.p95(p95, sides, median))]);
        let p99 = both(|figures| milliseconds(figures.p99));
        rows.extend(thresholds.p99(p99, sides).map(|change| row("p99_ms", p99, change)));
    }
    rows
}
