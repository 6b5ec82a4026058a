//! chaos_zookoo's documents, read as they are.

use std::collections::BTreeSet;

use serde_json::json;

use crate::support::{Reply, Sandbox, Server, Tenant, transcript};

const GRANTS: [&str; 5] = ["--allow-namespace", "shop", "--allow-node", "*", "--yes"];
const KILLING: &str = "interval: 4m, matchers: {deploymentName: cart}";
const TESTING: &str = "testing: {client: prometheus, specs: [{query: up}]}";

fn document(kind: &str, scenario: &str, rest: &str) -> String {
    format!("kind: {kind}\nmetadata: {{name: trim, namespace: shop}}\nscenario: {{{scenario}}}\n{rest}\n")
}

fn sandbox() -> Sandbox {
    Sandbox::new().with_env("PROMETHEUS_URL", "http://127.0.0.1:1").with_env("GRAFANA_URL", "")
}

#[test]
fn every_kind_is_valid_without_a_warning_but_still_needs_its_grants() {
    let transcript = transcript!();
    let load =
        "load: {vus: 3, duration: 20s, requests: {method: POST, url: 'http://127.0.0.1:1/', body: '{}'}}";
    let drain = "when: periodic, cron: '0 3 * * 1', guard: {matchers: {labels: {dry-run: x}}}, \
                 specs: {strategy: delete, nodeSelector: {pool: a}, readinessTimeout: 1m, minReady: 0}";
    for yaml in [
        document(
            "Killing",
            &format!("{KILLING}, minAvailable: 2, strategy: force-delete, wait: 1m"),
            TESTING,
        ),
        document(
            "Killing",
            "cron: '*/5 * * * *', wait: 0s, dryRun: yes, matchers: {podName: a, labels: {}}",
            load,
        ),
        document(
            "GorillaKill",
            "when: once, wait: 2h, matchers: {labels: {app: cart}, statefulsetName: db}",
            "",
        ),
        document("Rollout", "interval: 1h30m, matchers: {daemonsetName: logs, deploymentName: ''}", ""),
        document("NodeDrain", drain, ""),
        document("NodeDrain", "when: once", "name: trim").replace("name: trim, ", ""),
    ] {
        let valid = sandbox().validate(&yaml, &[&GRANTS[..], &["--strict", "--output", "json"]].concat());
        assert_eq!(valid.exits(0).json()["name"], "trim");
        sandbox().validate(&yaml, &[]).exits(2).record(&transcript);
    }
}

#[test]
fn bad_input_is_one_error_at_its_place_in_the_file() {
    let transcript = transcript!();
    let killing = |more: &str| document("Killing", &format!("{KILLING}, {more}"), "");
    let with = |rest: &str| document("Killing", KILLING, rest);
    let testing = |spec: &str| with(&TESTING.replace("query: up", &format!("query: up, {spec}")));
    for (yaml, culprit) in [
        (document("Kiling", KILLING, ""), "Kiling"),
        (with("").replace("name: trim, ", ""), "metadata"),
        (with("").replace("shop", "Shop"), "Shop"),
        (with("").replace("4m", "1d"), "1d"),
        (with("").replace("deploymentName: cart", "podName: ''"), "matchers"),
        (killing("cron: '* * * * *'"), "'* *"),
        (killing("wait: 5m"), "5m"),
        (killing("strategy: evcit"), "evcit"),
        (killing("minAvailable: -1"), "-1"),
        (killing("dryrun: true"), "dryrun"),
        (killing("dry_run: true"), "dry_run"),
        (killing("options: {dryRun: true}"), "dryRun"),
        (killing("dryRun: ture"), "dryRun"),
        (with("dryRun: true"), "dryRun"),
        (with("").replace("cart", "cart, labels: {dryRun: true}"), "dryRun"),
        (document("GorillaKill", KILLING, ""), "scenario"),
        (document("GorillaKill", &format!("when: once, {KILLING}"), ""), "4m"),
        (document("NodeDrain", "when: periodic, cron: '61 * * * *'", ""), "'61"),
        (document("NodeDrain", "when: periodic, cron: '1 * * * *', wait: 1s", ""), "1s"),
        (testing("operator: gt"), "gt"),
        (testing("threshold: many"), "many"),
        (testing("datasourceId: a").replace("prometheus", "grafana"), "grafana"),
        (with("load: {vus: 1, duration: 1s, requests: {method: PUT, url: 'http://[::1]/'}}"), "PUT"),
    ] {
        let found = sandbox().validate(&yaml, &["--output", "json"]).exits(1).record(&transcript).json();
        let (line, column) = yaml
            .lines()
            .enumerate()
            .find_map(|(line, text)| Some((line + 1, text.find(culprit)? + 1)))
            .unwrap();
        let [only] = found["diagnostics"].as_array().unwrap().as_slice() else { panic!("{found:#}") };
        assert_eq!((&only["line"], &only["column"]), (&line.into(), &column.into()), "{yaml}{only:#}");
    }
}

#[test]
fn what_is_ignored_is_a_warning() {
    let transcript = transcript!();
    let load =
        "load: {vus: 1, duration: 1s, skipTlsVerify: true, requests: {method: GET, url: 'https://[::1]/'}}";
    let yaml = document("Killing", &format!("{KILLING}, when: periodic"), &format!("{load}\nowner: x"));
    let valid = sandbox().validate(&yaml, &GRANTS).exits(0);
    valid.record(&transcript);
    sandbox().validate(&yaml, &[&GRANTS[..], &["--strict"]].concat()).exits(1);
}

#[test]
fn a_safeguard_or_check_that_would_be_ignored_is_an_error() {
    let transcript = transcript!();
    let guard = "{matchers: {podName: db}}";
    for (kind, scenario, rest) in [
        ("NodeDrain", format!("when: once, gaurd: {guard}"), ""),
        ("NodeDrain", format!("when: once, Guards: {guard}"), ""),
        ("NodeDrain", format!("when: once, specs: {{guard: {guard}}}"), ""),
        ("NodeDrain", format!("when: once, spare: {guard}"), ""),
        ("NodeDrain", "when: once, guard: {labels: {a: b}}".to_owned(), ""),
        ("Killing", format!("{KILLING}, guard: {guard}"), ""),
        ("Killing", format!("{KILLING}, min_available: 1"), ""),
        ("Killing", KILLING.to_owned(), "tests: {client: prometheus, specs: [{query: up}]}"),
        ("Killing", KILLING.to_owned(), "hypotheses: [error_rate < 5%]"),
        ("Killing", KILLING.to_owned(), "testing: {client: prometheus, specs: [{query: up, threshold: }]}"),
    ] {
        sandbox().validate(document(kind, &scenario, rest), &GRANTS).exits(1).record(&transcript);
    }
}

#[test]
fn the_server_of_the_checks_needs_a_grant_too() {
    let transcript = transcript!();
    let sandbox = Sandbox::new().with_env("PROMETHEUS_URL", "http://metrics.example");
    sandbox.validate(document("Killing", KILLING, TESTING), &GRANTS).exits(2).record(&transcript);
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_killing_removes_one_pod_above_its_floor_and_none_in_a_dry_run() {
    let tenant = Tenant::new();
    tenant.deploy("cart", 2);
    let pods = || -> BTreeSet<String> {
        let listed = tenant.kubectl(
            "get pods -o 'go-template={{range .items}}{{if not .metadata.deletionTimestamp}}{{.metadata.name}} {{end}}{{end}}'",
        );
        listed.split_whitespace().map(str::to_owned).collect()
    };
    let run = |more: &str| {
        let yaml = document("Killing", &format!("{KILLING}, {more}"), "").replace("shop", &tenant.namespace);
        tenant.sandbox.run(&yaml, &tenant.grants()).exits(0)
    };
    let before = pods();
    run("dryRun: true");
    run("minAvailable: 2");
    assert_eq!(pods(), before);
    run("minAvailable: 1");
    assert_eq!(before.difference(&pods()).count(), 1);
    assert_eq!(tenant.sandbox.report()["faultLog"][0]["effect"]["landed"], true);
}

/// Serves a cluster without pods, Prometheus, and the load's target.
fn everything() -> Server {
    Server::new(|request| {
        let body = match request.path.as_str() {
            path if path.contains("/query") => {
                r#"{"status":"success","data":{"resultType":"vector","result":[{"metric":{},"value":[1,"2"]}]}}"#
            }
            _ => r#"{"metadata":{},"items":[],"status":{"allowed":true}}"#,
        };
        Reply::Status(200, body.to_owned())
    })
}

#[test]
fn the_load_is_sent_and_the_checks_decide_even_after_a_skip() {
    let server = everything();
    let url = format!("http://{}", server.address);
    let run = |testing: &str, variables: &[(&str, &str)]| {
        let known = [("K8S_HOST", url.as_str()), ("K8S_TOKEN", "cluster"), ("no_proxy", "*")];
        let sandbox = known
            .iter()
            .chain(variables)
            .fold(Sandbox::new(), |all, (name, value)| all.with_env(name, value));
        let load = format!(
            "load: {{vus: 1, duration: 500ms, requests: {{method: POST, url: '{url}/buy', body: '[]'}}}}"
        );
        let yaml = document(
            "Killing",
            "interval: 1m, matchers: {labels: {app: cart}}",
            &format!("{load}\ntesting: {testing}"),
        );
        let finished = sandbox.run(&yaml, &GRANTS).never_says("s3cret");
        assert!(!sandbox.read("report.json").contains("s3cret"));
        (finished, server.requests().into_iter().rfind(|request| request.path.contains("/query")))
    };
    let spec = |client, operator| {
        format!(
            "{{client: {client}, specs: [{{query: up, wait: 1ms, datasourceId: ds, operator: {operator}, threshold: 1}}]}}"
        )
    };
    let basic =
        [("PROMETHEUS_URL", url.as_str()), ("PROMETHEUS_USERNAME", "me"), ("PROMETHEUS_PASSWORD", "s3cret")];

    let (finished, asked) = run(&spec("prometheus", "sup"), &basic);
    finished.exits(0);
    assert!(asked.unwrap().head.contains("authorization: basic"));
    let bought = server.requests().into_iter().find(|request| request.path == "/buy").unwrap();
    assert!(bought.body == "[]" && bought.head.contains("content-type: application/json"));

    let (finished, asked) =
        run(&spec("prometheus", "inf"), &[&basic[..], &[("PROMETHEUS_TOKEN", "s3cret")]].concat());
    finished.exits(3).says("closing probe `test-1`");
    assert!(asked.unwrap().head.contains("authorization: bearer s3cret"));

    let (finished, asked) =
        run(&spec("grafana", "neq"), &[("GRAFANA_URL", &url), ("GRAFANA_TOKEN", "s3cret")]);
    finished.exits(0);
    assert!(asked.unwrap().path.starts_with("/api/datasources/proxy/uid/ds/"));
}

#[test]
fn a_drain_keeps_to_its_namespace_without_a_cordon_and_a_gorilla_takes_every_pod() {
    let server = everything();
    let sandbox = Sandbox::new()
        .with_env("K8S_HOST", &format!("http://{}", server.address))
        .with_env("K8S_TOKEN", "cluster")
        .with_env("no_proxy", "*");
    for (kind, scenario, params) in [
        (
            "NodeDrain",
            "specs: {nodeSelector: {pool: a}, minReady: 2, readinessTimeout: 1m}, guard: {matchers: {podName: db}}",
            json!({"namespace": "shop", "cordon": false, "minReady": 2, "readyTimeout": "60s", "nodeLabels": {"pool": "a"}, "spare": {"namespace": "shop", "pod": "db"}}),
        ),
        (
            "GorillaKill",
            "matchers: {labels: {app: cart}}",
            json!({"namespace": "shop", "labels": {"app": "cart"}, "count": "all", "strategy": "delete"}),
        ),
    ] {
        sandbox.run(&document(kind, &format!("when: once, {scenario}"), ""), &GRANTS).exits(0);
        assert_eq!(sandbox.report()["faultLog"][0]["tunables"], params);
    }
}
