//! A run's page in a real browser, while the run hangs, repeats, falls silent or dies.

use serde_json::json;

use super::{get, line, post, serve, start_server, started, wait_for_page};
use crate::support::{
    Sandbox, Server, Signal, Started, Tab, free_address, proxied, scenario, signal, wait_until,
};

const WORD: &str = ".verdict .word";
const ELAPSED: &str = "parseInt(document.querySelectorAll('.headline dd')[1].innerText)";

fn watched() -> Sandbox {
    Sandbox::new().with_env("CI", "").with_env("SQUALL_OPEN", "off")
}

/// Opens the page that the first command of the sandbox announces.
fn open_live_view(tabs: &[Tab], sandbox: &Sandbox, run: &mut Started) {
    run.wait_for_notice("live view: ");
    let notices = sandbox.read(".err-0");
    let url = notices.split("live view: ").nth(1).unwrap().lines().next().unwrap();
    tabs.iter().for_each(|tab| drop(tab.open(url)));
}

/// Gives the command that the page offers for stopping its run.
fn stop_as_told(tab: &Tab, sandbox: &Sandbox) {
    let command = tab.text("#stop code");
    sandbox.squall(&command.strip_prefix("squall ").unwrap().split(' ').collect::<Vec<_>>()).exits(0);
}

/// The highest label on the axis of the chart's panel with this name, or of its first panel.
fn highest_label(figure: usize, panel: &str) -> String {
    format!(
        "(() => {{
            const labels = [...document.querySelectorAll('figure')[{figure}].querySelectorAll('text.scale')]
                .map((label) => label.textContent);
            const own = labels.slice(labels.indexOf('{panel}') + 1);
            const value = (label) => parseFloat(label) * (/\\d[sk]$/.test(label) ? 1000 : 1);
            return Math.max(...own.filter((label) => /^\\d[^%]*$/.test(label)).map(value));
        }})()"
    )
}

#[test]
#[ignore = "needs Chromium and Firefox"]
fn a_hang_shows_as_it_lasts_and_a_hidden_tab_ends_at_the_verdict() {
    let tabs = Tab::in_each_browser();
    let (sandbox, upstream, listen) = (watched(), Server::healthy(), free_address());
    // No request ends while the test looks.
    let yaml = scenario(&format!(
        "proxies: [{{name: dep, listen: '{listen}', upstream: '{}'}}]\n\
         faults: [{{name: stuck, kind: http.timeout, duration: 10m, params: {{proxy: dep}}}}]\n\
         probes: [{{name: api, url: 'http://{listen}/', interval: 250ms, timeout: 5m}}]\n\
         load: {{rate: 4, timeout: 5m, requests: {{url: 'http://{listen}/'}}}}\n\
         hypotheses: [error_rate < 5%]",
        upstream.address
    ));
    let mut run = sandbox.start_run(&yaml, &["--live", "--run-id", "renamed", "--yes"]);
    open_live_view(&tabs, &sandbox, &mut run);
    for tab in &tabs {
        tab.wait_for("document.querySelectorAll('.waiting').length == 2");
        tab.evaluate(
            "window.chart = document.querySelectorAll('.chart')[1]; chart.tabIndex = 0; chart.focus()",
        );
        tab.evaluate("getSelection().selectAllChildren(document.querySelector('footer code'))");
    }
    let before = tabs[0].evaluate(ELAPSED);
    for tab in &tabs {
        tab.wait_for(&format!("{ELAPSED} >= {before} + 2"));
        tab.wait_for(
            "[...document.querySelectorAll('.waiting')].map((pill) => pill.innerText.match(/^(\\d+) requests \
             waiting, the oldest for (\\d+)s$/)).every(([, requests, age]) => requests >= 8 && age >= 2)",
        );
        assert!(tab.text(".reason").starts_with("Fault stuck is in place"), "{}", tab.text(".reason"));
        // A request or two may be answered between the start of inject and the fault's landing.
        tab.wait_for(
            r"/^(No figures for inject yet|In inject so far: \d requests?,)/.test(document.querySelector('.so-far').innerText)",
        );
        assert_eq!(tab.evaluate("document.title"), "Running: test · Squall");
        assert_eq!(tab.evaluate("getSelection().toString()"), "renamed");
        assert_eq!(tab.evaluate("document.activeElement == chart"), true);
        tab.call(json!(["phone"]));
        tab.assert_sound();
        tab.call(json!(["hide"]));
        tab.wait_for("document.hidden");
    }
    stop_as_told(&tabs[0], &sandbox);
    run.finish().exits(130);
    for tab in &tabs {
        tab.call(json!(["show"]));
        tab.wait_for_text(WORD, "Inconclusive");
        assert_eq!(tab.evaluate("document.title"), "Inconclusive: test · Squall");
        assert_eq!(tab.evaluate("document.querySelectorAll('figure path.latency').length"), 1);
        assert_eq!(tab.text("#stop"), "");
    }
}

#[test]
#[ignore = "needs Chromium and Firefox"]
fn the_tab_follows_repeated_runs_of_a_load_and_says_when_its_server_has_gone() {
    let tabs = Tab::in_each_browser();
    let (sandbox, upstream, listen) = (watched(), Server::healthy(), free_address());
    // Each run lasts until the test writes the file `go`.
    let yaml = scenario(&format!(
        "proxies: [{{name: dep, listen: '{listen}', upstream: '{}'}}]\n\
         faults: [{{name: half, kind: http.status-inject, params: {{proxy: dep, code: 503, percent: 50}}}}]\n\
         load: {{rate: 50, requests: {{url: 'http://{listen}/'}}}}\n\
         command: 'until rm go 2>/dev/null; do sleep 0.1; done'\n\
         hypotheses: [load.error_rate <= 100%]",
        upstream.address
    ));
    let mut run = sandbox.start_run(&yaml, &["--live", "--repeat", "3", "--yes"]);
    open_live_view(&tabs, &sandbox, &mut run);
    for tab in &tabs {
        tab.wait_for(r"/^In inject so far: \d{3,} requests, errors [3-6]\d/.test(document.querySelector('.so-far').innerText)");
        assert!(tab.text(".headline").contains("Load requests failed"));
        let highest_rate = tab.evaluate(&highest_label(0, "rps")).as_f64().unwrap();
        assert!((50.0..=100.0).contains(&highest_rate), "{highest_rate}");
    }
    for number in [2, 3] {
        sandbox.write("go", "");
        for tab in &tabs {
            tab.wait_for_text("#series", &format!("Run {number} of 3"));
            tab.wait_for_text("#faults", "in place");
            assert!(tab.evaluate("location.pathname").as_str().unwrap().ends_with(&tab.text("footer code")));
        }
    }
    signal(run.process.pid(), Signal::KILL);
    for tab in &tabs {
        tab.wait_for_text(WORD, "Not connected");
        let shown = tab.text("body");
        assert!(!shown.contains("Running") && !shown.contains("in place"), "{shown}");
        assert!(shown.contains(&format!("squall report {}", tab.text("footer code"))), "{shown}");
        assert_eq!(tab.evaluate("document.title"), "Not connected: test · Squall");
        for (link, number) in [("#previous", 2), ("#previous", 1), ("#next", 2)] {
            tab.call(json!(["click", link]));
            tab.wait_for_text("#series", &format!("Run {number} of 3"));
            assert!(tab.text(WORD).contains("Held"));
        }
        tab.assert_sound();
    }
    // This ends the command that the killed run had started.
    sandbox.write("go", "");
}

#[test]
#[ignore = "needs Chromium and Firefox"]
fn a_server_draws_each_probe_of_a_pushed_run_and_tells_a_quiet_run_from_a_dead_one() {
    let tabs = Tab::in_each_browser();
    let (elsewhere, upstream) = (Sandbox::new(), Server::healthy());
    let (_server, address) = serve(&elsewhere, &["--stale", "1s"]);
    let url = format!("http://{address}");
    let slowed = |rest: &str| {
        proxied(
            &upstream.address,
            "http.latency",
            "delay: 800ms",
            &format!("{rest}hypotheses: [p95 < 300ms]"),
        )
        .replace("duration: 1s", "duration: 10m")
    };
    let (quiet_home, busy_home) = (watched(), watched());
    let quiet = slowed("").replace("25ms", "2m");
    let quiet = quiet_home.start_run(&quiet, &["--live-url", &url, "--run-id", "quiet", "--yes"]);
    let frequent = format!("  - {{name: health, url: 'http://{}/', interval: 50ms}}\n", upstream.address);
    let busy = slowed(&frequent).replace("25ms", "1s");
    let busy = busy_home.start_run(&busy, &["--live-url", &url, "--run-id", "busy", "--yes"]);
    wait_for_page(&address, "/", "/runs/busy");
    wait_for_page(&address, "/", "/runs/quiet");

    let slow_probe_shows = format!("{} >= 800", highest_label(0, "first"));
    for tab in &tabs {
        tab.open(&format!("{url}/runs/busy"));
        tab.wait_for(&slow_probe_shows);
        assert_eq!(tab.evaluate("document.querySelectorAll('figure path.latency').length"), 2);
        assert_eq!(
            tab.evaluate("document.querySelector('#trend').href"),
            format!("{url}/scenario?name=test")
        );
    }
    let stop = tabs[0].text("#stop code");
    for tab in &tabs {
        tab.open(&url);
        tab.evaluate(
            "window.link = document.querySelector('td a[href=\"/runs/busy\"]'); link.focus();
             getSelection().selectAllChildren(link); window.selected = getSelection().toString();
             window.before = document.querySelector('main').innerText; 0",
        );
    }
    busy_home.squall(&stop.split(' ').skip(1).collect::<Vec<_>>()).exits(0);
    busy.finish().exits(130);
    for tab in &tabs {
        tab.wait_for("document.querySelector('main').innerText != before");
        assert_eq!(tab.evaluate("document.activeElement == link"), true);
        assert_eq!(tab.evaluate("selected != '' && getSelection().toString() == selected"), true);
        tab.open(&format!("{url}/runs/busy"));
        assert_eq!(tab.evaluate("document.title"), "Inconclusive: test · Squall");
        assert_eq!(tab.evaluate(&slow_probe_shows), true);
        tab.open(&format!("{url}/runs/quiet"));
    }

    let status = || get(&address, "/v1/runs?status=running").json().as_array().unwrap().len();
    for tab in &tabs {
        tab.wait_for(&format!("{ELAPSED} >= 8"));
        tab.wait_for_text(WORD, "Running");
    }
    assert_eq!(status(), 1);
    for (sent, word, running) in [(Signal::STOP, "No news", 0), (Signal::CONT, "Running", 1)] {
        signal(quiet.process.pid(), sent);
        for tab in &tabs {
            tab.wait_for_text(WORD, word);
            assert_eq!(tab.text("main").contains("in place"), running == 1);
            assert_eq!(tab.text(".reason").starts_with("No news since 2"), running == 0);
        }
        assert_eq!(status(), running);
    }
    tabs.iter().for_each(|tab| drop(tab.call(json!(["hide"]))));
    signal(quiet.process.pid(), Signal::KILL);
    tabs.iter().for_each(|tab| tab.wait_for("document.hidden && document.title == 'No news: test · Squall'"));
    assert_eq!(status(), 0);
}

#[test]
#[ignore = "needs Chromium and Firefox"]
fn a_patch_keeps_what_the_reader_has_done_and_a_lost_server_ends_all_claims() {
    let sandbox = Sandbox::new();
    let (mut server, address) = serve(&sandbox, &[]);
    let script = r##"import("/patch.js").then(({ adopt, patch }) => {
        const page = (rows, note) => `<form><input name="q"><select><option>a</option><option>b</option></select></form>
            <details><summary>${note}</summary></details>
            <ul>${rows.map((row) => `<li><a href="/${row}">${row}</a></li>`).join("\n")}</ul>`;
        const box = document.body.appendChild(document.createElement("div"));
        const one = (selector) => box.querySelector(selector);
        box.innerHTML = page(["x", "y", "z"], "run 41 ends in 9s");
        adopt(box);
        [one("input").value, one("select").value, one("details").open] = ["typed", "b", true];
        one("[href='/z']").focus();
        getSelection().setBaseAndExtent(one("summary").firstChild, 4, one("summary").firstChild, 6);
        const orders = [["w", "x", "y", "z"], ["z", "y"], ["v", "y", "z", "w"]].map((rows, step) => {
            const model = document.createElement("div");
            model.innerHTML = page(rows, `run 41 ends in ${step}s`);
            patch(box, model);
            return one("ul").textContent;
        });
        return [orders, one("summary").textContent, one("input").value, one("select").value, one("details").open,
            document.activeElement.textContent, getSelection().toString()];
    })"##;
    let upstream = Server::healthy();
    let yaml = proxied(&upstream.address, "http.latency", "delay: 20ms", "hypotheses: [p50 < 5s]");
    sandbox.write("long.yaml", yaml.replace("duration: 1s", "duration: 10m"));
    let search = sandbox.start(&["find", "long.yaml", "--vary", "fault.delay=20ms..200ms", "--yes"]);
    let series = json!({ "name": "repeated", "series": { "number": 1, "count": 2, "next": "second" } });
    post(&address, &line("first", 1, "run.started", series));
    let tabs = Tab::in_each_browser();
    let open = |path: &str| tabs.iter().for_each(|tab| drop(tab.open(&format!("http://{address}{path}"))));

    // The report of a run stays until the next run has begun.
    open("/runs/first");
    post(&address, &line("first", 2, "run.finished", json!({ "passed": true })));
    for tab in &tabs {
        wait_until("the next run is asked for again", || {
            assert!(!tab.text("main").contains("Not found"));
            tab.call(json!(["requests"])).to_string().matches("/runs/second").count() >= 2
        });
        assert!(tab.text(WORD).contains("Passed"));
    }
    post(&address, &started("second"));
    tabs.iter().for_each(|tab| tab.wait_for("location.pathname == '/runs/second'"));

    let overview = wait_for_page(&address, "/", "<details");
    open("/");
    let choices =
        "['#filter-verdict', '#filter-scenario', '#filter-from'].map((id) => document.querySelector(id))";
    for tab in &tabs {
        let orders = ["w\nx\ny\nz", "z\ny", "v\ny\nz\nw"];
        assert_eq!(tab.evaluate(script), json!([orders, "run 41 ends in 2s", "typed", "b", true, "z", "41"]));
        tab.evaluate(&format!(
            "{choices}.forEach((field, place) => field.value = ['violated', 'test', '2026-01-02'][place]);
             document.querySelector('main details').open = true"
        ));
    }
    post(&address, &line("third", 1, "run.started", json!({ "name": "another" })));
    for tab in &tabs {
        tab.wait_for_text("#scenarios", "another");
        let values = tab.evaluate(&format!("{choices}.map((field) => field.value)"));
        assert_eq!(values, json!(["violated", "test", "2026-01-02"]));
        assert_eq!(tab.evaluate("document.querySelector('main details').open"), true);
    }

    // The filter offers `running` as a choice, which claims nothing.
    let claims = "/running|in place|trying|●/i.test([
        document.querySelector('main').innerText.replace(document.querySelector('#filter')?.innerText, ''),
        ...[...document.querySelectorAll('main [title]')].map((element) => element.title)])";
    let search_page =
        format!("/searches/{}", overview.split("/searches/").nth(1).unwrap().split('"').next().unwrap());
    for paths in [["/", "/runs"], ["/scenario?name=test", &search_page]] {
        for (tab, path) in tabs.iter().zip(paths) {
            tab.open(&format!("http://{address}{path}"));
            tab.evaluate("document.querySelectorAll('details').forEach((list) => list.open = true)");
            tab.wait_for(claims);
        }
        drop(server);
        tabs.iter().for_each(|tab| tab.wait_for(&format!("!{claims}")));
        server = start_server(&sandbox, &["serve", "--listen", &address]);
    }
    signal(search.process.pid(), Signal::INT);
    search.finish().exits(130);
}
