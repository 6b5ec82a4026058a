//! `readBack`: lost, duplicated and ambiguous writes, for probes, flows and the load.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::{Finished, Reply, Sandbox, Server, number, scenario, transcript, wait_until};

/// A fault that is on while the file `on` exists.
pub(crate) const FAULT: &str =
    "faults: [{name: f, kind: exec, duration: 1s, params: {inject: 'touch on', undo: 'rm -f on'}}]";
const ORDER: &str = r#"url: 'URL/orders', method: POST, body: '{"ref": "${sample:id}"}'"#;
const READ_BACK: &str = "readBack: {url: 'URL/list', json: '$[*].ref', within: 0s}";

/// What the shop does with an order while the fault is on.
#[derive(Clone, Copy)]
enum Flaw {
    Loses,
    Doubles,
    /// It fails every order, and keeps every other one.
    Fails,
    /// It stores a second copy only once it has been listed twice.
    DoublesLate,
    /// It stores the order only once it has been listed twice.
    Queues,
    /// It loses the order, and answers only once the fault is over.
    HangsAndLoses,
    /// It loses the order, and redirects to a page that is missing.
    RedirectsAndLoses,
    /// It stores the order, and redirects to a page that asks for a login.
    RedirectsToA401,
    /// It turns the order away with a 503.
    Sheds,
}

#[derive(Default)]
struct Orders {
    stored: Vec<String>,
    queued: Vec<String>,
    listings: usize,
}

struct Shop {
    sandbox: Sandbox,
    server: Server,
    /// How many orders came while the fault was on.
    struck: Arc<AtomicUsize>,
}

impl Shop {
    fn that(flaw: Flaw) -> Self {
        let sandbox = Sandbox::new();
        let (on, orders, struck) =
            (sandbox.path("on"), Mutex::<Orders>::default(), Arc::<AtomicUsize>::default());
        let count = struck.clone();
        let server = Server::new(move |request| {
            let mut guard = orders.lock().unwrap();
            let Orders { stored, queued, listings } = &mut *guard;
            match request.path.split_once('?').map_or(request.path.as_str(), |(path, _)| path) {
                "/list" => {
                    *listings += 1;
                    if *listings > 2 {
                        stored.append(queued);
                    }
                    let rows = stored.iter().map(|id| json!({"ref": id, "key": id}));
                    return Reply::Status(200, rows.collect::<Value>().to_string());
                }
                "/page" => {
                    return Reply::WithHeaders(
                        200,
                        "Link: </page?2>; rel=\"next\"\r\n".into(),
                        stored.join(" "),
                    );
                }
                "/cut" => return Reply::Status(200, format!("[{{\"ref\": \"{}\"}}", stored.join(" "))),
                "/private" => return Reply::Status(401, String::new()),
                "/missing" => return Reply::Status(404, String::new()),
                "/login" => return Reply::ok(),
                "/orders" => {}
                _ if on.exists() => return Reply::Status(404, String::new()),
                _ => return Reply::ok(),
            }
            let id =
                serde_json::from_str::<Value>(&request.body).unwrap()["ref"].as_str().unwrap().to_owned();
            if !on.exists() {
                stored.push(id);
                return Reply::ok();
            }
            let place = count.fetch_add(1, Ordering::SeqCst);
            match flaw {
                Flaw::Loses => {}
                Flaw::Doubles => stored.extend([id.clone(), id]),
                Flaw::Fails => {
                    stored.extend((place % 2 == 0).then_some(id));
                    return Reply::Status(500, String::new());
                }
                Flaw::DoublesLate => {
                    stored.push(id.clone());
                    queued.push(id);
                }
                Flaw::RedirectsAndLoses => {
                    return Reply::WithHeaders(303, "Location: /missing\r\n".into(), String::new());
                }
                Flaw::RedirectsToA401 => {
                    stored.push(id);
                    return Reply::Redirect("/private".into());
                }
                Flaw::Sheds => return Reply::Status(503, String::new()),
                Flaw::Queues => queued.push(id),
                Flaw::HangsAndLoses => {
                    drop(guard);
                    wait_until("the fault is over", || !on.exists());
                }
            }
            Reply::ok()
        });
        Self { sandbox, server, struck }
    }

    fn scenario(&self, rest: &str) -> String {
        scenario(&format!("{FAULT}\n{rest}")).replace("URL", &format!("http://{}", self.server.address))
    }

    fn run(&self, rest: &str) -> Finished {
        self.sandbox.run(&self.scenario(rest), &[])
    }

    fn count(&self, name: &str) -> usize {
        number(&self.sandbox.report()["ledgers"][0][name]) as usize
    }

    fn struck(&self) -> usize {
        self.struck.load(Ordering::SeqCst)
    }
}

fn probe(keys: &str) -> String {
    format!("probes: [{{name: order, interval: 40ms, timeout: 30s, {keys}}}]")
}

fn load(keys: &str) -> String {
    format!("load: {{rate: 50, timeout: 30s, requests: [{{{keys}}}]}}")
}

#[test]
fn a_probe_and_the_load_count_exactly_the_writes_that_were_lost_or_doubled() {
    for writer in [probe, load] {
        for (flaw, metric, other) in
            [(Flaw::Loses, "lost", "duplicated"), (Flaw::Doubles, "duplicated", "lost")]
        {
            let shop = Shop::that(flaw);
            shop.run(&writer(&format!("{ORDER}, {READ_BACK}")))
                .exits(3)
                .says(&format!("{metric} under fault `"));
            assert_eq!([shop.count(metric), shop.count(other)], [shop.struck(), 0]);
            let orders = shop.server.requests().into_iter().filter(|request| request.path == "/orders");
            assert_eq!(orders.map(|order| order.body).collect::<BTreeSet<_>>().len(), shop.count("sent"));
        }
    }
}

#[test]
fn failed_writes_hold_under_the_default_hypotheses_and_an_earlier_run_does_not_matter() {
    for writer in [probe, load] {
        let shop = Shop::that(Flaw::Fails);
        let yaml = shop.scenario(&writer(&format!("{ORDER}, {READ_BACK}")));
        shop.sandbox.run(&yaml, &["--seed", "1", "--strict"]).exits(0).says("found it once all the same");
        assert_eq!(shop.count("ambiguous"), shop.struck().div_ceil(2));
        assert_eq!(shop.count("sent") - shop.count("acknowledged"), shop.struck());
        shop.sandbox.run(&yaml, &["--seed", "1"]).exits(0);
    }
}

#[test]
fn a_queue_may_drain_but_its_late_second_copies_are_seen() {
    let keys = probe(&format!("{ORDER}, {}", READ_BACK.replace("0s", "6s")));
    Shop::that(Flaw::Queues).run(&keys).exits(0);
    let shop = Shop::that(Flaw::DoublesLate);
    shop.run(&keys).exits(3);
    assert_eq!(shop.count("duplicated"), shop.struck());
}

#[test]
fn a_write_that_was_acknowledged_stays_so_when_it_counts_as_a_timeout_or_meets_an_abort() {
    let shop = Shop::that(Flaw::HangsAndLoses);
    shop.run(&probe(&format!("{ORDER}, {READ_BACK}"))).exits(3);
    assert_eq!(shop.count("lost"), shop.struck());

    let shop = Shop::that(Flaw::HangsAndLoses);
    let rest = format!(
        "probes: [{{name: order, interval: 40ms, timeout: 60s, {ORDER}, {READ_BACK}}}, {{name: home, url: 'URL/'}}]\n\
         abort: [{{probe: home, metric: error_rate, operator: '>', value: 50%, minSamples: 5, window: 2s}}]"
    );
    shop.sandbox
        .run(&shop.scenario(&rest).replace("duration: 1s", "duration: 50s"), &[])
        .exits(3)
        .says("was aborted");
    assert!(shop.struck() > 0);
    assert_eq!(shop.count("lost"), shop.struck());
}

#[test]
fn a_step_that_fails_after_the_write_does_not_hide_its_loss() {
    for writer in [probe, load] {
        let shop = Shop::that(Flaw::Loses);
        shop.run(&writer(&format!(
            "steps: [{{{ORDER}}}, {{url: 'URL/receipt?${{sample:id}}'}}], {READ_BACK}"
        )))
        .exits(3);
        assert!(shop.sandbox.read("report.json").contains("step 2: status 404"));
        assert_eq!(shop.count("lost"), shop.struck());
    }
}

/// The keys of a request as a probe and as the load, each alone and as the step of a flow.
fn writers(request: &str) -> [String; 4] {
    let (single, flow) = (format!("{request}, {READ_BACK}"), format!("steps: [{{{request}}}], {READ_BACK}"));
    [probe(&single), probe(&flow), load(&single), load(&flow)]
}

#[test]
fn a_write_that_got_a_redirect_and_is_absent_is_never_a_pass() {
    let options = ["", ", followRedirects: true", ", expect: {status: [200, 302]}"];
    for writer in options.iter().flat_map(|option| writers(&format!("{ORDER}{option}"))) {
        let shop = Shop::that(Flaw::RedirectsAndLoses);
        shop.run(&writer).exits(4);
        assert!(shop.sandbox.report()["reason"].as_str().unwrap().contains("that got a redirect"));
    }
}

#[test]
fn an_expected_error_acknowledges_nothing() {
    for writer in writers(&format!("{ORDER}, expect: {{status: [200, 503]}}")) {
        let shop = Shop::that(Flaw::Sheds);
        shop.run(&writer).exits(0);
        assert_eq!(shop.count("sent") - shop.count("acknowledged"), shop.struck());
    }
}

#[test]
fn a_401_after_a_redirect_does_not_repeat_the_write() {
    let shop = Shop::that(Flaw::RedirectsToA401);
    let steps = format!("[{{url: 'URL/login', once: true}}, {{{ORDER}, followRedirects: true}}]");
    shop.run(&probe(&format!("steps: {steps}, {READ_BACK}"))).exits(0);
    assert_eq!([shop.count("duplicated"), shop.count("ambiguous")], [0, shop.struck()]);
}

#[test]
fn a_sample_that_fails_before_its_write_has_sent_none() {
    let shop = Shop::that(Flaw::Fails);
    shop.run(&probe(&format!("steps: [{{url: 'URL/form?${{sample:id}}'}}, {{{ORDER}}}], {READ_BACK}")));
    assert!(shop.sandbox.read("report.json").contains("step 1: status 404"));
    let orders = shop.server.requests().into_iter().filter(|request| request.path == "/orders");
    assert_eq!(shop.count("sent"), orders.count());
}

#[test]
fn several_steps_that_write_the_id_must_say_which_acknowledges() {
    let shop = Shop::that(Flaw::Loses);
    let validate = |mark: &str, rest: &str| {
        let keys = format!("steps: [{{{ORDER}{mark}}}, {{{ORDER}}}]{rest}");
        shop.sandbox.validate(shop.scenario(&probe(&keys)), &[])
    };
    validate("", &format!(", {READ_BACK}")).exits(1).says("several steps write the id");
    validate(", acknowledges: true", &format!(", {READ_BACK}")).exits(0);
    validate("", "").exits(0);
}

#[test]
fn a_limit_on_the_load_is_on_the_sum_of_its_ledgers_and_keeps_the_doubt_of_each() {
    let run = |second_read_back: &str, limit: u32| {
        // The server loses the second and the third write to each path.
        let writes = Mutex::new(Vec::<(String, String)>::new());
        let server = Server::new(move |request| {
            let mut writes = writes.lock().unwrap();
            let Some(path) = request.path.strip_prefix("/list") else {
                writes.push((request.path.clone(), request.body.clone()));
                return Reply::ok();
            };
            let ids = writes.iter().filter(|(to, _)| to == path).map(|(_, id)| id.as_str());
            Reply::Status(200, ids.clone().take(1).chain(ids.skip(3)).collect::<Vec<_>>().join(" "))
        });
        let entry = |path: &str, list: &str| {
            format!(
                "{{url: 'http://{0}/{path}', method: POST, body: '${{sample:id}}', \
                 readBack: {{url: 'http://{0}/list/{list}', within: 0s}}}}",
                server.address
            )
        };
        let requests = [entry("a", "a"), entry("b", second_read_back)].join(", ");
        let rest = format!(
            "load: {{rate: 50, timeout: 30s, requests: [{requests}]}}\nhypotheses: [load.lost < {limit}]"
        );
        Sandbox::new().run(&scenario(&format!("{FAULT}\n{rest}")), &[])
    };
    run("b", 3).exits(3).says("4 acknowledged writes of the load");
    run("nothing", 3).exits(4);
    run("nothing", 2).exits(3);
}

#[test]
fn a_read_back_that_fails_is_cut_short_or_finds_nothing_is_inconclusive() {
    let shop = Shop::that(Flaw::Fails);
    for (read_back, why) in [
        ("command: 'echo no such table >&2; exit 3'", "exited with status 3: no such table"),
        ("command: 'echo 17'", "found none of this run's ids"),
        ("command: 'sleep 600', timeout: 100ms", "timed out after 100ms"),
        ("url: 'URL/page'", "has a next page"),
        ("url: 'URL/cut', json: '$[*].ref'", "is not JSON"),
    ] {
        shop.run(&probe(&format!("{ORDER}, readBack: {{{read_back}, within: 0s}}"))).exits(4).says(why);
        assert_eq!(shop.sandbox.report()["ledgers"][0]["lost"], Value::Null);
    }
}

/// A command that stores its id in the file `rows`, twice while the fault is on.
const DOUBLING_COMMAND: &str = "probes: [{name: job, type: cmd, interval: 50ms, timeout: 30s, \
    command: 'echo \"| $SQUALL_SAMPLE_ID |\" >> rows; if test -e on; then echo $SQUALL_SAMPLE_ID >> rows; fi', \
    readBack: {command: cat rows, within: 0s}}]";

#[test]
fn every_report_has_the_counts_and_a_story() {
    let sandbox = Sandbox::new();
    let flags = ["--junit", "junit.xml", "--markdown", "report.md"];
    let run = sandbox.run(&scenario(&format!("{FAULT}\n{DOUBLING_COMMAND}")), &flags).exits(3);
    let ledger = &sandbox.report()["ledgers"][0];
    let id = ledger["examples"][0]["id"].as_str().unwrap();
    assert_eq!(sandbox.read("rows").matches(id).count(), 2);
    let diagnosis = sandbox.squall(&["diagnose", "report.json"]).exits(0).says("idempotency key");
    let files = ["junit.xml", "report.md", "report.html"].map(|file| sandbox.read(file));
    for text in files.into_iter().chain([run.stdout, diagnosis.stdout]) {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let counts = format!("0 lost, {} duplicated, 0 ambiguous", ledger["duplicated"]);
        for part in [&counts, id, "was sent at", "was on.", "The read-back found it twice."] {
            assert!(text.contains(part), "{part:?} is not in:\n{text}");
        }
    }
}

#[test]
fn writes_are_read_back_after_a_command_that_ends_the_faults() {
    let fault = FAULT.replace("duration: 1s, ", "");
    let command = "command: 'until grep -q ^sq rows; do sleep 0.05; done'";
    Sandbox::new()
        .run(&scenario(&format!("{fault}\n{DOUBLING_COMMAND}\n{command}")), &["--yes"])
        .exits(3)
        .says("duplicated under fault `f`, where");
}

#[test]
fn an_inherited_read_back_runs_in_the_folder_of_its_own_file() {
    let sandbox = Sandbox::new();
    sandbox.write("base/base.yaml", scenario(&format!("{FAULT}\n{DOUBLING_COMMAND}")));
    sandbox
        .run("extends: base/base.yaml\nmetadata: {name: heir}", &[])
        .exits(3)
        .says("duplicated under fault `f`, where");
}

#[test]
fn each_trial_of_a_search_reads_back_its_own_writes_even_if_it_ends_early() {
    let shop = Shop::that(Flaw::Fails);
    let listen = crate::support::free_address();
    let yaml = scenario(&format!(
        "proxies: [{{name: dep, listen: '{listen}', upstream: '{}'}}]\n\
         faults: [{{name: drop, kind: http.lost-response, duration: 2s, params: {{proxy: dep}}}}]\n\
         {}\nhypotheses: [error_rate < 5%]",
        shop.server.address,
        probe(&format!("{ORDER}, {READ_BACK}")).replace("URL", &format!("http://{listen}")),
    ));
    shop.sandbox.write("a.yaml", yaml);
    let search =
        shop.sandbox.squall(&["find", "a.yaml", "--vary", "drop.percent=90..100", "--output", "json"]).json();
    let trials = search["trials"].as_array().unwrap();
    assert!(!trials.is_empty());
    for trial in trials {
        shop.sandbox.squall(&["report", trial["runId"].as_str().unwrap(), "--out", "trial.json"]);
        let report = shop.sandbox.json("trial.json");
        let ledger = &report["ledgers"][0];
        assert!(report["aborted"].is_object() && number(&ledger["ambiguous"]) > 0.0, "{ledger}");
        assert_eq!(
            [&ledger["lost"], &ledger["duplicated"], &ledger["found"]],
            [&json!(0), &json!(0), &ledger["sent"]]
        );
    }
}

#[test]
fn the_demo_charges_twice_unless_the_shop_sends_an_idempotency_key() {
    let results = Sandbox::new().squall(&["demo", "double-charge", "--output", "json"]).exits(0).json();
    let duplicated = |build: &str| number(&results[build]["ledgers"][0]["duplicated"]);
    assert_eq!([&results["retrying"]["verdict"], &results["idempotent"]["verdict"]], ["violated", "held"]);
    assert!(duplicated("retrying") > 0.0 && duplicated("idempotent") == 0.0);
}

#[test]
fn a_wrong_read_back_is_refused_at_its_place() {
    let (transcript, sandbox) = (transcript!(), Sandbox::new());
    let write = "url: 'http://localhost/${sample:id}'";
    let sound = format!("probes:\n- name: p\n  {write}\n  readBack: {{command: ls}}");
    for rest in [
        "probes:\n- url: http://localhost/\n  readBack: {command: ls}".to_owned(),
        format!("probes:\n- {write}\n  readBack: {{within: 1s}}"),
        format!("probes:\n- {write}\n  readBack: {{command: ls, headers: {{a: b}}}}"),
        format!("probes:\n- {write}\n  mode: EOT\n  readBack: {{command: ls}}\nhypotheses: []"),
        "probes:\n- type: tcp\n  address: localhost:1\n  readBack: {command: ls}".to_owned(),
        format!("probes:\n- {write}\nhypotheses: [lost < 1]"),
        format!("{sound}\nhypotheses: [p.lost < 1%]\nabort: [duplicated > 0]"),
        format!("{sound}\nhypotheses:\n- {{metric: lost, operator: <, value: 1, allowNoData: true}}"),
        format!(
            "load:\n  rate: 100000\n  requests:\n    {write}\n    readBack: {{command: ls}}\nrecover: 1m"
        ),
    ] {
        let yaml = scenario(&format!("{FAULT}\n{rest}")).replace("recover: 500ms\n", "");
        sandbox.validate(yaml, &[]).exits(1).record(&transcript);
    }
    let remote = format!("{FAULT}\nprobes:\n- {write}\n  readBack: {{url: 'http://orders.invalid/'}}");
    sandbox.validate(scenario(&remote), &[]).says("--allow-target orders.invalid");
    let proxy = "faults: [{name: f, kind: http.reset, duration: 1s, params: {listen: 'localhost:80', upstream: 'localhost:81'}}]";
    sandbox
        .run(&scenario(&format!("{proxy}\n{sound}")), &["--untrusted", "--dry-run"])
        .says("--allow-commands");
}
