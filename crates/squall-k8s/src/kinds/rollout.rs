//! `k8s.rollout`: workloads that replace all their pods, as for a release.

use async_trait::async_trait;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::Effect;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, Plan, Requirement, Reversal, Site, Surface,
};
use squall_core::pods::{PodSelector, Workload};
use squall_core::units::Dur;
use tokio::time::{Instant, sleep};

use super::aftermath::{Aftermath, Course};
use super::group::Group;
use super::{LOOK_EVERY, SHOW_LIMIT, empty_dirs_lost, plan_in, ready_limit};
use crate::cluster::{ApiError, Cluster};
use crate::events::{self, Touched};
use crate::managers::Managers;
use crate::mark::uid_of;
use crate::pods::{get_workload, right_on, rights_to_select, workload_path};
use crate::rights::require;
use crate::route::{CLUSTER, cluster_of};

/// The one that `kubectl rollout restart` sets, which deployment tools know to leave alone.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
const FIELD: [&str; 5] = ["spec", "template", "metadata", "annotations", RESTARTED_AT];

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Rollout {
    #[serde(rename = "..selector")]
    #[schemars(flatten)]
    selector: PodSelector,
    /// How long the workload has, once the run's faults have ended, to be whole again. Default: 2m.
    ready_timeout: Option<Dur>,
}

pub(crate) struct Restart {
    workload: Workload,
    uid: String,
    managers: Managers,
    group: Group,
    data_lost: Option<String>,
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

fn losses(restarts: &[Restart]) -> Vec<String> {
    restarts.iter().filter_map(|restart| restart.data_lost.clone()).collect()
}

impl Restart {
    fn touched(&self) -> Touched {
        let Workload { kind, namespace, name } = &self.workload;
        Touched::new(&format!("{kind:?}"), Some(namespace.as_str()), name.as_str(), &self.uid)
    }

    async fn order(&self, cluster: &Cluster) -> Result<(), ApiError> {
        let template =
            json!({ "metadata": { "annotations": { RESTARTED_AT: Timestamp::now().to_string() } } });
        let path = workload_path(&self.workload);
        cluster
            .merge(&path, &json!({ "metadata": { "uid": self.uid }, "spec": { "template": template } }))
            .await?;
        events::started(cluster, &[self.touched()], "restarted this workload").await;
        // Only a manifest that sets the annotation itself could conflict with ours.
        if self.managers.include_an_applier() {
            self.managers.hand_back(cluster, &path, &FIELD).await?;
        }
        Ok(())
    }

    /// Until a pod has come or gone.
    async fn wait_to_begin(&self, cluster: &Cluster, deadline: Instant) -> Result<(), Error> {
        while !self.group.has_changed(cluster).await? {
            if Instant::now() >= deadline {
                return Err(Error::failed(format!(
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

#[async_trait]
impl Kind for Rollout {
    const ABOUT: About = About {
        name: "k8s.rollout",
        summary: "Restart workloads with a rolling update",
        lands_when: "the cluster showed each workload replacing its pods",
        impact: Impact::Varies,
        acts_on: Surface::Cluster,
        only_disrupts: true,
        reversal: Reversal::Irreversible,
        in_container: false,
        example: &[("namespace", "shop"), ("deployment", "web")],
    };
    const REQUIRES: &'static [Requirement] = &[CLUSTER];
    type Target = (Cluster, Vec<Restart>);
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        let problems = self.selector.terms().into_iter().filter_map(|term| {
            let help = "name only a `deployment`, `statefulSet` or `daemonSet`, or several under `anyOf`";
            let key = if term.labels.is_some() { "labels" } else { "pod" };
            match (term.workload, term.labels.is_some() || term.pod.is_some()) {
                (None, _) => Some(Problem::new("namespace", "no workload is chosen", help)),
                (_, true) => Some(Problem::new(
                    key,
                    format!("`{key}` cannot narrow a rollout, which replaces every pod"),
                    help,
                )),
                _ => None,
            }
        });
        self.selector.check().into_iter().chain(problems.take(1)).collect()
    }

    fn declare(&self) -> Declaration {
        Declaration {
            summary: format!("restart {}", self.selector),
            intensity: self.selector.workloads().len() as f64,
            needs: self.selector.needs(),
            uses_cluster: true,
            ..Declaration::default()
        }
    }

    async fn plan(&self, site: &Site) -> Result<Plan<Self::Target>, Error> {
        let cluster = cluster_of(site).await?;
        let workloads = self.selector.workloads();
        let mut rights = rights_to_select(&self.selector);
        rights.extend(workloads.iter().map(|workload| right_on("patch", workload)));
        require(&cluster, &rights).await?;
        let mut restarts = Vec::new();
        for workload in workloads {
            let object = get_workload(&cluster, &workload).await?;
            if let Some(obstacle) = obstacle(&object["spec"]) {
                return Err(Error::failed(format!("{workload} would not roll out: {obstacle}")));
            }
            let group = Group::of(&cluster, workload.namespace.as_str(), &(&workload).into()).await?;
            if !group.had_pods() {
                return Err(Error::no_match(format!("{workload} has no pods")));
            }
            let uid = uid_of(&object).to_owned();
            let managers = Managers::of(&object, &FIELD);
            let data_lost = empty_dirs_lost(&workload, &object);
            restarts.push(Restart { workload, uid, managers, group, data_lost });
        }
        let losses = losses(&restarts);
        Ok(plan_in(cluster, restarts, &self.selector.to_string()).losing(losses))
    }

    async fn start(&self, (cluster, restarts): Self::Target, _: &Context) -> Result<Box<dyn Active>, Error> {
        let acted = Instant::now();
        for restart in &restarts {
            let failed = |error| Error::failed(format!("cannot restart {}: {error}", restart.workload));
            restart.order(&cluster).await.map_err(failed)?;
        }
        for restart in &restarts {
            restart.wait_to_begin(&cluster, acted + SHOW_LIMIT).await?;
        }
        let names: Vec<String> = restarts.iter().map(|restart| restart.workload.term().to_string()).collect();
        let all = names.len() as f64;
        let detail = format!("the cluster showed {} replacing pods", names.join(" and "));
        let effect =
            Effect { lasting: losses(&restarts), ..Effect::measured(true, all, all, "workloads", detail) };
        let (touched, groups) =
            restarts.into_iter().map(|restart| (restart.touched(), restart.group.replacing_all())).unzip();
        let aftermath = Aftermath::new(cluster, effect, acted);
        Ok(Box::new(aftermath.touching(touched).awaiting(
            groups,
            Course::Rollout,
            ready_limit(self.ready_timeout),
        )))
    }
}
