//! `squall run --repeat`, and the Markdown summary of runs.

use serde_json::json;

use crate::support::{Sandbox, Server, Signal, scenario, signal, transcript};

/// A scenario that adds a line to the file `runs` each time it runs. `closing` is the command of an `EOT` probe.
fn counted(server: &Server, undo: &str, closing: &str) -> String {
    scenario(&format!(
        "faults: [{{name: f, kind: exec, duration: 100ms, params: {{inject: 'echo >> runs', undo: '{undo}'}}}}]\n\
         probes:\n  - {{name: api, url: 'http://{}/', interval: 50ms}}\n  \
         - {{name: last, type: cmd, mode: EOT, command: '{closing}'}}\nhypotheses: [error_rate < 50%]",
        server.address
    ))
    .replace("500ms", "200ms")
}

#[test]
fn a_verdict_that_changes_is_flagged_everywhere_and_the_worst_exit_wins() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = counted(&server, "true", "test $(wc -l < runs) -ne 2");
    let flags = ["--repeat", "3", "--seed", "7", "--junit", "junit.xml", "--markdown", "out.md"];
    sandbox.run(&yaml, &flags).exits(3).says("test 3 runs: 2 held, 1 violated FLAKY");
    for (run, seed, verdict) in [(1, 7, "held"), (2, 8, "violated"), (3, 9, "held")] {
        let report = sandbox.json(&format!("reports/test.run-{run}.json"));
        assert_eq!((&report["seed"], &report["verdict"]), (&seed.into(), &verdict.into()));
        assert!(sandbox.has(&format!("reports/test.run-{run}.html")));
    }
    let junit = sandbox.read("junit.xml");
    let junit = roxmltree::Document::parse(&junit).unwrap();
    let suites: Vec<_> =
        junit.root_element().children().filter_map(|suite| suite.attribute("name")).collect();
    assert_eq!(suites, ["test (run 1)", "test (run 2)", "test (run 3)", "test (flaky)"]);
    let page = sandbox.read("out.md");
    assert!(page.contains("**flaky**") && page.contains("### ❌ violated: test (run 2)"), "{page}");

    sandbox.write("runs", "");
    let json = sandbox.run(&yaml, &["--repeat", "2", "--output", "json"]).exits(3).json();
    let tally = json!({ "run": 2, "planned": 2, "held": 1, "violated": 1, "inconclusive": 0, "errors": 0, "flaky": true });
    assert_eq!(json[1]["repeat"], tally);
    assert_ne!(json[0]["seed"], json[1]["seed"]);
}

#[test]
fn scenarios_of_one_name_are_tallied_apart() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = format!("{}---\n{}", counted(&server, "true", "true"), counted(&server, "true", "false"));
    sandbox
        .run(&yaml, &["--repeat", "2"])
        .exits(3)
        .says("2 runs: 2 held test 2 runs: 2 violated")
        .never_says("FLAKY");
    assert_eq!(sandbox.json("reports/test-2.run-2.json")["verdict"], "violated");
}

#[test]
fn a_leftover_or_an_interrupt_stops_the_repeats() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let stuck = counted(&server, "test -e allowed", "true");
    sandbox.run(&stuck, &["--repeat", "3"]).exits(5).says("2 not finished");
    assert_eq!(sandbox.read("runs"), "\n");
    sandbox.write("allowed", "");
    sandbox.squall(&["recover"]).exits(0);

    let mut run =
        sandbox.start_run(&counted(&server, "true", "true"), &["--repeat", "500", "--markdown", "out.md"]);
    run.wait_for_notice("run 2 of 500");
    signal(run.process.pid(), Signal::TERM);
    run.finish().exits(130).says("not finished").never_says("FLAKY");
    assert!(sandbox.has("reports/test.run-1.json") && !sandbox.has("out.md"));
}

#[test]
fn bad_usage_is_refused_before_any_fault() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = counted(&server, "true", "true");
    sandbox.run(&yaml, &["--repeat", "0"]).exits(2);
    sandbox.run(&yaml, &["--repeat", "2", "--out", "one.json"]).exits(2).record(&transcript);
    sandbox.run(&yaml, &["--repeat", "2", "--markdown", "reports/test.run-2.json"]).exits(2);
    assert!(!sandbox.has("runs"));
}

#[test]
fn markdown_sums_up_one_run_several_or_a_recorded_one() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let held = counted(&server, "true", "true").replace("name: test", "name: '<i>*x*'");
    sandbox.run(&held, &["--markdown", "one.md"]).exits(0);
    let page = sandbox.read("one.md");
    assert!(
        page.starts_with("## ✅ held: &#60;i&#62;\\*x\\*\n") && page.contains("| f | exec | yes |"),
        "{page}"
    );
    sandbox.squall(&["report", "last", "--markdown=0"]).exits(0);
    assert_eq!(sandbox.read("0"), page);

    sandbox
        .run(&format!("{held}---\n{}", counted(&server, "true", "false")), &["--markdown", "all.md"])
        .exits(3);
    let page = sandbox.read("all.md");
    assert!(page.contains("1 of 2 runs held") && page.contains("closing probe <code>last</code>"), "{page}");
}
