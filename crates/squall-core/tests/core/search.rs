//! `find`, against simulated systems.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use squall_core::result::Verdict::{self, Held, Inconclusive, Violated};
use squall_core::search::{Boundary, Finder, Range, Shape, Vary};

/// The boundary, every trial, and how many were not confirmations.
fn find(
    range: Range,
    required: Option<f64>,
    mut system: impl FnMut(f64) -> Verdict,
) -> (Boundary, Vec<(f64, Verdict)>, usize) {
    let mut finder = Finder::new(range, 0.1, required);
    let mut trials = Vec::new();
    let mut first_tries = 0;
    while let Some(ask) = finder.next() {
        assert!(finder.remaining() > 0 && trials.len() < 100);
        assert!((range.gentle.min(range.harsh)..=range.gentle.max(range.harsh)).contains(&ask.what));
        first_tries += usize::from(!ask.is_confirmation);
        let verdict = system(ask.what);
        trials.push((ask.what, verdict));
        finder.note(ask.what, verdict);
    }
    (finder.boundary(), trials, first_tries)
}

const DELAYS: Range = Range { gentle: 10.0, harsh: 5000.0, step: 1.0 };

fn holds(does: bool) -> Verdict {
    if does { Held } else { Violated }
}

fn times(trials: &[(f64, Verdict)], value: Option<f64>, verdict: Verdict) -> usize {
    trials.iter().filter(|trial| Some(trial.0) == value && trial.1 == verdict).count()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_threshold_is_bracketed_and_confirmed_from_either_end(limit in 10.5..4999.0f64, is_reversed: bool) {
        let range = if is_reversed { Range { gentle: 5000.0, harsh: 10.0, step: 1.0 } } else { DELAYS };
        let (found, trials, first_tries) = find(range, None, |value| holds((value < limit) != is_reversed));
        let held = found.holds_at.unwrap();
        let broke = found.breaks_at.unwrap();
        let low = held.min(broke);
        let high = held.max(broke);
        prop_assert!(found.shape == Shape::Boundary && found.is_precise && low < limit && limit <= high && high <= low * 1.1001);
        prop_assert!(trials[0].0 == range.gentle && first_tries <= 12, "{trials:?}");
        prop_assert_eq!((times(&trials, found.holds_at, Held), times(&trials, found.breaks_at, Violated)), (2, 2));
    }

    #[test]
    fn whatever_a_system_answers_the_search_ends_and_claims_only_what_it_saw(
        limit in 0.0..6000.0f64,
        noise in prop::collection::vec(prop::option::weighted(0.25, prop::sample::select(vec![Held, Violated, Inconclusive])), 100),
        gentle in prop::sample::select(vec![0.0, 10.0]),
        required in 10..5000u32,
    ) {
        let mut noise = noise.into_iter();
        let required = f64::from(required);
        let system = |value| noise.next().flatten().unwrap_or(holds(value < limit));
        let (found, trials, _) = find(Range { gentle, ..DELAYS }, Some(required), system);
        if found.holds_at.is_some() {
            prop_assert!(times(&trials, found.holds_at, Held) >= 2 && times(&trials, found.holds_at, Violated) == 0);
        }
        prop_assert!(found.breaks_at.is_none() || times(&trials, found.breaks_at, Violated) >= 2);
        let broke_by_then = trials.iter().any(|(value, verdict)| *value <= required && *verdict == Violated);
        prop_assert_eq!(found.required == Some(Violated), broke_by_then);
        prop_assert!(found.required != Some(Held) || times(&trials, Some(required), Held) >= 2);
    }

    #[test]
    fn one_wrong_answer_does_not_move_the_boundary(limit in 12.0..4500.0f64, wrong in 0..12usize) {
        let mut trial = 0;
        let (found, trials, _) = find(DELAYS, None, |value| {
            trial += 1;
            holds((value < limit) != (trial - 1 == wrong))
        });
        let is_around = found.holds_at.is_none_or(|held| held < limit) && found.breaks_at.is_some_and(|broke| broke >= limit);
        prop_assert!(is_around && found.shape != Shape::NotMonotonic, "{trials:?}");
    }

    #[test]
    fn a_stretch_that_breaks_between_two_that_hold_is_told(from in 20.0..400.0f64) {
        let (found, _, _) = find(DELAYS, None, |value| holds(!(from..from * 6.0).contains(&value)));
        prop_assert!(found.shape == Shape::NotMonotonic && found.holds_at.unwrap() < from && found.is_precise);
    }

    #[test]
    fn a_known_timeout_is_bracketed_at_once_and_a_wrong_guess_changes_nothing(timeout in 100.0..4000.0f64, limit in 12.0..4500.0f64) {
        for (limit, most_trials) in [(timeout, 9), (limit, 18)] {
            let mut finder = Finder::new(DELAYS, 0.1, None);
            finder.expect_break_at(timeout);
            let mut trials = 0;
            while let Some(ask) = finder.next() {
                finder.note(ask.what, holds(ask.what < limit));
                trials += 1;
            }
            let found = finder.boundary();
            prop_assert!(found.is_precise && found.holds_at.unwrap() < limit && limit <= found.breaks_at.unwrap());
            prop_assert!(trials <= most_trials, "{trials}");
        }
    }

    #[test]
    fn a_value_reads_back_as_itself(amount in 1..50_000_000u64, unit in prop::sample::select(vec!["us", "B", "B/s"])) {
        let vary: Vary = format!("a.b=1{unit}..50000001{unit}").parse().unwrap();
        let value = vary.value(&format!("{amount}{unit}")).unwrap();
        let read = vary.value(&vary.scale.write(value)).unwrap();
        prop_assert!((read - value).abs() < 1e-3, "{}", vary.scale.write(value));
    }
}

#[test]
fn a_range_may_hold_or_break_throughout_or_show_nothing() {
    let shapes = [Held, Violated, Inconclusive].map(|verdict| find(DELAYS, Some(100.0), |_| verdict).0);
    assert_eq!(
        shapes.clone().map(|found| found.shape),
        [Shape::AllHolds, Shape::NoneHolds, Shape::Inconclusive]
    );
    assert_eq!(
        shapes.clone().map(|found| (found.holds_at, found.breaks_at)),
        [(Some(5000.0), None), (None, Some(10.0)), (None, None)]
    );
    assert_eq!(shapes.map(|found| found.required), [Some(Held), Some(Violated), Some(Inconclusive)]);
}
