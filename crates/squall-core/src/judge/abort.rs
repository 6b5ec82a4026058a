//! Watches samples as they finish, for an abort condition that has come true.

use std::time::Duration;

use super::samples::{Samples, observed};
use crate::condition::Metric;
use crate::event::Sample;
use crate::outline::{AbortRule, Mode, Outline, Phase};
use crate::units::format_duration;
use crate::words::quote;

pub struct AbortWatch<'a> {
    outline: &'a Outline,
    /// Each probe's samples, in the order in which they finished.
    finished: Vec<Vec<Sample>>,
    /// How long the baseline took, once it is over.
    baseline: Option<Duration>,
}

impl<'a> AbortWatch<'a> {
    pub fn new(outline: &'a Outline) -> Self {
        Self { outline, finished: vec![Vec::new(); outline.probes.len()], baseline: None }
    }

    /// From here on, limits that are relative to the baseline are watched too.
    pub fn baseline_ended(&mut self, length: Duration) {
        self.baseline = Some(length);
    }

    /// Takes a sample that has just finished, and gives the reason to abort if there now is one.
    pub fn observe(&mut self, sample: &Sample) -> Option<String> {
        if self.outline.abort.is_empty() || sample.phase.is_none() {
            return None;
        }
        self.finished[sample.probe].push(sample.clone());
        let mut rules = self.outline.abort.iter();
        rules.find_map(|rule| self.fires(rule, sample.probe, sample.finished()))
    }

    fn fires(&self, rule: &AbortRule, probe: usize, now: Duration) -> Option<String> {
        let (condition, rules, all) = (&rule.condition, self.outline.rules, &self.finished[probe]);
        if condition.probe.is_some_and(|named| named != probe) {
            return None;
        }
        // A rate over a window that has only just opened would be too low.
        if condition.metric == Metric::Rps && now.saturating_sub(all.first()?.started) < rule.window {
            return None;
        }
        let opens = now.saturating_sub(rule.window);
        let samples: Vec<&Sample> =
            all.iter().rev().take_while(|sample| sample.finished() >= opens).collect();
        if samples.len() < rule.min_samples {
            return None;
        }
        let has_baseline =
            condition.limit.is_relative() && self.outline.probes[probe].mode == Mode::Continuous;
        let baseline = self.baseline.filter(|_| has_baseline).and_then(|span| {
            let samples = all.iter().filter(|sample| sample.phase == Some(Phase::Steady)).collect();
            Samples { samples, span, rules }.value(condition.metric)
        });
        let value = Samples { samples, span: rule.window, rules }.value(condition.metric)?;
        condition.operator.holds(value, condition.limit.threshold(baseline)?).then(|| {
            format!(
                "{} came true for probe {}: {} over the last {}",
                quote(&rule.name),
                quote(&self.outline.probes[probe].name),
                observed(condition.metric, value),
                format_duration(rule.window)
            )
        })
    }
}
