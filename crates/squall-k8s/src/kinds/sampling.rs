//! Chooses which of a selector's Ready pods a fault acts on.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use squall_core::Cause;
use squall_core::Error;
pub(super) use squall_core::pods::PodCount as Count;
use squall_core::pods::PodSelector;
use squall_core::units::Percent;
use squall_core::words::count;

use super::health::WorkloadHealth;
use crate::cluster::Cluster;
use crate::names::listed;
use crate::permissions::{Permission, require, require_to_select};
use crate::pod::PodSummary;
use crate::selection::select_ready;

/// A fault's rules for choosing its pods.
pub(super) struct Sampling<'a> {
    pub(super) selector: &'a PodSelector,
    pub(super) count: Count,
    /// How many of the selector's Ready pods must be left out.
    pub(super) min_available: Option<u32>,
    /// Whether the fault removes the pods, in which case one that nothing would replace is lost.
    pub(super) removes: bool,
    /// The verbs and resources that it takes to act on a pod.
    pub(super) permissions: &'a [(&'static str, &'static str)],
}

/// The candidates, and how many of them to take. A plan has no seed, so the pods are picked when the fault starts.
pub(crate) struct Candidates {
    description: String,
    pods: Vec<PodSummary>,
    workloads: Vec<WorkloadHealth>,
    take: usize,
}

impl Sampling<'_> {
    pub(super) async fn candidates(&self, cluster: &Cluster) -> Result<Candidates, Error> {
        let selector = self.selector;
        require_to_select(cluster, selector, self.permissions).await?;
        let mut candidates = select_ready(cluster, selector).await?;
        let ready = candidates.len();
        let must_remain = self.min_available.unwrap_or(0) as usize;
        candidates.retain(|pod| !pod.is_own());
        if candidates.is_empty() {
            return Err(Error::no_match(format!("no Ready pod matches {selector}")).because(Cause::NoSuchPod));
        }
        if ready <= must_remain {
            let ready = count(ready as u64, "pod");
            return Err(Error::no_match(format!(
                "{selector} has {ready} Ready, and `minAvailable` is {must_remain}"
            )));
        }
        let mut spared: Vec<String> = self.exclude_unowned(&mut candidates)?.into_iter().collect();
        let workloads = WorkloadHealth::of_owners(cluster, &candidates).await?;
        spared.extend(self.exclude_degraded(&mut candidates, &workloads)?);
        require(cluster, &Permission::on_pods(&candidates, self.permissions)).await?;
        let take = self.count.of(candidates.len()).min(ready - must_remain).min(candidates.len());
        let description = format!(
            "{take} of {} ({}) of {selector}{}",
            count(candidates.len() as u64, "Ready pod"),
            listed(candidates.iter().map(|pod| pod.name.as_str())),
            if spared.is_empty() { String::new() } else { format!(" (left out: {})", spared.join("; ")) }
        );
        tracing::debug!(ready, take, left_out = ?spared, "found the candidates for a fault");
        Ok(Candidates { description, pods: candidates, workloads, take })
    }

    /// Leaves out the pods that have no controller and that `pod` does not name. Returns the reasons.
    fn exclude_unowned(&self, candidates: &mut Vec<PodSummary>) -> Result<Option<String>, Error> {
        let terms = self.selector.terms();
        let is_named = |pod: &PodSummary| {
            terms.iter().any(|term| {
                term.namespace.as_str() == pod.namespace
                    && term.pod.as_ref().is_some_and(|name| name.as_str() == pod.name)
            })
        };
        let bare: Vec<PodSummary> =
            candidates.extract_if(.., |pod| self.removes && pod.owner.is_none() && !is_named(pod)).collect();
        let why = format!("no controller would replace {}", listed(bare.iter().map(|pod| pod.name.as_str())));
        if candidates.is_empty() {
            return Err(Error::unsafe_now(why).with_help("to remove such a pod for good, name it with `pod`"));
        }
        Ok((!bare.is_empty()).then_some(why))
    }

    /// Leaves out the pods of workloads that are short of pods, unless the fault says how far to go. Says why.
    fn exclude_degraded(
        &self,
        candidates: &mut Vec<PodSummary>,
        workloads: &[WorkloadHealth],
    ) -> Result<Vec<String>, Error> {
        if self.min_available.is_some() || matches!(self.count, Count::Share(Percent::ALL)) {
            return Ok(Vec::new());
        }
        let (weak, reasons): (Vec<&WorkloadHealth>, Vec<String>) =
            workloads.iter().filter_map(|health| Some((health, health.why_degraded()?))).unzip();
        candidates.retain(|pod| !weak.iter().any(|health| health.owns(pod)));
        if candidates.is_empty() {
            let help = "wait until it is whole, or say how far to go with `minAvailable` or `count: all`";
            return Err(Error::unsafe_now(reasons.join("; ")).with_help(help));
        }
        Ok(reasons)
    }
}

impl Candidates {
    pub(super) fn pods(&self) -> &[PodSummary] {
        &self.pods
    }

    /// How many of the pods are to be taken.
    pub(super) fn take(&self) -> usize {
        self.take
    }

    pub(super) fn describe(&self) -> String {
        self.description.clone()
    }

    /// Picks the pods. It also returns the health of every candidate's workload.
    pub(super) fn pick(mut self, seed: u64) -> (Vec<PodSummary>, Vec<WorkloadHealth>) {
        self.pods.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
        self.pods.truncate(self.take);
        (self.pods, self.workloads)
    }
}
