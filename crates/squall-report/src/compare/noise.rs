//! Tells a change from the noise of a busy machine and from the chance of few samples.

use std::time::Duration;

use squall_core::result::PhaseResult;

/// How many standard errors a rate must rise by to count. A comparison has many rows, so each must seldom be wrong.
const RATE_Z_SCORE: f64 = 2.58;
const MEDIAN_Z_SCORE: f64 = 2.33;
const TAIL_Z_SCORE: f64 = 3.0;
/// The most samples a second that count as independent for p95 and p99, since one hiccup slows all that are under way.
const TAIL_SAMPLES_PER_SECOND: f64 = 20.0;
/// The fewest samples for which p99 is compared. With fewer, it is one of the three slowest samples.
const SAMPLES_FOR_P99: f64 = 300.0;

#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    /// By how many percent a latency may grow.
    pub latency: f64,
    /// By how many percentage points an error rate may grow.
    pub error_rate: f64,
    /// A median that grows by less is noise. Zero makes no allowance for noise or chance at all.
    pub noise_floor: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Change {
    Tolerated,
    /// The change is past the threshold, but noise could explain it.
    Noise,
    Regressed,
}

/// One probe, or the load, in one phase of one run.
pub(super) struct Side<'a> {
    pub(super) phase: &'a PhaseResult,
    /// The samples' latencies in milliseconds, sorted. It is empty if the report has only figures.
    pub(super) latencies: Vec<f64>,
}

impl Side<'_> {
    fn count(&self) -> f64 {
        self.phase.figures.samples as f64
    }

    fn tail_count(&self) -> f64 {
        self.count().min((self.phase.to_s - self.phase.from_s) * TAIL_SAMPLES_PER_SECOND).max(1.0)
    }

    fn quantile(&self, share: f64) -> Option<f64> {
        let rank = (self.latencies.len() as f64 * share).ceil() as usize;
        self.latencies.get(rank.min(self.latencies.len()).saturating_sub(1)).copied()
    }
}

pub(super) fn milliseconds(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}

impl Thresholds {
    fn decide(&self, is_past: bool, is_clear: bool) -> Change {
        match (is_past, is_clear || self.noise_floor.is_zero()) {
            (false, _) => Change::Tolerated,
            (true, false) => Change::Noise,
            (true, true) => Change::Regressed,
        }
    }

    /// Judges a change in a rate, with a two-proportion z-test.
    pub(super) fn rate(&self, rates: [f64; 2], sides: &[Side; 2]) -> Change {
        let [before, after] = rates;
        let [n, m] = sides.each_ref().map(Side::count);
        let pooled = (before * n + after * m) / (n + m);
        let error = (pooled * (1.0 - pooled) * (1.0 / n + 1.0 / m)).sqrt();
        let rise = after - before;
        // The margin keeps a rise of exactly the threshold from passing it through rounding.
        self.decide(rise * 100.0 > self.error_rate + 1e-9, rise >= 1.0 || rise > RATE_Z_SCORE * error)
    }

    pub(super) fn median(&self, values: [f64; 2], sides: &[Side; 2]) -> Change {
        let counts = sides.each_ref().map(Side::count);
        let floor = milliseconds(self.noise_floor) * (1.0 + 2.0 / counts[0].min(counts[1]));
        let is_clear = values[1] - values[0] > floor
            && least_growth(0.5, MEDIAN_Z_SCORE, sides, counts).is_none_or(|growth| growth > floor / 2.0);
        self.decide(self.is_slower(values), is_clear)
    }

    /// Judges a change in p95. A few hiccups move p95, so its noise floor is higher unless the median has regressed too.
    pub(super) fn p95(&self, values: [f64; 2], sides: &[Side; 2], median: Change) -> Change {
        let counts = sides.each_ref().map(Side::tail_count);
        let floor = 5.0 * milliseconds(self.noise_floor) * (1.0 + 100.0 / counts[0].min(counts[1]));
        let is_clear = values[1] - values[0] > floor
            && least_growth(0.95, TAIL_Z_SCORE, sides, counts).is_none_or(|growth| growth > floor / 2.0);
        self.decide(self.is_slower(values), is_clear || median == Change::Regressed)
    }

    /// Judges a change in p99, or returns `None` with too few samples.
    /// One pause of the machine moves p99, so only a rise far beyond such a pause counts.
    pub(super) fn p99(&self, values: [f64; 2], sides: &[Side; 2]) -> Option<Change> {
        let counts = sides.each_ref().map(Side::tail_count);
        let floor = 25.0 * milliseconds(self.noise_floor) * (1.0 + 200.0 / counts[0].min(counts[1]));
        (sides.iter().all(|side| side.count() >= SAMPLES_FOR_P99))
            .then(|| self.decide(self.is_slower(values), values[1] - values[0] > floor))
    }

    fn is_slower(&self, [before, after]: [f64; 2]) -> bool {
        after > before * (1.0 + self.latency / 100.0)
    }
}

/// How much a quantile grew even if chance worked against the candidate. `None` if a report lacks its samples.
fn least_growth(share: f64, z_score: f64, [base, candidate]: &[Side; 2], [n, m]: [f64; 2]) -> Option<f64> {
    let margin = z_score * (share * (1.0 - share) * (1.0 / n + 1.0 / m)).sqrt();
    // With few samples the candidate's quantile cannot be lowered any further, so the baseline's is raised instead.
    Some(candidate.quantile(share - margin)? - base.quantile(share.max(margin))?)
}
