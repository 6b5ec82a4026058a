//! The four kinds, and their matchers.

use std::time::Duration;

use squall_core::diagnostic::Diagnostics;
use squall_core::document::{Node, Value};

use super::Kind;
use super::keys::Map;
use crate::fields::Fields;

/// How long a fault lasts, which the documents do not say. It is short, so that a run fits in its interval.
pub(super) const WINDOW: Duration = Duration::from_secs(1);

/// chaos_zookoo's default wait for pods to be ready, which is longer than Squall's.
const READINESS_TIMEOUT: Duration = Duration::from_secs(300);

/// The keys of `matchers`, each with the selector key that it becomes.
const MATCHERS: [(&str, &str); 5] = [
    ("deploymentName", "deployment"),
    ("daemonsetName", "daemonSet"),
    ("statefulsetName", "statefulSet"),
    ("podName", "pod"),
    ("labels", "labels"),
];
const WORKLOADS: &[(&str, &str)] = MATCHERS.split_at(3).0;

pub(super) fn translate(
    kind: Kind,
    top: Map,
    scenario: Map,
    namespace: &Node,
    found: &mut Diagnostics,
) -> Option<Node> {
    let (name, params) = match kind {
        Kind::Killing => {
            scenario.choice("strategy", &["evict", "delete", "force-delete"], found);
            let pods = selector(scenario, &MATCHERS, namespace, found)?;
            (
                "pod-kill",
                pods.copy("minAvailable", scenario.get("minAvailable"))
                    .copy("strategy", scenario.get("strategy")),
            )
        }
        Kind::GorillaKill => (
            "pod-kill",
            selector(scenario, &MATCHERS, namespace, found)?.text("count", "all").text("strategy", "delete"),
        ),
        Kind::Rollout => ("rollout", selector(scenario, WORKLOADS, namespace, found)?),
        Kind::NodeDrain => ("node-drain", drain(scenario, namespace, found)),
    };
    let fault = Fields::at(top.origin_of("kind"))
        .text("name", name)
        .text("kind", &format!("k8s.{name}"))
        .duration("duration", WINDOW)
        // Finding no pod to remove is a skip there. A rollout has no such case.
        .text("allowNoEffect", &(kind != Kind::Rollout).to_string())
        .put("params", params);
    Some(fault.into())
}

/// Builds a selector from the `matchers` of `owner`, of which only those in `used` count.
fn selector(owner: Map, used: &[(&str, &str)], namespace: &Node, found: &mut Diagnostics) -> Option<Fields> {
    let matchers = owner.needed_map("matchers", &MATCHERS.map(|(theirs, _)| theirs), found)?;
    matchers.labels("labels", found);
    if used.iter().all(|(theirs, _)| matchers.get(theirs).is_none()) {
        let keys = squall_core::words::alternatives(used.iter().map(|(theirs, _)| *theirs));
        found.error(&matchers.node.origin, "`matchers` chooses nothing", format!("add {keys}"));
    }
    for unused in MATCHERS.iter().filter(|keys| !used.contains(keys)).filter_map(|keys| matchers.get(keys.0))
    {
        found.warn(&unused.origin, "a rollout restarts whole workloads, so this is ignored", "remove it");
    }
    let selector = Fields::at(&namespace.origin).put("namespace", namespace.clone());
    let given: Vec<_> =
        used.iter().filter_map(|(theirs, ours)| Some((*ours, matchers.get(theirs)?))).collect();
    // Their matchers add up, where our keys narrow each other.
    Some(match given.as_slice() {
        [] => selector,
        [(key, node)] => selector.copy(key, Some(node)),
        several => {
            let entries =
                several.iter().map(|(key, node)| Fields::at(&node.origin).copy(key, Some(node)).into());
            selector.put(
                "anyOf",
                Node { origin: matchers.node.origin.clone(), value: Value::List(entries.collect()) },
            )
        }
    })
}

fn drain(scenario: Map, namespace: &Node, found: &mut Diagnostics) -> Fields {
    let mut params = (Fields::at(&namespace.origin).put("namespace", namespace.clone()))
        .text("cordon", "false")
        .duration("readyTimeout", READINESS_TIMEOUT);
    let keys = ["strategy", "nodeSelector", "readinessTimeout", "minReady", "force", "deleteEmptyDirData"];
    if let Some(specs) = scenario.map("specs", &keys, found) {
        specs.choice("strategy", &["evict", "delete"], found);
        if let Some(limit) = specs.positive("readinessTimeout", found) {
            params = params.duration("readyTimeout", limit);
        }
        params = params
            .copy("strategy", specs.get("strategy"))
            .copy("minReady", specs.get("minReady"))
            .copy("force", specs.get("force"))
            .copy("deleteEmptyDirData", specs.get("deleteEmptyDirData"))
            .copy("nodeLabels", specs.labels("nodeSelector", found));
    }
    let guard = scenario.map("guard", &["matchers"], found).filter(|guard| guard.get("matchers").is_some());
    let spare = guard.and_then(|guard| selector(guard, &MATCHERS, namespace, found));
    params.copy("spare", spare.map(Node::from).as_ref())
}
