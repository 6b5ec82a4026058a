//! `squall doctor`, whose word must agree with what the kinds then do.

use serde_json::Value;

use crate::support::{BINARY, Netns, Sandbox, Server, free_address, scenario};

fn without_docker(sandbox: Sandbox) -> Sandbox {
    let socket = format!("unix://{}", sandbox.path("no.sock").display());
    sandbox.with_env("DOCKER_HOST", &socket)
}

fn check<'a>(checks: &'a Value, name: &str) -> &'a Value {
    checks.as_array().unwrap().iter().find(|check| check["name"] == name).unwrap_or_else(|| panic!("{name}"))
}

#[test]
fn every_kind_is_listed_and_one_that_cannot_work_fails_only_a_file_that_uses_it() {
    let sandbox = without_docker(Sandbox::new());
    let checks = sandbox.squall(&["doctor", "--output", "json"]).exits(0).json();
    for kind in sandbox.squall(&["faults", "--output", "json"]).json().as_array().unwrap() {
        check(&checks, kind["kind"].as_str().unwrap());
    }
    assert_eq!(
        (&check(&checks, "http.latency")["level"], &check(&checks, "docker.kill")["level"]),
        (&"ok".into(), &"warn".into())
    );
    sandbox.squall(&["doctor"]).exits(0).says("warn docker.pause, docker.kill").says("no.sock");
    assert!(!sandbox.has("home"), "it changes nothing");

    let rest = "faults: [{name: f, kind: docker.pause, duration: 1s, params: {name: db}}]\nprobes: [{type: tcp, address: '127.0.0.1:9'}]";
    sandbox.write("db.yaml", scenario(rest));
    sandbox.squall(&["doctor", "-file", "db.yaml"]).exits(1).says("fail docker.pause");
}

#[test]
fn a_target_must_answer() {
    let sandbox = without_docker(Sandbox::new());
    let server = Server::healthy();
    sandbox
        .squall(&["doctor", "--target", &format!("http://me:hunter2@{}/", server.address)])
        .exits(0)
        .never_says("hunter2");
    sandbox
        .squall(&["doctor", "--target", &format!("http://{}/", free_address())])
        .exits(1)
        .says("no HTTP answer");
}

#[test]
#[ignore = "needs root"]
fn a_network_kind_starts_exactly_if_it_is_said_to_work() {
    let (near, _far) = Netns::pair();
    let here = without_docker(near.sandbox());
    let checks = here.squall(&["doctor", "--output", "json"]).exits(0).json();
    for (verb, flag) in [
        ("loss", "--percent=5"),
        ("delay", "--delay=5ms"),
        ("corrupt", "--percent=5"),
        ("bandwidth", "--rate=1MB/s"),
    ] {
        let created = here.squall(&["create", "net", verb, flag, "--timeout=1m"]);
        assert_eq!(
            created.code == Some(0),
            check(&checks, &format!("net.{verb}"))["level"] == "ok",
            "{verb}: {}",
            created.stderr
        );
        here.squall(&["destroy", created.stdout.trim()]);
    }
    here.shell(&format!("setpriv --bounding-set -net_admin {BINARY} doctor"))
        .exits(0)
        .says("needs root, or CAP_NET_ADMIN");
}
