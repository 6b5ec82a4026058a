use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::Value;

use super::{answers, reply};
use crate::support::{
    Finished, Sandbox, Server, Signal, Started, Victim, free_address, number, signal, transcript, wait_until,
};

/// A scenario whose probe calls `front`, a service that is expected to call the proxy on `listen`.
fn file(front: &str, listen: &str, upstream: &str, rest: &str) -> String {
    format!(
        "apiVersion: squall/v1\nmetadata: {{name: <b>shop}}\nbaseline: 100ms\n\
         proxies: [{{name: dep, listen: '{listen}', upstream: '{upstream}', calledFromOutside: true}}]\n\
         faults: [{{name: slow, kind: http.latency, duration: 600ms, params: {{proxy: dep, delay: 1ms}}}}]\n\
         probes: [{{name: checkout, url: 'http://{front}/', interval: 30ms, timeout: 20s}}]\n\
         hypotheses: [error_rate < 50%]\n{rest}\n"
    )
}

/// Returns a service that gives up on its dependency after this long, the dependency, and a scenario for the two.
fn impatient(milliseconds: u64) -> (Server, Server, String) {
    let upstream = Server::healthy();
    let listen = free_address();
    let dependency = listen.clone();
    let front = Server::new(move |_| reply(answers(&dependency, Duration::from_millis(milliseconds))));
    let yaml = file(&front.address, &listen, &upstream.address, "");
    (front, upstream, yaml)
}

fn start(sandbox: &Sandbox, yaml: &str, flags: &str) -> Started {
    sandbox.write("a.yaml", yaml);
    sandbox.start(&format!("find a.yaml --vary {flags}").split(' ').collect::<Vec<_>>())
}

fn find(sandbox: &Sandbox, yaml: &str, flags: &str) -> Finished {
    start(sandbox, yaml, flags).finish()
}

fn trials(result: &Value) -> &Vec<Value> {
    result["trials"].as_array().unwrap()
}

/// Asserts that the search found a boundary near 500ms. A busy machine adds to every delay, so the boundary may come
/// early but never late.
#[track_caller]
fn brackets_half_a_second(result: &Value) {
    let side = |key: &str| result[key].as_str().unwrap().strip_suffix("ms").unwrap().parse::<f64>().unwrap();
    let holds = side("holdsAt");
    let breaks = side("breaksAt");
    let is_steady = result["notes"].as_array().unwrap().is_empty();
    assert!(
        (400.0..=505.0).contains(&holds) && breaks > holds && (breaks <= holds * 1.1 || !is_steady),
        "{result:#}"
    );
    assert!(trials(result).iter().filter(|trial| trial["confirmation"] == false).count() <= 12, "{result:#}");
    for side in ["holdsAt", "breaksAt"] {
        assert!(trials(result).iter().filter(|trial| trial["value"] == result[side]).count() >= 2);
    }
}

#[test]
fn a_timeout_is_bracketed_by_trials_that_are_ordinary_runs() {
    let sandbox = Sandbox::new();
    let (_front, _upstream, yaml) = impatient(500);
    let found = find(&sandbox, &yaml, "slow.delay=10ms..5s").exits(0).says("slow.delay=10ms: held (about");
    let result = sandbox.json("reports/find.json");
    brackets_half_a_second(&result);
    let holds = result["holdsAt"].as_str().unwrap();
    let breaks = result["breaksAt"].as_str().unwrap();
    assert!(found.stdout.ends_with(&format!("holds at {holds}, breaks at {breaks}: checkout.error_rate\n")));
    let harshest = trials(&result).iter().find(|trial| trial["value"] == "5s").unwrap();
    // The last of a quick trial's few samples may reach the proxy only when the fault is over.
    assert!(harshest["errorRate"].as_f64().unwrap() >= 0.5, "{harshest}");
    assert_eq!(sandbox.statuses(&["--type", "run"]).len(), trials(&result).len());
    assert_eq!(sandbox.statuses(&["--status", "active,starting,stuck"]), [] as [Value; 0]);
    let html = sandbox.read("reports/find.html");
    assert!(
        html.contains(&format!(">breaks at {breaks}<")) && html.contains("<circle") && !html.contains("<b>")
    );
}

#[test]
#[ignore = "needs nginx"]
fn the_read_timeout_of_a_real_nginx_is_found() {
    let sandbox = Sandbox::new();
    let upstream = Server::healthy();
    let front = free_address();
    let listen = free_address();
    let temp = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path tmp;"))
        .concat();
    let server = format!(
        "server {{ listen {front}; location / {{ proxy_pass http://{listen}; proxy_read_timeout 500ms; }} }}"
    );
    sandbox.write(
        "nginx.conf",
        format!("daemon off; pid nginx.pid; events {{}} http {{ access_log off; {temp} {server} }}"),
    );
    let service = format!(
        "services: [{{name: nginx, command: 'echo >>starts; nginx -e stderr -p . -c nginx.conf', ready: '{front}'}}]"
    );
    let found = find(
        &sandbox,
        &file(&front, &listen, &upstream.address, &service),
        "slow.delay=10ms..5s --output json",
    );
    brackets_half_a_second(&found.exits(0).json());
    assert_eq!(sandbox.read("starts"), "\n", "it stays up across the trials");
    assert!(std::net::TcpStream::connect(front).is_err());
}

#[test]
fn require_is_a_gate_and_a_range_may_hold_or_break_throughout() {
    let sandbox = Sandbox::new();
    let (_front, _upstream, yaml) = impatient(500);
    let held = find(&sandbox, &yaml, "slow.delay=10ms..12ms --precision 50 --require 11ms --output json")
        .exits(0)
        .json();
    assert_eq!((&held["holdsAt"], &held["breaksAt"]), (&"12ms".into(), &Value::Null));
    assert!(
        held["summary"] == "the whole range holds: 10ms..12ms"
            && trials(&held).iter().any(|trial| trial["value"] == "11ms")
    );
    find(&sandbox, &yaml, "slow.delay=2s..3s --precision 50 --require 3s")
        .exits(3)
        .says("none of the range holds: breaks at 2s");

    // The service fails by itself once the baseline is over, and the fault touches nothing.
    let idle = yaml
        .replace("delay: 1ms", "delay: 1ms, match: {path: /nowhere}")
        .replace("error_rate < 50%", "p50 < 1us");
    find(&sandbox, &idle, "slow.delay=2s..3s --precision 50 --require 3s")
        .exits(4)
        .says("did not land")
        .never_says("breaks at");
}

#[test]
fn a_proxy_that_is_bypassed_ends_the_search_after_the_two_ends() {
    let sandbox = Sandbox::new();
    let upstream = Server::healthy();
    let yaml = file(&upstream.address, &free_address(), &upstream.address, "");
    let result = find(&sandbox, &yaml, "slow.delay=10ms..5s --output json").exits(4).json();
    let values: Vec<_> = trials(&result).iter().map(|trial| trial["value"].as_str().unwrap()).collect();
    assert_eq!(values, ["10ms", "10ms", "5s", "5s"]);
    assert!(
        result["shape"] == "inconclusive" && result["notes"][0].as_str().unwrap().contains("did not land")
    );
}

#[test]
fn a_trial_ends_once_its_verdict_is_certain() {
    let sandbox = Sandbox::new();
    let (_front, _upstream, yaml) = impatient(5000);
    let yaml = yaml.replace("600ms", "50s").replace("error_rate < 50%", "error_rate <= 0, recovery < 1s");
    let yaml = yaml.replace("http.latency", "http.status-inject").replace("delay: 1ms", "code: 500");
    let result = find(&sandbox, &yaml, "slow.percent=95..100 --output json").exits(3).json();
    assert_eq!(trials(&result)[0]["cause"], "checkout.error_rate");
    let run =
        sandbox.squall(&["report", trials(&result)[0]["runId"].as_str().unwrap(), "--output", "json"]).json();
    assert!(
        number(&run["faultLog"][0]["endS"]) < 50.0 && run["phases"].as_array().unwrap().len() == 2,
        "{run:#}"
    );
    let judged = number(&run["hypotheses"][0]["value"]) / 100.0;
    assert!((number(&trials(&result)[0]["errorRate"]) - judged).abs() < 1e-9, "{result:#}");
}

#[test]
fn trials_quote_only_the_users_limits_and_give_no_latency_for_a_timeout() {
    let sandbox = Sandbox::new();
    let upstream = Server::healthy();
    let listen = free_address();
    let yaml = format!(
        "apiVersion: squall/v1\nmetadata: {{name: shop}}\nbaseline: 200ms\nrecover: 0s\n\
         proxies: [{{name: api, listen: '{listen}', upstream: '{}'}}]\n\
         faults: [{{name: slow, kind: http.latency, duration: 1s, params: {{proxy: api, delay: 1ms}}}}]\n\
         probes: [{{name: buy, url: 'http://{listen}/', interval: 100ms, timeout: 500ms}}]\n\
         hypotheses: [error_rate < 5%]\n",
        upstream.address
    );
    let result = find(&sandbox, &yaml, "slow.delay=8s..9s --output json").exits(3).json();
    let quick = trials(&result).iter().find(|trial| trial["quick"] == true).unwrap();
    assert_eq!(
        quick["reason"],
        "Probe `buy` had failures. A quick trial is stricter than `error_rate < 5%`: no sample may fail."
    );
    let run = sandbox.squall(&["report", quick["runId"].as_str().unwrap(), "--output", "json"]).json();
    assert!(run["reason"].as_str().unwrap().ends_with("<= 0% in a quick trial."), "{run:#}");
    assert!(trials(&result).iter().all(|trial| trial["p95Ms"].is_null()), "{result:#}");
}

#[test]
fn the_gentle_end_may_be_the_larger_and_the_load_can_be_varied() {
    let sandbox = Sandbox::new();
    let upstream = Server::healthy();
    let listen = free_address();
    let load = format!("load: {{rate: 10, requests: [{{url: 'http://{listen}/'}}]}}");
    let yaml = file(&listen, &listen, &upstream.address, &load).replace("error_rate < 50%", "load.rps > 100");
    let result = find(&sandbox, &yaml, "load.rate=400..25 --precision 100 --output json").exits(0).json();
    let side = |key: &str| result[key].as_str().unwrap().parse::<u32>().unwrap();
    assert!(
        trials(&result)[0]["value"] == "400" && side("holdsAt") >= 100 && side("holdsAt") > side("breaksAt"),
        "{result:#}"
    );
}

#[test]
fn a_failure_that_outlives_its_fault_is_a_break_and_ends_the_search_unless_a_restart_mends_it() {
    for has_service in [false, true] {
        let sandbox = Sandbox::new();
        let upstream = Server::healthy();
        let listen = free_address();
        let dependency = listen.clone();
        let is_wedged = Arc::new(AtomicBool::new(false));
        let mended = sandbox.path("mended");
        let front = Server::new(move |_| {
            if std::fs::remove_file(&mended).is_ok() {
                is_wedged.store(false, Ordering::SeqCst);
            }
            let has_failed = !answers(&dependency, Duration::from_millis(500));
            reply(!(is_wedged.fetch_or(has_failed, Ordering::SeqCst) || has_failed))
        });
        let service =
            if has_service { "services: [{name: s, command: 'touch mended; exec sleep 600'}]" } else { "" };
        // It holds for as long as the fault is on, whatever the answers are.
        let yaml = file(&front.address, &listen, &upstream.address, service)
            .replace("error_rate < 50%", "p50 < 10s");
        let found = find(&sandbox, &yaml, "slow.delay=2s..3s --precision 50 --settle 300ms --output json");
        let result = found.exits(3).json();
        assert_eq!(trials(&result)[0]["neededRestart"], has_service);
        assert_eq!((&result["holdsAt"], &trials(&result)[0]["cause"]), (&Value::Null, &"recovery".into()));
        assert_eq!((result["outlived"] == "2s", trials(&result).len() == 1), (!has_service, !has_service));
    }
}

#[test]
fn a_listener_that_outlives_its_service_is_not_taken_for_the_restarted_one() {
    let sandbox = Sandbox::new();
    let upstream = Server::healthy();
    let listen = free_address();
    let ready = free_address();
    let dependency = listen.clone();
    let is_wedged = AtomicBool::new(false);
    let front = Server::new(move |_| {
        let has_failed = !answers(&dependency, Duration::from_millis(500));
        reply(!(is_wedged.fetch_or(has_failed, Ordering::SeqCst) || has_failed))
    });
    let alias = format!("[::ffff:{}", listen.replace(':', "]:"));
    let services = format!(
        "services: [{{name: proxied, command: 'exec sleep 600', ready: '{alias}'}}, \
         {{name: db, command: 'touch started; exec sleep 600', ready: '{ready}'}}]"
    );
    let yaml = file(&front.address, &listen, &upstream.address, &services);
    let search = start(&sandbox, &yaml, "slow.delay=2s..3s --settle 300ms");
    wait_until("the service has started", || sandbox.has("started"));
    let _listener = TcpListener::bind(&ready).unwrap();
    search.finish().exits(3).says("`db` was not started: its port is in use");
}

#[test]
fn an_interrupt_rolls_back_and_tells_what_is_known() {
    for by_signal in [true, false] {
        let sandbox = Sandbox::new();
        let victim = Victim::new();
        let server = Server::healthy();
        let flags = format!("pause.duration=200ms..50s --allow-pid {}", victim.pid);
        let mut search = start(&sandbox, &victim.pause_scenario(&server, "1s"), &flags);
        search.wait_for_notice("200ms: held");
        wait_until("the harsh end is tried", || victim.is_stopped());
        if by_signal {
            signal(search.process.pid(), Signal::INT);
        } else {
            sandbox
                .squall(&["destroy", sandbox.statuses(&["--type", "search"])[0]["id"].as_str().unwrap()])
                .exits(0);
        }
        search.finish().exits(130).says("holds at 200ms").says("interrupted").never_says("whole range");
        assert!(!victim.is_stopped());
    }
}

#[test]
fn bad_ranges_and_missing_grants_start_nothing() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let (front, _upstream, yaml) = impatient(500);
    for (flags, exit) in [
        ("slow.delay=10..5s", 2),
        ("slow.delay=5s", 2),
        ("slow.delay=1s..1s", 2),
        ("slow.delay=1s..5s --require 9s", 2),
        ("slow.delay=10..500", 1),
        ("slw.delay=1s..5s", 1),
        ("slow.dealy=1s..5s", 1),
        ("slow.duration=1s..5m", 2),
    ] {
        find(&sandbox, &yaml, flags).exits(exit).record(&transcript);
    }
    assert!(front.requests().is_empty());
    drop(front);
    find(&sandbox, &yaml, "slow.delay=1s..5s --settle 0").exits(1).record(&transcript);
}

#[test]
#[ignore = "long: waits out every trial of a whole search"]
fn the_demo_finds_the_shops_timeout() {
    let found = Sandbox::new().squall(&["demo", "find", "--output", "json"]).exits(0).json();
    assert_eq!(found["shape"], "boundary", "{found:#}");
}

/// The text of the element of `find.html` that has this id.
fn on_the_page(sandbox: &Sandbox, id: &str) -> String {
    let source = sandbox.read("reports/find.html");
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let page = roxmltree::Document::parse_with_options(&source, options).unwrap();
    let element = page.descendants().find(|node| node.attribute("id") == Some(id)).unwrap();
    element.descendants().filter(roxmltree::Node::is_text).filter_map(|node| node.text()).collect()
}

/// Pastes a command into a shell in which `squall` is the program under test.
fn paste(sandbox: &Sandbox, command: &str, variables: &[(&str, &str)]) -> Finished {
    let script = format!("squall() {{ \"$0\" \"$@\"; }}; {command}");
    let mut shell = sandbox.command("sh");
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_squall")]).envs(variables.iter().copied());
    sandbox.start_command(&mut shell).finish()
}

#[test]
fn the_page_names_the_fault_and_its_commands_break_the_service_again() {
    let sandbox = Sandbox::new();
    let (_front, _upstream, yaml) = impatient(500);
    sandbox.write("it's a shop.yaml", yaml);
    let flags = "--vary slow.delay=10ms..1s --precision 100% --set slow.duration=400ms --allow-target *.test --seed 7";
    let args: Vec<&str> = ["find", "it's a shop.yaml"].into_iter().chain(flags.split(' ')).collect();
    sandbox.squall(&args).exits(0);
    let facts = on_the_page(&sandbox, "reproduce");
    for fact in ["slow http.latency", "proxy dep", "delay of slow, in ms and s"] {
        assert!(facts.contains(fact), "{facts}");
    }
    let curve = on_the_page(&sandbox, "curve");
    assert!(curve.contains(" 0%") && !curve.contains("e0"), "{curve}");

    let breaks = sandbox.json("reports/find.json")["breaksAt"].as_str().unwrap().to_owned();
    let command = on_the_page(&sandbox, "breaking-point");
    assert!(command.contains(&format!("slow.duration=400ms --set slow.delay={breaks} ")), "{command}");
    paste(&sandbox, &command, &[]).exits(3);
    assert_eq!(sandbox.report()["faultLog"][0]["tunables"]["delay"], breaks);

    let command = on_the_page(&sandbox, "search");
    let expected = r"squall find 'it'\''s a shop.yaml' --set slow.duration=400ms --vary slow.delay=10ms..1s --precision 100% --seed 7 '--allow-target=*.test'";
    assert_eq!(command, expected);
    paste(&sandbox, &command, &[]).exits(0).says("breaks at");
}

#[test]
fn the_commands_on_the_page_take_their_secrets_from_variables() {
    let sandbox = Sandbox::new();
    let upstream = Server::healthy();
    let listen = free_address();
    let yaml = format!(
        "apiVersion: squall/v1\nmetadata: {{name: client}}\n\
         proxies: [{{name: dep, listen: '{listen}', upstream: '{}', calledFromOutside: true}}]\n\
         faults: [{{name: slow, kind: http.latency, params: {{proxy: dep, delay: 1ms}}}}]\n",
        upstream.address
    );
    sandbox.write("a.yaml", yaml);
    let url = format!("http://{listen}/");
    let own = ["find", "a.yaml", "--vary", "slow.delay=10ms..3s", "--precision", "100%", "--timeout", "30s"];
    let set = ["--set", "slow.match.headers={X-Api-Key: hunter2hunter2}", "--"];
    let client = ["curl", "-sf", "--noproxy", "*", "-m", "0.5", "-H", "X-Api-Key: hunter2hunter2", &url];
    let client = [&client[..], &["-A", "agent/hunter2hunter2"]].concat();
    sandbox.squall(&[&own[..], &set, &client].concat()).exits(0).says("breaks at");
    assert!(!sandbox.read("reports/find.html").contains("hunter2"));

    let command = on_the_page(&sandbox, "breaking-point");
    let secrets = [("SQUALL_SET_1", "{X-Api-Key: other secret}"), ("SQUALL_SECRET_1", "other secret")];
    assert!(
        secrets
            .iter()
            .all(|(name, _)| on_the_page(&sandbox, "reproduce").contains(&format!("set {name} to")))
    );
    paste(&sandbox, &command, &secrets).exits(3).says("breaks at");
    assert_eq!(on_the_page(&sandbox, "breaking-point"), command, "the page that gave the command stays");
}
