//! `k8s.scale`: a workload with another number of replicas, for a while.

use std::collections::HashSet;

use async_trait::async_trait;
use k8s_openapi::api::apps::v1::StatefulSetSpec;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::Effect;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, Plan, Requirement, Reversal, Site, Surface,
};
use squall_core::pods::{ObjectName, Workload, WorkloadKind};
use squall_core::policy::Need;
use squall_core::units::Dur;
use squall_core::words::{count, quote};
use squall_core::{Error, failed};
use tokio::time::{Instant, sleep};

use super::health::WorkloadHealth;
use super::monitor::{Monitor, RecoveryMode};
use super::{CONVERGE_LIMIT, empty_dirs_lost, plan_in, ready_limit};
use crate::access::{CLUSTER, cluster_of};
use crate::cluster::{AnyObject, Cluster, POLL_INTERVAL, uid_of};
use crate::mark::{ChangeState, MarkedChange, Snapshot, Subject};
use crate::names::listed;
use crate::permissions::{Permission, require};
use crate::workload::WorkloadState;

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
    /// How long the workload has, once the run's faults have ended, to be whole again. Default: 2m.
    ready_timeout: Option<Dur>,
}

pub(crate) struct ScaleTarget {
    subject: Subject,
    uid: String,
    pods: u64,
    health: WorkloadHealth,
    /// The volume claims that scaling would leave, or the data that it would lose, as a sentence.
    lasting: Option<String>,
}

fn deletes_claims_when_scaled(set: &StatefulSetSpec) -> bool {
    let policy = set.persistent_volume_claim_retention_policy.as_ref();
    policy.and_then(|policy| policy.when_scaled.as_deref()) == Some("Delete")
        && set.volume_claim_templates.iter().flatten().next().is_some()
}

impl Scale {
    fn workload(&self) -> Option<Workload> {
        let (kind, name) = match (&self.deployment, &self.stateful_set) {
            (Some(name), None) => (WorkloadKind::Deployment, name),
            (None, Some(name)) => (WorkloadKind::StatefulSet, name),
            _ => return None,
        };
        Some(Workload { kind, namespace: self.namespace.clone(), name: name.clone() })
    }

    fn describe(&self) -> String {
        self.workload().map(|workload| workload.term().to_string()).unwrap_or_default()
    }

    /// The claims that a StatefulSet makes for its further pods, and keeps after them.
    async fn claims_left(&self, cluster: &Cluster, set: &StatefulSetSpec, from: u32) -> Option<String> {
        let name = self.stateful_set.as_ref()?;
        let first =
            set.ordinals.as_ref().and_then(|ordinals| u64::try_from(ordinals.start?).ok()).unwrap_or(0);
        let templates = set.volume_claim_templates.as_ref()?;
        let path = format!("/api/v1/namespaces/{}/persistentvolumeclaims", self.namespace);
        // Without the permission to list them, all count as new.
        let known = cluster.list(&path, &[], |claim: AnyObject| claim.metadata.name).await;
        let known: HashSet<String> = known.into_iter().flatten().collect();
        let claims = (u64::from(from)..u64::from(self.replicas)).flat_map(|place| {
            let templates = templates.iter().filter_map(|template| template.metadata.name.as_ref());
            templates.map(move |template| format!("{template}-{name}-{}", first + place))
        });
        let claims: Vec<String> = claims.filter(|claim| !known.contains(claim)).collect();
        (!claims.is_empty()).then(|| {
            let names = listed(claims.iter().map(String::as_str));
            let namespace = quote(self.namespace.as_str());
            format!("the volume claims of the new pods stay in {namespace} ({names})")
        })
    }

    fn nothing_to_do(&self) -> Error {
        Error::no_match(format!("{} already has {}", self.describe(), count(self.replicas.into(), "replica")))
    }

    /// Waits until the workload's controller reports the new number of pods.
    async fn wait_until_scaled(&self, cluster: &Cluster, change: &MarkedChange) -> Result<(), Error> {
        let deadline = Instant::now() + CONVERGE_LIMIT;
        loop {
            let now = match change.state(cluster).await? {
                ChangeState::InPlace(now) => now,
                ChangeState::Reverted(why) => {
                    return Err(failed!("the fault did not hold: {why}"));
                }
            };
            let pods = u64::from(now.status.pods);
            if now.status.has_seen(&now.metadata) && pods == u64::from(self.replicas) {
                return Ok(());
            }
            if Instant::now() >= deadline {
                let pods = count(pods, "pod");
                let limit = CONVERGE_LIMIT.as_secs();
                return Err(failed!("{} still has {pods} after {limit}s", self.describe()));
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

#[async_trait]
impl Kind for Scale {
    const ABOUT: About = About {
        name: "k8s.scale",
        summary: "Change the replicas of a Deployment or StatefulSet",
        lands_when: "the cluster showed that many pods, and nobody changed the number during the fault",
        impact: Impact::Varies,
        acts_on: Surface::Cluster,
        only_disrupts: true,
        reversal: Reversal::Leased,
        in_container: false,
        example: &[("namespace", "shop"), ("deployment", "web"), ("replicas", "1")],
    };
    const REQUIRES: &'static [Requirement] = &[CLUSTER];
    type Target = (Cluster, ScaleTarget);
    type Undo = MarkedChange;

    fn check(&self) -> Vec<Problem> {
        let problem = || {
            Problem::new("namespace", "it takes exactly one workload", "give `deployment` or `statefulSet`")
        };
        self.workload().is_none().then(problem).into_iter().collect()
    }

    fn declare(&self) -> Declaration {
        Declaration {
            summary: format!("scale {} to {}", self.describe(), self.replicas),
            intensity: self.replicas.into(),
            needs: vec![Need::Namespace(self.namespace.to_string())],
            uses_cluster: true,
            ..Declaration::default()
        }
    }

    async fn plan(&self, site: &Site) -> Result<Plan<Self::Target>, Error> {
        let workload = self.workload().ok_or(Error::failed("it takes exactly one workload"))?;
        let cluster = cluster_of(site).await?;
        require(&cluster, &["get", "patch"].map(|verb| Permission::on_workload(verb, &workload))).await?;
        let mut object = WorkloadState::get(&cluster, &workload).await?;
        let health = WorkloadHealth::by_status(self.namespace.as_str(), (&workload).into(), &object);
        let data_lost = empty_dirs_lost(&workload, &object);
        let subject = Subject::Workload(workload);
        let set = object.stateful_set.take().unwrap_or_default();
        let Snapshot { metadata, value: from, status, .. } = object.into();
        subject.check_unmarked(&metadata)?;
        if from == u32::from(self.replicas) {
            return Err(self.nothing_to_do());
        }
        if deletes_claims_when_scaled(&set) {
            return Err(failed!(
                "{} has `whenScaled: Delete`, so scaling it would delete volume claims for good; use `k8s.pod-kill`",
                subject.describe()
            ));
        }
        let description = format!("{} with {}", subject.describe(), count(from.into(), "replica"));
        let uid = uid_of(&metadata).to_owned();
        let pods = u64::from(status.pods);
        let claims = vec![Subject::claim(&uid)];
        let name = self.describe();
        let is_down = from > self.replicas.into();
        let lasting = if is_down { data_lost } else { self.claims_left(&cluster, &set, from).await };
        let need = match (&lasting, is_down) {
            (Some(loss), true) => Some(Need::Consent(format!("scale down, since {loss}"))),
            (Some(claims), false) => {
                Some(Need::Confirmation(format!("scale up {name}, after which {claims}")))
            }
            (None, false) if self.stateful_set.is_some() => {
                Some(Need::Confirmation(format!("scale up {name}, whose members may remember the new ones")))
            }
            (None, _) => None,
        };
        let losses = lasting.clone();
        let plan = plan_in(cluster, ScaleTarget { subject, uid, pods, health, lasting }, &description)
            .losing(losses);
        Ok(Plan { claims, needs: need.into_iter().collect(), ..plan })
    }

    async fn start(&self, (cluster, found): Self::Target, cx: &Context) -> Result<Box<dyn Active>, Error> {
        let acted = Instant::now();
        let ScaleTarget { subject, uid, pods, health, lasting } = found;
        let replicas = self.replicas;
        let change = subject
            .set(&cluster, &uid, replicas.into(), CONVERGE_LIMIT, cx)
            .await?
            .ok_or_else(|| self.nothing_to_do())?;
        self.wait_until_scaled(&cluster, &change).await.map_err(|error| match &lasting {
            Some(lasting) => {
                Error { message: format!("{}; as far as it got, {lasting}", error.message), ..error }
            }
            None => error,
        })?;
        let detail =
            format!("the cluster showed {} go from {} to {replicas}", subject.describe(), count(pods, "pod"));
        let effect = Effect {
            touched: Some(pods.saturating_sub(replicas.into())),
            lasting: lasting.into_iter().collect(),
            ..Effect::measured(true, replicas.into(), replicas.into(), "replicas", detail)
        };
        let monitor = Monitor::new(cluster, effect, acted).holding(vec![change]);
        Ok(Box::new(monitor.awaiting(vec![health], RecoveryMode::AfterUndo, ready_limit(self.ready_timeout))))
    }
}
