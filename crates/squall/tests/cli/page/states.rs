//! The overview and the trend show only what happened.

use serde_json::json;

use super::{brief, get, run_unstalled, serve, wait_for_page};
use crate::support::{Reply, Sandbox, Server, Signal, Tab, Victim, proxied, scenario, signal};

/// The text of each figure in a run's row of the trend.
fn figures(tab: &Tab, id: &str) -> Vec<String> {
    let cells =
        format!("[...document.querySelectorAll('#trend-{id} .figure')].map((cell) => cell.innerText.trim())");
    serde_json::from_value(tab.evaluate(&cells)).unwrap()
}

fn newest_run(sandbox: &Sandbox) -> String {
    sandbox.statuses(&["--type", "run"])[0]["id"].as_str().unwrap().to_owned()
}

#[test]
#[ignore = "needs Chromium and Firefox"]
fn the_trend_gives_the_figures_that_were_judged() {
    let sandbox = Sandbox::new();
    let upstream = Server::healthy();
    let (_server, address) = serve(&sandbox, &[]);
    let often = format!(
        "  - {{name: often, url: 'http://{}/', interval: 10ms}}\nhypotheses: [p95 < 700ms]",
        upstream.address
    );
    let rare = proxied(&upstream.address, "http.latency", "delay: 800ms", &often)
        .replace("interval: 25ms", "interval: 450ms")
        .replace("recover: 500ms", "recover: 0s");
    run_unstalled(&sandbox, &rare, &[]).exits(3);
    let (slow, judged) = (newest_run(&sandbox), sandbox.report()["hypotheses"][0]["observed"].clone());

    let broken = sandbox.path("broken");
    let lasting = Server::new(move |_| Reply::Status(if broken.exists() { 500 } else { 200 }, String::new()));
    let yaml = scenario(&format!(
        "faults: [{{name: lasting, kind: exec, duration: 500ms, params: {{inject: touch broken, undo: 'true'}}}}]\n\
         probes: [{{name: api, url: 'http://{}/', interval: 25ms}}]\nhypotheses: [error_rate < 5%]",
        lasting.address
    ));
    run_unstalled(&sandbox, &yaml, &[]).exits(3);
    let never_recovered = newest_run(&sandbox);

    for tab in Tab::in_each_browser() {
        tab.open(&format!("http://{address}/scenario?name=test"));
        let row = figures(&tab, &slow);
        assert_eq!([&row[0], &row[2]], [&format!("{} api", judged.as_str().unwrap()), "–"]);
        assert_eq!(figures(&tab, &never_recovered)[2], "not recovered api");
        tab.call(json!(["phone"]));
        tab.assert_sound();
    }
}

#[test]
#[ignore = "needs Chromium and Firefox"]
fn the_overview_lists_a_fault_only_while_it_is_in_place_or_left_behind() {
    let tabs = Tab::in_each_browser();
    let sandbox = Sandbox::new();
    let upstream = Server::healthy();
    let (_server, address) = serve(&sandbox, &[]);
    let show = |path: &str| tabs.iter().for_each(|tab| drop(tab.open(&format!("http://{address}{path}"))));
    let wait_for = |selector: &str, text: &str| tabs.iter().for_each(|tab| tab.wait_for_text(selector, text));
    let never = |selector: &str, text: &str| {
        tabs.iter().for_each(|tab| assert!(!tab.text(selector).contains(text), "{}", tab.text(selector)));
    };
    let faults = |faults: &str| {
        let probes =
            format!("probes: [{{url: 'http://{}/'}}]\nhypotheses: [error_rate < 50%]", upstream.address);
        scenario(&format!("{probes}\nfaults:\n{faults}")).replace("recover: 500ms", "recover: 20m")
    };
    let fault = |name: &str, times: &str, undo: &str| {
        format!(
            "- {{name: {name}, kind: exec, {times}, params: {{inject: 'true {name}', undo: '{undo}'}}}}\n"
        )
    };

    // One run stays in its baseline, and one in its recovery.
    let short = faults(&fault("brief", "duration: 200ms", "true"));
    for (yaml, notice) in
        [(short.replace("baseline: 500ms", "baseline: 20m"), "baseline"), (short, "recover")]
    {
        let mut run = sandbox.start_run(&yaml, &["--yes"]);
        run.wait_for_notice(&format!(" {notice}"));
        let id = newest_run(&sandbox);
        crate::support::wait_until("the phase is on record", || {
            let query =
                "SELECT count(*) FROM events JOIN runs ON key = run WHERE id = ? AND event ->> '$.phase' = ?";
            let phase = notice.replace("baseline", "steady");
            sandbox.journal().query_row(query, [&id, &phase], |row| row.get::<_, i64>(0)).unwrap() > 0
        });
        show("/");
        wait_for(&format!("#entry-{id}"), "running");
        tabs.iter().for_each(|tab| assert!(tab.text("#active").contains("No fault is in place")));
        signal(run.process.pid(), Signal::INT);
        run.finish().exits(130);
        wait_for(&format!("#entry-{id}"), "? inconclusive");
        wait_for(&format!("#entry-{id}"), "interrupted");
        show(&format!("/runs/{id}"));
        wait_for(".verdict .word", "Inconclusive");
    }

    let stubborn = fault("stubborn", "duration: 3h", "test -e allowed");
    let run = sandbox
        .start_run(&faults(&(stubborn + &fault("later", "start: 4h, duration: 1h", "true"))), &["--yes"]);
    show("/");
    wait_for("#active", "stubborn (exec)");
    tabs.iter()
        .for_each(|tab| tab.wait_for("/ends in [23]h/.test(document.querySelector('#active').innerText)"));
    never("#active", "later");
    signal(run.process.pid(), Signal::INT);
    run.finish().exits(5);
    wait_for("#active", "run squall recover");
    let page = format!("/runs/{}", newest_run(&sandbox));
    show(&page);
    wait_for("main", "Left behind");
    sandbox.write("allowed", "");
    sandbox.squall(&["recover"]).exits(0);
    wait_for_page(&address, &page, "undone later");
    show(&page);
    wait_for("main", "undone later");
    never("main", "Left behind");
    show("/");
    wait_for("#active", "No fault is in place");

    let victim = Victim::new();
    let by_hand = sandbox.create(&["process", "pause", "--pid", &victim.pid, "--timeout", "1h"]);
    wait_for("#active", &victim.pid);
    never("#active", "{");
    sandbox.squall(&["destroy", &by_hand]).exits(0);
    tabs.iter().for_each(Tab::assert_sound);
}

#[test]
fn a_fault_is_listed_although_its_events_cannot_be_stored() {
    let sandbox = Sandbox::new();
    let (_server, address) = serve(&sandbox, &[]);
    let full = "CREATE TRIGGER full BEFORE INSERT ON events BEGIN SELECT raise(ABORT, 'no room'); END";
    sandbox.journal().execute_batch(full).unwrap();
    let (victim, upstream) = (Victim::new(), Server::healthy());
    let probes = format!("probes: [{{url: 'http://{}/'}}]\nhypotheses: [error_rate < 50%]", upstream.address);
    let fault = format!(
        "faults: [{{name: frozen, kind: process.pause, duration: 1h, params: {{pid: {}}}}}]",
        victim.pid
    );
    let run =
        sandbox.start_run(&scenario(&format!("{probes}\n{fault}")), &["--yes", "--allow-pid", &victim.pid]);
    let page = wait_for_page(&address, "/", &format!("process {}", victim.pid));
    assert!(page.contains("ends in") && !page.contains("No fault is in place"), "{page}");
    signal(run.process.pid(), Signal::INT);
    run.finish();
    wait_for_page(&address, "/", "No fault is in place");
}

#[test]
fn a_run_without_events_or_leases_is_listed_with_unknown_faults() {
    let (sandbox, upstream) = (Sandbox::new(), Server::healthy());
    let (_server, address) = serve(&sandbox, &[]);
    let full = "CREATE TRIGGER full BEFORE INSERT ON events BEGIN SELECT raise(ABORT, 'no room'); END";
    sandbox.journal().execute_batch(full).unwrap();
    let run = sandbox.start_run(&brief(&upstream).replace("duration: 1s", "duration: 1h"), &["--yes"]);
    assert!(!wait_for_page(&address, "/", "Faults unknown").contains("No fault is in place"));
    signal(run.process.pid(), Signal::INT);
    run.finish();
    wait_for_page(&address, "/", "No fault is in place");
}

#[test]
fn a_fault_with_a_duration_does_not_wait_for_the_command() {
    let sandbox = Sandbox::new();
    let (_server, address) = serve(&sandbox, &[]);
    let fault = "faults: [{name: hook, kind: exec, duration: 1h, params: {inject: 'true', undo: 'true'}}]";
    let run = sandbox.start_run(&scenario(fault), &["--yes", "--", "sleep", "600"]);
    assert!(wait_for_page(&address, "/", ", or with its command").contains("ends in"));
    signal(run.process.pid(), Signal::INT);
    run.finish().exits(130);
}

#[test]
fn the_trend_takes_from_the_journal_the_recovery_that_an_older_recording_lacks() {
    let sandbox = Sandbox::new();
    let upstream = Server::healthy();
    sandbox.run(&brief(&upstream), &["--stream-file", "whole.ndjson"]).exits(0);
    let recording = std::fs::read_to_string(sandbox.path("whole.ndjson")).unwrap();
    assert!(recording.contains("worstRecovery"));
    sandbox.write(
        &format!("older/{}.ndjson", newest_run(&sandbox)),
        recording.replace("worstRecovery", "unknown"),
    );
    let (_server, address) = serve(&sandbox, &["--dir", "older"]);
    assert!(get(&address, "/v1/runs").json()[0]["events"].is_number(), "the recording is the source");
    let page = get(&address, "/scenario?name=test").text();
    assert_eq!(page.matches("class=\"amount\"").count(), 3, "{page}");
}
