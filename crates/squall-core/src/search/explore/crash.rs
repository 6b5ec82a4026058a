//! Looks for damage that shows only some time after its fault, and traces it to the trial that did it.

use super::prove::{Evidence, Goal};
use super::{Explorer, Failure};
use crate::search::{Harm, Lab, Manner, Set};

impl<L: Lab> Explorer<L> {
    /// Watches the system with no fault: for a late crash, a background caller that has died, or one that is new.
    pub(super) async fn watch(&mut self) -> Result<bool, L::Stop> {
        let in_background = self.openings.iter().filter(|opening| {
            opening.context.is_empty()
                && self.occasional.contains(&opening.target)
                && self.catalog().targets[opening.target].call.is_none()
        });
        let last_landed: Vec<(usize, usize)> =
            in_background.filter_map(|opening| Some((opening.target, opening.last_landed?))).collect();
        let awaited = last_landed.iter().map(|(target, _)| *target).collect();
        let watch = self.lab.watch(self.is_passing(), &awaited).await?;
        if !watch.suspects.is_empty() {
            self.restarts.push(watch.suspects);
            return Ok(true);
        }
        for (target, fault) in last_landed.into_iter().filter(|(target, _)| !watch.called.contains(target)) {
            self.silenced.entry(target).or_insert(fault);
        }
        // A call that seemed to come with a fault may have come from the background.
        let is_stranger = |target: &usize| {
            let own = || self.openings.iter().filter(|opening| opening.target == *target);
            self.catalog().targets[*target].call.is_none()
                && own().all(|opening| !opening.context.is_empty())
                && (own().next().is_none() || watch.called.contains(target))
        };
        let strangers: Set = (0..self.catalog().targets.len()).filter(is_stranger).collect();
        strangers.iter().for_each(|target| self.open(Set::new(), *target));
        self.occasional.extend(&strangers);
        Ok(!strangers.is_empty())
    }

    /// Finds the cause of one restart, by repeating half of the suspects at a time.
    pub(super) async fn trace_crash(&mut self) -> Result<bool, L::Stop> {
        let Some(mut suspects) = self.restarts.pop() else { return Ok(false) };
        let crashes = self.failures.iter().filter(|failure| failure.id.harm == Harm::Crash);
        if crashes
            .flat_map(|failure| &failure.sets)
            .any(|known| suspects.iter().any(|set| known.is_subset(set)))
        {
            return Ok(true);
        }
        // A system that crashes whatever is done to it would keep the search from ending.
        if std::mem::replace(&mut self.has_untraced_crash, true) {
            return Ok(true);
        }
        while suspects.len() > 1 {
            let newer = suspects.split_off(suspects.len() / 2);
            if self.crashes_after(&newer).await? {
                suspects = newer;
            }
        }
        let Some(suspect) = suspects.pop() else { return Ok(true) };
        let mut outcome = self.run(&suspect, Manner::Watched).await?;
        let mut set = suspect.clone();
        if outcome.sign_of(Harm::Crash).is_some() {
            set = self.minimise(&suspect, Goal::Crashes, Evidence::Ordinary).await?;
        }
        if set != suspect {
            outcome = self.run(&set, Manner::Watched).await?;
        }
        if let Some(sign) = outcome.sign_of(Harm::Crash) {
            let id = self.id_of(&set, sign);
            if !self.join(&id, &set) {
                self.failures.push(Failure {
                    id,
                    sets: vec![set.clone()],
                    trial: outcome.trial,
                    is_confirmed: true,
                });
            }
            self.cuts.push(set);
            self.has_untraced_crash = false;
        }
        Ok(true)
    }

    async fn crashes_after(&mut self, sets: &[Set]) -> Result<bool, L::Stop> {
        for set in sets {
            let request = self.request(set, self.quick_manner(set));
            if !self.lab.run(request).await?.suspects.is_empty() {
                return Ok(true);
            }
        }
        Ok(!self.lab.watch(true, &Set::new()).await?.suspects.is_empty())
    }
}
