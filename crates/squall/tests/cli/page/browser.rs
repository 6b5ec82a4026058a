//! The page in a real browser.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use super::{HOSTILE, serve, start_server};
use crate::support::{Reply, Sandbox, Server, proxied, repository};

#[test]
#[ignore = "needs Chromium, and playwright-core in target/clients/web"]
fn the_page_draws_a_run_through_a_lost_connection_to_its_verdict() {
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
    let mut node = sandbox.command("node");
    node.env("NODE_PATH", repository().join("target/clients/web/node_modules"));
    node.arg(repository().join("crates/squall/tests/cli/page/follow.cjs"));
    let mut browser = sandbox.start_command(node.args([&format!("http://{address}/runs/watched"), "sesame"]));

    browser.wait_for_notice("drawing");
    drop(server);
    browser.wait_for_notice("offline");
    let _server = start_server(&elsewhere, &["serve", "--listen", &address]);
    browser.wait_for_notice("resumed");
    is_broken.store(true, Ordering::SeqCst);
    run.finish().exits(3);

    let seen = browser.finish().exits(0).json();
    assert_eq!(seen["word"].as_str().unwrap().to_lowercase(), sandbox.report()["verdict"]);
    assert!(seen["strokes"].as_str().unwrap().contains('L'), "{seen}");
    assert!(seen["running"].as_str().unwrap().contains(HOSTILE), "{seen}");
    let expected = json!({
        "name": HOSTILE, "title": "Run watched · Squall", "injected": 0, "neverReloaded": true, "overflows": false, "elsewhere": [],
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&seen[key], value, "{key}");
    }
}
