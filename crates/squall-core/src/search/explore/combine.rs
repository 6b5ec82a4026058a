//! Finds the outages that no new call points to, such as that of two replicas which are asked in parallel.
//!
//! A system that survives a set of faults is taken to survive each part of it. So one trial of all that is tolerated
//! covers every combination, and only the sets that no such trial contains need another.

use std::collections::BTreeSet;
use std::time::Duration;

use super::prove::Evidence;
use super::{Explorer, Tolerated};
use crate::result::Verdict;
use crate::search::{Lab, Set};

/// Independent groups of replicas multiply the largest sets. Without `--depth`, sets of more than two faults are
/// covered only until this many trials have been spent here.
const MOST_EFFORT: usize = 128;
/// A trial counts as one more for each such time that its requests wait.
const WAIT_OF_A_TRIAL: Duration = Duration::from_millis(100);
/// The most sets that may be waiting to be covered.
const MOST_SEEDS: usize = 20_000;

#[derive(Default)]
pub(super) struct State {
    /// The largest sets that held.
    pub(super) covers: Vec<Set>,
    /// The sets in which one fault is known to keep the call of another from being made. A further fault may bring
    /// that call back.
    hiding: Vec<Set>,
    /// The sets that were tried here, and in which a fault did not land.
    pointless: Vec<Set>,
    /// The smallest sets that may not be covered yet, each after its size.
    seeds: BTreeSet<(usize, Set)>,
    /// The tolerated sets that `seeds` are made of. The seeds start afresh when these change.
    parts: Vec<Set>,
    /// The sets that were searched for another reason to call a fallback, each with that target.
    searched: BTreeSet<(Set, usize)>,
    effort: usize,
    /// Set if the effort ran out. Every set of up to this many faults has been covered.
    pub(super) covered_up_to: Option<usize>,
}

impl<L: Lab> Explorer<L> {
    /// Covers the next set that no trial has covered.
    pub(super) async fn combine(&mut self) -> Result<bool, L::Stop> {
        let representatives = self.representatives();
        let parts: Vec<Set> = representatives.iter().map(|each| each.set.clone()).collect();
        if parts != self.combining.parts {
            self.combining.hiding = self.hidden_calls(&representatives);
            let state = &mut self.combining;
            (state.parts, state.seeds, state.covered_up_to) = (parts, [(0, Set::new())].into(), None);
        }
        while let Some((size, seed)) = self.combining.seeds.pop_first() {
            if !self.may_combine(&seed) {
                continue;
            }
            let state = &mut self.combining;
            let cover =
                state.covers.iter().filter(|cover| seed.is_subset(cover)).max_by_key(|cover| cover.len());
            let is_spent = size > 2 && self.depth.is_none() && cover.is_none() && state.effort >= MOST_EFFORT;
            if is_spent || state.seeds.len() > MOST_SEEDS {
                (state.seeds, state.covered_up_to) = (BTreeSet::new(), Some(size.saturating_sub(1)));
                break;
            }
            let Some(cover) = cover else {
                state.seeds.insert((size, seed.clone()));
                return self.cover(&seed).await.map(|()| true);
            };
            // A larger set that this cover does not contain has a fault from outside it.
            let larger = state.parts.iter().filter(|part| !part.is_subset(cover)).map(|part| part | &seed);
            let larger: Vec<Set> = larger.collect();
            let larger: Vec<Set> = larger.into_iter().filter(|set| self.may_combine(set)).collect();
            self.combining.seeds.extend(larger.into_iter().map(|set| (set.len(), set)));
        }
        Ok(false)
    }

    /// The pairs of tolerated sets of which the first was seen to keep the second's target from being called.
    fn hidden_calls(&self, representatives: &[Tolerated]) -> Vec<Set> {
        let pairs =
            representatives.iter().flat_map(|one| representatives.iter().map(move |other| (one, other)));
        let hiding = pairs.filter(|(one, other)| {
            let opening = &self.openings[other.opening];
            opening.context.is_subset(&one.set)
                && !self.occasional.contains(&opening.target)
                && self.seen.get(&one.set).is_some_and(|outcome| !outcome.called.contains(&opening.target))
        });
        hiding.map(|(one, other)| &one.set | &other.set).collect()
    }

    fn may_combine(&self, set: &Set) -> bool {
        let State { hiding, pointless, parts, .. } = &self.combining;
        let is_lifted = |hiding: &Set| parts.iter().any(|part| hiding.is_subset(part) && part.is_subset(set));
        self.allows(set)
            && !pointless.iter().any(|pointless| pointless.is_subset(set))
            && !hiding.iter().any(|hiding| hiding.is_subset(set) && !is_lifted(hiding))
    }

    /// Tries the largest set around the seed. That either covers the seed, or rules out one more set.
    async fn cover(&mut self, seed: &Set) -> Result<(), L::Stop> {
        // Each trial takes the parts in another order, so that few of them cover all the small sets.
        let round = self.combining.covers.len() as u64;
        let mut parts: Vec<(u64, &Set)> = (0..).zip(&self.combining.parts).collect();
        parts.sort_by_key(|(place, _)| {
            (place * round).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(round as u32)
        });
        let mut set = seed.clone();
        for (_, part) in parts {
            let larger = part | &set;
            if self.may_combine(&larger) && (set.is_empty() || self.leaves_time(&larger)) {
                set = larger;
            }
        }
        let mut outcome = self.examine(&set, Evidence::Quick).await?;
        if outcome.verdict != Verdict::Held && !self.is_ruled_out(&set) {
            set = if seed.is_subset(&outcome.landed) { outcome.landed } else { seed.clone() };
            outcome = self.examine(&set, Evidence::Quick).await?;
        }
        self.combining.effort += 1 + outcome.wait.div_duration_f64(WAIT_OF_A_TRIAL) as usize;
        match outcome.verdict {
            Verdict::Held => self.combining.covers.push(set),
            _ => self.combining.pointless.push(set),
        }
        Ok(())
    }

    /// A fallback that is called under a large set may have another cause there than the known one. This takes the
    /// known cause away, one fault at a time, and `scan` notices if the fallback is still called.
    pub(super) async fn look_for_other_causes(&mut self) -> Result<bool, L::Stop> {
        let covers = self.combining.covers.iter();
        let lesser = self.combining.searched.iter().map(|(set, _)| set);
        let next = covers.chain(lesser).find_map(|set| self.without_a_cause(set));
        let Some((set, target)) = next.filter(|_| self.combining.covered_up_to.is_none()) else {
            return Ok(false);
        };
        if !set.is_empty() && self.allows(&set) {
            self.examine(&set, Evidence::Quick).await?;
        }
        self.combining.searched.insert((set, target));
        Ok(true)
    }

    /// A part of the set that lacks one fault of the known cause of a fallback, with that fallback's target.
    fn without_a_cause(&self, set: &Set) -> Option<(Set, usize)> {
        let outcome = self.seen.get(set).filter(|outcome| outcome.verdict == Verdict::Held)?;
        let own = self.catalog().targets_of(set);
        let is_searched_for = |target: usize| {
            self.combining.covers.contains(set) || self.combining.searched.contains(&(set.clone(), target))
        };
        let mut causes = self.openings.iter().filter(|opening| {
            !opening.context.is_empty()
                && opening.context.is_subset(set)
                && outcome.called.contains(&opening.target)
                && !own.contains(&opening.target)
                && !self.occasional.contains(&opening.target)
                && is_searched_for(opening.target)
        });
        causes.find_map(|opening| {
            opening.context.iter().find_map(|cause| {
                let parts =
                    self.combining.parts.iter().filter(|part| part.is_subset(set) && !part.contains(cause));
                let lesser = (parts.flatten().copied().collect(), opening.target);
                (!self.combining.searched.contains(&lesser)).then_some(lesser)
            })
        })
    }
}
