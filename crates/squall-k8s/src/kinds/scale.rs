//! `k8s.scale`: a workload with another number of replicas, for a while.

use std::collections::HashSet;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::Effect;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, Plan, Requirement, Reversal, Site, Surface,
};
use squall_core::pods::{ObjectName, Workload, WorkloadKind};
use squall_core::policy::Need;
use squall_core::units::Dur;
use squall_core::words::{count, quote};
use tokio::time::{Instant, sleep};

use super::aftermath::{Aftermath, Course};
use super::group::{Group, is_current};
use super::{LOOK_EVERY, SHOW_LIMIT, empty_dirs_lost, plan_in, ready_limit};
use crate::cluster::Cluster;
use crate::mark::{Marked, Subject, uid_of};
use crate::names::listed;
use crate::pods::{get_workload, right_on};
use crate::rights::require;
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
    /// How long the workload has, once the run's faults have ended, to be whole again. Default: 2m.
    ready_timeout: Option<Dur>,
}

pub(crate) struct Found {
    subject: Subject,
    uid: String,
    pods: u64,
    group: Group,
    /// The volume claims that it would leave, or the data that it would lose, as a sentence.
    lasting: Option<String>,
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
    async fn claims_left(&self, cluster: &Cluster, set: &Value, from: u32) -> Option<String> {
        let name = self.stateful_set.as_ref()?;
        let first = set["spec"]["ordinals"]["start"].as_u64().unwrap_or(0);
        let templates = set["spec"]["volumeClaimTemplates"].as_array()?;
        let path = format!("/api/v1/namespaces/{}/persistentvolumeclaims", self.namespace);
        // Without the right to list them, all count as new.
        let known =
            cluster.list(&path, &[], |claim| claim["metadata"]["name"].as_str().map(str::to_owned)).await;
        let known: HashSet<String> = known.into_iter().flatten().collect();
        let claims = (u64::from(from)..u64::from(self.replicas)).flat_map(|place| {
            let templates = templates.iter().filter_map(|template| template["metadata"]["name"].as_str());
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

    /// Until its controller reports that many pods.
    async fn wait_until_shown(&self, cluster: &Cluster, change: &Marked) -> Result<(), Error> {
        let deadline = Instant::now() + SHOW_LIMIT;
        loop {
            let now = change
                .look(cluster)
                .await?
                .map_err(|lapse| Error::failed(format!("the fault did not hold: {lapse}")))?;
            let pods = now["status"]["replicas"].as_u64().unwrap_or(0);
            if is_current(&now) && pods == u64::from(self.replicas) {
                return Ok(());
            }
            if Instant::now() >= deadline {
                let pods = count(pods, "pod");
                let limit = SHOW_LIMIT.as_secs();
                return Err(Error::failed(format!("{} still has {pods} after {limit}s", self.describe())));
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
        impact: Impact::Varies,
        acts_on: Surface::Cluster,
        only_disrupts: true,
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
        require(&cluster, &["get", "patch"].map(|verb| right_on(verb, &workload))).await?;
        let object = get_workload(&cluster, &workload).await?;
        let group = Group::by_status(self.namespace.as_str(), (&workload).into(), &object);
        let data_lost = empty_dirs_lost(&workload, &object);
        let subject = Subject::Workload(workload);
        subject.check_unmarked(&object)?;
        if subject.value(&object) == u32::from(self.replicas) {
            return Err(self.nothing_to_do());
        }
        let retention = &object["spec"]["persistentVolumeClaimRetentionPolicy"];
        if retention["whenScaled"] == "Delete" && object["spec"]["volumeClaimTemplates"][0].is_object() {
            return Err(Error::failed(format!(
                "{} has `whenScaled: Delete`, so scaling it would delete volume claims for good; use `k8s.pod-kill`",
                subject.describe()
            )));
        }
        let description =
            format!("{} with {}", subject.describe(), count(subject.value(&object).into(), "replica"));
        let uid = uid_of(&object).to_owned();
        let pods = object["status"]["replicas"].as_u64().unwrap_or(0);
        let claims = vec![Subject::claim(&uid)];
        let from = subject.value(&object);
        let name = self.describe();
        let is_down = from > self.replicas.into();
        let lasting = if is_down { data_lost } else { self.claims_left(&cluster, &object, from).await };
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
        let plan =
            plan_in(cluster, Found { subject, uid, pods, group, lasting }, &description).losing(losses);
        Ok(Plan { claims, needs: need.into_iter().collect(), ..plan })
    }

    async fn start(&self, (cluster, found): Self::Target, cx: &Context) -> Result<Box<dyn Active>, Error> {
        let acted = Instant::now();
        let Found { subject, uid, pods, group, lasting } = found;
        let replicas = self.replicas;
        let change = subject
            .set(&cluster, &uid, replicas.into(), SHOW_LIMIT, cx)
            .await?
            .ok_or_else(|| self.nothing_to_do())?;
        self.wait_until_shown(&cluster, &change).await.map_err(|error| match &lasting {
            Some(lasting) => Error::failed(format!("{error}; as far as it got, {lasting}")),
            None => error,
        })?;
        let detail =
            format!("the cluster showed {} go from {} to {replicas}", subject.describe(), count(pods, "pod"));
        let effect = Effect {
            touched: Some(pods.saturating_sub(replicas.into())),
            lasting: lasting.into_iter().collect(),
            ..Effect::measured(true, replicas.into(), replicas.into(), "replicas", detail)
        };
        let aftermath = Aftermath::new(cluster, effect, acted).holding(vec![change]);
        Ok(Box::new(aftermath.awaiting(vec![group], Course::AfterTheUndo, ready_limit(self.ready_timeout))))
    }
}
