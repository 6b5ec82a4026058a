//! An agent can do only what the server's owner has allowed.

use serde_json::json;

use super::client::Client;
use super::too_slow;
use crate::input::GOOD;
use crate::support::{Sandbox, Server, Victim, free_address};

#[test]
fn every_grant_is_refused_until_the_owner_lists_it() {
    let sandbox = Sandbox::new();
    sandbox.write("a.yaml", GOOD);
    let help = sandbox.squall(&["validate", "--help"]).exits(0).stdout;
    let flags = help.lines().filter_map(|line| line.trim().strip_prefix("--")?.split(' ').next());
    let mut grants: Vec<&str> = flags.filter(|flag| flag.starts_with("allow-")).collect();
    assert!(grants.contains(&"allow-commands") && grants.contains(&"allow-node"));
    grants.extend(["yes", "context", "agent-image"]);
    for grant in &grants {
        let value = if matches!(*grant, "yes" | "allow-commands") { json!(true) } else { json!("7") };
        let others: Vec<&str> = grants.iter().copied().filter(|other| other != grant).collect();
        let mut client = Client::start(&sandbox, &others.join(","));
        for tool in ["validate_scenario", "dry_run", "run_test", "create"] {
            for key in [grant.to_string(), grant.replace('-', "_")] {
                let refused = client.call(tool, json!({key: value}));
                refused.fails(&format!("add `{grant}` to SQUALL_MCP_ALLOW"));
            }
        }
        let allowed = Client::start(&sandbox, grant)
            .call("validate_scenario", json!({"file": "a.yaml", *grant: value}));
        // These two get as far as Squall, which has no use for them in this file.
        let is_a_place = ["context", "agent-image"].contains(grant);
        let allowed =
            if is_a_place { allowed.fails(&format!("--{grant} is given")) } else { allowed.succeeds() };
        allowed.says(&format!(" --{grant}"));
    }
    assert!(!sandbox.has("home"));
}

#[test]
fn every_call_is_untrusted() {
    let sandbox = Sandbox::new();
    let victim = Victim::new();
    sandbox.write("a.yaml", format!("{GOOD}services: [{{name: app, command: touch started}}]"));
    let mut client = Client::start(&sandbox, "allow-commands,allow-pid");
    client.call("run_test", json!({"file": "a.yaml"})).fails("--allow-commands").says("SQUALL_MCP_ALLOW");
    client
        .call("create", json!({"kind": "process.pause", "params": {"pid": victim.pid}}))
        .fails("--allow-pid");
    sandbox.write("--yes.yaml", GOOD);
    for (tool, more) in [("map", json!(null)), ("explore", json!(null)), ("explore", json!("--yes.yaml"))] {
        client.call(tool, json!({"command": "touch started", "file": more})).fails("--allow-commands");
    }
    assert!(!sandbox.has("started") && !victim.is_stopped());
}

#[test]
fn no_value_or_key_becomes_a_flag() {
    let sandbox = Sandbox::new();
    let victim = Victim::new();
    let mut client = Client::start(&sandbox, "allow-pid");
    for name in ["--yes", "-yes"] {
        sandbox.write(&format!("{name}/a.yaml"), format!("{GOOD}services: [{{name: app, command: x}}]"));
        client.call("validate_scenario", json!({"file": name})).fails(&format!("{name}/a.yaml"));
    }
    let made = client.call("create_scenario", json!({"name": "-help"})).succeeds();
    assert_eq!(made.json()["path"], "-help.chaos.yaml");
    let id = sandbox.create(&["process", "pause", "--pid", &victim.pid]);
    client.call("destroy", json!({"id": "--all"})).fails("--all");
    assert_eq!(sandbox.status(&id)["status"], "active");
    sandbox.squall(&["destroy", &id]).exits(0);

    let mut kill = |kind: &str, params, pid: String| {
        client.call("create", json!({"kind": kind, "params": params, "allow-pid": pid}))
    };
    for key in ["yes", "timeout", "allow-pid", "pid=1 --yes"] {
        kill("process.kill", json!({"pid": victim.pid, key: true}), victim.pid.clone())
            .fails("has no parameter");
    }
    kill("process.kill --yes", json!({"pid": victim.pid}), victim.pid.clone()).fails("process.kill --yes");
    kill("process.kill", json!({"pid": victim.pid}), format!("{} --yes", victim.pid))
        .fails(r#"{"error":"invalid value"#);
    kill("process.kill", json!({"pid": victim.pid}), victim.pid.clone()).fails("`--yes`");
    assert!(crate::support::is_running(victim.process.pid()));
}

#[test]
fn no_argument_reads_the_environment() {
    let sandbox = Sandbox::new().with_env("SECRET", "hunter2");
    let mut client = Client::start(&sandbox, "");
    // The second is YAML's escape for the first.
    let cases = [
        (json!({"path": "/${env:SECRET}"}), "cannot read the server's environment"),
        (json!(r#"{path: "/\x24{env:SECRET}"}"#), "`SECRET` counts as unset"),
    ];
    for (matching, refusal) in cases {
        let params =
            json!({"listen": free_address(), "upstream": free_address(), "delay": "1ms", "match": matching});
        client
            .call("create", json!({"kind": "http.latency", "params": params, "dry-run": true}))
            .fails(refusal);
    }
}

#[test]
fn no_scenario_reads_the_environment() {
    let sandbox = Sandbox::new().with_env("SECRET", "hunter2");
    sandbox.write("a.yaml", GOOD.replace("http://127.0.0.1:1/", "http://127.0.0.1:1/${env:SECRET}"));
    let mut client = Client::start(&sandbox, "allow-commands");
    client.call("validate_scenario", json!({"file": "a.yaml"})).fails("`SECRET` counts as unset");
    client.call("validate_scenario", json!({"file": "a.yaml", "allow-commands": true})).succeeds();
}

#[test]
fn only_reports_and_scenarios_are_read() {
    let sandbox = Sandbox::new();
    sandbox.write("secrets.json", r#"{"token": "hunter2"}"#);
    sandbox.write(".env", "TOKEN=hunter2");
    std::os::unix::fs::symlink(".env", sandbox.path("link.yaml")).unwrap();
    sandbox.start_command(sandbox.command("mkfifo").arg("pipe.json")).finish().exits(0);
    std::fs::File::create(sandbox.path("huge.json")).unwrap().set_len(65 << 20).unwrap();
    let mut client = Client::start(&sandbox, "");
    for (tool, file, refusal) in [
        ("get_results", "secrets.json", "is not a report"),
        ("get_results", ".env", "is not JSON"),
        ("get_results", "pipe.json", "regular file"),
        ("get_results", "huge.json", "64 MiB"),
        ("diagnose_failure", "pipe.json", "regular file"),
        ("validate_scenario", ".env", "not a .yaml file"),
        ("doctor", "link.yaml", "not a .yaml file"),
    ] {
        assert!(!client.call(tool, json!({"file": file})).fails(refusal).texts.concat().contains("hunter2"));
    }
}

#[test]
fn only_reports_are_overwritten() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    sandbox.write("a.yaml", too_slow(&server));
    let precious = ["package.json", "index.html", "notes.txt", "data.ndjson"];
    precious.iter().for_each(|name| sandbox.write(name, "{}"));
    std::os::unix::fs::symlink("missing", sandbox.path("link.json")).unwrap();
    let mut client = Client::start(&sandbox, "");
    for (argument, path, refusal) in [
        ("out", "package.json", "package.json exists"),
        ("out", "index.json", "index.html exists"),
        ("out", "link.json", "link.json exists"),
        ("out", ".profile", "does not end in .json"),
        ("stream_file", "notes.txt", "does not end in .ndjson"),
        ("stream_file", "data.ndjson", "data.ndjson exists"),
    ] {
        client.call("run_test", json!({"file": "a.yaml", argument: path})).fails(refusal);
    }
    assert!(precious.iter().all(|name| sandbox.read(name) == "{}") && server.requests().is_empty());
}
