//! Judges made-up runs whose writes were read back.

use squall_core::event::{Event, EventKind, RunEnd, Start};
use squall_core::fault::{Effect, TouchedCall};
use squall_core::judge::judge;
use squall_core::outline::{Hypothesis, Outline, Phase};
use squall_core::result::{RunResult, Verdict};
use squall_core::writes::{Counts, Findings, IdSeries, LedgerOutline, Observed, Writer, group};

use crate::judge::{condition, fault, ms, probe, sample};

/// A run whose phases last 10s each. Its first probe writes once in every second of them.
struct Run {
    /// For each write, whether it was acknowledged and how often it was found.
    writes: Vec<(bool, u32)>,
    hypotheses: Vec<&'static str>,
    calls: Vec<TouchedCall>,
    side_effect: Option<String>,
    error: Option<String>,
    is_read_back: bool,
    is_unsettled: bool,
    /// When the writes take place, in milliseconds, given when their samples start.
    time: fn(u64) -> (u64, u64),
    has_a_failing_neighbour: bool,
}

impl Run {
    fn with(changes: impl IntoIterator<Item = (usize, (bool, u32))>) -> Self {
        let mut writes = vec![(true, 1); 30];
        changes.into_iter().for_each(|(second, write)| writes[second] = write);
        let hypotheses = vec!["lost < 1", "duplicated < 1"];
        Self {
            writes,
            hypotheses,
            calls: Vec::new(),
            side_effect: None,
            error: None,
            is_read_back: true,
            is_unsettled: false,
            time: |at| (at, at + 100),
            has_a_failing_neighbour: false,
        }
    }

    fn outline(&self) -> Outline {
        let hypotheses = self.hypotheses.iter().map(|text| {
            let condition = condition(text);
            let phase = if condition.metric.counts_writes() { Phase::Recover } else { Phase::Inject };
            Hypothesis { name: (*text).into(), condition, phase, allow_no_data: false, confidence: None }
        });
        let ledger = LedgerOutline {
            name: "probe0".into(),
            writer: Writer::Probe(0),
            read_back: "a command".into(),
            within: ms(0),
        };
        Outline {
            probes: (0..=usize::from(self.has_a_failing_neighbour)).map(probe).collect(),
            ledgers: vec![ledger],
            faults: vec![fault()],
            hypotheses: hypotheses.collect(),
            ..Outline::default()
        }
    }

    fn judge(&self) -> RunResult {
        let start =
            Start { run_id: "id".into(), seed: 1, started_at: Default::default(), outline: self.outline() };
        let effect = Effect {
            calls: self.calls.clone(),
            side_effect: self.side_effect.clone(),
            ..Effect::measured(true, 1.0, 1.0, "", String::new())
        };
        let mut kinds = vec![
            (0, EventKind::RunStarted(Box::new(start))),
            (0, EventKind::PhaseStarted { phase: Phase::Steady }),
            (10, EventKind::PhaseStarted { phase: Phase::Inject }),
            (10, EventKind::FaultStarting { fault: 0 }),
            (10, EventKind::FaultStarted { fault: 0, targets: Vec::new() }),
            (20, EventKind::FaultEnded { fault: 0, leftovers: Vec::new() }),
            (20, EventKind::FaultMeasured { fault: 0, effect }),
            (20, EventKind::PhaseStarted { phase: Phase::Recover }),
            (30, EventKind::PhasesEnded),
        ];
        let writes = || (0..).zip(&self.writes).map(|(second, write)| (second, second * 1_000 + 500, *write));
        kinds.extend(writes().map(|(_, at, (ok, _))| (30, EventKind::Sample(sample(0, at, 100, ok)))));
        kinds.extend(
            self.has_a_failing_neighbour.then(|| (30, EventKind::Sample(sample(1, 15_000, 1, false)))),
        );
        let event = |(second, kind): (u64, EventKind)| Event { at: ms(second * 1_000), kind };
        let mut events: Vec<Event> = kinds.into_iter().map(event).collect();
        let observed = writes().map(|(second, at, (acknowledged, copies))| Observed {
            id: IdSeries::new(0).id(second),
            time: ms((self.time)(at).0)..ms((self.time)(at).1),
            acknowledged,
            redirected: false,
            copies,
        });
        let findings = Findings {
            ledger: 0,
            error: self.error.clone(),
            unsettled: self.is_unsettled,
            groups: group(observed, &events),
        };
        events.extend(self.is_read_back.then(|| event((31, EventKind::ReadBackEnded(findings)))));
        events.push(event((31, EventKind::RunEnded { outcome: RunEnd::Completed })));
        // A stored run is judged from JSON.
        judge(&serde_json::from_str::<Vec<Event>>(&serde_json::to_string(&events).unwrap()).unwrap()).unwrap()
    }

    #[track_caller]
    fn is(&self, verdict: Verdict, reason: &str) -> RunResult {
        let result = self.judge();
        assert!(
            result.verdict == verdict && result.reason.contains(reason),
            "{:?}: {}",
            result.verdict,
            result.reason
        );
        result
    }
}

#[test]
fn writes_that_failed_violate_nothing_whether_or_not_they_are_there() {
    let result = Run::with([(12, (false, 0)), (13, (false, 1))]).is(Verdict::Held, "Both hypotheses held");
    assert_eq!(result.ledgers[0].counts, Some(Counts { found: 29, lost: 0, duplicated: 0, ambiguous: 1 }));
    assert_eq!(result.warnings, [""; 0]);
}

#[test]
fn a_lost_or_duplicated_write_of_any_phase_violates_the_run() {
    for second in [9, 15, 25] {
        Run::with([(second, (true, 0))])
            .is(Verdict::Violated, "1 acknowledged write of probe `probe0` was lost");
        Run::with([(second, (true, 3))]).is(Verdict::Violated, "1 write of probe `probe0` was duplicated");
        Run::with([(second, (false, 2))]).is(Verdict::Violated, "was duplicated");
    }
}

#[test]
fn a_read_back_that_cannot_be_believed_is_never_a_pass() {
    Run { is_read_back: false, ..Run::with([]) }.is(Verdict::Inconclusive, "before the writes");
    Run { error: Some("no route".into()), ..Run::with([]) }.is(Verdict::Inconclusive, "failed: no route");
    let blind = Run::with((0..30).map(|second| (second, (true, 0))))
        .is(Verdict::Inconclusive, "none of this run's ids");
    assert_eq!(blind.ledgers[0].counts, None);

    let only_the_newest = Run::with((0..10).map(|second| (second, (true, 0))));
    only_the_newest.is(Verdict::Violated, "10 acknowledged writes");
    Run { hypotheses: vec!["lost < 99"], ..only_the_newest }
        .is(Verdict::Inconclusive, "none of the baseline's ids");
    Run { writes: vec![(true, 1); 10], ..Run::with([]) }
        .is(Verdict::Inconclusive, "no write during fault `fault`");
}

#[test]
fn the_ledger_excuses_no_failure_that_it_does_not_judge() {
    let failing = |seconds: std::ops::Range<usize>| Run::with(seconds.map(|second| (second, (false, 0))));
    failing(10..30).is(Verdict::Inconclusive, "still failing at the end");
    Run { hypotheses: vec!["lost < 1", "p95 < 1s"], ..failing(10..20) }
        .is(Verdict::Inconclusive, "only their speed");
    Run { has_a_failing_neighbour: true, ..Run::with([]) }.is(Verdict::Inconclusive, "probe `probe1` failed");
}

#[test]
fn a_story_names_the_calls_within_its_time_or_else_the_faults() {
    let call = |after, call: &str| TouchedCall {
        after: ms(after),
        did: "dropped the answer to".into(),
        call: call.into(),
    };
    let calls = vec![call(3_400, "EARLY"), call(3_550, "COMMIT"), call(3_700, "LATE")];
    let result = Run { calls, ..Run::with([(9, (true, 0)), (11, (true, 2)), (13, (true, 2))]) }.judge();
    let stories: Vec<&str> =
        result.ledgers[0].examples.iter().map(|example| example.story.as_str()).collect();
    assert_eq!(
        stories,
        [
            "Write `sq0000000000000000000009` was sent at 9.50s, and was acknowledged after 100.0ms. \
             Fault `fault` began 0.50s after it was sent. The read-back did not find it.",
            "Write `sq000000000000000000000d` was sent at 13.50s, and was acknowledged after 100.0ms. \
             Meanwhile, fault `fault` dropped the answer to `COMMIT`. The read-back found it twice.",
            "Write `sq000000000000000000000b` was sent at 11.50s, and was acknowledged after 100.0ms. \
             Fault `fault` was on. The read-back found it twice.",
        ]
    );
    assert_eq!(result.fault_log[0].effect.calls, []);
}

#[test]
fn a_ledger_whose_listing_is_unsettled_can_fail_but_not_pass() {
    let unsettled = || Run { is_unsettled: true, ..Run::with([(12, (true, 0)), (13, (true, 2))]) };
    unsettled().is(Verdict::Violated, "was lost");
    Run { hypotheses: vec!["lost < 2", "duplicated < 5"], ..unsettled() }
        .is(Verdict::Inconclusive, "still changing");
}

#[test]
fn a_ledger_needs_a_write_that_was_sent_during_the_fault_and_not_only_a_sample() {
    let time = |at| if (10_000..20_000).contains(&at) { (9_900, 10_100) } else { (at, at + 100) };
    Run { time, ..Run::with([]) }.is(Verdict::Inconclusive, "no write during fault `fault`");
}

#[test]
fn a_side_effect_excuses_no_lost_or_duplicated_write() {
    for copies in [0, 2] {
        let run = Run { side_effect: Some("lost 1 packet".into()), ..Run::with([(15, (true, copies))]) };
        assert_eq!(run.judge().verdict, Verdict::Violated);
    }
}
