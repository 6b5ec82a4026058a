//! Watches samples as they finish, for an abort condition that has come true.

use std::time::Duration;

use super::samples::{Samples, observed};
use crate::condition::Metric;
use crate::event::Sample;
use crate::outline::{AbortRule, Outline, Phase};
use crate::units::format_duration;
use crate::words::quote;

pub struct AbortWatch<'a> {
    outline: &'a Outline,
    /// Each probe's samples in the order in which they finished, with the ticks that it had skipped by then.
    finished: Vec<Vec<(Sample, u64)>>,
    has_baseline: bool,
}

impl<'a> AbortWatch<'a> {
    pub fn new(outline: &'a Outline) -> Self {
        Self { outline, finished: vec![Vec::new(); outline.probes.len()], has_baseline: false }
    }

    /// From here on, limits that are relative to the baseline are watched too.
    pub fn baseline_ended(&mut self) {
        self.has_baseline = true;
    }

    /// Takes a sample that has just finished, and gives the reason to abort if there now is one.
    ///
    /// `skipped` is how many ticks its probe has skipped so far.
    pub fn observe(&mut self, sample: &Sample, skipped: u64) -> Option<String> {
        if self.outline.abort.is_empty() || sample.phase.is_none() {
            return None;
        }
        self.finished[sample.probe].push((sample.clone(), skipped));
        let mut rules = self.outline.abort.iter();
        rules.find_map(|rule| self.fires(rule, sample.probe, sample.finished()))
    }

    fn fires(&self, rule: &AbortRule, probe: usize, now: Duration) -> Option<String> {
        let (condition, rules, all) = (&rule.condition, self.outline.rules, &self.finished[probe]);
        if condition.probe.is_some_and(|named| named != probe) {
            return None;
        }
        // A rate over a window that has only just opened would be too low.
        if condition.metric == Metric::Rps && now.saturating_sub(all.first()?.0.started) < rule.window {
            return None;
        }
        let opens = now.saturating_sub(rule.window);
        let recent =
            &all[all.len() - all.iter().rev().take_while(|(sample, _)| sample.finished() >= opens).count()..];
        // A probe that hangs takes few samples, just when an abort matters most, so the ticks that it missed count too.
        if (recent.len() as u64 + recent.last()?.1 - recent.first()?.1) < rule.min_samples as u64 {
            return None;
        }
        let samples = recent.iter().map(|(sample, _)| sample).collect();
        let baseline = (self.has_baseline && condition.limit.is_relative()).then(|| {
            let samples =
                all.iter().map(|(sample, _)| sample).take_while(|sample| sample.phase == Some(Phase::Steady));
            Samples { samples: samples.collect(), span: self.outline.baseline, rules }.value(condition.metric)
        });
        let value = Samples { samples, span: rule.window, rules }.value(condition.metric)?;
        condition.operator.holds(value, condition.limit.threshold(baseline.flatten())?).then(|| {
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
