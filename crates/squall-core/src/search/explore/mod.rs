//! The search for the smallest sets of faults that harm a system.
//!
//! | Step | What it tries |
//! |---|---|
//! | `follow` | Each way of failing on each call that is made, and then on the calls that those faults bring into view |
//! | `combine` | All that was tolerated at once, for dependencies that stand in for each other without a new call |
//! | `sustain` | What was tolerated for a few requests, and what is accepted, for as long as an ordinary run lasts |
//! | `crash` | The recent trials again, if a service died some time after its fault |
//!
//! Whatever breaks the system goes to `prove`, which makes the set as small as it can be and confirms it.

mod combine;
mod coverage;
mod crash;
mod follow;
mod prove;
mod sustain;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

pub use self::coverage::{Coverage, Grade};
use self::follow::{Opening, Pending};
use super::{Catalog, FindingId, Harm, Lab, Manner, Outcome, Request, Set};
use crate::result::Verdict;

/// Without `--depth`, a set has at most this many faults outside proxies, since nothing tells what those reach.
const MOST_UNFOLLOWED: usize = 2;

/// The targets that are called with no fault.
#[derive(Default)]
pub struct Start {
    /// Those that every request calls.
    pub steady: Set,
    /// Those that are called now and then, or in the background.
    pub occasional: Set,
}

/// Smallest sets of faults that do the same harm through the same proxies.
#[derive(Clone, Debug)]
pub struct Failure {
    pub id: FindingId,
    pub sets: Vec<Set>,
    /// The trial that shows the harm of the first set best.
    pub trial: usize,
    /// Whether an ordinary run has shown the harm of the first set again.
    pub is_confirmed: bool,
}

/// A set that the system tolerated: one candidate, and the faults under which its target is called.
#[derive(Clone)]
struct Tolerated {
    opening: usize,
    candidate: usize,
    set: Set,
}

/// The strategy of `explore`. If its lab stops it, it still tells all that it has learnt.
pub struct Explorer<L> {
    pub lab: L,
    depth: Option<usize>,
    /// The outcome that counts for each set that was tried. The empty set stands for the system with no fault.
    seen: BTreeMap<Set, Outcome>,
    failures: Vec<Failure>,
    /// The sets that are known to break the system.
    cuts: Vec<Set>,
    /// The sets that gave no verdict to rely on.
    unsettled: BTreeSet<Set>,
    /// The sets that fail a quick trial although the hypotheses tolerate them.
    misleading: Vec<Set>,
    /// The harms on the wire, each with its fault, that an ordinary run did not show.
    refuted: BTreeSet<(Harm, usize)>,
    /// The broken sets that were tried again in case a circuit breaker was open.
    rechecked: BTreeSet<Set>,

    openings: Vec<Opening>,
    pending: BTreeSet<Pending>,
    /// The sets that held, and those of them whose calls have yet to be looked at.
    held: BTreeSet<Set>,
    unscanned: VecDeque<Set>,
    tolerated: Vec<Tolerated>,
    /// The time that each tolerated candidate adds to a request.
    waits: BTreeMap<usize, Duration>,
    /// The targets that a request may or may not call, so that a trial must wait for its fault to land.
    occasional: Set,
    /// The targets that were called by a request that failed, each with the faults that it failed under.
    called_in_vain: BTreeMap<usize, Set>,
    /// The targets that got no more calls, each with the last fault that had landed on it.
    silenced: BTreeMap<usize, usize>,

    combining: combine::State,
    sustaining: sustain::State,
    /// For each restart that no finding explains yet, the sets that may have caused it.
    restarts: Vec<Vec<Set>>,
    has_untraced_crash: bool,
    is_finished: bool,
}

impl<L: Lab> Explorer<L> {
    /// `depth` is the most faults that a set may have.
    pub fn new(lab: L, depth: Option<usize>) -> Self {
        Self {
            lab,
            depth,
            seen: BTreeMap::new(),
            failures: Vec::new(),
            cuts: Vec::new(),
            unsettled: BTreeSet::new(),
            misleading: Vec::new(),
            refuted: BTreeSet::new(),
            rechecked: BTreeSet::new(),
            openings: Vec::new(),
            pending: BTreeSet::new(),
            held: BTreeSet::new(),
            unscanned: VecDeque::new(),
            tolerated: Vec::new(),
            waits: BTreeMap::new(),
            occasional: Set::new(),
            called_in_vain: BTreeMap::new(),
            silenced: BTreeMap::new(),
            combining: combine::State::default(),
            sustaining: sustain::State::default(),
            restarts: Vec::new(),
            has_untraced_crash: false,
            is_finished: false,
        }
    }

    /// Runs trials until none is left that could show something new.
    pub async fn search(&mut self, Start { steady, occasional }: Start) -> Result<(), L::Stop> {
        let called = &steady | &occasional;
        called.iter().for_each(|target| self.open(Set::new(), *target));
        self.occasional = occasional;
        let clean = Outcome {
            trial: 0,
            is_quick: false,
            verdict: Verdict::Held,
            signs: Vec::new(),
            landed: Set::new(),
            called,
            wait: Duration::ZERO,
            needs_ordinary_run: false,
            suspects: Vec::new(),
        };
        self.seen.insert(Set::new(), clean);
        // Each step says whether it did something, which may have given work to an earlier one.
        while self.trace_crash().await?
            || self.follow().await?
            || self.add_up_timeouts().await?
            || self.vary_causes().await?
            || self.combine().await?
            || self.look_for_other_causes().await?
            || self.sustain().await?
            || self.sustain_accepted().await?
            || self.watch().await?
        {}
        self.is_finished = true;
        Ok(())
    }

    /// The findings, the worst first. A set is left out if a part of it does the same harm.
    pub fn failures(&self) -> Vec<Failure> {
        let catalog = self.catalog();
        // A fault on a whole dependency stands for the same way of failing on each of its routes.
        let has = |set: &Set, member: &usize| {
            let own = &catalog.candidates[*member];
            let mut others = set.iter().map(|other| &catalog.candidates[*other]);
            let is_whole = catalog.target_of(*member).call.is_none();
            set.contains(member)
                || (is_whole
                    && others.any(|other| other.way == own.way && catalog.overlap(own.target, other.target)))
        };
        let is_smallest = |failure: &&Failure| {
            let (id, own) = (&failure.id, &failure.sets[0]);
            let mut others = self
                .failures
                .iter()
                .filter(|other| (other.id.harm, &other.id.call) == (id.harm, &id.call) && other.id != *id);
            !others.any(|other| {
                other
                    .sets
                    .iter()
                    .any(|set| set.len() < own.len() && set.iter().all(|member| has(own, member)))
            })
        };
        let mut failures: Vec<Failure> = self.failures.iter().filter(is_smallest).cloned().collect();
        failures.sort_by_key(|failure| (failure.id.harm, failure.sets[0].len()));
        failures
    }

    fn catalog(&self) -> &Catalog {
        self.lab.catalog()
    }

    /// Whether the search would pass if it ended now. Only then are the slowest checks worth their time.
    fn is_passing(&self) -> bool {
        self.failures().iter().all(|failure| self.lab.accepts(&failure.id))
    }

    fn request<'a>(&self, set: &'a Set, manner: Manner) -> Request<'a> {
        let has_failed = self.failures().iter().any(|each| each.is_confirmed && !self.lab.accepts(&each.id));
        Request { set, manner, pending: self.pending.len(), has_failed }
    }

    /// Runs a trial, and notes a restart for `trace_crash`.
    async fn run(&mut self, set: &Set, manner: Manner) -> Result<Outcome, L::Stop> {
        let outcome = self.lab.run(self.request(set, manner)).await?;
        self.restarts.extend(Some(outcome.suspects.clone()).filter(|suspects| !suspects.is_empty()));
        Ok(outcome)
    }

    fn quick_manner(&self, set: &Set) -> Manner {
        Manner::Quick { awaits_landing: !self.catalog().targets_of(set).is_disjoint(&self.occasional) }
    }

    /// Whether the set contains one that breaks the system, or that might.
    fn is_ruled_out(&self, set: &Set) -> bool {
        self.cuts.iter().chain(&self.unsettled).any(|known| known.is_subset(set))
    }

    fn is_too_deep(&self, set: &Set) -> bool {
        let unfollowed = set.iter().filter(|member| self.catalog().target_of(**member).proxy.is_none());
        self.depth.map_or_else(|| unfollowed.count() > MOST_UNFOLLOWED, |depth| set.len() > depth)
    }

    /// Whether the faults may be tried together, as far as is known.
    fn allows(&self, set: &Set) -> bool {
        let catalog = self.catalog();
        let targets: Vec<usize> = set.iter().map(|member| catalog.candidates[*member].target).collect();
        let overlaps =
            |place: usize| targets[..place].iter().any(|other| catalog.overlap(*other, targets[place]));
        !self.is_too_deep(set) && !self.is_ruled_out(set) && !(0..targets.len()).any(overlaps)
    }

    /// The time that the faults are known to add to a request, if it meets one after the other.
    fn wait_under(&self, set: &Set) -> Duration {
        set.iter().filter_map(|member| self.waits.get(member)).sum()
    }

    /// Whether a request is sure to be in time under all these faults, so that their waits alone break nothing.
    fn leaves_time(&self, set: &Set) -> bool {
        self.wait_under(set) <= self.lab.patience().mul_f64(0.6)
    }

    /// The first lasting way of failing that was tolerated at each opening. A route is left out if its whole
    /// dependency can be done without.
    fn representatives(&self) -> Vec<Tolerated> {
        let catalog = self.catalog();
        let mut openings = Set::new();
        let lasting = self.tolerated.iter().filter(|each| !catalog.way_of(each.candidate).is_transient());
        let first: Vec<&Tolerated> =
            lasting.filter(|each| !self.is_ruled_out(&each.set) && openings.insert(each.opening)).collect();
        let is_within_a_whole = |each: &Tolerated| {
            let own = catalog.target_of(each.candidate);
            let mut others = first.iter().map(|other| catalog.target_of(other.candidate));
            own.call.is_some() && others.any(|other| other.call.is_none() && other.proxy == own.proxy)
        };
        first.iter().copied().filter(|each| !is_within_a_whole(each)).cloned().collect()
    }
}

fn with(set: &Set, member: usize) -> Set {
    set.iter().copied().chain([member]).collect()
}
