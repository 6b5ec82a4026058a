//! Chaos Mesh's objects, read as they are.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{Sandbox, Tenant, number, transcript};

const GRANTS: [&str; 7] =
    ["--allow-namespace", "shop", "--allow-namespace", "db", "--allow-target", "*", "--yes"];
const CART: &str = "selector: {labelSelectors: {app: cart}}";
const PROBES: &str = "probes: [{name: home, url: 'http://127.0.0.1:1/'}]\nhypotheses: [error_rate < 1%]\n";

fn object(kind: &str, spec: &str) -> String {
    format!(
        "apiVersion: chaos-mesh.org/v1alpha1\nkind: {kind}\nmetadata: {{name: it, namespace: shop}}\nspec: {{{spec}}}\n"
    )
}

/// An object that acts on all pods of `cart` for 30 seconds.
fn on_cart(kind: &str, spec: &str) -> String {
    object(kind, &format!("{spec}, mode: all, {CART}, duration: 30s"))
}

/// A `NetworkChaos` between the pods of `cart` and those of `db`, with a mode for each.
fn cart_and_db(spec: &str, [source, target]: [&str; 2]) -> String {
    let target = format!("target: {{mode: {target}, selector: {{labelSelectors: {{app: db}}}}}}");
    object("NetworkChaos", &format!("{spec}, duration: 9s, mode: {source}, {CART}, {target}"))
}

fn kill(selection: &str) -> String {
    object("PodChaos", &format!("action: pod-kill, {selection}"))
}

fn scheduled(keys: &str) -> String {
    let stress = format!("mode: one, {CART}, duration: 2m, stressors: {{cpu: {{workers: 1}}}}");
    object("Schedule", &format!("{keys}, type: StressChaos, stressChaos: {{{stress}}}"))
}

/// The `squall/v1` scenario that the file stands for.
#[track_caller]
fn translated(yaml: &str) -> Value {
    let sandbox = Sandbox::new();
    sandbox.write("it.yaml", yaml);
    let moved = sandbox.squall(&["move-to", "it.yaml", "--adapter", "squall", "--output", "json"]);
    moved.exits(0).never_says("plans another run").json()
}

/// The kind and the parameters of each fault.
#[track_caller]
fn faults(yaml: &str) -> Value {
    let scenario = translated(yaml);
    scenario["faults"]
        .as_array()
        .unwrap()
        .iter()
        .map(|fault| json!([fault["kind"], fault["params"]]))
        .collect()
}

/// Asserts that the file has one problem, and that this is its message.
#[track_caller]
fn is_refused(yaml: &str, message: &str) {
    Sandbox::new().validate(yaml, &GRANTS).exits(1).says(&format!("error: {message}\n")).says("(1 problem)");
}

fn pods(namespace: &str, app: &str) -> Value {
    json!({ "namespace": namespace, "labels": { "app": app } })
}

#[test]
fn a_kill_is_immediate_and_needs_its_grants() {
    let transcript = transcript!();
    let yaml = kill(&format!("mode: one, {CART}"));
    let sandbox = Sandbox::new();
    sandbox.validate(&yaml, &[&GRANTS[..], &["--strict"]].concat()).exits(0).record(&transcript);
    sandbox.validate(&yaml, &[]).exits(2).record(&transcript);
    sandbox.squall(&["move-to", "test.chaos.yaml", "--adapter", "squall"]).exits(0).record(&transcript);
    let gentle = &faults(&kill(&format!("mode: one, {CART}, gracePeriod: 5")))[0][1];
    assert_eq!([&gentle["strategy"], &gentle["gracePeriod"]], ["delete", "5s"]);
}

#[test]
fn selectors_and_modes_keep_their_meaning() {
    let chosen = |selection: &str| {
        let mut params = faults(&kill(selection))[0][1].take();
        params.as_object_mut().unwrap().remove("strategy");
        params
    };
    for (mode, count) in [
        ("one", json!(1)),
        ("all", json!("all")),
        ("fixed, value: '3'", json!(3)),
        ("fixed-percent, value: '50'", json!("at least 50%")),
        ("fixed-percent, value: '100'", json!("all")),
        ("random-max-percent, value: '20'", json!("at least 20%")),
    ] {
        assert_eq!(chosen(&format!("{CART}, mode: {mode}"))["count"], count, "{mode}");
    }
    for (selector, mut expected) in [
        ("labelSelectors: {app: cart}, podPhaseSelectors: [Running]", pods("shop", "cart")),
        ("namespaces: [db]", json!({ "namespace": "db", "wholeNamespace": true })),
        ("fieldSelectors: {metadata.name: a}", json!({ "namespace": "shop", "pod": "a" })),
        (
            "namespaces: [shop, db], labelSelectors: {app: cart}",
            json!({ "anyOf": [pods("shop", "cart"), pods("db", "cart")] }),
        ),
        (
            "expressionSelectors: [{key: app, operator: In, values: [a, b, c]}, {key: app, operator: In, values: [b, c, d]}]",
            json!({ "anyOf": [pods("shop", "b"), pods("shop", "c")] }),
        ),
        ("pods: {db: [a]}, labelSelectors: {app: cart}", json!({ "namespace": "db", "pod": "a" })),
    ] {
        expected["count"] = json!("all");
        assert_eq!(chosen(&format!("mode: all, selector: {{{selector}}}")), expected, "{selector}");
    }
    let homeless = kill(&format!("mode: one, {CART}")).replace(", namespace: shop", "");
    assert_eq!(faults(&homeless)[0][1]["namespace"], "default");
}

#[test]
fn network_actions_keep_their_amounts() {
    for (spec, expected) in [
        (
            "delay, delay: {latency: 0.1s, jitter: 20ms}",
            json!([["net.delay", { "delay": "80ms", "jitter": "40ms" }]]),
        ),
        (
            "delay, delay: {latency: 10ms, jitter: 0ms, correlation: '100'}",
            json!([["net.delay", { "delay": "10ms" }]]),
        ),
        (
            "delay, delay: {latency: 1s, reorder: {reorder: '25', gap: 0}}",
            json!([["net.reorder", { "percent": "25", "delay": "1s" }]]),
        ),
        (
            "corrupt, corrupt: {corrupt: '0.5', correlation: '0'}",
            json!([["net.corrupt", { "percent": "0.5" }]]),
        ),
        (
            "netem, loss: {loss: '5'}, duplicate: {duplicate: '7'}",
            json!([["net.loss", { "percent": "5" }], ["net.duplicate", { "percent": "7" }]]),
        ),
        (
            "netem, loss: {loss: '5', correlation: '25'}, delay: {latency: 1s, jitter: 1s, correlation: '50'}",
            json!([
                ["net.delay", { "delay": "0s", "jitter": "2s", "correlation": "50" }],
                ["net.loss", { "percent": "5", "correlation": "25" }]
            ]),
        ),
        (
            "delay, delay: {latency: 1s, reorder: {reorder: '5', correlation: '9', gap: 4}}",
            json!([["net.reorder", { "percent": "5", "correlation": "9", "gap": 4, "delay": "1s" }]]),
        ),
        ("netem, rate: {rate: 8mbit}", json!([["net.bandwidth", { "rate": "1000000B/s" }]])),
        (
            "bandwidth, bandwidth: {rate: 2kbps, limit: 9, buffer: 9}",
            json!([["net.bandwidth", { "rate": "2000B/s" }]]),
        ),
        (
            "partition, externalTargets: ['192.0.2.0/24:443', '192.0.2.9:443']",
            json!([["net.partition", { "peers": ["192.0.2.0/24", "192.0.2.9"], "ports": 443 }]]),
        ),
    ] {
        let mut expected = expected;
        for fault in expected.as_array_mut().unwrap() {
            fault[1]["direction"] = json!("out");
            fault[1]["interface"] = json!("eth0");
        }
        assert_eq!(faults(&on_cart("NetworkChaos", &format!("action: {spec}"))), expected, "{spec}");
    }
}

#[test]
fn a_network_fault_acts_at_the_end_whose_pods_are_drawn() {
    let places = |direction: &str, source: &str, target: &str| -> Vec<String> {
        let spec = format!(
            "action: loss, loss: {{loss: '5'}}, duration: 9s, direction: {direction}, mode: {source}, {CART}, \
             target: {{mode: {target}, selector: {{labelSelectors: {{app: db}}}}}}"
        );
        let describe = |fault: &Value| {
            let (place, params) = (&fault["in"], &fault["params"]);
            let (home, peer) =
                (&place["pods"]["labels"]["app"], &params["peers"][0]["pods"]["labels"]["app"]);
            format!("{} {home} {} {peer}", place["count"], params["direction"])
                .replace('"', "")
                .replace("null", "all")
        };
        translated(&object("NetworkChaos", &spec))["faults"]
            .as_array()
            .unwrap()
            .iter()
            .map(describe)
            .collect()
    };
    assert_eq!(places("to", "all", "all"), ["all cart out db"]);
    assert_eq!(places("from", "all", "all"), ["all db out cart"]);
    assert_eq!(places("both", "all", "all"), ["all cart out db", "all db out cart"]);
    assert_eq!(places("from", "one", "all"), ["1 cart in db"]);
    assert_eq!(places("to", "all", "one"), ["1 db in cart"]);
    assert_eq!(places("both", "one", "all"), ["1 cart both db"]);
}

#[test]
fn stress_and_dns_become_faults_in_the_pods() {
    let stressors = "stressors: {cpu: {workers: 2, load: 40}, memory: {workers: 4, size: 64MB}}";
    let stress = on_cart("StressChaos", &format!("{stressors}, containerNames: [app]"));
    assert_eq!(
        faults(&stress),
        json!([["cpu.hog", { "workers": 2, "percent": 40 }], ["memory.hog", { "size": "64000000B" }]])
    );
    let memory = &translated(&stress)["faults"][1];
    assert_eq!(memory["in"], json!({ "pods": pods("shop", "cart"), "container": "app" }));
    assert_eq!(memory["duration"], "30s");
    assert_eq!(faults(&on_cart("DNSChaos", "action: error")), json!([["dns.block", { "reject": true }]]));
}

#[test]
fn http_faults_act_through_a_proxy_in_front_of_the_pods() {
    for (spec, kind, mut params) in [
        ("Request, abort: true, path: '*'", "http.reset", json!({})),
        ("Response, abort: true", "http.lost-response", json!({})),
        (
            "Request, delay: 2s, method: GET, path: /api/*, request_headers: {X-Test: a}",
            "http.latency",
            json!({ "delay": "2s", "at": "request", "match": { "method": "GET", "path": "/api/*", "headers": { "X-Test": "a" } } }),
        ),
        ("Response, replace: {body: e30=}", "http.body", json!({ "replace": "{}" })),
        (
            "Response, replace: {code: 503, body: e30=}",
            "http.status-inject",
            json!({ "code": 503, "body": "{}" }),
        ),
    ] {
        params["proxy"] = json!("pods");
        assert_eq!(
            faults(&on_cart("HTTPChaos", &format!("port: 80, target: {spec}"))),
            json!([[kind, params]])
        );
    }
    let one =
        on_cart("HTTPChaos", "port: 80, target: Request, abort: true").replace("mode: all", "mode: one");
    let into = json!({ "pods": pods("shop", "cart"), "count": 1 });
    assert_eq!(translated(&one)["proxies"], json!([{ "name": "pods", "port": 80, "into": into }]));
}

#[test]
fn the_daemon_takes_schedules_at_their_times() {
    for (keys, schedule) in [
        ("schedule: '@every 1h30m', historyLimit: 2", json!({ "every": "5400s", "wait": "5400s" })),
        ("schedule: '@hourly', concurrencyPolicy: Allow", json!({ "cron": "0 * * * *" })),
    ] {
        assert_eq!(translated(&scheduled(keys))["schedule"], schedule);
    }
    let sandbox = Sandbox::new();
    let once = kill(&format!("mode: one, {CART}")).replace("name: it", "name: once");
    sandbox.write("all.yaml", [scheduled("schedule: 'CRON_TZ=Asia/Tokyo 0 30 9 ? * *'"), once].join("---\n"));
    let command = [&["daemon", "all.yaml", "--dry-run", "--output", "json"], &GRANTS[..]].concat();
    let rows = sandbox.squall(&command).exits(0).json();
    assert!(rows[0]["next"][0].as_str().unwrap().ends_with("T09:30:00+09:00"), "{rows}");
    assert_eq!(rows[1]["next"].as_array().unwrap().len(), 1, "{rows}");
}

#[test]
fn what_kubectl_prints_is_read_and_a_paused_object_is_only_planned() {
    let item = |name: &str, paused: &str| {
        json!({
            "apiVersion": "chaos-mesh.org/v1alpha1", "kind": "PodChaos",
            "metadata": {
                "name": name, "namespace": "shop", "uid": "1", "resourceVersion": "2", "generation": 3,
                "creationTimestamp": "2026-01-01T00:00:00Z", "finalizers": ["chaos-mesh/records"],
                "labels": { "team": "cart" }, "annotations": { "experiment.chaos-mesh.org/pause": paused },
            },
            "spec": { "action": "pod-kill", "gracePeriod": 0, "mode": "one", "selector": { "namespaces": ["shop"] } },
            "status": { "experiment": { "desiredPhase": "Run" } },
        })
    };
    let list =
        json!({ "apiVersion": "v1", "kind": "List", "items": [item("a", "true"), item("b", "false")] });
    let scenarios = translated(&list.to_string());
    assert_eq!([&scenarios[0]["dryRun"], &scenarios[1]["dryRun"]], [&json!(true), &Value::Null]);
    let labels = json!({ "team": "cart", "kind": "PodChaos", "namespace": "shop" });
    assert_eq!(scenarios[1]["metadata"], json!({ "name": "b", "labels": labels }));
}

#[test]
fn what_has_no_equivalent_is_refused_by_name() {
    let transcript = transcript!();
    let selecting = |selector: &str| kill(&format!("mode: one, selector: {{{selector}}}"));
    let network = |spec: &str| on_cart("NetworkChaos", &format!("action: {spec}"));
    let stress = |stressors: &str| on_cart("StressChaos", &format!("stressors: {{{stressors}}}"));
    let http = |spec: &str| on_cart("HTTPChaos", &format!("port: 80, target: {spec}"));
    let drawn = |yaml: String| yaml.replace("mode: all", "mode: one");
    for (yaml, name) in [
        (on_cart("IOChaos", "action: latency"), "`IOChaos`"),
        (scheduled("schedule: '@daily'").replace("type: StressChaos", "type: Workflow"), "`Workflow`"),
        (scheduled("schedule: '*/5 * * * * *'"), "seconds"),
        (scheduled("schedule: '@every 1m', concurrencyPolicy: Allow"), "`concurrencyPolicy: Allow`"),
        (on_cart("PodChaos", "action: pod-failure"), "`pod-failure`"),
        (on_cart("PodChaos", "action: pod-kill, remoteCluster: far"), "`remoteCluster`"),
        (selecting("annotationSelectors: {a: b}"), "`annotationSelectors`"),
        (selecting("nodes: [a]"), "`nodes`"),
        (selecting("nodeSelectors: {a: b}"), "`nodeSelectors`"),
        (selecting("fieldSelectors: {spec.nodeName: a}"), "`spec.nodeName`"),
        (selecting("podPhaseSelectors: [Pending]"), "`Pending`"),
        (selecting("expressionSelectors: [{key: a, operator: NotIn, values: [b]}]"), "`NotIn`"),
        (network("delay, delay: {latency: 1s, jitter: 2s}"), "`jitter`"),
        (network("netem, delay: {latency: 1s}, corrupt: {corrupt: '5'}"), "`delay` and `corrupt`"),
        (network("bandwidth, bandwidth: {rate: 1mbps, peakrate: 9}"), "`peakrate`"),
        (network("partition, externalTargets: [db.example]"), "`db.example`"),
        (network("partition, externalTargets: ['192.0.2.1:80', 192.0.2.2]"), "different ports"),
        (drawn(network(&format!("partition, target: {{mode: all, {CART}}}"))), "`target`"),
        (stress("cpu: {workers: 1, options: [--hdd 1]}"), "`options`"),
        (stress("memory: {workers: 1, size: 50%}"), "`size`"),
        (stress("memory: {workers: 1, size: 1MB, oomScoreAdj: -1000}"), "`oomScoreAdj`"),
        (drawn(stress("cpu: {workers: 1}, memory: {workers: 1, size: 1MB}")), "`mode`"),
        (on_cart("StressChaos", "stressngStressors: --cpu 1"), "`stressngStressors`"),
        (http("Response, patch: {headers: [[a, b]]}"), "`patch`"),
        (http("Response, abort: true, code: 200"), "`code`"),
        (http("Response, replace: {headers: {a: b}}"), "`headers`"),
        (http("Request, replace: {path: /a}"), "`replace`"),
        (http("Request, abort: true, tls: {secretName: a}"), "`tls`"),
        (on_cart("DNSChaos", "action: random"), "`action: random`"),
        (on_cart("DNSChaos", "action: error, patterns: [a.*]"), "`patterns`"),
    ] {
        let refused = Sandbox::new().validate(&yaml, &GRANTS).exits(1).says("(1 problem)");
        let first = refused.stderr.lines().next().unwrap();
        assert!(first.contains("no equivalent") && first.contains(name), "{name}: {first}");
        refused.record(&transcript);
    }
}

#[test]
fn what_differs_is_a_warning_and_fails_under_strict() {
    let transcript = transcript!();
    for yaml in [
        kill(&format!("mode: random-max-percent, value: '50', {CART}")),
        kill(&format!("mode: one, value: '3', {CART}")),
        on_cart("PodChaos", "action: pod-kill"),
        on_cart("DNSChaos", "action: error"),
        object("PodChaos", &format!("action: container-kill, containerNames: [app], mode: all, {CART}")),
        on_cart("NetworkChaos", "action: bandwidth, bandwidth: {rate: 1mbps, limit: 9, buffer: 9}"),
        on_cart("StressChaos", "stressors: {cpu: {workers: 1, load: 50}}"),
        on_cart("HTTPChaos", "port: 80, target: Response, path: /a, replace: {code: 500}"),
    ] {
        Sandbox::new().validate(&yaml, &GRANTS).exits(0).record(&transcript);
        Sandbox::new().validate(&yaml, &[&GRANTS[..], &["--strict"]].concat()).exits(1);
    }
}

#[test]
fn a_mistake_is_an_error_and_never_widens_a_selector() {
    let transcript = transcript!();
    let good = kill(&format!("mode: one, {CART}"));
    for yaml in [
        good.replace("labelSelectors", "labelSelector"),
        good.replace("{app: cart}", "app=cart"),
        good.replace("{app: cart}", "''"),
        good.replace("{labelSelectors: {app: cart}}", "null"),
        good.replace("labelSelectors: {app: cart}", "pods: {shop: []}"),
        good.replace("labelSelectors: {app: cart}", "namespaces: shop"),
        good.replace("mode: one, ", ""),
        good.replace("mode: one", "mode: fixed"),
        good.replace("mode: one", "mode: fixed-percent, value: '101'"),
        good.replace("v1alpha1", "v2"),
        format!("{good}{PROBES}"),
        on_cart("DNSChaos", "action: error").replace(", duration: 30s", ""),
        on_cart("NetworkChaos", "action: delay"),
        on_cart("NetworkChaos", "action: loss, loss: {loss: '5'}, direction: from"),
        on_cart("HTTPChaos", "port: 80, target: Response, replace: {body: '{}'}"),
        scheduled("schedule: '61 * * * *'"),
    ] {
        Sandbox::new().validate(&yaml, &GRANTS).exits(1).record(&transcript);
    }
}

#[test]
fn an_extending_file_adds_probes_and_may_change_the_fault() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let merged = |base: &str, own: &str| {
        sandbox.write("chaos/base.yaml", base);
        sandbox.write("chaos/judged.yaml", format!("extends: base.yaml\n{PROBES}{own}"));
        sandbox.squall(&["move-to", "chaos/judged.yaml", "--adapter", "squall", "--output", "json"])
    };
    let killing = merged(&kill(&format!("mode: one, {CART}")), "").exits(0).json();
    assert_eq!((&killing["faults"][0]["duration"], killing.get("baseline")), (&json!("10s"), None));
    assert_eq!(killing["hypotheses"], json!(["error_rate < 1%"]));
    // The base is not run a second time by itself.
    for trust in [&[][..], &["--untrusted"]] {
        let command = [&["validate", "chaos", "--strict", "--output", "json"], &GRANTS[..], trust].concat();
        let valid = sandbox.squall(&command).exits(0).json();
        assert_eq!(valid["scenarios"].as_array().unwrap().len(), 1, "{valid}");
    }

    let endless = on_cart("DNSChaos", "action: error").replace(", duration: 30s", "");
    let changed =
        merged(&endless, "faults: [{name: dns, duration: 7s, params: {except: db}}]").exits(0).json();
    assert_eq!(changed["faults"][0]["duration"], "7s");
    assert_eq!(changed["faults"][0]["params"], json!({ "reject": true, "except": "db" }));

    merged(&on_cart("DNSChaos", "action: random"), "").exits(1).record(&transcript);
    let variable = kill("mode: one, selector: {labelSelectors: {app: '${env:HOME}'}}");
    merged(&variable, "").exits(1).record(&transcript);
}

#[test]
fn a_blank_key_never_widens_a_fault() {
    for (key, blanks) in [
        ("labelSelectors", ["null", "{}"]),
        ("fieldSelectors", ["null", "{}"]),
        ("pods", ["null", "{}"]),
        ("expressionSelectors", ["null", "[]"]),
        ("nodes", ["null", "[]"]),
    ] {
        for blank in blanks {
            let yaml = kill(&format!("mode: all, selector: {{{key}: {blank}}}"));
            is_refused(&yaml, &format!("`{key}` is empty, so it narrows nothing"));
        }
    }
    let partition = |keys: &str| on_cart("NetworkChaos", &format!("action: partition, {keys}"));
    is_refused(&partition("target: null"), "`target` is empty, so it narrows nothing");
    is_refused(&partition("externalTargets: []"), "`externalTargets` is empty, so it narrows nothing");
    let aimed = partition("externalTargets: [], target: {mode: all, selector: {labelSelectors: {app: db}}}");
    assert_eq!(faults(&aimed)[0][1]["peers"], json!([{ "pods": pods("shop", "db"), "withServices": true }]));

    let sandbox = Sandbox::new();
    sandbox.write("base.yaml", kill("mode: all, selector: {}"));
    let narrowed = |keys: &str| {
        let yaml = format!("extends: base.yaml\n{PROBES}faults: [{{name: pod-kill, params: {{{keys}}}}}]");
        sandbox.validate(&yaml, &GRANTS)
    };
    for key in ["labels", "deployment", "anyOf"] {
        let message = format!("`{key}` has no value, so `wholeNamespace` would choose every pod");
        narrowed(&format!("{key}: null")).exits(1).says(&message);
    }
    narrowed("labels: {app: cart}").exits(0);
}

#[test]
fn a_rate_caps_each_sender_or_is_refused() {
    for action in ["bandwidth, bandwidth: {rate: 1mbps}", "netem, rate: {rate: 1mbps}"] {
        let capped =
            |direction: &str, modes| cart_and_db(&format!("action: {action}, direction: {direction}"), modes);
        for (direction, modes) in [("to", ["all", "one"]), ("from", ["one", "all"]), ("both", ["one", "all"])]
        {
            let message = "Squall has no equivalent of a `rate` on packets to pods that a `mode` draws";
            is_refused(&capped(direction, modes), message);
        }
        for (direction, modes) in [("to", ["one", "all"]), ("from", ["all", "one"])] {
            assert_eq!(faults(&capped(direction, modes))[0][1]["direction"], "out");
        }
    }
}

#[test]
fn a_device_stays_at_its_own_end() {
    let delay =
        |keys: &str, modes| cart_and_db(&format!("action: delay, delay: {{latency: 1s}}, {keys}"), modes);
    for key in ["device", "targetDevice"] {
        let message = format!(
            "Squall has no equivalent of this `{key}` when a `mode` moves the fault to the other end"
        );
        is_refused(&delay(&format!("{key}: net1"), ["all", "one"]), &message);
        is_refused(&delay(&format!("{key}: net1, direction: both"), ["one", "all"]), &message);
        is_refused(&cart_and_db(&format!("action: partition, {key}: net1"), ["all", "one"]), &message);
    }
    assert_eq!(faults(&delay("device: eth0@if3", ["all", "one"]))[0][1]["interface"], "eth0");

    let devices = "device: net1, targetDevice: net2";
    let shaped = |direction: &str| delay(&format!("{devices}, direction: {direction}"), ["all", "all"]);
    let cut = cart_and_db(&format!("action: partition, {devices}"), ["all", "all"]);
    for (yaml, used, warning) in [
        (shaped("to"), "net1", "warning: `targetDevice` has no effect with `direction: to`"),
        (shaped("from"), "net2", "warning: `device` has no effect with `direction: from`"),
        (cut, "net1", "warning: `targetDevice` is not used"),
    ] {
        assert_eq!(faults(&yaml)[0][1]["interface"], used);
        Sandbox::new().validate(&yaml, &GRANTS).exits(0).says(warning);
    }
    let both = faults(&shaped("both"));
    assert_eq!([&both[0][1]["interface"], &both[1][1]["interface"]], ["net1", "net2"]);
}

#[test]
fn both_directions_never_put_two_faults_in_pods_that_are_known_to_be_shared() {
    let towards = |selector: &str| {
        let target = format!("target: {{mode: all, selector: {{{selector}}}}}");
        on_cart("NetworkChaos", &format!("action: loss, loss: {{loss: '5'}}, direction: both, {target}"))
    };
    let message = "Squall has no equivalent of `direction: both` between selectors that share pods";
    for selector in [
        "namespaces: [shop]",
        "labelSelectors: {app: cart, tier: front}",
        "expressionSelectors: [{key: app, operator: In, values: [db, cart]}]",
    ] {
        is_refused(&towards(selector), message);
    }
    let same = "labelSelectors: {app: cart}";
    is_refused(&towards(same).replace("action:", "device: net1, action:"), message);
    for (selector, count) in [(same, 1), ("namespaces: [db]", 2), ("labelSelectors: {tier: front}", 2)] {
        assert_eq!(faults(&towards(selector)).as_array().unwrap().len(), count, "{selector}");
    }
}

#[test]
fn no_part_of_a_delay_vanishes_beside_a_loss() {
    let lossy = |delay: &str| {
        on_cart("NetworkChaos", &format!("action: netem, loss: {{loss: '5'}}, delay: {{{delay}}}"))
    };
    is_refused(
        &lossy("latency: 0s, jitter: 100ms"),
        "Squall has no equivalent of a `jitter` above the `latency`",
    );
    is_refused(
        &lossy("latency: 0s, reorder: {reorder: '5'}"),
        "Squall has no equivalent of `reorder` with a `latency` of zero",
    );
    is_refused(&lossy("latency: 1s, correlation: zzz"), "`correlation` cannot be `zzz`");
    let idle = Sandbox::new().validate(lossy("latency: 1s, correlation: '25'"), &GRANTS);
    idle.exits(0).says("warning: `correlation` has no effect without `jitter`");
    let loss = json!([["net.loss", { "percent": "5", "direction": "out", "interface": "eth0" }]]);
    assert_eq!(faults(&lossy("latency: 0s, jitter: 0s")), loss);
}

#[test]
fn move_to_never_turns_a_text_into_a_variable() {
    // The bodies are `${env:HOME}` and `${env:NOPE_X}`.
    for keys in [
        "replace: {body: 'JHtlbnY6SE9NRX0='}",
        "replace: {body: 'JHtlbnY6Tk9QRV9YfQ=='}",
        "abort: true, request_headers: {X-Home: '${env:HOME}'}",
    ] {
        let sandbox = Sandbox::new();
        sandbox
            .validate(on_cart("HTTPChaos", &format!("port: 80, target: Response, {keys}")), &GRANTS)
            .exits(0);
        let moved = sandbox.squall(&["move-to", "test.chaos.yaml", "--adapter", "squall"]);
        assert_eq!(moved.exits(1).says("`${env:…}` is plain text to Chaos Mesh").stdout, "");
    }
}

#[test]
fn an_http_fault_on_every_path_warns_that_the_kubelet_is_spared() {
    let aborting =
        |path: &str| on_cart("HTTPChaos", &format!("port: 80, target: Request, abort: true{path}"));
    for path in ["", ", path: '*'", ", path: '/*'", ", path: '*z'"] {
        Sandbox::new()
            .validate(aborting(path), &GRANTS)
            .exits(0)
            .says("warning: Squall spares the kubelet's probes");
    }
    Sandbox::new().validate(aborting(", path: /api/*"), &[&GRANTS[..], &["--strict"]].concat()).exits(0);
}

fn live_pods(tenant: &Tenant) -> BTreeSet<String> {
    let listed = tenant.kubectl(
        "get pods -o 'go-template={{range .items}}{{if not .metadata.deletionTimestamp}}{{.metadata.name}} {{end}}{{end}}'",
    );
    listed.split_whitespace().map(str::to_owned).collect()
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn half_of_three_pods_is_two_and_the_verdict_says_that_nothing_was_probed() {
    let tenant = Tenant::new();
    tenant.deploy("cart", 3);
    let before = live_pods(&tenant);
    let yaml = kill("mode: fixed-percent, value: '50', selector: {}").replace("shop", &tenant.namespace);
    let paused = yaml.replace("name: it", "name: it, annotations: {experiment.chaos-mesh.org/pause: 'true'}");
    tenant.sandbox.run(&paused, &tenant.grants()).exits(0);
    assert_eq!(live_pods(&tenant), before);
    tenant.sandbox.run(&yaml, &tenant.grants()).exits(0).says("No probe watched the system");
    assert_eq!(before.difference(&live_pods(&tenant)).count(), 2);
}

/// Runs the object with a probe on the Service of `cart`, which must fail during the fault and recover after it.
fn breaks_the_service(kind: &str, spec: &str) {
    let tenant = Tenant::new();
    let address = tenant.deploy("cart", 1);
    let yaml = object(kind, &format!("{spec}, mode: one, {CART}, duration: 3s"));
    tenant.sandbox.write("base.yaml", yaml.replace("shop", &tenant.namespace));
    let judged = format!(
        "extends: base.yaml\nbaseline: 1s\nprobes: [{{name: cart, url: 'http://{address}/', timeout: 1s}}]\n\
         hypotheses: [error_rate < 20%, recovery < 5s]\n"
    );
    let flags = [&tenant.grants()[..], &["--allow-target", &address, "--agent-image", tenant.squall_image()]]
        .concat();
    tenant.sandbox.run(&judged, &flags).exits(3).says("error_rate").never_says("more hypothes");
    let log = &tenant.sandbox.report()["faultLog"];
    assert!(log.as_array().unwrap().iter().all(|fault| fault["effect"]["landed"] == true), "{log}");
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn an_extended_partition_is_judged_by_its_probe() {
    breaks_the_service("NetworkChaos", "action: partition");
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_partition_cuts_calls_through_the_service_of_its_target_and_no_others() {
    let tenant = Tenant::new();
    tenant.deploy("cart", 1);
    let (db, other) = (tenant.deploy("db", 1), tenant.deploy("other", 1));
    let target = "target: {mode: all, selector: {labelSelectors: {app: db}}}";
    let yaml =
        object("NetworkChaos", &format!("action: partition, mode: one, {CART}, {target}, duration: 6s"));
    tenant.sandbox.write("base.yaml", yaml.replace("shop", &tenant.namespace));
    let probe = |name: &str, address: &str| {
        let call =
            format!("kubectl -n $NS exec deploy/cart -c server -- timeout 2 wget -qO- http://{address}/");
        json!({ "name": name, "type": "cmd", "timeout": "20s", "command": call })
    };
    let judged = json!({
        "extends": "base.yaml", "baseline": "1s", "recover": "0s",
        "probes": [probe("db", &db), probe("other", &other)], "hypotheses": ["error_rate < 1%"],
    });
    let flags = [&tenant.grants()[..], &["--agent-image", tenant.squall_image()]].concat();
    tenant.sandbox.run(&judged.to_string(), &flags).exits(3);
    let report = tenant.sandbox.report();
    let failed = |place: usize| number(&report["probeSummary"][place]["failed"]);
    assert!(failed(0) > 0.0 && failed(1) == 0.0, "{}", report["probeSummary"]);
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn extended_http_faults_are_judged_by_their_probe() {
    breaks_the_service("HTTPChaos", "port: 8080, target: Request, abort: true");
    breaks_the_service("HTTPChaos", "port: 8080, target: Response, delay: 50ms, replace: {code: 503}");
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn both_stressors_land_in_the_named_container() {
    let tenant = Tenant::new();
    tenant.deploy("cart", 1);
    let stressors =
        "stressors: {cpu: {workers: 1}, memory: {workers: 2, size: 16MB}}, containerNames: [server]";
    let yaml = on_cart("StressChaos", stressors).replace("shop", &tenant.namespace).replace("30s", "4s");
    let flags = [&tenant.grants()[..], &["--agent-image", tenant.squall_image()]].concat();
    tenant.sandbox.run(&yaml, &flags).exits(0).says("every fault landed");
}
