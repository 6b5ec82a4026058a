//! The load with `via: cluster`, in a real cluster and against a scripted API server.

mod generator;
mod in_pod;
mod scripted;

use crate::support::{Sandbox, scenario, transcript};

/// A scenario with a load via the cluster. Its fault only runs commands, so that it depends on no Kubernetes kind.
fn loaded(load: &str, (inject, undo): (&str, &str), rest: &str) -> String {
    scenario(&format!(
        "faults: [{{name: f, kind: exec, duration: 3s, params: {{inject: '{inject}', undo: '{undo}'}}}}]\n\
         load: {{via: cluster, {load}}}\nhypotheses: [load.error_rate < 1%]\n{rest}"
    ))
}

const HARMLESS: (&str, &str) = ("true", "true");

#[test]
fn a_wrong_load_is_refused_offline() {
    let transcript = transcript!();
    for (load, exit) in [
        ("rate: 5, requests: {url: 'http://web/'}", 1),
        ("rate: 5, requests: {url: 'http://web.shop.svc/', followRedirects: true}", 1),
        ("rate: 5, requests: {steps: [{url: 'http://web.shop.svc/'}]}", 1),
        ("tool: k6, scenario: a.js", 1),
        ("rate: 5, requests: {url: 'http://web.shop.svc/'}", 2),
    ] {
        Sandbox::new().validate(loaded(load, HARMLESS, ""), &[]).exits(exit).record(&transcript);
    }
}

#[test]
fn an_exported_job_sends_the_load_from_its_own_image() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "a.yaml",
        loaded("rate: 500, requests: {url: 'http://web.shop.svc/'}", HARMLESS, "").replace(
            "kind: exec, duration: 3s, params: {inject: 'true', undo: 'true'}",
            "kind: k8s.pod-kill, duration: 3s, params: {namespace: shop, deployment: web}",
        ),
    );
    let words = "export job a.yaml --image squall:1 --service-account squall --allow-namespace shop --yes";
    sandbox.squall(&words.split(' ').collect::<Vec<_>>()).exits(0).says("--agent-image=squall:1");
}
