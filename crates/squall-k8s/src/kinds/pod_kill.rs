//! `k8s.pod-kill`: pods that are taken away.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Effect, Impact, Kind, Plan, Requirement, Reversal, Site, Surface,
};
use squall_core::pods::PodSelector;
use squall_core::units::Dur;
use tokio::time::Instant;

use super::monitor::{Monitor, RecoveryMode};
use super::removal::{Removal, Strategy, losses};
use super::sampling::{Candidates, Count, Sampling};
use super::{plan_in, ready_limit};
use crate::access::{CLUSTER, cluster_of};
use crate::cluster::Cluster;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PodKill {
    #[serde(rename = "..selector")]
    #[schemars(flatten)]
    selector: PodSelector,
    /// How many of the Ready pods, drawn at random. Default: 1.
    count: Option<Count>,
    /// How many of the Ready pods must remain. Without it or `count: all`, a workload that is short of pods is left alone.
    min_available: Option<u32>,
    /// Only `evict` obeys disruption budgets, and `force-delete` gives no grace period. Default: evict.
    strategy: Option<Strategy>,
    /// How long the workload has, once the run's faults have ended, to be whole again. Default: 2m.
    ready_timeout: Option<Dur>,
}

#[async_trait]
impl Kind for PodKill {
    const ABOUT: About = About {
        name: "k8s.pod-kill",
        summary: "Evict or delete Ready pods",
        lands_when: "the cluster showed pods terminating or gone, and blocked no eviction",
        impact: Impact::Kills,
        acts_on: Surface::Cluster,
        only_disrupts: true,
        reversal: Reversal::Irreversible,
        in_container: false,
        example: &[("namespace", "shop"), ("deployment", "web")],
    };
    const REQUIRES: &'static [Requirement] = &[CLUSTER];
    type Target = (Cluster, Candidates);
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        self.selector.check()
    }

    fn declare(&self) -> Declaration {
        let count = self.count.unwrap_or_default();
        Declaration {
            summary: format!("{} {count} of {}", self.strategy.unwrap_or_default().verb(), self.selector),
            intensity: count.size(),
            needs: self.selector.needs(),
            uses_cluster: true,
            ..Declaration::default()
        }
    }

    async fn plan(&self, site: &Site) -> Result<Plan<Self::Target>, Error> {
        let cluster = cluster_of(site).await?;
        let sampling = Sampling {
            selector: &self.selector,
            count: self.count.unwrap_or_default(),
            min_available: self.min_available,
            removes: true,
            permissions: &[self.strategy.unwrap_or_default().permission()],
        };
        let candidates = sampling.candidates(&cluster).await?;
        let description = candidates.describe();
        let losses = losses(candidates.pods());
        Ok(plan_in(cluster, candidates, &description).losing(losses))
    }

    async fn start(
        &self,
        (cluster, candidates): Self::Target,
        cx: &Context,
    ) -> Result<Box<dyn Active>, Error> {
        let (pods, workloads) = candidates.pick(cx.seed);
        let mut monitor = Monitor::new(cluster.clone(), Effect::default(), Instant::now()).awaiting(
            workloads,
            RecoveryMode::Immediate,
            ready_limit(self.ready_timeout),
        );
        let all = 0..pods.len();
        let mut removal = Removal::new(cluster, self.strategy.unwrap_or_default(), pods);
        removal.remove(all, &|| ()).await;
        removal.conclude(&mut monitor)?;
        Ok(Box::new(monitor))
    }
}
