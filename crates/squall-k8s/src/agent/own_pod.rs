//! What the pods that Squall itself creates have in common: their confinement, their start, and the lease that deletes
//! them.

use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{
    Pod, PodReadinessGate, PodSecurityContext, PodSpec, ResourceRequirements, SeccompProfile, Toleration,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::{Deserialize, Serialize};
use squall_core::fault::{Injection, Leases, Undo, UndoAction};
use squall_core::words::{printable, quote};
use squall_core::{Error, failed};
use tokio::time::{Instant, sleep};

use super::container::{BINARY, POLL, START_LIMIT, why_stuck};
use crate::cluster::{ApiError, Cluster, ClusterAddress};
use crate::pod::{PodExt, pods_path};

/// The label that says what one of Squall's pods is for.
const ROLE: &str = "app.kubernetes.io/name";
pub(super) const LOAD: &str = "squall-load";
pub(super) const NODE: &str = "squall-node";
/// How long a pod may outlive its planned term. Services and faults take time to start, which no plan counts.
const DEADLINE_SLACK: Duration = Duration::from_secs(30 * 60);

/// Whether this pod sends a load or carries a fault to its node. No fault may remove such a pod.
pub(crate) fn is_helper_pod(pod: &Pod) -> bool {
    let role = pod.metadata.labels.as_ref().and_then(|labels| labels.get(ROLE));
    role.is_some_and(|role| role == LOAD || role == NODE)
}

/// The metadata of a pod that gets no mesh sidecar. If even its lease is lost, the pod is deleted with `owner`.
pub(super) fn metadata(name: &str, role: &str, owner: OwnerReference) -> ObjectMeta {
    let labels = [(ROLE, role), ("sidecar.istio.io/inject", "false")];
    ObjectMeta {
        name: Some(name.to_owned()),
        labels: Some(labels.map(|(key, value)| (key.into(), value.into())).into()),
        owner_references: Some(vec![owner]),
        ..ObjectMeta::default()
    }
}

/// A condition that nothing sets. A pod with it is never Ready, so no fault draws it and no count includes it.
pub(super) fn never_ready() -> Vec<PodReadinessGate> {
    vec![PodReadinessGate { condition_type: "squall/never-ready".to_owned() }]
}

pub(super) fn tolerate_all() -> Vec<Toleration> {
    vec![Toleration { operator: Some("Exists".to_owned()), ..Toleration::default() }]
}

/// The `activeDeadlineSeconds` of a pod that is needed for this long.
pub(super) fn deadline_after(term: Duration) -> i64 {
    term.saturating_add(DEADLINE_SLACK).as_secs().min(i32::MAX as u64) as i64
}

/// The spec of a pod that runs once, has no credentials, and fits the `restricted` Pod Security level.
pub(super) fn confined_spec() -> PodSpec {
    PodSpec {
        restart_policy: Some("Never".to_owned()),
        termination_grace_period_seconds: Some(0),
        automount_service_account_token: Some(false),
        security_context: Some(PodSecurityContext {
            run_as_non_root: Some(true),
            run_as_user: Some(65532),
            seccomp_profile: Some(SeccompProfile {
                type_: "RuntimeDefault".to_owned(),
                localhost_profile: None,
            }),
            ..PodSecurityContext::default()
        }),
        ..PodSpec::default()
    }
}

/// Requests and limits, each as CPU and memory. A quota may demand all four.
pub(super) fn resources(requests: (&str, &str), limits: (&str, &str)) -> ResourceRequirements {
    let amounts = |(cpu, memory): (&str, &str)| {
        Some(
            [("cpu", cpu), ("memory", memory)]
                .map(|(key, value)| (key.into(), Quantity(value.into())))
                .into(),
        )
    };
    ResourceRequirements { requests: amounts(requests), limits: amounts(limits), claims: None }
}

/// Creates a pod under a lease. `purpose` completes a sentence about the pod.
pub(super) async fn create(
    cluster: &Cluster,
    namespace: &str,
    manifest: &Pod,
    purpose: &str,
    leases: &Leases,
) -> Result<DeleteOwnPod, Error> {
    let name = manifest.metadata.name.as_deref().unwrap_or_default();
    let (undo, record) = DeleteOwnPod::with_record(cluster, namespace, name, purpose);
    let injecting = leases.take(record).await?;
    match cluster.post(&pods_path(namespace), manifest).await {
        Ok(_) => injecting.finish(),
        Err(error @ ApiError { status: Some(400..500), .. }) => {
            injecting.withdraw();
            return Err(error.into());
        }
        Err(error) => return Err(error.into()),
    }
    Ok(undo)
}

/// Why the pod will never run this container, if that shows.
fn why_failed(pod: &Pod, container: &str) -> Option<Error> {
    let help = format!("give `--agent-image` an image with this version of Squall at {BINARY}");
    let status = pod.status.as_ref()?;
    if status.phase.as_deref() == Some("Failed") && status.reason.is_some() {
        return Some(Error::failed(printable(status.message.as_deref().unwrap_or_default())));
    }
    let exit = pod.container_status(container)?.state.as_ref()?.terminated.as_ref();
    let exit = exit.map(|exit| exit.message.clone().unwrap_or(format!("it exited with {}", exit.exit_code)));
    exit.or_else(|| why_stuck(pod, container)).map(|why| Error::failed(printable(why.trim())).with_help(help))
}

/// Waits until a container of the pod at `path` runs, and gives the pod as it then is.
pub(super) async fn await_running(cluster: &Cluster, path: &str, container: &str) -> Result<Pod, Error> {
    let began = Instant::now();
    loop {
        let pod: Pod = cluster.get(path).await?.ok_or(failed!("it has been deleted"))?;
        if pod.running(container).is_some() {
            return Ok(pod);
        }
        if let Some(error) = why_failed(&pod, container) {
            return Err(error);
        }
        if began.elapsed() > START_LIMIT {
            let conditions = pod.status.into_iter().flat_map(|status| status.conditions).flatten();
            let unscheduled =
                conditions.filter(|each| each.type_ == "PodScheduled").find_map(|each| each.message);
            let why = unscheduled.map(|why| format!(" ({})", printable(&why))).unwrap_or_default();
            return Err(failed!("it did not run within {}s{why}", START_LIMIT.as_secs()));
        }
        sleep(POLL).await;
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct DeleteOwnPod {
    cluster: ClusterAddress,
    pub(super) path: String,
}

impl DeleteOwnPod {
    /// The action, and the record of a lease with it. `purpose` completes a sentence about the pod.
    pub(super) fn with_record(cluster: &Cluster, namespace: &str, name: &str, purpose: &str) -> (Self, Undo) {
        let action =
            Self { cluster: cluster.address.clone(), path: format!("{}/{name}", pods_path(namespace)) };
        let by_hand = format!("run `{} -n {namespace} delete pod {name}`", cluster.address.route.kubectl());
        let change = format!("pod {} in {} {purpose}", quote(name), quote(namespace));
        let record = Undo::new(&action, change, by_hand);
        (action, record)
    }
}

/// Deletes the pod at `path`, if there is one.
pub(super) async fn delete(cluster: &Cluster, path: &str) -> Result<(), ApiError> {
    match cluster.delete(path, None).await {
        Err(ApiError { status: Some(404), .. }) => Ok(()),
        answer => answer.map(drop),
    }
}

#[async_trait]
impl UndoAction for DeleteOwnPod {
    const NAME: &'static str = "pod.delete-trial/1";

    async fn carry_out(&self, injection: Injection) -> Result<(), Error> {
        // The request that creates the pod may still be on its way.
        if injection == Injection::BrokenOff {
            sleep(4 * POLL).await;
        }
        Ok(delete(&Cluster::reconnect(&self.cluster).await?, &self.path).await?)
    }
}
