//! `k8s.container-kill` on an image that has no shell.

use super::{effect, on_web};
use crate::support::Tenant;

/// Deploys Squall's own image, which has no shell, as `web`. It runs as a user other than the agent's.
fn deploy(tenant: &Tenant, arguments: &str) {
    tenant.apply(&format!(
        "apiVersion: apps/v1\nkind: Deployment\nmetadata: {{name: web}}\nspec:\n  selector: {{matchLabels: {{app: web}}}}\n  \
         template:\n    metadata: {{labels: {{app: web}}}}\n    spec:\n      terminationGracePeriodSeconds: 0\n      \
         securityContext: {{runAsUser: 1000}}\n      containers: [{{name: server, image: '{}', stdin: true, command: [/squall, {arguments}]}}]\n",
        tenant.squall_image()
    ));
    tenant.kubectl("rollout status deployment/web --timeout 80s");
}

fn of_pod(tenant: &Tenant, field: &str) -> String {
    tenant.kubectl(&format!("get pods -l app=web -o 'jsonpath={{.items[*].{field}}}'"))
}

fn with_image(tenant: &Tenant) -> Vec<&str> {
    [&tenant.grants()[..], &["--agent-image", tenant.squall_image()]].concat()
}

const RESTARTS: &str = "status.containerStatuses[0].restartCount";
const AGENTS: &str = "spec.ephemeralContainers[*].name";

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn an_agent_ends_a_container_that_has_no_shell() {
    let tenant = Tenant::new();
    deploy(&tenant, "toxiproxy");
    let sandbox = &tenant.sandbox;
    let yaml = on_web(&tenant, "container-kill", "100ms", "");
    sandbox.run(&yaml, &tenant.grants()).exits(1).says("cannot run `sh`").says("pass `--agent-image IMAGE`");
    let dry_run = [&with_image(&tenant)[..], &["--dry-run"]].concat();
    sandbox.run(&yaml, &dry_run).exits(0).says("has no `sh`").says("keeps an ephemeral container");
    assert_eq!([of_pod(&tenant, RESTARTS), of_pod(&tenant, AGENTS)], ["0", ""]);

    sandbox.run(&yaml, &with_image(&tenant)).exits(0).says("a container restart in 1 of 1 pod");
    assert_eq!([of_pod(&tenant, RESTARTS), of_pod(&tenant, AGENTS)], ["1", "squall-agent-1"]);
    assert!(effect(sandbox)["lasting"][0].as_str().unwrap().contains("keeps an ephemeral container"));
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_first_process_that_does_not_handle_term_survives_and_that_is_no_kill() {
    let tenant = Tenant::new();
    // This command handles no signal, and waits for input that never comes.
    deploy(&tenant, "validate, /dev/stdin");
    let run = tenant.sandbox.run(&on_web(&tenant, "container-kill", "100ms", ""), &with_image(&tenant));
    run.exits(1).says("its first process ignores TERM").says("keeps an ephemeral container");
    assert_eq!(of_pod(&tenant, RESTARTS), "0");
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_container_with_a_shell_gets_no_agent() {
    let tenant = Tenant::new();
    tenant.deploy("web", 1);
    tenant.sandbox.run(&on_web(&tenant, "container-kill", "100ms", ""), &with_image(&tenant)).exits(0);
    assert_eq!([of_pod(&tenant, RESTARTS), of_pod(&tenant, AGENTS)], ["1", ""]);
}
