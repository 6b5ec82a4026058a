//! Squall's own trouble is never blamed on the service.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::support::{BINARY, Sandbox, Server, free_address, proxied, scenario, transcript};

const IDLE_FAULT: &str =
    "faults: [{name: f, kind: exec, duration: 1s, params: {inject: 'true', undo: 'true'}}]";

#[test]
fn running_out_of_descriptors_is_no_violation_and_names_the_limit() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let listen = free_address();
    let yaml = scenario(&format!(
        "faults: [{{name: slow, kind: http.latency, duration: 2s, params: {{listen: '{listen}', upstream: '{}', delay: 1s}}}}]\n\
         load: {{rate: 200, requests: {{url: 'http://{listen}/'}}}}\nhypotheses: [error_rate < 1%, p99 < 1200ms]",
        server.address
    ));
    sandbox.write("test.chaos.yaml", yaml);
    let mut limited = sandbox.command("sh");
    limited.args(["-c", "ulimit -n 256; exec \"$0\" run test.chaos.yaml --junit junit.xml", BINARY]);
    sandbox.start_command(&mut limited).finish().exits(4).says("the limit is 256").says("ulimit -n");
    assert!(!sandbox.read("junit.xml").contains("<failure"));
}

/// Starts a server that answers one request on each connection, and closes the connection as the next one arrives.
fn server_that_always_wins_the_race() -> String {
    let address = free_address();
    let listener = TcpListener::bind(&address).unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            std::thread::spawn(move || {
                let mut lines = BufReader::new(stream.try_clone().unwrap()).lines().map_while(Result::ok);
                lines.find(String::is_empty)?;
                stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").ok()?;
                lines.next()
            });
        }
    });
    address
}

#[test]
fn an_idle_connection_that_closes_as_it_is_reused_is_no_failure() {
    let url = format!("url: 'http://{}/', method: POST", server_that_always_wins_the_race());
    let yaml = scenario(&format!(
        "{IDLE_FAULT}\nprobes: [{{{url}, interval: 50ms}}]\nload: {{rate: 200, requests: {{{url}}}}}\n\
         hypotheses: [error_rate <= 0, load.error_rate <= 0]"
    ));
    let sandbox = Sandbox::new();
    sandbox.run(&yaml, &[]).exits(0);
    assert_eq!(sandbox.report()["probeSummary"][0]["failed"], 0);
}

#[test]
fn every_reset_by_a_fault_is_a_failure() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = proxied(&server.address, "http.reset", "percent: 50", "hypotheses: [error_rate < 5%]");
    let listen = yaml.split('\'').nth(1).unwrap();
    sandbox.run(&format!("{yaml}load: {{rate: 50, requests: {{url: 'http://{listen}/'}}}}"), &[]).exits(3);
    let report = sandbox.report();
    let failed =
        report["probeSummary"][0]["failed"].as_u64().unwrap() + report["load"]["failed"].as_u64().unwrap();
    assert_eq!(report["faultLog"][0]["effect"]["touched"], failed);
}

#[test]
fn a_probe_too_slow_to_show_recovery_is_inconclusive() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = proxied(&server.address, "http.latency", "delay: 1ms", "hypotheses: [recovery < 5s]");
    sandbox
        .run(&yaml.replace("interval: 25ms", "interval: 400ms"), &[])
        .exits(4)
        .never_says("did not recover");
}

#[test]
fn a_probes_command_runs_in_the_scenarios_folder() {
    let sandbox = Sandbox::new();
    sandbox.write("sub/marker", "");
    let probe = "steadyState: [{type: cmd, command: test -e marker, timeout: 1m}]";
    sandbox.write("sub/test.chaos.yaml", scenario(&format!("{IDLE_FAULT}\n{probe}")));
    sandbox.squall(&["run", "sub/test.chaos.yaml"]).exits(0);
}

#[test]
fn two_services_cannot_be_ready_at_one_address() {
    let transcript = transcript!();
    let yaml = scenario(&format!(
        "{IDLE_FAULT}\nprobes: [{{url: 'http://127.0.0.1:9/'}}]\nservices:\n\
         - {{name: one, command: x, ready: '127.0.0.1:9'}}\n- {{name: two, command: x, ready: 'http://localhost:9/health'}}"
    ));
    Sandbox::new().validate(yaml, &[]).exits(1).record(&transcript);
}
