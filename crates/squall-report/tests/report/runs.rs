//! Synthetic runs: 3s of baseline, 10s of inject and 5s of recovery.

use std::time::Duration;

use squall_core::condition::{BareTimes, Condition, Limit, ShortForm};
use squall_core::event::{Event, EventKind, RunEnd, Sample, Start};
use squall_core::fault::{Effect, Impact, Leftover, Reversal};
use squall_core::outline::{FaultOutline, Hypothesis, Mode, Outline, Phase, ProbeOutline};
use squall_core::result::RunResult;

const PHASES: [(Phase, f64, f64); 3] =
    [(Phase::Steady, 0.0, 3.0), (Phase::Inject, 3.0, 13.0), (Phase::Recover, 13.0, 18.0)];
const END: f64 = 18.0;

pub(crate) enum Reply {
    /// After so many milliseconds.
    Ok(f64),
    Failed(&'static str),
    TimedOut,
    /// No sample was taken.
    Missing,
}

pub(crate) struct Run {
    pub(crate) outline: Outline,
    pub(crate) outcome: RunEnd,
    events: Vec<Event>,
}

pub(crate) fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

pub(crate) fn injecting(at: f64) -> bool {
    (3.0..13.0).contains(&at)
}

pub(crate) fn landed() -> Effect {
    Effect::measured(true, 300.0, 301.2, "ms", "delayed 200 of 200 requests by 301.2ms on average".into())
}

pub(crate) fn leftover() -> Leftover {
    Leftover {
        change: "container `db` is still paused".into(),
        error: "Docker did not answer within 5s".into(),
        by_hand: "docker unpause db".into(),
    }
}

/// One probe that slows to 300ms under one fault, and no hypothesis yet.
pub(crate) fn slowed() -> Run {
    Run::new("checkout-survives")
        .probe("checkout", |at| Reply::Ok(if injecting(at) { 300.0 } else { 10.0 }))
        .fault("slow", 3.0, 13.0, landed())
}

impl Run {
    /// A run in which no phase began.
    pub(crate) fn unstarted(name: &str) -> Self {
        let outline =
            Outline { name: name.into(), baseline: secs(3.0), recover: secs(5.0), ..Outline::default() };
        Self { outline, outcome: RunEnd::Completed, events: Vec::new() }
    }

    pub(crate) fn new(name: &str) -> Self {
        let begin = |run: Self, (phase, from, _)| run.at(from, EventKind::PhaseStarted { phase });
        PHASES.into_iter().fold(Self::unstarted(name), begin).at(END, EventKind::PhasesEnded)
    }

    pub(crate) fn at(mut self, at: f64, what: EventKind) -> Self {
        self.events.push(Event { at: secs(at), kind: what });
        self
    }

    pub(crate) fn ending(self, outcome: RunEnd) -> Self {
        Self { outcome, ..self }
    }

    pub(crate) fn probe(self, name: &str, reply: impl Fn(f64) -> Reply) -> Self {
        self.probe_every(Duration::from_millis(50), name, reply)
    }

    pub(crate) fn probe_every(
        mut self,
        interval: Duration,
        name: &str,
        reply: impl Fn(f64) -> Reply,
    ) -> Self {
        let probe = self.declare(name, Mode::Continuous, interval);
        for started in (0..).map(|tick| interval * tick).take_while(|started| *started < secs(END)) {
            let at = started.as_secs_f64();
            let (milliseconds, error, timed_out) = match reply(at) {
                Reply::Ok(milliseconds) => (milliseconds, None, false),
                Reply::Failed(error) => (2.0, Some(error.to_owned()), false),
                Reply::TimedOut => (2000.0, Some("timed out after 2s".to_owned()), true),
                Reply::Missing => continue,
            };
            let phase = PHASES.into_iter().find(|(_, _, to)| at < *to).map(|(phase, ..)| phase);
            let latency = secs(milliseconds / 1e3);
            let sample = Sample {
                probe,
                phase,
                started,
                latency,
                status: None,
                value: None,
                error,
                timed_out,
                skipped_ticks: Vec::new(),
            };
            self.events.push(Event { at: sample.finished(), kind: EventKind::Sample(sample) });
        }
        self
    }

    pub(crate) fn closing_probe(mut self, name: &str, error: &str) -> Self {
        let probe = self.declare(name, Mode::End, secs(1.0));
        let started = secs(END);
        let latency = Duration::ZERO;
        let error = Some(error.to_owned());
        self.at(
            END,
            EventKind::Sample(Sample {
                probe,
                phase: None,
                started,
                latency,
                status: None,
                value: None,
                error,
                timed_out: false,
                skipped_ticks: Vec::new(),
            }),
        )
    }

    fn declare(&mut self, name: &str, mode: Mode, interval: Duration) -> usize {
        let target = format!("GET http://127.0.0.1:8080/{name}");
        self.outline.probes.push(ProbeOutline {
            is_passive: false,
            name: name.into(),
            mode,
            target,
            interval,
            timeout: secs(2.0),
        });
        self.outline.probes.len() - 1
    }

    pub(crate) fn fault(mut self, name: &str, from: f64, to: f64, effect: Effect) -> Self {
        let fault = self.outline.faults.len();
        self.outline.faults.push(FaultOutline {
            ramp: None,
            name: name.into(),
            kind: "http.latency".into(),
            impact: Impact::Slows,
            summary: "delay requests by 300ms".into(),
            params: serde_json::json!({"proxy": "payments", "delay": "300ms", "match": {"path": "/charge*"}}),
            intensity: 300.0,
            reversal: Reversal::InProcess,
            start: secs(from - 3.0),
            duration: Some(secs(to - from)),
            allow_no_effect: false,
        });
        self.at(from, EventKind::FaultStarting { fault })
            .at(from, EventKind::FaultStarted { fault, targets: vec!["proxy `payments`".into()] })
            .at(to, EventKind::FaultEnded { fault, leftovers: Vec::new() })
            .at(to, EventKind::FaultMeasured { fault, effect })
    }

    /// Changes the fault that was added last.
    pub(crate) fn with(mut self, change: impl FnOnce(&mut FaultOutline)) -> Self {
        change(self.outline.faults.last_mut().unwrap());
        self
    }

    pub(crate) fn hypothesis(self, text: &str) -> Self {
        self.named_hypothesis(text, text)
    }

    pub(crate) fn named_hypothesis(mut self, name: &str, text: &str) -> Self {
        let form = ShortForm::split(text).unwrap();
        let metric = form.metric.parse().unwrap();
        let condition = Condition {
            load: false,
            probe: form
                .probe
                .map(|name| self.outline.probes.iter().position(|probe| probe.name == name).unwrap()),
            metric,
            operator: form.operator.parse().unwrap(),
            limit: Limit::parse(metric, form.value, BareTimes::Refused).unwrap(),
            limit_text: form.value.into(),
        };
        self.outline.hypotheses.push(Hypothesis {
            confidence: None,
            name: name.into(),
            condition,
            phase: Phase::Inject,
            allow_no_data: false,
        });
        self
    }

    pub(crate) fn events(mut self) -> Vec<Event> {
        let started_at = "2026-03-14T09:26:53Z".parse().unwrap();
        let start = Start { run_id: "run-7f3a".into(), seed: 424_242, started_at, outline: self.outline };
        self.events.insert(0, Event { at: Duration::ZERO, kind: EventKind::RunStarted(Box::new(start)) });
        self.events.sort_by_key(|event| event.at);
        let at = self.events.last().unwrap().at;
        self.events.push(Event { at, kind: EventKind::RunEnded { outcome: self.outcome } });
        self.events
    }

    pub(crate) fn judged(self) -> RunResult {
        squall_core::judge::judge(&self.events()).unwrap()
    }
}
