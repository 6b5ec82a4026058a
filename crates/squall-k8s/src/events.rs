//! Kubernetes Events on what a fault touches, so that whoever is on call can see who did it.
//!
//! They are a courtesy: no fault and no undo fails, or waits for long, because one cannot be written.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use squall_os::variable;
use tokio::time::timeout;

use crate::cluster::Cluster;
use crate::managed_fields::MANAGER;

const WRITE_LIMIT: Duration = Duration::from_secs(2);
const AT_ONCE: usize = 16;

/// A reference to a pod, a node or a workload.
pub(crate) fn reference(kind: &str, namespace: Option<&str>, name: &str, uid: &str) -> ObjectReference {
    let version = if ["Pod", "Node"].contains(&kind) { "v1" } else { "apps/v1" };
    ObjectReference {
        api_version: Some(version.to_owned()),
        kind: Some(kind.to_owned()),
        namespace: namespace.map(str::to_owned),
        name: Some(name.to_owned()),
        uid: Some(uid.to_owned()),
        ..ObjectReference::default()
    }
}

/// How marks and Events name this process.
pub(crate) fn this_process() -> String {
    format!("process {} on {}", std::process::id(), squall_os::host_name())
}

/// Writes that a fault has begun. `action` completes a sentence about Squall, as in `evicted this pod`.
pub(crate) async fn started(cluster: &Cluster, objects: &[ObjectReference], action: &str) {
    write(cluster, objects, "Warning", "SquallFaultStarted", action).await;
}

pub(crate) async fn ended(cluster: &Cluster, objects: &[ObjectReference], action: &str) {
    write(cluster, objects, "Normal", "SquallFaultEnded", action).await;
}

async fn write(cluster: &Cluster, objects: &[ObjectReference], severity: &str, reason: &str, action: &str) {
    let user = variable("USER").or_else(|| variable("USERNAME")).map(|name| format!(", run by {name}"));
    let message = format!("Squall ({}{}) {action}", this_process(), user.unwrap_or_default());
    let now = Time(Timestamp::now());
    let post = |object: &ObjectReference| {
        // The Events of a node are kept in `default`.
        let path = format!("/api/v1/namespaces/{}/events", object.namespace.as_deref().unwrap_or("default"));
        let event = Event {
            metadata: ObjectMeta { generate_name: Some("squall-".to_owned()), ..ObjectMeta::default() },
            involved_object: object.clone(),
            type_: Some(severity.to_owned()),
            reason: Some(reason.to_owned()),
            message: Some(message.clone()),
            source: Some(EventSource {
                component: Some(MANAGER.to_owned()),
                host: Some(squall_os::host_name()),
            }),
            reporting_component: Some(MANAGER.to_owned()),
            first_timestamp: Some(now.clone()),
            last_timestamp: Some(now.clone()),
            count: Some(1),
            ..Event::default()
        };
        async move { drop(cluster.post(&path, &event).await) }
    };
    let posts: Vec<_> = objects.iter().map(post).collect();
    let _ = timeout(WRITE_LIMIT, stream::iter(posts).buffer_unordered(AT_ONCE).count()).await;
}
