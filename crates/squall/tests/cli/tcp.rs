//! The `tcp.*` kinds, in scenarios and by hand.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::{Reply, Sandbox, Server, ask, free_address, get, number, proxied, scenario};

fn on_tcp(upstream: &str, kind: &str, params: &str) -> String {
    proxied(upstream, kind, params, "hypotheses: [error_rate <= 100%]")
        .replace("name: dep,", "name: dep, protocol: tcp,")
}

/// A TCP proxy named `dep`. Gives the address that it listens on.
pub(crate) fn prepare(sandbox: &Sandbox, upstream: &str) -> String {
    prepare_speaking(sandbox, "tcp", upstream)
}

pub(crate) fn prepare_speaking(sandbox: &Sandbox, protocol: &str, upstream: &str) -> String {
    let listen = free_address();
    let flags = ["--name", "dep", "--protocol", protocol, "--listen", &listen, "--upstream", upstream];
    sandbox.squall(&[&["prepare", "proxy"], &flags[..]].concat()).exits(0);
    listen
}

/// Keeps a fault on `dep` while `act` runs, and gives its effect.
pub(crate) fn under(sandbox: &Sandbox, fault: &str, act: impl FnOnce()) -> serde_json::Value {
    let id = sandbox.create(&format!("tcp {fault} --proxy dep").split(' ').collect::<Vec<_>>());
    act();
    sandbox.squall(&["destroy", &id]).exits(0);
    sandbox.status(&id)["effect"].clone()
}

#[test]
fn a_fault_with_its_own_addresses_gets_a_tcp_proxy_and_measures_its_delay() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let listen = free_address();
    let params = format!("listen: '{listen}', upstream: '{}', delay: 50ms", server.address);
    let yaml = scenario(&format!(
        "faults: [{{name: f, kind: tcp.latency, duration: 3s, params: {{{params}}}}}]\n\
         probes: [{{url: 'http://{listen}/', interval: 25ms, timeout: 30s}}]\nhypotheses: [error_rate <= 0]"
    ));
    sandbox.run(&yaml, &[]).exits(0);
    let effect = &sandbox.report()["faultLog"][0]["effect"];
    assert!(number(&effect["measured"]) >= 50.0 && effect["unit"] == "ms", "{effect}");
}

#[test]
fn a_fault_that_finds_nothing_to_do_is_inconclusive() {
    let server = Server::healthy();
    Sandbox::new().run(&on_tcp(&server.address, "tcp.limit", "bytes: 1GB"), &[]).exits(4);
}

#[test]
fn each_kind_acts_on_a_prepared_proxy_and_lands() {
    let sandbox = Sandbox::new();
    let server = Server::new(|request| if request.path == "/hangup" { Reply::Hangup } else { Reply::ok() });
    let listen = prepare(&sandbox, &server.address);
    for (fault, path, status) in [
        ("latency --delay 20ms --jitter 5ms --direction both", "/", Some(200)),
        ("bandwidth --rate 1KB/s", "/", Some(200)),
        ("slice --size 4B --delay 1ms --direction upstream", "/", Some(200)),
        ("slow-close --delay 1s", "/hangup", None),
        ("reset --after 10ms", "/", None),
        ("limit --bytes 10B", "/", None),
        ("refuse", "/", None),
    ] {
        let effect = under(&sandbox, fault, || assert_eq!(get(&listen, path), status, "{fault}"));
        assert!(effect["landed"] == true && number(&effect["measured"]) > 0.0, "{fault}: {effect}");
    }
    let effect = under(&sandbox, "reset --percent 0", || assert_eq!(get(&listen, "/"), Some(200)));
    assert!(
        effect["landed"] == false && effect["detail"].as_str().unwrap().contains("drew none"),
        "{effect}"
    );
}

#[test]
fn each_kind_acts_on_the_open_connections_of_a_prepared_http_proxy() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let listen = prepare_speaking(&sandbox, "http", &server.address);
    let pooled = || {
        let stream = TcpStream::connect(&listen).unwrap();
        assert_eq!(ask(&stream, "/"), Some(200));
        stream
    };
    for (fault, status, least) in [
        ("latency --delay 20ms --direction both", Some(200), 20.0),
        ("bandwidth --rate 1KB/s", Some(200), 1.0),
        ("slice --size 4B", Some(200), 1.0),
        ("reset --after 10ms", None, 1.0),
        ("limit --bytes 10B", None, 10.0),
    ] {
        let stream = pooled();
        let effect = under(&sandbox, fault, || assert_eq!(ask(&stream, "/"), status, "{fault}"));
        assert!(effect["landed"] == true && number(&effect["measured"]) >= least, "{fault}: {effect}");
    }
    let mut stream = pooled();
    let effect =
        under(&sandbox, "refuse", || assert_eq!((get(&listen, "/"), ask(&stream, "/")), (None, Some(200))));
    assert_eq!(effect["detail"], "refused 1 of 1 connection");
    let effect = under(&sandbox, "slow-close --delay 200ms", || {
        stream.write_all(b"GET / HTTP/1.1\r\nHost: dep\r\nConnection: close\r\n\r\n").unwrap();
        assert!(stream.read_to_end(&mut Vec::new()).unwrap() > 0);
    });
    assert!(effect["landed"] == true && number(&effect["measured"]) >= 190.0, "{effect}");
}

#[test]
fn a_fault_on_connections_lands_on_the_http_proxy_of_a_scenario() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    sandbox
        .run(&proxied(&server.address, "tcp.latency", "delay: 50ms", "hypotheses: [error_rate <= 0]"), &[])
        .exits(0);
    let effect = &sandbox.report()["faultLog"][0]["effect"];
    assert!(effect["landed"] == true && number(&effect["measured"]) >= 50.0, "{effect}");
}

#[test]
fn faults_of_both_layers_share_the_proxy_that_they_describe() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let listen = free_address();
    let params = format!("listen: '{listen}', upstream: '{}', delay: 20ms", server.address);
    let yaml = scenario(&format!(
        "faults:\n- {{name: bytes, kind: tcp.latency, duration: 2s, params: {{{params}}}}}\n\
         - {{name: calls, kind: http.latency, duration: 2s, params: {{{params}}}}}\n\
         probes: [{{url: 'http://{listen}/', interval: 25ms, timeout: 30s}}]\nhypotheses: [error_rate <= 0]"
    ));
    sandbox.run(&yaml, &[]).exits(0);
    let faults = &sandbox.report()["faultLog"];
    assert!((0..2).all(|fault| number(&faults[fault]["effect"]["measured"]) >= 20.0), "{faults}");
}

#[test]
fn a_blackhole_holds_a_pooled_connection_and_lets_it_go_on() {
    for protocol in ["tcp", "http"] {
        let sandbox = Sandbox::new();
        let server = Server::healthy();
        let pooled = TcpStream::connect(prepare_speaking(&sandbox, protocol, &server.address)).unwrap();
        assert_eq!(ask(&pooled, "/"), Some(200));
        let id = sandbox.create(&["tcp", "blackhole", "--proxy", "dep"]);
        let asking = std::thread::spawn(move || ask(&pooled, "/"));
        crate::support::wait_until("it lands", || sandbox.status(&id)["effect"]["landed"] == true);
        assert!(!asking.is_finished());
        sandbox.squall(&["destroy", &id]).exits(0);
        assert_eq!(asking.join().unwrap(), Some(200));
    }
}

#[test]
fn a_proxy_of_the_wrong_protocol_and_bad_parameters_are_explained() {
    let sandbox = Sandbox::new();
    let upstream = free_address();
    let listen = free_address();
    sandbox
        .validate(on_tcp(&upstream, "http.reset", ""), &[])
        .exits(1)
        .says("cannot see requests")
        .says("give it `protocol: http`");
    sandbox
        .validate(on_tcp(&upstream, "tcp.slice", "size: 0B"), &[])
        .exits(1)
        .says("a piece cannot be empty");
    sandbox
        .validate(on_tcp(&upstream, "tcp.reset", "direction: bth"), &[])
        .exits(1)
        .says("did you mean `both`?");

    let prepare = ["prepare", "proxy", "--name", "web", "--listen", &listen, "--upstream", &upstream];
    sandbox.squall(&[&prepare[..], &["--protocol", "tcp", "--preserve-host"]].concat()).exits(2);
    sandbox.squall(&[&prepare[..], &["--protocol", "tcp"]].concat()).exits(0);
    sandbox
        .squall(&["create", "http", "reset", "--proxy", "web"])
        .exits(1)
        .says("speaks `tcp`, where this fault cannot act");
}

#[test]
fn samples_that_began_under_a_delay_longer_than_its_fault_feel_all_of_it() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml =
        crate::support::proxied(&server.address, "tcp.latency", "delay: 30s", "hypotheses: [p50 < 1h]");
    let yaml = yaml.replace("name: dep,", "name: dep, protocol: tcp,").replace("timeout: 10s", "timeout: 3s");
    sandbox.run(&yaml, &[]).exits(3).says("timed out");
}

#[test]
fn faults_that_share_an_address_must_agree_on_the_whole_upstream() {
    let fault = |upstream| {
        format!(
            "{{name: f, kind: http.timeout, duration: 1s, params: {{listen: 'localhost:1', upstream: '{upstream}'}}}}"
        )
    };
    let with = |other| {
        crate::support::scenario(&format!(
            "faults: [{}, {}]\nprobes: [{{url: 'http://localhost:1/'}}]",
            fault("localhost:2"),
            fault(other)
        ))
    };
    Sandbox::new().validate(with("http://127.0.0.1:2/"), &[]).exits(0);
    for other in ["https://localhost:2", "http://localhost:2/v2"] {
        Sandbox::new().validate(with(other), &[]).exits(1).says("already forwards");
    }
}
