//! Tries the agent's image in a pod of its own, because a container that is added to the user's pod stays for good.

use std::collections::BTreeMap;

use async_trait::async_trait;
use http::Method;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use squall_core::Error;
use squall_core::fault::{Context, Injection, Undo, UndoAction};
use squall_core::policy::Need;
use squall_core::words::{printable, quote};
use tokio::time::{Instant, sleep};

use super::sidecar::{BINARY, POLL, START_LIMIT, Wanted, status_of, why_stuck};
use super::visit::Mission;
use super::wire::{CHECK, VERSION};
use crate::cluster::{Address, ApiError, Cluster};
use crate::pods::pods_path;
use crate::rights::Right;
use squall_os::variable;

const CONTAINER: &str = "check";
/// The chart and `export job` set it to the image that Squall itself runs from.
const OWN_IMAGE: &str = "SQUALL_IMAGE";

/// For one namespace, whose pull secrets may differ from another's.
pub(super) struct Trial {
    namespace: String,
    /// One of the target pods, beside which the trial runs.
    model: Value,
}

enum Verdict {
    Works,
    Broken(String),
    /// The pod could not run, for a reason that says nothing about the image.
    Untried(String),
}

impl Trial {
    /// The trials that these pods call for, and the need to go without those that the credentials do not allow.
    pub(super) async fn plan(
        cluster: &Cluster,
        wanted: &Wanted,
        pods: impl Iterator<Item = &Value>,
    ) -> Result<(Vec<Self>, Option<Need>), Error> {
        let mut namespaces = BTreeMap::<&str, Vec<&Value>>::new();
        for pod in pods.filter(|_| variable(OWN_IMAGE).as_ref() != Some(&wanted.image)) {
            namespaces
                .entry(pod["metadata"]["namespace"].as_str().unwrap_or_default())
                .or_default()
                .push(pod);
        }
        namespaces.retain(|_, pods| !pods.iter().any(|pod| wanted.is_proven_in(pod)));
        let mut trials = Vec::new();
        let mut need = None;
        for (namespace, pods) in namespaces {
            let mut is_allowed = true;
            for verb in ["create", "get", "delete"] {
                is_allowed &= Right::new(verb, "pods", Some(namespace)).is_granted(cluster).await?;
            }
            if is_allowed {
                trials.push(Self { namespace: namespace.to_owned(), model: pods[0].clone() });
            } else {
                need = Some(untried(&format!(
                    "that takes `create`, `get` and `delete` on pods in {}",
                    quote(namespace)
                )));
            }
        }
        Ok((trials, need))
    }

    pub(super) fn describe(&self) -> String {
        format!(
            "a pod in {} that tries the agent's image first, and is deleted again",
            quote(&self.namespace)
        )
    }

    /// It fits the `restricted` Pod Security level and a quota, and no Service or controller selects it.
    fn manifest(&self, name: &str, image: &str) -> Value {
        let metadata = &self.model["metadata"];
        let spec = &self.model["spec"];
        let container = json!({
            "name": CONTAINER, "image": image, "command": [BINARY, "agent", CHECK, VERSION],
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "resources": { "requests": { "cpu": "1m", "memory": "16Mi" }, "limits": { "cpu": "500m", "memory": "64Mi" } },
            "securityContext": { "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } },
        });
        json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {
                "name": name,
                "labels": { "app.kubernetes.io/name": "squall-check", "sidecar.istio.io/inject": "false" },
                // If even its lease is lost, it goes with that pod.
                "ownerReferences": [{ "apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"] }],
            },
            "spec": {
                "containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": 0,
                "nodeName": spec["nodeName"], "tolerations": [{ "operator": "Exists" }],
                "imagePullSecrets": spec["imagePullSecrets"], "automountServiceAccountToken": false,
                "securityContext": { "runAsNonRoot": true, "runAsUser": 65532, "seccompProfile": { "type": "RuntimeDefault" } },
            },
        })
    }

    pub(super) async fn run(&self, mission: &Mission, cx: &Context) -> Result<(), Error> {
        let cluster = &mission.cluster;
        let image = &mission.wanted.image;
        let namespace = &self.namespace;
        let name = format!("squall-check-{:x}", Timestamp::now().as_nanosecond());
        let pod = DeleteTrialPod {
            cluster: cluster.address.clone(),
            path: format!("{}/{name}", pods_path(namespace)),
        };
        let by_hand = format!("run `{} -n {namespace} delete pod {name}`", cluster.address.route.kubectl());
        let change = format!("pod {} in {} tries the agent's image", quote(&name), quote(namespace));
        let injecting = cx.leases.take(Undo::new(&pod, change, by_hand)).await?;
        let verdict = match cluster.post(&pods_path(namespace), &self.manifest(&name, image)).await {
            Ok(_) => {
                injecting.finish();
                let verdict = pod.await_verdict(cluster).await;
                // Its lease tries again if this fails.
                let _ = pod.delete(cluster).await;
                verdict?
            }
            Err(error @ ApiError { status: Some(400..500), .. }) => {
                injecting.withdraw();
                Verdict::Untried(error.to_string())
            }
            Err(error) => return Err(error.into()),
        };
        match verdict {
            Verdict::Works => Ok(()),
            Verdict::Untried(why) => {
                mission.grants.check([&untried(&printable(&why))]).map_err(Error::refused)
            }
            Verdict::Broken(why) => Err(Error::failed(format!(
                "the agent's image {} does not work, so no pod was changed: {}\n\
                 help: give `--agent-image` an image with this version of Squall at {BINARY}",
                quote(image),
                printable(why.trim())
            ))),
        }
    }
}

fn untried(why: &str) -> Need {
    Need::Confirmation(format!(
        "add a container that can never be removed, without trying its image first ({why})"
    ))
}

#[derive(Serialize, Deserialize)]
pub(super) struct DeleteTrialPod {
    cluster: Address,
    path: String,
}

impl DeleteTrialPod {
    async fn await_verdict(&self, cluster: &Cluster) -> Result<Verdict, ApiError> {
        let began = Instant::now();
        while began.elapsed() < START_LIMIT {
            let Some(pod) = cluster.get(&self.path).await? else {
                return Ok(Verdict::Untried("the pod that was to try it has been deleted".to_owned()));
            };
            let status = status_of(&pod, CONTAINER);
            let exit = &status["state"]["terminated"];
            let told = |text: &Value| text.as_str().map(str::to_owned);
            match (exit["exitCode"].as_i64(), why_stuck(status)) {
                (Some(0), _) => return Ok(Verdict::Works),
                // The kubelet gives a reason for a pod that it has turned away or evicted.
                _ if pod["status"]["phase"] == "Failed" && pod["status"]["reason"].is_string() => {
                    return Ok(Verdict::Untried(told(&pod["status"]["message"]).unwrap_or_default()));
                }
                (Some(code), _) => {
                    return Ok(Verdict::Broken(
                        told(&exit["message"]).unwrap_or(format!("it exited with {code}")),
                    ));
                }
                (None, Some(why)) => return Ok(Verdict::Broken(why)),
                (None, None) => sleep(POLL).await,
            }
        }
        Ok(Verdict::Broken(format!("it did not run within {}s", START_LIMIT.as_secs())))
    }

    async fn delete(&self, cluster: &Cluster) -> Result<(), ApiError> {
        match cluster.call(Method::DELETE, &self.path, None).await {
            Err(ApiError { status: Some(404), .. }) => Ok(()),
            answer => answer.map(drop),
        }
    }
}

#[async_trait]
impl UndoAction for DeleteTrialPod {
    const NAME: &'static str = "pod.delete-trial/1";

    async fn carry_out(&self, injection: Injection) -> Result<(), Error> {
        // The request that makes it may still be on its way.
        if injection == Injection::BrokenOff {
            sleep(4 * POLL).await;
        }
        Ok(self.delete(&Cluster::at(&self.cluster).await?).await?)
    }
}
