//! The charts of saved and served pages in a real browser: their readings, and the room that their labels get.

use serde_json::{Value, json};
use squall_core::result::{RunResult, Verdict};
use squall_core::search::{Search, Shape, Trial};
use squall_report::Reproduction;

use super::{HOSTILE, serve};
use crate::support::{Sandbox, Server, Tab, number, proxied};

const LONG_NAME: &str = "the-payments-gateway-in-the-second-region-answers-very-slowly";

/// An expression that lists each label that is cut, leaves its card, or lies over another label or a line of data.
const MISPLACED_LABELS: &str = r#"[...document.querySelectorAll(".plot")].flatMap((plot) => {
    const boxOf = (node) => {
        const range = document.createRange();
        range.selectNodeContents(node);
        return (node instanceof SVGElement ? node : range).getBoundingClientRect();
    };
    const overlap = (one, other) =>
        Math.min(one.right, other.right) - Math.max(one.left, other.left) > 1 &&
        Math.min(one.bottom, other.bottom) - Math.max(one.top, other.top) > 2;
    const card = plot.closest(".card").getBoundingClientRect();
    const labels = [...plot.querySelectorAll("text, .phase, .label")].filter((each) => getComputedStyle(each).display !== "none");
    const lines = [...plot.querySelectorAll("path.latency, path.line")].map((line) => {
        const [box, frame] = [line.getBBox(), line.closest(".chart > svg, svg.chart").getBoundingClientRect()];
        const x = (at) => frame.left + (frame.width * at) / 1000;
        return { left: x(box.x), right: x(box.x + box.width), top: frame.top + box.y - 2, bottom: frame.top + box.y + box.height + 2 };
    });
    return labels.flatMap((label, place) => {
        const box = boxOf(label);
        const isClipped = (each) => each !== plot && (getComputedStyle(each).overflowX !== "visible" || isClipped(each.parentElement));
        const faults = [
            (box.left < card.left || box.right > card.right) && "leaves its card",
            (isClipped(label.parentElement) || label.textContent.includes("…")) && "may be cut",
            lines.some((line) => overlap(box, line)) && "lies among the data",
            ...labels.slice(place + 1).map((other) => overlap(box, boxOf(other)) && `meets ${other.textContent}`),
        ];
        return faults.filter(Boolean).map((fault) => `${label.textContent} ${fault}`);
    });
})"#;

/// The same run, as if its baseline, inject and recover phases had taken so many seconds.
fn stretched(report: &Value, lengths: [f64; 3]) -> Value {
    fn retime(value: &mut Value, moment: &dyn Fn(f64) -> f64) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| retime(item, moment)),
            Value::Object(fields) => fields.iter_mut().for_each(|(key, field)| match field.as_f64() {
                Some(seconds) if key.ends_with('S') => *field = json!(moment(seconds)),
                _ => retime(field, moment),
            }),
            _ => {}
        }
    }
    let phases = &report["phases"];
    let edges =
        [&phases[0]["fromS"], &phases[1]["fromS"], &phases[2]["fromS"], &phases[2]["toS"]].map(number);
    let moment = |at: f64| {
        let passed = |phase: usize| ((at - edges[phase]) / (edges[phase + 1] - edges[phase])).clamp(0.0, 1.0);
        (0..3).map(|phase| passed(phase) * lengths[phase]).sum()
    };
    let mut report = report.clone();
    retime(&mut report, &moment);
    report
}

/// An expression that tells whether each limit of the first chart with any is drawn as in its legend, and as no other.
const LIMITS_DIFFER: &str = r#"(() => {
    const card = document.querySelector("line.limit").closest(".card");
    const dashes = (selector) => [...card.querySelectorAll(selector)].map((each) => getComputedStyle(each).strokeDasharray);
    const drawn = dashes("line.limit:not(.elsewhere)");
    return new Set(drawn).size === 2 && drawn.join() === dashes(".legend .limit").join();
})()"#;

const CLIPPED_TABLES: &str = "[...document.querySelectorAll('.scrolls:has(.numbers)')].filter((each) => each.scrollWidth > each.clientWidth).length";

fn search() -> Search {
    let trial = |amount: f64| Trial {
        run_id: "run".to_owned(),
        value: Some(format!("{amount}MB/s")),
        amount,
        faults: Vec::new(),
        landed: Vec::new(),
        targets: Vec::new(),
        seed: 0,
        verdict: if amount > 4900.0 { Verdict::Violated } else { Verdict::Held },
        reason: String::new(),
        cause: None,
        symptom: None,
        overran: false,
        confirmation: false,
        quick: false,
        error_rate: Some(if amount > 4900.0 { 1.0 } else { 0.0 }),
        p95_ms: Some(amount),
        needed_restart: false,
        output: Vec::new(),
    };
    Search {
        name: HOSTILE.to_owned(),
        verdict: Verdict::Held,
        parameter: format!("{HOSTILE}.rate"),
        fault: None,
        unit: None,
        seed: 0,
        holds_at: Some("4687.5MB/s".to_owned()),
        breaks_at: Some("5000MB/s".to_owned()),
        shape: Shape::Boundary,
        summary: String::new(),
        notes: Vec::new(),
        required: None,
        outlived: None,
        client_timeout: None,
        stopped: None,
        output: Vec::new(),
        trials: [10.0, 5000.0, 30.0, 223.0, 1056.0, 2298.0, 4687.5].map(trial).into(),
        logs: Vec::new(),
    }
}

#[test]
fn the_page_of_a_search_marks_timeouts_and_mixed_values_and_folds_a_long_list() {
    let mut search = search();
    let plain = squall_report::search_body(&search, &[]);
    let signs = [">timeout<", "timed out", "trial mixed", "both held and broke", "<details"];
    assert_eq!(signs.map(|sign| plain.contains(sign)), [false; 5]);

    search.trials[1].p95_ms = None;
    let held = search.trials[2].clone();
    search.trials.push(Trial { verdict: Verdict::Violated, ..held.clone() });
    search.trials.extend(vec![held; 20]);
    let page = squall_report::search_body(&search, &[]);
    assert_eq!(signs.map(|sign| page.contains(sign)), [true; 5], "{page}");
    // Five other values held, and each has a dot in both panels. The legend has one more.
    assert_eq!(page.matches("trial good").count(), 11);
}

#[test]
fn a_comparison_looks_like_a_pass_only_if_the_candidate_held() {
    let sandbox = Sandbox::new();
    let upstream = Server::healthy();
    let yaml = proxied(&upstream.address, "http.latency", "delay: 40ms", "hypotheses: [p95 < 20ms]");
    sandbox.run(&yaml, &[]).exits(3);
    for (verdict, landed, tone, mark, caveat) in [
        ("held", true, "good", "✅", ""),
        ("violated", true, "doubtful", "⚠️", ", but still violated"),
        ("inconclusive", true, "doubtful", "⚠️", ", but the candidate is inconclusive"),
        ("inconclusive", false, "doubtful", "⚠️", ", but nothing was tested"),
    ] {
        let mut result: RunResult = serde_json::from_value(sandbox.report()).unwrap();
        result.verdict = serde_json::from_value(json!(verdict)).unwrap();
        result.fault_log[0].effect.landed = landed;
        sandbox.write("run.json", serde_json::to_string(&result).unwrap());
        sandbox
            .squall(&["compare", "run.json", "run.json", "--html", "c.html", "--markdown", "c.md"])
            .exits(0);
        let (page, markdown) = (sandbox.read("c.html"), sandbox.read("c.md"));
        assert!(page.contains(&format!("card verdict {tone}")), "{verdict}");
        assert!(page.contains(&format!(">No regression{caveat}</span>")), "{verdict}");
        let headline = markdown.lines().next().unwrap();
        assert!(headline.contains(mark) && headline.ends_with(&format!("checks{caveat}")), "{headline}");
    }
}

#[test]
#[ignore = "needs Chromium and Firefox"]
fn charts_can_be_read_by_any_means_and_their_labels_have_room() {
    let sandbox = Sandbox::new();
    let upstream = Server::healthy();
    let rest = format!(
        "hypotheses: [p95 < 20ms, p50 < 21ms]\nload: {{rate: 20, requests: {{url: 'http://{}/'}}}}",
        upstream.address
    );
    let yaml = proxied(&upstream.address, "http.latency", "delay: 40ms", &rest)
        .replace("name: fault", &format!("name: {LONG_NAME}"))
        .replace("name: api", &format!("name: \"{HOSTILE}\""));
    sandbox.run(&yaml, &[]).exits(3);
    let report = sandbox.report();

    let mut pages = vec!["find.html".to_owned(), "compare.html".to_owned()];
    let shapes = [[3.0, 60.0, 5.0], [60.0, 1.0, 7.0], [600.0, 5.0, 2.0], [1.0, 2.0, 9000.0], [0.2, 0.3, 0.2]];
    for (place, lengths) in shapes.into_iter().enumerate() {
        let report = stretched(&report, lengths);
        sandbox.write(&format!("{place}.json"), report.to_string());
        let result: RunResult = serde_json::from_value(report).unwrap();
        sandbox.write(pages.push_mut(format!("{place}.html")), squall_report::html(&result));
    }
    sandbox.squall(&["compare", "0.json", "1.json", "--html", "compare.html"]).exits(0);
    let commands = Reproduction { breaking_point: None, search: HOSTILE.to_owned(), needs: Vec::new() };
    sandbox.write("find.html", squall_report::search_html(&search(), &commands));
    let (_server, address) = serve(&sandbox, &[]);

    for tab in Tab::in_each_browser() {
        tab.open_file(&sandbox.path("find.html"));
        check_readings(&tab);
        tab.open(&format!("http://{address}/runs/{}", report["runId"].as_str().unwrap()));
        tab.call(json!(["hover", ".drawing", 0.5, 0.5]));
        tab.wait_for_text(".tooltip", "inject");
        tab.evaluate("document.querySelector('main').replaceChildren()");
        tab.wait_for("!document.querySelector('.tooltip')");

        for page in &pages {
            tab.open_file(&sandbox.path(page));
            for screen in ["phone", "desktop"] {
                tab.call(json!([screen]));
                assert_eq!(tab.evaluate(MISPLACED_LABELS), json!([]), "{page}, {}, {screen}", tab.engine);
                assert_eq!(tab.evaluate(CLIPPED_TABLES), 0, "{page}, {}, {screen}", tab.engine);
                tab.assert_sound();
            }
            if page == "0.html" {
                assert_eq!(tab.evaluate(LIMITS_DIFFER), true, "{}", tab.engine);
            }
            if page != "find.html" {
                let head = tab.text(".head");
                assert!(
                    ["baseline", "inject", "recover", LONG_NAME].iter().all(|name| head.contains(name)),
                    "{head}"
                );
                tab.call(json!(["hover", ".drawing", 0.5, 0.5]));
                tab.wait_for("document.querySelector('.tooltip')");
            }
        }
    }
}

/// Reads the chart of `search` with the keyboard, the mouse and a finger.
fn check_readings(tab: &Tab) {
    let press = |key: &str| drop(tab.call(json!(["press", key])));
    press("Tab");
    tab.wait_for_text(".announcer", "= 10MB/s: verdict held; p95 10ms; errors 0%.");
    for (key, value) in [("ArrowRight", "30"), ("End", "5000"), ("ArrowLeft", "4687.5"), ("Home", "10")] {
        press(key);
        for place in [".tooltip", ".announcer"] {
            tab.wait_for_text(place, &format!("{HOSTILE}.rate = {value}MB/s"));
        }
    }
    press("Escape");
    assert_eq!(tab.text(".tooltip"), "");

    tab.call(json!(["hover", ".drawing", 0.5, 0.5]));
    tab.wait_for_text(".tooltip", "p95 223ms");
    tab.call(json!(["phone"]));
    tab.call(json!(["tap", ".drawing", 0.99, 0.5]));
    tab.wait_for_text(".tooltip .alarm", "violated");
    tab.assert_sound();
    tab.call(json!(["tap", "h1", 0.5, 0.5]));
    tab.wait_for("!document.querySelector('.tooltip')");
    assert_eq!(tab.evaluate("document.querySelectorAll('img').length"), 0);
    tab.call(json!(["desktop"]));
}
