//! `k8s.rollout`: workloads that replace all their pods, as for a release.

use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ObjectReference, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::Effect;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, Plan, Requirement, Reversal, Site, Surface,
};
use squall_core::pods::{PodSelector, Workload};
use squall_core::units::Dur;
use squall_core::{Error, failed};
use tokio::time::{Instant, sleep};

use super::health::WorkloadHealth;
use super::monitor::{Monitor, RecoveryMode};
use super::{CONVERGE_LIMIT, empty_dirs_lost, plan_in, ready_limit};
use crate::access::{CLUSTER, cluster_of};
use crate::cluster::{ApiError, Cluster, POLL_INTERVAL, uid_of};
use crate::events;
use crate::hand_back::hand_back;
use crate::managed_fields::Managers;
use crate::patch::{MetadataPatch, Patch, SpecPatch};
use crate::permissions::{Permission, require};
use crate::workload::{WorkloadState, workload_path, workload_reference};

/// The annotation that `kubectl rollout restart` sets, which deployment tools know to leave alone.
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
    health: WorkloadHealth,
    data_lost: Option<String>,
}

fn losses(restarts: &[Restart]) -> Vec<String> {
    restarts.iter().filter_map(|restart| restart.data_lost.clone()).collect()
}

impl Restart {
    fn reference(&self) -> ObjectReference {
        workload_reference(&self.workload, &self.uid)
    }

    async fn request(&self, cluster: &Cluster) -> Result<(), ApiError> {
        let annotations = Some([(RESTARTED_AT.to_owned(), Timestamp::now().to_string())].into());
        let template = PodTemplateSpec {
            metadata: Some(ObjectMeta { annotations, ..ObjectMeta::default() }),
            spec: None,
        };
        let patch = Patch {
            metadata: MetadataPatch { uid: Some(self.uid.clone()), ..MetadataPatch::default() },
            spec: Some(SpecPatch::Template(Box::new(template))),
        };
        let path = workload_path(&self.workload);
        cluster.patch(&path, &patch).await?;
        events::started(cluster, &[self.reference()], "restarted this workload").await;
        // Only a manifest that sets the annotation itself could conflict with ours.
        if self.managers.include_an_applier() {
            hand_back(cluster, &path, &FIELD, &self.managers).await?;
        }
        Ok(())
    }

    /// Waits until a pod has come or gone.
    async fn wait_to_begin(&self, cluster: &Cluster, deadline: Instant) -> Result<(), Error> {
        while !self.health.has_changed(cluster).await? {
            if Instant::now() >= deadline {
                return Err(failed!(
                    "{} was told to restart, but replaced no pod within {}s",
                    self.workload,
                    CONVERGE_LIMIT.as_secs()
                ));
            }
            sleep(POLL_INTERVAL).await;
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
        let mut permissions = Permission::to_select(&self.selector);
        permissions.extend(workloads.iter().map(|workload| Permission::on_workload("patch", workload)));
        require(&cluster, &permissions).await?;
        let mut restarts = Vec::new();
        for workload in workloads {
            let object = WorkloadState::get(&cluster, &workload).await?;
            if let Some(obstacle) = object.rollout_obstacle {
                return Err(failed!("{workload} would not roll out: {obstacle}"));
            }
            let health =
                WorkloadHealth::of(&cluster, workload.namespace.as_str(), &(&workload).into()).await?;
            if !health.had_pods() {
                return Err(Error::no_match(format!("{workload} has no pods")));
            }
            let uid = uid_of(&object.metadata).to_owned();
            let managers = object.managed_fields.managers_of(&FIELD);
            let data_lost = empty_dirs_lost(&workload, &object);
            restarts.push(Restart { workload, uid, managers, health, data_lost });
        }
        let losses = losses(&restarts);
        Ok(plan_in(cluster, restarts, &self.selector.to_string()).losing(losses))
    }

    async fn start(&self, (cluster, restarts): Self::Target, _: &Context) -> Result<Box<dyn Active>, Error> {
        let acted = Instant::now();
        for restart in &restarts {
            let failed = |error| Error::from(error).context(format!("cannot restart {}", restart.workload));
            restart.request(&cluster).await.map_err(failed)?;
        }
        for restart in &restarts {
            restart.wait_to_begin(&cluster, acted + CONVERGE_LIMIT).await?;
        }
        let names: Vec<String> = restarts.iter().map(|restart| restart.workload.term().to_string()).collect();
        let all = names.len() as f64;
        let detail = format!("the cluster showed {} replacing pods", names.join(" and "));
        let effect =
            Effect { lasting: losses(&restarts), ..Effect::measured(true, all, all, "workloads", detail) };
        let (touched, health) =
            restarts.into_iter().map(|restart| (restart.reference(), restart.health.replacing_all())).unzip();
        let monitor = Monitor::new(cluster, effect, acted);
        Ok(Box::new(monitor.touching(touched).awaiting(
            health,
            RecoveryMode::Rollout,
            ready_limit(self.ready_timeout),
        )))
    }
}
