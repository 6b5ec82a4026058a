//! A run's page is its report, wherever its events come from.

use super::{get, serve};
use crate::support::{Sandbox, Server, proxied, repository};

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
