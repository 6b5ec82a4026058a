//! The reversible changes: a scale-down and a cordon.

use super::{effect, fault};
use crate::support::{BINARY, Finished, Signal, Started, Tenant, try_signal, wait_until};

fn is_marked(tenant: &Tenant, objects: &str) -> bool {
    tenant.kubectl(&format!("get {objects} -o yaml")).contains(" squall/undo: ")
}

fn start(tenant: &Tenant, yaml: &str, object: &str) -> Started {
    let started = tenant.sandbox.start_run(yaml, &[&tenant.grants()[..], &["--allow-node", "l*"]].concat());
    wait_until("the change is made", || is_marked(tenant, object));
    started
}

fn kill_runner(tenant: &Tenant, with_watchdog: bool) {
    for pid in tenant.sandbox.processes("\0run\0") {
        let is_squall =
            std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "squall\n");
        match (is_squall, with_watchdog) {
            (true, true) => tenant.sandbox.kill_with_watchdog(pid),
            (true, false) => try_signal(pid, Signal::KILL),
            (false, _) => {}
        }
    }
}

fn recover_elsewhere(tenant: &Tenant, flags: &str) -> Finished {
    tenant.sandbox.shell(&format!("SQUALL_HOME=$PWD/elsewhere {BINARY} recover --context lab {flags}"))
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_scale_down_is_undone_however_its_run_ends_unless_someone_has_scaled_since() {
    let tenant = Tenant::new();
    tenant.deploy("web", 2);
    let scale = |duration| {
        fault("scale", duration, &format!("namespace: {}, deployment: web, replicas: 0", tenant.namespace))
    };
    let replicas = || tenant.kubectl("get deployment web -o 'jsonpath={.spec.replicas}'");
    tenant.sandbox.run(&scale("500ms"), &tenant.grants()).exits(0).says("from 2 pods to 0");
    assert_eq!(replicas(), "2");
    assert!(!is_marked(&tenant, "deployments,replicasets"));

    let _killed = start(&tenant, &scale("10m"), "deployment/web");
    assert_eq!(replicas(), "0");
    kill_runner(&tenant, false);
    wait_until("the watchdog is done", || replicas() == "2" && tenant.sandbox.watchdogs().is_empty());

    let overruled = start(&tenant, &scale("10s"), "deployment/web");
    tenant.kubectl("scale deployment web --replicas 1");
    assert_ne!(overruled.finish().says("someone else changed").code, Some(0));
    assert_eq!(replicas(), "1");
    assert!(!is_marked(&tenant, "deployment/web"));

    let _lost = start(&tenant, &scale("10m"), "deployment/web");
    kill_runner(&tenant, true);
    recover_elsewhere(&tenant, "--allow-namespace default --yes").exits(0).says("nothing to recover");
    recover_elsewhere(&tenant, "--allow-namespace $NS")
        .exits(5)
        .says("may still be running")
        .never_says("--forget");
    assert_eq!(replicas(), "0");
    tenant.kubectl(
        r#"get deployment web -o json | sed 's/\(deadline[^0-9]*\)[0-9]*/\12001/' | kubectl replace -f -"#,
    );
    recover_elsewhere(&tenant, "--allow-namespace $NS").exits(0).says("undid 1 change");
    assert_eq!(replicas(), "1");
    assert!(!is_marked(&tenant, "deployment/web"));
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_stateful_set_that_would_lose_its_claims_or_never_roll_out_is_refused_untouched() {
    let tenant = Tenant::new();
    tenant.apply(
        "apiVersion: apps/v1\nkind: StatefulSet\nmetadata: {name: db}\nspec:\n  selector: {matchLabels: {app: db}}\n  \
         updateStrategy: {rollingUpdate: {partition: 1}}\n  persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}\n  \
         volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}]\n  \
         template: {metadata: {labels: {app: db}}, spec: {containers: [{name: c, image: 'lab.test/busybox:1'}]}}\n",
    );
    for (kind, more, why) in
        [("scale", ", replicas: 0", "delete volume claims"), ("rollout", "", "holds pods back")]
    {
        let yaml = fault(kind, "1s", &format!("namespace: {}, statefulSet: db{more}", tenant.namespace));
        tenant.sandbox.run(&yaml, &tenant.grants()).exits(1).says(why);
    }
    assert_eq!(tenant.kubectl("get statefulset db -o 'jsonpath={.metadata.generation}'"), "1");
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_drain_spares_what_it_should_and_takes_back_only_its_own_cordon() {
    let tenant = Tenant::alone();
    tenant.deploy("web", 1);
    tenant.deploy("kept", 1);
    tenant.apply(
        "apiVersion: apps/v1\nkind: DaemonSet\nmetadata: {name: agent}\nspec:\n  selector: {matchLabels: {app: agent}}\n  \
         template: {metadata: {labels: {app: agent}}, spec: {containers: [{name: c, image: 'lab.test/busybox:1'}]}}\n",
    );
    tenant.kubectl("rollout status daemonset/agent --timeout 80s");
    let sandbox = &tenant.sandbox;
    let namespace = &tenant.namespace;
    let drain = |duration, params| {
        fault(
            "node-drain",
            duration,
            &format!("spare: {{namespace: {namespace}, deployment: kept}}, {params}"),
        )
    };
    let grants = [&tenant.grants()[..], &["--allow-node", "lab"]].concat();
    let is_cordoned = || tenant.kubectl("get node lab -o 'jsonpath={.spec.unschedulable}'") == "true";
    let settle = || {
        tenant.kubectl(
            "wait --for condition=Ready pod -l app=web --timeout 1s >/dev/null 2>&1 && echo ready || true",
        )
    };
    let settle = || wait_until("web runs again", || settle() == "ready");
    let others = || tenant.kubectl("get pods -l app!=web -o name");
    let everywhere = format!("namespace: {namespace}");
    let before = others();

    sandbox.run(&drain("1s", everywhere.as_str()), &tenant.grants()).exits(2).says("--allow-node lab");
    sandbox
        .run(&drain("1s", "node: lab"), &["--context", "lab", "--allow-node", "lab", "--yes"])
        .exits(2)
        .says("--allow-namespace");
    let misspelt = drain("1s", everywhere.as_str()).replace("deployment: kept", "labels: {app: kpet}");
    sandbox.run(&misspelt, &grants).exits(1).says("protects nothing");
    sandbox.run(&drain("2s", everywhere.as_str()), &grants).exits(0).says("Ready again after");
    assert_eq!(effect(sandbox)["touched"], 1);
    assert!(!is_cordoned() && !is_marked(&tenant, "node/lab"));

    // From here on each drain is blocked after its cordon.
    settle();
    tenant.kubectl("create pdb web --selector app=web --min-available 1");
    sandbox.run(&drain("100ms", "node: lab, readyTimeout: 1s"), &grants).exits(4).says("blocked");
    assert!(!is_cordoned());
    tenant.kubectl("cordon lab");
    sandbox.run(&drain("100ms", "node: lab, readyTimeout: 1s"), &grants).exits(4);
    assert!(is_cordoned());
    tenant.kubectl("uncordon lab");

    let _killed = start(&tenant, &drain("10m", "node: lab"), "node/lab");
    assert!(is_cordoned());
    kill_runner(&tenant, false);
    wait_until("the watchdog is done", || !is_cordoned() && sandbox.watchdogs().is_empty());

    let _lost = start(&tenant, &drain("10m", "nodeLabels: {kubernetes.io/hostname: lab}"), "node/lab");
    kill_runner(&tenant, true);
    recover_elsewhere(&tenant, "--allow-node other --yes").exits(0).says("nothing to recover");
    assert!(is_cordoned());
    recover_elsewhere(&tenant, "--allow-node 'l*' --yes").exits(0).says("undid 1 change");
    assert!(!is_cordoned() && !is_marked(&tenant, "node/lab"));
    assert_eq!(others(), before);
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_scaled_workload_is_its_managers_again() {
    let tenant = Tenant::new();
    let apply = |replicas: u32| {
        let yaml = format!(
            "apiVersion: apps/v1\nkind: Deployment\nmetadata: {{name: web}}\nspec:\n  replicas: {replicas}\n  selector: {{matchLabels: {{app: web}}}}\n  \
             template: {{metadata: {{labels: {{app: web}}}}, spec: {{containers: [{{name: c, image: 'lab.test/busybox:1'}}]}}}}\n"
        );
        tenant.sandbox.write("web.yaml", yaml);
        tenant.kubectl("apply --server-side --field-manager helm -f web.yaml");
        tenant.kubectl("rollout status deployment/web --timeout 80s");
    };
    // The controller's own entry, for the status, changes with every pod.
    let managers = || {
        tenant.kubectl(
            r#"get deployment web -o json --show-managed-fields | jq -S '.metadata.managedFields | map(select(.subresource != "status"))'"#,
        )
    };
    let scale = |duration| super::on_web(&tenant, "scale", duration, "replicas: 0");
    apply(1);
    let before = managers();
    tenant.sandbox.run(&scale("100ms"), &tenant.grants()).exits(0);
    assert_eq!(managers(), before);

    let _lost = start(&tenant, &scale("10m"), "deployment/web");
    assert!(managers().contains(r#""manager": "squall""#));
    kill_runner(&tenant, true);
    recover_elsewhere(&tenant, "--allow-namespace $NS --yes").exits(0);
    assert_eq!(managers(), before);

    // A daemon with no journal of it undoes a change that is past its deadline.
    let _lost = start(&tenant, &scale("10m"), "deployment/web");
    kill_runner(&tenant, true);
    let mark = tenant.kubectl("get deployment web -o 'jsonpath={.metadata.annotations.squall/undo}'");
    let mut mark: serde_json::Value = serde_json::from_str(&mark).unwrap();
    mark["deadline"] = "2001-01-01T00:00:00Z".into();
    tenant.kubectl(&format!("annotate deployment web --overwrite 'squall/undo={mark}'"));
    // This one only carries a copy of a mark, as after `kubectl rollout undo`, and is searched first.
    tenant.deploy("copy", 0);
    let mut copy = mark.clone();
    copy["uid"] = tenant.kubectl("get deployment copy -o 'jsonpath={.metadata.uid}'").into();
    tenant.kubectl(&format!("annotate deployment copy 'squall/undo={copy}'"));
    tenant.sandbox.write("idle.yaml", scale("1s") + "schedule: {every: 1h, wait: 1h}\n");
    let daemon =
        format!("SQUALL_HOME=$PWD/next exec {BINARY} daemon idle.yaml --context lab --allow-namespace $NS");
    let _daemon = tenant.sandbox.start_command(tenant.sandbox.command("sh").args(["-c", &daemon]));
    wait_until("the daemon has undone it", || !is_marked(&tenant, "deployment/web"));
    assert!(is_marked(&tenant, "deployment/copy"));
    assert_eq!(managers(), before);
    apply(2);
}
