//! The kubelet's probes are no proof that a network fault has landed.

use super::{Web, fault};
use crate::support::{number, scenario, wait_until};

const ONLY_PROBES: &str = "it met only the kubelet's probes";

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_delay_lands_only_if_the_pod_gets_more_than_probes() {
    let web = Web::new();
    let sandbox = &web.tenant.sandbox;
    let pods = format!("pods: {}", web.selector);
    for params in ["delay: 300ms", "delay: 100ms, direction: both"] {
        let idle = fault("net.delay", params, &pods, "4s");
        sandbox.run(&idle, &web.flags()).exits(4).says("did not land");
        let effect = &sandbox.report()["faultLog"][0]["effect"];
        assert!(number(&effect["touched"]) > 0.0, "the probes were spared: {effect}");
        assert!(effect["detail"].as_str().unwrap().contains(ONLY_PROBES), "{effect}");
    }

    // The API server's proxy calls the probed port from the node, as the kubelet does.
    let called = scenario(&format!(
        "faults: [{{name: f, kind: net.delay, duration: 4s, params: {{delay: 300ms}}, in: {{{pods}}}}}]\n\
         probes: [{{name: page, url: 'http://web.{}.svc:8080/', via: cluster, interval: 1s, timeout: 30s}}]\n\
         hypotheses: [error_rate < 50%]",
        web.tenant.namespace
    ));
    sandbox.run(&called, &web.flags()).exits(0).says("took effect in 1 of 1 pod");
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn one_request_or_one_call_of_the_pods_own_is_enough() {
    let web = Web::new();
    let db = web.tenant.deploy("db", 1);
    let ip = web.each("status.podIP").remove(0);
    let request = || _ = web.answers(&ip);
    let call = || _ = web.inside(&format!("timeout 3 wget -qO- http://{db}/; true"));
    for (direction, traffic) in [("in", &request as &dyn Fn()), ("out", &call)] {
        let id = web.create(&format!("net delay --delay 20ms --direction {direction} --timeout 5m"));
        wait_until("a probe is delayed", || web.detail(&id).contains(ONLY_PROBES));
        traffic();
        wait_until("it has landed", || web.detail(&id).contains("took effect in 1 of 1"));
        web.tenant.sandbox.squall(&["destroy", &id]).exits(0);
    }
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_partition_of_an_idle_pod_lands_only_if_it_fails_enough_probes() {
    let web = Web::new();
    let sandbox = &web.tenant.sandbox;
    let pods = format!("pods: {}", web.selector);
    // One probe hangs for the whole fault, and sends its first packet several times.
    sandbox.run(&fault("net.partition", "ports: 8080", &pods, "5s"), &web.flags()).exits(4);
    assert!(sandbox.read("report.json").contains(ONLY_PROBES));
    sandbox.run(&fault("net.partition", "reject: true", &pods, "10s"), &web.flags()).exits(0);
}
