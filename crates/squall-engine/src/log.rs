//! The run's one ordered log. Every event passes through here, which is where secrets are removed.

use std::time::Duration;

use squall_core::event::{Event, EventKind, FailureCause, RunEnd, Sink};
use squall_core::fault::{Effect, Leftover};
use squall_core::output::Capture;
use squall_core::secrets::Redactor;
use squall_proxy::Shortage;
use tokio::time::Instant;

pub(crate) struct Log<'a> {
    origin: Instant,
    events: Vec<Event>,
    hindrance: Option<String>,
    redactor: &'a Redactor,
    sink: &'a mut dyn Sink,
}

impl<'a> Log<'a> {
    pub(crate) fn new(redactor: &'a Redactor, sink: &'a mut dyn Sink) -> Self {
        Self { origin: Instant::now(), events: Vec::new(), hindrance: None, redactor, sink }
    }

    /// The time since the start of the run.
    pub(crate) fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    pub(crate) fn instant(&self, offset: Duration) -> Instant {
        self.origin + offset
    }

    pub(crate) fn offset(&self, moment: Instant) -> Duration {
        moment.saturating_duration_since(self.origin)
    }

    pub(crate) fn emit(&mut self, mut kind: EventKind) {
        for text in free_text(&mut kind) {
            *text = self.redactor.redact(text);
        }
        for call in calls(&mut kind) {
            *call = self.redactor.redact_call(call);
        }
        let event = Event { at: self.now(), kind };
        if !matches!(event.kind, EventKind::Sample(_) | EventKind::LoadBucket(_) | EventKind::RunStarted(_)) {
            tracing::debug!(at = ?event.at, "{:?}", event.kind);
        }
        self.sink.event(&event);
        self.events.push(event);
    }

    pub(crate) fn left_behind(&mut self, leftovers: Vec<Leftover>) {
        leftovers.into_iter().for_each(|leftover| self.emit(EventKind::LeftBehind(leftover)));
    }

    pub(crate) fn note_shortage(&mut self, shortage: Shortage) {
        self.note_hindrance(&shortage);
    }

    /// Logs the first trouble of its own that Squall runs into. `reason` completes the sentence "Squall itself…".
    pub(crate) fn note_hindrance(&mut self, reason: &impl ToString) {
        if self.hindrance.is_none() {
            let reason = self.redactor.redact(&reason.to_string());
            self.hindrance = Some(reason.clone());
            self.emit(EventKind::Hindered { reason });
        }
    }

    pub(crate) fn hindrance(&self) -> Option<&str> {
        self.hindrance.as_deref()
    }

    pub(crate) fn measurement(&mut self, fault: usize, mut effect: Effect) {
        effect.detail = self.redactor.redact(&effect.detail);
        for touched in &mut effect.calls {
            touched.call = self.redactor.redact_call(&touched.call);
        }
        self.sink.measurement(fault, &effect);
    }

    pub(crate) fn hand_over_logs(&mut self, logs: &[Capture]) {
        self.sink.logs(logs);
    }

    pub(crate) fn events(&self) -> &[Event] {
        &self.events
    }

    pub(crate) fn into_events(self) -> Vec<Event> {
        self.events
    }
}

/// The routes and statements in an event, which may hold a value that a flow captured.
fn calls(kind: &mut EventKind) -> Vec<&mut String> {
    match kind {
        EventKind::FaultMeasured { effect, .. } => {
            effect.calls.iter_mut().map(|touched| &mut touched.call).collect()
        }
        EventKind::CallsCounted { writes, .. } => writes.iter_mut().map(|tally| &mut tally.call).collect(),
        _ => Vec::new(),
    }
}

/// The other parts of an event that may quote the outside world.
fn free_text(kind: &mut EventKind) -> Vec<&mut String> {
    fn parts(left: &mut Leftover) -> [&mut String; 3] {
        [&mut left.change, &mut left.error, &mut left.by_hand]
    }
    match kind {
        EventKind::ProxyListening { name, .. }
        | EventKind::ProxyIntercepting { name, .. }
        | EventKind::ProxyMovedIn { name, .. }
        | EventKind::ServiceStarting { name }
        | EventKind::ServiceReady { name }
        | EventKind::ServiceRestarted { name } => vec![name],
        EventKind::ServiceExited(exit) => vec![&mut exit.name],
        EventKind::FaultUnderway { targets, .. } | EventKind::FaultStarted { targets, .. } => {
            targets.iter_mut().collect()
        }
        EventKind::FaultEnded { leftovers, .. } => leftovers.iter_mut().flat_map(parts).collect(),
        EventKind::FaultMeasured { effect, .. } => [&mut effect.detail]
            .into_iter()
            .chain(&mut effect.unrecovered)
            .chain(&mut effect.lasting)
            .collect(),
        EventKind::InterceptionFellShort { bypass, .. } => bypass.iter_mut().collect(),
        EventKind::Sample(sample) => sample.error.iter_mut().collect(),
        EventKind::LoadEnded(end) => {
            let reasons = end.failures.iter_mut().map(|failure| &mut failure.reason);
            end.error.iter_mut().chain(&mut end.version).chain(reasons).collect()
        }
        EventKind::ReadBackEnded(findings) => findings.error.iter_mut().collect(),
        EventKind::MetricFetched(series) => vec![&mut series.query, &mut series.labels],
        // Its lines were masked by their capture, which knows more secrets than this log does.
        EventKind::OutputCaptured(excerpt) => vec![&mut excerpt.name],
        EventKind::LeftBehind(left) => parts(left).into(),
        EventKind::RunEnded {
            outcome: RunEnd::Failed { reason, cause: FailureCause::UnhealthyStart(symptom) },
        } => vec![reason, symptom],
        EventKind::FaultLost { reason, .. }
        | EventKind::RecoveryAwaited { reason, .. }
        | EventKind::Warning { message: reason }
        | EventKind::RunEnded {
            outcome:
                RunEnd::Interrupted { reason } | RunEnd::Refused { reason } | RunEnd::Failed { reason, .. },
        } => vec![reason],
        EventKind::RunStarted(_)
        | EventKind::ProxyLapsed { .. }
        | EventKind::ConnectionsReset { .. }
        | EventKind::PhaseStarted { .. }
        | EventKind::CommandStarted
        | EventKind::CommandEnded(_)
        | EventKind::BaselineEnded
        | EventKind::PhasesEnded
        | EventKind::FaultStarting { .. }
        | EventKind::CallsCounted { .. }
        | EventKind::LoadStarted
        | EventKind::LoadBucket(_)
        | EventKind::LoadStopped
        | EventKind::ReadBackStarted { .. }
        | EventKind::TicksSkipped { .. }
        | EventKind::Waiting { .. }
        | EventKind::Stalled { .. }
        | EventKind::Hindered { .. }
        | EventKind::Aborted { .. }
        | EventKind::RunEnded { outcome: RunEnd::Completed } => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use squall_core::event::WriteTally;
    use squall_core::fault::TouchedCall;

    use super::*;

    struct Heard(Vec<String>);

    impl Sink for Heard {
        fn event(&mut self, event: &Event) {
            self.0.push(format!("{event:?}"));
        }

        fn measurement(&mut self, _fault: usize, effect: &Effect) {
            self.0.push(format!("{effect:?}"));
        }
    }

    #[test]
    fn a_short_captured_value_is_masked_in_every_call() {
        let (redactor, mut heard) = (Redactor::default(), Heard(Vec::new()));
        redactor.learn("plum");
        let call = "POST /pay/plum".to_owned();
        let touched = TouchedCall { after: Duration::ZERO, did: "delayed".into(), call: call.clone() };
        let effect = Effect { calls: vec![touched], ..Effect::default() };
        let tally = WriteTally { call, before: 0, during: 1, withheld: 1, repeated: 0, has_keys: false };
        let mut log = Log::new(&redactor, &mut heard);
        log.measurement(0, effect.clone());
        log.emit(EventKind::FaultMeasured { fault: 0, effect });
        log.emit(EventKind::CallsCounted { fault: 0, before: 0, during: 1, writes: vec![tally] });
        assert_eq!(heard.0.iter().filter(|text| text.contains("POST /pay/***")).count(), 3);
    }
}
