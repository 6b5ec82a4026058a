//! Watches samples as they finish, for an abort condition that has come true.

use std::collections::VecDeque;
use std::time::Duration;

use super::population::Population;
use super::samples::{Samples, Tick, observed};
use crate::condition::Metric;
use crate::event::Sample;
use crate::load::Demand;
use crate::outline::{AbortRule, Outline, Phase};
use crate::units::format_duration;
use crate::words::quote;

/// The most slices into which the widest abort window on the load is divided. This bounds the cost of each check.
const LOAD_SLICES: u32 = 100;

/// Checks the abort rules against samples as they finish.
pub struct AbortWatch<'a> {
    outline: &'a Outline,
    /// Each probe's samples in the order in which they finished.
    finished: Vec<Vec<Sample>>,
    /// The load's requests by when they finished, for as long as the widest window looks back.
    load: VecDeque<(Duration, Demand)>,
    load_since: Option<Duration>,
    load_baseline: Demand,
    has_baseline: bool,
}

impl<'a> AbortWatch<'a> {
    pub fn new(outline: &'a Outline) -> Self {
        let (load, load_since, load_baseline) = Default::default();
        let finished = vec![Vec::new(); outline.probes.len()];
        Self { outline, finished, load, load_since, load_baseline, has_baseline: false }
    }

    /// Starts checking the limits that are relative to the baseline, now that it is known.
    pub fn baseline_ended(&mut self) {
        self.has_baseline = true;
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
        let condition = &rule.condition;
        let rules = self.outline.rules;
        let all = &self.finished[probe];
        if !crate::outline::is_about(condition, probe, &self.outline.probes[probe]) {
            return None;
        }
        // A rate over a window that has only just opened would be too low.
        if condition.metric == Metric::Rps && now.saturating_sub(all.first()?.started) < rule.window {
            return None;
        }
        let opens = now.saturating_sub(rule.window);
        let recent = all.iter().rev().take_while(|sample| sample.finished() >= opens);
        // A probe that hangs takes few samples, just when an abort matters most, so the ticks that it missed count too.
        let ticks: Vec<Tick> = recent.flat_map(Tick::all_of).collect();
        if ticks.len() < rule.min_samples {
            return None;
        }
        let baseline = (self.has_baseline && condition.limit.is_relative()).then(|| {
            let samples = all.iter().take_while(|sample| sample.phase == Some(Phase::Steady));
            let ticks = samples.flat_map(Tick::all_of).collect();
            Samples { ticks, span: self.outline.baseline, rules }.value(condition.metric)
        });
        // One number on the rule's side of its limit is enough.
        let wants_highest = !condition.operator.is_upper_limit();
        let value =
            Samples { ticks, span: rule.window, rules }.value_or_extreme(condition.metric, wants_highest)?;
        let subject = || format!("probe {}", quote(&self.outline.probes[probe].name));
        reason(rule, value, baseline.flatten(), subject)
    }

    /// Adds the load's requests that finished since the last call, and returns the reason to abort if there now is one.
    pub fn observe_load(&mut self, finished: Demand, now: Duration) -> Option<String> {
        let on_load = || self.outline.abort.iter().filter(|rule| rule.condition.load);
        let widest = on_load().map(|rule| rule.window).max()?;
        // A program may take a while to start, or tell of its requests only as it ends.
        if self.load_since.is_none() && finished.sent.is_empty() {
            return None;
        }
        if !self.has_baseline {
            self.load_baseline.add(&finished);
        }
        let since = *self.load_since.get_or_insert(now);
        match self.load.back_mut().filter(|(at, _)| now - *at < widest / LOAD_SLICES) {
            Some((_, slice)) => slice.add(&finished),
            None => self.load.push_back((now, finished)),
        }
        self.load.retain(|(at, _)| now - *at <= widest);
        on_load().find_map(|rule| {
            let metric = rule.condition.metric;
            let recent = self.load.iter().filter(|(at, _)| now - *at <= rule.window);
            let recent = Demand::sum(recent.map(|(_, slice)| slice));
            // A rate is at its lowest just when no request finishes.
            let is_rate = metric == Metric::Rps;
            let is_early = if is_rate {
                now - since < rule.window
            } else {
                recent.all().requests < rule.min_samples as u64
            };
            if is_early {
                return None;
            }
            let baseline =
                self.load_baseline.value(metric, self.outline.baseline).filter(|_| self.has_baseline);
            let value = recent.value(metric, rule.window).or(is_rate.then_some(0.0))?;
            reason(rule, value, baseline, || "the load".to_owned())
        })
    }
}

fn reason(
    rule: &AbortRule,
    value: f64,
    baseline: Option<f64>,
    subject: impl Fn() -> String,
) -> Option<String> {
    let condition = &rule.condition;
    condition.operator.holds(value, condition.limit.threshold(baseline)?).then(|| {
        let name = quote(&rule.name);
        let value = observed(condition.metric, value);
        format!("{name} came true for {}: {value} over the last {}", subject(), format_duration(rule.window))
    })
}
