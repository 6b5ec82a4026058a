//! Connecting to a real cluster, selecting its pods, and probing through it.

use crate::support::{Sandbox, Tenant, scenario, transcript};

/// A scenario whose fault only runs commands, so that these tests depend on no Kubernetes kind.
fn around(inject: &str, undo: &str, rest: &str) -> String {
    scenario(&format!(
        "faults: [{{name: f, kind: exec, duration: 3s, params: {{inject: '{inject}', undo: '{undo}'}}}}]\n{rest}"
    ))
}

fn counting(tenant: &Tenant, pods: &str, expect: &str) -> String {
    let probe = format!(
        "type: k8s, timeout: 30s, pods: {{namespace: {}, {pods}}}, expect: {{{expect}}}",
        tenant.namespace
    );
    around("true", "true", &format!("steadyState: [{{{probe}}}]")).replace("3s", "1ms")
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn probes_see_a_service_and_its_ready_pods_go_away() {
    let tenant = Tenant::new();
    tenant.deploy("web", 2);
    let namespace = &tenant.namespace;
    let probes = format!(
        "probes:\n  - {{name: ready, type: k8s, interval: 200ms, timeout: 30s, pods: {{namespace: {namespace}, deployment: web}}}}\n  \
         - {{name: page, url: 'http://web.{namespace}.svc:8080/index.html?x=1', via: cluster, timeout: 30s, expect: {{body: {{contains: web-}}}}}}\n\
         hypotheses: [ready.error_rate < 1%, page.error_rate < 1%]"
    );
    tenant.sandbox.run(&around("true", "true", &probes), &tenant.grants()).exits(0);
    let scale_down = around("kubectl -n $NS scale deployment web --replicas 0", "true", &probes);
    tenant.sandbox.run(&scale_down, &tenant.grants()).exits(3).says("one more hypothesis failed");
    assert!(tenant.sandbox.read("report.json").contains("0 pods Ready, expected 2"));
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_selector_of_expressions_alone_is_not_the_whole_namespace_and_lists_are_read_to_the_end() {
    let tenant = Tenant::new();
    tenant.deploy("zebra", 1);
    tenant.apply(
        "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: odd}\nspec:\n  replicas: 0\n  \
         selector: {matchExpressions: [{key: tier, operator: In, values: [a, b]}, {key: old, operator: DoesNotExist}]}\n  \
         template: {metadata: {labels: {tier: a}}, spec: {containers: [{name: c, image: 'lab.test/busybox:1'}]}}\n",
    );
    tenant
        .sandbox
        .run(&counting(&tenant, "deployment: odd", ""), &tenant.grants())
        .exits(1)
        .says("0 pods Ready");

    // They sort before the one that is Ready, and fill the first page.
    let pending = (0..510).map(|number| {
        format!(
            "apiVersion: v1\nkind: Pod\nmetadata: {{name: idle-{number}, labels: {{app: zebra}}}}\n\
             spec: {{schedulerName: nobody, containers: [{{name: c, image: none}}]}}\n---\n"
        )
    });
    tenant.sandbox.write("pods.yaml", pending.collect::<String>());
    tenant.kubectl("create --validate=false -f pods.yaml");
    tenant.sandbox.run(&counting(&tenant, "labels: {app: zebra}", ""), &tenant.grants()).exits(0);
    tenant
        .sandbox
        .run(&counting(&tenant, "labels: {app: zebra}", "ready: 2"), &tenant.grants())
        .exits(1)
        .says("1 pod Ready");
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_cluster_is_used_only_when_a_person_names_it_and_missing_rights_are_named() {
    let tenant = Tenant::new();
    tenant.deploy("web", 1);
    let sandbox = &tenant.sandbox;
    let yaml = counting(&tenant, "deployment: web", "");
    let grant = ["--allow-namespace", &tenant.namespace];
    sandbox.run(&yaml, &grant).exits(2).says("pass `--context NAME` (the current one is `lab`)");
    sandbox.run(&yaml, &[grant, ["--context", "lap"]].concat()).exits(1).says("did you mean `lab`");

    let token = tenant.kubectl("create token default");
    let with_variables = format!(
        "export K8S_HOST=https://127.0.0.1:6443 K8S_TOKEN={token} \
         K8S_CLUSTER_CERT=$(kubectl config view --raw -o 'jsonpath={{..certificate-authority-data}}')\n\
         {} run test.chaos.yaml --allow-namespace $NS",
        crate::support::BINARY
    );
    let refused =
        format!("get deployments in namespace `{0}`, or list pods in namespace `{0}`", tenant.namespace);
    sandbox.shell(&with_variables).exits(1).says(&refused).never_says(&token);
    tenant.kubectl("create role look --verb get,list --resource pods,deployments");
    tenant.kubectl("create rolebinding look --role look --serviceaccount $NS:default");
    crate::support::wait_until("the role is in force", || sandbox.shell(&with_variables).code == Some(0));
}

#[test]
fn a_wrong_cluster_probe_is_refused_offline() {
    let transcript = transcript!();
    for (probe, exit) in [
        ("type: k8s", 1),
        ("type: k8s, pods: {namespace: shop}", 1),
        ("type: k8s, pods: {namespace: shop, labels: {}}", 1),
        ("type: k8s, pods: {namespace: ../x, pod: a}", 1),
        ("type: k8s, pods: {namespace: shop, labels: {a: 'b,c'}}", 1),
        ("type: k8s, pods: {namespace: shop, pod: a}", 2),
        ("url: 'http://web/', via: cluster", 1),
        ("url: 'http://web.shop.svc/', via: cluster, headers: {Impersonate-User: x}", 1),
        ("url: 'http://web.shop.svc/', via: cluster", 2),
    ] {
        Sandbox::new()
            .validate(around("true", "true", &format!("probes: [{{{probe}}}]")), &[])
            .exits(exit)
            .record(&transcript);
    }
}
