//! Squall inside a cluster: the Helm chart, and `export job`.

use serde_json::{Value, json};

use crate::support::{BINARY, Finished, Sandbox, Tenant, repository, scenario, transcript, wait_until};

const KILL: &str = "{name: f, kind: k8s.pod-kill, duration: 1s, params: {namespace: shop, deployment: web}}";
const READY: &str = "{type: k8s, timeout: 30s, pods: {namespace: shop, deployment: web}, expect: {ready: 0}}";
const GRANTS: [&str; 3] = ["--allow-namespace", "shop", "--yes"];

fn of(fault: &str, probe: &str) -> String {
    scenario(&format!("faults: [{fault}]\nprobes: [{probe}]"))
}

fn export(yaml: &str, flags: &[&str]) -> Finished {
    let sandbox =
        Sandbox::new().with_env("WHO", "s3cret").with_env("PROMETHEUS_URL", "http://metrics.example");
    sandbox.write("test.chaos.yaml", yaml);
    sandbox.squall(&[&["export", "job", "test.chaos.yaml", "--image", "squall:1"], flags].concat())
}

fn helm(sandbox: &Sandbox, action: &str, values: &Value) -> Finished {
    sandbox.write("values.json", values.to_string());
    let helm = repository().join("target/clients/k8s/bin/helm");
    let chart = repository().join("charts/squall");
    sandbox.shell(&format!("'{}' {action} '{}' -f values.json", helm.display(), chart.display()))
}

#[test]
fn a_job_carries_the_file_as_written_and_only_the_grants_given() {
    let transcript = transcript!();
    let yaml = of(KILL, READY).replace("name: test", "name: 'Kill ${env:WHO}!'");
    export(&yaml, &["--env-from", "vars"]).exits(2).record(&transcript).never_says("kind: Job");
    let flags = ["--env-from", "vars", "--namespace", "ops", "--allow-target", "$(A)", "--output", "json"];
    let list = export(&yaml, &[&GRANTS[..], &flags].concat()).exits(0).never_says("s3cret").json();
    let config_map = &list["items"][0];
    let job = &list["items"][1];
    assert_eq!(config_map["data"]["scenario.chaos.yaml"], yaml);
    assert_eq!(
        (&job["metadata"]["name"], &job["metadata"]["namespace"]),
        (&json!("kill-env-who"), &json!("ops"))
    );
    let args = &job["spec"]["template"]["spec"]["containers"][0]["args"];
    assert_eq!(args.as_array().unwrap()[2..5], ["--allow-target=$$(A)", "--allow-namespace=shop", "--yes"]);
}

#[test]
fn what_cannot_work_in_a_job_is_refused() {
    let transcript = transcript!();
    let checked = "kind: Rollout\nmetadata: {name: a, namespace: shop}\nscenario: {interval: 1h, matchers: {deploymentName: web}}\n\
                   testing: {client: prometheus, specs: [{query: up}]}";
    for yaml in [
        of("{name: f, kind: process.pause, duration: 1s, params: {pid: 4242}}", READY),
        of("{name: f, kind: cpu.hog, duration: 1s, in: {container: db}}", READY),
        of(KILL, "{type: cmd, command: 'true'}"),
        of(KILL, "{url: 'http://127.0.0.1:1/'}"),
        of(KILL, "{url: 'https://web.example/', caFile: ca.pem}"),
        of(KILL, "{url: 'http://web.example/${env:WHO}'}"),
        checked.to_owned(),
    ] {
        assert_eq!(export(&yaml, &GRANTS).exits(1).record(&transcript).stdout, "");
    }
    export(&of(KILL, READY), &["--context", "lab"]).exits(2).record(&transcript);
}

#[test]
fn no_written_out_secret_reaches_the_config_map() {
    let transcript = transcript!();
    let flags = [&GRANTS[..], &["--allow-target", "web.example", "--env-from", "vars"]].concat();
    let with = |keys: &str| of(KILL, &format!("{{url: 'http://web.example/', {keys}}}"));
    for yaml in [
        of(KILL, "{url: 'http://me:hunter22@web.example/'}"),
        of(KILL, "{url: 'http://web.example/?page=1&api_key=hunter22'}"),
        with("headers: {Authorization: Bearer hunter22}"),
        with("headers: {X-Api-Key: '${env:UNSET:-hunter22}'}"),
        with(r#"body: '{"password": "hunter22"}'"#),
    ] {
        let refused = export(&yaml, &flags).exits(1).record(&transcript);
        assert_eq!(refused.never_says("hunter22").stdout, "");
    }
    let safe = with("headers: {Authorization: 'Bearer ${env:WHO}'}") + "# The old one was hunter22.\n";
    export(&safe, &flags).exits(0).record(&transcript).never_says("hunter22");
}

#[test]
#[ignore = "needs helm"]
fn the_chart_lints_and_gives_wider_rights_only_on_request() {
    let sandbox = Sandbox::new();
    let mut values = json!({
        "image": {"repository": "squall"}, "scenarios": {"a.yaml": of(KILL, READY)}, "grants": {"namespaces": ["shop"]},
    });
    let wider = [
        "ClusterRole",
        "pods/exec",
        "pods/attach",
        "pods/ephemeralcontainers",
        "[delete]",
        "patch",
        "--yes",
        "PersistentVolumeClaim",
    ];
    helm(&sandbox, "lint --strict", &values).exits(0);
    wider.into_iter().fold(helm(&sandbox, "template", &values).exits(0), Finished::never_says);

    values["grants"] = json!({"namespaces": ["shop"], "nodes": ["*"], "consent": true});
    values["rbac"] = json!({"insidePods": true, "deletePods": true, "loadPods": true});
    values["persistence"] = json!({"enabled": true});
    helm(&sandbox, "lint --strict", &values).exits(0);
    wider.into_iter().fold(helm(&sandbox, "template", &values).exits(0), Finished::says);

    values["grants"]["consent"] = "false".into();
    helm(&sandbox, "template", &values).exits(1).says("consent");
}

fn for_tenant(tenant: &Tenant, mut values: Value) -> Value {
    let (repository, tag) = tenant.squall_image().split_once(':').unwrap();
    values["image"] = json!({"repository": repository, "tag": tag});
    values["grants"] = json!({"namespaces": [tenant.namespace], "consent": true});
    values
}

/// Installs the chart as the release `squall`, with rights in the tenant's namespace.
fn install(tenant: &Tenant, values: Value) {
    let values = for_tenant(tenant, values);
    tenant.sandbox.sh("kubectl label namespace $NS pod-security.kubernetes.io/warn=restricted");
    helm(&tenant.sandbox, "install -n $NS squall", &values).exits(0).never_says("PodSecurity");
    let up = tenant.sandbox.shell("kubectl -n $NS rollout status deployment/squall --timeout 70s");
    assert_eq!(up.code, Some(0), "{}", tenant.kubectl("logs deployment/squall"));
}

fn killing(tenant: &Tenant, when: &str) -> String {
    let namespace = &tenant.namespace;
    format!(
        "kind: Killing\nmetadata: {{name: trim, namespace: {namespace}}}\nscenario: {{{when}, matchers: {{deploymentName: web}}}}\n"
    )
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn the_installed_daemon_kills_pods_on_schedule_and_counts_them() {
    let tenant = Tenant::new();
    tenant.deploy("web", 1);
    let first = tenant.kubectl("get pods -l app=web -o name");
    install(&tenant, json!({"scenarios": {"trim.yaml": killing(&tenant, "interval: 4s")}}));
    let address = tenant.kubectl("get service squall -o 'jsonpath={.spec.clusterIP}:9090'");
    wait_until("two kills are counted", || {
        let metrics = tenant.sandbox.shell(&format!("sleep 1; curl -sm 5 http://{address}/metrics")).stdout;
        let mut counters = metrics.lines().filter(|line| line.starts_with("chaos_pods_affected_total{"));
        counters.any(|line| {
            line.contains(r#"kind="Killing""#)
                && line.rsplit(' ').next().unwrap().parse::<f64>().unwrap() >= 2.0
        })
    });
    tenant.kubectl(&format!("wait --for=delete {first} --timeout 60s"));
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn an_exported_job_runs_to_completion_and_one_that_is_deleted_rolls_back() {
    let tenant = Tenant::new();
    tenant.deploy("web", 1);
    // For its service account. The daemon itself only plans.
    let idle = killing(&tenant, "interval: 1h, dryRun: true");
    install(&tenant, json!({"configs": [idle], "rbac": {"changeWorkloads": true}}));
    let start = |name: &str, fault: &str, comment: &str| {
        let yaml = of(fault, READY)
            .replace("shop", &tenant.namespace)
            .replace("name: test", &format!("name: {name}"));
        let yaml = format!("  # \"$(A)\" \\n {comment}\n---\n{yaml}");
        let image = tenant.squall_image();
        tenant.sandbox.write("job.chaos.yaml", &yaml);
        let flags =
            format!("--image {image} --namespace $NS --service-account squall --allow-namespace $NS --yes");
        tenant
            .sandbox
            .shell(&format!("{BINARY} export job job.chaos.yaml {flags} | kubectl create -f -"))
            .exits(0)
            .never_says("PodSecurity");
        let stored: Value =
            serde_json::from_str(&tenant.kubectl(&format!("get configmap {name}-scenario -o json"))).unwrap();
        assert_eq!(stored["data"]["scenario.chaos.yaml"], yaml);
    };

    start("no", KILL, "é");
    let ended = tenant.sandbox.shell("kubectl -n $NS wait --for=condition=Complete job/no --timeout 60s");
    let log = tenant.kubectl("logs job/no");
    assert!(ended.code == Some(0) && log.contains(r#""landed": true"#), "{log}");

    let scale =
        "{name: f, kind: k8s.scale, duration: 10m, params: {namespace: shop, deployment: web, replicas: 0}}";
    start("shrink", scale, "\t🌩");
    let replicas = || tenant.kubectl("get deployment web -o 'jsonpath={.spec.replicas}'");
    wait_until("it is scaled down", || replicas() == "0");
    tenant.kubectl("delete job shrink --wait=false");
    wait_until("it is scaled up again", || replicas() == "1");
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn an_exported_job_sends_its_load_from_a_pod_with_the_charts_rights() {
    let tenant = Tenant::new();
    tenant.deploy("web", 1);
    tenant.deploy("front", 1);
    install(
        &tenant,
        json!({"configs": [killing(&tenant, "interval: 1h, dryRun: true")], "rbac": {"loadPods": true}}),
    );
    let load = "load: {via: cluster, rate: 60, requests: {url: 'http://front.shop.svc:8080/'}}";
    let yaml = scenario(&format!("faults: [{KILL}]\n{load}\nhypotheses: [load.error_rate < 1%]"));
    tenant.sandbox.write("job.chaos.yaml", yaml.replace("shop", &tenant.namespace));
    let image = tenant.squall_image();
    let flags =
        format!("--image {image} --namespace $NS --service-account squall --allow-namespace $NS --yes");
    tenant.sandbox.sh(&format!("{BINARY} export job job.chaos.yaml {flags} | kubectl create -f -"));
    let ended = tenant.sandbox.shell("kubectl -n $NS wait --for=condition=Complete job/test --timeout 60s");
    let log = tenant.kubectl("logs job/test");
    assert!(ended.code == Some(0) && log.contains("via the cluster"), "{log}");
    assert!(!tenant.kubectl("get pods -o name").contains("squall-load"));
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn the_daemon_heeds_a_halt_and_its_interval_across_pods_and_rolls_back_before_its_rights_go() {
    let tenant = Tenant::new();
    tenant.deploy("web", 1);
    let sandbox = &tenant.sandbox;
    let namespace = &tenant.namespace;
    let shrinking = |name: &str| {
        let scale = "{name: f, kind: k8s.scale, duration: 10m, params: {namespace: shop, deployment: web, replicas: 0}}";
        let yaml =
            of(scale, READY).replace("shop", namespace).replace("name: test", &format!("name: {name}"));
        json!({"scenarios": {"a.yaml": yaml + "\nschedule: {every: 1h}"}, "rbac": {"changeWorkloads": true}})
    };
    let replicas = || tenant.kubectl("get deployment web -o 'jsonpath={.spec.replicas}'");
    let log = || sandbox.shell("kubectl -n $NS logs deployment/squall").stdout;
    let restart = || {
        tenant.kubectl("delete pods -l app.kubernetes.io/name=squall");
        wait_until("the next daemon has started", || log().contains(r#""scheduled""#));
    };
    let switch =
        |word: &str| sandbox.squall(&[word, "--context", "lab", "--allow-namespace", namespace]).exits(0);

    switch("halt");
    install(&tenant, shrinking("first"));
    wait_until("the tick is skipped", || log().contains(r#""reason":"halted""#));
    switch("resume");
    restart();
    wait_until("it is scaled down", || replicas() == "0");
    restart();
    let scheduled = log().lines().find(|line| line.contains(r#""scheduled""#)).unwrap().to_owned();
    let next: jiff::Timestamp =
        serde_json::from_str::<Value>(&scheduled).unwrap()["next"].as_str().unwrap().parse().unwrap();
    assert!(next.duration_since(jiff::Timestamp::now()).as_mins() > 50 && replicas() == "1", "{scheduled}");

    // An upgrade that changes the rights ends the daemon first, and must be able to start it again.
    let mut values = for_tenant(&tenant, shrinking("second"));
    values["rbac"]["deletePods"] = true.into();
    helm(sandbox, "upgrade -n $NS squall", &values).exits(0);
    wait_until("it is scaled down again", || replicas() == "0");
    let helm = repository().join("target/clients/k8s/bin/helm");
    sandbox.sh(&format!("'{}' uninstall -n $NS squall", helm.display()));
    assert_eq!(replicas(), "1");
    assert_eq!(tenant.kubectl("get roles,rolebindings,jobs -o name"), "");
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn the_chart_can_be_removed_while_its_own_drain_has_cordoned_every_node() {
    let tenant = Tenant::alone();
    tenant.deploy("web", 1);
    let drain = "{name: f, kind: k8s.node-drain, duration: 10m, params: {namespace: shop}}";
    let yaml = of(drain, READY).replace("shop", &tenant.namespace) + "\nschedule: {every: 1h}";
    let mut values =
        for_tenant(&tenant, json!({"scenarios": {"a.yaml": yaml}, "rbac": {"cordonNodes": true}}));
    values["grants"]["nodes"] = json!(["lab"]);
    helm(&tenant.sandbox, "install -n $NS squall", &values).exits(0);
    let is_cordoned = || tenant.kubectl("get node lab -o 'jsonpath={.spec.unschedulable}'") == "true";
    wait_until("the node is cordoned", is_cordoned);
    let helm = repository().join("target/clients/k8s/bin/helm");
    tenant.sandbox.sh(&format!("'{}' uninstall -n $NS squall --timeout 80s", helm.display()));
    assert!(!is_cordoned());
}
