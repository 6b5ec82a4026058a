//! Puts a run's events, and its state between them, into words.

use std::collections::BTreeSet;
use std::time::Duration;

use anstyle::Style;
use squall_core::event::{Event, EventKind, RunEnd};
use squall_core::fault::Reversal;
use squall_core::outline::{Outline, Phase};
use squall_core::units::format_duration;
use squall_core::words::{count, printable, quote};

use super::tally::Counts;
use crate::terminal::{BAD, FAINT, NOTABLE, PLAIN, STRONG};
use crate::wording::time;

/// A line of progress about one event.
pub(super) struct Line {
    pub(super) style: Style,
    pub(super) topic: &'static str,
    pub(super) text: String,
}

/// The state of the run between events, for the bar or a heartbeat line.
pub(super) struct Status {
    pub(super) at: Duration,
    pub(super) stage: &'static str,
    /// How much of the planned time has passed.
    pub(super) done: Duration,
    /// The planned length of the run, or `None` if a fault lasts until it is told to end.
    pub(super) planned: Option<Duration>,
    pub(super) text: String,
}

#[derive(Default)]
pub(super) struct Narrator {
    outline: Outline,
    /// The last phase that began, and when.
    phase: Option<(Phase, Duration)>,
    phases_ended: bool,
    active: BTreeSet<usize>,
    /// The faults that have done something which no undo takes back.
    lasting: BTreeSet<usize>,
}

fn line(style: Style, topic: &'static str, text: impl AsRef<str>) -> Line {
    Line { style, topic, text: printable(text.as_ref()) }
}

pub(super) fn dropped(events: u64) -> Line {
    line(FAINT, "progress", format!("skipped {} while the output was blocked", count(events, "event")))
}

impl Narrator {
    pub(super) fn narrate(&mut self, event: &Event, counts: &Counts) -> Option<Line> {
        Some(match &event.kind {
            EventKind::RunStarted(start) => {
                *self = Self { outline: start.outline.clone(), ..Self::default() };
                line(STRONG, "run", format!("{} (seed {})", start.outline.name, start.seed))
            }
            EventKind::ProxyListening { name, listen, upstream } => {
                line(PLAIN, "proxy", format!("{} forwards {listen} to {upstream}", quote(name)))
            }
            EventKind::ProxyIntercepting { name, upstream } => {
                line(PLAIN, "proxy", format!("{} takes the connections to {upstream}", quote(name)))
            }
            EventKind::ProxyMovedIn { name, connections, reset, .. } => {
                let reset = match reset {
                    0 => String::new(),
                    _ => format!(", and has reset {}", count(*reset, "open connection")),
                };
                line(PLAIN, "proxy", format!("{} takes the connections {connections}{reset}", quote(name)))
            }
            EventKind::CommandStarted => line(PLAIN, "command", "started"),
            EventKind::CommandEnded(end) => {
                line(if end.symptom.is_some() { BAD } else { PLAIN }, "command", &end.how)
            }
            EventKind::ServiceStarting { name } => {
                line(PLAIN, "service", format!("{} is starting", quote(name)))
            }
            EventKind::ServiceReady { name } => line(PLAIN, "service", format!("{} is ready", quote(name))),
            EventKind::ServiceExited(exit) => {
                line(NOTABLE, "service", format!("{} {}", quote(&exit.name), exit.how))
            }
            EventKind::ServiceRestarted { name } => {
                line(PLAIN, "service", format!("{} is ready again", quote(name)))
            }
            EventKind::Hindered { reason } => line(BAD, "run", format!("Squall itself {reason}")),
            EventKind::PhaseStarted { phase } => {
                let length = match self.length(*phase) {
                    Some(length) => format!("for {}", format_duration(length)),
                    None if self.outline.has_command => "until the command ends".to_owned(),
                    None => "until it is told to end".to_owned(),
                };
                // Samples of the phase before may still be under way.
                let before = self.counts_of_phase(counts, " so far");
                self.phase = Some((*phase, event.at));
                if self.outline.has_command && self.length(*phase) == Some(Duration::ZERO) {
                    return None;
                }
                line(STRONG, phase.label(), length + &before)
            }
            EventKind::PhasesEnded => {
                self.phases_ended = true;
                return None;
            }
            EventKind::FaultStarted { fault: index, .. } => {
                let fault = self.outline.faults.get(*index)?;
                let acts_once = fault.reversal == Reversal::Irreversible;
                self.active.extend((!acts_once).then_some(*index));
                let verb = if acts_once { "acted" } else { "started" };
                line(NOTABLE, "fault", format!("{} {verb}: {}", quote(&fault.name), fault.summary))
            }
            EventKind::FaultUnderway { fault: index, .. } => {
                let fault = self.outline.faults.get(*index)?;
                self.active.extend((fault.reversal != Reversal::Irreversible).then_some(*index));
                line(NOTABLE, "fault", format!("{} is under way: {}", quote(&fault.name), fault.summary))
            }
            EventKind::FaultLost { fault, reason } => {
                let name = quote(&self.outline.faults.get(*fault)?.name);
                line(NOTABLE, "fault", format!("{name} ended early: {reason}"))
            }
            EventKind::FaultEnded { fault, leftovers } => {
                let name = quote(&self.outline.faults.get(*fault)?.name);
                match (self.active.remove(fault), leftovers.first()) {
                    (_, Some(left)) => {
                        line(BAD, "fault", format!("{name} could not be undone: {}", left.change))
                    }
                    (true, None) if self.outline.faults[*fault].reversal.is_final() => {
                        line(PLAIN, "fault", format!("{name} ended"))
                    }
                    (true, None) if self.lasting.contains(fault) => {
                        line(NOTABLE, "fault", format!("{name} ended, and not all that it did can be undone"))
                    }
                    (true, None) => line(PLAIN, "fault", format!("{name} ended and was rolled back")),
                    (false, None) => return None,
                }
            }
            EventKind::FaultMeasured { fault, effect } => {
                self.lasting.extend((!effect.lasting.is_empty()).then_some(*fault));
                return None;
            }
            EventKind::RecoveryAwaited { fault, reason } => {
                let name = quote(&self.outline.faults.get(*fault)?.name);
                line(NOTABLE, "fault", format!("waiting for what {name} struck: {reason}"))
            }
            EventKind::ReadBackStarted { ledger } => {
                let ledger = self.outline.ledgers.get(*ledger)?;
                let within = squall_core::units::format_duration(ledger.within);
                line(
                    PLAIN,
                    "ledger",
                    format!("reading back the writes of {} for {within}", ledger.describe()),
                )
            }
            EventKind::LoadStarted => {
                line(PLAIN, "load", format!("started: {}", self.outline.load.as_ref()?.summary))
            }
            EventKind::LoadEnded(end) => {
                line(BAD, "load", format!("failed: {}", end.error.as_ref()?.lines().next()?))
            }
            EventKind::Aborted { reason } => line(BAD, "abort", reason),
            EventKind::LeftBehind(left) => line(BAD, "rollback", format!("could not undo: {}", left.change)),
            EventKind::RunEnded { outcome } => {
                self.phases_ended = true;
                let (style, how) = match outcome {
                    RunEnd::Completed => (STRONG, "finished"),
                    RunEnd::Interrupted { .. } => (NOTABLE, "was interrupted"),
                    RunEnd::Refused { .. } => (BAD, "was refused"),
                    RunEnd::Failed { .. } => (BAD, "failed"),
                };
                line(style, "run", format!("{how}{}", self.counts_of_phase(counts, "")))
            }
            EventKind::BaselineEnded
            | EventKind::FaultStarting { .. }
            | EventKind::CallsCounted { .. }
            | EventKind::InterceptionFellShort { .. }
            | EventKind::ProxyLapsed { .. }
            | EventKind::ConnectionsReset { .. }
            | EventKind::LoadBucket(_)
            | EventKind::LoadStopped
            | EventKind::ReadBackEnded(_)
            | EventKind::MetricFetched(_)
            | EventKind::OutputCaptured(_)
            | EventKind::Sample(_)
            | EventKind::TicksSkipped { .. }
            | EventKind::Waiting { .. }
            | EventKind::Stalled { .. }
            | EventKind::Warning { .. } => return None,
        })
    }

    pub(super) fn status(&self, at: Duration, counts: &Counts) -> Status {
        let planned = Phase::ALL.into_iter().map(|phase| self.length(phase)).sum();
        let Some((phase, since)) = self.phase else {
            let text = "waiting for services and the first probes".to_owned();
            return Status { at, stage: "starting", done: Duration::ZERO, planned, text };
        };
        let earlier = Phase::ALL.into_iter().filter(|other| *other < phase);
        let before: Duration = earlier.filter_map(|other| self.length(other)).sum();
        let done = before + at.saturating_sub(since).min(self.length(phase).unwrap_or(Duration::MAX));
        let mut parts = Vec::new();
        if self.has_samples() {
            parts.push(counts.describe(phase));
            parts.extend(counts.recent_latency.map(|latency| format!("lately {}", time(latency))));
        }
        let active: Vec<String> = self
            .active
            .iter()
            .filter_map(|index| Some(quote(&self.outline.faults.get(*index)?.name)))
            .collect();
        if !active.is_empty() {
            parts.push(format!("active: {}", active.join(", ")));
        }
        let stage = if self.phases_ended { "closing" } else { phase.label() };
        Status { at, stage, done, planned, text: parts.join("; ") }
    }

    fn length(&self, phase: Phase) -> Option<Duration> {
        match phase {
            Phase::Steady => Some(self.outline.baseline),
            Phase::Inject => self.outline.inject(),
            Phase::Recover => Some(self.outline.recover),
        }
    }

    fn has_samples(&self) -> bool {
        self.outline.probes.iter().any(|probe| probe.mode.repeats())
    }

    fn counts_of_phase(&self, counts: &Counts, caveat: &str) -> String {
        match self.phase.filter(|_| self.has_samples()) {
            Some((phase, _)) => format!(" ({}{caveat}: {})", phase.label(), counts.describe(phase)),
            None => String::new(),
        }
    }
}
