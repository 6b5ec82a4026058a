//! What can be checked with no engine and no cluster.

use crate::support::{Sandbox, scenario, transcript};

fn with_proxy(keys: &str, kind: &str) -> String {
    scenario(&format!(
        "proxies: [{{name: p, {keys}}}]\nfaults: [{{name: f, kind: {kind}, duration: 1s, params: {{proxy: p}}}}]\n\
         probes: [{{type: cmd, command: 'true'}}]\nhypotheses: [error_rate < 1%]"
    ))
}

#[test]
fn a_proxy_that_moves_in_is_checked_offline() {
    let transcript = transcript!();
    for (keys, exit) in [
        ("upstream: 'redis:6379', from: {composeService: app}", 0),
        ("upstream: 'redis:6379', from: {container: app}", 2),
        ("port: 80, into: {pods: {namespace: shop, deployment: api}, count: 1}", 2),
        ("upstream: 'redis:6379', from: {}", 1),
        ("upstream: 'redis:6379', from: ", 1),
        ("upstream: 'redis:6379', from: {composeServce: app}", 1),
        ("from: {composeService: app}", 1),
        ("upstream: 'redis:6379', port: 80, from: {composeService: app}", 1),
        ("into: {composeService: app}", 1),
        ("port: 70000, into: {composeService: app}", 1),
        ("port: 80, upstream: 'app:80', into: {composeService: app}", 1),
        ("port: 80, listen: '127.0.0.1:9', into: {composeService: app}", 1),
        ("port: 80, from: {composeService: web}, into: {composeService: app}", 1),
        ("upstream: 'https://pay', decrypt: true, from: {composeService: app}", 1),
        ("upstream: 'https://pay', from: {composeService: app}", 1),
    ] {
        Sandbox::new().validate(with_proxy(keys, "http.reset"), &[]).exits(exit).record(&transcript);
    }
}

#[test]
fn a_long_fault_in_containers_needs_consent_even_under_a_typed_command() {
    let yaml = with_proxy("port: 80, into: {composeService: app}", "tcp.connect-timeout").replace("1s", "2m");
    Sandbox::new().run(&yaml, &["--", "true"]).exits(2).says("--yes");
}

#[test]
fn the_flags_are_checked_before_anything_is_touched() {
    let transcript = transcript!();
    for (words, exit) in [
        ("create|http|reset|--into-container|app", 2),
        ("create|http|reset|--from-container|app", 2),
        ("create|http|reset|--from-container|app|--upstream|db:80|--proxy|p", 2),
        ("create|http|reset|--port|80|--upstream|db:80", 2),
        ("map|--compose", 2),
        ("explore|--pods|shop", 2),
        ("explore|--pods|shop|--url|http://127.0.0.1:9/", 2),
        ("map|--pods|app=web|--duration|1s", 2),
        ("map|--pods|{namespace: shop, deploymnt: web, labels: {a: b}}|--duration|1s", 2),
        ("map|--pods|Shop!|--duration|1s", 2),
    ] {
        Sandbox::new().squall(&words.split('|').collect::<Vec<_>>()).exits(exit).record(&transcript);
    }
}
