//! Decides when each fault starts and stops.

use std::time::Duration;

use squall_core::ErrorKind;
use squall_core::event::{EventKind, RunEnd};
use squall_core::fault::{Context, Effect, Holder, Leases, Moment, Resources, Reversal};
use squall_core::scenario::{Experiment, ScenarioFault};
use squall_core::words::quote;
use squall_lifecycle::Step;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::fault_task::{FaultTask, Report};
use crate::context::{Purpose, RunContext};
use crate::log::Log;
use crate::plan;
use crate::service_monitor::ServiceMonitor;

/// The channel capacity per fault. It has room for each of a fault's steps, so that the fault need not wait to report.
const REPORTS_PER_FAULT: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Waiting,
    Starting,
    /// The fault is in place. Its duration counts from when that was confirmed.
    Active {
        until: Option<Duration>,
    },
    /// The fault's time is up, and it waits for newer faults to be undone first.
    Due,
    Stopping,
    /// The fault affects no new traffic, but keeps what it holds until the samples that it hit have finished.
    Draining {
        since: Duration,
    },
    Done,
}

struct Slot {
    state: State,
    has_landed: bool,
    /// Whether the fault's permanent effects have been logged.
    has_told_lasting: bool,
    stop: CancellationToken,
    release: CancellationToken,
}

pub(super) struct Faults<'a> {
    experiment: &'a Experiment,
    context: &'a RunContext,
    resources: Resources,
    monitor: &'a ServiceMonitor,
    slots: Vec<Slot>,
    /// The indexes of the faults that have been started, in the order of starting.
    started: Vec<usize>,
    /// When the first faults were all in place.
    on_since: Option<Duration>,
    first_to_act: Option<usize>,
    is_rolling_back: bool,
    moment: watch::Sender<Moment>,
    abandon: CancellationToken,
    report: mpsc::Sender<Report>,
    reports: mpsc::Receiver<Report>,
}

impl<'a> Faults<'a> {
    pub(super) fn new(
        experiment: &'a Experiment,
        context: &'a RunContext,
        resources: Resources,
        monitor: &'a ServiceMonitor,
    ) -> Self {
        let (report, reports) = mpsc::channel(experiment.faults.len() * REPORTS_PER_FAULT + 1);
        let slot = |_| Slot {
            state: State::Waiting,
            has_landed: false,
            has_told_lasting: false,
            stop: CancellationToken::new(),
            release: CancellationToken::new(),
        };
        let slots = experiment.faults.iter().map(slot).collect();
        let abandon = CancellationToken::new();
        if context.purpose == Purpose::ByHand {
            abandon.cancel();
        }
        Self {
            experiment,
            context,
            resources,
            monitor,
            slots,
            started: Vec::new(),
            on_since: None,
            first_to_act: None,
            is_rolling_back: false,
            moment: watch::Sender::new(Moment::AmongFaults),
            abandon,
            report,
            reports,
        }
    }

    /// Stops and starts what is due. `inject` is when that phase began.
    pub(super) fn advance(&mut self, inject: Duration, now: Duration) {
        // The newest fault is undone first. An in-process fault need not wait its turn.
        let mut newer_is_stopping = false;
        for &index in self.started.iter().rev() {
            let slot = &mut self.slots[index];
            let is_leased = self.experiment.faults[index].outline.reversal == Reversal::Leased;
            if matches!(slot.state, State::Active { until: Some(until) } if until <= now) {
                slot.state = State::Due;
            }
            if slot.state == State::Due && !(is_leased && newer_is_stopping) {
                slot.state = State::Stopping;
                slot.stop.cancel();
            }
            newer_is_stopping |= is_leased && slot.state == State::Stopping;
        }
        for index in 0..self.slots.len() {
            if self.start_time(index, inject).is_some_and(|start| start <= now) {
                self.start(index);
            }
        }
    }

    /// When a fault is due to start. `None` if it has already started, or must first wait for another to be undone.
    fn start_time(&self, index: usize, inject: Duration) -> Option<Duration> {
        let faults = &self.experiment.faults;
        let start = faults[index].outline.start;
        if self.slots[index].state != State::Waiting {
            return None;
        }
        // A fault that is meant to follow another may want its target, so it waits until that is undone.
        let follows_one_in_place = faults.iter().zip(&self.slots).any(|(other, slot)| {
            let ends_before =
                other.outline.duration.is_some_and(|duration| other.outline.start + duration <= start);
            ends_before && !matches!(slot.state, State::Draining { .. } | State::Done)
        });
        (!follows_one_in_place).then(|| inject + start)
    }

    fn start(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        let context = self.context;
        slot.state = State::Starting;
        self.started.push(index);
        if !self.experiment.faults[index].fault.declaration().commands.is_empty() {
            self.monitor.commands_begin(index);
        }
        FaultTask {
            index,
            fault: self.experiment.faults[index].fault.clone(),
            cx: Context {
                site: plan::site(
                    &self.experiment.faults[index],
                    &context.folder,
                    &context.grants,
                    &self.resources,
                ),
                redactor: context.redactor.clone(),
                seed: Context::derive_seed(context.seed, index),
                leases: Leases::new(
                    context.ledger.clone(),
                    Holder::Fault(index),
                    self.experiment.faults[index].outline.duration,
                ),
            },
            grants: context.grants.clone(),
            ledger: context.ledger.clone(),
            stop: slot.stop.clone(),
            release: slot.release.clone(),
            moment: self.moment.subscribe(),
            abandon: self.abandon.clone(),
            queries: context.queries.clone(),
            report: self.report.clone(),
        }
        .spawn(self.experiment.faults[index].outline.reversal);
    }

    /// Waits for the next report from any fault's task. This is cancel-safe.
    pub(super) async fn next_report(&mut self) -> Report {
        match self.reports.recv().await {
            Some(report) => report,
            None => std::future::pending().await,
        }
    }

    /// Logs a fault's report. An error ends the run.
    pub(super) fn take(&mut self, Report { fault, step }: Report, log: &mut Log<'_>) -> Result<(), RunEnd> {
        let outline = &self.experiment.faults[fault].outline;
        let now = log.now();
        match step {
            Step::Acting => {
                self.first_to_act.get_or_insert(fault);
                log.emit(EventKind::FaultStarting { fault });
            }
            Step::Underway { targets } => {
                log.emit(EventKind::FaultUnderway { fault, targets });
                self.on_since.get_or_insert(now);
            }
            Step::InPlace { targets } => {
                log.emit(EventKind::FaultStarted { fault, targets });
                self.hold(fault, now);
            }
            Step::CannotStart(error)
                if error.kind == ErrorKind::NoMatch
                    && outline.allow_no_effect
                    && error.cause != Some(squall_core::Cause::NoSuchPeer) =>
            {
                log.emit(EventKind::FaultMeasured { fault, effect: Effect::none(error.to_string()) });
                self.hold(fault, now);
            }
            // An earlier fault may be the reason for the refusal, so the run goes on and reports how that one ended.
            Step::CannotStart(error)
                if error.kind == ErrorKind::Unsafe
                    && self.first_to_act.is_some_and(|first| first != fault) =>
            {
                let effect = Effect { blocked: true, ..Effect::none(error.one_line()) };
                log.emit(EventKind::FaultMeasured { fault, effect });
                self.hold(fault, now);
            }
            Step::CannotStart(error) => {
                return Err(error.context(format!("fault {} could not start", quote(&outline.name))).into());
            }
            // Logged once, so that the record of a run that is killed shows what had landed.
            Step::Measured(effect) if effect.landed && !self.slots[fault].has_landed => {
                self.slots[fault].has_landed = true;
                log.emit(EventKind::FaultMeasured { fault, effect });
            }
            Step::Measured(effect) if !effect.lasting.is_empty() && !self.slots[fault].has_told_lasting => {
                self.slots[fault].has_told_lasting = true;
                log.emit(EventKind::FaultMeasured { fault, effect });
            }
            Step::Measured(effect) => log.measurement(fault, effect),
            Step::Answered(query) => drop(query),
            Step::Awaited(reason) => log.emit(EventKind::RecoveryAwaited { fault, reason }),
            Step::Lost(reason) => log.emit(EventKind::FaultLost { fault, reason }),
            Step::CannotRamp(error) => log.emit(EventKind::FaultLost { fault, reason: error.to_string() }),
            Step::Crashed => return Err(RunEnd::failed(format!("fault {} crashed", quote(&outline.name)))),
            Step::Undone { leftovers } => {
                log.emit(EventKind::FaultEnded { fault, leftovers });
                self.slots[fault].state = State::Draining { since: now };
            }
            Step::Done { effect } => {
                effect.into_iter().for_each(|effect| log.emit(EventKind::FaultMeasured { fault, effect }));
                self.slots[fault].state = State::Done;
            }
        }
        Ok(())
    }

    fn hold(&mut self, fault: usize, now: Duration) {
        self.monitor.commands_end(fault);
        if self.slots[fault].state == State::Starting {
            let until = self.experiment.faults[fault].outline.duration.map(|duration| now + duration);
            self.slots[fault].state = State::Active { until };
        }
        if self.slots.iter().all(|slot| slot.state != State::Starting) {
            self.on_since.get_or_insert(now);
        }
    }

    /// Tells the faults that follow their targets' recovery how far the run has got.
    pub(super) fn reach(&self, moment: Moment) {
        self.moment.send_replace(moment);
    }

    /// Tells the faults to stop waiting for their targets to recover.
    pub(super) fn abandon(&self) {
        self.abandon.cancel();
    }

    /// Ends every fault now, and starts no other.
    pub(super) fn roll_back(&mut self) {
        self.is_rolling_back = true;
        for slot in &mut self.slots {
            slot.state = match slot.state {
                State::Waiting => State::Done,
                State::Starting | State::Active { .. } => State::Due,
                later => later,
            };
        }
    }

    /// Lets each draining fault finish once the samples that it hit are over. `oldest_sample` is the start time of the
    /// oldest sample still in flight.
    pub(super) fn release_drained(&self, oldest_sample: Option<Duration>) {
        for slot in &self.slots {
            let State::Draining { since } = slot.state else { continue };
            if self.is_rolling_back || oldest_sample.is_none_or(|started| started > since) {
                slot.release.cancel();
            }
        }
    }

    /// When the first faults came into effect. `None` before that, and once the last fault's time is up.
    pub(super) fn on_since(&self) -> Option<Duration> {
        let goes_on =
            |slot: &Slot| matches!(slot.state, State::Waiting | State::Starting | State::Active { .. });
        self.on_since.filter(|_| self.slots.iter().any(goes_on))
    }

    /// Whether each fault that starts with the inject phase has been put in place.
    pub(super) fn first_are_in_place(&self) -> bool {
        let is_on_its_way = |(fault, slot): (&ScenarioFault, &Slot)| {
            fault.outline.start.is_zero() && matches!(slot.state, State::Waiting | State::Starting)
        };
        !self.experiment.faults.iter().zip(&self.slots).any(is_on_its_way)
    }

    /// The number of faults that are in place and whose time is not yet up.
    pub(super) fn active(&self) -> usize {
        self.slots.iter().filter(|slot| matches!(slot.state, State::Active { .. })).count()
    }

    pub(super) fn have_ended(&self) -> bool {
        self.slots.iter().all(|slot| matches!(slot.state, State::Draining { .. } | State::Done))
    }

    pub(super) fn have_landed(&self) -> bool {
        self.slots.iter().all(|slot| slot.has_landed)
    }

    pub(super) fn are_done(&self) -> bool {
        self.slots.iter().all(|slot| slot.state == State::Done)
    }

    pub(super) fn next_due(&self, inject: Duration) -> Option<Duration> {
        let due = self.slots.iter().enumerate().filter_map(|(index, slot)| match slot.state {
            State::Waiting => self.start_time(index, inject),
            State::Active { until } => until,
            _ => None,
        });
        due.min()
    }
}
