//! The `failpoint` kind, against a service that embeds the SDK.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::Value;
use squall_failpoint::Failpoints;

use crate::support::{
    FailpointService, Finished, Reply, Sandbox, Server, Signal, Started, free_address, repository, samples,
    scenario, signal, transcript, wait_until,
};

/// A token that is too short for the redactor to mask, so it stays out of the output only if Squall never prints it.
const TOKEN: &str = "q~z";
const ARM: &str = r#"{"name":"db-write","armed":true}"#;
const DISARM: &str = r#"{"name":"db-write","armed":false}"#;

fn arming(params: &str, duration: &str, probed: &str) -> String {
    scenario(&format!(
        "faults:\n  - {{name: hook, kind: failpoint, duration: {duration}, params: {params}}}\n\
         probes: [{{name: api, url: 'http://{probed}/', interval: 25ms, timeout: 10s}}]\n\
         hypotheses: [recovery < 1m]"
    ))
}

fn short_run(service: &FailpointService) -> String {
    arming(&service.params(), "500ms", service.address())
}

/// Starts a run whose fault is too long to end during the test.
fn start_long_run(sandbox: &Sandbox, service: &FailpointService) -> Started {
    sandbox.start_run(&arming(&service.params(), "10m", service.address()), &["--yes"])
}

fn create(sandbox: &Sandbox, url: &str, name: &str, token: &str) -> Finished {
    sandbox.squall(&["create", "failpoint", "--url", url, "--name", name, "--token", token]).never_says(token)
}

fn hold(sandbox: &Sandbox, service: &FailpointService) -> String {
    create(sandbox, &service.url(), FailpointService::HOOK, TOKEN).exits(0).stdout.trim().to_owned()
}

fn record(sandbox: &Sandbox, id: &str) -> Value {
    sandbox.squall(&["status", id, "--output", "json"]).never_says(TOKEN).json()
}

fn records(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.squall(&["status", "--output", "json"]).never_says(TOKEN).json().as_array().unwrap().clone()
}

fn flag() -> (Arc<AtomicBool>, Arc<AtomicBool>) {
    let flag = Arc::new(AtomicBool::new(false));
    (flag.clone(), flag)
}

#[test]
fn a_run_arms_the_hook_for_its_duration_and_holds() {
    let service = FailpointService::new(TOKEN);
    let proxy = Server::healthy();
    let sandbox = Sandbox::new().with_env("http_proxy", &format!("http://{}", proxy.address));
    let sandbox = sandbox.with_env("no_proxy", "").with_env("NO_PROXY", "");
    sandbox.run(&arming(&service.params(), "1s", service.address()), &[]).exits(0);

    let report = sandbox.report();
    let failed = |phase| samples(&report, "api", phase).iter().any(|sample| sample["status"] == 500);
    assert!(failed("inject") && !service.is_armed());
    let effect = &report["faultLog"][0]["effect"];
    assert_eq!((&effect["landed"], &effect["evidence"]), (&true.into(), &"confirmed".into()));
    let bodies = service.control_requests().into_iter().map(|request| request.body);
    assert_eq!(bodies.filter(|body| !body.is_empty()).collect::<Vec<_>>(), [ARM, DISARM]);
    assert!(proxy.requests().is_empty());
}

#[test]
fn create_and_destroy_work_through_the_sdks_own_listener() {
    let sandbox = Sandbox::new();
    let failpoints = Failpoints::new("*", "Mixed Cäse");
    let url = format!("http://{}", failpoints.listen(free_address()).unwrap().unwrap());
    let [first, second] =
        ["one", "it's \"two\""].map(|name| create(&sandbox, &url, name, "Mixed Cäse").exits(0));
    sandbox.squall(&["destroy", first.stdout.trim()]).exits(0);
    assert!(!failpoints.is_armed("one") && failpoints.is_armed("it's \"two\""));
    sandbox.squall(&["destroy", second.stdout.trim()]).exits(0);
    assert!(!failpoints.is_armed("it's \"two\""));
}

#[test]
fn the_hook_is_disarmed_after_the_runner_is_killed() {
    let sandbox = Sandbox::new();
    let service = FailpointService::new(TOKEN);
    let run = start_long_run(&sandbox, &service);
    wait_until("the hook is armed", || service.is_armed());
    signal(run.process.pid(), Signal::KILL);
    wait_until("the hook is disarmed", || !service.is_armed());
    sandbox.squall(&["recover"]).exits(0);
}

#[test]
fn an_arm_that_arrives_after_the_first_disarm_is_disarmed_too() {
    let (disarmed, _) = flag();
    let (arrived, has_arrived) = flag();
    let service = FailpointService::behind(TOKEN, move |request, sdk| {
        if request.body == ARM {
            wait_until("a disarm has overtaken the arm", || disarmed.load(SeqCst));
        }
        let reply = sdk();
        disarmed.fetch_or(request.body == DISARM, SeqCst);
        arrived.fetch_or(request.body == ARM, SeqCst);
        reply
    });
    let sandbox = Sandbox::new();
    let run = start_long_run(&sandbox, &service);
    wait_until("the arm is sent", || service.control_requests().iter().any(|request| request.body == ARM));
    signal(run.process.pid(), Signal::KILL);
    wait_until("the arm arrives", || has_arrived.load(SeqCst));
    wait_until("the hook is disarmed", || !service.is_armed());
    sandbox.squall(&["recover"]).exits(0);
}

#[test]
fn an_arm_that_is_never_answered_is_an_error_and_is_disarmed() {
    let transcript = transcript!();
    let service = FailpointService::behind(TOKEN, |request, sdk| match (sdk(), request.body.as_str()) {
        (_, ARM) => Reply::Silence,
        (reply, _) => reply,
    });
    create(&Sandbox::new(), &service.url(), "db-write", TOKEN).exits(1).record(&transcript);
    assert!(!service.is_armed());
}

#[test]
fn a_failed_disarm_is_exit_5_until_recover_succeeds() {
    let refusal: fn() -> Reply = || Reply::Status(401, format!("{TOKEN} is wrong"));
    for (answer, why) in [
        (refusal, "refused the token"),
        (|| Reply::Silence, "did not answer within 2s"),
        (Reply::ok, "still lists it as armed"),
    ] {
        let (mended, is_mended) = flag();
        let service = FailpointService::behind(TOKEN, move |request, sdk| {
            if request.body == DISARM && !is_mended.load(SeqCst) { answer() } else { sdk() }
        });
        let sandbox = Sandbox::new();
        let run = sandbox.run(&short_run(&service), &[]).exits(5).never_says(TOKEN);
        run.says("failpoint `db-write`").says(why).says(&format!("-d '{DISARM}' '{}'", service.url()));
        sandbox.squall(&["recover"]).exits(5).never_says(TOKEN);
        assert_eq!(records(&sandbox)[0]["status"], "stuck");
        assert!(service.is_armed() && !sandbox.read("report.json").contains(TOKEN));

        mended.store(true, SeqCst);
        sandbox.squall(&["recover"]).exits(0);
        assert!(!service.is_armed());
    }
}

#[test]
fn a_second_run_on_the_same_hook_is_refused_and_names_the_first() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let service = FailpointService::new(TOKEN);
    let first = hold(&sandbox, &service);
    sandbox.run(&short_run(&service), &[]).exits(2).record(&transcript).says(&first).never_says(TOKEN);
    create(&sandbox, &format!("{}/?x=1", service.url()), "db-write", TOKEN)
        .exits(2)
        .record(&transcript)
        .says(&first);
    assert!(service.is_armed());
    sandbox.squall(&["destroy", &first]).exits(0);
    sandbox.run(&short_run(&service), &[]).exits(0);
}

#[test]
fn a_hook_that_was_already_armed_stays_armed() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let service = FailpointService::new(TOKEN);
    service.arm();
    create(&sandbox, &service.url(), "db-write", TOKEN).exits(1).record(&transcript);
    sandbox.squall(&["recover"]).exits(0);
    assert!(service.is_armed());
}

#[test]
fn a_refused_arm_is_a_clear_error_and_leaves_no_lease() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let service = FailpointService::new(TOKEN);
    let elsewhere = Server::healthy();
    let target = format!("http://{}/", elsewhere.address);
    let redirecting = Server::new(move |_| Reply::Redirect(target.clone()));
    let web_page =
        Server::new(
            |request| if request.body.is_empty() { Reply::ok() } else { Reply::Status(405, TOKEN.into()) },
        );
    let forgetful = Server::new(|_| Reply::Status(200, r#"{"allowed":["db-write"],"armed":null}"#.into()));
    for (url, name, token) in [
        (service.url(), "db-write", "w~g"),
        (service.url(), "db-read", TOKEN),
        (format!("http://{}", free_address()), "db-write", TOKEN),
        (format!("http://{}", redirecting.address), "db-write", TOKEN),
        (format!("http://{}", web_page.address), "db-write", TOKEN),
        (format!("http://{}", forgetful.address), "db-write", TOKEN),
    ] {
        create(&sandbox, &url, name, token).exits(1).record(&transcript);
    }
    sandbox.squall(&["recover"]).exits(0);
    assert!(records(&sandbox).iter().all(|record| record["status"] == "failed"));
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn any_2xx_will_do_from_an_endpoint_that_takes_only_post() {
    let service = FailpointService::behind(TOKEN, |request, sdk| {
        sdk();
        Reply::Status(if request.body.is_empty() { 405 } else { 202 }, "x".repeat(3 << 20))
    });
    Sandbox::new().run(&short_run(&service), &[]).exits(0).says("the service accepted the request");
    assert!(!service.is_armed());
}

#[test]
fn a_service_that_restarts_or_goes_away_is_noticed_and_leaves_nothing_to_undo() {
    let sandbox = Sandbox::new();
    let service = FailpointService::new(TOKEN);
    let is_noticed = |id: &str, why: &str| {
        wait_until(why, || record(&sandbox, id)["error"].as_str().is_some_and(|error| error.contains(why)));
        sandbox.squall(&["destroy", id]).exits(0);
        assert_eq!(record(&sandbox, id)["effect"]["landed"], false);
    };
    let id = hold(&sandbox, &service);
    service.restart();
    is_noticed(&id, "no longer armed");
    let id = hold(&sandbox, &service);
    service.stop();
    is_noticed(&id, "no longer listens");
}

#[test]
fn a_hook_that_is_lost_early_makes_the_run_inconclusive() {
    // The short fault ends before the first routine look at the hook.
    for duration in ["500ms", "3s"] {
        let service = FailpointService::behind(TOKEN, |request, sdk| match request.body.as_str() {
            ARM => Reply::Status(200, r#"{"armed":["db-write"]}"#.into()),
            _ => sdk(),
        });
        let yaml = arming(&service.params(), duration, service.address());
        Sandbox::new().run(&yaml, &[]).exits(4).says("no longer armed");
    }
}

#[test]
fn a_slow_answer_is_not_a_loss() {
    let (slow, is_slow) = flag();
    let service = FailpointService::behind(TOKEN, move |request, sdk| {
        if request.body.is_empty() && is_slow.load(SeqCst) { Reply::Silence } else { sdk() }
    });
    let sandbox = Sandbox::new();
    let id = hold(&sandbox, &service);
    slow.store(true, SeqCst);
    let asked = service.control_requests().len();
    wait_until("it asks again after a time-out", || service.control_requests().len() >= asked + 2);
    assert_eq!(record(&sandbox, &id)["status"], "active");
    slow.store(false, SeqCst);
    sandbox.squall(&["destroy", &id]).exits(0);
    assert_eq!(record(&sandbox, &id)["effect"]["landed"], true);
}

#[test]
fn no_command_or_report_shows_the_token() {
    let sandbox = Sandbox::new();
    let service = FailpointService::new(TOKEN);
    sandbox.run(&short_run(&service), &["--junit", "junit.xml"]).exits(0).never_says(TOKEN);
    let run = sandbox.report()["runId"].as_str().unwrap().to_owned();
    let url = service.url();
    let id = hold(&sandbox, &service);
    let set = format!("hook.token={TOKEN}");
    let commands: [&[&str]; 10] = [
        &["status"],
        &["status", &id],
        &["destroy", &id],
        &["validate", "test.chaos.yaml"],
        &["run", "test.chaos.yaml", "--dry-run", "--set", &set],
        &["create", "failpoint", "--url", &url, "--name", "db-write", "--token", TOKEN, "--dry-run"],
        &["report", &run],
        &["report", &id],
        &["recover"],
        &["halt"],
    ];
    for command in commands {
        for output in ["text", "json"] {
            sandbox.squall(&[command, &["--output", output]].concat()).exits(0).never_says(TOKEN);
        }
    }
    for file in ["report.json", "report.html", "junit.xml", "home/audit.log"] {
        assert!(sandbox.has(file) && !sandbox.read(file).contains(TOKEN), "{file}");
    }
}

#[test]
fn bad_parameters_and_other_hosts_are_refused_from_the_file_alone() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    for (params, code) in [
        ("{url: 'http://127.0.0.1:1/', name: a}", 1),
        ("{url: 'http://127.0.0.1:1/', name: ' ', token: q~z}", 1),
        ("{url: 'http://127.0.0.1:1/', name: a, token: ''}", 1),
        (r#"{url: 'http://127.0.0.1:1/', name: a, token: "q~z\nq~z"}"#, 1),
        ("{url: '127.0.0.1:1', name: a, token: q~z}", 1),
        ("{url: 'http://orders.invalid/', name: a, token: q~z}", 2),
    ] {
        sandbox
            .validate(arming(params, "1s", "127.0.0.1:1"), &[])
            .exits(code)
            .record(&transcript)
            .never_says(TOKEN);
    }
}

#[test]
#[ignore = "needs Cargo, which compiles the example service"]
fn the_example_scenario_holds() {
    let example = fs::read_to_string(repository().join("examples/failpoint.chaos.yaml")).unwrap();
    let example = example
        .replace("127.0.0.1:18090", &free_address())
        .replace("127.0.0.1:18091", &free_address())
        .replace("exec cargo", &format!("cd '{}' && exec cargo", repository().display()));
    Sandbox::new().run(&example, &[]).exits(0).says("every fault landed");
}
