//! Proxies in the pods of a real cluster.

use serde_json::json;

use super::{copy_the_shop, holder, status_of};
use crate::page::picture::{arrows_of, cards_of};
use crate::support::{Finished, Signal, Tenant, number, scenario, try_signal, wait_until};

fn flags(tenant: &Tenant) -> Vec<&str> {
    [&tenant.grants()[..], &["--agent-image", tenant.squall_image()]].concat()
}

fn selector(tenant: &Tenant, name: &str) -> String {
    format!("{{namespace: {}, deployment: {name}}}", tenant.namespace)
}

/// Creates a fault on the calls that the pods of `web` receive.
fn try_create(tenant: &Tenant, words: &str) -> Finished {
    let (words, pods) = (words.split(' ').collect::<Vec<_>>(), selector(tenant, "web"));
    tenant.sandbox.squall(
        &[&["create"], &words[..], &["--into-pods", &pods, "--port", "8080"], &flags(tenant)].concat(),
    )
}

fn create(tenant: &Tenant, words: &str) -> String {
    try_create(tenant, words).exits(0).stdout.trim_end().to_owned()
}

fn of_pods(tenant: &Tenant, name: &str, field: &str) -> Vec<String> {
    let listed = tenant.kubectl(&format!("get pods -l app={name} -o 'jsonpath={{.items[*].{field}}}'"));
    listed.split_whitespace().map(str::to_owned).collect()
}

/// The status that each pod of `web` answers with.
fn statuses(tenant: &Tenant) -> Vec<String> {
    of_pods(tenant, "web", "status.podIP")
        .iter()
        .map(|ip| status_of(&tenant.sandbox, &format!("http://{ip}:8080/")))
        .collect()
}

fn failed_probes(tenant: &Tenant) -> usize {
    tenant
        .kubectl("get events --field-selector reason=Unhealthy -o 'jsonpath={.items[*].message}'")
        .matches("statuscode: 500")
        .count()
}

/// The processes on the node that run the proxies in one of the tenant's pods.
fn agents(tenant: &Tenant) -> Vec<String> {
    let uids = of_pods(tenant, "web", "metadata.uid").join("|");
    let script = format!(
        "for pid in $(pgrep -fx '/squall agent proxy'); do ! grep -qE '{uids}' /proc/$pid/cgroup || echo $pid; done"
    );
    tenant.sandbox.sh(&script).lines().map(str::to_owned).collect()
}

/// The shop's app and its PostgreSQL and Redis, as Deployments with Services. Gives the app's address.
fn deploy_the_shop(tenant: &Tenant, replicas: u32) -> String {
    copy_the_shop(&tenant.sandbox);
    let image = format!("lab.test/debian:{}", tenant.namespace);
    tenant.load_image(&image, "root");
    tenant.kubectl("create configmap stack --from-file stack");
    let deploy = |name: &str, replicas: u32, port: u16, command: &[&str], env: serde_json::Value| {
        let mounts = [("usr", "/usr"), ("alternatives", "/etc/alternatives"), ("stack", "/stack")];
        let container = json!({
            "name": name, "image": image, "command": command, "env": env, "securityContext": {"runAsUser": 65534},
            "volumeMounts": mounts.map(|(name, path)| json!({"name": name, "mountPath": path, "readOnly": true})),
            "readinessProbe": {"tcpSocket": {"port": port}, "periodSeconds": 1},
        });
        let volumes = json!([
            {"name": "usr", "hostPath": {"path": "/usr"}}, {"name": "alternatives", "hostPath": {"path": "/etc/alternatives"}},
            {"name": "stack", "configMap": {"name": "stack"}},
        ]);
        let pod = json!({"terminationGracePeriodSeconds": 1, "containers": [container], "volumes": volumes});
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod});
        let spec =
            json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
        tenant.apply(
            &json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
                .to_string(),
        );
        tenant.kubectl(&format!("expose deployment {name} --port {port}"));
        tenant.kubectl(&format!("get service {name} -o 'jsonpath={{.spec.clusterIP}}'"))
    };
    let database = deploy("db", 1, 5432, &["/bin/sh", "/stack/postgres.sh"], json!([]));
    let cache = deploy(
        "cache",
        1,
        6379,
        &["/usr/bin/redis-server", "--protected-mode", "no", "--save", ""],
        json!([]),
    );
    // The lab has no cluster DNS.
    let env = json!([{"name": "DATABASE", "value": database}, {"name": "CACHE", "value": cache}]);
    let app = deploy("app", replicas, 8080, &["/usr/bin/python3", "-B", "/stack/app.py"], env);
    tenant.kubectl("wait --for=condition=Available deployment --all --timeout=80s");
    wait_until("an order is taken", || {
        status_of(&tenant.sandbox, &format!("http://{app}:8080/order")) == "200"
    });
    app
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_service_fails_a_share_of_its_calls_with_no_rollout() {
    let tenant = Tenant::new();
    let service = tenant.deploy("web", 2);
    let before = of_pods(&tenant, "web", "metadata.uid");
    let yaml = |params: &str| {
        scenario(&format!(
            "proxies: [{{name: api, port: 8080, into: {{pods: {}}}}}]\n\
             faults: [{{name: f, kind: http.status-inject, duration: 5s, params: {{proxy: api, code: 500, {params}}}}}]\n\
             probes: [{{name: web, url: 'http://{service}/', interval: 100ms, timeout: 20s, maxInFlight: 4}}]\nhypotheses: [error_rate < 1%]",
            selector(&tenant, "web")
        ))
    };
    let flags = [&flags(&tenant)[..], &["--allow-target", &service]].concat();
    let run = |params: &str| {
        tenant.sandbox.run(&yaml(params), &flags).exits(3).says("summed over 2 pods");
        let report = tenant.sandbox.report();
        let [touched, failed, samples] = [
            &report["faultLog"][0]["effect"]["touched"],
            &report["probeSummary"][0]["failed"],
            &report["probeSummary"][0]["samples"],
        ]
        .map(number);
        assert_eq!(touched, failed, "{report}");
        (failed, samples)
    };
    let (failed, samples) = run("percent: 50");
    assert!((0.1..0.8).contains(&(failed / samples)), "{failed} of {samples}");
    assert_eq!(run("times: 3").0, 3.0);
    assert_eq!(of_pods(&tenant, "web", "metadata.uid"), before);
    assert_eq!(statuses(&tenant), ["200", "200"]);
    wait_until("the agents' proxies are gone", || agents(&tenant).is_empty());
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_new_replica_gets_the_fault_and_the_kubelet_is_spared_unless_its_path_is_named() {
    let tenant = Tenant::new();
    tenant.deploy("web", 1);
    let id = create(&tenant, "http status-inject --code 500 --match-path /*");
    assert_eq!(statuses(&tenant), ["500"]);
    tenant.kubectl("scale deployment web --replicas 2");
    // The new pod becomes Ready only if its probes pass.
    tenant.kubectl("rollout status deployment/web --timeout 80s");
    wait_until("the new pod has the fault", || statuses(&tenant) == ["500", "500"]);
    let first = of_pods(&tenant, "web", "status.podIP").remove(0);
    let as_the_kubelet = || status_of(&tenant.sandbox, &format!("-A kube-probe/1.34 http://{first}:8080/"));
    assert_eq!((as_the_kubelet().as_str(), failed_probes(&tenant)), ("200", 0));
    tenant.sandbox.squall(&["destroy", &id]).exits(0);

    let id = create(&tenant, "tcp refuse");
    assert_eq!((statuses(&tenant), as_the_kubelet().as_str()), (vec!["000".to_owned(); 2], "200"));
    tenant.sandbox.squall(&["destroy", &id]).exits(0);

    create(&tenant, "http status-inject --code 500 --match-path / --into-count 1");
    let mut answers = statuses(&tenant);
    answers.sort();
    assert_eq!(answers, ["200", "500"]);
    wait_until("a probe of the kubelet fails", || failed_probes(&tenant) > 0);
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn traffic_is_normal_again_once_the_runner_or_the_agent_is_killed_and_such_a_run_cannot_hold() {
    let tenant = Tenant::new();
    let (sandbox, service) = (&tenant.sandbox, tenant.deploy("web", 1));
    create(&tenant, "http status-inject --code 500");
    assert_eq!(statuses(&tenant), ["500"]);
    sandbox.kill_with_watchdog(holder(sandbox));
    wait_until("the pod answers again", || statuses(&tenant) == ["200"] && agents(&tenant).is_empty());

    create(&tenant, "http status-inject --code 500");
    let frozen = holder(sandbox);
    try_signal(frozen, Signal::STOP);
    wait_until("the agent gives up on its runner", || {
        statuses(&tenant) == ["200"] && agents(&tenant).is_empty()
    });
    sandbox.kill_with_watchdog(frozen);

    let yaml = scenario(&format!(
        "proxies: [{{name: api, port: 8080, into: {{pods: {}}}}}]\n\
         faults: [{{name: f, kind: http.status-inject, duration: 50s, params: {{proxy: api, code: 418}}}}]\n\
         probes: [{{name: web, url: 'http://{service}/', expect: {{status: [200, 418]}}}}]\nhypotheses: [error_rate < 90%]",
        selector(&tenant, "web")
    ));
    let run = sandbox.start_run(&yaml, &[&flags(&tenant)[..], &["--allow-target", &service]].concat());
    wait_until("the fault is on", || statuses(&tenant) == ["418"]);
    sandbox.sh(&format!("kill -9 {}", agents(&tenant)[0]));
    wait_until("the pod answers again", || statuses(&tenant) == ["200"]);
    run.finish().exits(4).says("Squall itself lost a proxy").says("the agent hung up");
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_pod_with_a_mesh_sidecar_is_refused_by_name() {
    let tenant = Tenant::new();
    tenant.deploy("web", 1);
    let sidecar = json!({"name": "istio-proxy", "image": "lab.test/busybox:1", "command": ["sleep", "inf"]});
    tenant.kubectl(&format!(
        "patch deployment web -p '{}'",
        json!({"spec": {"template": {"spec": {"containers": [sidecar]}}}})
    ));
    tenant.kubectl("rollout status deployment/web --timeout 80s");
    try_create(&tenant, "http reset").exits(2).says("`istio-proxy` of Istio");
    assert_eq!(of_pods(&tenant, "web", "spec.ephemeralContainers[*].name"), [""; 0]);
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_commit_is_lost_between_two_pods_and_the_map_names_their_services() {
    let tenant = Tenant::new();
    let (sandbox, app) = (&tenant.sandbox, deploy_the_shop(&tenant, 2));
    let (url, before) = (format!("http://{app}:8080/order"), of_pods(&tenant, "app", "metadata.uid"));
    let flags = [&flags(&tenant)[..], &["--allow-target", &app]].concat();
    let yaml = scenario(&format!(
        "proxies: [{{name: db, upstream: 'db:5432', from: {{pods: {}}}}}]\n\
         faults: [{{name: lost, kind: db.lost-response, duration: 2s, params: {{proxy: db, match: {{statement: COMMIT}}, times: 1}}}}]\n\
         probes: [{{name: order, url: '{url}', interval: 50ms, timeout: 10s}}]\nhypotheses: [error_rate < 1%, double_writes < 1]",
        selector(&tenant, "app")
    ));
    sandbox.run(&yaml, &flags).exits(3).says("dropped the answer to 1 of");
    assert_eq!(number(&sandbox.report()["probeSummary"][0]["failed"]), 0.0);
    wait_until("the order is stored twice", || {
        sandbox.sh(&format!("curl -s http://{app}:8080/doubles")) == "1"
    });

    let search = ["explore", "--pods", &tenant.namespace, "--url", &url, "--budget", "6"];
    sandbox.squall(&[&search[..], &flags].concat()).exits(3);
    let found = sandbox.json("reports/explore.json");
    let mapped = found["map"]["dependencies"].as_array().unwrap().iter();
    let mapped: Vec<_> =
        mapped.map(|each| format!("{} {} {}", each["callers"][0], each["name"], each["protocol"])).collect();
    assert_eq!(mapped, [r#""app" "cache" "redis""#, r#""app" "db" "postgres""#]);
    let svg = sandbox.read("reports/explore.svg");
    let cards = cards_of(&svg);
    let mut names: Vec<_> = cards.iter().map(|card| card.split('|').next().unwrap()).collect();
    names.sort_unstable();
    assert_eq!((names, arrows_of(&svg)), (vec!["app", "cache", "db"], (2, 0)));
    let ids: Vec<_> =
        found["findings"].as_array().unwrap().iter().map(|finding| finding["id"].to_string()).collect();
    assert!(ids.iter().all(|id| id.contains("db")) && !ids.is_empty(), "{ids:?}");
    assert!(
        ["cache-silent", "db-killed"].iter().all(|name| found["candidates"].to_string().contains(name)),
        "{found}"
    );
    assert_eq!(of_pods(&tenant, "app", "metadata.uid"), before);
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_search_finds_that_the_only_database_is_missed_when_it_is_killed() {
    let tenant = Tenant::new();
    let (sandbox, app) = (&tenant.sandbox, deploy_the_shop(&tenant, 1));
    // As it shuts down, PostgreSQL serves its open connections for as long as it may.
    tenant.kubectl(
        r#"patch deployment db -p '{"spec":{"template":{"spec":{"terminationGracePeriodSeconds":30}}}}'"#,
    );
    wait_until("only the new database is left", || {
        of_pods(&tenant, "db", "spec.terminationGracePeriodSeconds") == ["30"]
    });
    let url = format!("http://{app}:8080/order");
    wait_until("an order is taken", || status_of(sandbox, &url) == "200");

    let search = ["explore", "--pods", &tenant.namespace, "--url", &url, "--allow-target", &app];
    sandbox.squall(&[&search[..], &flags(&tenant)].concat()).exits(3);
    let found = sandbox.json("reports/explore.json");
    let verdict = |fault: &str| {
        let mut trials = found["trials"].as_array().unwrap().iter();
        trials.rfind(|trial| trial["faults"] == json!([fault])).map(|trial| trial["verdict"].clone())
    };
    assert_eq!(verdict("db-killed"), Some(json!("violated")), "{found}");
}
