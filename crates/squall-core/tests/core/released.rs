//! Tells a hang under one fault from the delay that another fault injects.

use std::ops::Range;

use squall_core::event::{Event, EventKind};
use squall_core::fault::Effect;
use squall_core::judge::{Answer, Correction, ReleaseWatch};
use squall_core::outline::{FaultOutline, Outline, Phase};

use crate::judge::{fault, ms};

const INJECT: u64 = 1_000;
const SPACING: u64 = 10;

/// The percentage of the requests sent during `other` that count as timeouts, beside a fault that injects `delay`
/// during `slow`. `latency` gives the wait of a request that is sent at a moment.
fn released(slow: Range<u64>, delay: u64, other: Range<u64>, latency: impl Fn(u64) -> u64) -> u64 {
    let spans = [&slow, &other];
    let faults = spans.map(|span| FaultOutline { duration: Some(ms(span.end - span.start)), ..fault() });
    let outline = Outline { faults: faults.into(), ..Outline::default() };
    let mut watch = ReleaseWatch::new(&outline);
    watch.measured(0, &Effect::delay(true, delay as f64, delay as f64, String::new()));
    let mut events = vec![(INJECT, EventKind::PhaseStarted { phase: Phase::Inject })];
    for (fault, span) in spans.into_iter().enumerate() {
        events.push((span.start, EventKind::FaultStarted { fault, targets: Vec::new() }));
        events.push((span.end, EventKind::FaultEnded { fault, leftovers: Vec::new() }));
    }
    let ticks = (0..slow.end.max(other.end)).step_by(SPACING as usize);
    let mut requests: Vec<_> =
        ticks.map(|at| at..at + 2 + if at < INJECT { 0 } else { latency(at) }).collect();
    requests.sort_by_key(|request| request.end);
    events.sort_by_key(|(at, _)| *at);
    let mut events = events.into_iter().peekable();
    let mut count = 0;
    for request in requests {
        while let Some((at, kind)) = events.next_if(|(at, _)| *at <= request.end) {
            watch.follow(&Event { at: ms(at), kind });
        }
        let (started, finished) = (ms(request.start), ms(request.end));
        let answer =
            Answer { probe: None, spacing: ms(SPACING), started, finished, ok: true, timed_out: false };
        count += u64::from(watch.observe(answer) == Correction::CountAsTimeout);
    }
    100 * count * SPACING / (other.end - other.start)
}

fn during(span: Range<u64>, at: u64, wait: u64) -> u64 {
    if span.contains(&at) { wait } else { 0 }
}

fn until_the_end_of(span: Range<u64>, at: u64) -> u64 {
    during(span.clone(), at, span.end.saturating_sub(at))
}

#[test]
fn a_delay_hides_no_hang() {
    let together =
        released(1_000..3_001, 1_000, 1_000..3_000, |at| until_the_end_of(1_000..3_000, at).max(1_000));
    let within = released(1_000..9_000, 1_000, 4_000..6_000, |at| until_the_end_of(4_000..6_000, at) + 1_000);
    let just_after = released(1_000..3_400, 2_000, 3_500..7_500, |at| {
        during(1_000..3_400, at, 2_000) + until_the_end_of(3_500..7_500, at)
    });
    let on_another_path =
        released(1_000..9_000, 3_000, 1_000..3_000, |at| until_the_end_of(1_000..3_000, at));
    let all = [together, within, just_after, on_another_path];
    assert!(all.iter().all(|percent| *percent >= 70), "{all:?}");
}

#[test]
fn a_harmless_fault_is_not_blamed_for_a_delay() {
    for other in [1_000..1_500, 1_000..2_700, 4_000..4_500, 1_000..8_990, 1_000..9_020, 1_000..9_500] {
        let steady = |wait| move |at| during(1_000..9_000, at, wait);
        let jittered = |at| during(1_000..9_000, at, 800 + at * 7 % 400);
        let all = [
            released(1_000..9_000, 1_000, other.clone(), steady(1_000)),
            released(1_000..9_000, 1_000, other.clone(), steady(2_000)),
            released(1_000..9_000, 1_000, other.clone(), steady(3_000)),
            released(1_000..9_000, 1_000, other.clone(), jittered),
        ];
        assert_eq!(all, [0; 4], "{other:?}");
    }
}

#[test]
fn slow_answers_under_a_fault_are_no_hang_beside_a_delay_on_another_path() {
    let quicker_after_the_rollback = |at| until_the_end_of(1_000..5_000, at).min(600);
    assert_eq!(released(1_000..9_000, 1_000, 1_000..5_000, quicker_after_the_rollback), 0);
}

#[test]
fn a_hang_of_twice_the_delay_is_not_taken_for_two_calls() {
    assert_eq!(released(1_000..2_999, 1_000, 1_000..3_000, |at| until_the_end_of(1_000..3_000, at)), 100);
}

#[test]
fn a_retry_after_the_rollback_is_not_taken_for_calls_under_a_delay_that_has_ended() {
    assert_eq!(released(1_000..2_999, 1_000, 1_000..3_000, |_| 3_000), 100);
}
