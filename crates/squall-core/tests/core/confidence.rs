//! `confidence`, on simulated services whose true failure rate is known.

use std::time::Duration;

use squall_core::event::Sample;
use squall_core::fault::Context;
use squall_core::result::{Finding, Verdict};

use crate::judge::{Run, sample};

const RUNS: usize = 400;

/// Failures at a true `rate`, in bursts that average `burst` samples. A burst of 1 stands for independence.
fn failures(count: usize, rate: f64, burst: f64, seed: u64) -> impl Iterator<Item = bool> {
    let draw = move |turn| (Context::derive_seed(seed, turn) >> 11) as f64 / (1u64 << 53) as f64;
    let (begins, goes_on) =
        if burst == 1.0 { (rate, rate) } else { (rate / (1.0 - rate) / burst, 1.0 - 1.0 / burst) };
    (0..count).scan(draw(count) < rate, move |is_failing, turn| {
        *is_failing = draw(turn) < if *is_failing { goes_on } else { begins };
        Some(*is_failing)
    })
}

/// A sample that failed is also slow: 900ms, against 10ms.
fn judged(failures: impl Iterator<Item = bool>, hypothesis: &str) -> (Verdict, Finding) {
    let samples = failures.zip(0..).map(|(failed, turn)| Sample {
        started: Duration::from_secs(10) + Duration::from_micros(turn),
        ..sample(0, 10_000, if failed { 900 } else { 10 }, !failed)
    });
    let mut run = Run::of(samples.collect());
    run.confidence = Some(95.0);
    let result = run.judge(hypothesis);
    (result.verdict, result.hypotheses[0].worst.clone())
}

fn share_of_runs(verdict: Verdict, hypothesis: &str, count: usize, rate: f64, burst: f64) -> f64 {
    let seeds = (0..RUNS).map(|run| Context::derive_seed(count as u64, run));
    let fitting = seeds.filter(|seed| judged(failures(count, rate, burst, *seed), hypothesis).0 == verdict);
    fitting.count() as f64 / RUNS as f64
}

#[test]
fn a_false_hypothesis_holds_in_at_most_one_run_in_twenty() {
    // Each rate is the least that makes its hypothesis false, and the counts include the least that can pass.
    for (hypothesis, rate, counts) in [
        ("error_rate < 5%", 0.05, [100, 365, 600, 1500]),
        ("error_rate < 20%", 0.2, [30, 85, 200, 1000]),
        ("p95 < 500ms", 0.0501, [100, 365, 600, 1500]),
    ] {
        for (count, burst) in counts.into_iter().flat_map(|count| [(count, 1.0), (count, 5.0)]) {
            let wrong = share_of_runs(Verdict::Held, hypothesis, count, rate, burst);
            println!("{hypothesis}, {count} samples, bursts of {burst}: {wrong}");
            assert!(wrong <= 0.05, "{hypothesis}, {count} samples, bursts of {burst}: {wrong}");
        }
    }
}

#[test]
fn a_true_hypothesis_seldom_fails_and_a_clear_one_is_settled() {
    assert!(share_of_runs(Verdict::Violated, "error_rate < 5%", 600, 0.0499, 5.0) <= 0.05);
    assert!(share_of_runs(Verdict::Held, "error_rate < 5%", 1000, 0.005, 1.0) >= 0.95);
    assert!(share_of_runs(Verdict::Violated, "error_rate < 5%", 500, 0.3, 5.0) >= 0.95);
}

#[test]
fn twenty_clean_samples_prove_nothing_and_the_number_that_it_names_does() {
    for hypothesis in ["error_rate < 1%", "availability > 99%", "p99 < 500ms"] {
        let clean = |count: u64| judged((0..count).map(|_| false), hypothesis);
        let (verdict, finding) = clean(20);
        assert_eq!((verdict, finding.passed, finding.inconclusive), (Verdict::Inconclusive, false, true));
        let needed = finding.interval.unwrap().samples_needed.unwrap();
        assert_eq!(
            (clean(needed - 10).0, clean(needed).0),
            (Verdict::Inconclusive, Verdict::Held),
            "{hypothesis}"
        );
    }
}

#[test]
fn one_long_outage_proves_less_than_as_many_failures_apart() {
    let apart = judged((0..8000).map(|turn| turn % 40 == 0), "error_rate < 5%");
    let outage = judged((0..8000).map(|turn| (4000..4200).contains(&turn)), "error_rate < 5%");
    assert_eq!(apart.1.value, outage.1.value);
    assert_eq!((apart.0, outage.0), (Verdict::Held, Verdict::Inconclusive));
}
