//! `squall map`.

use std::os::unix::net::UnixListener;

use serde_json::json;

use super::{dependency, port_of, squall, with_caller};
use crate::support::{Server, Signal, free_address, is_running, signal, transcript};

#[test]
fn the_map_has_each_call_and_says_what_it_could_not_take() {
    let transcript = transcript!();
    let (sandbox, api, cache, dead) = (with_caller(), Server::healthy(), Server::healthy(), free_address());
    let steps = format!("patient={0} patient={0} redis={1} optional={dead}", api.address, cache.address);
    let map = squall(&sandbox, &format!("map --output json -- ./caller {steps}")).exits(0).json();
    let http = dependency(&map, "address", &api.address);
    assert_eq!(http["name"], format!("http-{}", port_of(&api.address)));
    assert_eq!(
        [&http["protocol"], &http["connections"], &http["requests"]],
        [&json!("http"), &json!(2), &json!(2)]
    );
    assert_eq!(http["routes"], json!([{ "method": "GET", "path": "/orders/{id}", "requests": 2 }]));
    assert_eq!(http["callers"], json!(["caller"]));
    assert_eq!(dependency(&map, "name", "redis")["address"], cache.address);
    assert_eq!(dependency(&map, "address", &dead)["failedConnections"], 1);
    assert_eq!(map["complete"], true);

    let _socket = UnixListener::bind(sandbox.path("db.sock")).unwrap();
    let line = format!("map -- ./caller redis={} unix=db.sock udp={dead}", cache.address);
    squall(&sandbox, &line).exits(0).record(&transcript);
    squall(&sandbox, &format!("map -- ./caller get={dead}")).exits(3).says("may not have made all its calls");
}

#[test]
fn servers_of_one_script_are_found_probed_and_named_after_their_programs() {
    let (sandbox, cache, front, back) = (with_caller(), Server::healthy(), free_address(), free_address());
    std::os::unix::fs::symlink("caller", sandbox.path("orders")).unwrap();
    let script = format!(
        "./orders serve {back} & ./caller pid=x; ./caller serve {front} patient={back} redis={} & wait",
        cache.address
    );
    sandbox.write("start.sh", script);
    let map = squall(&sandbox, &format!("map --output json --url http://{front}/work -- sh start.sh"))
        .exits(0)
        .json();
    let orders = dependency(&map, "name", "orders");
    assert_eq!(
        [&orders["callers"], &orders["servedBy"], &orders["spared"]],
        [&json!(["caller"]), &json!("orders"), &json!(null)]
    );
    assert_eq!(map["dependencies"].as_array().unwrap().len(), 2);

    squall(&sandbox, "map -- sh start.sh").exits(0).says("`/` reaches no dependency; pass `--url`");
    let taken = format!("map --url http://{}/ -- sh start.sh", cache.address);
    squall(&sandbox, &taken).exits(1).says("something already answers");
}

#[test]
fn the_scenario_that_it_writes_runs_from_anywhere_and_holds_no_secret() {
    let (server, front) = (Server::healthy(), free_address());
    let sandbox = with_caller().with_env("API_TOKEN", "tok-12345");
    sandbox.write("chaos/mine.yaml", "my own");
    let steps = format!("patient={} tok-12345", server.address);
    squall(&sandbox, &format!("map --out chaos/mine.yaml -- ./caller {steps}"))
        .exits(2)
        .says("already exists");
    for rest in [
        format!("-- ./caller {steps}"),
        format!("--url http://{front}/work -- ./caller serve {front} {steps}"),
    ] {
        squall(&sandbox, &format!("map --out chaos/a.yaml {rest}")).exits(0).never_says("tok-12345");
        assert!(sandbox.read("chaos/a.yaml").contains("${env:API_TOKEN}"));
        squall(&sandbox, "validate --strict chaos/a.yaml").exits(0);
        // A busy machine may need more than the usual time to answer.
        sandbox.write("chaos/a.yaml", sandbox.read("chaos/a.yaml").replace("\"2s\"", "60s"));
        squall(&sandbox, "run chaos/a.yaml").exits(0).says("landed");
    }
    let line = format!("map --out chaos/a.yaml -- ./caller {steps} --password hunter22");
    squall(&sandbox, &line).exits(0).says("set SQUALL_SECRET_1").never_says("hunter22");
    assert!(!sandbox.read("chaos/a.yaml").contains("hunter22"));
}

#[test]
fn a_process_that_escapes_is_reported() {
    let sandbox = with_caller();
    squall(&sandbox, "map -- ./caller").exits(0).never_says("still running");
    sandbox.write("escape.sh", "exec 187<&-; exec ./caller pid=escaped await=never");
    sandbox
        .write("t.sh", "setsid env -u SQUALL_MARK bash escape.sh >/dev/null 2>&1 & ./caller await=escaped");
    let finished = squall(&sandbox, "map -- sh t.sh");
    signal(sandbox.pid_in("escaped"), Signal::KILL);
    finished.exits(0).says("is still running");
}

#[test]
fn an_interrupt_ends_a_worker_and_still_shows_its_map() {
    let (sandbox, server) = (with_caller(), Server::healthy());
    let call = format!("patient={}", server.address);
    let map = sandbox.start(&["map", "--output", "json", "--", "./caller", &call, "pid=pid", "await=never"]);
    let worker = sandbox.pid_in("pid");
    signal(map.process.pid(), Signal::INT);
    assert_eq!(map.finish().exits(130).json()["dependencies"][0]["address"], server.address);
    assert!(!is_running(worker));
}
