//! Both routes of the load in a real cluster, and what becomes of the generator's pod.

use super::{HARMLESS, loaded};
use crate::support::{Signal, Started, Tenant, number, signal, wait_until};

const SCALES_DOWN: (&str, &str) = (
    "kubectl -n $NS scale deployment web --replicas 0; kubectl -n $NS wait --for delete pods -l app=web",
    "true",
);
const PODS: &str = "get pods -l app.kubernetes.io/name=squall-load";

fn web() -> Tenant {
    let tenant = Tenant::new();
    tenant.deploy("web", 1);
    tenant
}

fn load(tenant: &Tenant, pace: &str) -> String {
    format!("{pace}, requests: {{url: 'http://web.{}.svc:8080/?key=hunter2'}}", tenant.namespace)
}

fn with_image(tenant: &Tenant) -> Vec<&str> {
    [&tenant.grants()[..], &["--agent-image", tenant.squall_image()]].concat()
}

fn phase_of_pod(tenant: &Tenant) -> String {
    tenant.kubectl(&format!("{PODS} -o 'jsonpath={{.items[*].status.phase}}'"))
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_low_rate_goes_through_the_api_server() {
    let tenant = web();
    let sandbox = &tenant.sandbox;
    sandbox.run(&loaded(&load(&tenant, "rate: 20"), HARMLESS, ""), &tenant.grants()).exits(0);
    assert!(number(&sandbox.report()["load"]["requests"]) >= 80.0);
    let missing = loaded(&load(&tenant, "rate: 20").replace(":8080/", ":8080/none"), HARMLESS, "");
    sandbox.run(&missing, &tenant.grants()).exits(1).says("baseline requests: status 404");
    tenant.kubectl("expose deployment web --name closed --port 8080 --target-port 9");
    wait_until("the Service has an endpoint", || tenant.kubectl("get endpointslices").contains(" 9 "));
    let closed = loaded(&load(&tenant, "rate: 20").replace("//web", "//closed"), HARMLESS, "");
    sandbox.run(&closed, &tenant.grants()).exits(1).says("baseline requests: connection refused");
    sandbox.run(&loaded(&load(&tenant, "rate: 20"), SCALES_DOWN, ""), &tenant.grants()).exits(3);
    assert!(sandbox.read("report.json").contains("the Service has no Ready pod"));
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_pod_sends_a_higher_rate_is_judged_and_is_gone_afterwards() {
    let tenant = web();
    let sandbox = &tenant.sandbox;
    tenant.sandbox.sh("kubectl label namespace $NS pod-security.kubernetes.io/enforce=restricted");
    let look = format!(
        "kubectl -n $NS {PODS} -o yaml >seen; kubectl -n $NS logs -l app.kubernetes.io/name=squall-load >>seen"
    );
    let yaml = loaded(&load(&tenant, "rate: 80"), (&look, "true"), "abort: [load.error_rate > 50%]");
    let dry_run = [&with_image(&tenant)[..], &["--dry-run"]].concat();
    sandbox.run(&yaml, &dry_run).exits(0).says("it is sent from a pod of Squall's own");
    sandbox.run(&yaml.replace(":8080", ":81"), &dry_run).exits(1).says("has no TCP port 81");
    sandbox.run(&yaml, &with_image(&tenant)).exits(0);
    assert_eq!(phase_of_pod(&tenant), "");
    let seen = sandbox.read("seen");
    assert!(
        seen.contains("activeDeadlineSeconds") && seen.contains("Progress") && !seen.contains("hunter2"),
        "{seen}"
    );
    // Every request that was due in a phase is counted in it.
    let inject = &sandbox.report()["load"]["phases"][1];
    let due = (number(&inject["toS"]) - number(&inject["fromS"])) * 80.0;
    assert!((number(&inject["samples"]) - due).abs() < 2.0, "{inject}");

    let yaml = loaded(
        &load(&tenant, "vus: 4, interval: 50ms, timeout: 2s"),
        SCALES_DOWN,
        "abort: [load.error_rate > 50%]",
    );
    sandbox.run(&yaml, &with_image(&tenant)).exits(3).says("aborted");
    assert_eq!(phase_of_pod(&tenant), "");
    let wrong = [&tenant.grants()[..], &["--agent-image", "lab.test/busybox:1"]].concat();
    sandbox.run(&yaml, &wrong).exits(1).says("its pod did not start").says("`--agent-image`");
    assert_eq!(phase_of_pod(&tenant), "");
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_generator_that_dies_or_freezes_is_neither_the_services_fault_nor_a_pass() {
    let tenant = web();
    let sandbox = &tenant.sandbox;
    sandbox.write(
        "signal",
        format!(
            "id=$(kubectl -n $NS {PODS} -o 'jsonpath={{..containerID}}'); [ -n \"$id\" ] || exit 0\n\
         kill -$1 $(grep -ls ${{id##*/}} /proc/[0-9]*/cgroup | cut -d/ -f3)"
        ),
    );
    for (commands, words) in [
        (("sh signal KILL", "true"), "the connection to it has ended"),
        (("sh signal STOP", "sh signal CONT"), "it stood still for"),
    ] {
        let yaml = loaded(&load(&tenant, "rate: 20, timeout: 2s"), commands, "")
            .replace("error_rate < 1%", "rps > 15");
        sandbox.run(&yaml, &with_image(&tenant)).exits(4).says("says nothing about the service").says(words);
        assert_eq!(phase_of_pod(&tenant), "");
    }
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn the_pod_is_deleted_after_the_runner_is_killed_and_stops_even_without_a_watchdog() {
    let tenant = web();
    let sandbox = &tenant.sandbox;
    let start = || -> (Started, i32) {
        let yaml =
            loaded(&load(&tenant, "rate: 20"), HARMLESS, "").replace("baseline: 500ms", "baseline: 10m");
        let mut run = sandbox.start_run(&yaml, &with_image(&tenant));
        run.wait_for_notice("via the cluster");
        assert_eq!(phase_of_pod(&tenant), "Running");
        // The process that entered the lab has the same arguments as the runner.
        let is_runner = |pid: &i32| {
            std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "squall\n")
        };
        (run, sandbox.processes("\0run\0").into_iter().find(is_runner).unwrap())
    };
    let (_run, runner) = start();
    signal(runner, Signal::KILL);
    wait_until("the watchdog has deleted the pod", || phase_of_pod(&tenant).is_empty());

    let (_run, runner) = start();
    sandbox.kill_with_watchdog(runner);
    wait_until("the generator has exited", || phase_of_pod(&tenant) == "Failed");
    sandbox.squall(&["recover"]).exits(0);
    assert_eq!(phase_of_pod(&tenant), "");
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_drain_spares_the_pod_of_the_load() {
    let tenant = web();
    tenant.deploy("other", 1);
    let namespace = &tenant.namespace;
    let drain = format!(
        "kind: k8s.node-drain, duration: 3s, params: {{namespace: {namespace}, cordon: false, spare: {{namespace: {namespace}, deployment: web}}}}"
    );
    let yaml = loaded(&load(&tenant, "rate: 20"), HARMLESS, "")
        .replace("kind: exec, duration: 3s, params: {inject: 'true', undo: 'true'}", &drain);
    let flags = [&with_image(&tenant)[..], &["--allow-node", "lab"]].concat();
    tenant.sandbox.run(&yaml, &flags).exits(0).says("1 of 1 pod removed");
}
