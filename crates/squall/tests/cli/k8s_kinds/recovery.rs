//! What a fault struck must be whole again.

use super::{effect, fault, on_web, with_node};
use crate::support::{Tenant, scenario};

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_pod_that_never_comes_back_violates_and_its_workload_loses_no_other_unasked() {
    let tenant = Tenant::new();
    tenant.deploy("web", 3);
    tenant.kubectl("create quota none --hard pods=0");
    tenant.kubectl("wait --for 'jsonpath={.status.hard.pods}=0' quota/none --timeout 60s");
    let run = |kind, params: &str| {
        tenant
            .sandbox
            .run(&on_web(&tenant, kind, "100ms", &format!("readyTimeout: 2s, {params}")), &tenant.grants())
    };
    let second = format!(
        "- {{kind: k8s.pod-kill, name: g, start: 1s, duration: 100ms, params: {{namespace: {}, deployment: web}}}}\n",
        tenant.namespace
    );
    let twice = tenant
        .sandbox
        .run(&(on_web(&tenant, "pod-kill", "100ms", "readyTimeout: 2s") + &second), &tenant.grants());
    twice.exits(3).says("has 2 of 3 pods Ready at the end of its `readyTimeout` of 2s");
    for kind in ["pod-kill", "container-kill"] {
        run(kind, "").exits(2).says("already short of pods, with 2 of 3 Ready");
    }
    run("pod-kill", "minAvailable: 1").exits(3).says("has 1 of 2 pods Ready");
    run("scale", "replicas: 0").exits(3).says("has 0 of 1 pod Ready");
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_drain_waits_for_a_budget_and_takes_a_replacement_with_other_labels() {
    let tenant = Tenant::new();
    tenant.deploy("web", 2);
    // Newer clusters copy this label from the pod's node, so a replacement may have another.
    tenant.kubectl("label pods --all topology.kubernetes.io/zone=a");
    tenant.kubectl("create pdb web --selector app=web --min-available 1");
    tenant.kubectl("wait --for 'jsonpath={.status.disruptionsAllowed}=1' pdb/web --timeout 60s");
    let drain = |more| {
        fault("node-drain", "100ms", &format!("namespace: {}, cordon: false, {more}", tenant.namespace))
    };
    tenant
        .sandbox
        .run(&drain(""), &with_node(&tenant))
        .exits(0)
        .says("2 of 2 pods removed")
        .says("Ready again after");

    tenant.kubectl("create quota none --hard pods=0");
    tenant.kubectl("wait --for 'jsonpath={.status.hard.pods}=0' quota/none --timeout 60s");
    tenant.kubectl("wait --for 'jsonpath={.status.disruptionsAllowed}=1' pdb/web --timeout 60s");
    tenant
        .sandbox
        .run(&drain("readyTimeout: 2s"), &with_node(&tenant))
        .exits(3)
        .says("has 1 of 2 pods Ready");
    assert_eq!(effect(&tenant.sandbox)["blocked"], true);
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_replacement_that_keeps_crashing_is_not_whole_in_its_ready_moments() {
    let tenant = Tenant::new();
    tenant.kubectl("create configmap course --from-literal script='sleep 600'");
    tenant.apply(
        "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec:\n  selector: {matchLabels: {app: web}}\n  template:\n    \
         metadata: {labels: {app: web}}\n    spec: {terminationGracePeriodSeconds: 1, containers: [{name: c, image: 'lab.test/busybox:1', \
         command: [sh, -c, 'eval $script'], envFrom: [{configMapRef: {name: course}}]}]}\n",
    );
    tenant.kubectl("rollout status deployment/web --timeout 80s");
    tenant.kubectl(r#"patch configmap course -p '{"data": {"script": "sleep 4"}}'"#);
    let yaml = on_web(&tenant, "pod-kill", "20s", "readyTimeout: 25s");
    tenant.sandbox.run(&yaml, &[&tenant.grants()[..], &["--junit", "junit.xml"]].concat()).exits(3);
    assert!(tenant.sandbox.read("junit.xml").contains("a workload did not come back"));
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_replacement_that_crashes_once_has_time_to_show_that_it_stays_ready() {
    let tenant = Tenant::new();
    tenant.apply(
        "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec:\n  selector: {matchLabels: {app: web}}\n  template:\n    \
         metadata: {labels: {app: web}}\n    spec: {terminationGracePeriodSeconds: 1, volumes: [{name: v, emptyDir: {}}], \
         containers: [{name: c, image: 'lab.test/busybox:1', volumeMounts: [{name: v, mountPath: /v}], \
         command: [sh, -c, 'mkdir /v/tried && exit 1; mkdir /v/up; sleep 600'], readinessProbe: {exec: {command: [sh, -c, 'test -d /v/up']}, periodSeconds: 1}}]}\n",
    );
    tenant.kubectl("rollout status deployment/web --timeout 80s");
    let yaml = on_web(&tenant, "pod-kill", "1s", "readyTimeout: 25s");
    tenant.sandbox.run(&yaml, &tenant.grants()).exits(0);
    assert!(effect(&tenant.sandbox)["readyAfter_ns"].as_u64().unwrap() >= 30_000_000_000);
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_kill_is_judged_until_the_pod_has_stopped_serving() {
    let tenant = Tenant::new();
    tenant.deploy_slow_to_stop(2, 8);
    let pod = tenant.kubectl("get pods -o 'jsonpath={.items[0].metadata.name}'");
    let address = tenant.kubectl(&format!("get pod {pod} -o 'jsonpath={{.status.podIP}}:8080'"));
    let yaml = scenario(&format!(
        "faults: [{{name: f, kind: k8s.pod-kill, duration: 1s, params: {{namespace: {}, pod: {pod}}}}}]\n\
         probes: [{{name: old, url: 'http://{address}/', interval: 200ms, timeout: 2s}}]\nhypotheses: [error_rate < 1%]",
        tenant.namespace
    ));
    tenant.sandbox.run(&yaml, &[&tenant.grants()[..], &["--allow-target", &address]].concat()).exits(3);
    assert!(!tenant.kubectl("get pods --field-selector status.phase=Running -o name").contains(&pod));
}
