//! `extends`, and the findings of `explore`, which use it.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::{Finished, Sandbox, Server, free_address, proxied, scenario, transcript};

const SECRET: &str = "hush-hush-9f3a";

fn squall(sandbox: &Sandbox, line: &str) -> Finished {
    sandbox.squall(&line.split(' ').collect::<Vec<_>>())
}

fn plan(sandbox: &Sandbox, file: &str) -> Value {
    squall(sandbox, &format!("run {file} --dry-run --output json")).exits(0).json()
}

fn base() -> String {
    proxied("127.0.0.1:1", "http.latency", "delay: 5ms", "hypotheses: [error_rate < 5%]")
}

#[test]
fn a_chain_is_merged_from_the_last_base_to_the_file_and_set_comes_last() {
    let sandbox = Sandbox::new();
    sandbox.write("shared/base.yaml", base());
    sandbox.write(
        "shared/more/middle.yaml",
        "extends: ../base.yaml\nbaseline: 2s\nrecover: 2s\nhypotheses: [p95 < 1s]",
    );
    sandbox.write(
        "a.yaml",
        "extends: shared/more/middle.yaml\nrecover: 3s\nfaults: [{name: fault, params: {percent: 50}}]\n---\n\
         extends: shared/base.yaml\ninherit: {faults: false}\n\
         faults: [{name: own, kind: http.reset, duration: 1s, params: {proxy: dep}}]",
    );
    let plans = plan(&sandbox, "a.yaml --strict --set fault.delay=7ms");
    assert_eq!([&plans[0]["baseline"], &plans[0]["recover"]], ["2s", "3s"]);
    assert_eq!(plans[0]["hypotheses"], json!(["error_rate < 5%", "p95 < 1s"]));
    assert_eq!(plans[0]["faults"][0]["params"], json!({"proxy": "dep", "delay": "7ms", "percent": 50}));
    assert_eq!((&plans[1]["faults"][0]["name"], &plans[1]["faults"][1]), (&json!("own"), &Value::Null));
}

#[test]
fn each_entry_runs_in_the_folder_of_its_own_file_unless_there_is_a_workdir() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let setup = |name: &str| {
        format!(
            "services: [{{name: {name}, command: 'touch {name}.service; exec sleep 600'}}]\n\
             faults: [{{name: {name}, kind: exec, duration: 10ms, params: {{undo: 'true', \
             inject: 'until test -f {name}.service; do sleep 0.01; done; touch {name}.fault'}}}}]\n"
        )
    };
    let probe =
        "probes: [{type: cmd, mode: EOT, timeout: 60s, command: 'true'}]\nbaseline: 0s\nrecover: 0s\n";
    sandbox.write("shared/base.yaml", setup("base") + probe);
    sandbox.write("own/a.yaml", setup("own") + "extends: ../shared/base.yaml\nmetadata: {name: a}\n");
    squall(&sandbox, "run own/a.yaml").exits(0);
    for file in ["shared/base.service", "shared/base.fault", "own/own.service", "own/own.fault"] {
        assert!(sandbox.has(file), "{file}");
    }
    squall(&sandbox, "move-to own/a.yaml --adapter squall").exits(1).record(&transcript);
    sandbox.write("shared/base.yaml", setup("base") + probe + "workdir: app\n");
    sandbox.write("shared/app/keep", "");
    squall(&sandbox, "run own/a.yaml").exits(0);
    assert!(sandbox.has("shared/app/base.fault") && sandbox.has("shared/app/own.fault"));
    squall(&sandbox, "move-to own/a.yaml --adapter squall")
        .exits(0)
        .record(&transcript)
        .never_says("extends");
}

#[test]
fn a_partial_base_among_the_files_of_a_call_is_not_run() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    sandbox.write("chaos/setup.chaos.yaml", "probes: [{url: 'http://127.0.0.1:1/'}]\nhypotheses: [p95 < 1s]");
    let own = "metadata: {name: a}\nfaults: [{name: f, kind: cpu.hog, duration: 1s}]";
    sandbox.write("chaos/a.chaos.yaml", format!("extends: setup.chaos.yaml\n{own}"));
    for files in ["chaos", "chaos/setup.chaos.yaml chaos/a.chaos.yaml"] {
        let valid = squall(&sandbox, &format!("validate --strict --output json {files}")).exits(0);
        assert_eq!(valid.record(&transcript).json()["scenarios"], json!(["a"]));
    }
    squall(&sandbox, "validate chaos/setup.chaos.yaml").exits(1);
    let schema = squall(&sandbox, "schema").exits(0).json();
    assert!(schema["properties"]["extends"].is_object() && schema["required"].is_null());
    assert_eq!(schema["else"]["required"], json!(["metadata", "faults"]));
}

#[test]
fn an_error_points_into_the_file_that_has_it() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    sandbox.write("shared/good.yaml", base());
    sandbox.write("shared/typo.yaml", base().replace("delay", "dealy"));
    sandbox.write("shared/far.yaml", base().replace("127.0.0.1:1'", "db.example:1'"));
    sandbox.write("shared/broken.yaml", "a: 1\nb: ]\n");
    sandbox.write("shared/two.yaml", "a: 1\n---\na: 2\n");
    sandbox.write("shared/back.yaml", "\nextends: ../test.chaos.yaml");
    (0..8).for_each(|link| sandbox.write(&format!("{link}.yaml"), format!("extends: {}.yaml", link + 1)));
    sandbox.write("8.yaml", base());
    sandbox.validate("extends: 1.yaml", &[]).exits(0);
    for (yaml, exit) in [
        ("extends: shared/typo.yaml", 1),
        ("extends: shared/far.yaml", 2),
        ("extends: shared/broken.yaml", 1),
        ("extends: shared/back.yaml", 1),
        ("extends: test.chaos.yaml", 1),
        ("extends: 0.yaml", 1),
        ("extends: shared/two.yaml", 1),
        ("extends: gone.yaml", 1),
        ("extends: shared", 1),
        ("extends: [a, b]", 1),
        ("extends: shared/good.yaml\nrecover: soon", 1),
        ("extends: shared/good.yaml\nhypothesis: []", 1),
        ("extends: shared/good.yaml\ninherit: {faults: [fualt]}", 1),
        ("inherit: {faults: false}", 1),
    ] {
        sandbox.validate(yaml, &[]).exits(exit).record(&transcript);
    }
    sandbox.write("large.yaml", format!("{}# {}", base(), "x".repeat(1_000_000)));
    sandbox.validate("extends: large.yaml\n---\n".repeat(20), &[]).exits(1).record(&transcript);
}

#[test]
fn an_untrusted_file_gains_nothing_by_extending() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let outside = Sandbox::new();
    outside.write("base.yaml", base());
    symlink(outside.path("base.yaml"), sandbox.path("link.yaml")).unwrap();
    sandbox.write("notes.txt", format!("baseline: {SECRET}"));
    symlink("notes.txt", sandbox.path("notes.yaml")).unwrap();
    sandbox.write("config.yaml", format!("{SECRET}: 1"));
    sandbox.write("broken.yaml", format!("baseline: ] {SECRET}"));
    let elsewhere = outside.path("base.yaml").display().to_string();
    for path in
        [&elsewhere, "link.yaml", "notes.txt", "notes.yaml", "config.yaml", "broken.yaml", "gone.yaml"]
    {
        let refused = sandbox.validate(format!("extends: {path}"), &["--untrusted"]);
        refused.exits(2).says("--untrusted allows only").never_says(SECRET);
    }
    let untrusted = |base: String| {
        sandbox.write("base.yaml", base);
        sandbox.validate("extends: base.yaml", &["--untrusted"]).never_says(SECRET)
    };
    untrusted(base()).exits(0);
    untrusted(base().replace("500ms", SECRET)).exits(1).record(&transcript);
    untrusted(base().replace("timeout: 10s", &format!("headers: {{X-Token: {SECRET}}}"))).exits(0);
    untrusted(base() + "services: [{name: s, command: 'true'}]").exits(2).record(&transcript);
}

#[test]
fn an_untrusted_file_cannot_send_inherited_headers_elsewhere() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    sandbox.write("base.yaml", base().replace("timeout: 10s", &format!("headers: {{X-Plain: {SECRET}}}")));
    let moved = "extends: base.yaml\nproxies: [{name: dep, upstream: '127.0.0.1:2'}]";
    sandbox.write("middle.yaml", moved);
    for yaml in [moved, "extends: middle.yaml"] {
        sandbox.validate(yaml, &["--untrusted"]).exits(2).record(&transcript).never_says(SECRET);
        sandbox.validate(yaml, &["--untrusted", "--allow-commands"]).exits(0);
    }
}

#[test]
fn top_level_keys_that_begin_with_x_hold_anchors() {
    let sandbox = Sandbox::new();
    let anchored = format!(
        "x-pace: &pace {{mode: Continuous}}\n{}",
        base().replace("name: api", "<<: *pace, name: api")
    );
    sandbox.validate(&anchored, &["--strict"]).exits(0);
    sandbox.write("base.yaml", &anchored);
    squall(&sandbox, "move-to base.yaml --adapter squall").exits(0);
    sandbox.write("part.yaml", "x-a: 1\nextends: base.yaml");
    sandbox.validate("x-a:\nextends: part.yaml", &["--strict", "--untrusted"]).exits(0);
    assert!(squall(&sandbox, "schema").exits(0).json()["patternProperties"]["^x-"].is_object());
}

#[test]
fn a_job_and_a_rewritten_file_stand_alone() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let setup =
        scenario("faults: [{name: f, kind: cpu.hog, duration: 1s}]\nprobes: [{url: 'http://web.example/'}]");
    sandbox.write("shared/base.yaml", &setup);
    sandbox.write("a.yaml", "extends: shared/base.yaml\nrecover: 9s");
    let export = "export job a.yaml --image squall:1 --allow-target web.example --output json";
    let job = squall(&sandbox, export).exits(0).json();
    sandbox.write("job.yaml", job["items"][0]["data"]["scenario.chaos.yaml"].as_str().unwrap());
    squall(&sandbox, "move-to a.yaml --adapter squall --out moved.yaml").exits(0);
    assert_ne!(squall(&sandbox, "move-to a.yaml --out shared/base.yaml").code, Some(0));

    sandbox.write("shared/base.yaml", setup.replace("//web", &format!("//me:{SECRET}@web")));
    squall(&sandbox, export).exits(1).record(&transcript).never_says(SECRET);
    std::fs::remove_file(sandbox.path("shared/base.yaml")).unwrap();
    for file in ["job.yaml", "moved.yaml"] {
        assert_eq!(plan(&sandbox, &format!("{file} --allow-target web.example"))["recover"], "9s");
    }
}

/// Explores `app/a.yaml`, and gives the path of its first finding, which must hold no secret.
fn finding(sandbox: &Sandbox, flags: &str) -> String {
    let result =
        squall(sandbox, &format!("explore app/a.yaml --depth 1 --output json {flags}")).exits(3).json();
    let path = result["findings"][0]["scenario"].as_str().unwrap().to_owned();
    let saved = sandbox.read(&path);
    assert!(saved.contains("extends: ") && !saved.contains(SECRET) && saved.lines().count() < 25, "{saved}");
    path
}

#[test]
fn a_finding_holds_no_secret_and_repeats_only_its_faults_with_their_overrides() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let params = format!("code: 500, match: {{path: /nowhere, headers: {{X-Key: {SECRET}}}}}");
    let yaml = proxied(&server.address, "http.status-inject", &params, "hypotheses: [error_rate < 5%]")
        .replace(
            "}}]\nprobes",
            "}}, {name: other, kind: http.latency, duration: 1s, params: {proxy: dep, delay: 1ms}}]\nprobes",
        )
        .replace("timeout: 10s", &format!("timeout: 10s, headers: {{X-Token: {SECRET}}}"))
        .replace("500ms", "0s");
    sandbox.write("app/a.yaml", yaml + "schedule: {every: 1h}\n");
    let path = finding(&sandbox, "--set fault.match={path:\t/} --set fault.code=503");
    let faults = &plan(&sandbox, &path)["faults"];
    assert_eq!(
        (&faults[0]["params"], &faults[1]),
        (&json!({"proxy": "dep", "code": 503, "match": {"path": "/"}}), &Value::Null)
    );
    squall(&sandbox, &format!("run {path}")).exits(3);
    squall(&sandbox, &format!("run {path} --untrusted")).exits(3).never_says(SECRET);
    squall(&sandbox, "daemon reports --dry-run").never_says("every 1h");
    // Exploring a finding must not replace it with a file that extends itself.
    squall(&sandbox, &format!("explore {path}")).exits(3);
    squall(&sandbox, "validate reports").exits(0);

    let set = format!("--set fault.match={{headers:\t{{X-Token:\t{SECRET}}}}}");
    let path = finding(&sandbox, &format!("--out-dir secret {set}"));
    assert!(sandbox.read(&path).contains("pass `--set fault.match=VALUE` again"));
    squall(&sandbox, &format!("run {path}")).exits(1);
    squall(&sandbox, &format!("run {path} {set}")).exits(3);

    let path =
        finding(&sandbox, "--out-dir auto --auto --budget 1 --duration 500ms --set dep-down.duration=600ms");
    let faults = &plan(&sandbox, &path)["faults"];
    assert_eq!(
        [&faults[0]["name"], &faults[0]["duration"], &faults[1]],
        [&json!("dep-down"), &json!("600ms"), &Value::Null]
    );
}

#[test]
fn a_finding_keeps_the_format_of_its_original() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let listen = free_address();
    let proxy = format!("listen: '{listen}', upstream: '{}'", server.address);
    sandbox.write(
        "app/a.yaml",
        format!(
            "---\nmetadata: {{name: old}}\nowner: {SECRET}\nbaseline: 0s\nrecover: 0s\nfaults:\n\
             - {{name: fail, kind: http.status-inject, duration: 600ms, params: {{{proxy}, code: 500}}}}\n\
             - {{name: lag, kind: http.latency, duration: 9s, params: {{{proxy}, delay: 1ms}}}}\n\
             probes: [{{url: 'http://{listen}/', interval: 25ms, timeout: 10s}}]\nhypotheses: [error_rate < 5%]\n---\n"
        ),
    );
    let path = finding(&sandbox, "--budget 1");
    assert_eq!(plan(&sandbox, &path)["inject"], "600ms");
    squall(&sandbox, &format!("run {path}")).exits(3).says("warning: a scenario has no key `owner`");
    squall(&sandbox, &format!("run {path} --untrusted")).exits(3).never_says(SECRET);
}

#[test]
fn a_report_may_not_replace_a_base() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = crate::support::Server::healthy();
    let base = crate::support::proxied(&server.address, "http.latency", "delay: 1ms", "");
    sandbox.write("base.yaml", &base);
    sandbox.run("extends: base.yaml", &["--out", "base.yaml"]).exits(2).record(&transcript);
    assert_eq!(sandbox.read("base.yaml"), base);
}
