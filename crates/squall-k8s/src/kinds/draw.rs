//! Which of a selector's Ready pods are struck.

use std::fmt;
use std::str::FromStr;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use squall_core::Error;
use squall_core::diagnostic::Invalid;
use squall_core::pods::PodSelector;
use squall_core::units::Percent;
use squall_core::words::{count, quote};

use super::group::Group;
use crate::cluster::Cluster;
use crate::names::listed;
use crate::pods::{Pod, rights_in, rights_on, rights_to_select, select};
use crate::rights::{require, require_to_look};

#[derive(Clone, Copy)]
pub(super) enum Count {
    Number(usize),
    Share(Percent),
}

squall_core::parsed_from_text!(Count, { "type": ["integer", "string"], "x-value": "number, percent or all" });

impl Default for Count {
    fn default() -> Self {
        Self::Number(1)
    }
}

impl FromStr for Count {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let count = match text.trim() {
            all if all.eq_ignore_ascii_case("all") => Some(Self::Share(Percent::ALL)),
            share if share.ends_with('%') => share.parse().ok().map(Self::Share),
            number => number.parse().ok().map(Self::Number),
        };
        count.filter(|count| count.size() > 0.0).ok_or_else(|| {
            let help = "write a number from 1, a percentage such as `50%`, or `all`";
            Invalid::new(format!("{} is not a count", quote(text)), help)
        })
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Number(number) => count(number as u64, "pod").fmt(f),
            Self::Share(share) if share == Percent::ALL => "all pods".fmt(f),
            Self::Share(share) => write!(f, "{share} of the pods"),
        }
    }
}

impl Count {
    pub(super) fn size(self) -> f64 {
        match self {
            Self::Number(number) => number as f64,
            Self::Share(share) => share.0,
        }
    }

    /// A share is rounded down, but never to none.
    fn of(self, pods: usize) -> usize {
        match self {
            Self::Number(number) => number,
            Self::Share(share) => ((pods as f64 * share.0 / 100.0) as usize).max(1),
        }
    }
}

/// What a draw is asked for.
pub(super) struct Request<'a> {
    pub(super) selector: &'a PodSelector,
    pub(super) count: Count,
    /// How many of the selector's Ready pods must be left out.
    pub(super) min_available: Option<u32>,
    /// The pods are taken away, so one that nothing would replace is lost.
    pub(super) removes: bool,
    /// The verbs and resources that it takes to strike a pod.
    pub(super) rights: &'a [(&'static str, &'static str)],
}

/// The candidates, and how many of them to take. A plan has no seed, so the draw is made at the start.
pub(crate) struct Draw {
    description: String,
    candidates: Vec<Pod>,
    groups: Vec<Group>,
    take: usize,
}

impl Request<'_> {
    pub(super) async fn draw(&self, cluster: &Cluster) -> Result<Draw, Error> {
        let selector = self.selector;
        require_to_look(cluster, &rights_to_select(selector), &rights_in(selector, self.rights)).await?;
        let mut candidates = select(cluster, selector).await?;
        candidates.retain(|pod| pod.is_ready);
        let ready = candidates.len();
        let floor = self.min_available.unwrap_or(0) as usize;
        candidates.retain(|pod| !pod.is_own());
        if candidates.is_empty() {
            return Err(Error::no_match(format!("no Ready pod matches {selector}")));
        }
        if ready <= floor {
            let ready = count(ready as u64, "pod");
            return Err(Error::no_match(format!(
                "{selector} has {ready} Ready, and `minAvailable` is {floor}"
            )));
        }
        let mut spared: Vec<String> = self.spare_the_irreplaceable(&mut candidates)?.into_iter().collect();
        let groups = Group::around(cluster, &candidates).await?;
        spared.extend(self.spare_the_weak(&mut candidates, &groups)?);
        require(cluster, &rights_on(&candidates, self.rights)).await?;
        let take = self.count.of(candidates.len()).min(ready - floor).min(candidates.len());
        let description = format!(
            "{take} of {} ({}) of {selector}{}",
            count(candidates.len() as u64, "Ready pod"),
            listed(candidates.iter().map(|pod| pod.name.as_str())),
            if spared.is_empty() { String::new() } else { format!(" (left out: {})", spared.join("; ")) }
        );
        Ok(Draw { description, candidates, groups, take })
    }

    /// Leaves out the pods that have no controller and that `pod` does not name. Says which.
    fn spare_the_irreplaceable(&self, candidates: &mut Vec<Pod>) -> Result<Option<String>, Error> {
        let terms = self.selector.terms();
        let is_named = |pod: &Pod| {
            terms.iter().any(|term| {
                term.namespace.as_str() == pod.namespace
                    && term.pod.as_ref().is_some_and(|name| name.as_str() == pod.name)
            })
        };
        let bare: Vec<Pod> =
            candidates.extract_if(.., |pod| self.removes && pod.owner.is_none() && !is_named(pod)).collect();
        let why = format!("no controller would replace {}", listed(bare.iter().map(|pod| pod.name.as_str())));
        if candidates.is_empty() {
            return Err(Error::unsafe_now(format!(
                "{why}\nhelp: to remove such a pod for good, name it with `pod`"
            )));
        }
        Ok((!bare.is_empty()).then_some(why))
    }

    /// Leaves out the pods of workloads that are short of pods, unless the request says how far to go. Says which.
    fn spare_the_weak(&self, candidates: &mut Vec<Pod>, groups: &[Group]) -> Result<Vec<String>, Error> {
        if self.min_available.is_some() || matches!(self.count, Count::Share(Percent::ALL)) {
            return Ok(Vec::new());
        }
        let (weak, reasons): (Vec<&Group>, Vec<String>) =
            groups.iter().filter_map(|group| Some((group, group.weakness()?))).unzip();
        candidates.retain(|pod| !weak.iter().any(|group| group.owns(pod)));
        if candidates.is_empty() {
            let help = "wait until it is whole, or say how far to go with `minAvailable` or `count: all`";
            return Err(Error::unsafe_now(format!("{}\nhelp: {help}", reasons.join("; "))));
        }
        Ok(reasons)
    }
}

impl Draw {
    pub(super) fn candidates(&self) -> &[Pod] {
        &self.candidates
    }

    pub(super) fn describe(&self) -> String {
        self.description.clone()
    }

    /// The pods, and the groups of all the candidates.
    pub(super) fn make(mut self, seed: u64) -> (Vec<Pod>, Vec<Group>) {
        self.candidates.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
        self.candidates.truncate(self.take);
        (self.candidates, self.groups)
    }
}
