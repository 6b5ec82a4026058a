//! The ephemeral container that an agent runs in. It cannot be removed, so one that will do is used again.

use std::time::Duration;

use http::Method;
use kube::api::{AttachParams, AttachedProcess};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use squall_core::Error;
use squall_core::words::quote;
use tokio::time::{Instant, sleep};

use super::wire;
use crate::cluster::Cluster;
use crate::pods::Pod;

const PREFIX: &str = "squall-agent-";
pub(super) const BINARY: &str = "/squall";
/// To change the pod's network, and to see and signal another user's processes.
const CAPABILITIES: [&str; 4] = ["NET_ADMIN", "SYS_PTRACE", "DAC_READ_SEARCH", "KILL"];
/// It includes pulling the image.
pub(super) const START_LIMIT: Duration = Duration::from_secs(180);
pub(super) const POLL: Duration = Duration::from_millis(250);

/// What a fault asks of the ephemeral container.
pub(super) struct Wanted {
    pub(super) image: String,
    pub(super) is_privileged: bool,
    /// The pod's container to act in, if one was named.
    pub(super) container: Option<String>,
}

/// An ephemeral container that was seen to run.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Sidecar {
    pub(super) namespace: String,
    pub(super) pod: String,
    uid: String,
    pub(super) name: String,
    pub(super) target: String,
    pub(super) target_id: String,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(super) fn status_of<'a>(pod: &'a Value, name: &str) -> &'a Value {
    let lists = ["containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"];
    let mut all = lists.into_iter().flat_map(|list| items(&pod["status"][list]));
    all.find(|status| status["name"] == name).unwrap_or(&Value::Null)
}

/// The runtime's id for a container, while it runs.
fn running_id<'a>(pod: &'a Value, name: &str) -> Option<&'a str> {
    let status = status_of(pod, name);
    status["containerID"].as_str()?.rsplit('/').next().filter(|_| status["state"]["running"].is_object())
}

/// Why a container that waits will not start.
pub(super) fn why_stuck(status: &Value) -> Option<String> {
    let waiting = &status["state"]["waiting"];
    let reason = waiting["reason"].as_str()?;
    let is_stuck = ["Err", "BackOff", "Invalid"].iter().any(|word| reason.contains(word));
    is_stuck.then(|| format!("{reason}: {}", waiting["message"].as_str().unwrap_or_default()))
}

/// `None` if it is gone, or its name is now another pod's.
pub(super) async fn fetch(cluster: &Cluster, pod: &Pod) -> Result<Option<Value>, String> {
    Ok(cluster.get(&pod.path()).await?.filter(|found| found["metadata"]["uid"] == pod.uid))
}

impl Wanted {
    /// The container to act in. Refuses a pod from which a fault would reach the node.
    pub(super) fn target_in(&self, pod: &Value) -> Result<String, Error> {
        let name = quote(pod["metadata"]["name"].as_str().unwrap_or_default());
        if let Some(key) = ["hostNetwork", "hostPID"].into_iter().find(|key| pod["spec"][key] == true) {
            return Err(Error::refused(format!(
                "pod {name} has `{key}`, so a fault in it could reach its node\nhelp: choose other pods"
            )));
        }
        let lasting = items(&pod["spec"]["initContainers"]).filter(|each| each["restartPolicy"] == "Always");
        let names: Vec<_> = items(&pod["spec"]["containers"])
            .chain(lasting)
            .filter_map(|each| each["name"].as_str())
            .collect();
        let annotated = pod["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"].as_str();
        let chosen = self.container.as_deref().or(annotated).or(names.first().copied()).unwrap_or_default();
        if !names.contains(&chosen) {
            let help = squall_core::words::suggest(chosen, names);
            return Err(Error::failed(format!(
                "pod {name} has no container {}\nhelp: {help}",
                quote(chosen)
            )));
        }
        Ok(chosen.to_owned())
    }

    /// The name of an ephemeral container that will do, and has not exited.
    pub(super) fn reusable<'a>(&self, pod: &'a Value, target: &str) -> Option<&'a str> {
        let fitting = items(&pod["spec"]["ephemeralContainers"]).filter(|each| {
            each["image"] == self.image
                && each["targetContainerName"] == target
                && (!self.is_privileged || each["securityContext"]["privileged"] == true)
        });
        let mut names = fitting.filter_map(|each| each["name"].as_str());
        names.find(|name| name.starts_with(PREFIX) && status_of(pod, name)["state"]["terminated"].is_null())
    }

    /// Whether the pod runs an agent from this very image.
    pub(super) fn is_proven_in(&self, pod: &Value) -> bool {
        let agents = items(&pod["spec"]["ephemeralContainers"]).filter(|each| each["image"] == self.image);
        let mut names = agents.filter_map(|each| each["name"].as_str());
        names.any(|name| name.starts_with(PREFIX) && running_id(pod, name).is_some())
    }

    fn patch(&self, pod: &Value, target: &str) -> Value {
        let is_free =
            |name: &String| items(&pod["spec"]["ephemeralContainers"]).all(|each| each["name"] != *name);
        let mut security = json!({ "runAsUser": 0, "runAsGroup": 0, "runAsNonRoot": false });
        if self.is_privileged {
            security["privileged"] = true.into();
        } else {
            security["allowPrivilegeEscalation"] = false.into();
            security["capabilities"] = json!({ "drop": ["ALL"], "add": CAPABILITIES });
        }
        json!({
            // So that two faults which start together do not add one each.
            "metadata": { "resourceVersion": pod["metadata"]["resourceVersion"] },
            "spec": { "ephemeralContainers": [{
                "name": (1..u32::MAX).map(|number| format!("{PREFIX}{number}")).find(is_free),
                "image": self.image,
                "command": [BINARY, "agent", wire::IDLE],
                "targetContainerName": target,
                "securityContext": security,
            }]},
        })
    }

    /// Finds or adds the container, and waits until it runs. `None` if the pod goes away first.
    pub(super) async fn provide(&self, cluster: &Cluster, pod: &Pod) -> Result<Option<Sidecar>, Error> {
        let began = Instant::now();
        let mut has_added = false;
        let failed =
            |why: String| Error::failed(format!("cannot start the agent in pod {}: {why}", quote(&pod.name)));
        while began.elapsed() < START_LIMIT {
            let found = fetch(cluster, pod).await.map_err(failed)?;
            let Some(found) = found.filter(|found| found["metadata"]["deletionTimestamp"].is_null()) else {
                return Ok(None);
            };
            let target = self.target_in(&found)?;
            match (self.reusable(&found, &target), running_id(&found, &target)) {
                (_, None) => {}
                (Some(name), Some(target_id)) if running_id(&found, name).is_some() => {
                    let Pod { namespace, name: pod, uid, .. } = pod.clone();
                    return Ok(Some(Sidecar {
                        namespace,
                        pod,
                        uid,
                        name: name.to_owned(),
                        target,
                        target_id: target_id.to_owned(),
                    }));
                }
                (Some(name), _) => {
                    if let Some(why) = why_stuck(status_of(&found, name)) {
                        return Err(failed(format!("{why}\nhelp: check `--agent-image`")));
                    }
                }
                (None, _) if has_added => {
                    return Err(failed(format!(
                        "its container exited\nhelp: `--agent-image` must have Squall at {BINARY}"
                    )));
                }
                (None, _) => {
                    let path = pod.path() + "/ephemeralcontainers";
                    let patch = self.patch(&found, &target);
                    match cluster
                        .call(Method::PATCH, &path, Some(("application/strategic-merge-patch+json", &patch)))
                        .await
                    {
                        Ok(_) => has_added = true,
                        Err(error) if matches!(error.status, Some(404 | 409)) => {}
                        Err(error) => return Err(failed(error.to_string())),
                    }
                }
            }
            sleep(POLL).await;
        }
        Err(failed(format!("it did not run within {}s", START_LIMIT.as_secs())))
    }
}

/// What has become of a sidecar.
#[derive(PartialEq)]
pub(super) enum Fate {
    Running,
    /// The container that it acted in still runs.
    Exited,
    /// With the container that it acted in, or the whole pod.
    GoneWithTarget,
}

impl Sidecar {
    pub(super) fn pod(&self) -> Pod {
        Pod {
            namespace: self.namespace.clone(),
            name: self.pod.clone(),
            uid: self.uid.clone(),
            ..Pod::default()
        }
    }

    pub(super) async fn fate(&self, cluster: &Cluster) -> Result<Fate, String> {
        Ok(match fetch(cluster, &self.pod()).await? {
            Some(pod) if running_id(&pod, &self.name).is_some() => Fate::Running,
            Some(pod) if running_id(&pod, &self.target) == Some(&self.target_id) => Fate::Exited,
            _ => Fate::GoneWithTarget,
        })
    }

    /// Starts `squall agent` in it. Dropping the result hangs up.
    pub(super) async fn exec(&self, cluster: &Cluster, task: &[&str]) -> Result<AttachedProcess, String> {
        let pipes = AttachParams::default().container(&self.name).stdin(true).stdout(true).stderr(false);
        let started =
            cluster.exec((&self.namespace, &self.pod), &[&[BINARY, "agent"], task].concat(), &pipes).await;
        started.map_err(|error| format!("cannot reach the agent: {error}"))
    }
}
