//! The translator, on logs that are too awkward or too long to run.
#![allow(clippy::unwrap_used)]

use std::time::Duration;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use serde_json::json;
use squall_core::event::{Event, EventKind, RunEnd, Sample, Start};
use squall_core::judge::judge;
use squall_core::outline::{Mode, Outline, Phase, ProbeOutline};
use squall_stream::envelope::{Envelope, MAX_BYTES};
use squall_stream::{StreamOptions, Translator, Watch};

const TIMEOUT: u64 = 4_000;

fn at(milliseconds: u64, kind: EventKind) -> Event {
    Event { at: Duration::from_millis(milliseconds), kind }
}

/// One probe. `tick` gives each tick's lateness and latency in milliseconds, or skips it.
fn log(seconds: u64, interval: u64, mut tick: impl FnMut() -> Option<(u64, u64)>) -> Vec<Event> {
    let probe = ProbeOutline {
        name: "api".into(),
        mode: Mode::Continuous,
        target: String::new(),
        interval: Duration::from_millis(interval),
        timeout: Duration::from_millis(TIMEOUT),
        is_passive: false,
    };
    let outline = Outline { name: "test".into(), probes: vec![probe], ..Outline::default() };
    let start = Start { run_id: "r".into(), seed: 0, started_at: jiff::Timestamp::UNIX_EPOCH, outline };
    let end = seconds * 1000 + 500;
    let mut events = vec![
        at(0, EventKind::RunStarted(Box::new(start))),
        at(250, EventKind::PhaseStarted { phase: Phase::Steady }),
        at(end, EventKind::PhasesEnded),
        at(end + TIMEOUT, EventKind::RunEnded { outcome: RunEnd::Completed }),
    ];
    for due in (250 + interval * 37 / 100..end - interval).step_by(interval as usize) {
        let Some((late, latency)) = tick() else { continue };
        let sample = Sample {
            probe: 0,
            phase: Some(Phase::Steady),
            started: Duration::from_millis(due + late),
            latency: Duration::from_millis(latency),
            status: None,
            value: None,
            error: (latency > 1000).then(|| "slow".into()),
            timed_out: false,
            skipped_ticks: Vec::new(),
        };
        events.push(at(due + late + latency, EventKind::Sample(sample)));
    }
    events.sort_by_key(|event| event.at);
    events
}

fn stream(events: &[Event], samples: bool) -> Vec<Envelope> {
    let mut translator = Translator::new(StreamOptions { samples, detail: true, ..StreamOptions::default() });
    let mut stream: Vec<_> = events.iter().flat_map(|event| translator.translate(event)).collect();
    stream.extend(translator.abandon("gone"));
    stream
}

fn points(stream: &[Envelope]) -> impl Iterator<Item = &Envelope> {
    stream.iter().filter(|event| event.kind == "point")
}

#[test]
fn live_points_equal_the_reports_whatever_is_late_slow_or_skipped() {
    for seed in 0..100 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let interval = [25, 100, 700][seed as usize % 3];
        let mut below = |limit: u64| random.next_u64() % limit;
        let events = log(20, interval, || match below(2000 / interval + 10) {
            0 => None,
            1 => Some((0, below(TIMEOUT))),
            2..6 => Some((below(interval), 3)),
            _ => Some((0, 3)),
        });
        let stream = stream(&events, false);
        let live: Vec<_> = points(&stream).map(|event| &event.data).collect();
        assert_eq!(json!(live), json!(judge(&events).unwrap().timeseries), "seed {seed}");
    }
}

#[test]
fn a_reader_has_the_reports_samples_and_figures_unless_samples_are_missing() {
    let mut ticks = (0..).map(|tick| Some((tick % 7, tick * 37 % 1500)));
    let mut events = log(20, 100, || ticks.next().flatten());
    for event in &mut events {
        if let EventKind::Sample(sample) = &mut event.kind
            && sample.latency.as_millis() > 1400
        {
            (sample.timed_out, sample.skipped_ticks) = (true, vec![sample.started + sample.latency / 2]);
        }
    }
    let report = judge(&events).unwrap();
    let read = |stream: &[Envelope]| {
        let mut watch = Watch::default();
        stream.iter().for_each(|event| watch.observe(event));
        let mut restored = squall_core::result::RunResult { probes: Vec::new(), ..report.clone() };
        watch.live.restore_samples(&mut restored);
        (watch.live, restored.probes)
    };
    let mut stream = stream(&events, false);
    let (live, samples) = read(&stream);
    assert!(!live.has_gaps && samples == report.probes);
    let [seen, judged] =
        [&live.so_far().unwrap(), &report].map(|each| each.probe_summary[0].phases[0].figures.clone());
    assert!(judged.skipped > 0 && judged.failed > 0);
    assert_eq!(seen, judged);

    stream.retain(|event| event.kind != "point");
    let (live, samples) = read(&stream);
    assert!(!live.has_gaps && samples == report.probes);

    stream.remove(stream.iter().position(|event| event.kind == "probe.samples").unwrap());
    let (live, samples) = read(&stream);
    assert!(live.has_gaps && samples.is_empty());
}

/// A reader that has had the start of a run whose probe has this name, and then one more event.
fn watch_after(probe: &str, kind: &str, data: serde_json::Value) -> Watch {
    let mut first = stream(&log(2, 100, || None), false).remove(0);
    first.data["probeDetails"][0]["name"] = probe.into();
    first.data["load"] = json!({ "start": "steady" });
    let mut watch = Watch::default();
    watch.observe(&first);
    watch.observe(&Envelope { kind: kind.into(), data, seq: 2, ..first });
    watch
}

#[test]
fn a_small_event_cannot_make_a_reader_hold_much() {
    let (long, many) = ("x".repeat(10_000), vec![1; 100_000]);
    let group = json!({ "probe": 0, "error": long, "startedNs": many, "latencyNs": many });
    let live = watch_after(&long, "probe.samples", json!({ "before": 0, "groups": [group] })).live;
    let samples = live.so_far().unwrap().probes;
    let bytes: usize = samples.iter().map(|each| each.name.len() + each.error.as_ref().unwrap().len()).sum();
    assert!(live.has_gaps && (1..64 << 20).contains(&bytes), "{bytes}");

    let group = json!({ "probe": 0, "skippedNs": vec![1; 200_000], "startedNs": [1], "latencyNs": [1] });
    let live = watch_after("api", "probe.samples", json!({ "before": 0, "groups": [group] })).live;
    assert!(live.has_gaps && live.so_far().unwrap().probes.is_empty());
}

#[test]
fn a_measurement_that_no_run_can_have_made_is_refused_and_leaves_a_gap() {
    let descending: Vec<_> = (1..=500_000).rev().map(|step| [step, 1]).collect();
    for (tally, requests) in [
        (json!({ "requests": 2, "latencies": [[10, 1], [2000, 1]] }), 2),
        (json!({ "requests": 2, "latencies": descending }), 0),
        (json!({ "requests": 2, "latencies": [[10, 1], [2001, 1]] }), 0),
        (json!({ "requests": 2, "latencies": [[10, u64::MAX], [10, u64::MAX]] }), 0),
        (json!({ "requests": u64::MAX }), 0),
    ] {
        let bucket = json!({ "phase": "steady", "from": 0, "to": 1, "tally": tally });
        let live = watch_after("api", "load.point", json!({ "before": 0, "bucket": bucket })).live;
        assert_eq!((live.has_gaps, live.so_far().unwrap().load.unwrap().requests), (requests == 0, requests));
    }
    let groups = [7, 0].map(|probe| json!({ "probe": probe, "startedNs": [1], "latencyNs": [1] }));
    let live = watch_after("api", "probe.samples", json!({ "before": 0, "groups": groups })).live;
    assert!(live.has_gaps && live.so_far().unwrap().probes.len() == 1);
}

#[test]
fn a_healthy_probes_points_do_not_wait_for_its_timeout() {
    let stream = stream(&log(10, 100, || Some((1, 5))), false);
    let waits: Vec<_> =
        points(&stream).map(|event| event.offset_s - event.data["offsetS"].as_f64().unwrap()).collect();
    assert!(waits.len() == 11 && waits[..10].iter().all(|wait| (1.0..1.6).contains(wait)), "{waits:?}");
}

#[test]
fn a_log_without_an_end_is_abandoned_once() {
    let events = log(2, 100, || Some((0, 5)));
    for (length, kind) in [(events.len(), "run.finished"), (10, "run.failed")] {
        let stream = stream(&events[..length], false);
        let ends: Vec<_> = stream.iter().filter(|event| event.is_last()).collect();
        assert_eq!(ends, [stream.last().unwrap()]);
        assert_eq!(ends[0].kind, kind);
    }
}

#[test]
fn the_last_event_of_a_long_run_is_cut_to_fit_and_says_so() {
    let stream = stream(&log(44_000, 1000, || Some((0, 5))), true);
    let last = stream.last().unwrap();
    assert!(last.to_line().len() < MAX_BYTES);
    assert_eq!(last.data["probes"], json!([]));
    assert_eq!(last.data["timeseries"].as_array().unwrap().len(), points(&stream).count().div_ceil(2));
    assert!(
        last.data["warnings"]
            .to_string()
            .contains("samples were left out, and its series keep one point in 2")
    );
}
