//! What cannot come back is refused unless it is asked for, and is then named.

use super::{effect, fault, with_node};
use crate::support::Tenant;

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_pod_without_a_controller_and_the_data_of_an_empty_dir_go_only_on_request() {
    let tenant = Tenant::alone();
    let sandbox = &tenant.sandbox;
    let namespace = &tenant.namespace;
    let grants = with_node(&tenant);
    tenant.deploy("web", 1);
    tenant.kubectl(r#"patch deployment web -p '{"spec": {"template": {"spec": {"volumes": [{"name": "cache", "emptyDir": {}}]}}}}'"#);
    tenant.kubectl("rollout status deployment/web --timeout 80s");
    for name in ["bare", "lone"] {
        tenant.kubectl(&format!("run {name} --image lab.test/busybox:1 --labels app=web,own={name}"));
    }
    tenant.kubectl("wait --for condition=Ready pod/bare pod/lone --timeout 80s");
    let kill = |params: &str| {
        sandbox.run(&fault("pod-kill", "100ms", &format!("namespace: {namespace}, {params}")), &grants)
    };
    let drain =
        |params: &str| fault("node-drain", "100ms", &format!("node: lab, namespace: {namespace}, {params}"));
    let is_there = |name: &str| {
        tenant.kubectl(&format!("get pod {name} --ignore-not-found -o 'jsonpath={{.metadata.name}}{{.metadata.deletionTimestamp}}'")) == name
    };

    let shrink = super::on_web(&tenant, "scale", "100ms", "replicas: 0");
    sandbox.run(&shrink, &grants[..4]).exits(2).says("lose the data in their emptyDir `cache`");
    kill("labels: {own: bare}").exits(2).says("no controller would replace `bare`");
    kill("labels: {app: web}, count: all").exits(0).says("loses the data in its emptyDir `cache`");
    assert!(effect(sandbox)["touched"] == 1 && is_there("bare") && is_there("lone"));
    kill("pod: lone").exits(0).says("pod `lone` in").says("nothing creates it again");

    let version = || {
        tenant.kubectl(
            "get node lab -o 'jsonpath={.metadata.managedFields[*].manager}{.spec}' --show-managed-fields",
        )
    };
    let before = version();
    sandbox
        .run(&drain(""), &grants)
        .exits(2)
        .says("/bare`")
        .says("`force: true` and `deleteEmptyDirData: true`");
    sandbox.run(&drain("force: true"), &grants).exits(2).says("/web-").never_says("/bare`");
    let theirs = format!(
        "kind: NodeDrain\nmetadata: {{name: d, namespace: {namespace}}}\nscenario: {{when: periodic, interval: 1h, specs: {{deleteEmptyDirData: true}}}}\n"
    );
    sandbox.run(&theirs, &grants).exits(2).says("/bare`").never_says("/web-");
    assert!(is_there("bare"));

    let both = drain("force: true, deleteEmptyDirData: true");
    sandbox.run(&both, &[&grants[..], &["--dry-run"]].concat()).exits(0).says("cannot be undone: pod `bare`");
    sandbox
        .run(&both, &grants)
        .exits(0)
        .says("not all that it did can be undone")
        .never_says("was rolled back");
    assert_eq!(effect(sandbox)["lasting"].as_array().unwrap().len(), 2);
    assert_eq!(version(), before);
    sandbox.squall(&["report", "last", "--markdown", "lost.md", "--junit", "lost.xml"]).exits(0);
    for report in ["report.html", "lost.md", "lost.xml"] {
        assert!(sandbox.read(report).contains("nothing creates it again"), "{report}");
    }
    let typed =
        format!("create k8s scale --namespace {namespace} --deployment web --replicas 0 --context lab");
    let created =
        sandbox.squall(&typed.split(' ').collect::<Vec<_>>()).exits(0).says("this cannot be undone");
    sandbox.squall(&["destroy", created.stdout.trim()]).exits(0).says("this cannot be undone: the pods that");
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn scaling_up_a_stateful_set_needs_consent_and_names_the_claims_that_stay() {
    let tenant = Tenant::new();
    tenant.apply(
        "apiVersion: apps/v1\nkind: StatefulSet\nmetadata: {name: db}\nspec:\n  selector: {matchLabels: {app: db}}\n  podManagementPolicy: Parallel\n  \
         volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}]\n  \
         template: {metadata: {labels: {app: db}}, spec: {containers: [{name: c, image: 'lab.test/busybox:1'}]}}\n",
    );
    let yaml =
        fault("scale", "100ms", &format!("namespace: {}, statefulSet: db, replicas: 3", tenant.namespace));
    tenant.sandbox.run(&yaml, &tenant.grants()[..4]).exits(2).says("--yes").says("`data-db-1`, `data-db-2`");
    tenant.sandbox.run(&yaml, &tenant.grants()).exits(0);
    let lasting = effect(&tenant.sandbox)["lasting"].to_string();
    assert!(lasting.contains("(`data-db-1`, `data-db-2`)"), "{lasting}");
    assert_eq!(tenant.kubectl("get pvc -o 'jsonpath={..metadata.name}'"), "data-db-0 data-db-1 data-db-2");
}
