//! Repeats what was tolerated for a few requests in ordinary runs, with many faults in each. A cache may expire, a pool
//! may drain or a circuit breaker may open only when a fault lasts.

use std::collections::BTreeSet;

use super::prove::Evidence;
use super::{Explorer, Tolerated};
use crate::result::Verdict;
use crate::search::{Harm, Lab, Manner, Set, Way};

/// A search that fails anyway makes at most this many such runs.
const MOST_RUNS_WHEN_FAILING: usize = 3;

#[derive(Default)]
pub(super) struct State {
    done: BTreeSet<Set>,
    /// The tolerated sets whose last fault did not land beside the others.
    solitary: BTreeSet<Set>,
    runs: usize,
    /// The sets of accepted findings that have had a run of their full length.
    outlasted: BTreeSet<Set>,
}

impl<L: Lab> Explorer<L> {
    /// The tolerated sets that no ordinary run has repeated. Without `every_way`, there is one for each opening.
    pub(super) fn unsustained(&self, every_way: bool) -> Vec<Tolerated> {
        let catalog = self.catalog();
        let representatives = self.representatives();
        let is_due = |each: &&Tolerated| {
            let is_represented = |first: &Tolerated| {
                if every_way { first.opening == each.opening } else { first.set == each.set }
            };
            let way = catalog.way_of(each.candidate);
            let is_generated_and_lasting = way != Way::Written && !way.is_transient();
            is_generated_and_lasting
                && representatives.iter().any(is_represented)
                && !self.sustaining.done.contains(&each.set)
                && !self.is_ruled_out(&each.set)
        };
        self.tolerated.iter().filter(is_due).cloned().collect()
    }

    /// Makes one such run. Where every trial is an ordinary run, this only shows that no caller has died since.
    pub(super) async fn sustain(&mut self) -> Result<bool, L::Stop> {
        let (is_passing, is_quick) = (self.is_passing(), self.lab.runs_quick_trials());
        let is_wanted = is_passing || (is_quick && self.sustaining.runs < MOST_RUNS_WHEN_FAILING);
        let mut due = self.unsustained(is_passing && is_quick).into_iter();
        let Some(first) = due.next().filter(|_| is_wanted) else { return Ok(false) };
        let mut set = first.set.clone();
        let mut members = vec![first];
        let is_sociable = |each: &Tolerated| !self.sustaining.solitary.contains(&each.set);
        for each in due.filter(is_sociable) {
            let larger = &set | &each.set;
            if is_sociable(&members[0]) && self.may_sustain(&larger) {
                set = larger;
                members.push(each);
            }
        }
        if !is_quick {
            self.seen.remove(&set);
        }
        let outcome = self.examine(&set, Evidence::Ordinary).await?;
        self.sustaining.runs += 1;
        if outcome.verdict == Verdict::Held {
            self.sustaining.done.extend(members.into_iter().map(|each| each.set));
        } else if self.is_ruled_out(&set) {
            // The next run will leave out whatever was to blame.
        } else if let [only] = members.as_slice() {
            let opening = &self.openings[only.opening];
            self.silenced.insert(opening.target, opening.last_landed.unwrap_or(only.candidate));
            self.sustaining.done.insert(only.set.clone());
        } else {
            let unlanded = members.into_iter().filter(|each| !each.set.is_subset(&outcome.landed));
            self.sustaining.solitary.extend(unlanded.map(|each| each.set));
        }
        Ok(true)
    }

    /// Lets the faults of an accepted finding last. Their trials ended at the first failures, and something worse, such
    /// as a crash, may follow.
    pub(super) async fn sustain_accepted(&mut self) -> Result<bool, L::Stop> {
        let crashes: Vec<&Set> = self
            .failures
            .iter()
            .filter(|each| each.id.harm == Harm::Crash)
            .flat_map(|each| &each.sets)
            .collect();
        let is_due = |set: &&Set| {
            self.cuts.contains(set)
                && !self.sustaining.outlasted.contains(*set)
                && !crashes.contains(set)
                && !self.catalog().is_transient(set)
        };
        let due = self.failures.iter().flat_map(|failure| &failure.sets).find(is_due).cloned();
        let Some(set) = due.filter(|_| self.is_passing() && self.lab.ends_trials_early()) else {
            return Ok(false);
        };
        let outcome = self.run(&set, Manner::Unabridged).await?;
        match outcome.verdict {
            Verdict::Violated => self.prove(&set, &outcome).await?,
            Verdict::Inconclusive => _ = self.unsettled.insert(set.clone()),
            _ => {}
        }
        self.sustaining.outlasted.insert(set);
        Ok(true)
    }

    /// Whether the system is known to do without all of the set's targets at once, and has the time to wait for them.
    fn may_sustain(&self, set: &Set) -> bool {
        let targets = self.catalog().targets_of(set);
        self.allows(set)
            && self.leaves_time(set)
            && self.combining.covers.iter().any(|cover| targets.is_subset(&self.catalog().targets_of(cover)))
    }
}
