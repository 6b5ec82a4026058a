//! The ephemeral container that agents run in. It cannot be removed from its pod, so a suitable one is used again.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Capabilities, EphemeralContainer, Pod, SecurityContext, VolumeMount};
use kube::api::AttachParams;
use serde::{Deserialize, Serialize};
use squall_agent::{Pipes, Task};
use squall_core::fault::{Probing, Undo};
use squall_core::words::{quote, suggest};
use squall_core::{Error, failed};
use tokio::time::{Instant, sleep};
use tracing::debug;

use super::probing;
use super::volumes::{self, FileAccess};
use crate::cluster::{ApiError, Cluster};
use crate::patch::{MetadataPatch, Patch, SpecPatch};
use crate::pod::{PodExt, PodSummary};

const PREFIX: &str = "squall-agent-";
/// Where the agent's image has Squall.
pub(super) const BINARY: &str = "/squall";
/// The capabilities to change the pod's network, to send on delayed packets, and to see and signal another user's processes.
const CAPABILITIES: [&str; 5] = ["NET_ADMIN", "NET_RAW", "SYS_PTRACE", "DAC_READ_SEARCH", "KILL"];
/// The capabilities to enter another user's container, to change its files, and to keep other writers out meanwhile.
const FILE_CAPABILITIES: [&str; 6] = ["SYS_PTRACE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "LEASE"];
/// The capabilities of an agent that only undoes a change on its own mount of a volume, and so enters no container.
const VOLUME_CAPABILITIES: [&str; 5] = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "LEASE"];
/// How long a container has to start, which includes pulling its image.
pub(super) const START_LIMIT: Duration = Duration::from_secs(180);
pub(super) const POLL: Duration = Duration::from_millis(250);

/// What a fault requires of the ephemeral container.
pub(super) struct AgentSpec {
    pub(super) image: String,
    pub(super) is_privileged: bool,
    /// The pod's container to act in, if the scenario names one.
    pub(super) container: Option<String>,
    pub(super) files: FileAccess,
}

/// An ephemeral container that was seen to run. Undo records hold it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct AgentContainer {
    pub(super) namespace: String,
    pub(super) pod: String,
    /// The pod's UID.
    uid: String,
    pub(super) name: String,
    /// The name of the container that the agent acts in. It is empty if the agent has joined none.
    pub(super) target: String,
    /// The container runtime's id for `target`.
    pub(super) target_id: String,
    /// The pod's volume claims, by the paths at which an agent mounts them.
    #[serde(skip)]
    pub(super) claims: BTreeMap<PathBuf, String>,
    #[serde(skip)]
    pub(super) probing: Probing,
}

/// What has become of an agent's container.
pub(super) enum AgentState {
    Running,
    /// The agent's container has exited, while the container that it acted in still runs.
    Exited,
    /// The agent's container is gone with the container that it acted in, or with the whole pod.
    GoneWithTarget,
}

fn ephemeral_containers(pod: &Pod) -> impl Iterator<Item = &EphemeralContainer> {
    pod.spec.iter().flat_map(|spec| &spec.ephemeral_containers).flatten()
}

/// The container runtime's id for a container, while the container runs.
fn running_id<'a>(pod: &'a Pod, name: &str) -> Option<&'a str> {
    pod.running(name)?.container_id.as_deref()?.rsplit('/').next()
}

fn has_exited(pod: &Pod, name: &str) -> bool {
    pod.container_status(name).and_then(|status| status.state.as_ref()?.terminated.as_ref()).is_some()
}

/// Why a container will not start, if the kubelet's reason for its waiting is one that does not pass by itself.
pub(super) fn why_stuck(pod: &Pod, name: &str) -> Option<String> {
    let waiting = pod.container_status(name)?.state.as_ref()?.waiting.as_ref()?;
    let reason = waiting.reason.as_ref()?;
    let is_stuck = ["Err", "BackOff", "Invalid"].iter().any(|word| reason.contains(word));
    is_stuck.then(|| format!("{reason}: {}", waiting.message.as_deref().unwrap_or_default()))
}

/// The key of the pod's spec through which an agent with this access would reach the node, if there is one.
pub(super) fn shared_with_node(pod: &Pod, files: &FileAccess) -> Option<&'static str> {
    let spec = pod.spec.as_ref()?;
    // With `hostIPC`, the pod's `/dev/shm` is the node's.
    let host_ipc = spec.host_ipc.filter(|_| !matches!(files, FileAccess::None));
    let shared = [("hostNetwork", spec.host_network), ("hostPID", spec.host_pid), ("hostIPC", host_ipc)];
    shared.into_iter().find(|(_, is_shared)| *is_shared == Some(true)).map(|(key, _)| key)
}

/// A security context that has only these capabilities, and can gain no others.
pub(super) fn confined_to(capabilities: &[&str]) -> SecurityContext {
    let add = (!capabilities.is_empty()).then(|| capabilities.iter().map(ToString::to_string).collect());
    SecurityContext {
        allow_privilege_escalation: Some(false),
        capabilities: Some(Capabilities { add, drop: Some(vec!["ALL".to_owned()]) }),
        ..SecurityContext::default()
    }
}

impl AgentSpec {
    /// The name of the container to act in. A pod from which a fault would reach the node is refused.
    pub(super) fn target_in<'a>(&'a self, pod: &'a Pod) -> Result<&'a str, Error> {
        let name = quote(pod.metadata.name.as_deref().unwrap_or_default());
        let spec = pod.spec.as_ref().ok_or_else(|| failed!("pod {name} has no spec"))?;
        if let Some(key) = shared_with_node(pod, &self.files) {
            let message = format!("pod {name} has `{key}`, so a fault in it could reach its node");
            return Err(Error::refused(message).with_help("choose other pods"));
        }
        let sidecars = spec
            .init_containers
            .iter()
            .flatten()
            .filter(|each| each.restart_policy.as_deref() == Some("Always"));
        let names: Vec<_> = spec.containers.iter().chain(sidecars).map(|each| each.name.as_str()).collect();
        let target = self.container.as_deref().unwrap_or(pod.default_container());
        let target = super::container_choice::by_index(pod, target).unwrap_or(target);
        if !names.contains(&target) {
            return Err(
                failed!("pod {name} has no container {}", quote(target)).with_help(suggest(target, names))
            );
        }
        Ok(target)
    }

    /// The pod's agent containers that have this image.
    fn agents_in<'a>(&self, pod: &'a Pod) -> impl Iterator<Item = &'a EphemeralContainer> {
        ephemeral_containers(pod)
            .filter(|each| each.name.starts_with(PREFIX) && each.image.as_ref() == Some(&self.image))
    }

    fn capabilities(&self) -> &'static [&'static str] {
        match self.files {
            FileAccess::None => &CAPABILITIES,
            FileAccess::OfContainer => &FILE_CAPABILITIES,
            FileAccess::OfPod(_) => &VOLUME_CAPABILITIES,
        }
    }

    /// The name of an agent container that meets this spec, and has not exited. `target` is the container that it joins.
    pub(super) fn reusable<'a>(&self, pod: &'a Pod, target: Option<&str>) -> Option<&'a str> {
        let mounts = self.files.mounts(pod, target);
        let is_suitable = |agent: &&EphemeralContainer| {
            let security = agent.security_context.clone().unwrap_or_default();
            let added = security.capabilities.and_then(|capabilities| capabilities.add).unwrap_or_default();
            let is_capable = self.capabilities().iter().all(|needed| added.iter().any(|each| each == needed));
            let has_mount = |wanted: &VolumeMount| {
                let mut own = agent.volume_mounts.iter().flatten();
                own.any(|each| each.name == wanted.name && each.mount_path == wanted.mount_path)
            };
            agent.target_container_name.as_deref() == target
                && (security.privileged == Some(true) || (is_capable && !self.is_privileged))
                && mounts.iter().all(has_mount)
                && !has_exited(pod, &agent.name)
        };
        self.agents_in(pod).find(is_suitable).map(|agent| agent.name.as_str())
    }

    /// Whether the pod runs an agent from this image, which shows that the image works.
    pub(super) fn is_running_in(&self, pod: &Pod) -> bool {
        self.agents_in(pod).any(|agent| running_id(pod, &agent.name).is_some())
    }

    fn patch(&self, pod: &Pod, target: Option<&str>) -> Patch {
        let is_free = |name: &String| ephemeral_containers(pod).all(|each| each.name != *name);
        let security = if self.is_privileged {
            SecurityContext { privileged: Some(true), ..SecurityContext::default() }
        } else {
            confined_to(self.capabilities())
        };
        let container = EphemeralContainer {
            name: (1..u32::MAX).map(|number| format!("{PREFIX}{number}")).find(is_free).unwrap_or_default(),
            image: Some(self.image.clone()),
            command: Some(Task::Idle.command(BINARY)),
            target_container_name: target.map(str::to_owned),
            volume_mounts: Some(self.files.mounts(pod, target)).filter(|mounts| !mounts.is_empty()),
            security_context: Some(SecurityContext {
                run_as_user: Some(0),
                run_as_group: Some(0),
                run_as_non_root: Some(false),
                ..security
            }),
            ..EphemeralContainer::default()
        };
        Patch {
            // With this precondition, two faults that start together do not add a container each.
            metadata: MetadataPatch::if_unchanged(&pod.metadata),
            spec: Some(SpecPatch::EphemeralContainers(vec![container])),
        }
    }

    /// Finds or adds the container, and waits until it runs. `None` means that the pod went away first.
    pub(super) async fn find_or_add(
        &self,
        cluster: &Cluster,
        pod: &PodSummary,
    ) -> Result<Option<AgentContainer>, Error> {
        let began = Instant::now();
        let mut has_added = false;
        let cannot_start =
            |error: Error| error.context(format!("cannot start the agent in pod {}", quote(&pod.name)));
        while began.elapsed() < START_LIMIT {
            let found = pod.fetch(cluster).await.map_err(|error| cannot_start(error.into()))?;
            let Some(found) = found.filter(|found| !found.is_terminating()) else { return Ok(None) };
            let target = match self.files {
                FileAccess::OfPod(_) => None,
                _ => Some(self.target_in(&found)?),
            };
            let target_id = target.map_or(Some(""), |target| running_id(&found, target));
            match (self.reusable(&found, target), target_id) {
                (_, None) => {}
                (Some(name), Some(target_id)) if running_id(&found, name).is_some() => {
                    return Ok(Some(AgentContainer {
                        namespace: pod.namespace.clone(),
                        pod: pod.name.clone(),
                        uid: pod.uid.clone(),
                        name: name.to_owned(),
                        target: target.unwrap_or_default().to_owned(),
                        target_id: target_id.to_owned(),
                        claims: volumes::claims(&found),
                        probing: probing::of(&found),
                    }));
                }
                (Some(name), _) => {
                    if let Some(why) = why_stuck(&found, name) {
                        return Err(cannot_start(Error::failed(why).with_help("check `--agent-image`")));
                    }
                }
                (None, _) if has_added => {
                    let help = format!("`--agent-image` must have Squall at {BINARY}");
                    return Err(cannot_start(failed!("its container exited").with_help(help)));
                }
                (None, _) => {
                    debug!(
                        pod = pod.name,
                        self.is_privileged, "the pod has no suitable agent, so one is added"
                    );
                    match cluster
                        .patch(&(pod.path() + "/ephemeralcontainers"), &self.patch(&found, target))
                        .await
                    {
                        Ok(_) => has_added = true,
                        Err(ApiError { status: Some(404 | 409), .. }) => {}
                        Err(error) => return Err(cannot_start(error.into())),
                    }
                }
            }
            sleep(POLL).await;
        }
        Err(cannot_start(failed!("it did not run within {}s", START_LIMIT.as_secs())))
    }
}

impl AgentContainer {
    pub(super) fn pod(&self) -> PodSummary {
        PodSummary {
            namespace: self.namespace.clone(),
            name: self.pod.clone(),
            uid: self.uid.clone(),
            ..PodSummary::default()
        }
    }

    /// The PersistentVolumeClaim that the change of one of this agent's leases is on.
    pub(super) fn claim_of(&self, lease: &Undo) -> Option<String> {
        self.claims.get(lease.volume.as_ref()?).cloned()
    }

    pub(super) async fn state(&self, cluster: &Cluster) -> Result<AgentState, ApiError> {
        Ok(match self.pod().fetch(cluster).await? {
            Some(pod) if running_id(&pod, &self.name).is_some() => AgentState::Running,
            Some(pod) if running_id(&pod, &self.target) == Some(&self.target_id) => AgentState::Exited,
            _ => AgentState::GoneWithTarget,
        })
    }

    /// Starts an agent process in this container.
    pub(super) async fn exec(&self, cluster: &Cluster, task: Task<'_>) -> Result<Pipes, Error> {
        exec(cluster, &self.namespace, &self.pod, &self.name, &task.command(BINARY)).await
    }
}

/// Starts an agent's command in a container of a pod.
pub(super) async fn exec(
    cluster: &Cluster,
    namespace: &str,
    pod: &str,
    container: &str,
    command: &[String],
) -> Result<Pipes, Error> {
    let streams = AttachParams::default().container(container).stdin(true).stdout(true).stderr(false);
    let started = cluster.exec(namespace, pod, command, &streams).await;
    let mut process = started.map_err(|error| Error::from(error).context("cannot reach the agent"))?;
    let (input, output) = process.stdin().zip(process.stdout()).ok_or(failed!("the agent has no pipes"))?;
    Ok(Pipes { input: Box::new(input), output: Box::new(output), connection: Box::new(process) })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn spec(is_privileged: bool) -> AgentSpec {
        AgentSpec { image: "squall:1".to_owned(), is_privileged, container: None, files: FileAccess::None }
    }

    /// A pod with an agent that has exited, and a confined one that runs.
    fn pod() -> Pod {
        let agent = |name| {
            let security = json!({"capabilities": {"add": CAPABILITIES}});
            json!({"name": name, "image": "squall:1", "targetContainerName": "app", "securityContext": security})
        };
        from_value(json!({
            "metadata": {"name": "web", "resourceVersion": "7"},
            "spec": {"containers": [{"name": "app"}], "ephemeralContainers": [agent("squall-agent-1"), agent("squall-agent-2")]},
            "status": {"ephemeralContainerStatuses": [{"name": "squall-agent-1", "state": {"terminated": {}}}]},
        }))
        .unwrap()
    }

    #[test]
    fn an_agent_is_used_again_only_if_it_lives_and_has_the_target_and_the_privileges() {
        assert_eq!(spec(false).reusable(&pod(), Some("app")), Some("squall-agent-2"));
        assert_eq!(spec(false).reusable(&pod(), Some("other")), None);
        assert_eq!(spec(true).reusable(&pod(), Some("app")), None);
        let for_files = AgentSpec { files: FileAccess::OfContainer, ..spec(false) };
        assert_eq!(for_files.reusable(&pod(), Some("app")), None);
    }

    #[test]
    fn the_patch_adds_one_confined_container_to_the_pod_as_it_was_read() {
        let patch = spec(false).patch(&pod(), Some("app"));
        assert_eq!(patch.content_type(), "application/strategic-merge-patch+json");
        let container = json!({
            "name": "squall-agent-3", "image": "squall:1", "command": ["/squall", "agent", "idle"],
            "targetContainerName": "app",
            "securityContext": {
                "runAsUser": 0, "runAsGroup": 0, "runAsNonRoot": false, "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"], "add": CAPABILITIES},
            },
        });
        assert_eq!(
            json!(patch),
            json!({"metadata": {"resourceVersion": "7"}, "spec": {"ephemeralContainers": [container]}})
        );
    }
}
