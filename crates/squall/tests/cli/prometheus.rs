//! `prometheus` probes and `observability`, against a real Prometheus and against scripted answers.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::support::{
    Owned, Reply, Sandbox, Server, free_address, get, number, proxied, samples, scenario, transcript,
    wait_until,
};

const BELOW_ONE: &str = "expect: {operator: '<', value: 1}";
const PASSWORD: &str = "open-sesame";
const PASSWORD_BCRYPT: &str = "$2b$04$9XhYuzu79od2XPr9ReZY3u2fsOzc15IMqH8E3ZYUChlZ67lVr32vy";

fn answer(kind: &str, result: Value) -> Reply {
    Reply::Status(
        200,
        json!({"status": "success", "data": {"resultType": kind, "result": result}}).to_string(),
    )
}

/// A Prometheus answer with one series for each value, labelled `pod="0"` and so on.
fn vector(values: &[&str]) -> Reply {
    let series = |(pod, value): (usize, _)| json!({"metric": {"pod": pod.to_string()}, "value": [1, value]});
    answer("vector", values.iter().enumerate().map(series).collect())
}

/// Answers a range query with `series` series of `points` points, of which the second is NaN.
fn matrix(path: &str, series: usize, points: usize) -> Reply {
    let start: f64 =
        path.split(['?', '&']).find_map(|pair| pair.strip_prefix("start=")?.parse().ok()).unwrap();
    let point = |n: usize| json!([start + n as f64 / 1e3, if n == 1 { "NaN" } else { "7" }]);
    let values: Vec<_> = (0..points).map(point).collect();
    answer("matrix", (0..series).map(|n| json!({"metric": {"n": n.to_string()}, "values": values})).collect())
}

fn probe(name: &str, server: &Server, keys: &str) -> String {
    format!("  - {{name: {name}, type: prometheus, url: 'http://{}', {keys}}}\n", server.address)
}

/// A scenario with a harmless fault and the probe `api`. `rest` continues the list of probes.
fn beside_api(upstream: &Server, rest: &str) -> String {
    proxied(&upstream.address, "http.latency", "delay: 1ms", rest)
}

fn in_litmus_format(yaml: &str) -> String {
    yaml.replace("squall/v1", "litmus-lite.io/v1")
}

#[test]
#[ignore = "needs prometheus"]
fn a_real_prometheus_sees_the_fault_aborts_the_run_and_gives_its_series() {
    let sandbox = Sandbox::new().with_env("PASSWORD", PASSWORD);
    let dependency = Server::healthy();
    let listen = free_address();
    let address = free_address();
    let proxy = listen.clone();
    let is_degraded = AtomicBool::new(false);
    let shop = Server::new(move |request| {
        if request.path != "/metrics" {
            is_degraded.store(get(&proxy, "/") != Some(200), Ordering::SeqCst);
        }
        Reply::Status(200, format!("shop_degraded {}\n", u8::from(is_degraded.load(Ordering::SeqCst))))
    });
    let job = json!({"job_name": "shop", "scrape_interval": "200ms", "static_configs": [{"targets": [shop.address]}]});
    sandbox.write("prometheus.yml", json!({"scrape_configs": [job]}).to_string());
    sandbox.write("web.yml", json!({"basic_auth_users": {"ada": PASSWORD_BCRYPT}}).to_string());
    let _prometheus = Owned::spawn(sandbox.command("prometheus").args([
        "--config.file=prometheus.yml",
        "--web.config.file=web.yml",
        "--web.route-prefix=/prom",
        "--storage.tsdb.path=data",
        "--log.level=error",
        &format!("--web.external-url=http://{address}/prom"),
        &format!("--web.listen-address={address}"),
    ]));
    wait_until("the shop is scraped", || shop.requests().len() >= 3);

    let server = format!("url: 'http://{address}/prom/', username: ada, password: '${{env:PASSWORD}}'");
    let yaml = scenario(&format!(
        "proxies: [{{name: dep, listen: '{listen}', upstream: '{}', calledFromOutside: true}}]\n\
         faults: [{{name: errors, kind: http.status-inject, duration: 55s, params: {{proxy: dep, code: 503}}}}]\n\
         steadyState: [{{type: prometheus, {server}, query: 'scalar(up) - 1', {BELOW_ONE}}}]\n\
         probes:\n- {{name: shop, url: 'http://{}/', interval: 50ms}}\n\
         - {{name: degraded, type: prometheus, {server}, query: shop_degraded, interval: 200ms, {BELOW_ONE}}}\n\
         abort: [{{probe: degraded, metric: error_rate, operator: '>', value: 99%, window: 3s}}]\n\
         observability: {{prometheus: {{{server}, queries: [shop_degraded, 'sum(', absent_metric]}}}}",
        dependency.address, shop.address
    ));
    sandbox.run(&yaml, &[]).exits(3).says("came true for probe `degraded`").never_says(PASSWORD);
    let report = sandbox.report();
    assert_eq!(samples(&report, "degraded", "steady")[0]["ok"], true);
    let labels = format!(r#"shop_degraded{{instance="{}", job="shop"}}"#, shop.address);
    let last = samples(&report, "degraded", "inject").pop().unwrap();
    assert_eq!(last["error"], format!("{labels} is 1, expected < 1"));
    let [series] = &report["metrics"].as_array().unwrap()[..] else { panic!("{}", report["metrics"]) };
    assert_eq!((&series["labels"], &series["points"][0]), (&json!(labels), &json!([0.0, 0.0])));
    let first_high = series["points"].as_array().unwrap().iter().find(|point| point[1] == 1.0).unwrap();
    assert!(number(&first_high[0]) >= number(&report["faultLog"][0]["startS"]));
    let warnings = report["warnings"].to_string();
    assert!(warnings.contains("parse error") && warnings.contains("has no values"), "{warnings}");

    sandbox.run(&yaml.replace("${env:PASSWORD}", "wrong"), &[]).exits(1).says("status 401");
}

#[test]
fn each_bad_answer_is_a_failed_sample_with_its_reason() {
    let upstream = Server::healthy();
    let elsewhere = Server::new(|_| vector(&["0"]));
    let location = format!("http://{}/", elsewhere.address);
    let server = Server::new(move |request| match request.path.rsplit('=').next().unwrap() {
        "empty" => vector(&[]),
        "nan" => vector(&["NaN"]),
        "some" => vector(&["0", "1", "0", "1"]),
        "range" => answer("matrix", json!([])),
        "text" => answer("string", json!([1, "0"])),
        "histogram" => answer("vector", json!([{"metric": {}, "histogram": [1, {}]}])),
        "broken" => Reply::Status(400, json!({"status": "error", "error": "bad\u{1b}query"}).to_string()),
        "huge" => vector(&[&"0".repeat(5 << 20)]),
        "moved" => Reply::Redirect(location.clone()),
        _ => Reply::ok(),
    });
    let cases = [
        ("empty", "returned no series"),
        ("nan", "is NaN, expected != 1"),
        ("some", r#"{pod="1"} is 1, expected != 1 (2 of 4 series failed)"#),
        ("range", "returned a range"),
        ("text", "returned a string"),
        ("histogram", "is not a number"),
        ("broken", r"the query failed: bad\u{1b}query"),
        ("huge", "over 4 MiB"),
        ("moved", "redirects are not followed"),
        ("page", "not a Prometheus result"),
    ];
    let keys = "mode: on-chaos, timeout: 30s, expect: {operator: '!=', value: 1}";
    let probes = cases.map(|(query, _)| probe(query, &server, &format!("query: {query}, {keys}")));
    let sandbox = Sandbox::new();
    sandbox.run(&beside_api(&upstream, &probes.concat()), &[]).exits(3);
    for (query, reason) in cases {
        let error = samples(&sandbox.report(), query, "inject")[0]["error"].clone();
        assert!(error.as_str().is_some_and(|error| error.contains(reason)), "{query}: {error}");
    }
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn each_operator_compares_as_written() {
    let upstream = Server::healthy();
    let server = Server::new(|_| answer("scalar", json!([1, "-2"])));
    let cases = [("<", "--+"), ("<=", "-++"), (">", "+--"), (">=", "++-"), ("==", "-+-"), ("!=", "+-+")];
    let keys =
        |operator, value| format!("mode: EOT, query: x, expect: {{operator: '{operator}', value: {value}}}");
    let probes =
        cases.map(|(operator, _)| [-3, -2, -1].map(|value| probe("end", &server, &keys(operator, value))));
    let sandbox = Sandbox::new();
    sandbox.run(&beside_api(&upstream, &probes.concat().concat()), &[]).exits(3).says("the result is -2");
    let report = sandbox.report();
    let ends = report["probeSummary"].as_array().unwrap().iter().skip(1);
    let seen: String = ends.map(|probe| if probe["failed"] == 0 { '+' } else { '-' }).collect();
    assert_eq!(seen, cases.map(|(_, expected)| expected).concat());
}

#[test]
fn grafana_gets_the_credentials_and_nothing_shows_them() {
    let upstream = Server::healthy();
    // The last is `ada:hunter-two` as basic auth sends it.
    let secrets = ["bearer-secret", "hunter-two", "YWRhOmh1bnRlci10d28="];
    let ways = [
        ("", "token: '${env:TOKEN}'", "bearer bearer-secret".to_owned(), secrets[0]),
        ("", "username: ada, password: hunter-two", format!("basic {}", secrets[2]), secrets[2]),
        ("ada:hunter-two@", "headers: {X-Scope-OrgID: a}", format!("basic {}", secrets[2]), secrets[2]),
    ];
    for (in_url, keys, header, echoed) in ways {
        let error = json!({"status": "error", "error": format!("{} {echoed}", "x".repeat(190))});
        let grafana = Server::new(move |_| Reply::Status(422, error.to_string()));
        let server = format!("url: 'http://{in_url}{}/grafana', datasource: P1-a, {keys}", grafana.address);
        let rest = format!(
            "  - {{type: prometheus, mode: EOT, {server}, query: 'a + b', {BELOW_ONE}}}\n\
             observability: {{prometheus: {{{server}, queries: [up]}}}}"
        );
        let sandbox = Sandbox::new().with_env("TOKEN", secrets[0]);
        let yaml = beside_api(&upstream, &rest);
        let dry = sandbox.run(&yaml, &["--dry-run"]).exits(0);
        let run = sandbox.run(&yaml, &[]).exits(3);
        let json = sandbox.read("report.json");
        let html = sandbox.read("report.html");
        let shown = [dry.stdout, dry.stderr, run.stdout, run.stderr, json, html].concat();
        assert!(shown.contains("the query failed: xxx"));
        assert!(secrets.iter().all(|secret| !shown.contains(&secret[..8])), "{keys}");
        let [instant, range] = &grafana.requests()[..] else { panic!("{:?}", grafana.requests()) };
        let api = "/grafana/api/datasources/proxy/uid/P1-a/api/v1";
        assert_eq!(instant.path, format!("{api}/query?query=a+%2B+b"));
        assert!(range.path.starts_with(&format!("{api}/query_range?query=up&start=")));
        let header = format!("authorization: {}\r\n", header.to_lowercase());
        assert!(instant.head.contains(&header) && range.head.contains(&header), "{}", instant.head);
    }
}

#[test]
fn a_failing_probe_cannot_hide_and_its_speed_is_not_judged() {
    let upstream = Server::healthy();
    let server = Server::new(|_| vector(&["5"]));
    let sandbox = Sandbox::new();
    let failing = probe("errors", &server, &format!("mode: on-chaos, query: x, {BELOW_ONE}"));
    let with = |hypotheses: &str| beside_api(&upstream, &format!("{failing}hypotheses: [{hypotheses}]"));

    sandbox.run(&with("p95 < 10s, rps > 0"), &[]).exits(3).says("errors holds (implied)");
    let report = sandbox.report();
    for hypothesis in &report["hypotheses"].as_array().unwrap()[..2] {
        assert_eq!(
            (hypothesis["findings"].as_array().unwrap().len(), &hypothesis["probe"]),
            (1, &json!("api"))
        );
    }
    assert_eq!(report["phases"][1]["samples"], samples(&report, "api", "inject").len());

    sandbox.run(&in_litmus_format(&with("error_rate < 50%")), &[]).exits(3).says("Probe `errors` had");
    let guarded = with("api.error_rate < 50%") + "abort: [errors.error_rate > 50%]";
    sandbox.run(&guarded, &[]).exits(0).says("in inject, where no hypothesis judges it");
}

#[test]
fn observability_is_bounded_and_its_trouble_is_only_a_warning() {
    let server = Server::new(|request| match &request.path {
        path if path.contains("=many") => matrix(path, 30, 900),
        path if path.contains("=silent") => Reply::Silence,
        _ => Reply::Status(503, String::new()),
    });
    let upstream = Server::healthy();
    let sandbox = Sandbox::new();
    let rest = format!(
        "observability: {{prometheus: {{url: 'http://{}', queries: [silent, down, many]}}}}",
        server.address
    );
    let run = sandbox.run(&beside_api(&upstream, &rest), &[]).exits(0);
    run.says("no answer within 10s").says("status 503").says("gave 30 series");
    let report = sandbox.report();
    assert_eq!(report["metrics"].as_array().unwrap().len(), 8);
    let points = report["metrics"][0]["points"].as_array().unwrap();
    assert_eq!((points.len(), &points[1]), (300, &json!([0.002, 7.0])));
    assert!(report.get("prometheus").is_none());
}

#[test]
fn a_litmus_file_gets_its_fixed_query_and_its_field() {
    let upstream = Server::healthy();
    let sandbox = Sandbox::new();
    let server = Server::new(|request| matrix(&request.path, 2, 3));
    let rest = format!("observability: {{prometheus: {{url: 'http://{}/graph'}}}}", server.address);
    sandbox.run(&in_litmus_format(&beside_api(&upstream, &rest)), &[]).exits(0);
    let path = &server.requests()[0].path;
    assert!(path.starts_with("/api/v1/query_range?query=rate%28http_requests_total%5B5s%5D%29&"), "{path}");
    let points = &sandbox.report()["prometheus"];
    assert_eq!(points.as_array().unwrap().len(), 2);
    assert_eq!((&points[0]["rps"], &points[0]["phase"]), (&json!(7.0), &json!("prometheus")));
}

#[test]
fn slips_and_other_hosts_are_refused() {
    let transcript = transcript!();
    let server = Server::healthy();
    let sandbox = Sandbox::new();
    let rest = probe("errors", &server, &format!("query: up, {BELOW_ONE}"));
    let good =
        beside_api(&server, &format!("{rest}abort: [errors.error_rate > 50%]\nhypotheses: [p95 < 1s]\n"));
    sandbox.validate(&good, &["--strict"]).exits(0);
    for (from, to) in [
        ("query: up, ", ""),
        ("query: up", "query: ' '"),
        (", value: 1", ""),
        ("value: 1", "value: NaN"),
        ("'<'", "'='"),
        ("query: up", "query: up, method: POST"),
        ("query: up", "query: up, password: hunter-two"),
        ("query: up", "query: up, token: hunter-two, username: a"),
        ("query: up", "query: up, token: Bearer hunter-two"),
        ("query: up", "query: up, datasource: ../x"),
    ] {
        sandbox.validate(good.replace(from, to), &[]).exits(1).record(&transcript).never_says("hunter-two");
    }
    let remote = "url: 'http://metrics.invalid'";
    for yaml in [
        good.replace(&format!("url: 'http://{}'", server.address), remote),
        format!("{good}observability: {{prometheus: {{{remote}, queries: [up]}}}}"),
    ] {
        let refused = sandbox.validate(&yaml, &["--strict"]).record(&transcript);
        refused.exits(2);
        sandbox.validate(&yaml, &["--strict", "--allow-target", "metrics.invalid"]).exits(0);
    }
}
