//! Reports and findings show what failed probes and services wrote, and whole logs lie beside them.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::support::{Sandbox, scenario};

/// A fault that holds for as long as the file `broken` exists.
const FAULT: &str = "faults:
  - {name: outage, kind: exec, duration: 1s, params: {inject: 'touch broken', undo: 'rm broken'}}";

/// A service that writes a traceback as the fault begins, and many healthy lines well after it has ended.
const SERVICE: &str = r#"
echo 'started up'
while :; do
  until [ -e broken ]; do sleep 0.02; done
  printf '\033[31mTraceback\033[0m <b> @team\n  login %s %s %s\n' "$API_TOKEN" "$DB_PASS" "$(echo "$CACHE" | cut -d: -f3 | cut -d@ -f1)"
  while [ -e broken ]; do sleep 0.02; done
  [ -e quiet ] || { sleep 0.5; seq 100; }
done"#;

const SECRETS: [&str; 3] = ["inherited-1234", "written-1234", "in-a-url-1234"];
const TRACEBACK: [&str; 2] = ["Traceback <b> @team", "  login *** *** ***"];

fn sandbox() -> Sandbox {
    let sandbox =
        Sandbox::new().with_env("API_TOKEN", SECRETS[0]).with_env("CACHE", "redis://me:in-a-url-1234@cache");
    sandbox.write("service.sh", SERVICE);
    sandbox
        .write("suite.sh", r#"[ -e broken ] || exit 0; echo "FAILED test_checkout $API_TOKEN" >&2; exit 1"#);
    sandbox
}

fn failing() -> String {
    scenario(&format!(
        "{FAULT}
services: [{{name: app, command: sh service.sh, env: {{DB_PASS: written-1234}}, ready: {{log: started up}}}}]
probes: [{{name: suite, type: cmd, command: sh suite.sh, interval: 50ms, timeout: 30s}}]
hypotheses: [error_rate < 5%]"
    ))
    .replace("recover: 500ms", "recover: 1s")
}

fn lines_of<'a>(output: &'a Value, name: &str) -> &'a Value {
    let excerpt = output.as_array().unwrap().iter().find(|excerpt| excerpt["name"] == name);
    &excerpt.unwrap_or_else(|| panic!("{name} has no excerpt in {output}"))["lines"]
}

fn mode(sandbox: &Sandbox, name: &str) -> u32 {
    fs::metadata(sandbox.path(name)).unwrap().permissions().mode() & 0o777
}

#[test]
fn every_report_shows_the_failing_test_and_the_traceback_without_secrets() {
    let sandbox = sandbox();
    let run = sandbox.run(&failing(), &["--junit", "junit.xml", "--markdown", "summary.md"]).exits(3);
    let run = run.says("output of service `app` under the faults").says("whole logs: report.logs");
    let report = sandbox.report();
    assert_eq!(lines_of(&report["output"], "app"), &json!(TRACEBACK));
    assert_eq!(lines_of(&report["output"], "suite"), &json!(["FAILED test_checkout ***"]));

    sandbox.squall(&["report", report["runId"].as_str().unwrap(), "--out", "again.json"]);
    assert_eq!(sandbox.json("again.json")["output"], report["output"]);

    let files = ["report.html", "junit.xml", "summary.md"].map(|name| sandbox.read(name));
    let logs = ["service-app", "probe-suite"].map(|name| sandbox.read(&format!("report.logs/{name}.log")));
    for text in files.iter().chain([&run.stdout, &logs.concat()]) {
        assert!(text.contains("FAILED test_checkout ***") && text.contains(TRACEBACK[1]), "{text}");
        assert!(!text.contains('\x1b') && !SECRETS.iter().any(|secret| text.contains(secret)), "{text}");
    }
    assert!(!files[0].contains("Traceback <b>") && files[1].contains("Traceback &lt;b&gt;"));
    assert!(files[2].contains("\n\n    Traceback <b> @team\n"));
    assert!(logs[0].contains("\nstarted up\n"));
    assert_eq!(
        [mode(&sandbox, "report.logs"), mode(&sandbox, "report.logs/service-app.log")],
        [0o700, 0o600]
    );
    for file in fs::read_dir(sandbox.path("home")).unwrap() {
        let stored =
            String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap_or_default()).into_owned();
        assert!(!SECRETS.iter().any(|secret| stored.contains(secret)));
    }
}

#[test]
fn a_run_that_held_prints_no_output_and_replaces_the_earlier_logs() {
    let sandbox = sandbox();
    sandbox.run(&failing(), &[]).exits(3);
    sandbox.run(&failing().replace("sh suite.sh", "echo fine"), &[]).exits(0).never_says("Traceback");
    assert!(sandbox.has("report.logs/service-app.log") && !sandbox.has("report.logs/probe-suite.log"));
    sandbox.run("not a scenario", &[]).exits(1);
    assert!(!sandbox.has("report.logs"));
}

#[test]
fn logs_are_written_neither_through_a_link_nor_over_other_files() {
    let sandbox = sandbox();
    sandbox.write("mine.logs/service-app.log", "mine");
    sandbox.write("elsewhere/service-app.log", "# Squall kept this output of another run");
    symlink("elsewhere", sandbox.path("report.logs")).unwrap();
    sandbox.run(&failing(), &["--out", "mine.json"]).exits(3).says("cannot write the logs to mine.logs");
    sandbox
        .run(&failing(), &["--untrusted", "--allow-commands"])
        .exits(3)
        .says("cannot write the logs to report.logs");
    assert_eq!(sandbox.read("mine.logs/service-app.log"), "mine");
    assert_eq!(sandbox.read("elsewhere/service-app.log"), "# Squall kept this output of another run");
}

#[test]
fn a_probe_that_hangs_shows_how_far_it_came_and_a_failed_gate_shows_why() {
    let sandbox = sandbox();
    sandbox.write("suite.sh", "printf 'test_checkout ...'; exec sleep 600");
    let hanging = failing().replace("timeout: 30s", "timeout: 2s, mode: on-chaos");
    sandbox.run(&hanging, &[]).exits(3).says("| test_checkout ...");

    let gated =
        failing() + "steadyState: [{type: cmd, command: 'printf \"no %s\" table; false', timeout: 30s}]";
    sandbox.run(&gated, &[]).exits(1).says("| no table").says("whole logs: report.logs");
}

#[test]
fn a_crash_is_shown_although_the_restarted_service_wrote_much_more() {
    let sandbox = sandbox();
    sandbox.write(
        "service.sh",
        "echo started up; [ -e crashed ] && seq 100 && exec sleep 600
         until [ -e broken ]; do sleep 0.02; done; touch crashed; echo \"panic $API_TOKEN\"; exit 7",
    );
    let yaml = failing().replace("name: app,", "name: app, restart: true,");
    sandbox.run(&yaml, &[]).exits(3).says("output of service `app` before it exited: | panic ***");
}

#[test]
fn a_finding_shows_what_was_written_in_its_own_trial() {
    let sandbox = sandbox();
    sandbox.write("quiet", "");
    sandbox.write("test.chaos.yaml", failing());
    sandbox
        .squall(&["explore", "test.chaos.yaml"])
        .exits(3)
        .says("| Traceback")
        .says("| FAILED test_checkout ***");
    assert_eq!(
        lines_of(&sandbox.json("reports/explore.json")["findings"][0]["output"], "app"),
        &json!(TRACEBACK)
    );
    assert!(sandbox.read("reports/explore.html").contains(TRACEBACK[1]));
    assert_eq!(sandbox.read("reports/explore.logs/service-app.log").matches("Traceback").count(), 2);
    let second = sandbox.json("reports/explore.json")["trials"][1]["runId"].clone();
    sandbox.squall(&["report", second.as_str().unwrap(), "--out", "second.json"]);
    assert_eq!(lines_of(&sandbox.json("second.json")["output"], "app"), &json!(TRACEBACK));

    sandbox
        .squall(&["find", "test.chaos.yaml", "--vary", "outage.duration=1s..2s"])
        .exits(3)
        .says("| Traceback");
    assert_eq!(lines_of(&sandbox.json("reports/find.json")["output"], "app"), &json!(TRACEBACK));
    assert!(sandbox.read("reports/find.html").contains(TRACEBACK[1]));
    assert_eq!(mode(&sandbox, "reports/find.logs/probe-suite.log"), 0o600);
}

#[test]
fn what_to_fix_has_the_lines_that_a_busy_log_pushed_out_of_the_excerpt() {
    let sandbox = sandbox();
    // The same line is written before and after the traceback, and often enough to fill the excerpt.
    let healthy = "seq -f 'GET /orders/%g 200' 30";
    let busy = SERVICE.replace("echo 'started up'", &format!("{healthy}; echo 'started up'"));
    sandbox.write("service.sh", busy.replace("  while [ -e", &format!("  {healthy}\n  while [ -e")));
    sandbox.write("quiet", "");
    sandbox.run(&failing(), &[]).exits(3).says("under fault `outage`");

    let report = sandbox.report();
    assert_eq!(report["suspects"], json!(["outage"]));
    let service = report["output"].as_array().unwrap().iter().find(|each| each["name"] == "app").unwrap();
    assert!(!service["lines"].to_string().contains("Traceback"), "{service}");
    assert_eq!(service["newLines"], json!(TRACEBACK.map(|line| json!({ "line": line, "times": 1 }))));
    let page = sandbox.read("report.html");
    let fixes = page.split("<section id=\"fixes\"").nth(1).unwrap().split("</section>").next().unwrap();
    assert!(fixes.contains(TRACEBACK[1]) && !fixes.contains("GET /orders"), "{fixes}");
    sandbox.squall(&["diagnose", "report.json"]).exits(0).says(TRACEBACK[0]).says(TRACEBACK[1]);
}
