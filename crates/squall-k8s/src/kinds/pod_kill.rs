//! `k8s.pod-kill`: pods that are taken away.

use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Effect, Impact, Kind, Plan, Requirement, Reversal, Site, Surface,
};
use squall_core::pods::PodSelector;
use squall_core::units::Dur;
use squall_core::{Error, ErrorKind, failed};
use tokio::time::Instant;

use super::monitor::{Monitor, RecoveryMode};
use super::removal::{Removal, Strategy, losses};
use super::repeated_kill::{RepeatedKill, rounds_in};
use super::sampling::{Candidates, Count, Sampling};
use super::{plan_in, ready_limit};
use crate::access::{CLUSTER, cluster_of};
use crate::cluster::Cluster;
use crate::pod::PodSummary;

/// Each round lists pods and asks for permissions, which the API server should not have to answer more often.
const SHORTEST_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PodKill {
    #[serde(rename = "..selector")]
    #[schemars(flatten)]
    selector: PodSelector,
    /// How many of the Ready pods, drawn at random. Default: 1.
    count: Option<Count>,
    /// Draw and remove pods again at this interval, for as long as the fault lasts. Default: only once.
    every: Option<Dur>,
    /// How many of the Ready pods must remain. Without it or `count: all`, a workload that is short of pods is left alone.
    min_available: Option<u32>,
    /// Only `evict` obeys disruption budgets, and `force-delete` gives no grace period. Default: evict.
    strategy: Option<Strategy>,
    /// How long the pods have to shut down, rounded up to whole seconds. Default: each pod's own grace period.
    grace_period: Option<Dur>,
    /// How long the workload has, once the run's faults have ended, to be whole again. Default: 2m.
    ready_timeout: Option<Dur>,
}

impl PodKill {
    pub(super) fn strategy(&self) -> Strategy {
        self.strategy.unwrap_or_default()
    }

    pub(super) fn removal(&self, cluster: Cluster, pods: Vec<PodSummary>) -> Removal {
        Removal::new(cluster, self.strategy(), pods).with_grace(self.grace_period.map(|grace| grace.0))
    }

    /// The pods that may be removed now.
    pub(super) async fn candidates(&self, cluster: &Cluster) -> Result<Candidates, Error> {
        let sampling = Sampling {
            selector: &self.selector,
            count: self.count.unwrap_or_default(),
            min_available: self.min_available,
            removes: true,
            permissions: &[self.strategy().permission()],
        };
        sampling.candidates(cluster).await
    }
}

/// The plan's line about the rounds after the first.
fn later_rounds(every: Dur, duration: Option<Duration>) -> Result<String, Error> {
    let rounds = match duration.map(|duration| (Dur(duration), rounds_in(duration, every.0))) {
        Some((duration, 1)) => {
            let error =
                failed!("`every` is {every}, so a fault of {duration} has no time for a second round");
            return Err(error.with_help("make the fault last at least a second longer than `every`"));
        }
        Some((_, rounds)) => format!("{rounds} rounds in all"),
        None => "until the fault ends".to_owned(),
    };
    Ok(format!("a new draw every {every} among the pods that are Ready then, {rounds}"))
}

#[async_trait]
impl Kind for PodKill {
    const ABOUT: About = About {
        name: "k8s.pod-kill",
        summary: "Evict or delete Ready pods",
        lands_when: "the cluster showed pods terminating or gone, and blocked no eviction, in every round",
        impact: Impact::Kills,
        acts_on: Surface::Cluster,
        only_disrupts: true,
        reversal: Reversal::Irreversible,
        in_container: false,
        example: &[("namespace", "shop"), ("deployment", "web")],
    };
    const REQUIRES: &'static [Requirement] = &[CLUSTER];
    /// An error stands for a first round that has no pod, after which the later ones still take place.
    type Target = (Cluster, Result<Candidates, Error>);
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        let too_often = self.every.filter(|every| every.0 < SHORTEST_EVERY).map(|_| {
            let help = "write `1s` or more; to remove more pods at a time, raise `count`";
            Problem::new("every", "`every` is too short", help)
        });
        let needless = self.grace_period.filter(|_| self.strategy() == Strategy::ForceDelete).map(|_| {
            Problem::new("gracePeriod", "`force-delete` gives no grace period", "write `strategy: delete`")
        });
        self.selector.check().into_iter().chain(too_often).chain(needless).collect()
    }

    fn declare(&self) -> Declaration {
        let count = self.count.unwrap_or_default();
        let again = self.every.map(|every| format!(", every {every}")).unwrap_or_default();
        Declaration {
            summary: format!("{} {count} of {}{again}", self.strategy().verb(), self.selector),
            repeats: self.every.is_some(),
            intensity: count.size(),
            needs: self.selector.needs(),
            uses_cluster: true,
            ..Declaration::default()
        }
    }

    async fn plan(&self, site: &Site) -> Result<Plan<Self::Target>, Error> {
        let later = self.every.map(|every| later_rounds(every, site.duration)).transpose()?;
        let cluster = cluster_of(site).await?;
        let goes_on = self.every.is_some() && site.allows_no_effect;
        let candidates = self.candidates(&cluster).await;
        let (description, losses) = match &candidates {
            Ok(candidates) => (candidates.describe(), losses(candidates.pods())),
            Err(error) if goes_on && error.kind == ErrorKind::NoMatch => {
                (format!("nothing yet ({error})"), losses(&[]))
            }
            Err(error) => return Err(error.clone()),
        };
        let mut plan = plan_in(cluster, candidates, &description);
        plan.targets.extend(later);
        Ok(plan.losing(losses))
    }

    async fn start(
        &self,
        (cluster, candidates): Self::Target,
        cx: &Context,
    ) -> Result<Box<dyn Active>, Error> {
        let began = Instant::now();
        let monitor = |workloads| {
            let monitor = Monitor::new(cluster.clone(), Effect::default(), began);
            monitor.awaiting(workloads, RecoveryMode::Immediate, ready_limit(self.ready_timeout))
        };
        let (pods, workloads) = match (candidates, self.every) {
            (Err(error), Some(every)) => {
                let monitor = monitor(Vec::new());
                let rounds = RepeatedKill::new(cluster, began, self.clone(), every.0, monitor, cx);
                return Ok(Box::new(rounds.after_a_miss(&error)));
            }
            (candidates, _) => candidates?.pick(cx.seed),
        };
        let mut monitor = monitor(workloads);
        let all = 0..pods.len();
        let mut removal = self.removal(cluster, pods);
        removal.remove(all, &|| ()).await;
        removal.conclude(&mut monitor)?;
        Ok(match self.every {
            Some(every) => {
                let rounds =
                    RepeatedKill::new(removal.cluster.clone(), began, self.clone(), every.0, monitor, cx);
                Box::new(rounds.after(&removal))
            }
            None => Box::new(monitor),
        })
    }
}
