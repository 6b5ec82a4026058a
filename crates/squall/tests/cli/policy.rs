//! A scenario is a request, not a permission. Host guards are tried with `validate`, which sends nothing.

use crate::input::GOOD;
use crate::support::{Sandbox, Server, proxied, transcript};

#[test]
fn anything_but_loopback_needs_allow_target() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let cases = [
        (GOOD.replace("http://127.0.0.1:1/", "http://API.example/"), "api.example"),
        (GOOD.replace("http://127.0.0.1:1/", "http://127.0.0.1@api.example/"), "api.example"),
        (GOOD.replace("http://127.0.0.1:1/", "http://localhost.example/"), "localhost.example"),
        (GOOD.replace("url: 'http://127.0.0.1:1/'", "type: tcp, address: '[2001:db8::1]:5'"), "2001:db8::1"),
        (GOOD.replace("127.0.0.1:2", "192.0.2.1:2"), "192.0.2.1"),
        (GOOD.replace("listen: '127.0.0.1:1'", "listen: ':1'"), "0.0.0.0"),
        (format!("{GOOD}target: {{baseUrl: 'https://shop.example'}}"), "shop.example"),
        (format!("{GOOD}services: [{{name: a, command: x, ready: 'db.example:1'}}]"), "db.example"),
    ];
    for (yaml, host) in cases {
        sandbox.validate(&yaml, &[]).exits(2).record(&transcript);
        sandbox.validate(&yaml, &["--allow-target", "*", "--yes"]).exits(2);
        sandbox
            .validate(&yaml, &["--allow-target", &format!("other.example,{}", host.to_uppercase())])
            .exits(0);
    }
    for loopback in ["localhost", "127.8.8.8", "[::1]"] {
        sandbox.validate(GOOD.replace("127.0.0.1:2", &format!("{loopback}:2")), &[]).exits(0);
    }
}

#[test]
fn a_cluster_service_needs_yes_as_well() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let yaml = GOOD.replace("127.0.0.1:2", "db.prod.svc.cluster.local:2");
    sandbox.validate(&yaml, &["--allow-target", "db.prod.svc.cluster.local"]).exits(2).record(&transcript);
    sandbox.validate(&yaml, &["--allow-target", "db.prod.svc.cluster.local:2", "--yes"]).exits(0);
}

#[test]
fn a_refused_run_starts_nothing() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = proxied(
        &server.address,
        "http.latency",
        "delay: 1ms",
        "services: [{name: app, command: touch started}]",
    );
    sandbox.run(&yaml.replace("duration: 1s", "duration: 61s"), &[]).exits(2).record(&transcript);
    sandbox.run(&yaml, &["--untrusted"]).exits(2).record(&transcript);
    assert!(server.requests().is_empty() && !sandbox.has("started") && !sandbox.has("home/audit.log"));
    sandbox.validate(&yaml, &["--untrusted", "--allow-commands"]).exits(0).record(&transcript);
}

#[test]
fn a_dry_run_shows_the_plan_and_its_grants_and_changes_nothing() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = proxied(
        &server.address,
        "http.latency",
        "delay: 5ms",
        "services: [{name: app, command: touch started}]",
    );
    let yaml = yaml.replace("duration: 1s", "duration: 2m");
    sandbox.run(&yaml, &["--dry-run"]).exits(2).record(&transcript);
    let plan = sandbox.run(&yaml, &["--dry-run", "--yes", "--output", "json"]).exits(0).json();
    assert_eq!(
        (&plan["grants"][0]["flag"], &plan["faults"][0]["targets"][0]),
        (&"--yes".into(), &"the proxy `dep`".into())
    );
    assert!(
        server.requests().is_empty()
            && !sandbox.has("started")
            && !sandbox.has("home")
            && !sandbox.has("report.json")
    );
}
