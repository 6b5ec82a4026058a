//! Services start in order, explain their failures, and never outlive the run.

use std::net::TcpStream;
use std::process::Stdio;

use crate::support::{
    BINARY, Owned, Sandbox, Server, Signal, free_address, is_running, proxied, scenario, signal, transcript,
    wait_until,
};

/// A service's command that ignores SIGTERM, and starts one child in its process group and one outside it.
const STUBBORN: &str =
    "trap '' TERM; sleep 600 & echo $! > child; setsid sleep 600 & echo $! > escaped; echo $$ > leader; wait";

fn with_service(server: &Server, service: &str) -> String {
    proxied(
        &server.address,
        "http.latency",
        "delay: 1ms",
        &format!("hypotheses: [error_rate < 5%]\nservices:\n  - {service}"),
    )
}

fn stubborn_pids(sandbox: &Sandbox) -> [i32; 3] {
    ["leader", "child", "escaped"].map(|name| sandbox.pid_in(name))
}

#[test]
fn a_service_runs_in_the_scenarios_folder_and_ends_with_all_that_it_started() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let service = format!(
        "{{name: app, env: {{GREETING: hello}}, command: \"echo $GREETING > said; cd ..; {STUBBORN}\"}}"
    );
    sandbox.write("sub/test.chaos.yaml", with_service(&server, &service));
    sandbox.squall(&["run", "sub/test.chaos.yaml"]).exits(0).says("service `app`: echo $GREETING");
    assert_eq!(sandbox.read("sub/said"), "hello\n");
    assert_eq!(stubborn_pids(&sandbox).map(is_running), [false; 3]);
}

#[test]
fn signals_roll_back_and_write_no_report() {
    std::thread::scope(|scope| {
        for interrupt in [Signal::INT, Signal::TERM, Signal::HUP] {
            scope.spawn(move || {
                let sandbox = Sandbox::new();
                let server = Server::healthy();
                let yaml = with_service(&server, &format!("{{name: app, command: \"{STUBBORN}\"}}"))
                    .replace("duration: 1s", "duration: 10m");
                let mut run = sandbox.start_run(&yaml, &["--yes", "--junit", "junit.xml"]);
                run.wait_for_notice("`fault` started");
                signal(run.process.pid(), interrupt);
                // The service takes its whole grace to go, so this one arrives during the rollback.
                run.wait_for_notice("`fault` ended");
                signal(run.process.pid(), interrupt);
                run.finish().exits(130).says("interrupted");
                assert_eq!(stubborn_pids(&sandbox).map(is_running), [false; 3]);
                assert!(
                    !sandbox.has("report.json") && !sandbox.has("report.html") && !sandbox.has("junit.xml")
                );
            });
        }
    });
}

#[test]
fn a_signal_while_a_service_is_starting_ends_it() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let service = format!(
        "{{name: app, command: 'echo $$ > pid; exec sleep 600', ready: '{}', readyTimeout: 10m}}",
        free_address()
    );
    let run = sandbox.start_run(&with_service(&server, &service), &[]);
    let pid = sandbox.pid_in("pid");
    signal(run.process.pid(), Signal::INT);
    run.finish().exits(130);
    assert!(!is_running(pid));
}

#[test]
fn a_service_that_exits_early_shows_its_output_without_its_secrets() {
    let transcript = transcript!();
    let sandbox = Sandbox::new().with_env("DB_PASS", "swordfish\nswordfish2");
    let server = Server::healthy();
    let service = format!(
        "{{name: app, env: {{P: '${{env:DB_PASS}}'}}, command: 'echo \"login $P denied\" >&2; exit 9', ready: '{}'}}",
        free_address()
    );
    let run = sandbox.run(&with_service(&server, &service), &[]).exits(1);
    run.record(&transcript).never_says("swordfish");
    assert!(server.requests().is_empty());
}

#[test]
fn a_service_that_never_gets_ready_is_an_error() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let service = format!(
        "{{name: app, command: 'echo $$ > pid; echo warming $((1+1)); exec sleep 600', ready: 'http://{}/', readyTimeout: 2s}}",
        free_address()
    );
    sandbox.run(&with_service(&server, &service), &[]).exits(1).record(&transcript);
    assert!(!is_running(sandbox.pid_in("pid")) && server.requests().is_empty());
}

#[test]
fn a_stale_server_is_not_taken_for_the_service() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let service = format!("{{name: app, command: 'touch started', ready: '{}'}}", server.address);
    sandbox.run(&with_service(&server, &service), &[]).exits(1).record(&transcript);
    assert!(!sandbox.has("started"));
}

#[test]
fn a_stale_front_end_that_comes_to_life_with_an_earlier_service_is_not_taken_either() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let back_end = sandbox.path("back-end-is-up");
    let [app, stale] =
        [back_end.clone(), back_end].map(|file| Server::new(move |_| crate::search::reply(file.exists())));
    let services = format!(
        "{{name: app, command: 'touch back-end-is-up; exec sleep 600', ready: 'http://{0}/'}}\n  \
         - {{name: front, command: 'exec sleep 600', ready: 'http://{1}/'}}",
        app.address, stale.address
    );
    sandbox.run(&with_service(&server, &services), &[]).exits(1).record(&transcript);
}

#[test]
fn a_service_may_be_ready_at_the_address_of_a_proxy() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let listen = free_address();
    let yaml = scenario(&format!(
        "proxies: [{{name: p, listen: '{listen}', upstream: '{}'}}]\n\
         services: [{{name: app, command: 'exec sleep 600', ready: '{listen}'}}]\n\
         faults: [{{name: f, kind: http.latency, duration: 1s, params: {{proxy: p, delay: 1ms}}}}]\n\
         probes: [{{url: 'http://{listen}/', interval: 50ms}}]",
        server.address
    ));
    sandbox.run(&yaml, &[]).exits(0);
}

#[test]
fn a_daemon_that_leaves_the_group_and_drops_its_environment_is_ended() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let service = "{name: app, command: 'env -i setsid sleep 600 & echo $! > daemon'}";
    sandbox.run(&with_service(&server, service), &[]).exits(0);
    let daemon = sandbox.pid_in("daemon");
    let has_survived = is_running(daemon);
    if has_survived {
        signal(daemon, Signal::KILL);
    }
    assert!(!has_survived);
}

#[test]
fn an_unhealthy_start_names_the_upstream_that_is_not_there() {
    let transcript = transcript!();
    let upstream = free_address();
    let yaml = proxied(&upstream, "http.latency", "delay: 1ms", "hypotheses: [error_rate < 5%]");
    Sandbox::new()
        .run(&yaml, &[])
        .exits(1)
        .record(&transcript)
        .says(&format!("cannot reach its upstream {upstream}"));
}

#[test]
fn a_supervised_service_is_started_again() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = with_service(&server, "{name: app, restart: true, command: 'echo $$ > pid; exec sleep 600'}");
    let mut run = sandbox.start_run(&yaml.replace("duration: 1s", "duration: 10m"), &["--yes"]);
    run.wait_for_notice("`fault` started");
    let first = sandbox.pid_in("pid");
    signal(first, Signal::KILL);
    wait_until("the service runs again", || sandbox.pid_in("pid") != first);
    signal(run.process.pid(), Signal::TERM);
    run.finish().exits(130).says("was killed by signal 9 and was started again");
    assert!(!is_running(sandbox.pid_in("pid")));
}

#[test]
fn closed_output_does_not_stop_a_run_or_its_rollback() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let address = free_address();
    let service = format!(
        "{{name: app, command: '\"$SQUALL_BIN\" demo payments --listen {address}', ready: '{address}'}}"
    );
    sandbox.write("test.chaos.yaml", with_service(&server, &service));
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = sandbox.command(BINARY);
    command.args(["run", "test.chaos.yaml"]).stdout(writer.try_clone().unwrap()).stderr(Stdio::from(writer));
    assert_eq!(Owned::spawn(&mut command).wait().code(), Some(0));
    assert!(sandbox.has("report.json") && TcpStream::connect(address).is_err());
}
