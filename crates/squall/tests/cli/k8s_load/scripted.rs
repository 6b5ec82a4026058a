//! The load and probes through an API server that fails on cue.

use serde_json::json;

use super::{HARMLESS, loaded};
use crate::support::{Reply, Request, Sandbox, Server, scenario, transcript};

const GRANTS: [&str; 5] = ["--context", "fake", "--allow-namespace", "shop", "--yes"];
const LOAD: &str = "rate: 20, timeout: 30s, requests: {url: 'http://web.shop.svc/?key=hunter2'}";
const BREAKS: (&str, &str) = ("touch broken", "rm broken");

fn passed_on(status: u16, body: &str) -> Reply {
    Reply::WithHeaders(status, "Audit-Id: 1\r\n".to_owned(), body.to_owned())
}

fn refusal(status: u16, message: &str) -> Reply {
    passed_on(status, &json!({"kind": "Status", "apiVersion": "v1", "message": message}).to_string())
}

fn unreached(cause: &str) -> Reply {
    refusal(503, &format!("error trying to reach service: {cause}"))
}

fn too_many(headers: &str, ending: &str) -> Reply {
    let body = format!("Too many requests, please try again later.{ending}");
    Reply::WithHeaders(429, format!("Audit-Id: 1\r\n{headers}\r\n"), body)
}

/// An API server that answers as `broken` does while the file of that name exists, unless that gives `None`.
fn cluster(broken: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static) -> (Sandbox, Server) {
    let sandbox = Sandbox::new().with_env("no_proxy", "*");
    let (config, switch) = (sandbox.path("kubeconfig"), sandbox.path("broken"));
    let server = Server::new(move |request| match &request.path {
        path if path.contains("accessreviews") => passed_on(200, r#"{"status": {"allowed": true}}"#),
        path if path.contains("/configmaps") => refusal(404, "not found"),
        path if path.contains("/pods") && !switch.exists() => {
            let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
            let pod = json!({"metadata": {"namespace": "shop", "name": "a", "uid": "a"}, "status": status});
            passed_on(200, &json!({"items": [pod]}).to_string())
        }
        _ => switch.exists().then(|| broken(request)).flatten().unwrap_or(passed_on(200, "fine")),
    });
    let text = format!(
        "contexts: [{{name: fake, context: {{cluster: c, user: u}}}}]\n\
         clusters: [{{name: c, cluster: {{server: 'http://{}'}}}}]\nusers: [{{name: u, user: {{token: t}}}}]\n",
        server.address
    );
    sandbox.write("kubeconfig", text);
    (sandbox.with_env("KUBECONFIG", config.to_str().unwrap()), server)
}

/// An answer, and the words that the report must then have.
type Case = (fn() -> Reply, &'static str);

/// Runs a load whose requests get `reply` during the fault, for each case at the same time.
fn each_gives(exit: i32, cases: &[Case]) {
    std::thread::scope(|scope| {
        for &(reply, words) in cases {
            scope.spawn(move || {
                let (sandbox, _server) = cluster(move |request| request.path.contains("/proxy/").then(reply));
                sandbox.run(&loaded(LOAD, BREAKS, ""), &GRANTS).exits(exit).never_says("hunter2");
                let report = sandbox.read("report.json");
                assert!(
                    report.contains(words) && !report.contains("hunter2"),
                    "{words}: {}",
                    sandbox.report()["reason"]
                );
                assert_eq!(sandbox.report()["load"]["failed"] == 0, exit == 4);
            });
        }
    });
}

#[test]
fn a_failure_of_the_service_violates() {
    each_gives(
        3,
        &[
            (|| passed_on(503, "busy"), "status 503"),
            (
                || refusal(503, "no endpoints available for service \"web:80\""),
                "the Service has no Ready pod",
            ),
            (|| unreached("dial tcp 10.1.0.5:80: connect: connection refused"), "connection refused"),
        ],
    );
}

#[test]
fn each_way_in_which_a_pod_cannot_be_reached_violates() {
    each_gives(
        3,
        &[
            (|| unreached("dial tcp 10.1.0.5:80: i/o timeout"), "the connection timed out"),
            (|| unreached("dial tcp 10.1.0.5:80: connect: connection timed out"), "the connection timed out"),
            (|| unreached("dial tcp [fd00::5]:80: connect: network is unreachable"), "no route to the pod"),
            (
                || unreached("read tcp 10.0.0.1:4->10.1.0.5:80: read: connection reset by peer"),
                "connection reset",
            ),
            (|| unreached("EOF"), "ended without an answer"),
        ],
    );
}

#[test]
fn a_failure_of_the_control_planes_tunnel_is_not_the_services() {
    each_gives(
        4,
        &[
            (
                || unreached("dial unix /run/konnectivity.socket: connect: connection refused"),
                "it answered 503",
            ),
            (|| unreached("dial tcp 127.0.0.1:8131: connect: connection refused"), "it answered 503"),
            (
                || unreached("rpc error: code = Unavailable desc = error reading from server: EOF"),
                "it answered 503",
            ),
        ],
    );
}

#[test]
fn a_services_own_rate_limit_is_not_taken_for_the_api_servers() {
    each_gives(
        3,
        &[
            (|| too_many("Content-Type: text/plain\r\nRetry-After: 1", ""), "status 429"),
            (|| too_many("Content-Type: text/html\r\nRetry-After: 1", "\n"), "status 429"),
            (|| too_many("Content-Type: text/plain", "\n"), "status 429"),
        ],
    );
}

#[test]
fn trouble_of_the_api_server_is_neither_the_services_fault_nor_a_pass() {
    each_gives(
        4,
        &[
            (|| refusal(503, "shutting down, so no ?key=hunter2"), "it answered 503"),
            (
                || too_many("Content-Type: text/plain; charset=utf-8\r\nRetry-After: 1", "\n"),
                "it throttled the requests",
            ),
            (|| Reply::Status(502, "bad gateway".to_owned()), "something in front of it answered 502"),
            (|| Reply::Hangup, "the API server gave no answer"),
        ],
    );
}

#[test]
fn an_api_server_that_hangs_is_not_taken_for_a_service_that_does() {
    let (sandbox, _server) = cluster(|_| Some(Reply::Silence));
    // The fault is too long to end by itself, so the trouble must end it.
    let yaml = loaded(&LOAD.replace("30s", "2s"), BREAKS, "").replace("duration: 3s", "duration: 1h");
    let run = sandbox.run(&yaml, &GRANTS);
    run.exits(4).says("Squall itself could not send the load through the API server");
}

#[test]
fn an_api_server_that_is_slow_does_not_violate_a_limit_on_latency() {
    let (sandbox, _server) = cluster(|_| {
        std::thread::sleep(std::time::Duration::from_millis(700));
        None
    });
    let yaml = loaded(LOAD, BREAKS, "").replace("error_rate < 1%", "p50 < 500ms");
    sandbox.run(&yaml, &GRANTS).exits(4).says("stood still");
}

#[test]
fn nothing_is_injected_if_the_baseline_could_not_be_sent() {
    let (sandbox, _server) = cluster(|_| Some(refusal(404, "services \"web\" not found")));
    sandbox.write("broken", "");
    let run = sandbox.run(&loaded(LOAD, ("touch injected", "true"), ""), &GRANTS);
    run.exits(1).says("nothing was injected").says("it knows no such Service");
    assert!(!sandbox.has("injected"));
}

#[test]
fn what_the_api_server_should_not_carry_is_refused_with_the_way_out() {
    let transcript = transcript!();
    let (sandbox, server) = cluster(|_| None);
    for load in [
        "rate: 51, requests: {url: 'http://web.shop.svc/'}",
        "vus: 2, interval: 10ms, requests: {url: 'http://web.shop.svc/'}",
        "rate: 1, requests: {url: 'http://web.shop.svc/', headers: {Host: shop}}",
    ] {
        sandbox.run(&loaded(load, HARMLESS, ""), &GRANTS).exits(2).record(&transcript);
    }
    let dry_run = [&GRANTS[..], &["--dry-run"]].concat();
    sandbox.run(&loaded(LOAD, HARMLESS, ""), &dry_run).exits(0).says("it is sent through the API server");
    assert!(!server.requests().iter().any(|request| request.path.contains("/proxy/")));
}

const PAGE: &str = "url: 'http://web.shop.svc/', via: cluster";

fn probed(probe: &str, hypothesis: &str) -> String {
    let (inject, undo) = BREAKS;
    scenario(&format!(
        "faults: [{{name: f, kind: exec, duration: 3s, params: {{inject: '{inject}', undo: '{undo}'}}}}]\n\
         probes: [{{name: p, interval: 200ms, {probe}}}]\nhypotheses: [{hypothesis}]"
    ))
}

#[test]
fn a_probe_that_times_out_blames_the_service_only_while_the_api_server_answers() {
    let yaml = probed(&format!("{PAGE}, timeout: 2s"), "error_rate < 1%");
    let (sandbox, _server) = cluster(|_| Some(Reply::Silence));
    sandbox.run(&yaml, &GRANTS).exits(1).says("probe `p` cannot run").says("the API server failed");
    let (sandbox, _server) = cluster(|request| request.path.contains("/proxy/").then_some(Reply::Silence));
    sandbox.run(&yaml, &GRANTS).exits(3);
}

#[test]
fn an_api_server_that_is_slow_does_not_violate_a_probes_limit_on_latency() {
    let (sandbox, _server) = cluster(|_| {
        std::thread::sleep(std::time::Duration::from_millis(700));
        None
    });
    sandbox
        .run(&probed(&format!("{PAGE}, timeout: 30s"), "p50 < 500ms"), &GRANTS)
        .exits(4)
        .says("stood still");
}

#[test]
fn a_probe_of_ready_pods_does_not_blame_them_for_the_api_server() {
    let yaml =
        probed("type: k8s, timeout: 2s, pods: {namespace: shop, labels: {app: web}}", "error_rate < 1%");
    for reply in [|| Reply::Silence, || refusal(401, "expired")] {
        let (sandbox, _server) = cluster(move |_| Some(reply()));
        sandbox.run(&yaml, &GRANTS).exits(1).says("probe `p` cannot run").says("the API server failed");
    }
}
