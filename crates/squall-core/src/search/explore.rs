//! The search for the smallest sets of faults that break a system. A set is a sorted list of candidate indexes.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::NextTrial;
use super::tally::Tally;
use crate::result::Verdict;

pub const MOST_COMBINATIONS: usize = 20_000;

/// One fault that `explore` may try, alone or together with others.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub proxy: Option<usize>,
    /// For a candidate that Squall generated, the index of its failure mode. Such a candidate affects every call
    /// through its proxy.
    pub way: Option<usize>,
}

/// How much the system depends on the dependency behind one proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    /// Faults on this dependency alone break the system.
    Hard,
    /// The dependency is called, but the system can do without it.
    Soft,
    /// No fault on this dependency ever affected any traffic.
    Unused,
    /// The trials do not show how much the system needs this dependency.
    Unknown,
}

/// A group of minimal fault sets that all break the system through the same proxies.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub sets: Vec<Vec<usize>>,
    /// Whether the first set has broken the system twice.
    pub is_confirmed: bool,
}

#[derive(Default)]
struct Seen {
    tally: Tally,
    landed: BTreeSet<usize>,
}

/// The strategy of `explore`, which chooses the next set of faults from the trials so far.
pub struct Explorer {
    candidates: Vec<Candidate>,
    /// Every set of candidates, in the order in which to try them.
    combinations: Vec<Vec<usize>>,
    depth: usize,
    seen: BTreeMap<Vec<usize>, Seen>,
}

fn is_within<T: PartialEq>(part: &[T], whole: &[T]) -> bool {
    part.iter().all(|member| whole.contains(member))
}

fn without(set: &[usize], member: usize) -> Vec<usize> {
    set.iter().copied().filter(|other| *other != member).collect()
}

impl Explorer {
    /// Plans a search over sets of up to `depth` candidates. `None` if there are more than `MOST_COMBINATIONS` sets.
    pub fn new(candidates: Vec<Candidate>, depth: usize) -> Option<Self> {
        let mut combinations = Vec::new();
        let mut level = vec![Vec::new()];
        for _ in 0..depth.min(candidates.len()) {
            let mut larger: Vec<Vec<usize>> = Vec::new();
            for set in &level {
                // A set has at most one generated failure mode for each proxy.
                let fits = |new: &usize| {
                    candidates[*new].way.is_none()
                        || set.iter().all(|old: &usize| candidates[*old].proxy != candidates[*new].proxy)
                };
                let later = set.last().map_or(0, |last| last + 1)..candidates.len();
                larger.extend(later.filter(fits).map(|new| [set.as_slice(), &[new]].concat()));
                if combinations.len() + larger.len() > MOST_COMBINATIONS {
                    return None;
                }
            }
            // The bluntest failure modes come first, across all proxies, so that a small budget finds the most.
            larger.sort_by_key(|set| {
                let ways: Vec<_> = set.iter().map(|member| candidates[*member].way).collect();
                (ways.iter().any(|way| *way != ways[0]), ways)
            });
            combinations.extend(larger.clone());
            level = larger;
        }
        Some(Self { candidates, combinations, depth, seen: BTreeMap::new() })
    }

    /// Goes on with `candidates`, which must begin with the present ones. Returns false, and changes nothing, if
    /// there would be too many sets.
    pub fn widen(&mut self, candidates: Vec<Candidate>) -> bool {
        let Some(wider) = Self::new(candidates, self.depth) else { return false };
        *self = Self { seen: std::mem::take(&mut self.seen), ..wider };
        true
    }

    /// Whether the set has broken the system twice.
    pub fn is_confirmed(&self, set: &[usize]) -> bool {
        self.seen.get(set).is_some_and(|seen| seen.tally.broke >= 2)
    }

    /// Records a trial of `set`, in which the faults in `landed` took effect. A violation counts only if at least one
    /// took effect, and a hold only if all did.
    pub fn note(&mut self, set: &[usize], verdict: Verdict, landed: &[usize]) {
        let seen = self.seen.entry(set.to_vec()).or_default();
        seen.tally.add(match verdict {
            Verdict::Violated if landed.is_empty() => Verdict::Inconclusive,
            Verdict::Held if landed.len() < set.len() => Verdict::Inconclusive,
            verdict => verdict,
        });
        seen.landed.extend(landed);
    }

    fn breaking(&self) -> Vec<&[usize]> {
        let broken = self.seen.iter().filter(|(_, seen)| seen.tally.verdict() == Verdict::Violated);
        broken.map(|(set, _)| set.as_slice()).collect()
    }

    fn smallest(&self) -> Vec<&[usize]> {
        let all = self.breaking();
        let is_smallest =
            |set: &&[usize]| !all.iter().any(|other| other.len() < set.len() && is_within(other, set));
        all.iter().copied().filter(is_smallest).collect()
    }

    /// What a set acts on: proxies, and candidates that have none.
    fn places(&self, set: &[usize]) -> Vec<Result<usize, usize>> {
        let places: BTreeSet<_> =
            set.iter().map(|member| self.candidates[*member].proxy.ok_or(*member)).collect();
        places.into_iter().collect()
    }

    /// Whether a trial has shown that no traffic reaches `member` while the faults in `rest` are active.
    fn is_idle(&self, member: usize, rest: &[usize]) -> bool {
        let own = self.candidates[member];
        let is_alike = |other: &usize| {
            *other == member || (own.way.is_some() && self.candidates[*other].proxy == own.proxy)
        };
        let mut tried = (0..self.candidates.len()).filter(is_alike).filter_map(|alike| {
            let mut set = [rest, &[alike]].concat();
            set.sort_unstable();
            Some(self.seen.get(&set)?.landed.contains(&alike))
        });
        tried.next().is_some_and(|has_landed| !has_landed && !tried.any(|has_landed| has_landed))
    }

    /// The combinations that have not been tried, and could still show something new.
    pub fn untried(&self) -> impl Iterator<Item = &Vec<usize>> {
        let failures: Vec<_> = self.smallest().into_iter().map(|set| (set, self.places(set))).collect();
        self.combinations.iter().filter(move |set| {
            let is_ours = set.len() > 1 && self.candidates[set[0]].way.is_some();
            // A dependency that nothing has called yet may be the fallback for another way of failing.
            let has_fallback = set.iter().any(|member| self.is_idle(*member, &[]));
            let is_known = |(failure, places): &(&[usize], Vec<_>)| {
                let is_alike =
                    *places == self.places(set) || (!has_fallback && is_within(places, &self.places(set)));
                is_within(failure, set) || (is_ours && is_alike)
            };
            !self.seen.contains_key(*set)
                && !failures.iter().any(is_known)
                // A fault that sees no traffic alone stays a candidate: a fallback is called only once something else
                // fails.
                && !set.iter().all(|member| self.is_idle(*member, &[]))
                && !set.iter().any(|member| self.is_idle(*member, &without(set, *member)))
        })
    }

    pub fn next(&self) -> Option<NextTrial<Vec<usize>>> {
        let needs_repeat = |(set, seen): &(&Vec<usize>, &Seen)| match seen.tally.broke {
            0 => seen.tally.is_open() && seen.landed.len() == set.len(),
            _ => seen.tally.is_open() || seen.tally.lacks_confirmation(),
        };
        if let Some((set, _)) = self.seen.iter().find(needs_repeat) {
            return Some(NextTrial { what: set.clone(), is_confirmation: true });
        }
        let smallest = self.smallest();
        let mut smaller = smallest.iter().flat_map(|set| set.iter().map(|member| without(set, *member)));
        let shrunk = smaller.find(|set| !set.is_empty() && !self.seen.contains_key(set));
        let what = shrunk.or_else(|| self.untried().next().cloned())?;
        Some(NextTrial { what, is_confirmation: false })
    }

    pub fn failures(&self) -> Vec<Failure> {
        let is_confirmed = |set: &[usize]| self.is_confirmed(set);
        let mut smallest = self.smallest();
        let mut failures = Vec::<Failure>::new();
        smallest.sort_by_key(|set| (set.len(), !is_confirmed(set)));
        for set in smallest {
            match failures.iter_mut().find(|failure| self.places(&failure.sets[0]) == self.places(set)) {
                Some(failure) => failure.sets.push(set.to_vec()),
                None => failures.push(Failure { sets: vec![set.to_vec()], is_confirmed: is_confirmed(set) }),
            }
        }
        failures
    }

    /// The sets that broke the system in some trials but not in a majority, or gave no verdict although all their
    /// faults took effect.
    pub fn unsettled(&self) -> impl Iterator<Item = &Vec<usize>> {
        let is_unsettled = |set: &[usize], seen: &Seen| {
            seen.tally.verdict() == Verdict::Inconclusive
                && (seen.tally.broke > 0 || seen.landed.len() == set.len())
        };
        self.seen.iter().filter(move |(set, seen)| is_unsettled(set, seen)).map(|(set, _)| set)
    }

    pub fn grade(&self, proxy: usize) -> Grade {
        let is_own = |member: &usize| self.candidates[*member].proxy == Some(proxy);
        let is_alone = |set: &[usize]| set.iter().all(is_own);
        let has_landed = self.seen.values().any(|seen| seen.landed.iter().any(is_own));
        if self.breaking().into_iter().any(is_alone) {
            Grade::Hard
        } else if has_landed && !self.untried().chain(self.unsettled()).any(|set| is_alone(set)) {
            Grade::Soft
        } else if has_landed
            || !self.seen.keys().any(|set| is_alone(set))
            || self.untried().any(|set| set.iter().any(is_own))
        {
            Grade::Unknown
        } else {
            Grade::Unused
        }
    }
}
