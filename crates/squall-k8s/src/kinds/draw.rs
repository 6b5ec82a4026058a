//! Which of a selector's Ready pods are struck.

use std::fmt;
use std::str::FromStr;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use squall_core::diagnostic::Invalid;
use squall_core::fault::FaultError;
use squall_core::pods::PodSelector;
use squall_core::units::Percent;
use squall_core::words::{count, quote};

use super::aftermath::Group;
use super::listed;
use crate::cluster::Cluster;
use crate::pods::{Pod, select};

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

/// The candidates, and how many of them to take. A plan has no seed, so the draw is made at the start.
pub(crate) struct Draw {
    selector: PodSelector,
    ready: usize,
    candidates: Vec<Pod>,
    take: usize,
}

impl Draw {
    /// At least `floor` Ready pods are left out.
    pub(super) async fn among(
        cluster: &Cluster,
        selector: &PodSelector,
        wanted: Count,
        floor: usize,
    ) -> Result<Self, FaultError> {
        let mut candidates = select(cluster, selector).await?;
        candidates.retain(|pod| pod.is_ready);
        let ready = candidates.len();
        candidates.retain(|pod| !pod.is_own());
        if candidates.is_empty() {
            return Err(FaultError::NoMatch(format!("no Ready pod matches {selector}")));
        }
        match wanted.of(ready).min(ready.saturating_sub(floor)).min(candidates.len()) {
            0 => Err(FaultError::NoMatch(format!(
                "{selector} has {} Ready, and `minAvailable` is {floor}",
                count(ready as u64, "pod")
            ))),
            take => Ok(Self { selector: selector.clone(), ready, candidates, take }),
        }
    }

    pub(super) fn candidates(&self) -> &[Pod] {
        &self.candidates
    }

    pub(super) fn describe(&self) -> String {
        let names = listed(self.candidates.iter().map(|pod| pod.name.as_str()));
        format!(
            "{} of {} ({names}) of {}",
            self.take,
            count(self.candidates.len() as u64, "Ready pod"),
            self.selector
        )
    }

    /// The pods, and what must be Ready again afterwards.
    pub(super) async fn make(
        mut self,
        cluster: &Cluster,
        seed: u64,
    ) -> Result<(Vec<Pod>, Vec<Group>), FaultError> {
        self.candidates.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
        self.candidates.truncate(self.take);
        // The replacement of a pod that was chosen by name may have another.
        let groups = match self.selector.pod {
            Some(_) => Group::around(cluster, &self.candidates).await?,
            None => vec![Group::selected(self.selector, self.ready)],
        };
        Ok((self.candidates, groups))
    }
}
