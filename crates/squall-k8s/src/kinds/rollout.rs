//! `k8s.rollout`: workloads that replace all their pods, as for a release.

use std::collections::HashSet;

use async_trait::async_trait;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use squall_core::diagnostic::Problem;
use squall_core::fault::Effect;
use squall_core::fault::{
    About, Active, Context, Declaration, FaultError, Kind, Plan, Requirement, Reversal, Site,
};
use squall_core::pods::{PodSelector, Workload, WorkloadKind};
use tokio::time::{Instant, sleep};

use super::aftermath::{Aftermath, Group};
use super::{LOOK_EVERY, SHOW_LIMIT, plan_in};
use crate::cluster::Cluster;
use crate::mark::uid_of;
use crate::pods::{Pod, get_workload, rights_to_select, select, workload_path};
use crate::rights::{Right, require};
use crate::route::{CLUSTER, cluster_of};

/// The one that `kubectl rollout restart` sets, which deployment tools know to leave alone.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Rollout {
    #[serde(rename = "..selector")]
    #[schemars(flatten)]
    selector: PodSelector,
}

pub(crate) struct Restart {
    workload: Workload,
    uid: String,
    pods: Vec<Pod>,
}

fn pods_of(workload: &Workload) -> PodSelector {
    let named = |kind| (workload.kind == kind).then(|| workload.name.clone());
    PodSelector {
        namespace: workload.namespace.clone(),
        labels: None,
        pod: None,
        deployment: named(WorkloadKind::Deployment),
        stateful_set: named(WorkloadKind::StatefulSet),
        daemon_set: named(WorkloadKind::DaemonSet),
    }
}

async fn live_pods(cluster: &Cluster, workload: &Workload) -> Result<Vec<Pod>, FaultError> {
    Ok(select(cluster, &pods_of(workload)).await?.into_iter().filter(|pod| pod.is_live).collect())
}

/// A restart of such a workload would lie in wait until long after the run.
fn obstacle(spec: &Value) -> Option<&'static str> {
    let strategy = &spec["updateStrategy"];
    if spec["paused"] == true {
        Some("it is paused")
    } else if strategy["type"] == "OnDelete" {
        Some("its strategy is OnDelete")
    } else {
        (strategy["rollingUpdate"]["partition"].as_u64() > Some(0))
            .then_some("its `partition` holds pods back")
    }
}

impl Restart {
    /// Until a pod has come or gone.
    async fn wait_to_begin(&self, cluster: &Cluster, deadline: Instant) -> Result<(), FaultError> {
        while live_pods(cluster, &self.workload)
            .await?
            .iter()
            .map(|pod| &pod.uid)
            .eq(self.pods.iter().map(|pod| &pod.uid))
        {
            if Instant::now() >= deadline {
                return Err(FaultError::Failed(format!(
                    "{} was told to restart, but replaced no pod within {}s",
                    self.workload,
                    SHOW_LIMIT.as_secs()
                )));
            }
            sleep(LOOK_EVERY).await;
        }
        Ok(())
    }
}

impl Rollout {
    fn describe(&self) -> String {
        PodSelector { labels: None, pod: None, ..self.selector.clone() }.to_string()
    }
}

#[async_trait]
impl Kind for Rollout {
    const ABOUT: About = About {
        name: "k8s.rollout",
        summary: "Restart workloads with a rolling update",
        lands_when: "the cluster showed each workload replacing its pods",
        reversal: Reversal::Irreversible,
        in_container: false,
        example: &[("namespace", "shop"), ("deployment", "web")],
    };
    const REQUIRES: &'static [Requirement] = &[CLUSTER];
    type Target = (Cluster, Vec<Restart>);
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        if self.selector.workloads().is_empty() {
            let help = "add `deployment`, `statefulSet` or `daemonSet`";
            return vec![Problem::new("namespace", "no workload is chosen", help)];
        }
        self.selector.check()
    }

    fn declare(&self) -> Declaration {
        Declaration {
            summary: format!("restart {}", self.describe()),
            intensity: self.selector.workloads().len() as f64,
            needs: vec![self.selector.need()],
            ..Declaration::default()
        }
    }

    async fn plan(&self, site: &Site) -> Result<Plan<Self::Target>, FaultError> {
        let (cluster, workloads) = (cluster_of(site).await?, self.selector.workloads());
        let (mut rights, namespace) =
            (rights_to_select(&self.selector), Some(self.selector.namespace.as_str()));
        rights.extend(workloads.iter().map(|each| Right {
            verb: "patch",
            resource: each.kind.resource(),
            namespace,
        }));
        require(&cluster, &rights).await?;
        let mut restarts = Vec::new();
        for workload in workloads {
            let object = get_workload(&cluster, &workload).await?;
            if let Some(obstacle) = obstacle(&object["spec"]) {
                return Err(FaultError::Failed(format!("{workload} would not roll out: {obstacle}")));
            }
            let pods = live_pods(&cluster, &workload).await?;
            if pods.is_empty() {
                return Err(FaultError::NoMatch(format!("{workload} has no pods")));
            }
            restarts.push(Restart { workload, uid: uid_of(&object).to_owned(), pods });
        }
        Ok(plan_in(cluster, restarts, &self.describe()))
    }

    async fn start(
        &self,
        (cluster, restarts): Self::Target,
        _: &Context,
    ) -> Result<Box<dyn Active>, FaultError> {
        let acted = Instant::now();
        let template =
            json!({ "metadata": { "annotations": { RESTARTED_AT: Timestamp::now().to_string() } } });
        for Restart { workload, uid, .. } in &restarts {
            let patch = json!({ "metadata": { "uid": uid }, "spec": { "template": template } });
            let answer = cluster.merge(&workload_path(workload), &patch).await;
            answer.map_err(|error| FaultError::Failed(format!("cannot restart {workload}: {error}")))?;
        }
        let (mut groups, mut outgoing) = (Vec::new(), HashSet::new());
        for restart in restarts {
            restart.wait_to_begin(&cluster, acted + SHOW_LIMIT).await?;
            let ready = restart.pods.iter().filter(|pod| pod.is_ready).count();
            groups.push(Group::selected(pods_of(&restart.workload), ready));
            outgoing.extend(restart.pods.into_iter().map(|pod| pod.uid));
        }
        let (all, detail) =
            (groups.len() as f64, format!("the cluster showed {} replacing pods", self.describe()));
        let effect = Effect::measured(true, all, all, "workloads", detail);
        Ok(Box::new(Aftermath::new(cluster, effect, acted, groups).replacing(outgoing)))
    }
}
