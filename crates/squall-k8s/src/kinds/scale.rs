//! `k8s.scale`: a workload with another number of replicas, for a while.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::Effect;
use squall_core::fault::{
    About, Active, Context, Declaration, FaultError, Kind, Plan, Requirement, Reversal, Site,
};
use squall_core::pods::{ObjectName, PodSelector, Workload};
use squall_core::words::count;
use tokio::time::{Instant, sleep};

use super::aftermath::Aftermath;
use super::{LOOK_EVERY, SHOW_LIMIT, plan_in};
use crate::cluster::Cluster;
use crate::mark::{Marked, Subject, uid_of};
use crate::pods::get_workload;
use crate::rights::{Right, require};
use crate::route::{CLUSTER, cluster_of};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Scale {
    /// The workload's namespace.
    namespace: ObjectName,
    /// The Deployment to scale. Give this or `statefulSet`.
    deployment: Option<ObjectName>,
    /// The StatefulSet to scale.
    stateful_set: Option<ObjectName>,
    /// How many replicas it has during the fault.
    replicas: u16,
}

pub(crate) struct Found {
    subject: Subject,
    uid: String,
    pods: u64,
}

impl Scale {
    fn selector(&self) -> PodSelector {
        PodSelector {
            namespace: self.namespace.clone(),
            labels: None,
            pod: None,
            deployment: self.deployment.clone(),
            stateful_set: self.stateful_set.clone(),
            daemon_set: None,
        }
    }

    fn workload(&self) -> Option<Workload> {
        <[Workload; 1]>::try_from(self.selector().workloads()).ok().map(|[only]| only)
    }

    fn nothing_to_do(&self) -> FaultError {
        FaultError::NoMatch(format!(
            "{} already has {}",
            self.selector(),
            count(self.replicas.into(), "replica")
        ))
    }

    /// Until its controller reports that many pods.
    async fn wait_until_shown(&self, cluster: &Cluster, change: &Marked) -> Result<(), FaultError> {
        let deadline = Instant::now() + SHOW_LIMIT;
        loop {
            let now = change
                .look(cluster)
                .await?
                .map_err(|lapse| FaultError::Failed(format!("the fault did not hold: {lapse}")))?;
            let pods = now["status"]["replicas"].as_u64().unwrap_or(0);
            let is_current =
                now["status"]["observedGeneration"].as_u64() >= now["metadata"]["generation"].as_u64();
            if is_current && pods == u64::from(self.replicas) {
                return Ok(());
            }
            if Instant::now() >= deadline {
                let (pods, limit) = (count(pods, "pod"), SHOW_LIMIT.as_secs());
                return Err(FaultError::Failed(format!(
                    "{} still has {pods} after {limit}s",
                    self.selector()
                )));
            }
            sleep(LOOK_EVERY).await;
        }
    }
}

#[async_trait]
impl Kind for Scale {
    const ABOUT: About = About {
        name: "k8s.scale",
        summary: "Change the replicas of a Deployment or StatefulSet",
        lands_when: "the cluster showed that many pods, and nobody changed the number during the fault",
        reversal: Reversal::Leased,
        in_container: false,
        example: &[("namespace", "shop"), ("deployment", "web"), ("replicas", "1")],
    };
    const REQUIRES: &'static [Requirement] = &[CLUSTER];
    type Target = (Cluster, Found);
    type Undo = Marked;

    fn check(&self) -> Vec<Problem> {
        let problem = || {
            Problem::new("namespace", "it takes exactly one workload", "give `deployment` or `statefulSet`")
        };
        self.workload().is_none().then(problem).into_iter().collect()
    }

    fn declare(&self) -> Declaration {
        Declaration {
            summary: format!("scale {} to {}", self.selector(), self.replicas),
            intensity: self.replicas.into(),
            needs: vec![self.selector().need()],
            ..Declaration::default()
        }
    }

    async fn plan(&self, site: &Site) -> Result<Plan<Self::Target>, FaultError> {
        let workload =
            self.workload().ok_or(FaultError::Failed("it takes exactly one workload".to_owned()))?;
        let (cluster, resource) = (cluster_of(site).await?, workload.kind.resource());
        let right = |verb| Right { verb, resource, namespace: Some(self.namespace.as_str()) };
        require(&cluster, &["get", "patch"].map(right)).await?;
        let (object, subject) = (get_workload(&cluster, &workload).await?, Subject::Workload(workload));
        subject.check_unmarked(&object)?;
        if subject.value(&object) == u32::from(self.replicas) {
            return Err(self.nothing_to_do());
        }
        let retention = &object["spec"]["persistentVolumeClaimRetentionPolicy"];
        if retention["whenScaled"] == "Delete" && object["spec"]["volumeClaimTemplates"][0].is_object() {
            return Err(FaultError::Failed(format!(
                "{} has `whenScaled: Delete`, so scaling it would delete volume claims for good; use `k8s.pod-kill`",
                subject.describe()
            )));
        }
        let description =
            format!("{} with {}", subject.describe(), count(subject.value(&object).into(), "replica"));
        let (uid, pods) = (uid_of(&object).to_owned(), object["status"]["replicas"].as_u64().unwrap_or(0));
        let claims = vec![Subject::claim(&uid)];
        Ok(Plan { claims, ..plan_in(cluster, Found { subject, uid, pods }, &description) })
    }

    async fn start(
        &self,
        (cluster, found): Self::Target,
        cx: &Context,
    ) -> Result<Box<dyn Active>, FaultError> {
        let (acted, Found { subject, uid, pods }, replicas) = (Instant::now(), found, self.replicas);
        let change =
            subject.set(&cluster, &uid, replicas.into(), cx).await?.ok_or_else(|| self.nothing_to_do())?;
        self.wait_until_shown(&cluster, &change).await?;
        let detail =
            format!("the cluster showed {} go from {} to {replicas}", subject.describe(), count(pods, "pod"));
        let effect = Effect {
            touched: Some(pods.saturating_sub(replicas.into())),
            ..Effect::measured(true, replicas.into(), replicas.into(), "replicas", detail)
        };
        Ok(Box::new(Aftermath::new(cluster, effect, acted, Vec::new()).holding(vec![change])))
    }
}
