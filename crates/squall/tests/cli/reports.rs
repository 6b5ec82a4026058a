//! Where reports go, for one scenario and for several.

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::support::{Sandbox, Server, proxied, transcript};

fn named(name: &str, server: &Server, hypothesis: &str) -> String {
    let yaml =
        proxied(&server.address, "http.latency", "delay: 1ms", &format!("hypotheses: ['{hypothesis}']"));
    yaml.replace("name: test", &format!("name: '{name}'")).replace("duration: 1s", "duration: 300ms")
}

#[test]
fn json_output_is_the_report_alone_and_the_run_is_audited() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let run = sandbox.run(&named("one", &server, "error_rate < 5%"), &["--output", "json"]).exits(0);
    assert_eq!(run.json(), sandbox.report());
    assert!(!run.stderr.contains('\x1b'), "plain lines off a terminal");

    let audit = sandbox.json("home/audit.log");
    assert_eq!(
        (&audit["command"], &audit["file"], &audit["passed"]),
        (&"run".into(), &"test.chaos.yaml".into(), &true.into())
    );
    assert_eq!(audit["runId"], sandbox.report()["runId"]);
    let mode = |name| sandbox.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("home"), mode("home/audit.log")), (0o700, 0o600));
}

#[test]
fn several_scenarios_each_get_reports_and_the_worst_exit_wins() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    sandbox.write(
        "all/a.chaos.yaml",
        format!(
            "{}---\n{}",
            named("../up", &server, "error_rate > 5%"),
            named("same", &server, "error_rate < 5%")
        ),
    );
    sandbox.write(
        "all/b.chaos.yaml",
        named("same", &server, "error_rate < 5%").replace("delay: 1ms", "delay: 1ms, percent: 0"),
    );
    sandbox.write("all/compose.yaml", "not: a scenario");
    let run = sandbox.squall(&["run", "all", "--junit", "junit.xml", "--output", "json"]).exits(3);

    let verdicts: Vec<Value> = ["up", "same", "same-2"]
        .map(|name| sandbox.json(&format!("reports/{name}.json"))["verdict"].clone())
        .into();
    assert_eq!(verdicts, ["violated", "held", "inconclusive"]);
    assert!(sandbox.has("reports/same-2.html") && run.json().as_array().unwrap().len() == 3);
    let junit = sandbox.read("junit.xml");
    let junit = roxmltree::Document::parse(&junit).unwrap();
    let count = |tag| junit.descendants().filter(|node| node.has_tag_name(tag)).count();
    assert_eq!((count("testsuite"), count("failure"), count("error")), (3, 1, 1));
    assert_eq!(sandbox.read("home/audit.log").lines().count(), 3);
}

#[test]
fn one_bad_scenario_stops_all_before_any_starts() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    sandbox.write("a.yaml", named("a", &server, "p95 < 1s"));
    sandbox.write("b.yaml", named("b", &server, "p95 < 1"));
    sandbox.squall(&["run", "a.yaml", "b.yaml"]).exits(1).record(&transcript);
    sandbox.squall(&["run", "a.yaml", "a.yaml", "--out", "x.json"]).exits(2).record(&transcript);
    assert!(server.requests().is_empty());
}

#[test]
fn a_report_that_could_not_be_written_is_found_before_any_fault() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = named("one", &server, "p95 < 1s");
    sandbox.write("folder/file", "kept");
    for flag in ["--out", "--html", "--junit", "--markdown"] {
        for path in ["missing/report", "folder", "folder/file/report"] {
            sandbox.run(&yaml, &[flag, path]).exits(1).record(&transcript);
        }
        sandbox.run(&yaml, &[flag, "./test.chaos.yaml"]).exits(2).record(&transcript);
    }
    assert!(server.requests().is_empty() && !sandbox.has("report.json"));
}

#[test]
fn a_report_that_fails_to_be_written_after_the_run_is_an_error() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    sandbox
        .run(&named("one", &server, "error_rate < 5%"), &["--html", "/dev/full"])
        .exits(1)
        .says("no space left");
}
