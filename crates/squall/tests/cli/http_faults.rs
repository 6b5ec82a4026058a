//! The kinds that reset a request or act on its response, in a run and by hand.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::{
    Sandbox, Server, Signal, free_address, number, proxied, samples, signal, transcript, wait_until,
};

/// The body of the answer to a GET, or `None` if the connection is reset.
fn fetch(address: &str) -> Option<String> {
    let mut stream = TcpStream::connect(address).unwrap();
    let mut answer = Vec::new();
    stream.write_all(b"GET / HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n").unwrap();
    stream.read_to_end(&mut answer).ok()?;
    Some(String::from_utf8_lossy(&answer).rsplit("\r\n\r\n").next().unwrap().to_owned())
}

#[test]
fn each_kind_acts_on_a_prepared_proxy_and_measures_what_it_did() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let listen = free_address();
    let flags = ["prepare", "proxy", "--name", "dep", "--listen", &listen, "--upstream", &server.address];
    sandbox.squall(&flags).exits(0);
    type Expected = fn(Option<&str>) -> bool;
    let cases: [(&[&str], Expected, usize, &str); 6] = [
        (&["reset"], |body| body.is_none(), 0, "reset 1 of 1 request"),
        (&["lost-response"], |body| body == Some(""), 1, "dropped the answer to 1 of 1"),
        (&["body", "--replace", "{}"], |body| body == Some("{}"), 1, "replaced the answer to 1 of 1"),
        (&["body", "--truncate", "2B"], |body| body == Some("fi"), 1, "cut the answer to 1 of 1"),
        (&["body", "--corrupt", "100"], |body| body.is_some_and(|body| body != "fine"), 1, "4 of 4 bytes"),
        (&["bandwidth", "--rate", "40B/s"], |body| body == Some("fine"), 1, "1 of 1 request: 4B at"),
    ];
    for (fault, is_expected, forwarded, detail) in cases {
        let id = sandbox.create(&[&["http"], fault, &["--proxy", "dep"]].concat());
        let before = server.requests().len();
        let body = fetch(&listen);
        assert!(is_expected(body.as_deref()), "{fault:?}: {body:?}");
        assert_eq!(server.requests().len() - before, forwarded, "{fault:?}");
        sandbox.squall(&["destroy", &id]).exits(0);
        let effect = &sandbox.status(&id)["effect"];
        assert!(effect["landed"] == true && effect["detail"].as_str().unwrap().contains(detail), "{effect}");
        assert!(number(&effect["measured"]) <= number(&effect["requested"]), "{effect}");
        wait_until("the answer is whole again", || fetch(&listen).as_deref() == Some("fine"));
    }
    sandbox.squall(&["revoke", "dep"]).exits(0);
}

#[test]
fn a_slow_dependency_does_the_work_of_a_caller_that_gives_up_unless_the_request_is_what_waits() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let listen = free_address();
    let flags = ["prepare", "proxy", "--name", "dep", "--listen", &listen, "--upstream", &server.address];
    sandbox.squall(&flags).exits(0);
    for (at, forwarded) in [(&[][..], 1), (&["--at", "response"], 1), (&["--at", "request"], 0)] {
        let id = sandbox.create(&[&["http", "latency", "--proxy", "dep", "--delay", "1h"], at].concat());
        let before = server.requests().len();
        let mut caller = TcpStream::connect(&listen).unwrap();
        caller.write_all(b"POST /charge HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
        wait_until("the caller waits", || sandbox.status(&id)["effect"]["landed"] == true);
        drop(caller);
        wait_until("it has given up", || sandbox.status(&id)["effect"]["gaveUp"]["callers"] == 1);
        sandbox.squall(&["destroy", &id]).exits(0);
        assert_eq!(server.requests().len() - before, forwarded, "{at:?}");
    }
}

#[test]
fn a_fault_whose_prepared_proxy_dies_has_not_landed() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let listen = free_address();
    let flags = ["prepare", "proxy", "--name", "dep", "--listen", &listen, "--upstream", &server.address];
    let proxy = sandbox.squall(&flags).exits(0).stdout.trim().to_owned();
    let id = sandbox.create(&["http", "reset", "--proxy", "dep"]);
    assert_eq!(fetch(&listen), None);
    wait_until("it lands", || sandbox.status(&id)["effect"]["landed"] == true);
    signal(sandbox.runner_of(&proxy), Signal::KILL);
    wait_until("the proxy is gone", || TcpStream::connect(&listen).is_err());
    sandbox.squall(&["destroy", &id]).exits(0);
    let effect = &sandbox.status(&id)["effect"];
    assert!(effect["landed"] == false && effect["detail"].as_str().unwrap().contains("gone"), "{effect}");
}

#[test]
fn a_truncation_that_shortens_nothing_has_not_landed() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = proxied(&server.address, "http.body", "truncate: 1KB", "hypotheses: [error_rate <= 0]");
    sandbox.run(&yaml, &[]).exits(4);
    assert!(!samples(&sandbox.report(), "api", "inject").is_empty());
}

#[test]
fn a_body_is_changed_in_exactly_one_way() {
    let transcript = transcript!();
    for params in ["percent: 5", "replace: x, corrupt: 1%", "corrupt: 0"] {
        Sandbox::new()
            .validate(proxied("127.0.0.1:9", "http.body", params, ""), &[])
            .exits(1)
            .record(&transcript);
    }
}

#[test]
fn calls_are_not_counted_on_a_proxy_whose_connections_are_faulted() {
    let server = Server::healthy();
    let amplification = |kind, params| {
        let sandbox = Sandbox::new();
        sandbox
            .run(&proxied(&server.address, kind, params, "hypotheses: [error_rate <= 100%]"), &[])
            .exits(0);
        sandbox.report()["faultLog"][0]["amplification"].clone()
    };
    assert!(amplification("http.reset", "percent: 100").is_number());
    assert!(amplification("tcp.refuse", "percent: 100").is_null());
}
