//! The end of a run must be healthy: a service that has died violates it, and every report tells of restarts.

use crate::support::{Sandbox, Server, proxied, transcript};

const ALL_FORMATS: [&str; 4] = ["--junit", "junit.xml", "--markdown", "summary.md"];

/// A scenario whose probe stays healthy whatever becomes of its `services`, with one more fault.
fn beside_a_healthy_probe(server: &Server, services: &str, fault: &str) -> String {
    let rest = format!("hypotheses: [error_rate < 5%]\nservices:\n{services}");
    let yaml = proxied(&server.address, "http.latency", "delay: 1ms", &rest);
    yaml.replace("faults: [", &format!("faults: [{{name: other, duration: 1s, {fault}}}, "))
        .replace("recover: 500ms", "recover: 2s")
}

fn until(file: &str) -> String {
    format!("until test -e {file}; do sleep 0.05; done")
}

#[test]
fn a_service_that_dies_after_the_fault_violates_the_run_although_no_probe_calls_it() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let services = format!("- {{name: worker, command: '{}; exit 7'}}", until("undone"));
    let yaml = beside_a_healthy_probe(
        &server,
        &services,
        "kind: exec, params: {inject: 'true', undo: touch undone}",
    );
    sandbox.run(&yaml, &ALL_FORMATS).exits(3).says("Service `worker` exited with status 7");
    assert_eq!(sandbox.report()["services"][0]["state"], "dead");
    assert!(sandbox.read("junit.xml").contains("<failure message=\"the service died\""));
}

#[test]
fn a_fault_excuses_the_service_that_it_killed_but_not_one_that_fell_with_it() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let database = "- {name: db, command: 'echo $$ > db.pid; exec sleep 600'}";
    let kill = "kind: process.kill, params: {service: db}";
    sandbox
        .run(&beside_a_healthy_probe(&server, database, kill), &["--yes"])
        .exits(0)
        .says("because a fault killed it");
    let by_command = "kind: exec, params: {inject: 'kill $(cat db.pid)'}";
    sandbox.run(&beside_a_healthy_probe(&server, database, by_command), &["--yes"]).exits(0);
    let ends_well = format!("- {{name: db, command: '{}'}}", until("flag"));
    let yaml = beside_a_healthy_probe(&server, &ends_well, "kind: exec, params: {inject: touch flag}");
    sandbox.run(&yaml, &["--yes"]).exits(4).says("nothing shows whether a fault's command ended it");

    let both =
        format!("{database}\n- {{name: app, command: 'while kill -0 $(cat db.pid); do sleep 0.02; done'}}");
    sandbox
        .run(&beside_a_healthy_probe(&server, &both, kill), &["--yes"])
        .exits(3)
        .says("Service `app` exited");
}

#[test]
fn a_service_may_finish_before_the_faults_but_not_crash() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let ending_with = |status: u8| {
        // The gate lets it go, and waits until it has gone.
        let rest = format!(
            "hypotheses: [error_rate < 5%]\nservices: [{{name: job, command: 'echo $$ > pid; {}; rm go; exit {status}'}}]\n\
             steadyState: [{{type: cmd, timeout: 1m, command: 'touch go; while kill -0 $(cat pid); do sleep 0.02; done'}}]",
            until("go")
        );
        sandbox.run(&proxied(&server.address, "http.latency", "delay: 1ms", &rest), &[])
    };
    ending_with(0).exits(0);
    ending_with(3).exits(1).record(&transcript);
}

#[test]
fn restarts_and_closing_probes_are_in_every_report() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let services = "- {name: worker, restart: true, command: 'exec sleep 600'}";
    let yaml = beside_a_healthy_probe(&server, services, "kind: process.kill, params: {service: worker}");
    let yaml =
        yaml.replace("probes:\n", "probes:\n  - {name: ledger, type: cmd, mode: EOT, command: 'true'}\n");
    let run = sandbox.run(&yaml, &[&ALL_FORMATS[..], &["--yes"]].concat()).exits(0);
    assert_eq!(sandbox.report()["services"][0]["restarts"], 1);
    for text in [run.stdout, sandbox.read("report.html"), sandbox.read("summary.md")] {
        assert!(text.contains("was restarted 1 time") && text.contains("closing probe"), "{text}");
    }
    let junit = sandbox.read("junit.xml");
    assert!(
        junit.contains("was restarted 1 time")
            && junit.contains(r#"classname="squall.probe.test" name="ledger""#),
        "{junit}"
    );
}

#[test]
fn a_search_sees_a_service_die_and_starts_it_again_for_the_next_trial() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let services = format!("- {{name: worker, command: '{}; rm undone; exit 7'}}", until("undone"));
    let yaml = beside_a_healthy_probe(
        &server,
        &services,
        "kind: exec, params: {inject: 'true', undo: touch undone}",
    );
    sandbox.write("test.chaos.yaml", yaml.replace("recover: 2s", "recover: 1s"));
    let search = sandbox.squall(&["find", "test.chaos.yaml", "--vary", "fault.delay=10ms..11ms"]);
    search.exits(3).says("none of the range holds: breaks at 10ms: service `worker` died");
}

#[test]
fn the_verdict_waits_for_a_restart_that_is_under_way() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let address = crate::support::free_address();
    let ending = |second_start: &str| {
        let command = format!(
            "if test -e pid; then {second_start}; fi; echo $$ > pid; exec \"$SQUALL_BIN\" demo payments --listen {address}"
        );
        let rest = format!(
            "  - {{type: cmd, mode: EOT, timeout: 1m, command: 'p=$(cat pid); kill -9 $p; while kill -0 $p; do sleep 0.02; done'}}\n\
             hypotheses: [error_rate < 5%]\nservices: [{{name: app, restart: true, ready: '{address}', command: '{command}'}}]"
        );
        let _ = std::fs::remove_file(sandbox.path("pid"));
        sandbox.run(&proxied(&server.address, "http.latency", "delay: 1ms", &rest), &[])
    };
    ending("sleep 1").exits(0).says("was restarted 1 time");
    ending("exit 1").exits(3).says("was not running at the end");
}

#[test]
fn a_server_that_dies_behind_its_wrapper_or_keeps_crashing_is_no_pass() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let address = crate::support::free_address();
    let with = |rest: &str| {
        proxied(
            &server.address,
            "http.latency",
            "delay: 1ms",
            &format!("{rest}\nhypotheses: [error_rate < 5%]"),
        )
    };
    let wrapped = with(&format!(
        "  - {{type: cmd, mode: EOT, timeout: 1m, command: 'p=$(cat pid); kill -9 $p; while kill -0 $p; do sleep 0.02; done'}}\n\
         services: [{{name: app, ready: '{address}', command: '\"$SQUALL_BIN\" demo payments --listen {address} & echo $! > pid; sleep 600; wait'}}]"
    ));
    sandbox.run(&wrapped, &[]).exits(3).says("Service `app` was found with its port closed");

    let looping = with("services: [{name: app, restart: true, command: 'sleep 1.1; exit 1'}]");
    let looping = looping.replace("baseline: 500ms", "baseline: 0s").replace("recover: 500ms", "recover: 6s");
    sandbox.run(&looping, &[]).exits(4).says("kept crashing after the faults");
}
