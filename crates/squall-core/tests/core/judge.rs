//! The judge, on logs whose right answers can be worked out by hand.
//!
//! Every run here has a baseline from 0s, inject from 10s and recover from 20s to 30s.

use std::time::Duration;

use squall_core::condition::{BareTimes, Condition, Limit, Metric, ShortForm};
use squall_core::event::{Event, EventKind, RunEnd, Sample, Start};
use squall_core::exit::Exit;
use squall_core::fault::{Effect, Impact, Ramp, Reversal};
use squall_core::judge::{AbortWatch, judge};
use squall_core::outline::{AbortRule, FaultOutline, Hypothesis, Mode, Outline, Phase, ProbeOutline, Rules};
use squall_core::result::{RunResult, Verdict};
use squall_core::units::Dur;

pub(crate) fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub(crate) fn condition(text: &str) -> Condition {
    let form = ShortForm::split(text).unwrap();
    let metric: Metric = form.metric.parse().unwrap();
    let limit = Limit::parse(metric, form.value, BareTimes::Refused).unwrap();
    Condition {
        load: false,
        probe: None,
        metric,
        operator: form.operator.parse().unwrap(),
        limit,
        limit_text: form.value.into(),
    }
}

pub(crate) fn sample(probe: usize, started: u64, latency: u64, ok: bool) -> Sample {
    let phase = Some(Phase::ALL[started as usize / 10_000]);
    let error = (!ok).then(|| "failed".to_owned());
    Sample {
        probe,
        phase,
        started: ms(started),
        latency: ms(latency),
        status: None,
        value: None,
        error,
        timed_out: false,
        skipped_ticks: Vec::new(),
    }
}

/// One sample a second: `+` is healthy and `-` failed.
fn pattern(probe: usize, from: u64, marks: &str) -> Vec<Sample> {
    marks
        .chars()
        .zip(0..)
        .map(|(mark, second)| sample(probe, from + second * 1_000, 1, mark == '+'))
        .collect()
}

pub(crate) fn probe(place: usize) -> ProbeOutline {
    ProbeOutline {
        is_passive: false,
        name: format!("probe{place}"),
        mode: Mode::Continuous,
        target: String::new(),
        interval: ms(1_000),
        timeout: ms(1_000),
    }
}

pub(crate) fn fault() -> FaultOutline {
    FaultOutline {
        ramp: None,
        name: "fault".into(),
        kind: "test".into(),
        impact: Impact::Slows,
        summary: String::new(),
        params: Default::default(),
        intensity: 7.0,
        reversal: Reversal::InProcess,
        start: ms(0),
        duration: Some(ms(10_000)),
        allow_no_effect: false,
    }
}

pub(crate) struct Run {
    pub(crate) confidence: Option<f64>,
    outline: Outline,
    samples: Vec<Sample>,
}

impl Run {
    pub(crate) fn of(samples: Vec<Sample>) -> Self {
        let probes = (0..=samples.iter().map(|sample| sample.probe).max().unwrap_or(0)).map(probe);
        Self {
            outline: Outline { probes: probes.collect(), faults: vec![fault()], ..Outline::default() },
            confidence: None,
            samples,
        }
    }

    fn under(mut self, rules: Rules) -> Self {
        self.outline.rules = rules;
        self
    }

    fn events(&self, hypothesis: &str) -> Vec<Event> {
        let condition = condition(hypothesis);
        let phase = if condition.metric == Metric::Recovery { Phase::Recover } else { Phase::Inject };
        let hypotheses = vec![Hypothesis {
            name: hypothesis.into(),
            condition,
            phase,
            allow_no_data: false,
            confidence: self.confidence,
        }];
        let outline = Outline { hypotheses, ..self.outline.clone() };
        let start = Start { run_id: "id".into(), seed: 1, started_at: Default::default(), outline };
        let lifecycle = [
            (0, EventKind::RunStarted(Box::new(start))),
            (0, EventKind::PhaseStarted { phase: Phase::Steady }),
            (10, EventKind::PhaseStarted { phase: Phase::Inject }),
            (10, EventKind::FaultStarting { fault: 0 }),
            (10, EventKind::FaultStarted { fault: 0, targets: Vec::new() }),
            (20, EventKind::FaultEnded { fault: 0, leftovers: Vec::new() }),
            (
                20,
                EventKind::FaultMeasured {
                    fault: 0,
                    effect: Effect::measured(true, 1.0, 1.0, "", String::new()),
                },
            ),
            (20, EventKind::PhaseStarted { phase: Phase::Recover }),
            (30, EventKind::PhasesEnded),
        ];
        let samples = self.samples.iter().rev().map(|sample| (30, EventKind::Sample(sample.clone())));
        let all = lifecycle
            .into_iter()
            .chain(samples)
            .chain([(30, EventKind::RunEnded { outcome: RunEnd::Completed })]);
        all.map(|(second, what)| Event { at: Duration::from_secs(second), kind: what }).collect()
    }

    pub(crate) fn judge(&self, hypothesis: &str) -> RunResult {
        judge(&self.events(hypothesis)).unwrap()
    }

    #[track_caller]
    fn gives(&self, hypothesis: &str, observed: &str, passed: bool) {
        let result = self.judge(hypothesis);
        assert_eq!(
            (result.hypotheses[0].worst.observed.as_str(), result.passed),
            (observed, passed),
            "{hypothesis}"
        );
    }
}

#[test]
fn percentiles_are_nearest_rank_with_failures_included() {
    let mut run = Run::of((1..=15).map(|rank| sample(0, 10_000 + rank, rank * 10, rank < 13)).collect());
    run.outline.probes[0].interval = ms(666);
    run.gives("p50 <= 80ms", "80.00ms", true);
    run.gives("p50 < 80ms", "80.00ms", false);
    run.gives("p95 < 150ms", "150.00ms", false);
    run.gives("p99 < 150ms", "150.00ms", false);
    run.gives("error_rate <= 20%", "20.00%", true);
    run.gives("availability > 80%", "80.00%", false);
    run.gives("rps >= 1.2", "1.20", true);
    run.under(Rules { rps_counts_failures: true, ..Rules::default() }).gives("rps >= 1.5", "1.50", true);
}

#[test]
fn a_rate_that_equals_its_limit_is_not_pushed_over_by_rounding() {
    Run::of((0..100).map(|place| sample(0, 10_000 + place, 1, place >= 7)).collect()).gives(
        "error_rate <= 7%",
        "7.00%",
        true,
    );
}

#[test]
fn a_timeout_is_slower_than_any_limit() {
    let run = Run::of(vec![Sample { timed_out: true, ..sample(0, 10_000, 100, false) }]);
    run.gives("p50 < 1h", "timed out", false);
}

#[test]
fn relative_limits_use_each_probes_own_baseline_and_need_one() {
    let run = Run::of(vec![
        sample(0, 0, 100, true),
        sample(0, 10_000, 250, true),
        sample(1, 0, 10, true),
        sample(1, 10_000, 40, true),
    ]);
    run.gives("p50 < 3x", "40.00ms", false);
    run.gives("p50 < +100ms", "250.00ms", false);
    run.gives("p50 <= +150ms", "250.00ms", true);
    Run::of(pattern(0, 10_000, "+++")).gives("p50 < 100x", "no data", false);
}

#[test]
fn a_healthy_probe_cannot_dilute_a_dead_or_silent_one() {
    let run = Run::of([pattern(0, 10_000, "+++++++++"), pattern(1, 10_000, "-")].concat());
    run.gives("error_rate < 20%", "100.00%", false);
    Run::of([pattern(0, 10_000, "+++"), pattern(1, 0, "+")].concat()).gives(
        "error_rate < 20%",
        "no data",
        false,
    );
}

#[test]
fn recovery_counts_to_the_point_from_which_the_slowest_probe_stays_healthy() {
    let with = |marks| Run::of([pattern(0, 20_000, "++++++++"), pattern(1, 20_500, marks)].concat());
    with("-++-+++").gives("recovery < 5s", "4.50s", true);
    with("-++-++").gives("recovery < 2s", "not recovered", false);
    with("-++-++").gives("recovery > 0s", "not recovered", false);
    with("+++-+").gives("recovery < 1s", "0.50s", true);
    with("+++--+++").gives("recovery < 1s", "5.50s", false);
    with("+++-+-+++").gives("recovery < 1s", "6.50s", false);
    with("+++-----").gives("recovery < 1h", "not recovered", false);
}

#[test]
fn a_recovery_that_the_samples_cannot_place_is_inconclusive() {
    let verdict = |marks, hypothesis| Run::of(pattern(0, 20_500, marks)).judge(hypothesis).verdict;
    assert_eq!(verdict("++", "recovery < 1h"), Verdict::Inconclusive);
    assert_eq!(verdict("--++", "recovery <= 3s"), Verdict::Inconclusive);
    assert_eq!(verdict("++++-", "recovery < 1h"), Verdict::Inconclusive);
    // It recovered between 0.5s and 1.5s.
    assert_eq!(verdict("-+++", "recovery < 1s"), Verdict::Inconclusive);
    assert_eq!(verdict("-+++", "recovery < 400ms"), Verdict::Violated);
    assert_eq!(verdict("--", "recovery < 1h"), Verdict::Violated);
}

#[test]
fn a_skipped_tick_weighs_as_its_sample_but_proves_no_health_and_adds_no_rate() {
    let blocking = |started: u64, ok: bool| Sample {
        skipped_ticks: (1..4).map(|tick| ms(started + tick * 1_000)).collect(),
        timed_out: !ok,
        ..sample(0, started, 3_500, ok)
    };
    let hung = Run::of([vec![blocking(10_000, false)], pattern(0, 14_000, "++++++")].concat());
    hung.gives("error_rate < 20%", "40.00%", false);
    let slow = Run::of([vec![blocking(10_000, true)], pattern(0, 14_000, "++++++")].concat());
    slow.gives("rps > 0.9", "0.70", false);
    let quick_errors = Run::of([vec![blocking(10_000, true)], pattern(0, 14_000, "-")].concat());
    quick_errors.gives("error_rate < 30%", "50.00%", false);
    let lone = Sample { timed_out: false, ..blocking(23_000, false) };
    Run::of([pattern(0, 20_000, "+++"), vec![lone], pattern(0, 27_000, "+++")].concat()).gives(
        "recovery < 1s",
        "0.00s",
        true,
    );
    assert_eq!(Run::of(vec![blocking(20_000, true)]).judge("recovery < 1s").verdict, Verdict::Inconclusive);
    let relapsed = Run::of(
        [pattern(0, 20_000, "+++"), vec![blocking(23_000, false)], pattern(0, 27_000, "+++")].concat(),
    );
    relapsed.gives("recovery < 1s", "7.00s", false);
}

#[test]
fn the_time_that_two_faults_share_is_judged_by_itself() {
    let mut run = Run::of(pattern(0, 10_000, "++++--++++"));
    run.outline.faults[0].duration = Some(ms(6_000));
    run.outline.faults.push(FaultOutline {
        name: "other".into(),
        start: ms(4_000),
        duration: Some(ms(6_000)),
        ..fault()
    });
    let mut events = run.events("error_rate < 50%");
    let other =
        [EventKind::FaultStarting { fault: 1 }, EventKind::FaultStarted { fault: 1, targets: Vec::new() }];
    events.splice(5..5, other.map(|what| Event { at: ms(14_000), kind: what }));
    let reason = judge(&events).unwrap().reason;
    assert!(reason.contains("100.00% under faults `fault` and `other` together"), "{reason}");
}

#[test]
fn a_healthy_sample_that_hung_shows_recovery_only_from_its_answer() {
    let queued = (0..3).map(|second| sample(0, 20_000 + second * 1_000, 4_000 - second * 1_000, true));
    Run::of([pattern(0, 0, "+++"), queued.collect::<Vec<_>>()].concat()).gives(
        "recovery < 1s",
        "4.00s",
        false,
    );
}

#[test]
fn a_ramp_is_judged_at_its_full_value_too() {
    let mut run = Run::of(pattern(0, 10_000, "++++++++--"));
    let from = Dur(ms(0)).into();
    let to = Dur(ms(900)).into();
    run.outline.faults[0].ramp = Some(Ramp { parameter: "delay".into(), from, to, over: ms(7_500) });
    run.gives("error_rate < 50%", "100.00%", false);
}

#[test]
fn failures_that_no_hypothesis_looks_at_are_no_pass() {
    let judged = |marks, hypothesis| Run::of(pattern(0, 10_000, marks)).judge(hypothesis);
    assert!(judged("------++++", "p95 < 1s").reason.contains("only their speed"));
    assert!(judged("-+++++++++", "p50 < 1s").passed && !judged("-+++++++++", "p95 < 1s").passed);
    assert!(judged("+++++++++++++---", "error_rate < 5%").reason.contains("still failing at the end"));
    assert!(!judged("+++++++++++-+-+-+", "error_rate < 5%").passed);
    let mut after_a_kill = Run::of(pattern(0, 10_000, "+++++++++++++---"));
    after_a_kill.outline.faults[0].reversal = Reversal::Irreversible;
    assert_eq!(after_a_kill.judge("error_rate < 5%").verdict, Verdict::Inconclusive);
    assert!(judged("++++++++++---+++", "error_rate < 5%").passed);
}

#[test]
fn a_failure_that_a_stall_explains_is_not_blamed_on_the_service() {
    let verdict =
        |latency| stalled(vec![sample(0, 11_000, latency, true)], "p95 < 500ms", 11_100, 11_300).verdict;
    assert_eq!((verdict(600), verdict(800)), (Verdict::Inconclusive, Verdict::Violated));
}

#[test]
fn recovery_from_a_fault_that_acts_once_counts_from_the_act() {
    let after_kill = |marks| {
        let mut run = Run::of(pattern(0, 10_000, marks));
        run.outline.faults[0].reversal = Reversal::Irreversible;
        run
    };
    // The streak before the first failure is the service not having noticed yet.
    after_kill("+++--++++++++++").gives("recovery < 1m", "5.00s", true);
    after_kill("+++++++++++++++").gives("recovery < 1m", "0.00s", true);
    after_kill("++++++++-++++++").gives("recovery < 1m", "0.00s", true);
    after_kill("--++++--+++++++").gives("recovery < 1m", "8.00s", true);
    assert_eq!(after_kill("+++++++++++++++").judge("recovery < 500ms").verdict, Verdict::Inconclusive);
    after_kill("+++------------").gives("recovery < 1m", "not recovered", false);
    after_kill("+++--++++++++++").under(Rules { recovery_from_inject_end: true, ..Rules::default() }).gives(
        "recovery < 1m",
        "0.00s",
        true,
    );
}

#[test]
fn recovery_from_a_fault_that_repeats_counts_from_each_act() {
    let recovery = |marks| {
        let mut run = Run::of(pattern(0, 10_000, marks));
        run.outline.faults[0].reversal = Reversal::Repeated;
        let mut events = run.events("recovery < 1m");
        for event in &mut events {
            if let EventKind::FaultMeasured { effect, .. } = &mut event.kind {
                effect.acts = vec![0.0, 7.0];
            }
        }
        judge(&events).unwrap().hypotheses[0].worst.observed.clone()
    };
    assert_eq!(recovery("--+++++--+++++++++++"), "2.00s");
    // The fault ends ten seconds in, and the outage that outlasts it counts in full.
    assert_eq!(recovery("--+++++-----++++++++"), "5.00s");
}

#[test]
fn a_log_that_breaks_off_is_never_a_pass() {
    let events = Run::of(pattern(0, 10_000, "+++")).events("error_rate < 1%");
    for length in 1..events.len() {
        let result = judge(&events[..length]).unwrap();
        assert_eq!((result.verdict, result.exit()), (Verdict::Inconclusive, Exit::Interrupted));
    }
    assert!(judge(&events).unwrap().passed && judge(&events[1..]).is_none());
}

#[test]
fn a_run_that_broke_off_does_not_blame_the_interval_for_missing_samples() {
    let mut events = Run::of(Vec::new()).events("error_rate < 5%");
    let doubt = |events: &[Event]| judge(events).unwrap().hypotheses[0].worst.doubt.clone().unwrap();
    assert!(doubt(&events).ends_with("shorten its `interval`, or allow more time"));
    events.retain(|event| !matches!(event.kind, EventKind::RunEnded { .. }));
    assert!(doubt(&events).starts_with("the run ended early"));
}

#[test]
fn stored_events_give_the_same_result() {
    let events = Run::of(pattern(0, 5_000, "++++++---+++++++++++")).events("p95 < 2x");
    let stored: Vec<Event> = serde_json::from_str(&serde_json::to_string(&events).unwrap()).unwrap();
    assert_eq!(judge(&stored), judge(&events));
}

#[test]
fn the_series_has_gaps_where_there_are_no_samples() {
    let result = Run::of(vec![sample(0, 1_200, 5, true), sample(0, 12_100, 9, false)]).judge("p95 < 1s");
    let points: Vec<_> = result
        .timeseries
        .iter()
        .map(|point| (point.offset_s, point.intensity, point.p95_ms, point.error_rate))
        .collect();
    assert_eq!(points, [(1.0, 0.0, 5, 0.0), (12.0, 7.0, 9, 1.0)]);
}

#[test]
fn an_abort_needs_enough_samples_and_forgets_old_ones() {
    let rule = AbortRule {
        name: "errors".into(),
        condition: condition("error_rate > 50%"),
        window: ms(3_500),
        min_samples: 3,
    };
    let outline = Outline { abort: vec![rule], ..Run::of(pattern(1, 0, "+")).outline };
    let fires_at = |samples: Vec<Sample>| {
        let mut watch = AbortWatch::new(&outline);
        samples.iter().position(|sample| watch.observe(sample).is_some())
    };
    assert_eq!(fires_at(pattern(0, 0, "-----")), Some(2));
    assert_eq!(fires_at(pattern(0, 0, "++++++++++----")), Some(12));
    assert_eq!(fires_at([pattern(0, 0, "--"), pattern(1, 2_000, "--")].concat()), None);
}

#[test]
fn the_gravest_exit_wins() {
    let mut exits = [
        Exit::Success,
        Exit::Error,
        Exit::Refused,
        Exit::Violated,
        Exit::Inconclusive,
        Exit::LeftBehind,
        Exit::Interrupted,
    ];
    exits.sort_by(|one, other| other.cmp(one));
    assert_eq!(exits.map(Exit::code), [5, 130, 1, 2, 3, 4, 0]);
}

#[test]
fn a_stall_spoils_a_pass_only_if_it_covers_most_of_a_fault() {
    let judged = |marks: &str, duration: u64, stalls: &[(u64, u64)]| {
        let mut run = Run::of(pattern(0, 10_000, marks));
        run.outline.faults[0].duration = Some(ms(duration));
        let mut events = run.events("error_rate < 5%");
        let stalls = stalls
            .iter()
            .map(|(since, at)| Event { at: ms(*at), kind: EventKind::Stalled { since: ms(*since) } });
        events.splice(5..5, stalls);
        judge(&events).unwrap()
    };
    assert_eq!(judged("++", 10_000, &[(11_000, 16_000)]).verdict, Verdict::Held);
    // What lies outside the planned time does not count, nor does less than a second.
    assert_eq!(judged("++", 10_000, &[(1_000, 11_000), (17_000, 29_000)]).verdict, Verdict::Held);
    assert_eq!(judged("++", 1_000, &[(10_000, 10_900)]).verdict, Verdict::Held);
    assert_eq!(judged("++", 500, &[(10_100, 15_000)]).verdict, Verdict::Inconclusive);
    // This one ended after 10s, as a trial's does when it is cut short.
    assert_eq!(judged("++", 60_000, &[(11_000, 17_000)]).verdict, Verdict::Inconclusive);

    let stalls = [(11_000, 14_000), (15_000, 17_500)];
    let unsure = judged("++", 10_000, &stalls);
    let violated = judged("-+", 10_000, &stalls);
    let words = "stood still for 5.5s and missed most of fault `fault`";
    assert!(unsure.exit() == Exit::Inconclusive && unsure.reason.contains(words), "{}", unsure.reason);
    assert!(
        violated.verdict == Verdict::Violated && violated.warnings.iter().any(|each| each.contains(words))
    );
}

fn stalled(samples: Vec<Sample>, hypothesis: &str, since: u64, at: u64) -> RunResult {
    let mut events = Run::of(samples).events(hypothesis);
    events.insert(2, Event { at: ms(at), kind: EventKind::Stalled { since: ms(since) } });
    judge(&events).unwrap()
}

#[test]
fn a_stall_in_the_baseline_spoils_a_pass_that_it_could_explain() {
    let judged = |baseline, inject, hypothesis| {
        stalled(
            vec![sample(0, 1_000, baseline, true), sample(0, 11_000, inject, true)],
            hypothesis,
            1_100,
            1_700,
        )
    };
    let eased = judged(720, 800, "p95 < +300ms");
    assert!(
        eased.exit() == Exit::Inconclusive && eased.reason.contains("0.6s in the baseline"),
        "{}",
        eased.reason
    );
    assert_eq!(judged(720, 800, "p95 < 2x").verdict, Verdict::Inconclusive);
    assert_eq!(judged(720, 310, "p95 < +300ms").verdict, Verdict::Held);
    assert_eq!(judged(720, 800, "p95 < 1s").verdict, Verdict::Held);
    // This sample finished before the end of the stall was noticed.
    assert_eq!(judged(500, 790, "p95 < +300ms").verdict, Verdict::Inconclusive);
    // This baseline is as slow outside the stall.
    let steady = vec![sample(0, 1_000, 500, true), sample(0, 3_000, 500, true), sample(0, 11_000, 790, true)];
    assert_eq!(stalled(steady, "p95 < +300ms", 1_100, 1_700).verdict, Verdict::Held);

    // Half of the baseline is lost, and then half of the rate.
    let halved = || [pattern(0, 0, "+++++"), pattern(0, 10_000, "+++++")].concat();
    assert_eq!(stalled(halved(), "rps > 0.9x", 5_000, 10_000).verdict, Verdict::Inconclusive);
    assert_eq!(stalled(halved(), "rps > 0.4x", 5_000, 10_000).verdict, Verdict::Held);
    assert_eq!(stalled(halved(), "rps > 0.9x", 22_000, 27_000).verdict, Verdict::Held);
}

#[test]
fn a_violation_tells_of_a_long_stall_in_any_phase() {
    let judged = |marks, at| stalled(pattern(0, 10_000, marks), "error_rate < 5%", 20_000, at);
    let violated = judged("+-", 21_000);
    assert_eq!(violated.verdict, Verdict::Violated);
    assert!(violated.warnings.contains(&violated.stalled.unwrap()));
    assert_eq!((judged("+-", 20_900).stalled, judged("++", 21_000).stalled), (None, None));
}

#[test]
fn a_stall_spoils_a_pass_under_a_fault_with_no_duration_too() {
    let mut run = Run::of(pattern(0, 10_000, "++"));
    run.outline.faults[0].duration = None;
    let mut events = run.events("error_rate < 5%");
    events.insert(5, Event { at: ms(17_000), kind: EventKind::Stalled { since: ms(11_000) } });
    assert_eq!(judge(&events).unwrap().verdict, Verdict::Inconclusive);
}

#[test]
fn an_interrupted_call_may_explain_a_failure_but_not_slowness() {
    let verdict = |hypothesis| {
        let mut events =
            Run::of(vec![sample(0, 11_000, 900, true), sample(0, 12_000, 1, false)]).events(hypothesis);
        events.insert(
            5,
            Event { at: ms(13_000), kind: EventKind::InterceptionFellShort { interrupted: 1, bypass: None } },
        );
        judge(&events).unwrap().verdict
    };
    assert_eq!(
        (verdict("error_rate < 5%"), verdict("p95 < 500ms")),
        (Verdict::Inconclusive, Verdict::Violated)
    );
}

#[test]
fn a_late_reset_explains_no_more_failures_than_it_cut_connections() {
    let verdict = |(count, since)| {
        let mut events = Run::of(pattern(0, 10_000, "+--++")).events("error_rate < 5%");
        events.insert(5, Event { at: ms(13_000), kind: EventKind::ConnectionsReset { count } });
        events.insert(
            5,
            Event {
                at: ms(13_000),
                kind: EventKind::ProxyLapsed { since: ms(since), until: ms(since + 100) },
            },
        );
        judge(&events).unwrap().verdict
    };
    assert_eq!(verdict((2, 10_500)), Verdict::Inconclusive);
    assert_eq!([(1, 10_500), (2, 11_500)].map(verdict), [Verdict::Violated; 2]);
}

#[test]
fn faults_that_were_meant_to_overlap_and_hardly_did_are_no_pass() {
    let verdict = |(reversal, other_starts): (Reversal, u64)| {
        let mut run = Run::of(pattern(0, 10_000, "++++++++++"));
        run.outline.faults = vec![FaultOutline { duration: Some(ms(4_000)), ..fault() }; 2];
        run.outline.faults[1].reversal = reversal;
        let mut events = run.events("error_rate < 5%");
        let effect = Effect::measured(true, 1.0, 1.0, "", String::new());
        let more = [
            (10_000, EventKind::FaultStarting { fault: 1 }),
            (other_starts, EventKind::FaultStarted { fault: 1, targets: Vec::new() }),
            (other_starts + 4_000, EventKind::FaultEnded { fault: 1, leftovers: Vec::new() }),
            (other_starts + 4_000, EventKind::FaultMeasured { fault: 1, effect }),
        ];
        events.extend(more.map(|(at, kind)| Event { at: ms(at), kind }));
        events.sort_by_key(|event| event.at);
        judge(&events).unwrap().verdict
    };
    let lasting = [11_000, 13_000, 15_000].map(|start| verdict((Reversal::Leased, start)));
    assert_eq!(lasting, [Verdict::Held, Verdict::Inconclusive, Verdict::Inconclusive]);
    let once = [13_000, 15_000].map(|start| verdict((Reversal::Irreversible, start)));
    assert_eq!(once, [Verdict::Held, Verdict::Inconclusive]);
}

#[test]
fn a_fault_that_ends_while_a_killed_pod_still_serves_has_not_met_its_loss() {
    let verdict = |other_ends| {
        let mut run = Run::of(pattern(0, 10_000, "++++++++++"));
        run.outline.faults = vec![FaultOutline { impact: Impact::Kills, ..fault() }, fault()];
        let mut events = run.events("error_rate < 5%");
        events[4].at = ms(15_000);
        let effect = Effect::measured(true, 1.0, 1.0, "", String::new());
        let more = [
            (10_000, EventKind::FaultUnderway { fault: 0, targets: Vec::new() }),
            (10_000, EventKind::FaultStarting { fault: 1 }),
            (10_000, EventKind::FaultStarted { fault: 1, targets: Vec::new() }),
            (other_ends, EventKind::FaultEnded { fault: 1, leftovers: Vec::new() }),
            (other_ends, EventKind::FaultMeasured { fault: 1, effect }),
        ];
        events.extend(more.map(|(at, kind)| Event { at: ms(at), kind }));
        events.sort_by_key(|event| event.at);
        judge(&events).unwrap().verdict
    };
    assert_eq!([14_000, 18_000].map(verdict), [Verdict::Inconclusive, Verdict::Held]);
}

#[test]
fn a_pod_that_went_without_its_proxy_spoils_a_pass_if_that_lasted_or_calls_are_counted() {
    let verdict = |hypothesis, since, until| {
        let mut run = Run::of(pattern(0, 0, &"+".repeat(20)));
        run.outline.faults[0].params = serde_json::json!({"proxy": "api"});
        let mut events = run.events(hypothesis);
        let calls = EventKind::CallsCounted { fault: 0, before: 10, during: 10, writes: Vec::new() };
        for kind in [calls, EventKind::ProxyLapsed { since: ms(since), until: ms(until) }] {
            events.insert(events.len() - 1, Event { at: ms(30_000), kind });
        }
        judge(&events).unwrap().verdict
    };
    assert_eq!(verdict("error_rate < 5%", 9_000, 11_000), Verdict::Held);
    assert_eq!(verdict("error_rate < 5%", 12_000, 14_000), Verdict::Inconclusive);
    assert_eq!(verdict("amplification < 1.5", 9_000, 11_000), Verdict::Inconclusive);
    assert_eq!(verdict("amplification < 1.5", 21_000, 25_000), Verdict::Held);
}

#[test]
fn a_stall_while_a_fault_acts_spoils_a_pass_if_it_acts_only_once() {
    let verdict = |reversal| {
        let mut run = Run::of(pattern(0, 10_000, "+++++"));
        run.outline.faults[0].reversal = reversal;
        let mut events = run.events("error_rate < 5%");
        events[4].at = ms(13_000);
        events.insert(4, Event { at: ms(13_000), kind: EventKind::Stalled { since: ms(10_100) } });
        judge(&events).unwrap().verdict
    };
    assert_eq!(verdict(Reversal::Irreversible), Verdict::Inconclusive);
    assert_eq!(verdict(Reversal::Leased), Verdict::Held);
}

#[test]
fn a_side_effect_excuses_only_the_failures_that_it_could_explain() {
    // The fault lasts from 14s to 20s.
    let verdict = |marks: &str, hypothesis: &str, unrecovered: Option<&str>| {
        let mut events = Run::of(pattern(0, 10_500, marks)).events(hypothesis);
        for event in &mut events {
            match &mut event.kind {
                EventKind::FaultStarting { .. } | EventKind::FaultStarted { .. } => event.at = ms(14_000),
                EventKind::FaultMeasured { effect, .. } => {
                    effect.side_effect = Some("lost 1 packet".into());
                    effect.unrecovered = unrecovered.map(str::to_owned);
                }
                _ => {}
            }
        }
        judge(&events).unwrap().verdict
    };
    let (during, before) = ("+++++--+++++++++++++", "+--+++++++++++++++++");
    for hypothesis in ["error_rate < 10%", "rps > 0.9"] {
        assert_eq!(verdict(during, hypothesis, None), Verdict::Inconclusive, "{hypothesis}");
        assert_eq!(verdict(before, hypothesis, None), Verdict::Violated, "{hypothesis}");
        assert_eq!(verdict(during, hypothesis, Some("it is down")), Verdict::Violated, "{hypothesis}");
    }
    assert_eq!(verdict("+++++---------------", "recovery < 2s", None), Verdict::Violated);
}

#[test]
fn a_stall_and_a_side_effect_that_each_fail_a_hypothesis_do_not_blame_the_service() {
    // Squall stands still from 11s to 11.8s, and the fault lasts from 14s to 20s.
    let verdict = |slow: &[u64]| {
        let latency = |second| if slow.contains(&second) { 800 } else { 1 };
        let samples = (10..20).map(|second| sample(0, second * 1_000, latency(second), true));
        let mut events = Run::of(samples.collect()).events("p99 < 100ms");
        for event in &mut events {
            match &mut event.kind {
                EventKind::FaultStarting { .. } | EventKind::FaultStarted { .. } => event.at = ms(14_000),
                EventKind::FaultMeasured { effect, .. } => effect.side_effect = Some("lost 1 packet".into()),
                _ => {}
            }
        }
        events.insert(3, Event { at: ms(11_800), kind: EventKind::Stalled { since: ms(11_000) } });
        judge(&events).unwrap().verdict
    };
    assert_eq!(verdict(&[11, 16]), Verdict::Inconclusive);
    assert_eq!(verdict(&[11, 12, 16]), Verdict::Violated);
}
