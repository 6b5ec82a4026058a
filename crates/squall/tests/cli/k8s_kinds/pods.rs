//! The kinds that act once.

use super::{IDLE_PROBE, effect, fault, on_web, write_weak_kubeconfig};
use crate::support::{Tenant, number, wait_until};

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn killing_one_of_three_pods_holds_and_killing_all_violates() {
    let tenant = Tenant::new();
    tenant.deploy("web", 3);
    // As in production: a pod serves until it is out of the Service, and takes a while to start.
    tenant.kubectl(
        r#"patch deployment web -p '{"spec": {"template": {"spec": {"containers": [{"name": "server",
        "lifecycle": {"preStop": {"sleep": {"seconds": 3}}}, "readinessProbe": {"initialDelaySeconds": 2}}]}}}}'"#,
    );
    tenant.kubectl("rollout status deployment/web --timeout 80s");
    let probes = format!(
        "probes: [{{name: page, url: 'http://web.{}.svc:8080/', via: cluster, interval: 100ms, timeout: 10s}}]\n\
         hypotheses: [page.error_rate < 1%]",
        tenant.namespace
    );
    let sandbox = &tenant.sandbox;
    sandbox
        .run(&on_web(&tenant, "pod-kill", "15s", "").replace(IDLE_PROBE, &probes), &tenant.grants())
        .exits(0)
        .says("Ready again after");
    assert_eq!(effect(sandbox)["touched"], 1);
    assert!(number(&effect(sandbox)["readyAfter_ns"]) > 1e9, "{}", effect(sandbox));
    sandbox
        .run(&on_web(&tenant, "pod-kill", "4s", "count: all").replace(IDLE_PROBE, &probes), &tenant.grants())
        .exits(3);
    assert_eq!(effect(sandbox)["touched"], 3);
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_budget_blocks_and_the_floor_counts_only_ready_pods() {
    let tenant = Tenant::new();
    tenant.deploy("web", 2);
    let sandbox = &tenant.sandbox;
    let kill = |params| on_web(&tenant, "pod-kill", "100ms", params);
    // It has the Deployment's labels, and stays terminating.
    tenant.kubectl("run leaving --image lab.test/busybox:1 --labels app=web --overrides '{\"metadata\": {\"finalizers\": [\"test/keep\"]}}' -- sleep 600");
    tenant.kubectl("wait --for condition=Ready pod/leaving --timeout 80s");
    tenant.kubectl("delete pod leaving --wait=false --grace-period 600");
    tenant.kubectl("create pdb web --selector app=web --min-available 2");
    let before = tenant.kubectl("get pods -o name");

    sandbox.run(&kill(""), &tenant.grants()).exits(4).says("blocked").says("disruption budget");
    sandbox.run(&format!("{}  allowNoEffect: true\n", kill("")), &tenant.grants()).exits(4).says("blocked");
    let floor = kill("strategy: delete, minAvailable: 2");
    sandbox.run(&floor, &tenant.grants()).exits(1).says("has 2 pods Ready").says("`minAvailable` is 2");
    let terminating = fault("pod-kill", "100ms", &format!("namespace: {}, pod: leaving", tenant.namespace));
    sandbox.run(&terminating, &tenant.grants()).exits(1).says("no Ready pod matches");
    for idle in [floor, terminating] {
        sandbox.run(&format!("{idle}  allowNoEffect: true\n"), &tenant.grants()).exits(0);
        assert_eq!(effect(sandbox)["landed"], false);
    }
    let dry_run = [&tenant.grants()[..], &["--dry-run"]].concat();
    sandbox.run(&kill("strategy: delete"), &dry_run).exits(0).says("the cluster at https://127.0.0.1:6443");
    assert_eq!(tenant.kubectl("get pods -o name"), before);

    sandbox.run(&kill("strategy: delete, count: all, minAvailable: 1"), &tenant.grants()).exits(0);
    assert_eq!(effect(sandbox)["touched"], 1);
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn missing_rights_are_named_before_anything_is_changed() {
    let tenant = Tenant::new();
    let sandbox = &tenant.sandbox;
    write_weak_kubeconfig(&tenant);
    for (yaml, right) in [
        (on_web(&tenant, "pod-kill", "1s", ""), "create pods/eviction in namespace"),
        (on_web(&tenant, "pod-kill", "1s", "strategy: delete"), "delete pods in namespace"),
        (on_web(&tenant, "container-kill", "1s", ""), "create pods/exec in namespace"),
        (on_web(&tenant, "rollout", "1s", ""), "patch deployments in namespace"),
        (on_web(&tenant, "scale", "1s", "replicas: 0"), "patch deployments in namespace"),
        (fault("node-drain", "1s", "node: lab"), "patch nodes in the whole cluster"),
    ] {
        sandbox.write("test.chaos.yaml", yaml);
        let binary = crate::support::BINARY;
        let grants = tenant.grants().join(" ");
        sandbox
            .shell(&format!("KUBECONFIG=weak {binary} run test.chaos.yaml {grants} --allow-node lab"))
            .exits(1)
            .says(right);
    }
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_container_restarts_in_its_pod_and_a_rollout_replaces_the_pod() {
    let tenant = Tenant::new();
    tenant.deploy("web", 1);
    let sandbox = &tenant.sandbox;
    let pod = tenant.kubectl("get pods -o name");
    let kill = |params| sandbox.run(&on_web(&tenant, "container-kill", "100ms", params), &tenant.grants());
    kill("container: sever").exits(1).says("did you mean `server`");
    kill("").exits(0);
    assert_eq!(tenant.kubectl(&format!("get {pod} -o 'jsonpath={{..restartCount}}'")), "1");
    tenant.kubectl(&format!("wait --for condition=Ready {pod} --timeout 80s"));

    sandbox.run(&on_web(&tenant, "rollout", "15s", ""), &tenant.grants()).exits(0).says("Ready again after");
    assert_eq!(effect(sandbox)["touched"], 1);
    wait_until("the old pod is gone", || !tenant.kubectl("get pods -o name").contains(&pod));

    tenant.kubectl(
        r#"patch deployment web -p '{"spec": {"template": {"spec": {"shareProcessNamespace": true}}}}'"#,
    );
    tenant.kubectl("rollout status deployment/web --timeout 80s");
    kill("").exits(1).says("shares its process namespace");
    tenant.kubectl("rollout pause deployment/web");
    sandbox.run(&on_web(&tenant, "rollout", "1s", ""), &tenant.grants()).exits(1).says("it is paused");
}
