//! What makes a sample healthy. The gate shows each outcome without a whole run.

use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;

use crate::support::{Finished, Reply, Sandbox, Server, free_address, is_running, transcript, wait_until};

/// Runs a scenario whose only check is this steady-state probe. The run exits 0 if the probe passes, and 1 if it fails.
fn gate(sandbox: &Sandbox, probe: &str) -> Finished {
    let yaml = format!(
        "apiVersion: squall/v1\nmetadata: {{name: gate}}\nbaseline: 0s\nrecover: 0s\nsteadyState: [{{{probe}}}]\n\
         faults: [{{name: f, kind: http.timeout, duration: 1ms, allowNoEffect: true, params: {{listen: '{}', upstream: '{}'}}}}]",
        free_address(),
        free_address()
    );
    sandbox.run(&yaml, &[])
}

#[test]
fn a_request_carries_its_method_headers_and_body() {
    let sandbox = Sandbox::new().with_env("TOKEN", "t0ps3cret");
    let server = Server::healthy();
    let probe = format!(
        "url: 'http://{}/a?b=c', method: put, headers: {{Authorization: 'Bearer ${{env:TOKEN}}'}}, body: 'x=1'",
        server.address
    );
    gate(&sandbox, &probe).exits(0).never_says("t0ps3cret");
    let request = &server.requests()[0];
    assert!(
        request.head.starts_with("put ") && request.head.contains("authorization: bearer t0ps3cret"),
        "{request:?}"
    );
    assert_eq!((request.path.as_str(), request.body.as_str()), ("/a?b=c", "x=1"));
    assert!(!(sandbox.read("report.json") + &sandbox.read("report.html")).contains("t0ps3cret"));
}

#[test]
fn assertions_hold_or_name_what_failed() {
    let server = Server::new(|_| {
        Reply::Status(
            201,
            r#"{"state":"up","n":3,"items":[{"ok":true},{"ok":false}],"private":"do-not-show"}"#.into(),
        )
    });
    let cases = [
        ("status: 201", None),
        ("status: [404, 2xx]", None),
        ("status: [200, 5xx]", Some("status 201, expected 200 or 5xx")),
        ("status: 2xx, body: {contains: [state, up], notContains: down, matches: '\"n\":\\d'}", None),
        ("status: 2xx, body: {contains: [state, down]}", Some("does not contain `down`")),
        ("status: 2xx, body: {notContains: state}", Some("the body contains `state`")),
        ("status: 2xx, body: {matches: '^up'}", Some("does not match `^up`")),
        (
            "status: 2xx, json: [{path: $.state, equals: up}, {path: $.n, equals: 3.0}, {path: $.n, matches: '^3$'}, {path: $.items}]",
            None,
        ),
        ("status: 2xx, json: {path: $.n, equals: '3'}", Some("`$.n` does not have the expected value")),
        (
            "status: 2xx, json: {path: '$.items[*].ok', equals: true}",
            Some("does not have the expected value"),
        ),
        ("status: 2xx, json: {path: $.state, equals: null}", Some("does not have the expected value")),
        ("status: 2xx, json: {path: $.missing}", Some("nothing at `$.missing`")),
    ];
    for (expect, failure) in cases {
        let run = gate(&Sandbox::new(), &format!("url: 'http://{}/', expect: {{{expect}}}", server.address))
            .never_says("do-not-show");
        run.exits(i32::from(failure.is_some())).says(failure.unwrap_or("HELD"));
    }
}

/// A server whose self-signed certificate is saved as `ca.pem`.
fn https_server(sandbox: &Sandbox, address: &str, name: &str, is_ca: rcgen::IsCa) -> Server {
    let mut params = rcgen::CertificateParams::new([name.to_owned()]).unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    params.is_ca = is_ca;
    let certificate = params.self_signed(&key).unwrap();
    sandbox.write("ca.pem", certificate.pem());
    #[allow(deprecated, reason = "ring is the only provider that is built")]
    let tls = ServerConfig::builder().with_no_client_auth();
    let tls = tls.with_single_cert(
        vec![certificate.der().clone()],
        PrivateKeyDer::try_from(key.serialize_der()).unwrap(),
    );
    Server::with_tls(address.to_owned(), Some(tls.unwrap()), |_| Reply::ok())
}

#[test]
fn a_certificate_as_openssl_makes_it_is_trusted_for_its_own_name_only() {
    let transcript = transcript!();
    let is_ca = || rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let sandbox = Sandbox::new();
    let first = free_address();
    let second = free_address();
    let probe = |address: &str| gate(&sandbox, &format!("url: 'https://{address}/', caFile: ca.pem"));
    let _named = https_server(&sandbox, &first, first.split(':').next().unwrap(), is_ca());
    probe(&first).exits(0);
    let _misnamed = https_server(&sandbox, &second, "other.example", is_ca());
    probe(&second).exits(1).record(&transcript);
    probe(&first).exits(1).says("certificate");
}

#[test]
fn https_is_verified_against_the_given_ca() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let address = free_address();
    let _server = https_server(&sandbox, &address, address.split(':').next().unwrap(), rcgen::IsCa::NoCa);
    gate(&sandbox, &format!("url: 'https://{address}/', caFile: ca.pem")).exits(0);
    gate(&sandbox, &format!("url: 'https://{address}/'")).exits(1).record(&transcript);
    gate(&sandbox, &format!("url: 'https://{address}/', caFile: nowhere.pem")).exits(1).record(&transcript);
}

#[test]
fn redirects_are_followed_only_where_policy_allows() {
    let transcript = transcript!();
    let server = Server::new(|request| match request.path.as_str() {
        "/local" => Reply::Redirect("/end".into()),
        // A name that can never resolve, so nothing would be sent even if the guard failed.
        "/away" => Reply::Redirect("http://elsewhere.invalid/".into()),
        "/loop" => Reply::Redirect("/loop".into()),
        _ => Reply::ok(),
    });
    let sandbox = Sandbox::new();
    let base = format!("url: http://{}", server.address);
    gate(&sandbox, &format!("{base}/local, followRedirects: true")).exits(0);
    gate(&sandbox, &format!("{base}/away, followRedirects: true")).exits(1).record(&transcript);
    gate(&sandbox, &format!("{base}/away")).exits(1).record(&transcript);
    gate(&sandbox, &format!("{base}/away, expect: {{status: 302}}")).exits(0);
    gate(&sandbox, &format!("{base}/loop")).exits(1).record(&transcript);
}

#[test]
fn a_proxy_from_the_environment_is_not_used() {
    let server = Server::healthy();
    let proxy = Server::healthy();
    let sandbox = Sandbox::new()
        .with_env("http_proxy", &format!("http://{}", proxy.address))
        .with_env("no_proxy", "")
        .with_env("NO_PROXY", "");
    gate(&sandbox, &format!("url: 'http://{}/'", server.address)).exits(0);
    assert_eq!((server.requests().len(), proxy.requests().len()), (1, 0));
}

#[test]
fn a_command_must_succeed_and_say_what_is_expected() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    gate(&sandbox, "type: cmd, command: 'echo ready >&2', expect: {contains: ready}").exits(0);
    gate(&sandbox, "type: Command, command: 'echo no', expect: {contains: ready}")
        .exits(1)
        .record(&transcript);
    gate(&sandbox, "type: cmd, command: 'head -c 50000000 /dev/zero', timeout: 1m").exits(0);
}

#[test]
fn a_command_that_times_out_is_killed_with_its_children() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    gate(&sandbox, "type: cmd, command: 'sleep 600 & echo $! > pid; wait', timeout: 2s")
        .exits(1)
        .record(&transcript);
    let pid = sandbox.pid_in("pid");
    wait_until("the child is gone", || !is_running(pid));
}

#[test]
fn a_tcp_probe_needs_a_listener() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    gate(&sandbox, &format!("type: tcp, address: '{}'", server.address)).exits(0);
    gate(&sandbox, &format!("type: tcp, address: '{}'", free_address())).exits(1).record(&transcript);
}

#[test]
fn what_a_command_leaves_running_ends_with_the_run() {
    let sandbox = Sandbox::new();
    let command = "setsid sh -c 'echo $$ > pid; exec sleep 600' & until test -s pid; do sleep 0.01; done";
    gate(&sandbox, &format!("type: cmd, timeout: 1m, command: \"{command}\"")).exits(0);
    assert!(!is_running(sandbox.pid_in("pid")));
}
