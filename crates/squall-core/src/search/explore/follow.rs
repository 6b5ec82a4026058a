//! Puts faults on the calls that are made, and goes on from each new call that a fault brings into view.

use super::prove::{Evidence, Goal};
use super::{Explorer, Tolerated, with};
use crate::result::Verdict;
use crate::search::{Harm, Lab, Manner, Set, Way};

/// A target, and faults under which it is called.
pub(super) struct Opening {
    pub(super) context: Set,
    pub(super) target: usize,
    /// The latest of its candidates that landed.
    pub(super) last_landed: Option<usize>,
    /// A trial found that the target is not called here, so its other candidates are not tried.
    pub(super) is_missed: bool,
}

/// A candidate that waits to be tried at an opening. The order of the fields is the order of trying.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pending {
    /// A server may not come back, and then no other trial can follow.
    stops_the_server: bool,
    is_on_a_part: bool,
    way: Way,
    depth: usize,
    opening: usize,
    candidate: usize,
}

impl<L: Lab> Explorer<L> {
    pub(super) fn open(&mut self, context: Set, target: usize) {
        if self.openings.iter().any(|known| known.target == target && known.context == context) {
            return;
        }
        let catalog = self.lab.catalog();
        let (opening, depth) = (self.openings.len(), context.len());
        let is_on_a_part = catalog.targets[target].call.is_some();
        self.pending.extend(catalog.targets[target].candidates.iter().map(|&candidate| Pending {
            stops_the_server: catalog.way_of(candidate).stops_the_server(),
            is_on_a_part,
            way: catalog.way_of(candidate),
            depth,
            opening,
            candidate,
        }));
        self.openings.push(Opening { context, target, last_landed: None, is_missed: false });
    }

    /// Looks at the calls of one set that held, or else tries the next candidate.
    pub(super) async fn follow(&mut self) -> Result<bool, L::Stop> {
        if let Some(set) = self.unscanned.pop_front() {
            return self.scan(&set).await.map(|()| true);
        }
        let Some(next) = self.pending.iter().copied().find(|each| self.is_worth_trying(each)) else {
            return Ok(false);
        };
        self.try_candidate(next).await?;
        self.pending.remove(&next);
        Ok(true)
    }

    /// The sets that are known to be worth a trial, and have not had one.
    pub fn untried(&self) -> Vec<Set> {
        let worthwhile = self.pending.iter().filter(|each| self.is_worth_trying(each));
        let sets = worthwhile.map(|each| with(&self.openings[each.opening].context, each.candidate));
        sets.filter(|set| !self.seen.contains_key(set)).collect()
    }

    fn is_worth_trying(&self, pending: &Pending) -> bool {
        let Opening { context, target, is_missed, .. } = &self.openings[pending.opening];
        let catalog = self.catalog();
        let shows = |target: usize, way: Way, harm: Harm| {
            let outcome =
                catalog.candidate(target, way).and_then(|other| self.seen.get(&with(context, other)));
            outcome.is_some_and(|outcome| outcome.sign_of(harm).is_some())
        };
        let is_needed = match pending.way {
            // A service that can do without the call has no need to retry it.
            Way::Once => context.is_empty() && shows(*target, Way::Failing, Harm::Outage),
            Way::Later => context.is_empty(),
            Way::Paused | Way::Killed => context.is_empty(),
            // Each would wait as long as the whole dependency did, for the same finding.
            Way::Slow if pending.is_on_a_part && !catalog.targets[*target].writes => {
                !(0..catalog.targets.len()).any(|whole| {
                    whole != *target
                        && catalog.overlap(whole, *target)
                        && shows(whole, Way::Slow, Harm::NoTimeout)
                })
            }
            _ => true,
        };
        let set = with(context, pending.candidate);
        !is_missed && is_needed && (!pending.is_on_a_part || catalog.has_parts(*target)) && self.allows(&set)
    }

    async fn try_candidate(&mut self, Pending { opening, candidate, .. }: Pending) -> Result<(), L::Stop> {
        let (context, target) = (self.openings[opening].context.clone(), self.openings[opening].target);
        let set = with(&context, candidate);
        let mut outcome = self.examine(&set, Evidence::Quick).await?;
        // The call may trail its request, or a circuit breaker may still be open from an earlier trial.
        for needs_refresh in [false, true] {
            let is_expected = outcome.is_quick && !self.occasional.contains(&target);
            let is_in_vain = needs_refresh && outcome.called.contains(&target);
            if outcome.landed.contains(&candidate)
                || outcome.verdict == Verdict::Violated
                || !is_expected
                || is_in_vain
            {
                break;
            }
            if needs_refresh {
                self.lab.refresh().await?;
            }
            self.seen.remove(&set);
            outcome = self.examine(&set, Evidence::Patient).await?;
        }
        if outcome.landed.contains(&candidate) {
            self.openings[opening].last_landed = Some(candidate);
        } else if !outcome.called.contains(&target) || self.catalog().is_written(target) {
            self.openings[opening].is_missed = true;
            self.silenced.extend(self.openings[opening].last_landed.map(|last| (target, last)));
            // It may be a fallback, which one of the other sets has called.
            self.unscanned = self.held.iter().cloned().collect();
        }
        // The faults on its calls stand for a dependency in combinations.
        if outcome.verdict == Verdict::Held && !self.catalog().way_of(candidate).stops_the_server() {
            self.waits.insert(candidate, outcome.wait.saturating_sub(self.wait_under(&context)));
            self.tolerated.push(Tolerated { opening, candidate, set });
        }
        Ok(())
    }

    /// Opens each target that the set brings into view.
    async fn scan(&mut self, set: &Set) -> Result<(), L::Stop> {
        let Some(outcome) = self.seen.get(set).filter(|outcome| outcome.verdict == Verdict::Held) else {
            return Ok(());
        };
        let new: Vec<usize> =
            outcome.called.iter().copied().filter(|target| self.is_new(set, *target)).collect();
        // A call from the background may have fallen into the trial by chance, and is unlikely to do so twice.
        let again = match self.lab.runs_quick_trials() && !new.is_empty() {
            true => Some(self.run(set, self.quick_manner(set)).await?.called),
            false => None,
        };
        for target in new {
            let is_steady = again.as_ref().is_none_or(|called| called.contains(&target));
            if is_steady {
                self.occasional.remove(&target);
            } else if self.catalog().targets[target].call.is_some() {
                continue;
            } else {
                self.occasional.insert(target);
                let mut openings = self.openings.iter().filter(|opening| opening.target == target);
                if !openings.any(|opening| opening.context.is_empty()) {
                    self.open(Set::new(), target);
                    continue;
                }
            }
            // What only a lasting fault brings into view takes ordinary runs to trace, so it must show twice first.
            if !is_steady && set.len() > 1 && !self.run(set, Manner::Ordinary).await?.called.contains(&target)
            {
                continue;
            }
            let evidence = if is_steady { Evidence::Quick } else { Evidence::Ordinary };
            let despite = self.parts_that_hide(set, target).into_iter().flatten().copied().collect();
            let context = self.minimise(set, Goal::Calls { target, despite: &despite }, evidence).await?;
            self.open(context, target);
        }
        Ok(())
    }

    /// Whether no known opening explains why the target was called under this set.
    fn is_new(&self, set: &Set, target: usize) -> bool {
        let catalog = self.catalog();
        if catalog.targets_of(set).iter().any(|own| catalog.overlap(*own, target))
            || (catalog.targets[target].call.is_some() && !catalog.has_parts(target))
        {
            return false;
        }
        let hiding = self.parts_that_hide(set, target);
        let places = catalog.places_of(set);
        !self.openings.iter().filter(|opening| opening.target == target).any(
            |Opening { context, is_missed, .. }| {
                let own = catalog.places_of(context);
                own == places
                    || (!is_missed
                        && own.is_subset(&places)
                        && !hiding.iter().any(|part| context.is_subset(part)))
            },
        )
    }

    /// The parts of the set that contain a known cause of calls to the target, and under which it is still not called.
    /// If the whole set calls it, the rest of the set must be a new cause.
    fn parts_that_hide(&self, set: &Set, target: usize) -> Vec<&Set> {
        let is_called_under =
            |part: &Set| self.seen.get(part).map(|outcome| outcome.called.contains(&target));
        let own = || self.openings.iter().filter(|opening| opening.target == target && !opening.is_missed);
        let parts = self
            .tolerated
            .iter()
            .map(|each| &each.set)
            .chain(self.openings.iter().map(|opening| &opening.context))
            .filter(|part| {
                part.is_subset(set)
                    && is_called_under(part) == Some(false)
                    && own().any(|opening| opening.context.is_subset(part))
            });
        parts.filter(|_| !self.occasional.contains(&target)).collect()
    }

    /// Fails a fallback that was tolerated again, with each other way of failing that leads to it. The code that calls
    /// it after a timeout need not be the code that calls it after an error, so before a pass that code gets every way
    /// of failing.
    pub(super) async fn vary_causes(&mut self) -> Result<bool, L::Stop> {
        let catalog = self.catalog();
        let mut variants = Vec::new();
        for each in self.representatives() {
            let Opening { context, target, .. } = &self.openings[each.opening];
            let calls_it = |other: &&Tolerated| {
                !catalog.way_of(other.candidate).is_transient()
                    && self.seen.get(&other.set).is_some_and(|outcome| outcome.called.contains(target))
                    && catalog.targets_of(&other.set) == catalog.targets_of(context)
            };
            variants
                .extend(self.tolerated.iter().filter(calls_it).map(|cause| (cause, *target, each.candidate)));
        }
        let mut sets = variants.iter().map(|(cause, _, candidate)| with(&cause.set, *candidate));
        if let Some(set) = sets.find(|set| !self.seen.contains_key(set) && self.allows(set)) {
            return self.examine(&set, Evidence::Quick).await.map(|_| true);
        }
        let after_timeouts =
            variants.iter().filter(|(cause, ..)| catalog.way_of(cause.candidate) == Way::Slow);
        let after_timeouts: Vec<_> =
            after_timeouts.map(|(cause, target, _)| (cause.set.clone(), *target)).collect();
        let known = self.openings.len();
        if self.is_passing() {
            after_timeouts.into_iter().for_each(|(context, target)| self.open(context, target));
        }
        Ok(self.openings.len() > known)
    }

    /// Makes every step of a chain of fallbacks slow at once, if their timeouts together may be too long.
    pub(super) async fn add_up_timeouts(&mut self) -> Result<bool, L::Stop> {
        let catalog = self.catalog();
        let slow = |member: &usize| {
            let slow = catalog.candidate(catalog.candidates[*member].target, Way::Slow);
            slow.filter(|slow| self.waits.contains_key(slow))
        };
        let chains = self
            .openings
            .iter()
            .filter_map(|opening| opening.context.iter().map(slow).collect::<Option<Set>>());
        let next = chains.into_iter().find(|set| {
            set.len() > 1 && !self.leaves_time(set) && !self.seen.contains_key(set) && self.allows(set)
        });
        let Some(set) = next else { return Ok(false) };
        self.examine(&set, Evidence::Quick).await.map(|_| true)
    }
}
