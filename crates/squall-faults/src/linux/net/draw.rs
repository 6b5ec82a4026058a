//! Picks a share of packets.
//!
//! A rule cannot remember how the last packet fared. So where that matters, the picks are worked out in advance as a
//! long cycle, and the rule counts its packets and looks each number up.

use std::collections::BTreeSet;

use squall_core::fault::Context;

use super::filter::Flow;
use super::nft::{Family, Rule, Ruleset};
use crate::params::share::Share;

/// The packets that one cycle picks.
const PICKS: u32 = 1000;
/// The most packets that one cycle passes over, which keeps its length within 32 bits.
const MOST_PASSED: f64 = 2e9;

impl Share {
    /// A test that holds for this share of the packets that come to it. A ruleset may have one for each flow.
    pub(super) fn test(self, ruleset: &mut Ruleset, family: Family, flow: Flow, seed: u64) -> Rule {
        if self.correlation == 0.0 && self.gap <= 1 {
            return Rule::default().chance(self.percent);
        }
        let (length, picks) = self.cycle(Context::derive_seed(seed, flow as usize));
        ruleset.turn_is_among(family, flow as u8, length, &picks)
    }

    /// The length of a cycle, and the places in it that are picked.
    ///
    /// Picked and other packets come in alternating runs of random lengths. The number of runs sets the correlation.
    fn cycle(self, seed: u64) -> (u32, Vec<u32>) {
        let mut draws = 0..;
        let mut below = |limit: u32| {
            (Context::derive_seed(seed, draws.next().unwrap_or_default()) % u64::from(limit)) as u32
        };
        let (chance, gap) = (self.percent / 100.0, self.gap.max(1));
        let passed = (f64::from(PICKS) * (1.0 - chance) / chance).round().min(MOST_PASSED) as u32;
        let runs = (f64::from(PICKS) * (1.0 - chance) * (1.0 - self.correlation / 100.0)).round() as u32;
        let runs = runs.min(passed).max(1);
        let length = PICKS * gap + passed;
        let mut place = below(length);
        let mut picks = Vec::new();
        let bursts = split(PICKS, runs, &mut below);
        for (burst, pause) in bursts.into_iter().zip(split(passed, runs, &mut below)) {
            for _ in 0..burst {
                picks.push(place);
                place = (place + gap) % length;
            }
            place = (place + pause) % length;
        }
        (length, picks)
    }
}

/// Splits `total` at random into so many parts. It chooses the cuts by Floyd's sampling, so no part is empty.
fn split(total: u32, parts: u32, below: &mut impl FnMut(u32) -> u32) -> Vec<u32> {
    let mut cuts = BTreeSet::new();
    for highest in total + 1 - parts..total {
        if !cuts.insert(1 + below(highest)) {
            cuts.insert(highest);
        }
    }
    let ends = cuts.into_iter().chain([total]);
    ends.scan(0, |last, end| Some(end - std::mem::replace(last, end))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cycle_has_the_share_and_the_correlation_that_were_asked_for() {
        for (percent, correlation) in [(25.0, 25.0), (0.001, 50.0), (50.0, 90.0), (95.0, 10.0)] {
            let (length, picks) = Share { percent, correlation, gap: 1 }.cycle(7);
            let picks = BTreeSet::from_iter(picks);
            let share = picks.len() as f64 / f64::from(length);
            let repeats = picks.iter().filter(|place| picks.contains(&((*place + 1) % length))).count();
            let seen = (repeats as f64 / picks.len() as f64 - share) / (1.0 - share);
            assert!((share * 100.0 / percent - 1.0).abs() < 0.001, "{share} for {percent}%");
            assert!((seen * 100.0 - correlation).abs() < 1.5, "{seen} for {correlation}%");
        }
    }

    #[test]
    fn no_two_picks_are_closer_than_the_gap() {
        for percent in [100.0, 99.99, 50.0, 1e-9] {
            let (length, mut picks) = Share { percent, correlation: 80.0, gap: 5 }.cycle(7);
            picks.sort_unstable();
            picks.push(picks[0] + length);
            assert_eq!(picks.windows(2).map(|pair| pair[1] - pair[0]).min(), Some(5), "{percent}%");
        }
    }
}
