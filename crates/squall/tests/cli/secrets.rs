//! One secret, in every place that takes one, is in no output of any command.

use std::fs;
use std::path::Path;

use crate::support::{Reply, Sandbox, Server, free_address, scenario, transcript};

const SECRET: &str = "hush-hush-9f3a";

fn planted(server: &str, secret: &str) -> String {
    let listen = free_address();
    scenario(&format!(
        r#"proxies: [{{name: dep, listen: "{listen}", upstream: "{server}"}}]
services: [{{name: s, command: 'PGPASSWORD={secret} true mysql -p{secret} --password {secret}; echo $API_TOKEN; until rm closed 2>/dev/null; do sleep 0.05; done; exit 1', env: {{API_TOKEN: "{secret}"}}}}]
faults:
  - {{name: slow, kind: http.latency, duration: 300ms, params: {{proxy: dep, delay: 20ms, match: {{headers: {{X-Api-Key: "{secret}"}}}}}}}}
  - {{name: hook, kind: failpoint, duration: 300ms, params: {{url: "http://{server}/hook", name: a, token: "{secret}"}}}}
probes:
  - {{name: end-the-service, type: cmd, mode: EOT, timeout: 1m, command: 'touch closed; while test -e closed; do sleep 0.05; done; sleep 0.2'}}
  - {{name: web, url: "http://me:{secret}@{listen}/?token={secret}", interval: 50ms, headers: {{X-Api-Key: "{secret}"}}}}
  - {{name: metric, type: prometheus, mode: EOT, url: "http://{server}/", query: up, token: "{secret}", expect: {{operator: ">", value: 0}}}}
load: {{rate: 20, requests: [{{url: "http://{listen}/?key={secret}", headers: {{Authorization: "Bearer {secret}"}}}}]}}
observability: {{prometheus: {{url: "http://{server}/", queries: [up], username: me, password: "{secret}"}}}}
hypotheses: [p50 < 1ms]"#
    ))
}

fn files_with_it(folder: &Path, found: &mut Vec<String>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            files_with_it(&path, found);
        } else if String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).contains(SECRET) {
            found.push(path.file_name().unwrap().to_string_lossy().into_owned());
        }
    }
}

#[test]
fn a_secret_from_the_environment_is_in_no_output_and_in_no_file_that_squall_writes() {
    assert_that_the_secret_is_kept(false);
}

#[test]
fn a_secret_in_the_scenario_is_in_no_output_and_in_no_file_that_squall_writes() {
    assert_that_the_secret_is_kept(true);
}

fn assert_that_the_secret_is_kept(is_written_out: bool) {
    // It repeats whatever it is sent, as a careless server would.
    let server = Server::new(|request| match request.path.as_str() {
        "/hook" => {
            let armed = if request.body.contains("true") { "\"a\"" } else { "" };
            Reply::Status(200, format!(r#"{{"allowed":["a"],"armed":[{armed}]}}"#))
        }
        path => Reply::Status(if path.starts_with("/api") { 401 } else { 200 }, request.head.clone()),
    });
    let sandbox = Sandbox::new().with_env("PLANTED", SECRET).with_env("SQUALL_STREAM_TOKEN", SECRET);
    sandbox.write("a.yaml", planted(&server.address, if is_written_out { SECRET } else { "${env:PLANTED}" }));
    // A search would run these closing probes before its first trial.
    sandbox.write("b.yaml", "extends: a.yaml\ninherit: {probes: [web]}\n");
    let push = format!("http://{}/api?token={SECRET}", server.address);
    let run = format!(
        "run a.yaml --junit j.xml --markdown m.md --stream-file s.ndjson --stream-scenario --stream-samples --stream-push {push}"
    );
    let doctor = format!("doctor --file a.yaml --stream {push}");
    let always = [
        ("validate a.yaml", 0),
        ("run a.yaml --dry-run", 0),
        (&run, 3),
        ("status", 0),
        ("report last --out again.json", 0),
        ("diagnose report.json", 0),
        ("compare report.json again.json", 0),
        ("stream from-report report.json --samples", 0),
        (&doctor, 1),
        ("find b.yaml --vary slow.delay=20ms..21ms --junit f.xml --markdown f.md", 3),
        ("explore b.yaml --budget 1 --junit e.xml --markdown e.md", 3),
        ("explore b.yaml --auto --budget 1", 3),
    ];
    // These copy the file as it is written.
    let copying = [("move-to a.yaml", 0), ("move-to a.yaml --adapter squall", 0)];
    for (command, exit) in always.into_iter().chain(copying.into_iter().filter(|_| !is_written_out)) {
        for format in ["text", "json"] {
            let words: Vec<&str> = command.split(' ').chain(["--output", format]).collect();
            // On a busy machine, a stall can leave so short a run without a verdict. Such a try is checked too.
            let mut tries = std::iter::repeat_with(|| sandbox.squall(&words).never_says(SECRET)).take(5);
            tries.find(|finished| finished.code != Some(4)).expect("no try had a verdict").exits(exit);
        }
    }
    let mut found = Vec::new();
    files_with_it(&sandbox.path(""), &mut found);
    assert_eq!(found, if is_written_out { &["a.yaml"][..] } else { &[] });
    assert!(server.requests().iter().any(|request| request.head.contains(&format!("x-api-key: {SECRET}"))));
}

#[test]
fn a_command_is_shown_without_its_passwords_but_with_all_of_its_code() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let command =
        format!("PGPASSWORD={SECRET} psql pg://me:{SECRET}@db; mysql -p{SECRET}; TOKEN=$(evil) true");
    let fault =
        format!("{{name: f, kind: exec, duration: 1s, params: {{inject: '{command}', undo: 'true'}}}}");
    sandbox.write(
        "a.yaml",
        scenario(&format!("faults: [{fault}]\nprobes: [{{type: cmd, command: '{command}'}}]")),
    );
    for format in ["text", "json"] {
        let validate = ["validate", "a.yaml", "--output", format];
        sandbox.squall(&validate).exits(0).record(&transcript).never_says(SECRET);
        sandbox
            .squall(&["run", "a.yaml", "--dry-run", "--output", format])
            .exits(0)
            .record(&transcript)
            .never_says(SECRET);
        // The refusal quotes the line.
        sandbox.squall(&[&validate[..], &["--untrusted"]].concat()).exits(2).never_says(SECRET);
    }
}
