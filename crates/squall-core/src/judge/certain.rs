//! Watches samples as they finish, for a hypothesis that could no longer hold however the rest turn out.

use std::collections::HashMap;
use std::time::Duration;

use super::population::Population;
use super::samples::{Samples, Tick};
use crate::condition::Metric;
use crate::event::Sample;
use crate::outline::{Hypothesis, Mode, Outline, Phase};
use crate::words::quote;

/// Inject lasts longer than planned by the time that faults take to start and to end.
const SLACK: Duration = Duration::from_millis(250);
const SLACK_SHARE: f64 = 1.1;

/// Detects that a hypothesis can no longer hold, so that a search can end its trial early.
pub struct EarlyVerdict<'a> {
    outline: &'a Outline,
    baseline: Vec<Sample>,
    /// By hypothesis and probe: the limit, and how many samples were on its wrong side.
    against: HashMap<(usize, usize), (Option<f64>, u64)>,
    reason: Option<String>,
}

impl<'a> EarlyVerdict<'a> {
    pub fn new(outline: &'a Outline) -> Self {
        Self { outline, baseline: Vec::new(), against: HashMap::new(), reason: None }
    }

    /// Whether the recover phase must run, because something after inject could still change the verdict.
    pub fn needs_recover_phase(outline: &Outline) -> bool {
        outline.hypotheses.iter().any(|hypothesis| hypothesis.phase == Phase::Recover)
            || outline.probes.iter().any(|probe| probe.mode == Mode::End)
            || !outline.abort.is_empty()
    }

    /// Adds a sample. Once a hypothesis can no longer hold, this and every later call return the reason.
    pub fn observe(&mut self, sample: &Sample) -> Option<&str> {
        match sample.phase {
            Some(Phase::Steady) => self.baseline.push(sample.clone()),
            Some(Phase::Inject) if self.reason.is_none() => {
                let lost = self
                    .outline
                    .hypotheses
                    .iter()
                    .enumerate()
                    .find(|(place, each)| self.is_lost(*place, each, sample));
                self.reason = lost.map(|(_, lost)| format!("{} could no longer hold", quote(&lost.name)));
            }
            _ => {}
        }
        self.reason.as_deref()
    }

    fn is_lost(&mut self, place: usize, hypothesis: &Hypothesis, sample: &Sample) -> bool {
        let outline = self.outline;
        let condition = &hypothesis.condition;
        let rules = self.outline.rules;
        let probe = &outline.probes[sample.probe];
        let metric = condition.metric;
        let is_plain = hypothesis.phase == Phase::Inject && hypothesis.confidence.is_none();
        let Some(inject) =
            outline.inject().filter(|_| is_plain && crate::outline::is_about(condition, sample.probe, probe))
        else {
            return false;
        };
        let value_of = |ticks| Samples { ticks, span: outline.baseline, rules }.value(metric);
        let (limit, against) = self.against.entry((place, sample.probe)).or_insert_with(|| {
            let own = self.baseline.iter().filter(|each| each.probe == sample.probe);
            let baseline = value_of(own.flat_map(Tick::all_of).collect());
            (condition.limit.threshold(baseline.filter(|baseline| baseline.is_finite())), 0)
        });
        let Some(limit) = *limit else { return false };
        let most = (inject.mul_f64(SLACK_SHARE) + SLACK).div_duration_f64(probe.interval) as u64 + 1;
        let holds = |value| condition.operator.holds(value, limit);
        let weight = Tick::all_of(sample).count() as u64;
        match (metric, condition.operator.is_upper_limit()) {
            (Metric::ErrorRate, true) | (Metric::Availability, false) => {
                *against += weight * u64::from(!sample.ok());
                let least = *against as f64 * 100.0 / most as f64;
                *against > 0 && !holds(if metric == Metric::ErrorRate { least } else { 100.0 - least })
            }
            (Metric::Value, _) => sample.value.is_some_and(|value| !holds(value)),
            (_, true) => metric.rank_among(most).is_some_and(|rank| {
                let is_slow = value_of(vec![Tick::own(sample)]).is_some_and(|latency| !holds(latency));
                *against += weight * u64::from(is_slow);
                *against > most - rank
            }),
            _ => false,
        }
    }
}
