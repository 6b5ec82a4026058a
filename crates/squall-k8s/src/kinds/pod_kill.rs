//! `k8s.pod-kill`: pods that are taken away.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, FaultError, Kind, Plan, Requirement, Reversal, Site,
};
use squall_core::pods::PodSelector;

use super::draw::{Count, Draw};
use super::plan_in;
use super::removal::Strategy;
use crate::cluster::Cluster;
use crate::pods::rights_to_select;
use crate::rights::require;
use crate::route::{CLUSTER, cluster_of};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PodKill {
    #[serde(rename = "..selector")]
    #[schemars(flatten)]
    selector: PodSelector,
    /// How many of the Ready pods, drawn at random. Default: 1.
    count: Option<Count>,
    /// How many of the Ready pods must remain. Default: 0.
    min_available: Option<u32>,
    /// Only `evict` obeys disruption budgets, and `force-delete` gives no grace period. Default: evict.
    strategy: Option<Strategy>,
}

#[async_trait]
impl Kind for PodKill {
    const ABOUT: About = About {
        name: "k8s.pod-kill",
        summary: "Evict or delete Ready pods",
        lands_when: "the cluster showed pods terminating or gone, and blocked no eviction",
        reversal: Reversal::Irreversible,
        in_container: false,
        example: &[("namespace", "shop"), ("deployment", "web")],
    };
    const REQUIRES: &'static [Requirement] = &[CLUSTER];
    type Target = (Cluster, Draw);
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        self.selector.check()
    }

    fn declare(&self) -> Declaration {
        let count = self.count.unwrap_or_default();
        Declaration {
            summary: format!("{} {count} of {}", self.strategy.unwrap_or_default().verb(), self.selector),
            intensity: count.size(),
            needs: vec![self.selector.need()],
            ..Declaration::default()
        }
    }

    async fn plan(&self, site: &Site) -> Result<Plan<Self::Target>, FaultError> {
        let (cluster, mut rights) = (cluster_of(site).await?, rights_to_select(&self.selector));
        rights.push(self.strategy.unwrap_or_default().right(self.selector.namespace.as_str()));
        require(&cluster, &rights).await?;
        let floor = self.min_available.unwrap_or(0) as usize;
        let draw = Draw::among(&cluster, &self.selector, self.count.unwrap_or_default(), floor).await?;
        let description = draw.describe();
        Ok(plan_in(cluster, draw, &description))
    }

    async fn start(
        &self,
        (cluster, draw): Self::Target,
        cx: &Context,
    ) -> Result<Box<dyn Active>, FaultError> {
        let (pods, groups) = draw.make(&cluster, cx.seed).await?;
        Ok(Box::new(self.strategy.unwrap_or_default().remove(cluster, &pods, groups).await?))
    }
}
