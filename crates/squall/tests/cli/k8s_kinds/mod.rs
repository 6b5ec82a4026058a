//! The `k8s.*` kinds, in a real cluster and against a scripted API server.

mod marks;
mod pods;
mod scripted;

use serde_json::Value;

use crate::support::{Sandbox, scenario};

const IDLE_PROBE: &str = "probes: [{name: idle, type: cmd, command: 'true', timeout: 30s}]";

/// The fault comes last, so that a test can add keys to it.
fn fault(kind: &str, duration: &str, params: &str) -> String {
    scenario(&format!(
        "{IDLE_PROBE}\nfaults:\n- kind: k8s.{kind}\n  name: f\n  duration: {duration}\n  params: {{{params}}}"
    ))
}

fn effect(sandbox: &Sandbox) -> Value {
    sandbox.report()["faultLog"][0]["effect"].clone()
}

#[test]
fn wrong_parameters_and_missing_grants_are_refused_offline() {
    for (kind, params, exit, message) in [
        ("pod-kill", "namespace: shop", 1, "no pod is chosen"),
        ("node-drain", "node: a, minReady: 1", 1, "add `namespace`"),
        ("pod-kill", "namespace: shop, pod: a, count: 0", 1, "is not a count"),
        ("pod-kill", "namespace: shop, pod: a, count: 101%", 1, "is not a count"),
        ("pod-kill", "namespace: shop, pod: a, strategy: evcit", 1, "evict"),
        ("pod-kill", "namespace: shop, pod: a, count: 50%, minAvailable: 1", 2, "--allow-namespace shop"),
        ("rollout", "namespace: shop, pod: a", 1, "no workload is chosen"),
        ("scale", "namespace: shop, deployment: a, statefulSet: b, replicas: 0", 1, "exactly one workload"),
        ("node-drain", "cordon: false", 1, "the whole cluster"),
        ("node-drain", "node: a, nodeLabels: {b: c}", 1, "chosen twice"),
        ("node-drain", "node: a, spare: {namespace: shop}", 1, "no pod is chosen"),
        ("node-drain", "node: a", 2, "--allow-node a"),
        ("node-drain", "node: a", 2, "--yes"),
    ] {
        Sandbox::new().validate(fault(kind, "1s", params), &[]).exits(exit).says(message);
    }
    Sandbox::new().squall(&["recover", "--context", "lab"]).exits(2).says("--allow-namespace NAME");
}
