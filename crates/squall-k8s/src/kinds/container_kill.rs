//! `k8s.container-kill`: a container that exits and is restarted in its pod.
//!
//! From inside a PID namespace, the kernel passes its first process only the signals that it handles, and never
//! KILL. That holds for an ephemeral container too, so this sends TERM and believes only the restart.
//!
//! The container's own shell sends the signal if there is one, because an agent's container stays in its pod for good.

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::Effect;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, Plan, Requirement, Reversal, Site, Surface,
};
use squall_core::pods::{ObjectName, PodSelector};
use squall_core::units::Dur;
use squall_core::words::{printable, quote, suggest};
use squall_core::{Error, failed};
use tokio::time::Instant;

use super::monitor::{Monitor, RecoveryMode};
use super::restart::{ActiveRestart, Victim, failure, run_in_shell};
use super::sampling::{Candidates, Count, Sampling};
use super::{AT_ONCE, plan_in, ready_limit};
use crate::access::{Access, CLUSTER};
use crate::agent::TermAgent;
use crate::cluster::Cluster;
use crate::pod::{PodExt, PodSummary};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ContainerKill {
    #[serde(rename = "..selector")]
    #[schemars(flatten)]
    selector: PodSelector,
    /// In how many of the Ready pods, drawn at random. Default: 1.
    count: Option<Count>,
    /// The container, which must exit on TERM. One without `sh` needs `--agent-image`. Default: the one that kubectl would choose.
    container: Option<ObjectName>,
    /// How many of the Ready pods must remain. Without it or `count: all`, a workload that is short of pods is left alone.
    min_available: Option<u32>,
    /// How long the workload has, once the run's faults have ended, to be whole again. Default: 2m.
    ready_timeout: Option<Dur>,
}

impl ContainerKill {
    /// The container's name, if its first process is PID 1 to it and it would be restarted.
    fn choose<'a>(&'a self, pod: &'a Pod) -> Result<&'a str, Error> {
        let spec = pod.spec.clone().unwrap_or_default();
        if spec.host_pid == Some(true) || spec.share_process_namespace == Some(true) {
            return Err(failed!("it shares its process namespace, so PID 1 is not the container's"));
        }
        if spec.restart_policy.as_deref() != Some("Always") {
            return Err(failed!("its `restartPolicy` is not Always"));
        }
        let names: Vec<&str> = spec.containers.iter().map(|each| each.name.as_str()).collect();
        let name = self.container.as_ref().map_or(pod.default_container(), ObjectName::as_str);
        if names.contains(&name) {
            Ok(name)
        } else {
            Err(failed!("it has no container {}", quote(name)).with_help(suggest(name, names)))
        }
    }

    /// Finds the container of a pod, and the way to signal it. It changes nothing. `None` means that the pod is gone.
    async fn examine(
        &self,
        access: &Access,
        cluster: &Cluster,
        pod: &PodSummary,
    ) -> Result<Option<Victim>, Error> {
        let Some(object) = pod.fetch_if_live(cluster).await? else { return Ok(None) };
        let container = self.choose(&object)?;
        let agent = match (run_in_shell(cluster, pod, container, "exit 0").await?, &access.grants.agent_image)
        {
            (None, _) => None,
            (Some(_), Some(image)) => Some(TermAgent::plan(cluster, image, pod, &object, container).await?),
            (Some(why), None) => {
                let error = failed!("{} cannot run `sh`: {}", quote(container), printable(&why));
                return Err(error.with_help(
                    "pass `--agent-image IMAGE`, so that a container of Squall's own sends the signal",
                ));
            }
        };
        Ok(Some(Victim { pod: pod.clone(), container: container.to_owned(), agent }))
    }
}

#[async_trait]
impl Kind for ContainerKill {
    const ABOUT: About = About {
        name: "k8s.container-kill",
        summary: "End a container with TERM, so that it restarts in its pod",
        lands_when: "the cluster showed that it had restarted",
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
            summary: format!("end a container in {count} of {}", self.selector),
            intensity: count.size(),
            needs: self.selector.needs(),
            uses_cluster: true,
            uses_agent_image: true,
            ..Declaration::default()
        }
    }

    async fn plan(&self, site: &Site) -> Result<Plan<Self::Target>, Error> {
        let access = Access::of(site)?;
        let cluster = access.cluster().await?;
        let sampling = Sampling {
            selector: &self.selector,
            count: self.count.unwrap_or_default(),
            min_available: self.min_available,
            removes: false,
            // Exec over a WebSocket counts as `get`, and in newer clusters as `create` too.
            permissions: &[("get", "pods/exec"), ("create", "pods/exec")],
        };
        let candidates = sampling.candidates(&cluster).await?;
        // One stands for all here. Each that is drawn is checked again.
        let mut agent = None;
        if let Some(pod) = candidates.pods().first() {
            let victim = self.examine(access, &cluster, pod).await.map_err(|error| failure(pod, error))?;
            agent = victim.and_then(|victim| victim.agent);
        }
        let description = candidates.describe();
        let mut plan = plan_in(cluster, candidates, &description);
        let Some(agent) = agent else { return Ok(plan) };
        plan.targets.extend(agent.describe());
        plan.needs.extend(agent.need().cloned());
        Ok(plan.losing(["each pod that is drawn keeps an ephemeral container in its spec".to_owned()]))
    }

    async fn start(
        &self,
        (cluster, candidates): Self::Target,
        cx: &Context,
    ) -> Result<Box<dyn Active>, Error> {
        let began = Instant::now();
        let access = Access::of(&cx.site)?;
        let (pods, workloads) = candidates.pick(cx.seed);
        let mut examinations = Vec::new();
        for pod in &pods {
            let examination = self.examine(access, &cluster, pod);
            examinations.push(async move { examination.await.map_err(|error| failure(pod, error)) });
        }
        let victims: Vec<_> = stream::iter(examinations).buffered(AT_ONCE).try_collect().await?;
        let victims: Vec<Victim> = victims.into_iter().flatten().collect();
        let agents: Vec<_> = victims.iter().filter_map(|victim| victim.agent.as_ref()).collect();
        TermAgent::check_image(&agents, &cluster, &access.grants, cx).await?;
        let monitor = Monitor::new(cluster.clone(), Effect::default(), began).awaiting(
            Vec::new(),
            RecoveryMode::Immediate,
            ready_limit(self.ready_timeout),
        );
        Ok(Box::new(ActiveRestart::new(cluster, victims, pods.len(), workloads, monitor, began)))
    }
}
