//! Settles what a set of faults does: it shrinks a set that breaks the system, and confirms each harm with an ordinary
//! run.

use std::collections::VecDeque;

use super::{Explorer, Failure};
use crate::result::Verdict;
use crate::search::{FindingId, Harm, Lab, Manner, Outcome, Set, Sign};

/// How often a set may break the system without any part of it being confirmed, before it counts as unsettled.
const MOST_ATTEMPTS: usize = 3;

/// The least that a trial must be for its outcome to count.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Evidence {
    Quick,
    /// A quick trial that waits until every fault has landed.
    Patient,
    Ordinary,
}

/// What a set must still do after some of its faults are taken out.
#[derive(Clone, Copy)]
pub(super) enum Goal<'a> {
    Breaks,
    /// The set holds and calls the target, although it still has the faults in `despite`.
    Calls {
        target: usize,
        despite: &'a Set,
    },
    /// A service dies, if only in the recover phase.
    Crashes,
}

impl<L: Lab> Explorer<L> {
    /// Tries the set and records what it shows. Unless it holds or a fault of it does not land, it is ruled out
    /// afterwards.
    pub(super) async fn examine(&mut self, set: &Set, evidence: Evidence) -> Result<Outcome, L::Stop> {
        let mut attempts = 0;
        loop {
            let outcome = self.observe(set, evidence).await?;
            if outcome.verdict == Verdict::Held {
                self.prove(set, &outcome).await?;
                if !self.catalog().is_transient(set) {
                    self.held.insert(set.clone());
                    self.unscanned.push_back(set.clone());
                }
                return Ok(outcome);
            }
            if self.is_ruled_out(set) || (outcome.verdict == Verdict::Inconclusive && outcome.landed != *set)
            {
                return Ok(outcome);
            }
            if outcome.verdict == Verdict::Inconclusive || attempts == MOST_ATTEMPTS {
                self.unsettled.insert(set.clone());
                return Ok(outcome);
            }
            attempts += 1;
            let enough = if outcome.is_quick { Evidence::Quick } else { Evidence::Ordinary };
            let smallest = self.minimise(set, Goal::Breaks, enough).await?;
            if !self.recheck_breakers(&smallest).await? {
                let first = self.observe(&smallest, enough).await?;
                self.prove(&smallest, &first).await?;
            }
            if smallest != *set && !self.is_ruled_out(set) {
                self.seen.remove(set);
            }
        }
    }

    /// The outcome of the set, from a new trial unless an earlier one is evidence enough.
    async fn observe(&mut self, set: &Set, evidence: Evidence) -> Result<Outcome, L::Stop> {
        let is_ordinary =
            evidence == Evidence::Ordinary || self.misleading.iter().any(|known| known.is_subset(set));
        if let Some(known) = self.seen.get(set).filter(|known| !(is_ordinary && known.is_quick)) {
            return Ok(known.clone());
        }
        let manner = match evidence {
            _ if is_ordinary => Manner::Ordinary,
            Evidence::Patient => Manner::Quick { awaits_landing: true },
            _ => self.quick_manner(set),
        };
        let mut outcome = self.run(set, manner).await?;
        if outcome.needs_ordinary_run || (outcome.verdict == Verdict::Inconclusive && outcome.landed == *set)
        {
            outcome = self.run(set, Manner::Ordinary).await?;
        }
        self.seen.insert(set.clone(), outcome.clone());
        Ok(outcome)
    }

    /// The outcome of a trial that went just as one of this set would, because the further faults would meet no call.
    fn same_course(&self, set: &Set) -> Option<&Outcome> {
        let is_the_same = |(part, outcome): &(&Set, &Outcome)| {
            outcome.verdict == Verdict::Held && part.is_subset(set) && {
                let further = self.catalog().targets_of(&(set - part));
                !further.is_empty()
                    && further.is_disjoint(&outcome.called)
                    && further.is_disjoint(&self.occasional)
            }
        };
        self.seen.iter().find(is_the_same).map(|(_, outcome)| outcome)
    }

    async fn reaches(&mut self, set: &Set, goal: Goal<'_>, evidence: Evidence) -> Result<bool, L::Stop> {
        if matches!(goal, Goal::Calls { despite, .. } if !despite.is_subset(set)) {
            return Ok(false);
        }
        let known = self.same_course(set).filter(|known| evidence != Evidence::Ordinary || !known.is_quick);
        let outcome = match (goal, known) {
            (Goal::Crashes, _) => self.run(set, Manner::Watched).await?,
            (_, Some(known)) => known.clone(),
            (_, None) => self.observe(set, evidence).await?,
        };
        Ok(match goal {
            Goal::Breaks => outcome.verdict == Verdict::Violated,
            Goal::Calls { target, .. } => {
                outcome.verdict == Verdict::Held && outcome.landed == *set && outcome.called.contains(&target)
            }
            Goal::Crashes => outcome.sign_of(Harm::Crash).is_some(),
        })
    }

    /// A part of the set that reaches the goal, and from which no fault can be taken. This is delta debugging.
    pub(super) async fn minimise(
        &mut self,
        set: &Set,
        goal: Goal<'_>,
        evidence: Evidence,
    ) -> Result<Set, L::Stop> {
        let mut kept: Vec<usize> = set.iter().copied().collect();
        let mut step = kept.len().div_ceil(2);
        while kept.len() > 1 {
            let before = kept.len();
            let mut from = 0;
            while from < kept.len() {
                let rest = [&kept[..from], kept.get(from + step..).unwrap_or_default()].concat();
                if !rest.is_empty() && self.reaches(&rest.iter().copied().collect(), goal, evidence).await? {
                    kept = rest;
                } else {
                    from += step;
                }
            }
            if step == 1 && kept.len() == before {
                break;
            }
            step = step.min(kept.len()).div_ceil(2);
        }
        Ok(kept.into_iter().collect())
    }

    /// A fallback that was not called may have had its circuit breaker open from an earlier trial, which no check with
    /// no fault can see. If so, this brings it back, forgets the set's outcome and returns true.
    async fn recheck_breakers(&mut self, set: &Set) -> Result<bool, L::Stop> {
        let own = self.catalog().targets_of(set);
        let called = self.seen.get(set).map(|outcome| outcome.called.clone()).unwrap_or_default();
        let absent = self.openings.iter().find(|opening| {
            !opening.context.is_empty()
                && opening.context.is_subset(set)
                && opening.last_landed.is_some()
                && !called.contains(&opening.target)
                && !own.iter().any(|target| self.catalog().overlap(*target, opening.target))
        });
        let Some((context, target)) = absent.map(|opening| (opening.context.clone(), opening.target)) else {
            return Ok(false);
        };
        if !self.rechecked.insert(set.clone()) {
            return Ok(false);
        }
        if !self.run(&context, self.quick_manner(&context)).await?.called.contains(&target) {
            self.lab.refresh().await?;
        }
        self.seen.remove(set);
        Ok(true)
    }

    pub(super) fn id_of(&self, set: &Set, sign: &Sign) -> FindingId {
        FindingId::new(sign.harm, self.catalog().places_of(&sign.guilty_of(set)), sign.call.clone())
    }

    /// Adds the set to the finding that has this id, and says whether there is one.
    pub(super) fn join(&mut self, id: &FindingId, set: &Set) -> bool {
        let Some(known) = self.failures.iter_mut().find(|known| known.id == *id) else { return false };
        if !known.sets.iter().any(|other| other.is_subset(set)) && set.len() <= known.sets[0].len() {
            known.sets.push(set.clone());
        }
        true
    }

    /// Confirms each harm that `first` shows, unless another way of failing has already been confirmed to do it.
    pub(super) async fn prove(&mut self, set: &Set, first: &Outcome) -> Result<(), L::Stop> {
        let mut signs = VecDeque::from(first.signs.clone());
        let mut asked: Vec<Harm> = signs.iter().map(|sign| sign.harm).collect();
        let mut is_cut = false;
        // The ordinary run that held, and whether any broke the system.
        let (mut held, mut has_broken) = (None, !first.is_quick);
        while let Some(sign) = signs.pop_front() {
            let id = self.id_of(set, &sign);
            // A service may have died of an earlier trial, so a crash is never taken on trust.
            if sign.harm != Harm::Crash && self.join(&id, set) {
                is_cut |= sign.culprit.is_none();
                continue;
            }
            if sign.culprit.is_some_and(|culprit| self.refuted.contains(&(sign.harm, culprit))) {
                continue;
            }
            // A storm on a fallback is measured against the other faults alone, which need the same sort of run.
            if sign.harm == Harm::RetryStorm && set.len() > 1 && self.lab.runs_quick_trials() {
                self.run(&(set - &sign.guilty_of(set)), Manner::Ordinary).await?;
            }
            // If the lab stops now, the finding stays as one that was seen once.
            self.failures.push(Failure {
                id,
                sets: vec![set.clone()],
                trial: first.trial,
                is_confirmed: false,
            });
            let mut proof = self.run(set, Manner::Proof(sign.harm)).await?;
            if proof.sign_of(sign.harm).is_none() && !first.is_quick {
                proof = self.run(set, Manner::Proof(sign.harm)).await?;
            }
            self.failures.pop();
            if let Some(confirmed) = proof.sign_of(sign.harm).filter(|_| proof.landed == *set) {
                let id = self.id_of(set, confirmed);
                if !self.join(&id, set) {
                    self.failures.push(Failure {
                        id,
                        sets: vec![set.clone()],
                        trial: proof.trial,
                        is_confirmed: true,
                    });
                }
                is_cut |= confirmed.culprit.is_none();
                for target in &first.called & &proof.called {
                    self.called_in_vain.entry(target).or_insert_with(|| set.clone());
                }
            } else {
                self.refuted.extend(sign.culprit.map(|culprit| (sign.harm, culprit)));
                // A milder finding on the same faults must not stand in for this. `trace_crash` follows up a crash.
                let is_grave = sign.harm <= Harm::NoTimeout && sign.harm != Harm::Crash;
                if is_grave && sign.culprit.is_none() && !first.is_quick {
                    self.unsettled.insert(set.clone());
                }
            }
            for other in proof.signs.iter().filter(|other| other.culprit.is_none()) {
                if !asked.contains(&other.harm) {
                    asked.push(other.harm);
                    signs.push_back(other.clone());
                }
            }
            has_broken |= proof.verdict == Verdict::Violated;
            held = Some(proof).filter(|proof| proof.verdict == Verdict::Held).or(held);
        }
        match held {
            _ if is_cut => self.cuts.push(set.clone()),
            _ if first.verdict == Verdict::Held && !(has_broken && first.is_quick) => {}
            Some(held) if !has_broken => {
                self.misleading.extend(first.sign_of(Harm::Crash).is_none().then(|| set.clone()));
                self.seen.insert(set.clone(), held);
            }
            _ => _ = self.unsettled.insert(set.clone()),
        }
        Ok(())
    }
}
