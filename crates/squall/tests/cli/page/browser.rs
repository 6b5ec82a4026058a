//! The page in a real browser.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use super::{HOSTILE, serve, start_server};
use crate::support::{Reply, Sandbox, Server, Tab, proxied};

#[test]
#[ignore = "needs Chromium and Firefox"]
fn the_page_draws_a_run_through_a_lost_connection_to_its_verdict() {
    let tabs = Tab::in_each_browser();
    let is_broken = Arc::new(AtomicBool::new(false));
    let switch = is_broken.clone();
    let upstream = Server::new(move |_| {
        Reply::Status(if switch.load(Ordering::SeqCst) { 500 } else { 200 }, String::new())
    });
    let with_token = || Sandbox::new().with_env("SQUALL_STREAM_TOKEN", "sesame").with_env("CI", "");
    let elsewhere = with_token();
    let sandbox = with_token();
    let (server, address) = serve(&elsewhere, &[]);

    // It lasts until the test breaks the upstream.
    let yaml = proxied(
        &upstream.address,
        "http.latency",
        "delay: 30ms",
        "hypotheses: [p50 < 5s]\nabort: [error_rate > 10%]",
    );
    let yaml =
        ["test", "fault", "api"].iter().fold(yaml.replace("duration: 1s", "duration: 10m"), |yaml, name| {
            yaml.replace(&format!("name: {name}"), &format!("name: \"{HOSTILE}\""))
        });
    let run = sandbox.start_run(
        &yaml,
        &["--yes", "--no-open", "--run-id", "watched", "--live-url", &format!("http://{address}")],
    );
    for tab in &tabs {
        tab.call(json!(["logIn", "sesame"]));
        tab.call(json!(["phone"]));
        tab.open(&format!("http://{address}/runs/watched"));
        tab.evaluate("window.neverReloaded = true");
    }
    wait_for_more_points(&tabs);
    tabs.iter().for_each(|tab| assert!(tab.text("main").contains(HOSTILE)));
    drop(server);
    tabs.iter().for_each(|tab| tab.wait_for("!document.querySelector('#offline').hidden"));
    let _server = start_server(&elsewhere, &["serve", "--listen", &address]);
    tabs.iter().for_each(|tab| tab.wait_for("document.querySelector('#offline').hidden"));
    wait_for_more_points(&tabs);
    is_broken.store(true, Ordering::SeqCst);
    run.finish().exits(3);

    for tab in &tabs {
        tab.wait_for_text(".verdict .word", "Violated");
        assert_eq!(tab.text(".scenario"), HOSTILE);
        assert_eq!(tab.evaluate("document.title"), format!("Violated: {HOSTILE} · Squall"));
        assert_eq!(tab.evaluate("document.querySelectorAll('main img, main script').length"), 0);
        assert_eq!(tab.evaluate("window.neverReloaded"), true);
        tab.assert_sound();
        for url in tab.call(json!(["requests"])).as_array().unwrap() {
            let url = url.as_str().unwrap();
            assert!(url.starts_with(&format!("http://{address}/")) || url.starts_with("data:"), "{url}");
        }
    }
}

/// Waits until the line of the first chart has two more segments in each tab.
fn wait_for_more_points(tabs: &[Tab; 2]) {
    let segments = "document.querySelector('path.latency')?.getAttribute('d').split('L').length ?? 0";
    for (tab, before) in tabs.iter().zip(tabs.each_ref().map(|tab| tab.evaluate(segments))) {
        tab.wait_for(&format!("({segments}) >= {before} + 2"));
    }
}
