//! `squall mcp serve`, spoken to over its stdin and stdout.

mod client;
mod gate;
mod rollback;

use serde_json::{Value, json};

use self::client::Client;
use crate::support::{BINARY, Sandbox, Server, Victim, free_address, proxied, repository};

/// A scenario whose delay violates its hypothesis.
fn too_slow(server: &Server) -> String {
    proxied(&server.address, "http.latency", "delay: 100ms", "hypotheses: [p50 < 50ms]")
}

/// Calls the tool, then types the command that its result names, and compares the exit codes.
#[track_caller]
fn is_typed_as(sandbox: &Sandbox, client: &mut Client, tool: &str, arguments: Value, expected: &str) {
    let result = client.call(tool, arguments).succeeds();
    let command = result.texts[1].lines().next().unwrap().strip_prefix("$ squall ").unwrap();
    assert_eq!(command.replace(" --untrusted --output=json", ""), expected);
    assert!(command.contains(" --untrusted "), "{command}");
    if let Some(path) = result.json()["path"].as_str() {
        std::fs::remove_file(sandbox.path(path)).unwrap();
    }
    let mut shell = sandbox.command("sh");
    let typed = sandbox.start_command(shell.args(["-c", &format!("'{BINARY}' {command}")])).finish();
    assert_eq!(result.texts[1].lines().nth(1).unwrap(), format!("exit {}", typed.code.unwrap()));
    assert_eq!(typed.json().is_array(), result.json().is_array());
}

#[test]
fn every_tool_is_a_command_that_a_person_can_type() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    sandbox.write("it's.yaml", too_slow(&server));
    let mut client = Client::start(&sandbox, "allow-commands");
    let file = json!({"file": "it's.yaml"});
    let quoted = r"-- 'it'\''s.yaml'";
    let port = free_address();
    let fault = json!({"listen": port, "upstream": server.address, "delay": "1ms", "match": {"path": "/a"}});
    let id = sandbox.create(&["exec", "--inject", "true", "--undo", "true"]);
    let cases = [
        (
            "create_scenario",
            json!({"beside": "a b"}),
            "new '--beside=a b' --name=scenario --kind=http.latency".into(),
        ),
        ("schema", json!({}), "schema".into()),
        ("schema", json!({"kind": "cpu.hog"}), "faults -- cpu.hog".into()),
        ("validate_scenario", json!({"file": "it's.yaml", "strict": false}), format!("validate {quoted}")),
        ("dry_run", file.clone(), format!("run --dry-run {quoted}")),
        (
            "run_test",
            json!({"file": "it's.yaml", "out": "r.json", "seed": 7}),
            format!("run --out=r.json --seed=7 {quoted}"),
        ),
        (
            "find",
            json!({"file": "it's.yaml", "vary": "fault.delay=50ms..51ms", "out-dir": "found"}),
            format!("find --vary=fault.delay=50ms..51ms --out-dir=found {quoted}"),
        ),
        ("explore", json!({"file": "it's.yaml", "budget": 1}), format!("explore --budget=1 {quoted}")),
        (
            "map",
            json!({"command": "true", "allow-commands": true}),
            "map --allow-commands -- sh -c true".into(),
        ),
        ("get_results", json!({"file": "r.json"}), "report --file=r.json".into()),
        ("diagnose_failure", json!({"file": "r.json"}), "diagnose -- r.json".into()),
        (
            "compare_reports",
            json!({"baseline": "r.json", "candidate": "./r.json"}),
            "compare -- r.json ./r.json".into(),
        ),
        ("doctor", json!({}), "doctor".into()),
        (
            "create",
            json!({"kind": "http.latency", "params": fault, "dry-run": true}),
            format!(
                r#"create http latency --listen={port} --upstream={} --delay=1ms '--match={{"path":"/a"}}' --timeout=60s --dry-run"#,
                server.address
            ),
        ),
        ("status", json!({"status": "active"}), "status --status=active".into()),
        ("destroy", json!({"id": id}), format!("destroy -- {id}")),
    ];
    let mut tried = vec!["list_faults", "hub_import"];
    for (tool, arguments, expected) in cases {
        is_typed_as(&sandbox, &mut client, tool, arguments, &expected);
        tried.push(tool);
    }
    let tools = client.request("tools/list", json!({}))["result"]["tools"].take();
    let untried =
        tools.as_array().unwrap().iter().find(|tool| !tried.iter().any(|name| tool["name"] == *name));
    assert_eq!(untried, None);
}

#[test]
fn the_hub_and_stream_arguments_reach_their_commands() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let sink = Server::healthy();
    let mut client = Client::start(&sandbox, "");
    is_typed_as(&sandbox, &mut client, "list_faults", json!({}), "hub list");
    let import = json!({"id": "http.latency", "beside": "chaos", "name": "mine"});
    is_typed_as(
        &sandbox,
        &mut client,
        "hub_import",
        import,
        "hub import --beside=chaos --name=mine -- http.latency",
    );
    sandbox.write("a.yaml", too_slow(&server));
    let run = json!({
        "file": "a.yaml", "stream_file": "a.ndjson", "stream_push": format!("http://{}/in", sink.address),
        "run_id": "mine", "labels": "a=1,b=2", "no-live": true, "no-open": true,
    });
    client.call("run_test", run).succeeds();
    let first: Value = serde_json::from_str(sandbox.read("a.ndjson").lines().next().unwrap()).unwrap();
    assert_eq!((&first["runId"], &first["labels"]), (&json!("mine"), &json!({"a": "1", "b": "2"})));
    assert!(!sink.requests().is_empty());
    client.call("run_test", json!({"file": "a.yaml", "stream_file": "a.ndjson"})).succeeds();
}

#[test]
fn a_failed_or_inconclusive_run_is_a_compact_result_with_progress() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    sandbox.write("slow.yaml", too_slow(&server));
    sandbox
        .write("missed.yaml", proxied(&server.address, "http.latency", "delay: 1ms, match: {path: /no}", ""));
    let mut client = Client::start(&sandbox, "");
    let ran = client.call("run_test", json!({"file": "slow.yaml"})).succeeds().says("exit 3");
    let report = ran.json();
    assert_eq!((&report["verdict"], &report["hypotheses"][0]["passed"]), (&"violated".into(), &false.into()));
    assert!(report["probes"].is_null() && report["timeseries"].is_null() && ran.texts[0].len() < 5_000);
    assert!(sandbox.report()["probes"].is_array());
    assert!(client.notifications.iter().any(|note| note["method"] == "notifications/progress"));
    assert_eq!(client.call("get_results", json!({})).succeeds().json(), report);
    client.call("run_test", json!({"file": "missed.yaml"})).succeeds().says("exit 4");
    let both = client.call("run_test", json!({"file": "."})).succeeds().says("violated").says("inconclusive");
    assert!(!both.texts[0].contains("timeseries"));
}

#[test]
fn bad_requests_get_errors_and_the_server_goes_on() {
    let sandbox = Sandbox::new();
    sandbox.write("bad.yaml", "apiVersion: squall/v1\nmetadta: {}");
    let mut client = Client::start(&sandbox, "");
    client.call("validate_scenario", json!({"file": "bad.yaml"})).fails("did you mean `metadata`?");
    client.call("validate_scenario", json!({})).fails("needs the argument `file`");
    client.call("validate_scenario", json!({"file": ["a"]})).fails("must be a string");
    client.call("run_test", json!({"file": "bad.yaml", "dry_run": true})).fails("has no argument `dry_run`");
    client.call("status", json!({"id": "a\0"})).fails("NUL");
    client.call("status", json!({"id": "a".repeat(70_000)})).fails("too large");
    assert_eq!(client.request("tools/call", json!({"name": "nothing"}))["error"]["code"], -32602);
    assert_eq!(client.request("nothing", json!({}))["error"]["code"], -32601);
    assert_eq!(client.request("ping", json!({}))["result"], json!({}));
}

#[test]
#[ignore = "needs the official Python client in target/clients/mcp"]
fn the_official_python_client_drives_a_scenario() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let victim = Victim::new();
    let mut python = sandbox.command("python3");
    python.env("PYTHONPATH", repository().join("target/clients/mcp"));
    python.args([
        "-c",
        include_str!("mcp/official_client.py"),
        BINARY,
        &server.address,
        &free_address(),
        &victim.pid,
    ]);
    sandbox.start_command(&mut python).finish().exits(0).says("done");
    assert!(!victim.is_stopped());
}
