//! What the trials say about each dependency, and what they leave open.

use serde::{Deserialize, Serialize};

use super::Explorer;
use crate::search::{Harm, Lab, Set, Way};
use crate::words::{count, quote};

/// How many names a sentence lists.
const MOST_NAMED: usize = 5;

/// How much the system depends on the dependency behind one proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    /// Faults on this dependency alone harm the system.
    Hard,
    /// The dependency is called, but the system can do without it.
    Soft,
    /// The dependency is called only when another one fails.
    Fallback,
    /// No trial called it.
    Unused,
    /// The trials do not show how much the system needs this dependency.
    Unknown,
}

/// What a search did and did not look at, in sentences.
pub struct Coverage {
    pub covered: Vec<String>,
    /// What the search leaves out by design, or because of `--depth`.
    pub omitted: Vec<String>,
    /// What it should have tested and could not. With any of these, it cannot pass.
    pub gaps: Vec<String>,
}

fn list(names: impl IntoIterator<Item = String>) -> Option<String> {
    let names: Vec<String> = names.into_iter().collect();
    let more = names.len().checked_sub(MOST_NAMED).filter(|more| *more > 0);
    let more = more.map(|more| format!(" and {more} more")).unwrap_or_default();
    (!names.is_empty()).then(|| names[..names.len().min(MOST_NAMED)].join(", ") + &more)
}

impl<L: Lab> Explorer<L> {
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    pub fn unsettled(&self) -> impl Iterator<Item = &Set> {
        self.unsettled.iter()
    }

    /// The proxy's grade, and for a fallback each set of faults under which it is called. `was_called` says whether
    /// anything reached the proxy during the search.
    pub fn grade(&self, proxy: &str, was_called: bool) -> (Grade, Vec<Set>) {
        let catalog = self.catalog();
        let is_own = |target: usize| catalog.targets[target].proxy.as_deref() == Some(proxy);
        let is_alone = |set: &Set| catalog.targets_of(set).into_iter().all(is_own);
        // Too many retries are a finding, but the service still works.
        let mut harmful = self.failures.iter().filter(|failure| failure.id.harm != Harm::RetryStorm);
        if harmful.any(|failure| failure.sets.iter().any(is_alone)) {
            return (Grade::Hard, Vec::new());
        }
        let untried = self.untried();
        let openings = || self.openings.iter().filter(|opening| is_own(opening.target));
        let is_direct = openings().any(|opening| opening.context.is_empty() && opening.last_landed.is_some());
        let is_open = untried.iter().chain(&self.unsettled).any(is_alone)
            || (!self.is_finished
                && self
                    .unsustained(false)
                    .iter()
                    .any(|each| self.lab.runs_quick_trials() && is_alone(&each.set)))
            || self.silenced.keys().any(|target| is_own(*target));
        let in_vain = self
            .called_in_vain
            .iter()
            .filter(|(target, _)| is_own(**target) && self.is_called_only_in_vain(**target));
        let contexts = openings().filter(|opening| !opening.is_missed).map(|opening| &opening.context);
        let mut causes: Vec<Set> = Vec::new();
        for cause in contexts
            .chain(in_vain.map(|(_, set)| set))
            .filter(|set| !set.is_empty() && !catalog.targets_of(set).into_iter().any(is_own))
        {
            if !causes.iter().any(|known| catalog.places_of(known) == catalog.places_of(cause)) {
                causes.push(cause.clone());
            }
        }
        match () {
            () if is_open => (Grade::Unknown, Vec::new()),
            () if is_direct => (Grade::Soft, Vec::new()),
            () if !causes.is_empty() => (Grade::Fallback, causes),
            () if was_called || !self.is_finished => (Grade::Unknown, Vec::new()),
            () => (Grade::Unused, Vec::new()),
        }
    }

    pub fn coverage(&self) -> Coverage {
        Coverage { covered: self.covered(), omitted: self.omitted(), gaps: self.gaps() }
    }

    /// Whether the target is called by requests that fail, and was not called in any trial of its own faults.
    fn is_called_only_in_vain(&self, target: usize) -> bool {
        self.called_in_vain.contains_key(&target)
            && self.catalog().targets[target].call.is_none()
            && self
                .openings
                .iter()
                .filter(|opening| opening.target == target)
                .all(|opening| opening.is_missed && opening.last_landed.is_none())
    }

    /// Whether the trials of some finding ended at their first failures, and it got no longer one.
    fn is_cut_short(&self) -> bool {
        self.lab.ends_trials_early() && !self.cuts.is_empty() && !self.is_passing()
    }

    fn has_landed_on(&self, target: usize) -> bool {
        self.openings.iter().any(|opening| opening.target == target && opening.last_landed.is_some())
    }

    fn covered(&self) -> Vec<String> {
        let catalog = self.catalog();
        let landed: Set = self.seen.values().flat_map(|outcome| &outcome.landed).copied().collect();
        let (parts, wholes): (Set, Set) = catalog
            .targets_of(&landed)
            .into_iter()
            .partition(|target| catalog.targets[*target].call.is_some());
        let proxies: std::collections::BTreeSet<_> =
            wholes.iter().filter_map(|target| catalog.targets[*target].proxy.as_ref()).collect();
        let mut faults = count(landed.len() as u64, "fault");
        match proxies.len() {
            0 => {}
            1 => faults += " on 1 dependency",
            several => faults += &format!(" on {several} dependencies"),
        }
        if !parts.is_empty() {
            faults += &format!(", with {} of their routes and statements one by one", parts.len());
        }
        let largest =
            self.seen.iter().filter(|(set, outcome)| outcome.landed == **set).map(|(set, _)| set.len()).max();
        let together =
            largest.filter(|largest| *largest > 1).map(|largest| match self.combining.covered_up_to {
                None if self.is_finished => format!(
                    "every combination of the dependencies that the service can do without, with up to {largest} failing at once"
                ),
                _ => format!("some combinations, with up to {largest} faults in one trial"),
            });
        (!landed.is_empty()).then_some(faults).into_iter().chain(together).collect()
    }

    fn omitted(&self) -> Vec<String> {
        let catalog = self.catalog();
        let describe = |target: usize| catalog.targets[target].describe();
        let is_beyond = |target: usize| {
            let mut openings = self
                .openings
                .iter()
                .filter(|opening| opening.target == target && !opening.is_missed)
                .peekable();
            let first = catalog.targets[target].candidates.first();
            openings.peek().is_some()
                && openings.all(|opening| {
                    first.is_some_and(|first| self.is_too_deep(&super::with(&opening.context, *first)))
                })
        };
        let untouched = || (0..catalog.targets.len()).filter(|target| !self.has_landed_on(*target));
        let is_whole = |target: &usize| catalog.targets[*target].call.is_none();
        let too_deep = untouched().filter(is_whole).filter(|target| is_beyond(*target));
        let in_vain = untouched().filter(is_whole).filter(|target| self.is_called_only_in_vain(*target));
        let parts =
            untouched().filter(|target| !is_whole(target) && catalog.has_parts(*target) && self.is_finished);
        let has_missed = |candidate: &usize| {
            let mut tried = self.seen.iter().filter(|(set, _)| set.contains(candidate)).peekable();
            let is_told = catalog.way_of(*candidate) != Way::Written
                && !self.has_landed_on(catalog.candidates[*candidate].target);
            !is_told
                && tried.peek().is_some()
                && tried.all(|(_, outcome)| !outcome.landed.contains(candidate))
        };
        let missed = (0..catalog.candidates.len()).filter(has_missed);
        let brief = self
            .unsustained(true)
            .iter()
            .any(|each| self.seen.get(&each.set).is_some_and(|seen| seen.is_quick));
        let has_more = |depth: &usize| self.representatives().len() > *depth;
        [
            list(too_deep.map(describe)).map(|names| format!("faults on {names}, which are called only beyond the depth")),
            self.depth.filter(has_more).map(|depth| format!("more than {} at once, because of --depth", count(depth as u64, "fault"))),
            self.combining.covered_up_to.map(|size| format!("some sets of more than {size} faults, of which there are too many; --depth N covers all of up to N")),
            list(in_vain.map(describe)).map(|names| format!("faults on {names}, which only requests that fail anyway call")),
            list(parts.map(describe)).map(|names| format!("separate faults on {names}, which are seldom called or too many")),
            list(missed.map(|candidate| quote(&catalog.candidates[candidate].name))).map(|names| format!("{names}, which touched nothing")),
            (brief || self.is_cut_short())
                .then(|| "harm that takes longer to show, since some trials were kept short; the search runs them in full once every finding is fixed or accepted".to_owned()),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    fn gaps(&self) -> Vec<String> {
        let catalog = self.catalog();
        let silenced = self.silenced.iter().map(|(target, fault)| {
            format!(
                "no fault reached {} after {}, so its caller may have died",
                catalog.targets[*target].describe(),
                quote(&catalog.candidates[*fault].name)
            )
        });
        let was_tried = |target: usize| self.seen.keys().any(|set| catalog.targets_of(set).contains(&target));
        let untouched = (0..catalog.targets.len()).filter(|target| {
            catalog.targets[*target].call.is_none()
                && !catalog.is_written(*target)
                && !self.has_landed_on(*target)
                && !self.is_called_only_in_vain(*target)
                && self.is_finished
                && was_tried(*target)
        });
        let untouched = untouched.map(|target| {
            format!("{} is called, but no fault on it touched anything", catalog.targets[target].describe())
        });
        let crash = (self.has_untraced_crash
            || !self.restarts.is_empty()
                && self.failures.iter().all(|failure| failure.id.harm != Harm::Crash))
        .then(|| {
            "the services had to be restarted, and no single trial was found to be the cause".to_owned()
        });
        let too_many = self.combining.covered_up_to.filter(|size| *size < self.depth.unwrap_or(2));
        let too_many = too_many.map(|size| {
            format!("there are too many sets of more than {} to try", count(size as u64, "fault"))
        });
        silenced.chain(untouched).chain(crash).chain(too_many).collect()
    }
}
