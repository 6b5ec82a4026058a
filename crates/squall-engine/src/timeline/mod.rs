//! The three phases. One loop owns the state, times every fault and probe, and puts events in order.

mod buckets;
mod calls;
mod commanding;
mod fault_task;
mod faults;
mod loading;
mod releases;
mod rounds;
mod sampling;
mod users;
mod waiting;

use std::time::Duration;

use squall_core::event::{EventKind, RunEnd, Sample};
use squall_core::fault::Moment;
use squall_core::judge::{AbortWatch, EarlyVerdict, STALL_PRECISION, unhealthy_baseline};
use squall_core::outline::{Mode, Outline, Phase};
use squall_core::scenario::Experiment;
use squall_lifecycle::Step;
use tokio::time::sleep_until;

use self::calls::Calls;
use self::commanding::Commanding;
use self::fault_task::Report;
use self::faults::Faults;
use self::loading::Loading;
use self::releases::Releases;
use self::rounds::Rounds;
use self::sampling::Sampling;
use self::waiting::Waiting;
use crate::context::{Extent, Purpose, RunContext};
use crate::environment::RunningEnvironment;
use crate::load::Generator;
use crate::log::Log;
use crate::outputs::Outputs;
use crate::probe::Probes;
use crate::service_monitor::ServiceMonitor;

/// Runs the three phases, and returns once every fault is rolled back. The error says how the run ended, if it ended
/// early.
pub(crate) async fn play(
    experiment: &Experiment,
    context: &RunContext,
    probes: &Probes,
    generator: Option<Generator>,
    environment: &RunningEnvironment,
    log: &mut Log<'_>,
) -> Result<(), RunEnd> {
    let outline = &experiment.outline();
    let monitor = &*environment.monitor;
    let extent = context.purpose.extent();
    let mut timeline = Timeline {
        has_recover_phase: match extent {
            None => true,
            Some(Extent::Quick { .. }) => false,
            Some(Extent::Ordinary { watches_services, .. }) => {
                EarlyVerdict::needs_recover_phase(outline) || (watches_services && monitor.has_services())
            }
        },
        tolerates_unhealthy_baseline: matches!(
            context.purpose,
            Purpose::Trial { tolerates_unhealthy_baseline: true, .. }
        ),
        certainty: matches!(extent, Some(Extent::Ordinary { ends_early: true, .. }))
            .then(|| EarlyVerdict::new(outline)),
        rounds: match extent {
            Some(Extent::Quick { awaits_landing }) => Some(Rounds::new(outline, awaits_landing)),
            _ => None,
        },
        monitor,
        outputs: &environment.outputs,
        releases: Releases::new(outline),
        outline,
        phase: Some(Phase::Steady),
        since: log.now(),
        faults: Faults::new(experiment, context, environment.resources(), monitor),
        sampling: Sampling::new(experiment, probes, context.purpose.is_quick()),
        loading: Loading::new(experiment, generator),
        commanding: Commanding::new(experiment, context, environment),
        calls: Calls::new(experiment, &environment.proxies),
        abort: Some(AbortWatch::new(outline)),
        baseline_ended: None,
        stalled_until: Duration::ZERO,
        ending: None,
    };
    timeline.enter(Some(Phase::Steady), log);
    timeline.sampling.begin(Mode::Continuous, timeline.since);
    let mut interrupted = std::pin::pin!(context.interrupted());
    let mut is_interrupted = false;
    let mut next_due = timeline.since;
    let mut waiting = Waiting::default();
    loop {
        timeline.note_stall(next_due, log);
        timeline.advance(log);
        waiting.note(&timeline.sampling, &timeline.loading, log);
        // The next wake counts from before this look at the clock, so that no stall can fall between the two.
        let now = log.now();
        timeline.note_stall(next_due, log);
        if timeline.is_over() {
            break;
        }
        next_due = timeline.next_due(now);
        tokio::select! {
            biased;
            outcome = &mut interrupted, if !is_interrupted => {
                is_interrupted = true;
                // An interruption outranks an error that was already ending the run.
                timeline.ending = None;
                timeline.end_early(outcome);
            }
            report = timeline.faults.next_report() => timeline.take_report(report, log),
            end = timeline.commanding.ended() => match end {
                Ok(end) => {
                    end.into_iter().for_each(|kind| log.emit(kind));
                    timeline.loading.cut(log.now());
                    timeline.faults.roll_back();
                }
                Err(why) => timeline.end_early(RunEnd::failed(why)),
            },
            end = timeline.loading.ended() => timeline.loading.finish(end, &mut timeline.releases, log),
            sample = timeline.sampling.next_sample() => match sample {
                Ok(sample) => {
                    timeline.note_stall(next_due, log);
                    timeline.take(sample, log);
                }
                Err(why) => timeline.end_early(RunEnd::failed(why)),
            },
            () = sleep_until(log.instant(next_due)) => {}
        }
    }
    timeline.sampling.report_skipped(log);
    timeline.ending.map_or(Ok(()), Err)
}

struct Timeline<'a> {
    outline: &'a Outline,
    /// The current phase. `None` once the last phase is over.
    phase: Option<Phase>,
    /// When the current phase began.
    since: Duration,
    faults: Faults<'a>,
    sampling: Sampling<'a>,
    loading: Loading,
    commanding: Commanding<'a>,
    calls: Calls<'a>,
    monitor: &'a ServiceMonitor,
    outputs: &'a Outputs,
    releases: Releases<'a>,
    tolerates_unhealthy_baseline: bool,
    /// The watch for abort conditions. `None` once a condition has fired.
    abort: Option<AbortWatch<'a>>,
    /// The watch that ends a search's trial as soon as its verdict is certain. `None` for other runs, and after it has
    /// fired.
    certainty: Option<EarlyVerdict<'a>>,
    /// What ends a quick trial. `None` for other runs.
    rounds: Option<Rounds>,
    has_recover_phase: bool,
    baseline_ended: Option<Duration>,
    /// The end of the last stall on record.
    stalled_until: Duration,
    ending: Option<RunEnd>,
}

impl Timeline<'_> {
    /// Does what is due. Faults and phases go before ticks, so a sample sees the state of its phase.
    fn advance(&mut self, log: &mut Log<'_>) {
        self.monitor.take_events().into_iter().for_each(|kind| log.emit(kind));
        let finished = self
            .loading
            .advance(&mut self.releases, log)
            .filter(|_| self.phase.is_some() && self.ending.is_none());
        if let Some(reason) =
            finished.and_then(|finished| self.abort.as_mut()?.observe_load(finished, log.now()))
        {
            self.abort(reason, log);
        }
        if self.phase == Some(Phase::Steady)
            && self.ending.is_none()
            && log.now() >= self.since + self.outline.baseline
            && !self.sampling.owes_a_first_sample()
        {
            self.leave_baseline(log);
        }
        if self.phase == Some(Phase::Inject) {
            // There can be no verdict now, and the abort conditions on the load may be blind.
            if self.loading.is_troubled() {
                self.faults.roll_back();
                self.commanding.abandon();
            }
            self.advance_rounds(log.now());
            let active = self.faults.active();
            self.faults.advance(self.since, log.now());
            if self.faults.active() != active {
                self.loading.cut(log.now());
            }
            if self.faults.first_are_in_place() && self.commanding.start() {
                log.emit(EventKind::CommandStarted);
            }
            match self.faults.on_since() {
                Some(since) => self.sampling.begin(Mode::OnChaos, since),
                None => self.sampling.end(Mode::OnChaos),
            }
            if self.faults.have_ended() {
                self.enter(
                    Some(Phase::Recover).filter(|_| self.ending.is_none() && self.has_recover_phase),
                    log,
                );
            }
        }
        let is_recovered =
            self.phase == Some(Phase::Recover) && log.now() >= self.since + self.outline.recover;
        if is_recovered
            || (self.ending.is_some() && matches!(self.phase, Some(Phase::Steady | Phase::Recover)))
        {
            self.enter(None, log);
        }
        if let Some(phase) = self.phase.filter(|_| self.ending.is_none()) {
            self.sampling.tick(phase, log.now());
        }
        let oldest = self.sampling.oldest().into_iter().chain(self.loading.oldest(log)).min();
        self.faults.release_drained(oldest);
        if matches!(self.phase, Some(Phase::Recover) | None)
            && oldest.is_none_or(|oldest| oldest >= self.since)
        {
            self.outputs.inject_has_drained();
        }
    }

    /// Samples a quick trial from when its faults are in place, and rolls them back once it has seen enough.
    fn advance_rounds(&mut self, now: Duration) {
        let Some((rounds, on_since)) = self.rounds.as_mut().zip(self.faults.on_since()) else { return };
        self.sampling.begin(Mode::Continuous, now);
        if self.faults.have_landed() && rounds.note_landing(now) {
            (0..self.outline.probes.len()).for_each(|probe| self.sampling.hurry(probe, now));
        }
        if rounds.end(on_since).is_some_and(|end| end <= now) {
            rounds.are_over = true;
            self.sampling.end(Mode::Continuous);
            self.loading.cut(now);
            self.faults.roll_back();
        }
    }

    /// Logs a stall if the loop woke too late. `due` is when it should have woken at the latest.
    fn note_stall(&mut self, due: Duration, log: &mut Log<'_>) {
        let since = due.max(self.stalled_until);
        if log.now().saturating_sub(since) > STALL_PRECISION {
            log.emit(EventKind::Stalled { since });
            self.stalled_until = log.events().last().map_or(since, |event| event.at);
        }
        if let Some(since) = self.sampling.take_stall() {
            log.emit(EventKind::Stalled { since: log.offset(since) });
        }
    }

    fn is_over(&self) -> bool {
        self.phase.is_none()
            && self.faults.are_done()
            && self.sampling.oldest().is_none()
            && !self.loading.is_running()
            && !self.commanding.is_running()
    }

    fn enter(&mut self, phase: Option<Phase>, log: &mut Log<'_>) {
        log.emit(phase.map_or(EventKind::PhasesEnded, |phase| EventKind::PhaseStarted { phase }));
        (self.phase, self.since) = (phase, log.now());
        self.faults.reach(match phase {
            Some(Phase::Steady | Phase::Inject) => Moment::AmongFaults,
            Some(Phase::Recover) => Moment::AfterFaults,
            None => Moment::AfterPhases,
        });
        match phase {
            Some(_) => self.loading.enter(phase, log),
            None => self.loading.stop(log),
        }
    }

    /// Ends the baseline, and begins inject once its last samples have finished. A fault that hit those samples would
    /// raise every relative limit.
    fn leave_baseline(&mut self, log: &mut Log<'_>) {
        let ended = *self.baseline_ended.get_or_insert_with(|| {
            self.sampling.end(Mode::Continuous);
            log.emit(EventKind::BaselineEnded);
            self.loading.enter(None, log);
            log.now()
        });
        if self.sampling.oldest().is_some() || self.loading.oldest(log).is_some_and(|due| due < ended) {
            return;
        }
        let unhealthy_probe = self.outline.probes.iter().enumerate().find_map(|(index, probe)| {
            let samples = log.events().iter().filter_map(|event| match &event.kind {
                EventKind::Sample(sample) if sample.probe == index => Some(sample),
                _ => None,
            });
            unhealthy_baseline(probe, samples)
        });
        let unhealthy_part = unhealthy_probe.or_else(|| self.loading.unhealthy_baseline());
        // A request can slip into a baseline of no length, by chance.
        let is_judged = !self.tolerates_unhealthy_baseline && !self.outline.baseline.is_zero();
        if let Some(why) = self.monitor.dead_service().or(unhealthy_part.filter(|_| is_judged)) {
            return self.end_early(RunEnd::unhealthy_start(why));
        }
        self.abort.iter_mut().for_each(AbortWatch::baseline_ended);
        self.calls.inject_begins();
        self.monitor.inject_begins();
        self.outputs.inject_begins();
        self.enter(Some(Phase::Inject), log);
        if self.rounds.is_none() {
            self.sampling.begin(Mode::Continuous, self.since);
        }
    }

    fn take(&mut self, sample: Sample, log: &mut Log<'_>) {
        if let Some(rounds) = self.rounds.as_mut().filter(|_| sample.phase == Some(Phase::Inject)) {
            // An earlier sample has had its answer under the faults, so this one was cut short and did not hang.
            if rounds.are_over {
                return log.emit(EventKind::Sample(sample));
            }
            if rounds.count(&sample) {
                self.sampling.hurry(sample.probe, log.now());
            }
        }
        let Some(sample) = self.releases.watch(log).correct(sample) else { return };
        let reason = self.abort.as_mut().and_then(|abort| abort.observe(&sample));
        // Until the faults have landed, a trial shows nothing about them.
        let lost = self.certainty.as_mut().and_then(|certainty| certainty.observe(&sample));
        let lost = lost
            .filter(|_| self.phase == Some(Phase::Inject) && self.faults.have_landed())
            .map(str::to_owned);
        log.emit(EventKind::Sample(sample));
        if let Some(reason) = reason.or(lost) {
            self.abort(reason, log);
        }
    }

    fn take_report(&mut self, report: Report, log: &mut Log<'_>) {
        match &report.step {
            Step::Measured(effect) => self.releases.watch(log).measured(report.fault, effect),
            Step::Underway { .. } | Step::InPlace { .. } => self.loading.cut(log.now()),
            Step::Acting => self.calls.fault_begins(report.fault),
            Step::Undone { .. } => {
                self.calls.fault_ends(report.fault).into_iter().for_each(|kind| log.emit(kind))
            }
            _ => {}
        }
        if let Err(outcome) = self.faults.take(report, log) {
            self.end_early(outcome);
        }
    }

    fn abort(&mut self, reason: String, log: &mut Log<'_>) {
        self.abort = None;
        self.has_recover_phase &= self.certainty.take().is_none();
        if self.phase == Some(Phase::Steady) {
            return self.end_early(RunEnd::unhealthy_start(format!(
                "the abort condition {reason}, in the baseline"
            )));
        }
        log.emit(EventKind::Aborted { reason });
        self.loading.cut(log.now());
        self.faults.roll_back();
        self.commanding.abandon();
    }

    fn end_early(&mut self, outcome: RunEnd) {
        self.ending.get_or_insert(outcome);
        self.faults.roll_back();
        self.faults.abandon();
        self.sampling.abandon();
        self.loading.abandon();
        self.commanding.abandon();
    }

    fn next_due(&self, now: Duration) -> Duration {
        let step = match self.phase {
            Some(Phase::Steady) => {
                Some(self.since + self.outline.baseline).filter(|_| self.baseline_ended.is_none())
            }
            Some(Phase::Inject) => {
                let enough = self.rounds.as_ref().and_then(|rounds| rounds.end(self.faults.on_since()?));
                self.faults.next_due(self.since).into_iter().chain(enough).min()
            }
            Some(Phase::Recover) => Some(self.since + self.outline.recover),
            None => None,
        };
        let tick = self.sampling.next_tick().filter(|_| self.phase.is_some() && self.ending.is_none());
        // The loop wakes even if nothing is due, or a stall would go unseen.
        step.into_iter()
            .chain(tick)
            .chain(self.loading.next_due(now))
            .fold(now + STALL_PRECISION, Duration::min)
    }
}
