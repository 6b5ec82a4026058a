//! Checks the agent's image in a pod of its own, because a container that is added to the user's pod stays for good.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use squall_agent::Task;
use squall_core::fault::Context;
use squall_core::policy::{Grants, Need};
use squall_core::words::{printable, quote};
use squall_core::{Error, failed};
use squall_os::variable;
use tokio::time::{Instant, sleep};

use super::container::{AgentSpec, BINARY, POLL, START_LIMIT, confined_to, why_stuck};
use super::own_pod::{DeleteOwnPod, confined_spec, delete, metadata, resources, tolerate_all};
use crate::cluster::{ApiError, Cluster};
use crate::permissions::Permission;
use crate::pod::{PodExt, pods_path};

const CONTAINER: &str = "check";
/// The variable in which the chart and `export job` name the image that Squall itself runs from.
const OWN_IMAGE: &str = "SQUALL_IMAGE";

/// The check for one namespace. Each has its own, since pull secrets differ between namespaces.
pub(super) struct ImageCheck {
    namespace: String,
    image: String,
    /// One of the target pods, on whose node and with whose pull secrets the check runs.
    neighbour: Pod,
}

#[derive(Debug, PartialEq)]
enum CheckResult {
    Works,
    Broken(String),
    /// The pod could not run, for a reason that says nothing about the image.
    Unchecked(String),
}

impl ImageCheck {
    /// The checks that these pods call for. If the credentials do not allow one, it also gives the need to go without.
    pub(super) async fn plan(
        cluster: &Cluster,
        spec: &AgentSpec,
        pods: &[Pod],
    ) -> Result<(Vec<Self>, Option<Need>), Error> {
        let mut namespaces = BTreeMap::<&str, Vec<&Pod>>::new();
        for pod in pods.iter().filter(|_| variable(OWN_IMAGE).as_ref() != Some(&spec.image)) {
            namespaces.entry(pod.metadata.namespace.as_deref().unwrap_or_default()).or_default().push(pod);
        }
        namespaces.retain(|_, pods| !pods.iter().any(|pod| spec.is_running_in(pod)));
        let mut checks = Vec::new();
        let mut need = None;
        for (namespace, pods) in namespaces {
            let mut is_allowed = true;
            for verb in ["create", "get", "delete"] {
                is_allowed &= Permission::new(verb, "pods", Some(namespace)).is_granted(cluster).await?;
            }
            if is_allowed {
                checks.push(Self {
                    namespace: namespace.to_owned(),
                    image: spec.image.clone(),
                    neighbour: pods[0].clone(),
                });
            } else {
                let why = format!("that takes `create`, `get` and `delete` on pods in {}", quote(namespace));
                need = Some(need_to_go_unchecked(&why));
            }
        }
        Ok((checks, need))
    }

    pub(super) fn describe(&self) -> String {
        format!(
            "a pod in {} that tries the agent's image first, and is deleted again",
            quote(&self.namespace)
        )
    }

    /// A pod that fits the `restricted` Pod Security level and a quota, and that no Service or controller selects.
    fn manifest(&self, name: &str) -> Pod {
        let container = Container {
            name: CONTAINER.to_owned(),
            image: Some(self.image.clone()),
            command: Some(Task::CHECK.command(BINARY)),
            termination_message_policy: Some("FallbackToLogsOnError".to_owned()),
            resources: Some(resources(("1m", "16Mi"), ("500m", "64Mi"))),
            security_context: Some(confined_to(&[])),
            ..Container::default()
        };
        // If even its lease is lost, the pod is deleted with its neighbour.
        let owner = OwnerReference {
            api_version: "v1".to_owned(),
            kind: "Pod".to_owned(),
            name: self.neighbour.metadata.name.clone().unwrap_or_default(),
            uid: self.neighbour.metadata.uid.clone().unwrap_or_default(),
            ..OwnerReference::default()
        };
        let metadata = metadata(name, "squall-check", owner);
        let neighbour = self.neighbour.spec.clone().unwrap_or_default();
        let spec = PodSpec {
            containers: vec![container],
            node_name: neighbour.node_name,
            tolerations: Some(tolerate_all()),
            image_pull_secrets: neighbour.image_pull_secrets,
            ..confined_spec()
        };
        Pod { metadata, spec: Some(spec), status: None }
    }

    pub(super) async fn run(&self, cluster: &Cluster, grants: &Grants, cx: &Context) -> Result<(), Error> {
        let namespace = &self.namespace;
        let name = format!("squall-check-{:x}", Timestamp::now().as_nanosecond());
        let (undo, record) = DeleteOwnPod::with_record(cluster, namespace, &name, "tries the agent's image");
        let injecting = cx.leases.take(record).await?;
        let result = match cluster.post(&pods_path(namespace), &self.manifest(&name)).await {
            Ok(_) => {
                injecting.finish();
                let result = await_result(cluster, &undo.path).await;
                // The lease tries again if this fails.
                let _ = delete(cluster, &undo.path).await;
                result?
            }
            Err(error @ ApiError { status: Some(400..500), .. }) => {
                injecting.withdraw();
                CheckResult::Unchecked(error.to_string())
            }
            Err(error) => return Err(error.into()),
        };
        match result {
            CheckResult::Works => Ok(()),
            CheckResult::Unchecked(why) => {
                grants.check([&need_to_go_unchecked(&printable(&why))]).map_err(Error::refused)
            }
            CheckResult::Broken(why) => {
                let image = quote(&self.image);
                let error = failed!(
                    "the agent's image {image} does not work, so no pod was changed: {}",
                    printable(why.trim())
                );
                Err(error.with_help(format!(
                    "give `--agent-image` an image with this version of Squall at {BINARY}"
                )))
            }
        }
    }
}

fn need_to_go_unchecked(why: &str) -> Need {
    Need::Confirmation(format!(
        "add a container that can never be removed, without trying its image first ({why})"
    ))
}

async fn await_result(cluster: &Cluster, path: &str) -> Result<CheckResult, ApiError> {
    let began = Instant::now();
    while began.elapsed() < START_LIMIT {
        let Some(pod) = cluster.get(path).await? else {
            return Ok(CheckResult::Unchecked("the pod that was to try it has been deleted".to_owned()));
        };
        if let Some(result) = result_of(&pod) {
            return Ok(result);
        }
        sleep(POLL).await;
    }
    Ok(CheckResult::Broken(format!("it did not run within {}s", START_LIMIT.as_secs())))
}

/// What the check's pod shows. `None` means that it has yet to finish.
fn result_of(pod: &Pod) -> Option<CheckResult> {
    let status = pod.status.as_ref()?;
    match pod.container_status(CONTAINER).and_then(|status| status.state.as_ref()?.terminated.as_ref()) {
        Some(exit) if exit.exit_code == 0 => Some(CheckResult::Works),
        // The kubelet gives a reason for a pod that it has turned away or evicted.
        _ if status.phase.as_deref() == Some("Failed") && status.reason.is_some() => {
            Some(CheckResult::Unchecked(status.message.clone().unwrap_or_default()))
        }
        Some(exit) => Some(CheckResult::Broken(
            exit.message.clone().unwrap_or(format!("it exited with {}", exit.exit_code)),
        )),
        None => why_stuck(pod, CONTAINER).map(CheckResult::Broken),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_the_container_itself_shows_that_an_image_is_broken() {
        let container = |state| json!({"containerStatuses": [{"name": CONTAINER, "state": state}]});
        let broken = |why: &str| Some(CheckResult::Broken(why.to_owned()));
        for (status, result) in [
            (container(json!({"terminated": {"exitCode": 0}})), Some(CheckResult::Works)),
            (container(json!({"terminated": {"exitCode": 3}})), broken("it exited with 3")),
            (
                container(json!({"waiting": {"reason": "ErrImagePull", "message": "no"}})),
                broken("ErrImagePull: no"),
            ),
            (container(json!({"waiting": {"reason": "ContainerCreating"}})), None),
            (
                json!({"phase": "Failed", "reason": "OutOfcpu", "message": "full"}),
                Some(CheckResult::Unchecked("full".to_owned())),
            ),
        ] {
            assert_eq!(result_of(&from_value(json!({"status": status})).unwrap()), result);
        }
    }
}
