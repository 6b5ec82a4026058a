//! Watching a run through the flags of `run`.

use super::{brief, get, serve};
use crate::support::{Sandbox, Server, Signal, free_address, signal, transcript};

#[test]
fn a_run_can_be_pulled_while_it_runs_and_for_a_while_after() {
    let sandbox = Sandbox::new();
    let upstream = Server::healthy();
    let address = free_address();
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
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let upstream = Server::healthy();
    sandbox.run(&brief(&upstream), &["--stream-pull", "192.0.2.1:7070"]).exits(2).record(&transcript);
    assert!(upstream.requests().is_empty());
    sandbox
        .run(&brief(&upstream), &["--stream-pull", &upstream.address])
        .exits(0)
        .says("warning: stream: cannot listen");
}

#[test]
fn live_shows_its_own_page() {
    let sandbox = Sandbox::new().with_env("CI", "");
    let upstream = Server::healthy();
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
    let elsewhere = Sandbox::new();
    let upstream = Server::healthy();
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
    assert!(page.contains("Held") && page.contains("class=\"latency\""), "{page}");
    let again = sandbox.run(&brief(&upstream), &["--run-id", &path["/runs/".len()..]]);
    again.exits(0).says("it has another run with this id");
}

#[test]
fn an_untrusted_caller_gets_neither_the_token_nor_other_peoples_files() {
    let upstream = Server::healthy();
    let owners = Server::healthy();
    let callers = Server::healthy();
    let sandbox = Sandbox::new()
        .with_env("SQUALL_STREAM_TOKEN", "sesame")
        .with_env("SQUALL_LIVE_URL", &format!("http://{}", owners.address))
        .with_env("CI", "");
    let push = format!("http://{}/", callers.address);
    sandbox.run(&brief(&upstream), &["--untrusted", "--live", "--stream-push", &push]).exits(0);
    assert!(owners.requests()[0].head.contains("bearer sesame"));
    assert!(!callers.requests()[0].head.contains("sesame"));

    for (command, file) in [
        ("report last --junit", "mine.xml"),
        ("report last --markdown", "mine.md"),
        ("stream from-report report.json --out", "mine.ndjson"),
        ("run test.chaos.yaml --stream-file", "mine.ndjson"),
    ] {
        sandbox.write(file, "mine");
        sandbox.squall(&command.split(' ').chain([file, "--untrusted"]).collect::<Vec<_>>()).exits(2);
        assert_eq!(sandbox.read(file), "mine");
    }
    sandbox.run(&brief(&upstream), &["--junit", "same", "--stream-file", "same"]).exits(2);
}

#[test]
fn a_credential_in_a_command_is_in_no_record_and_on_no_page() {
    let sandbox = Sandbox::new();
    let command = "PGPASSWORD=HUSH1 true --password HUSH2 redis://:HUSH3@h postgres://u:HU/HUSH4@h \
                   -H X-Api-Key:HUSH5 -H 'Authorization: Token HUSH6' -H 'Cookie: a=HUSH7; b=HUSH8'";
    let yaml = crate::support::scenario(&format!(
        "faults: [{{name: x, kind: exec, duration: 1s, params: {{inject: {command:?}, undo: {command:?}}}}}]\n\
         probes: [{{name: p, type: cmd, command: {command:?}}}]\nhypotheses: [error_rate < 5%]"
    ));
    sandbox
        .run(&yaml, &["--stream-file", "run.ndjson", "--stream-scenario", "--label", "token=HUSH9"])
        .exits(0);
    let (_server, address) = serve(&sandbox, &[]);
    let page = get(&address, &format!("/runs/{}", sandbox.report()["runId"].as_str().unwrap())).text();
    let status = sandbox.squall(&["status", "--output", "json"]).stdout;
    for text in ["report.json", "report.html", "run.ndjson"]
        .map(|file| sandbox.read(file))
        .into_iter()
        .chain([page, status])
    {
        assert!(text.contains("PGPASSWORD=***") && !text.contains("HUSH"), "{text}");
    }
}
