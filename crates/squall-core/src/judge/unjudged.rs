//! Finds failures that the run saw and that nothing in its scenario judges. Such a run cannot hold.

use super::hypothesis::{self, Source};
use super::load;
use super::passive::reads_failures;
use super::record::Record;
use super::recovery::{self, State};
use super::samples::unhealthy_baseline;
use super::window::Window;
use crate::condition::{Condition, Metric};
use crate::fault::Reversal;
use crate::outline::{Hypothesis, Mode, Phase, is_about};
use crate::words::{count, quote};
use crate::writes::Writer;

/// Describes the first failure that nothing judges, and suggests a hypothesis for it.
pub(super) fn failures(record: &Record) -> Option<String> {
    let probes = record.outline().probes.iter().enumerate().filter(|(_, probe)| probe.mode.repeats());
    let mut sources = probes.map(|(index, _)| Source::Probe(index)).chain([Source::Load]);
    sources.find_map(|source| {
        let check = Check { record, source };
        (check.with_no_judge())
            .or_else(|| check.judged_only_for_speed())
            .or_else(|| check.in_the_baseline())
            .or_else(|| check.after_the_faults())
    })
}

/// Tells of the failures of probes that no hypothesis is about, where the scenario judges something else.
pub(super) fn warnings(record: &Record) -> Vec<String> {
    let outline = record.outline();
    let warnings = outline.probes.iter().enumerate().filter_map(|(index, probe)| {
        let check = Check { record, source: Source::Probe(index) };
        let mut conditions = outline.hypotheses.iter().map(|hypothesis| &hypothesis.condition);
        let is_judged = check.has_a_ledger()
            || conditions
                .any(|condition| condition.metric.is_of_samples() && is_about(condition, index, probe));
        let failed = check.failed_in(Phase::Inject);
        (failed > 0 && !is_judged && !outline.hypotheses.is_empty()).then(|| {
            format!(
                "probe {} failed {} in inject, where no hypothesis judges it",
                quote(&probe.name),
                count(failed, "sample")
            )
        })
    });
    warnings.collect()
}

struct Check<'a> {
    record: &'a Record<'a>,
    source: Source,
}

impl Check<'_> {
    /// Those of the hypotheses and abort rules that could tell how samples fared under the faults.
    fn all_conditions(&self) -> impl Iterator<Item = &Condition> {
        let outline = self.record.outline();
        let hypotheses = outline.hypotheses.iter().filter(|hypothesis| hypothesis.phase != Phase::Steady);
        let hypotheses = hypotheses.map(|hypothesis| &hypothesis.condition);
        let rules = outline.abort.iter().filter(|rule| outline.can_fire(rule));
        hypotheses
            .chain(rules.map(|rule| &rule.condition))
            .filter(|condition| condition.metric.is_of_samples())
    }

    /// The conditions that are about this source.
    fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.all_conditions().filter(|condition| match self.source {
            Source::Probe(index) => is_about(condition, index, &self.record.outline().probes[index]),
            Source::Load => condition.load,
        })
    }

    /// Whether every sample of this source is a write that is read back. The ledger then judges what became of those
    /// that failed, though not whether the system came back.
    fn has_a_ledger(&self) -> bool {
        let mut writers = self.record.outline().ledgers.iter().map(|ledger| ledger.writer);
        match self.source {
            Source::Probe(index) => writers.any(|writer| writer == Writer::Probe(index)),
            Source::Load => {
                let of_the_load =
                    writers.clone().filter(|writer| matches!(writer, Writer::Load { .. })).count();
                writers.any(|writer| matches!(writer, Writer::Load { entries, .. } if entries == of_the_load))
            }
        }
    }

    fn has_closing_probe(&self) -> bool {
        self.record.outline().probes.iter().any(|probe| probe.mode == Mode::End)
    }

    fn failed_in(&self, phase: Phase) -> u64 {
        self.source.samples_in(self.record, phase).failures().iter().map(|block| block.marked).sum()
    }

    fn example(&self) -> &'static str {
        match self.source {
            Source::Probe(_) => "`error_rate < 5%`",
            Source::Load => "`load.error_rate < 1%`",
        }
    }

    /// Describes this source's failures if no condition judges them.
    ///
    /// If the hypotheses name another probe, the author chose to only observe this one. The load is different, because
    /// a hypothesis that names nothing seems to cover it and does not.
    fn with_no_judge(&self) -> Option<String> {
        let is_judged = match self.source {
            Source::Probe(_) => self.all_conditions().any(|condition| !condition.load),
            Source::Load => self.conditions().next().is_some() || self.load_keeps_the_general_limits(),
        };
        let failed: u64 = Phase::ALL.into_iter().map(|phase| self.failed_in(phase)).sum();
        (failed > 0 && !is_judged && !self.has_a_ledger() && !self.has_closing_probe()).then(|| {
            format!(
                "{} of {} failed, and no hypothesis judges that; add one, such as {}",
                count(failed, "sample"),
                self.source.describe(self.record),
                self.example()
            )
        })
    }

    /// Whether the scenario limits the failures of every probe, and the load would keep those limits too.
    fn load_keeps_the_general_limits(&self) -> bool {
        let is_general = |hypothesis: &&Hypothesis| {
            let condition = &hypothesis.condition;
            condition.probe.is_none() && matches!(condition.metric, Metric::ErrorRate | Metric::Availability)
        };
        let mut general = self.record.outline().hypotheses.iter().filter(is_general).peekable();
        general.peek().is_some()
            && general.all(|general| {
                let condition = Condition { load: true, ..general.condition.clone() };
                let on_the_load =
                    Hypothesis { condition, allow_no_data: true, confidence: None, ..general.clone() };
                hypothesis::judge(&on_the_load, self.record).worst.passed
            })
    }

    /// Describes failures of a source that is judged only on its speed. Errors are often quick, so they look like good
    /// latency. A percentile tolerates as many failures as the samples that it leaves out.
    fn judged_only_for_speed(&self) -> Option<String> {
        let outline = self.record.outline();
        let counts_failures = |condition: &Condition| match condition.metric {
            Metric::Rps => !outline.rules.rps_counts_failures || condition.load,
            metric => !metric.is_latency(),
        };
        // A lower limit on a latency only checks that the fault was felt.
        let claims_speed =
            |condition: &Condition| condition.operator.is_upper_limit() == condition.metric.is_latency();
        if !self.conditions().any(claims_speed)
            || self.conditions().any(counts_failures)
            || self.has_closing_probe()
        {
            return None;
        }
        let highest = self.conditions().filter_map(|condition| condition.metric.percentile()).max();
        let tolerated = 100 - highest.unwrap_or(50);
        let window = Window::of(self.record).into_iter().find(|window| {
            let samples =
                window.actual(self.record).map(|span| self.source.samples_during(self.record, &span));
            samples
                .and_then(|samples| samples.value(Metric::ErrorRate))
                .is_some_and(|percent| percent > tolerated as f64)
        })?;
        Some(format!(
            "over {tolerated}% of the samples of {} failed during {}, and no hypothesis judges that, only their speed; add one, such as {}",
            self.source.describe(self.record),
            window.describe(outline),
            self.example()
        ))
    }

    fn in_the_baseline(&self) -> Option<String> {
        let Source::Probe(index) = self.source else { return None };
        let outline = self.record.outline();
        let samples = self.record.samples.iter().copied().filter(|sample| sample.probe == index);
        unhealthy_baseline(&outline.probes[index], samples).filter(|_| !outline.baseline.is_zero())
    }

    /// Whether this source may go on failing: what an irreversible fault broke is not expected to come back, unless
    /// Squall restarted it.
    fn may_stay_down(&self) -> bool {
        let faults = &self.record.outline().faults;
        let services = &self.record.services;
        let was_all_restarted = !services.is_empty() && services.iter().all(|service| service.is_running);
        faults.iter().any(|fault| fault.reversal == Reversal::Irreversible)
            && !was_all_restarted
            && self.failed_in(Phase::Inject) > 0
    }

    fn after_the_faults(&self) -> Option<String> {
        let outline = self.record.outline();
        let mut on_recover = (outline.hypotheses.iter()).filter(|hypothesis| {
            hypothesis.phase == Phase::Recover && !hypothesis.condition.metric.counts_writes()
        });
        let Source::Probe(index) = self.source else {
            let is_judged = on_recover.any(|each| each.condition.load && !each.condition.metric.is_latency());
            return (!is_judged && !self.may_stay_down() && load::ends_failing(self.record)).then(|| {
                "the load was still failing at the end, and no hypothesis judges that; add one on its `error_rate` with `phase: recover`".to_owned()
            });
        };
        if on_recover.any(|hypothesis| reads_failures(&hypothesis.condition, index)) {
            return None;
        }
        let ticks = self.record.samples_in(Phase::Recover, [index]).ticks;
        let error = ticks.iter().rev().find_map(|tick| tick.sample.error.as_deref())?;
        let ends_on_two_failures = matches!(ticks.as_slice(), [.., one, other] if !one.ok() && !other.ok());
        let flaps = ticks.windows(2).filter(|pair| pair[0].ok() && !pair[1].ok()).count() > 1
            && recovery::of(self.record, index)
                .is_some_and(|recovery| recovery.state >= State::TooFewSamples);
        let stays_down = (ends_on_two_failures || flaps) && !self.may_stay_down();
        // A metric lags, so it may show only now what the fault did.
        let shows_late = outline.probes[index].is_passive && self.failed_in(Phase::Inject) == 0;
        let what = match (stays_down, shows_late) {
            (true, _) => "was still failing at the end",
            (false, true) => "failed after the faults",
            (false, false) => return None,
        };
        Some(format!(
            "{} {what} ({error}), and no hypothesis judges that; add one, such as `recovery <= 5s`",
            self.source.describe(self.record)
        ))
    }
}
