//! `k8s.container-kill`: a container that exits and is restarted in its pod.
//!
//! From inside a PID namespace, the kernel passes its first process only the signals that it handles, and never
//! KILL. That holds for an ephemeral container too, so this sends TERM through exec and believes only the restart.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::Effect;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, Plan, Requirement, Reversal, Site, Surface,
};
use squall_core::pods::{ObjectName, PodSelector};
use squall_core::units::Dur;
use squall_core::words::{count, printable, quote, suggest};
use squall_core::{Error, failed};
use tokio::time::{Instant, sleep, timeout};

use super::monitor::{Monitor, RecoveryMode};
use super::sampling::{Candidates, Count, Sampling};
use super::{AT_ONCE, plan_in, ready_limit};
use crate::access::{CLUSTER, cluster_of};
use crate::cluster::{Cluster, POLL_INTERVAL};
use crate::events;
use crate::names::listed;
use crate::pod::{PodExt, PodSummary, grace_seconds};

const EXEC_LIMIT: Duration = Duration::from_secs(30);
/// How long a container has to exit, beyond the pod's grace period.
const EXIT_WAIT: Duration = Duration::from_secs(15);
/// The kubelet waits up to five minutes to restart a container that has exited often.
const RESTART_LIMIT: Duration = Duration::from_secs(330);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ContainerKill {
    #[serde(rename = "..selector")]
    #[schemars(flatten)]
    selector: PodSelector,
    /// In how many of the Ready pods, drawn at random. Default: 1.
    count: Option<Count>,
    /// The container, which needs `sh` and must exit on TERM. Default: the one that kubectl would choose.
    container: Option<ObjectName>,
    /// How many of the Ready pods must remain. Without it or `count: all`, a workload that is short of pods is left alone.
    min_available: Option<u32>,
    /// How long the workload has, once the run's faults have ended, to be whole again. Default: 2m.
    ready_timeout: Option<Dur>,
}

fn restart_count(pod: &Pod, container: &str) -> Option<i32> {
    pod.container_status(container).map(|status| status.restart_count)
}

/// Sends TERM to the container's first process. `Some` is the command's complaint, which is no error, since the
/// container may have ended under it.
async fn send_term(cluster: &Cluster, pod: &PodSummary, container: &str) -> Result<Option<String>, Error> {
    let streams = AttachParams::default().container(container).stderr(false);
    let command = ["sh", "-c", "kill -TERM 1"].map(str::to_owned);
    let process = cluster.exec(&pod.namespace, &pod.name, &command, &streams).await;
    let mut process = process.map_err(|error| Error::from(error).context("exec failed"))?;
    let Some(status) = process.take_status() else { return Ok(None) };
    let status = timeout(EXEC_LIMIT, status).await.map_err(|_| failed!("exec gave no answer"))?;
    Ok(status.filter(|status| status.status.as_deref() != Some("Success")).and_then(|status| status.message))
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

    /// Ends the container and waits for its restart. `false` means that the pod went away instead.
    async fn restart(&self, cluster: &Cluster, pod: &PodSummary) -> Result<bool, Error> {
        let Some(before) = pod.fetch_if_live(cluster).await? else { return Ok(false) };
        let container = self.choose(&before)?;
        let complaint = send_term(cluster, pod, container).await?;
        events::started(cluster, &[pod.reference()], &format!("sent TERM to container {}", quote(container)))
            .await;
        let grace = Duration::from_secs(grace_seconds(before.spec.as_ref()));
        let sent = Instant::now();
        let restarts = restart_count(&before, container);
        while let Some(now) = pod.fetch_if_live(cluster).await? {
            if restart_count(&now, container) > restarts {
                return Ok(true);
            }
            if sent.elapsed() > RESTART_LIMIT {
                return Err(failed!("it was not restarted within {}s", RESTART_LIMIT.as_secs()));
            }
            if now.running(container).is_some() && sent.elapsed() > grace.saturating_add(EXIT_WAIT) {
                let why = complaint.as_deref().map_or("its first process ignores TERM".to_owned(), printable);
                return Err(failed!("{} still runs: {why}", quote(container))
                    .with_help("`k8s.pod-kill` ends any container"));
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(false)
    }
}

fn failure(pod: &PodSummary, error: Error) -> Error {
    error.context(format!("cannot restart a container in pod {}", quote(&pod.name)))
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
            ..Declaration::default()
        }
    }

    async fn plan(&self, site: &Site) -> Result<Plan<Self::Target>, Error> {
        let cluster = cluster_of(site).await?;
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
        if let Some(pod) = candidates.pods().first()
            && let Some(object) = pod.fetch_if_live(&cluster).await?
        {
            self.choose(&object).map_err(|error| failure(pod, error))?;
        }
        let description = candidates.describe();
        Ok(plan_in(cluster, candidates, &description))
    }

    async fn start(
        &self,
        (cluster, candidates): Self::Target,
        cx: &Context,
    ) -> Result<Box<dyn Active>, Error> {
        let (pods, mut workloads) = candidates.pick(cx.seed);
        let acted = Instant::now();
        let restarts: Vec<_> = pods.iter().map(|pod| self.restart(&cluster, pod)).collect();
        let outcomes: Vec<_> = stream::iter(restarts).buffered(AT_ONCE).collect().await;
        let mut restarted = Vec::new();
        for (pod, outcome) in pods.iter().zip(outcomes) {
            if outcome.map_err(|error| failure(pod, error))? {
                workloads.iter_mut().for_each(|health| health.expect_restart(pod));
                restarted.push(pod);
            }
        }
        let seen = restarted.len();
        let mut detail = format!(
            "the cluster showed a container restart in {seen} of {}",
            count(pods.len() as u64, "pod")
        );
        if seen > 0 {
            detail += &format!(" ({})", listed(restarted.iter().map(|pod| pod.name.as_str())));
        }
        let effect = Effect::measured(seen > 0, pods.len() as f64, seen as f64, "containers", detail);
        let mut monitor = Monitor::new(cluster, Effect::default(), acted).awaiting(
            workloads,
            RecoveryMode::Immediate,
            ready_limit(self.ready_timeout),
        );
        monitor.record_targets(&restarted, effect);
        Ok(Box::new(monitor))
    }
}
