//! Kubernetes Events on what a fault touches, so that whoever is on call can see who did it.
//!
//! They are a courtesy: no fault and no undo fails, or waits for long, because one cannot be written.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::cluster::Cluster;
use crate::managers::MANAGER;
use squall_os::variable;

const WRITE_LIMIT: Duration = Duration::from_secs(2);
const AT_ONCE: usize = 16;

/// An ObjectReference.
#[derive(Clone)]
pub(crate) struct Touched(Value);

impl Touched {
    pub(crate) fn new(kind: &str, namespace: Option<&str>, name: &str, uid: &str) -> Self {
        let version = if ["Pod", "Node"].contains(&kind) { "v1" } else { "apps/v1" };
        Self(json!({ "apiVersion": version, "kind": kind, "namespace": namespace, "name": name, "uid": uid }))
    }
}

/// How marks and Events name this process.
pub(crate) fn this_process() -> String {
    format!("process {} on {}", std::process::id(), squall_os::host_name())
}

/// `deed` completes a sentence about Squall, as in `evicted this pod`.
pub(crate) async fn started(cluster: &Cluster, objects: &[Touched], deed: &str) {
    write(cluster, objects, ("Warning", "SquallFaultStarted"), deed).await;
}

pub(crate) async fn ended(cluster: &Cluster, objects: &[Touched], deed: &str) {
    write(cluster, objects, ("Normal", "SquallFaultEnded"), deed).await;
}

async fn write(cluster: &Cluster, objects: &[Touched], (severity, reason): (&str, &str), deed: &str) {
    let user = variable("USER").or_else(|| variable("USERNAME")).map(|name| format!(", run by {name}"));
    let message = format!("Squall ({}{}) {deed}", this_process(), user.unwrap_or_default());
    let now = format!("{:.0}", Timestamp::now());
    let post = |Touched(object): &Touched| {
        // That is where the Events of a node are kept.
        let path = format!("/api/v1/namespaces/{}/events", object["namespace"].as_str().unwrap_or("default"));
        let event = json!({
            "apiVersion": "v1", "kind": "Event", "metadata": { "generateName": "squall-" },
            "involvedObject": object, "type": severity, "reason": reason, "message": message,
            "source": { "component": MANAGER, "host": squall_os::host_name() }, "reportingComponent": MANAGER,
            "firstTimestamp": now, "lastTimestamp": now, "count": 1,
        });
        async move { drop(cluster.post(&path, &event).await) }
    };
    let posts: Vec<_> = objects.iter().map(post).collect();
    let _ = timeout(WRITE_LIMIT, stream::iter(posts).buffer_unordered(AT_ONCE).count()).await;
}
