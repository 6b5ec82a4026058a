//! `squall serve` as a history: searches with their trials, filters, and pages of older runs.

use serde_json::{Value, json};

use super::{HOSTILE, brief, get, line, post, serve, wait_for_page};
use crate::support::{Sandbox, Server, Signal, Started, Tab, proxied, repository, signal, wait_until};

fn start_find(sandbox: &Sandbox, yaml: &str, range: &str) -> Started {
    sandbox.write("find.yaml", yaml);
    sandbox.start(&[
        "find",
        "find.yaml",
        "--vary",
        &format!("fault.delay={range}"),
        "--precision",
        "90%",
        "--yes",
    ])
}

fn newest_search(sandbox: &Sandbox) -> String {
    sandbox.statuses(&["--type", "search"])[0]["id"].as_str().unwrap().to_owned()
}

fn number_of(sandbox: &Sandbox, rows: &str) -> usize {
    let query = format!("SELECT count(*) FROM {rows}");
    sandbox.journal().query_row(&query, [], |row| row.get::<_, u32>(0)).unwrap() as usize
}

/// Makes a run whose verdict does not matter. A stall may make it inconclusive.
fn run_once(sandbox: &Sandbox, yaml: &str) {
    let run = sandbox.run(yaml, &[]);
    assert!(matches!(run.code, Some(0 | 4)), "{}", run.stderr);
}

fn count(tab: &Tab, selector: &str) -> Value {
    tab.evaluate(&format!("document.querySelectorAll({}).length", json!(selector)))
}

/// A run that another tool has pushed, which began on this day of March.
fn pushed(id: &str, name: &str, day: usize, passed: bool) -> String {
    let events = line(id, 1, "run.started", json!({ "name": name, "faults": [], "hypotheses": [] }))
        + &line(id, 2, "run.finished", json!({ "name": name, "passed": passed }));
    events.replace("2026-01-01T00", &format!("2026-03-{day:02}T12"))
}

/// The ids of the entries on a page, and the link to the next page.
fn listed(address: &str, path: &str) -> (Vec<String>, Option<String>) {
    let page = get(address, path).text();
    let after = |marker| page.split(marker).skip(1).map(|rest| rest.split('"').next().unwrap().to_owned());
    let older = after("rel=\"next\" href=\"").next().map(|link| link.replace("&amp;", "&"));
    (after("id=\"entry-").collect(), older)
}

#[test]
#[ignore = "needs Chromium and Firefox"]
fn a_search_is_one_entry_with_its_trials_its_report_and_its_breaking_point() {
    let sandbox = Sandbox::new();
    let upstream = Server::healthy();
    let (_server, address) = serve(&sandbox, &[]);
    let yaml = proxied(&upstream.address, "http.latency", "delay: 1ms", "hypotheses: [p50 < 400ms]")
        .replace("name: test", &format!("name: \"{HOSTILE}\""))
        .replace("500ms", "200ms");
    let short = yaml.replace("duration: 1s", "duration: 300ms");
    run_once(&sandbox, &short);
    start_find(&sandbox, &short, "1ms..2ms").finish().exits(0);
    start_find(&sandbox, &yaml, "100ms..900ms").finish().exits(0);
    let (id, result) = (newest_search(&sandbox), sandbox.json("reports/find.json"));
    let trials = result["trials"].as_array().unwrap();
    let first = get(&address, "/v1/runs").json();
    let first = first.as_array().unwrap().iter().find(|run| run["runId"] == trials[0]["runId"]).unwrap();
    assert_eq!((&first["search"], &first["tried"]), (&json!(id), &json!("fault.delay=100ms")));
    // A trial that stalled is repeated, so there may be more runs than trials.
    let runs = number_of(&sandbox, &format!("trials JOIN runs ON key = search WHERE id = '{id}'"));

    for tab in Tab::in_each_browser() {
        tab.call(json!(["phone"]));
        tab.open(&format!("http://{address}/"));
        assert_eq!([count(&tab, ".runs tbody tr"), count(&tab, ".verdicts a")], [3, 1]);
        let row = format!("#entry-{id}");
        tab.call(json!(["click", format!("{row} summary")]));
        let text = tab.text(&row).to_lowercase();
        assert!(text.contains(result["summary"].as_str().unwrap()), "{text}");
        for trial in trials {
            let row = tab.text(&format!("#trial-{}", trial["runId"].as_str().unwrap()));
            let [value, verdict] = ["value", "verdict"].map(|key| trial[key].as_str().unwrap());
            assert!(row.contains(&format!("fault.delay={value} {verdict}")), "{row}");
        }
        tab.assert_sound();

        tab.call(json!(["click", "#scenarios h3 a"]));
        tab.wait_for_text("h1", HOSTILE);
        let marks = [".trend tbody tr", ".chart .range", ".chart .ring.good"].map(|mark| count(&tab, mark));
        assert_eq!(marks, [1, 1, 1]);
        assert!(tab.text(".legend").contains("no boundary: the whole range holds"));
        tab.assert_sound();

        tab.call(json!(["click", format!("{row} a")]));
        tab.wait_for_text(".headline", result["breaksAt"].as_str().unwrap());
        assert_eq!(count(&tab, "#trials a"), trials.len());
        assert_eq!(count(&tab, "a[href^='/runs/']"), runs);
        assert_ne!(count(&tab, "#curve circle"), 0);
        assert_eq!(count(&tab, "main img, main script"), 0);
        tab.assert_sound();
    }
}

#[test]
fn a_search_shows_as_running_and_then_as_interrupted_or_killed() {
    let sandbox = Sandbox::new();
    let upstream = Server::healthy();
    let (_server, address) = serve(&sandbox, &[]);
    let endless =
        proxied(&upstream.address, "http.latency", "delay: 1ms, jitter: 1ms", "hypotheses: [p50 < 9s]")
            .replace("duration: 1s", "duration: 10m");
    for (stop, word) in [(Signal::INT, "– interrupted"), (Signal::KILL, "– killed")] {
        let search = start_find(&sandbox, &endless, "1ms..2ms");
        wait_for_page(&address, "/", "trying fault.delay=1ms");
        let path = format!("/searches/{}", newest_search(&sandbox));
        assert!(get(&address, &path).text().contains("● running"));
        signal(search.process.pid(), stop);
        search.finish();
        wait_for_page(&address, &path, word);
        sandbox.squall(&["recover"]).exits(0);
        assert!(get(&address, &path).text().contains(word), "it is also known once its record has ended");
        assert!(!wait_for_page(&address, "/", word).contains("● running"));
    }
    assert_eq!(listed(&address, "/runs?verdict=none").0.len(), 2);
    assert!(!get(&address, "/scenario?name=test").text().contains("id=\"trend\""));
}

/// A search of the delay, beside a command whose run and whose undo the test controls.
fn with_a_command(upstream: &Server, inject: &str, undo: &str) -> String {
    let fault = format!(
        "faults: [{{name: hook, kind: exec, duration: 200ms, params: {{inject: '{inject}', undo: '{undo}'}}}}, "
    );
    proxied(&upstream.address, "http.latency", "delay: 1ms", "hypotheses: [p50 < 9s]")
        .replace("faults: [", &fault)
        .replace("duration: 1s", "duration: 300ms")
        .replace("500ms", "200ms")
}

#[test]
fn a_search_that_is_stopped_after_both_ends_held_is_not_shown_as_good() {
    let sandbox = Sandbox::new();
    let upstream = Server::healthy();
    let (_server, address) = serve(&sandbox, &[]);
    let wait_for_leave = "touch waiting; while [ -e waiting ]; do sleep 0.02; done";
    let search = start_find(&sandbox, &with_a_command(&upstream, wait_for_leave, "true"), "1ms..2ms");
    // A trial that stalled is repeated, so only the journal knows which run is the third trial.
    loop {
        wait_until("a run has begun its fault", || sandbox.path("waiting").exists());
        if number_of(&sandbox, "trials WHERE verdict IS NOT NULL") == 2 {
            break;
        }
        std::fs::remove_file(sandbox.path("waiting")).unwrap();
    }
    let runs = number_of(&sandbox, "trials");
    signal(search.process.pid(), Signal::INT);
    search.finish().exits(130);

    let result = sandbox.json("reports/find.json");
    assert_eq!(result["summary"], "stopped early: the whole range holds: 1ms..2ms");
    let saved = std::fs::read_to_string(sandbox.path("reports/find.html")).unwrap();
    let page = get(&address, &format!("/searches/{}", newest_search(&sandbox))).text();
    assert!([&saved, &page].iter().all(|page| page.contains("card verdict doubtful")), "{page}");
    for path in ["/", "/scenario?name=test"] {
        let page = get(&address, path).text();
        assert!(page.contains("– interrupted</span></span> stopped early"), "{page}");
        assert!(page.contains(&format!("2 trials, and {} run", runs - 2)), "{page}");
    }
    assert!(page.contains("<dt>Trials</dt><dd>2</dd>") && page.contains("not counted"), "{page}");
    assert_eq!(page.matches("href=\"/runs/").count(), runs);

    // These are the states that a full disk leaves.
    sandbox.journal().execute_batch("UPDATE trials SET verdict = NULL").unwrap();
    let page = get(&address, "/").text();
    assert!(page.contains(&format!("2 trials, and {} run", runs - 2)), "{page}");
    sandbox.journal().execute_batch("UPDATE searches SET ending = NULL, report = NULL").unwrap();
    let page = get(&address, "/").text();
    assert!(page.contains("– no verdict") && page.contains("its result was not stored"), "{page}");
    assert!(!page.contains("killed") && !page.contains("not count"), "{page}");
}

#[test]
#[ignore = "needs Chromium and Firefox"]
fn a_link_to_a_trial_opens_its_fold_which_stays_open() {
    let (sandbox, upstream) = (Sandbox::new(), Server::healthy());
    let (_server, address) = serve(&sandbox, &[]);
    start_find(&sandbox, &with_a_command(&upstream, "true", "true"), "1ms..2ms").finish().exits(0);
    let mut report = sandbox.json("reports/find.json");
    let trials = report["trials"].as_array_mut().unwrap();
    let anchor = format!("#trial-{}", trials[0]["runId"].as_str().unwrap());
    trials.resize(21, trials[1].clone());
    sandbox.journal().execute("UPDATE searches SET report = ?", [report.to_string()]).unwrap();
    let page = format!("http://{address}/searches/{}", newest_search(&sandbox));
    let is_open = "document.querySelector('#trials details').open";
    // A finished search's page is not updated, so this does what the script of an unfinished page does.
    let update = "(async () => {
        const [{ adopt, patch }, main] = [await import('/patch.js'), document.querySelector('main')];
        const served = new DOMParser().parseFromString(await (await fetch(location)).text(), 'text/html');
        patch(adopt(main), served.querySelector('main'));
    })()";
    for tab in Tab::in_each_browser() {
        tab.open(&page);
        assert_eq!(tab.evaluate(is_open), false);
        tab.open("about:blank");
        tab.open(&format!("{page}{anchor}"));
        tab.wait_for(is_open);
        tab.evaluate(update);
        assert_eq!(tab.evaluate(is_open), true, "{}", tab.engine);
        tab.assert_sound();
    }
}

#[test]
fn a_search_shows_what_it_left_behind_until_that_is_undone() {
    let sandbox = Sandbox::new();
    let upstream = Server::healthy();
    let (_server, address) = serve(&sandbox, &[]);
    start_find(&sandbox, &with_a_command(&upstream, "true", "test -e allowed"), "1ms..2ms").finish().exits(5);
    let path = format!("/searches/{}", newest_search(&sandbox));
    let page = get(&address, &path).text();
    assert!(page.contains("! left behind") && page.contains("<h2>Left behind</h2>"), "{page}");
    assert_eq!(listed(&address, "/runs?verdict=none").0.len(), 1);

    sandbox.write("allowed", "");
    sandbox.squall(&["recover"]).exits(0);
    let page = wait_for_page(&address, &path, "dealt with since");
    assert!(page.contains("– error") && !page.contains("Left behind"), "{page}");
}

#[test]
fn a_journal_that_cannot_be_written_is_served() {
    let sandbox = Sandbox::new();
    let upstream = Server::healthy();
    run_once(&sandbox, &brief(&upstream));
    let writer = sandbox.journal();
    writer
        .execute_batch("DROP TABLE searches; DROP TABLE trials; DROP TABLE late_undos; BEGIN IMMEDIATE")
        .unwrap();
    let (_server, address) = serve(&sandbox, &[]);
    assert_eq!(listed(&address, "/").0.len(), 1);
}

#[test]
fn searches_that_were_stored_earlier_keep_their_pages() {
    let sandbox = Sandbox::new();
    let kept = repository().join("crates/squall/tests/fixtures/v1-searches/journal.db");
    sandbox.write("home/journal.db", std::fs::read(kept).unwrap());
    let (_server, address) = serve(&sandbox, &[]);
    let searches = sandbox.statuses(&["--type", "search"]);
    let expected = ["Remedy:", "<dt>Breaks at</dt>", "an older Squall made it"];
    assert_eq!(searches.len(), expected.len());
    for (search, text) in searches.iter().zip(expected) {
        let page = get(&address, &format!("/searches/{}", search["id"].as_str().unwrap())).text();
        assert!(page.contains(text) && page.contains("id=\"trial-"), "{page}");
    }
    assert_eq!(listed(&address, "/").0.len(), searches.len() + 2, "two runs are no trials");
}

#[test]
fn pages_of_older_runs_stay_as_they_are_while_new_runs_arrive() {
    let sandbox = Sandbox::new();
    let (_server, address) = serve(&sandbox, &[]);
    let name = |number: usize| if number.is_multiple_of(2) { "a&b=c" } else { "other" };
    let runs = (0..120)
        .map(|number| pushed(&format!("r{number:03}"), name(number), 1 + number / 10, number % 3 > 0));
    post(&address, &runs.collect::<String>());

    let (mut seen, mut older) = listed(&address, "/");
    while let Some(path) = older {
        post(&address, &pushed(&format!("new{}", seen.len()), "other", 30, true));
        let page = listed(&address, &path);
        seen.extend(page.0);
        older = page.1;
    }
    assert_eq!(seen, (0..120).rev().map(|number| format!("r{number:03}")).collect::<Vec<_>>());

    let (first, older) = listed(&address, "/runs?scenario=a%26b%3Dc&verdict=&from=&to=");
    assert_eq!((first.len(), listed(&address, &older.unwrap()).0.len()), (50, 10));
    let narrow = "/runs?scenario=other&verdict=violated&from=2026-03-02&to=2026-03-03";
    assert_eq!(listed(&address, narrow).0, ["r027", "r021", "r015"]);
    assert!(listed(&address, "/runs?to=2026-03-01T11:59").0.is_empty());

    post(&address, &pushed("late", "late", 1, true).replace("T12:00:00", "T12:00:30.5"));
    for (to, runs) in
        [("12:00", 1), ("13:00%2B01:00", 1), ("12:00:30", 1), ("12:00:29", 0), ("12:00:30.4", 0)]
    {
        assert_eq!(
            listed(&address, &format!("/runs?scenario=late&to=2026-03-01T{to}")).0.len(),
            runs,
            "{to}"
        );
    }
}

#[test]
fn a_bad_address_gets_a_page_that_says_what_is_wrong() {
    let sandbox = Sandbox::new();
    let (_server, address) = serve(&sandbox, &[]);
    for (path, status, text) in [
        ("/runs?verdict=fine", 400, "<code>violated</code>"),
        ("/runs?from=yesterday", 400, "2026-03-31"),
        ("/runs?to=9999-12-31", 400, "2026-03-31"),
        ("/runs?from=2026-03-02&to=2026-03-01", 400, "swap them"),
        ("/runs?before=7", 400, "follow the link"),
        ("/runs?%3Cimg%3E=1", 400, "no filter <code>&#60;img&#62;</code>"),
        ("/runs/%ff", 400, "cannot be read"),
        ("/scenario", 400, "name is missing"),
        ("/scenario?name=a&name=b", 400, "cannot be read"),
        ("/scenario?name=none", 404, "No run of a scenario"),
        ("/searches/none", 404, "no search"),
        ("/elsewhere", 404, "no such page"),
    ] {
        let answer = get(&address, path);
        assert!(answer.status == status && answer.head.contains("text/html"), "{path}: {}", answer.head);
        let page = answer.text();
        assert!(page.contains(text), "{path}: {page}");
    }
    assert_eq!(get(&address, "/v1/elsewhere").json(), json!({ "error": "there is no such page" }));
}

#[test]
#[ignore = "needs Chromium and Firefox"]
fn the_form_filters_and_the_page_of_an_unknown_run_waits_for_it() {
    let sandbox = Sandbox::new();
    let (_server, address) = serve(&sandbox, &[]);
    post(&address, &pushed("other", "other", 1, true));
    post(&address, &(pushed("bad", HOSTILE, 1, false) + &pushed("good", HOSTILE, 2, true)));
    for tab in Tab::in_each_browser() {
        assert_eq!(tab.open(&format!("http://{address}/runs")), 200);
        assert_eq!(count(&tab, ".runs tbody tr:not([id^=entry-late])"), 3);
        let fields = "const form = document.forms.filter; form.verdict.value = 'held'; form.scenario.value";
        tab.evaluate(&format!("{{ {fields} = {}; form.querySelector('button').click() }}", json!(HOSTILE)));
        tab.wait_for("location.search.includes('verdict=held') && document.querySelector('#entry-good')");
        assert_eq!(count(&tab, ".runs tbody tr"), 1);
        assert_eq!(tab.evaluate("document.forms.filter.scenario.value"), HOSTILE);

        assert_eq!(tab.open(&format!("http://{address}/scenario")), 400);
        assert!(tab.text("#problem").contains("name is missing"));

        let late = format!("late-{}", tab.engine);
        assert_eq!(tab.open(&format!("http://{address}/runs/{late}")), 404);
        assert!(tab.text("#problem").contains(&format!("There is no run {late}")));
        let offline = "document.querySelector('#offline')";
        tab.evaluate(&format!(
            "window.changes = 0; new MutationObserver(() => window.changes += !{offline}.hidden)
                .observe({offline}, {{ attributes: true }})"
        ));
        // The stream itself must answer, or the page would say that it is not connected.
        let stream =
            super::request(&address, &format!("GET /runs/{late}"), "Accept: text/event-stream\r\n", b"");
        assert_eq!(stream.status, 200);
        post(&address, &pushed(&late, "on its way", 3, true));
        tab.wait_for_text("main", "on its way");
        assert_eq!(tab.evaluate("window.changes"), 0);
        tab.assert_sound();
    }
}
