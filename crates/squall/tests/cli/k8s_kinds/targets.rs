//! Which pods a selector means.

use super::{fault, on_web};
use crate::support::Tenant;

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn keys_narrow_a_workload_has_only_its_own_pods_and_a_plan_lists_all() {
    let tenant = Tenant::new();
    tenant.deploy("web", 1);
    tenant.apply(
        "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web-worker}\nspec:\n  replicas: 6\n  selector: {matchLabels: {tier: back}}\n  \
         template: {metadata: {labels: {app: web, tier: back}}, spec: {containers: [{name: c, image: 'lab.test/busybox:1'}]}}\n",
    );
    tenant.kubectl("rollout status deployment/web-worker --timeout 80s");
    let names =
        |labels: &str| tenant.kubectl(&format!("get pods -l {labels} -o 'jsonpath={{..metadata.name}}'"));
    let web = names("'!tier'");
    let workers = names("tier=back");
    let dry_run = [&tenant.grants()[..], &["--dry-run", "--output", "json"]].concat();
    let planned =
        |yaml: &str| tenant.sandbox.run(yaml, &dry_run).exits(0).json()["faults"][0]["targets"].to_string();

    let own = planned(&on_web(&tenant, "pod-kill", "1s", ""));
    assert!(own.contains(&web) && !own.contains("web-worker"), "{own}");
    let neither = on_web(&tenant, "pod-kill", "1s", "labels: {tier: back}");
    tenant.sandbox.run(&neither, &tenant.grants()).exits(1).says("no Ready pod matches");

    let namespace = &tenant.namespace;
    let union = fault(
        "pod-kill",
        "1s",
        &format!("namespace: {namespace}, anyOf: [{{deployment: web}}, {{labels: {{tier: back}}}}]"),
    );
    let theirs = format!(
        "kind: Killing\nmetadata: {{name: trim, namespace: {namespace}}}\n\
         scenario: {{interval: 1h, matchers: {{deploymentName: web, labels: {{tier: back}}}}}}\n"
    );
    // The ReplicaSet keeps the name that it had under its first Deployment.
    tenant.kubectl("get deployment web -o json | jq '.metadata = {name: \"heir\"}' >heir.json");
    let union = planned(&union);
    let theirs = planned(&theirs);
    tenant.kubectl("delete deployment web --cascade=orphan");
    tenant.kubectl("create -f heir.json");
    tenant.kubectl("rollout status deployment/heir --timeout 80s");
    assert!(planned(&on_web(&tenant, "pod-kill", "1s", "").replace(": web", ": heir")).contains(&web));
    for all in [union, theirs] {
        assert!(workers.split(' ').chain([web.as_str()]).all(|name| all.contains(name)), "{all}");
    }
}
