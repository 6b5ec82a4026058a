//! `k8s.container-kill`: a container that exits and is restarted in its pod.
//!
//! From inside a PID namespace, the kernel passes its first process only the signals that it handles, and never
//! KILL. That holds for an ephemeral container too, so this sends TERM through exec and believes only the restart.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use kube::api::AttachParams;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::Effect;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, Plan, Requirement, Reversal, Site, Surface,
};
use squall_core::pods::{ObjectName, PodSelector};
use squall_core::units::Dur;
use squall_core::words::{count, printable, quote, suggest};
use tokio::time::{Instant, sleep, timeout};

use super::aftermath::{Aftermath, Course};
use super::draw::{Count, Draw, Request};
use super::{AT_ONCE, LOOK_EVERY, plan_in, ready_limit};
use crate::cluster::Cluster;
use crate::events;
use crate::names::listed;
use crate::pods::Pod;
use crate::route::{CLUSTER, cluster_of};

const EXEC_LIMIT: Duration = Duration::from_secs(30);
/// Beyond the pod's grace period.
const EXIT_WAIT: Duration = Duration::from_secs(15);
/// The kubelet waits up to five minutes to restart a container that has exited often.
const RESTART_LIMIT: Duration = Duration::from_secs(330);
const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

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

fn status_of<'a>(pod: &'a Value, container: &str) -> &'a Value {
    let mut statuses = pod["status"]["containerStatuses"].as_array().into_iter().flatten();
    statuses.find(|status| status["name"] == container).unwrap_or(&Value::Null)
}

/// `Some` is why the command failed, which it may also do because the container has ended under it.
async fn send_term(cluster: &Cluster, pod: &Pod, container: &str) -> Result<Option<String>, String> {
    let streams = AttachParams::default().container(container).stderr(false);
    let process = cluster.exec((&pod.namespace, &pod.name), &["sh", "-c", "kill -TERM 1"], &streams).await;
    let mut process = process.map_err(|error| format!("exec failed: {error}"))?;
    let Some(status) = process.take_status() else { return Ok(None) };
    let status = timeout(EXEC_LIMIT, status).await.map_err(|_| "exec gave no answer")?;
    Ok(status.filter(|status| status.status.as_deref() != Some("Success")).and_then(|status| status.message))
}

impl ContainerKill {
    /// The container's name, if its first process is PID 1 to it and it would be restarted.
    fn choose<'a>(&'a self, pod: &'a Value) -> Result<&'a str, String> {
        let spec = &pod["spec"];
        if spec["hostPID"] == true || spec["shareProcessNamespace"] == true {
            return Err("it shares its process namespace, so PID 1 is not the container's".to_owned());
        }
        if spec["restartPolicy"] != "Always" {
            return Err("its `restartPolicy` is not Always".to_owned());
        }
        let names: Vec<&str> = spec["containers"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|each| each["name"].as_str())
            .collect();
        let name = (self.container.as_ref().map(ObjectName::as_str))
            .or(pod["metadata"]["annotations"][DEFAULT_CONTAINER].as_str())
            .or(names.first().copied())
            .unwrap_or_default();
        if names.contains(&name) {
            Ok(name)
        } else {
            Err(format!("it has no container {}\nhelp: {}", quote(name), suggest(name, names)))
        }
    }

    /// `false` if the pod went away instead.
    async fn restart(&self, cluster: &Cluster, pod: &Pod) -> Result<bool, String> {
        let Some(before) = pod.look(cluster).await? else { return Ok(false) };
        let container = self.choose(&before)?;
        let complaint = send_term(cluster, pod, container).await?;
        events::started(cluster, &[pod.touched()], &format!("sent TERM to container {}", quote(container)))
            .await;
        let grace =
            Duration::from_secs(before["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or(30));
        let sent = Instant::now();
        let restarts = status_of(&before, container)["restartCount"].as_u64();
        while let Some(now) = pod.look(cluster).await? {
            let status = status_of(&now, container);
            if status["restartCount"].as_u64() > restarts {
                return Ok(true);
            }
            if sent.elapsed() > RESTART_LIMIT {
                return Err(format!("it was not restarted within {}s", RESTART_LIMIT.as_secs()));
            }
            if status["state"]["running"].is_object() && sent.elapsed() > grace.saturating_add(EXIT_WAIT) {
                let why = complaint.as_deref().map_or("its first process ignores TERM".to_owned(), printable);
                return Err(format!(
                    "{} still runs: {why}\nhelp: `k8s.pod-kill` ends any container",
                    quote(container)
                ));
            }
            sleep(LOOK_EVERY).await;
        }
        Ok(false)
    }
}

fn failure(pod: &Pod, why: &str) -> Error {
    Error::failed(format!("cannot restart a container in pod {}: {why}", quote(&pod.name)))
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
    type Target = (Cluster, Draw);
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
        let request = Request {
            selector: &self.selector,
            count: self.count.unwrap_or_default(),
            min_available: self.min_available,
            removes: false,
            // Exec over a WebSocket counts as `get`, and in newer clusters as `create` too.
            rights: &[("get", "pods/exec"), ("create", "pods/exec")],
        };
        let draw = request.draw(&cluster).await?;
        // One stands for all here. Each that is drawn is checked again.
        if let Some(pod) = draw.candidates().first()
            && let Some(object) = pod.look(&cluster).await?
        {
            self.choose(&object).map_err(|why| failure(pod, &why))?;
        }
        let description = draw.describe();
        Ok(plan_in(cluster, draw, &description))
    }

    async fn start(&self, (cluster, draw): Self::Target, cx: &Context) -> Result<Box<dyn Active>, Error> {
        let (pods, mut groups) = draw.make(cx.seed);
        let acted = Instant::now();
        let restarts: Vec<_> = pods.iter().map(|pod| self.restart(&cluster, pod)).collect();
        let (outcomes, mut restarted): (Vec<_>, _) =
            (stream::iter(restarts).buffered(AT_ONCE).collect().await, Vec::new());
        for (pod, outcome) in pods.iter().zip(outcomes) {
            if outcome.map_err(|why| failure(pod, &why))? {
                groups.iter_mut().for_each(|group| group.excuse_a_restart(pod));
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
        let mut aftermath = Aftermath::new(cluster, Effect::default(), acted).awaiting(
            groups,
            Course::ByThemselves,
            ready_limit(self.ready_timeout),
        );
        aftermath.has_struck(&restarted, effect);
        Ok(Box::new(aftermath))
    }
}
