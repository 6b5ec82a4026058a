//! Plays generated histories through the judge, and compares each verdict with what really happened.
//!
//! A history says for every millisecond what a request would meet. A simulated probe samples it as the engine's do.
//! The truth is worked out from the history alone, as a lower and an upper bound that allow for where ticks fall.

use std::ops::Range;
use std::time::Duration;

use squall_core::condition::Metric;
use squall_core::event::{Event, EventKind, ExitCause, RunEnd, Sample, ServiceExit, Start};
use squall_core::fault::{Context, Effect, Reversal};
use squall_core::judge::{ReleaseWatch, judge};
use squall_core::outline::{FaultOutline, Hypothesis, Outline, Phase, ProbeOutline};
use squall_core::result::Verdict;

use crate::judge::{condition, fault, ms, probe};

const HISTORIES: u64 = 3_000;
const BASELINE: u64 = 3_000;
const HEALTHY_LATENCY: u64 = 4;

struct Dice(u64, usize);

impl Dice {
    fn roll(&mut self, range: Range<u64>) -> u64 {
        self.1 += 1;
        range.start + Context::derive_seed(self.0, self.1) % (range.end - range.start)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.roll(0..choices.len() as u64) as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    /// Requests fail at once.
    Outage,
    /// Requests are never answered.
    Hang,
    /// Requests wait, and succeed when the fault that froze the service is rolled back.
    Freeze,
    /// The service exits. Requests fail from then on, unless it is one that the probe does not call.
    Crash { is_probed: bool },
}

#[derive(Debug)]
struct History {
    faults: Vec<Range<u64>>,
    recover: Range<u64>,
    /// In order, and apart from each other.
    troubles: Vec<(Range<u64>, Trouble)>,
    interval: u64,
    timeout: u64,
    max_in_flight: usize,
    error_limit: u64,
    recovery_limit: u64,
}

impl History {
    fn new(seed: u64) -> Self {
        let dice = &mut Dice(seed, 0);
        let faults: Vec<Range<u64>> = (0..dice.roll(1..4))
            .map(|_| {
                let start = BASELINE + dice.pick(&[0, 1, 1]) * dice.roll(0..12_000);
                start..start + dice.pick(&[1, 1, 5]) * dice.roll(300..3_000)
            })
            .collect();
        let inject_end = faults.iter().map(|fault| fault.end).max().unwrap();
        let recover = inject_end..inject_end + dice.roll(1_000..9_000);
        let mut troubles = Vec::new();
        let mut free_from = BASELINE;
        for _ in 0..dice.roll(0..4) {
            let fault = &faults[dice.roll(0..faults.len() as u64) as usize];
            let anywhere = dice.roll(BASELINE..recover.end);
            let within = dice.roll(fault.clone());
            let start = dice.pick(&[fault.start, within, anywhere]);
            let length = dice.pick(&[1, 10]) * dice.roll(10..400);
            let trouble = match dice.roll(0..12) {
                0 => (start..recover.end, Trouble::Crash { is_probed: dice.pick(&[true, false]) }),
                1..4 if fault.contains(&start) => (start..fault.end, Trouble::Freeze),
                4..7 => (start..start + length, Trouble::Hang),
                _ => (start..start + length, Trouble::Outage),
            };
            if start >= free_from {
                free_from = trouble.0.end;
                troubles.push(trouble);
            }
        }
        Self {
            faults,
            recover,
            troubles,
            interval: dice.pick(&[20, 20, 50, 50, 100, 200, 700, 2_500]),
            timeout: dice.pick(&[300, 1_000, 2_000, 10_000]),
            max_in_flight: dice.pick(&[1, 1, 3, 256]),
            error_limit: dice.pick(&[5, 20, 50, 80]),
            recovery_limit: dice.pick(&[500, 2_000, 5_000]),
        }
    }

    fn outline(&self) -> Outline {
        let faults = self.faults.iter().enumerate().map(|(place, span)| FaultOutline {
            name: format!("fault{place}"),
            reversal: Reversal::Leased,
            start: ms(span.start - BASELINE),
            duration: Some(ms(span.end - span.start)),
            ..fault()
        });
        let limits =
            [format!("error_rate < {}%", self.error_limit), format!("recovery <= {}ms", self.recovery_limit)];
        let hypotheses = limits.map(|name| {
            let condition = condition(&name);
            let phase = if condition.metric == Metric::Recovery { Phase::Recover } else { Phase::Inject };
            Hypothesis { name, condition, phase, allow_no_data: false, confidence: None }
        });
        Outline {
            baseline: ms(BASELINE),
            probes: vec![ProbeOutline { interval: ms(self.interval), timeout: ms(self.timeout), ..probe(0) }],
            faults: faults.collect(),
            hypotheses: hypotheses.into(),
            ..Outline::default()
        }
    }

    fn sample(&self, at: u64, phase: Phase) -> Sample {
        let (latency, ok) = match self.troubles.iter().find(|(span, _)| span.contains(&at)) {
            None | Some((_, Trouble::Crash { is_probed: false })) => (HEALTHY_LATENCY, true),
            Some((_, Trouble::Outage | Trouble::Crash { .. })) => (1, false),
            Some((_, Trouble::Hang)) => (u64::MAX, false),
            Some((span, Trouble::Freeze)) => (span.end - at + HEALTHY_LATENCY, true),
        };
        let timed_out = latency > self.timeout;
        Sample {
            probe: 0,
            phase: Some(phase),
            started: ms(at),
            latency: ms(latency.min(self.timeout)),
            status: None,
            value: None,
            error: (timed_out || !ok).then(|| "failed".to_owned()),
            timed_out,
            skipped_ticks: Vec::new(),
        }
    }

    fn ticks(&self) -> impl Iterator<Item = u64> {
        let offset = self.interval * 37 / 100;
        let every = |span: Range<u64>| (span.start + offset..span.end).step_by(self.interval as usize);
        every(0..BASELINE - HEALTHY_LATENCY).chain(every(BASELINE..self.recover.end))
    }

    fn samples(&self) -> Vec<Sample> {
        let mut samples = Vec::<Sample>::new();
        let mut open = Vec::<usize>::new();
        for at in self.ticks() {
            open.retain(|place| samples[*place].finished() > ms(at));
            if open.len() >= self.max_in_flight {
                samples[open[0]].skipped_ticks.push(ms(at));
            } else {
                open.push(samples.len());
                samples.push(self.sample(
                    at,
                    Phase::ALL[usize::from(at >= BASELINE) + usize::from(at >= self.recover.start)],
                ));
            }
        }
        samples
    }

    fn events(&self) -> Vec<Event> {
        let outline = self.outline();
        let start =
            Start { run_id: "id".into(), seed: 1, started_at: Default::default(), outline: outline.clone() };
        let mut all = vec![
            (0, EventKind::RunStarted(Box::new(start))),
            (0, EventKind::PhaseStarted { phase: Phase::Steady }),
            (BASELINE, EventKind::PhaseStarted { phase: Phase::Inject }),
        ];
        for (fault, span) in self.faults.iter().enumerate() {
            all.extend([
                (span.start, EventKind::FaultStarting { fault }),
                (span.start, EventKind::FaultStarted { fault, targets: Vec::new() }),
                (span.end, EventKind::FaultEnded { fault, leftovers: Vec::new() }),
                (
                    span.end,
                    EventKind::FaultMeasured {
                        fault,
                        effect: Effect::measured(true, 1.0, 1.0, "", String::new()),
                    },
                ),
            ]);
        }
        all.push((self.recover.start, EventKind::PhaseStarted { phase: Phase::Recover }));
        all.push((self.recover.end, EventKind::PhasesEnded));
        all.extend(self.crash().map(|at| {
            let exit = ServiceExit {
                name: "app".into(),
                how: "exited".into(),
                is_clean: false,
                cause: ExitCause::Itself,
            };
            (at, EventKind::ServiceExited(exit))
        }));
        let mut events: Vec<Event> =
            all.into_iter().map(|(at, what)| Event { at: ms(at), kind: what }).collect();
        events.extend(
            self.samples()
                .into_iter()
                .map(|sample| Event { at: sample.finished(), kind: EventKind::Sample(sample) }),
        );
        events.push(Event {
            at: Duration::from_secs(100),
            kind: EventKind::RunEnded { outcome: RunEnd::Completed },
        });
        events.sort_by_key(|event| event.at);

        let mut watch = ReleaseWatch::new(&outline);
        let as_logged = |Event { at, kind: what }| {
            let what = match what {
                EventKind::Sample(sample) => EventKind::Sample(watch.correct(sample)?),
                other => other,
            };
            let event = Event { at, kind: what };
            watch.follow(&event);
            Some(event)
        };
        events.into_iter().filter_map(as_logged).collect()
    }

    fn crash(&self) -> Option<u64> {
        self.troubles
            .iter()
            .find(|(_, trouble)| matches!(trouble, Trouble::Crash { .. }))
            .map(|(span, _)| span.start)
    }

    /// The times in which requests surely got no healthy answer. A freeze that is over in a moment is only a delay.
    fn surely_bad(&self) -> impl Iterator<Item = Range<u64>> {
        let is_felt = |(span, trouble): &&(Range<u64>, Trouble)| match trouble {
            Trouble::Freeze => span.end - span.start > 300 + 2 * self.interval,
            trouble => *trouble != Trouble::Crash { is_probed: false },
        };
        self.troubles.iter().filter(is_felt).map(|(span, _)| span.clone())
    }

    /// The times in which ticks may count as failed. A sample that hangs keeps its probe busy until it times out.
    fn perhaps_bad(&self) -> impl Iterator<Item = Range<u64>> {
        self.troubles.iter().map(|(span, trouble)| match trouble {
            Trouble::Hang if self.max_in_flight < 256 || self.timeout > 256 * self.interval => {
                span.start..span.end + self.timeout
            }
            Trouble::Freeze => span.start..span.end + HEALTHY_LATENCY,
            _ => span.clone(),
        })
    }

    /// The least and the most percent of a window's ticks that fail.
    fn error_rate_in(&self, window: &Range<u64>) -> Range<u64> {
        let shared = |span: Range<u64>| span.end.min(window.end).saturating_sub(span.start.max(window.start));
        let least: u64 = self.surely_bad().map(|span| shared(span) / self.interval).sum();
        let most: u64 = self.perhaps_bad().map(|span| shared(span).div_ceil(self.interval)).sum();
        let length = window.end.saturating_sub(window.start);
        100 * least / length.div_ceil(self.interval).max(1)
            ..(100 * most).div_ceil((length / self.interval).max(1))
    }

    fn must_not_hold(&self) -> bool {
        let is_unsampled = |window: &Range<u64>| !self.ticks().any(|at| window.contains(&at));
        // Two failed samples in a row are more than a lone failure.
        let is_late = |span: Range<u64>| {
            span.end.min(self.recover.end)
                > span.start.max(self.recover.start + self.recovery_limit) + 2 * self.interval
        };
        self.crash().is_some()
            || self
                .faults
                .iter()
                .any(|window| is_unsampled(window) || self.error_rate_in(window).start >= self.error_limit)
            || self.surely_bad().any(is_late)
    }

    fn must_not_fail(&self) -> bool {
        let shared_by = |members: usize| {
            let chosen = self.faults.iter().enumerate().filter(|(place, _)| members >> place & 1 == 1);
            chosen.fold(BASELINE..self.recover.start, |all, (_, one)| {
                all.start.max(one.start)..all.end.min(one.end)
            })
        };
        let deadline = (self.recover.start + self.recovery_limit)
            .min(self.recover.end.saturating_sub(4 * self.interval));
        self.crash().is_none()
            && (0..1 << self.faults.len())
                .all(|members| self.error_rate_in(&shared_by(members)).end < self.error_limit)
            && self.perhaps_bad().all(|span| span.end <= deadline.max(self.recover.start))
    }

    /// Every window has ticks, no failure is near its limit, and there is time to see the recovery.
    fn must_hold(&self) -> bool {
        let deadline = self.recover.start + self.recovery_limit - self.interval.min(self.recovery_limit);
        self.must_not_fail()
            && self.faults.len() == 1
            && self.interval <= 200
            && self.perhaps_bad().all(|span| span.end < deadline)
    }
}

#[test]
fn no_history_gives_a_false_pass_or_a_false_failure() {
    let mut broken = 0;
    let mut sound = 0;
    let mut plainly_sound = 0;
    for seed in 0..HISTORIES {
        let history = History::new(seed);
        let result = judge(&history.events()).unwrap();
        let story = || format!("seed {seed}: {}\n{history:?}", result.reason);
        if history.must_not_hold() {
            broken += 1;
            assert_ne!(result.verdict, Verdict::Held, "{}", story());
        }
        if history.must_not_fail() {
            sound += 1;
            assert_ne!(result.verdict, Verdict::Violated, "{}", story());
        }
        if history.must_hold() {
            plainly_sound += 1;
            assert_eq!(result.verdict, Verdict::Held, "{}", story());
        }
    }
    // Otherwise the bounds would be so wide that they prove nothing.
    assert!(
        broken > HISTORIES / 4 && sound > HISTORIES / 4 && plainly_sound > HISTORIES / 20,
        "{broken} {sound} {plainly_sound}"
    );
    assert!(broken + sound > HISTORIES * 3 / 4, "{broken} {sound}");
}
