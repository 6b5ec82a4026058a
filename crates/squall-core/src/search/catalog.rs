//! The faults that `explore` may try, and the calls that they act on. The catalog grows as trials show new calls.

use std::collections::BTreeSet;

use crate::words::quote;

/// Indexes into the catalog: of candidates, unless a name or a comment says that they are targets.
pub type Set = BTreeSet<usize>;

#[derive(Default)]
pub struct Catalog {
    pub targets: Vec<Target>,
    pub candidates: Vec<Candidate>,
}

/// What a fault acts on: a dependency, or one of its routes or statements. Each of a file's own faults has a target
/// to itself.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub proxy: Option<String>,
    /// The route or statement. `None` stands for all calls through the proxy.
    pub call: Option<String>,
    /// Whether its calls may change what the dependency stores.
    pub writes: bool,
    pub candidates: Vec<usize>,
}

/// One fault that `explore` may try, alone or together with others.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub name: String,
    pub target: usize,
    pub way: Way,
}

/// A way of failing. The bluntest come first, so that a small budget finds the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Way {
    /// A fault that the scenario's author wrote.
    Written,
    Down,
    Slow,
    Failing,
    LostResponse,
    /// One call fails, and the next ones work.
    Once,
    /// The same for a later call of a request that makes several, which a fault on all of them never gets to.
    Later,
    /// The dependency's containers or pods answer nobody.
    Paused,
    Killed,
}

impl Way {
    /// Whether it acts on the dependency itself, and not on the calls to it.
    pub fn stops_the_server(self) -> bool {
        matches!(self, Self::Paused | Self::Killed)
    }

    pub fn is_transient(self) -> bool {
        matches!(self, Self::Once | Self::Later)
    }
}

impl Target {
    /// Such as "`payments`", or "`POST /charge` of `payments`".
    pub fn describe(&self) -> String {
        let proxy = quote(self.proxy.as_deref().unwrap_or_default());
        self.call.as_ref().map_or_else(|| proxy.clone(), |call| format!("{} of {proxy}", quote(call)))
    }
}

impl Catalog {
    /// Adds a target with a candidate for each name, and returns the target's index.
    pub fn add(&mut self, target: Target, faults: impl IntoIterator<Item = (String, Way)>) -> usize {
        let (index, first) = (self.targets.len(), self.candidates.len());
        self.candidates.extend(faults.into_iter().map(|(name, way)| Candidate { name, target: index, way }));
        self.targets.push(Target { candidates: (first..self.candidates.len()).collect(), ..target });
        index
    }

    pub fn target_of(&self, candidate: usize) -> &Target {
        &self.targets[self.candidates[candidate].target]
    }

    pub fn way_of(&self, candidate: usize) -> Way {
        self.candidates[candidate].way
    }

    /// The target's candidate for this way of failing.
    pub fn candidate(&self, target: usize, way: Way) -> Option<usize> {
        self.targets[target].candidates.iter().copied().find(|candidate| self.way_of(*candidate) == way)
    }

    pub fn is_transient(&self, set: &Set) -> bool {
        set.iter().any(|member| self.way_of(*member).is_transient())
    }

    pub fn is_written(&self, target: usize) -> bool {
        self.candidate(target, Way::Written).is_some()
    }

    pub fn targets_of(&self, set: &Set) -> Set {
        set.iter().map(|member| self.candidates[*member].target).collect()
    }

    pub fn names_of(&self, set: &Set) -> Vec<String> {
        set.iter().map(|member| self.candidates[*member].name.clone()).collect()
    }

    /// What a set acts on, by name: the proxies of generated faults, and written faults themselves.
    pub fn places_of(&self, set: &Set) -> BTreeSet<&str> {
        let place = |member: &usize| match (&self.candidates[*member], &self.target_of(*member).proxy) {
            (Candidate { way, .. }, Some(proxy)) if *way != Way::Written => proxy.as_str(),
            (written, _) => written.name.as_str(),
        };
        set.iter().map(place).collect()
    }

    /// Whether the target's proxy has had several routes or statements. A single one is no different from the whole.
    pub fn has_parts(&self, target: usize) -> bool {
        let proxy = &self.targets[target].proxy;
        self.targets.iter().filter(|other| other.proxy == *proxy && other.call.is_some()).count() > 1
    }

    /// Whether a fault on one target also touches the calls of the other.
    pub fn overlap(&self, one: usize, other: usize) -> bool {
        let (first, second) = (&self.targets[one], &self.targets[other]);
        one == other
            || (first.proxy == second.proxy
                && (first.call.is_none() || second.call.is_none())
                && !self.is_written(one))
    }
}
