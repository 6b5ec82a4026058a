//! `squall move-to`.

use serde_json::{Value, json};

use crate::support::{Sandbox, transcript};

const OLD: &str = r#"
# Search must cope.
metadata: { name: "search: lag" }
target: { kind: http, baseUrl: "http://localhost:4000" }
owner: someone
recover: 2s
steadyState: [{ name: up, url: "http://localhost:4000/ping" }]
faults:
  - name: lag
    kind: http.latency
    duration: 6s
    params: &proxy { listen: "127.0.0.1:4001", upstream: "127.0.0.1:4000", delay: 250ms, statusOverride: { percent: 5 } }
  - { name: hold, kind: http.timeout, duration: 2s, params: { listen: "127.0.0.1:4002", upstream: "127.0.0.1:4000" } }
  - { name: hog, kind: memory.hog, duration: 1s, params: { size: 1048576 } }
probes:
  - { name: query, url: "http://localhost:4001/q", interval: 0s, colour: red, expect: { body: { contains: [hits, "no", "1.10"] } } }
  - { name: shell, type: command, mode: on-chaos, command: "echo 'a: b' # c\ntrue\n" }
hypotheses:
  - { name: quick, metric: p95, operator: <=, value: 400 }
  - { metric: recovery, operator: <, value: 2, allowNoData: yes }
"#;

fn plan(sandbox: &Sandbox, file: &str, flags: &[&str]) -> Value {
    let mut plan =
        sandbox.squall(&[&["run", file, "--dry-run", "--output", "json"], flags].concat()).exits(0).json();
    // The hog's target tells how much memory is free at the moment.
    plan["faults"][2]["targets"].take();
    plan
}

#[test]
fn a_rewritten_file_gives_the_same_plan_and_says_what_is_judged_otherwise() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    sandbox.write("old.yaml", OLD);
    let moved = sandbox.squall(&["move-to", "old.yaml", "-adapter", "squall", "-out", "new.yaml"]).exits(0);
    assert!(moved.stdout.starts_with("apiVersion: squall/v1\n") && moved.stdout == sandbox.read("new.yaml"));
    moved.record(&transcript).never_says("`rps` now").never_says("plans another run");
    assert_eq!(plan(&sandbox, "new.yaml", &["--strict"]), plan(&sandbox, "old.yaml", &[]));
    assert_eq!(
        sandbox.squall(&["move-to", "new.yaml", "--adapter", "squall"]).exits(0).stdout,
        sandbox.read("new.yaml")
    );
}

#[test]
fn scheduled_documents_are_rewritten_without_their_secrets() {
    let transcript = transcript!();
    let sandbox = Sandbox::new()
        .with_env("PROMETHEUS_URL", "http://127.0.0.1:1")
        .with_env("PROMETHEUS_TOKEN", "hush-hush");
    sandbox.write(
        "old.yaml",
        "kind: Killing\nmetadata: {name: a, namespace: shop}\nscenario: {interval: 4m, matchers: {deploymentName: cart}}\n---\n\
         kind: NodeDrain\nmetadata: {name: b, namespace: shop}\nscenario: {when: periodic, cron: '0 3 * * 1', dryRun: true}\n\
         load: {vus: 3, duration: 20s, requests: {method: POST, url: 'http://127.0.0.1:1/', body: '{}'}}\n\
         testing: {client: prometheus, specs: [{query: 'sum(up{job=\"a\"})', operator: sup}]}\n",
    );
    let moved = sandbox.squall(&["move-to", "old.yaml", "--adapter", "squall", "--out", "new.yaml"]).exits(0);
    moved.record(&transcript).never_says("hush").never_says("plans another run");
    sandbox
        .squall(&["validate", "new.yaml", "--allow-namespace", "shop", "--allow-node", "*", "--yes"])
        .exits(0);
    let neutral = sandbox.squall(&["move-to", "old.yaml"]).exits(0).record(&transcript);
    assert_eq!(neutral.json()[0]["faults"][0]["tunables"]["deployment"], "cart");
}

#[test]
fn the_neutral_form_and_the_litmus_adapter_have_their_fields() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    sandbox.write("old.yaml", OLD);
    let neutral = sandbox.squall(&["move-to", "old.yaml"]).exits(0).record(&transcript).json();
    let head =
        ["apiVersion", "kind", "name", "duration", "rollback"].map(|key| neutral[key].as_str().unwrap());
    assert_eq!(head, ["litmus-lite.io/v1", "Experiment", "search: lag", "6s", "always"]);
    assert_eq!(
        neutral["faults"][2],
        json!({ "name": "hog", "kind": "memory.hog", "duration": "1s", "tunables": { "size": 1048576 } })
    );
    assert_eq!(
        neutral["probes"][0],
        json!({ "name": "up", "type": "http", "mode": "SOT", "url": "http://localhost:4000/ping" })
    );
    assert_eq!(
        neutral["hypotheses"][0],
        json!({ "name": "quick", "metric": "p95", "operator": "<=", "value": "400" })
    );

    let litmus =
        sandbox.squall(&["move-to", "old.yaml", "--adapter", "litmus", "--output", "json"]).exits(0).json();
    assert_eq!(
        (&litmus["apiVersion"], &litmus["metadata"]["name"]),
        (&json!("litmuschaos.io/v4"), &neutral["name"])
    );
    let probes = &litmus["spec"]["probes"];
    assert_eq!(
        [&probes[1]["mode"], &probes[2]["mode"], &probes[2]["type"]],
        ["Continuous", "OnChaos", "cmd"]
    );
    sandbox.squall(&["move-to", "old.yaml", "--adapter", "litmus"]).exits(0).record(&transcript);
}

#[test]
fn what_only_squall_has_is_named_and_the_input_is_never_replaced() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    sandbox.write(
        "a.yaml",
        std::fs::read(crate::support::repository().join("examples/checkout.chaos.yaml")).unwrap(),
    );
    let neutral = sandbox.squall(&["move-to", "a.yaml"]).exits(0).record(&transcript).json();
    assert_eq!(neutral["faults"][0]["tunables"]["listen"], "127.0.0.1:18081");
    assert_eq!(neutral["hypotheses"].as_array().unwrap().len(), 2);
    let before = sandbox.read("a.yaml");
    assert_ne!(sandbox.squall(&["move-to", "a.yaml", "--out", "./a.yaml"]).code, Some(0));
    assert_eq!(sandbox.read("a.yaml"), before);
    sandbox.squall(&["move-to", "a.yaml", "--adapter", "litmos"]).exits(1).record(&transcript);
}

#[test]
fn the_command_of_a_base_keeps_its_folder() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "base/a.yaml",
        "apiVersion: squall/v1\ncommand: ./test.sh\nproxies: [{name: db, upstream: 'localhost:1'}]\n",
    );
    sandbox.write(
        "a.yaml",
        "apiVersion: squall/v1\nextends: base/a.yaml\nmetadata: {name: a}\nfaults: [{name: a, kind: tcp.reset, params: {proxy: db}}]\n",
    );
    sandbox.squall(&["move-to", "a.yaml", "--adapter", "squall"]).exits(0).says("workdir: base");
}
