//! The `k8s.*` kinds, in a real cluster and against a scripted API server.

mod access;
mod halt;
mod losses;
mod marks;
mod pods;
mod recovery;
mod rounds;
mod scripted;
mod shell_less;
mod targets;

use serde_json::Value;

use crate::support::{Sandbox, Tenant, scenario, transcript};

const IDLE_PROBE: &str = "probes: [{name: idle, type: cmd, command: 'true', timeout: 30s}]";

/// A scenario with one Kubernetes fault. The fault comes last, so that a test can append keys to it.
fn fault(kind: &str, duration: &str, params: &str) -> String {
    scenario(&format!(
        "{IDLE_PROBE}\nfaults:\n- kind: k8s.{kind}\n  name: f\n  duration: {duration}\n  params: {{{params}}}"
    ))
}

fn on_web(tenant: &Tenant, kind: &str, duration: &str, params: &str) -> String {
    fault(kind, duration, &format!("namespace: {}, deployment: web, {params}", tenant.namespace))
}

/// The grants that a drain of the lab's node needs.
fn with_node(tenant: &Tenant) -> Vec<&str> {
    [&tenant.grants()[..], &["--allow-node", "lab"]].concat()
}

/// Writes the kubeconfig `weak`, for the namespace's default service account.
fn write_weak_kubeconfig(tenant: &Tenant) {
    tenant.sandbox.sh("kubectl config view --raw >weak; export KUBECONFIG=weak\n\
         kubectl config set-credentials weak --token $(kubectl -n $NS create token default)\n\
         kubectl config set-context lab --user weak");
}

fn effect(sandbox: &Sandbox) -> Value {
    sandbox.report()["faultLog"][0]["effect"].clone()
}

#[test]
fn wrong_parameters_and_missing_grants_are_refused_offline() {
    let transcript = transcript!();
    for (kind, params, exit) in [
        ("pod-kill", "namespace: shop", 1),
        ("node-drain", "node: a, minReady: 1", 1),
        ("pod-kill", "namespace: shop, pod: a, count: 0", 1),
        ("pod-kill", "namespace: shop, pod: a, count: 101%", 1),
        ("pod-kill", "namespace: shop, pod: a, strategy: evcit", 1),
        ("pod-kill", "namespace: shop, pod: a, count: 50%, minAvailable: 1", 2),
        ("pod-kill", "namespace: shop, deployment: a, statefulSet: b", 1),
        ("pod-kill", "anyOf: [{namespace: a, pod: a}, {namespace: b, pod: b}]", 2),
        ("pod-kill", "namespace: shop, anyOf: [{pod: a, lables: {a: b}}]", 1),
        ("rollout", "namespace: shop, deployment: a, labels: {a: b}", 1),
        ("rollout", "namespace: shop, pod: a", 1),
        ("scale", "namespace: shop, deployment: a, statefulSet: b, replicas: 0", 1),
        ("node-drain", "cordon: false", 1),
        ("node-drain", "node: a, nodeLabels: {b: c}", 1),
        ("node-drain", "node: a, spare: {namespace: shop}", 1),
        ("node-drain", "node: a", 2),
    ] {
        Sandbox::new().validate(fault(kind, "1s", params), &[]).exits(exit).record(&transcript);
    }
    Sandbox::new().squall(&["recover", "--context", "lab"]).exits(2).record(&transcript);
}

#[test]
fn a_flag_for_a_place_in_which_nothing_acts_is_refused() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    for flag in ["--context", "--agent-image", "--allow-namespace", "--allow-node", "--allow-container"] {
        let refused = sandbox.squall(&["create", "process", "pause", "--pid", "1", "--dry-run", flag, "x"]);
        refused.exits(2).record(&transcript);
    }
    let local = scenario(&format!(
        "{IDLE_PROBE}\nfaults: [{{name: f, kind: exec, duration: 1s, params: {{inject: 'true', undo: 'true'}}}}]"
    ));
    sandbox.run(&local, &["--context", "lab"]).exits(2).record(&transcript);
    sandbox.validate(&local, &["--allow-namespace", "shop"]).exits(0);
    // A probe uses the cluster, and still no fault has a use for the image.
    let watched = local.replace(IDLE_PROBE, "probes: [{type: k8s, pods: {namespace: shop, pod: a}}]");
    let flags = ["--context", "lab", "--allow-namespace", "shop", "--agent-image", "x"];
    sandbox.validate(&watched, &flags[..4]).exits(0);
    sandbox.validate(&watched, &flags).exits(2).record(&transcript);
}
