//! What the pods that Squall itself creates have in common: their confinement, and the lease that deletes them.

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{PodSecurityContext, PodSpec, ResourceRequirements, SeccompProfile};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde::{Deserialize, Serialize};
use squall_core::Error;
use squall_core::fault::{Injection, Undo, UndoAction};
use squall_core::words::quote;
use tokio::time::sleep;

use super::container::POLL;
use crate::cluster::{ApiError, Cluster, ClusterAddress};
use crate::pod::pods_path;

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

    pub(super) async fn delete(&self, cluster: &Cluster) -> Result<(), ApiError> {
        match cluster.delete(&self.path, None).await {
            Err(ApiError { status: Some(404), .. }) => Ok(()),
            answer => answer.map(drop),
        }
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
        Ok(self.delete(&Cluster::reconnect(&self.cluster).await?).await?)
    }
}
