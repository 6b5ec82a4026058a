//! A run's page is its report, wherever its events come from.

use super::{brief, get, post, request, run_unstalled, serve, wait_for_page};
use crate::support::{
    Sandbox, Server, Signal, free_address, proxied, repository, scenario, signal, wait_until,
};

/// The part of a report from its verdict to its footer.
fn report_in(page: &str) -> &str {
    &page[page.find("<header").unwrap()..page.rfind("</footer>").unwrap()]
}

#[test]
fn the_page_equals_the_saved_report_from_a_recording_the_journal_or_a_push() {
    let (here, elsewhere, upstream) = (Sandbox::new().with_env("CI", ""), Sandbox::new(), Server::healthy());
    let (_remote, remote) = serve(&elsewhere, &[]);
    let (_local, local) = serve(&here, &[]);
    let yaml = proxied(
        &upstream.address,
        "http.status-inject",
        "code: 503, percent: 50",
        "hypotheses: [error_rate < 5%]",
    );
    let url = format!("http://{remote}");
    here.run(&yaml, &["--live-url", &url, "--no-open", "--stream-file", "auto", "--run-id", "renamed"])
        .exits(3);
    let saved = here.read("report.html");
    assert!(saved.contains("Why samples failed") && saved.contains("class=\"latency\""));
    let own_id = here.report()["runId"].as_str().unwrap().to_owned();
    for (address, id) in [(&remote, "renamed"), (&local, "renamed"), (&local, &own_id)] {
        let page = get(address, &format!("/runs/{id}")).text();
        assert_eq!(report_in(&page), report_in(&saved), "{address} {id}");
        assert!(page.contains("<title>Violated: test · Squall") && page.contains("/scenario?name=test"));
        assert!(!page.contains("squall destroy"));
    }
}

#[test]
fn a_plain_stream_has_no_samples_and_its_page_still_shows_the_slow_probe() {
    let (here, elsewhere, upstream) = (Sandbox::new(), Sandbox::new(), Server::healthy());
    let rest = format!(
        "  - {{name: health, url: 'http://{0}/', interval: 20ms}}\n\
         load: {{rate: 10, requests: {{url: 'http://{0}/'}}}}\nhypotheses: [p95 < 300ms]",
        upstream.address
    );
    let yaml = proxied(&upstream.address, "http.latency", "delay: 800ms", &rest);
    let yaml = yaml.replace("25ms", "1s").replace("duration: 1s", "duration: 2s");
    run_unstalled(&here, &yaml, &["--stream-file", "runs/plain.ndjson", "--run-id", "plain"]).exits(3);
    let stream = here.read("runs/plain.ndjson");
    for private in ["probe.sample", "\"bucket\"", "\"host\""] {
        assert!(!stream.contains(private), "{private}");
    }

    let (_remote, remote) = serve(&elsewhere, &[]);
    let (unfinished, last) = stream.trim_end().rsplit_once('\n').unwrap();
    let report = here.report();
    let points = report["timeseries"].as_array().unwrap().iter();
    let slow = points.map(|point| &point["probes"][0]).filter(|own| own["probe"] == 0);
    assert!(slow.map(|own| own["p95Ms"].as_f64().unwrap()).any(|p95| p95 >= 800.0));
    for (part, word) in [(unfinished, "Running"), (last, "Violated")] {
        post(&remote, part);
        let page = get(&remote, "/runs/plain").text();
        assert!(page.contains(&format!("<title>{word}")) && !page.contains("All probes"), "{page}");
        let figure = |name: &str| {
            let figures = page.split("<figure").filter_map(|rest| rest.split("</figure>").next());
            figures.skip(1).find(|figure| figure.contains(&format!("<h3>{name}</h3>"))).unwrap()
        };
        assert!(figure("health").contains("p95") && figure("load").contains("<path"));
        assert!(figure("load").contains(" a second"), "{}", figure("load"));
        assert!(["api", "health"].iter().all(|probe| !figure(probe).contains("rate a second")), "{page}");
        let reaches_the_delay =
            [">800ms<", ">1s<", ">1.00s<"].iter().any(|label| figure("api").contains(label));
        assert!(reaches_the_delay, "{}", figure("api"));
    }
    let (_local, local) = serve(&here, &["--dir", "runs"]);
    assert_eq!(report_in(&get(&local, "/runs/plain").text()), report_in(&here.read("report.html")));
}

#[test]
fn a_client_that_began_with_the_journal_resumes_with_it_once_there_is_a_recording() {
    let (sandbox, upstream) = (Sandbox::new(), Server::healthy());
    sandbox.run(&brief(&upstream), &["--stream-file", "late.ndjson", "--stream-samples"]).exits(0);
    let (_server, address) = serve(&sandbox, &[]);
    let path = format!("/v1/runs/{}/events", sandbox.report()["runId"].as_str().unwrap());
    let whole = get(&address, &path).text();
    let (third, rest) = whole.splitn(3, "\n\n").last().unwrap().split_once("\n\n").unwrap();
    let id = third.lines().next().unwrap().strip_prefix("id: ").unwrap();
    assert_eq!(post(&address, &sandbox.read("late.ndjson")).status / 100, 2);
    assert!(get(&address, &path).text().contains("probe.sample") && !whole.contains("probe.sample"));
    assert_eq!(
        request(&address, &format!("GET {path}"), &format!("Last-Event-ID: {id}\r\n"), b"").text(),
        rest
    );
}

#[test]
fn the_page_has_the_journals_samples_and_says_when_the_phases_are_over() {
    let (sandbox, upstream) = (Sandbox::new(), Server::healthy());
    let (_server, address) = serve(&sandbox, &[]);
    let closing = "  - {name: last, type: cmd, mode: EOT, timeout: 5m, command: 'sleep 200'}\nhypotheses";
    let hanging = brief(&upstream).replace("hypotheses", closing);
    // No event follows its only sample.
    let quiet = scenario(&format!(
        "proxies: [{{name: dep, listen: '{}', upstream: '{1}'}}]\n\
         faults: [{{name: idle, kind: http.latency, duration: 10m, params: {{proxy: dep, delay: 1ms}}}}]\n\
         probes: [{{name: api, mode: on-chaos, url: 'http://{1}/', interval: 5m}}]\nhypotheses: [p50 < 5s]",
        free_address(),
        upstream.address
    ));
    for (yaml, shown) in [(hanging, "<dd>closing</dd>"), (quiet, "In inject so far: 1 sample")] {
        let run = sandbox.start_run(&yaml, &["--yes"]);
        let running = || get(&address, "/v1/runs?status=running").json()[0]["runId"].clone();
        wait_until("the run is listed", || running().is_string());
        let page = wait_for_page(&address, &format!("/runs/{}", running().as_str().unwrap()), shown);
        assert_eq!(page.contains("The phases are over"), !page.contains("Longest open request"), "{page}");
        signal(run.process.pid(), Signal::INT);
        run.finish().exits(130);
    }
}

#[test]
fn a_recording_of_the_release_shows_its_points_for_what_they_are() {
    let sandbox = Sandbox::new();
    let kept = repository().join("crates/squall/tests/fixtures/v1/recording.ndjson");
    let kept = std::fs::read_to_string(kept).unwrap();
    let (unfinished, _) = kept.trim_end().rsplit_once('\n').unwrap();
    sandbox.write("runs/whole.ndjson", &kept);
    sandbox.write("runs/open.ndjson", unfinished.replace("77491ab105eb1298", "open") + "\n");
    let (_server, address) = serve(&sandbox, &["--dir", "runs", "--stale", "1h"]);
    for (id, title) in [("77491ab105eb1298", "Violated: kept"), ("open", "Running: kept")] {
        let page = get(&address, &format!("/runs/{id}")).text();
        assert!(page.contains(title) && page.contains("pooled each second"), "{page}");
        assert!(!page.contains("Longest open request"));
    }
}
