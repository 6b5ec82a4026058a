//! Metrics and the webhook.

use serde_json::{Value, json};

use super::{Daemon, job, quick};
use crate::support::{Reply, Sandbox, Server, Signal, free_address, get, wait_until};

#[test]
fn metrics_tell_of_schedules_runs_and_closing_queries() {
    let sandbox = Sandbox::new();
    let prometheus = Server::new(|_| {
        let data = json!({"resultType": "vector", "result": [{"metric": {}, "value": [1, "2"]}]});
        Reply::Status(200, json!({"status": "success", "data": data}).to_string())
    });
    let checked = |name: &str, operator: &str| {
        let labels = r#", labels: {kind: Killing, namespace: 'sh"op'}}"#;
        format!(
            "{}  - {{name: q, type: prometheus, mode: EOT, timeout: 30s, url: 'http://{}', query: up, expect: {{operator: '{operator}', value: 1}}}}\n",
            quick(name, "every: 4m").replacen('}', labels, 1),
            prometheus.address
        )
    };
    let daemon =
        Daemon::of(&sandbox, &[checked("up", ">"), checked("down", "<"), quick("plain", "once: true")], &[]);
    daemon.wait_for(3, "runEnded", &[]);
    for (series, value) in [
        (r#"squall_runs_total{name="up",result="held"}"#, 1.0),
        (r#"squall_runs_total{name="down",result="violated"}"#, 1.0),
        (r#"squall_last_run_held{name="down"}"#, 0.0),
        ("squall_schedules", 3.0),
        (r#"chaos_module_info{name="up",LABELS,schedule_type="periodic",schedule_value="4m0s"}"#, 1.0),
        (r#"chaos_module_runs_total{name="down",LABELS,status="success"}"#, 1.0),
        (r#"chaos_module_run_duration_seconds_count{name="up",LABELS}"#, 1.0),
        (r#"chaos_test_success{name="up",namespace="sh\"op"}"#, 1.0),
        (r#"chaos_test_success{name="down",namespace="sh\"op"}"#, 0.0),
    ] {
        assert_eq!(
            daemon.metric(&series.replace("LABELS", r#"kind="Killing",namespace="sh\"op""#)),
            value,
            "{series}"
        );
    }
    let page = daemon.metrics();
    assert!(
        !page.contains("chaos_test_success{name=\"plain\"") && !page.contains("chaos_pods_affected_total{")
    );
    assert_eq!(["/healthz", "/other"].map(|path| get(&daemon.address, path)), [Some(200), Some(404)]);
}

#[test]
fn metrics_follow_a_load_while_it_runs() {
    let sandbox = Sandbox::new();
    let server = Server::new(|_| Reply::Status(503, String::new()));
    let loaded = |name: &str, duration: &str, address: &str| {
        let load = format!(
            "load: {{rate: 20, timeout: 30s, requests: [{{url: 'http://{address}/cart?token=open-sesame'}}]}}\n"
        );
        job(name, "every: 1h", duration) + &load
    };
    let open = server.address.to_string();
    let closed = free_address();
    let daemon = Daemon::of(&sandbox, &[loaded("long", "2m", &open), loaded("short", "500ms", &closed)], &[]);
    let labels = |name: &str, address: &str| {
        format!(r#"name="{name}",namespace="",method="GET",url="http://{address}/cart""#)
    };
    let long = labels("long", &open);
    let short = labels("short", &closed);
    let requests = |labels: &str, status: &str| {
        daemon.metric(&format!(r#"chaos_load_requests_total{{{labels},status="{status}"}}"#))
    };
    daemon.wait_for(2, "faultStarted", &[]);
    daemon.wait_for(1, "runEnded", &[]);
    wait_until("answers are counted", || requests(&long, "5xx") > 0.0);
    assert_eq!([requests(&long, "2xx"), requests(&long, "error"), requests(&short, "5xx")], [0.0; 3]);
    let timed = daemon.metric(&format!("chaos_load_request_duration_seconds_count{{{short}}}"));
    assert!(timed > 0.0 && timed == requests(&short, "error"), "{}", daemon.metrics());
    let active = [long, short].map(|labels| daemon.metric(&format!("chaos_loading_http_active{{{labels}}}")));
    assert_eq!(active, [1.0, 0.0]);
    assert!(!daemon.metrics().contains("open-sesame"));
}

#[test]
fn the_webhook_gets_only_verdicts_that_did_not_hold_and_no_secrets() {
    let sandbox = Sandbox::new().with_env("TOKEN", "open-sesame");
    let hook = Server::new(|_| Reply::Silence);
    let leaky = quick("bad", "once: true").replace("'true'", "'echo ${env:TOKEN} >&2; false'");
    let url = format!("http://{}/hunter22", hook.address);
    let mut daemon = Daemon::of(&sandbox, &[leaky, quick("good", "every: 200ms")], &["--webhook", &url]);
    wait_until("it is called", || !hook.requests().is_empty());
    daemon.wait_for(1, "webhookFailed", &[("name", "bad"), ("reason", "it did not answer in time")]);
    daemon.wait_for(2, "runEnded", &[("name", "good")]);
    daemon.stop(Signal::TERM);
    let [request] = &hook.requests()[..] else { panic!("{:?}", hook.requests()) };
    let body: Value = serde_json::from_str(&request.body).unwrap();
    assert!(request.head.starts_with("post /hunter22 "));
    assert_eq!((&body["name"], &body["verdict"]), (&json!("bad"), &json!("violated")));
    let told = [request.body.clone(), sandbox.read("log"), sandbox.read("stderr")].concat();
    assert!(!told.contains("open-sesame") && !told.contains("hunter22"), "{told}");
}
