//! Watching a run through the flags of `run`.

use super::{brief, get, serve};
use crate::support::{Sandbox, Server, Signal, free_address, signal};

#[test]
fn a_run_can_be_pulled_while_it_runs_and_for_a_while_after() {
    let (sandbox, upstream, address) = (Sandbox::new(), Server::healthy(), free_address());
    let flags = ["--stream-pull", &address, "--stream-pull-linger", "10m", "--stream-file", "run.ndjson"];
    let mut run = sandbox.start_run(&brief(&upstream), &flags);
    run.wait_for_notice("events: http://");
    crate::support::wait_until("the run has started", || get(&address, "/v1/runs").json()[0].is_object());
    let pulled: String = get(&address, "/v1/events").events().map(|event| format!("{event}\n")).collect();
    run.wait_for_notice("serving the events for 10m more");
    assert_eq!(pulled, sandbox.read("run.ndjson"));
    assert_eq!(get(&address, "/v1/events").events().last().unwrap()["type"], "run.finished");
    signal(run.process.pid(), Signal::INT);
    run.finish().exits(0);
}

#[test]
fn a_busy_port_only_warns_and_an_open_one_is_refused() {
    let (sandbox, upstream) = (Sandbox::new(), Server::healthy());
    sandbox.run(&brief(&upstream), &["--stream-pull", "192.0.2.1:7070"]).exits(2).says("needs a token");
    assert!(upstream.requests().is_empty());
    sandbox
        .run(&brief(&upstream), &["--stream-pull", &upstream.address])
        .exits(0)
        .says("warning: stream: cannot listen");
}

#[test]
fn live_shows_its_own_page() {
    let (sandbox, upstream) = (Sandbox::new().with_env("CI", ""), Server::healthy());
    let mut run = sandbox
        .start_run(&brief(&upstream).replace("duration: 1s", "duration: 50s"), &["--live", "--no-open"]);
    run.wait_for_notice("live view: ");
    let notices = sandbox.read(".err-0");
    let url = notices.split("live view: http://").nth(1).unwrap().lines().next().unwrap();
    let (address, path) = url.split_at(url.find('/').unwrap());
    super::wait_for_page(address, path, "in place");
    let frames = super::request(address, &format!("GET {path}"), "Accept: text/event-stream\r\n", b"");
    signal(run.process.pid(), Signal::INT);
    let frames = frames.text();
    assert!(frames.split("event: final").nth(1).unwrap().contains("Inconclusive"), "{frames}");
    run.finish().exits(130);
}

#[test]
fn live_url_sends_the_run_elsewhere_unless_that_is_turned_off() {
    let (elsewhere, upstream) = (Sandbox::new(), Server::healthy());
    let (_server, address) = serve(&elsewhere, &[]);
    let url = format!("http://{address}/");
    let here = || Sandbox::new().with_env("CI", "false").with_env("SQUALL_OPEN", "off");
    let sandboxes = [
        (here(), vec!["--live-url", &url, "--no-live"]),
        (here().with_env("SQUALL_LIVE", "off"), vec!["--live-url", &url]),
        (here().with_env("CI", "true"), vec!["--live", "--live-url", &url]),
        (here().with_env("SQUALL_LIVE_URL", &url), vec!["--stream-file", "auto"]),
    ];
    let runs: Vec<_> =
        sandboxes.iter().map(|(sandbox, flags)| sandbox.start_run(&brief(&upstream), flags)).collect();
    runs.into_iter().for_each(|run| drop(run.finish().exits(0).never_says("live view: ")));
    assert_eq!(get(&address, "/v1/runs").text(), "[]");

    let sandbox = here().with_env("SQUALL_LIVE_URL", &url);
    let run = sandbox.run(&brief(&upstream), &[]).exits(0);
    let path = format!("/runs/{}", sandbox.report()["runId"].as_str().unwrap());
    run.says(&format!("live view: http://{address}{path}"));
    let page = get(&address, &path).text();
    assert!(page.contains("Held") && page.contains("points over time"), "{page}");
}
