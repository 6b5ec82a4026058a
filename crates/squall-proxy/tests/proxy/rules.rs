//! Which requests a rule picks, what it answers, and what it counts.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use squall_proxy::{CallAction, Reply, RequestMatch, Rule};

use crate::support::{GET, OK, Rig, always, delay, matching, pattern, post, respond};

/// Whether each request is picked. A second rule answers the others.
fn picks(rig: &Rig, rule: Rule, requests: &[&str]) -> Vec<bool> {
    let _rules = (rig.arm(rule), rig.arm(respond(200)));
    let client = rig.connect();
    let is_picked = |request| {
        client.send(request);
        client.response().0 != 200
    };
    requests.iter().map(is_picked).collect()
}

fn on_path(glob: &str) -> Rule {
    crate::support::on_path(glob, respond(500))
}

fn get(target: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: shop\r\n\r\n")
}

fn with_headers(headers: &[(&str, &str)]) -> Rule {
    let headers = headers.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    always(CallAction::Respond(Reply::Http { code: 429, body: "{}".into(), headers }))
}

#[test]
fn respond_answers_in_plain_text_without_the_upstream() {
    let rig = Rig::http();
    let _rule = rig.arm(respond(503));
    rig.request(GET).expect(
        "HTTP/1.1 503 Service Unavailable\r\nContent-Type: text/plain; charset=utf-8\r\n\
         Content-Length: 8\r\n\r\ninjected",
    );
    rig.assert_no_new_upstream_connection();
}

#[test]
fn respond_sends_the_given_headers() {
    let rig = Rig::http();
    let _rule = rig.arm(with_headers(&[("content-type", "application/json"), ("Via", "a"), ("Via", "b")]));
    rig.request(GET).expect(
        "HTTP/1.1 429 Too Many Requests\r\nContent-Type: application/json\r\nVia: a\r\nVia: b\r\n\
         Content-Length: 2\r\n\r\n{}",
    );
}

#[test]
fn respond_sends_no_body_where_http_allows_none() {
    for (code, request) in [(204, GET), (304, GET), (500, "HEAD / HTTP/1.1\r\nHost: shop\r\n\r\n")] {
        let rig = Rig::http();
        let _rule = rig.arm(respond(code));
        let client = rig.request(request.repeat(2));
        for _ in 0..2 {
            assert!(client.head().starts_with(&format!("HTTP/1.1 {code} ")));
        }
    }
}

#[test]
fn respond_reaches_a_client_that_sends_its_whole_body_first() {
    let rig = Rig::http();
    let rule = rig.arm(respond(500));
    let body = pattern(16 << 20);
    let client = rig.request(post(body.len()));
    client.send(&body);
    assert_eq!(client.response().0, 500);

    let closing = rig.request(post(body.len()).replace("Host:", "Connection: close\r\nHost:"));
    closing.send(&body);
    assert_eq!(closing.response().0, 500);

    rule.wind_down();
    client.send(GET);
    rig.accept().expect(GET);
}

#[test]
fn respond_does_not_wait_for_the_body() {
    let rig = Rig::http();
    let _rule = rig.arm(respond(500));
    assert_eq!(rig.request(post(100)).response().0, 500);

    let expecting = rig.request("PUT / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n");
    let answer = expecting.rest();
    assert!(answer.starts_with("HTTP/1.1 500 ") && answer.contains("Connection: close"), "{answer}");
}

#[test]
fn arming_and_disarming_reach_an_open_connection() {
    let rig = Rig::http();
    let (client, server) = rig.warm();
    let rule = rig.arm(respond(500));
    client.send(GET);
    assert_eq!(client.response().0, 500);

    rule.wind_down();
    rule.wind_down();
    client.pass(GET, &server);
    server.pass(OK, &client);
    assert_eq!((rule.stats().seen, rule.stats().touched), (1, 1));
}

#[test]
fn rules_apply_in_the_order_of_arming_and_an_answer_ends_the_list() {
    let rig = Rig::http();
    let rules = [delay(Duration::from_millis(1)), respond(500), respond(503)].map(|rule| rig.arm(rule));
    assert_eq!(rig.request(GET).response().0, 500);
    assert_eq!(rules.each_ref().map(|rule| rule.stats().seen), [1, 1, 0]);

    rules[1].wind_down();
    assert_eq!(rig.request(GET).response().0, 503);
    assert_eq!(rules.each_ref().map(|rule| rule.stats().touched), [2, 1, 1]);
}

#[test]
fn counters_tell_seen_from_matched_from_touched() {
    let rig = Rig::http();
    let rule = rig.arm(Rule { percent: 50.0, ..on_path("/a") });
    let _others = rig.arm(respond(200));
    let client = rig.connect();
    let mut failed = 0;
    for target in ["/a", "/b"].repeat(50) {
        client.send(get(target));
        failed += u64::from(client.response().0 == 500);
    }
    let stats = rule.stats();
    assert_eq!((stats.seen, stats.matched, stats.touched), (100, 50, failed));
    assert!(0 < failed && failed < 50);
}

#[test]
fn every_part_of_a_match_must_hold() {
    let matcher = RequestMatch {
        method: Some("delete".into()),
        path: Some("/cart".into()),
        headers: vec![("X-TENANT".into(), "blue".into()), ("a".into(), "1".into())],
        ..RequestMatch::default()
    };
    let requests = [
        "DELETE /cart?id=7 HTTP/1.1\r\nx-tenant: red\r\nx-tenant: blue\r\nA: 1\r\n\r\n",
        "GET /cart HTTP/1.1\r\nx-tenant: blue\r\nA: 1\r\n\r\n",
        "DELETE /carts HTTP/1.1\r\nx-tenant: blue\r\nA: 1\r\n\r\n",
        "DELETE /cart HTTP/1.1\r\nx-tenant: Blue\r\nA: 1\r\n\r\n",
        "DELETE /cart HTTP/1.1\r\nx-tenant: blue\r\n\r\n",
    ];
    assert_eq!(
        picks(&Rig::http(), matching(matcher, respond(500)), &requests),
        [true, false, false, false, false]
    );
}

#[test]
fn path_is_matched_before_the_prefix_is_added() {
    let rig = Rig::with(|config| config.upstream = format!("http://{}/api", config.upstream));
    assert_eq!(picks(&rig, on_path("/cart"), &[&get("/cart")]), [true]);
}

#[test]
fn glob_agrees_with_its_definition() {
    fn defined(glob: &[u8], path: &[u8]) -> bool {
        match glob.split_first() {
            None => path.is_empty(),
            Some((b'*', rest)) => (0..=path.len()).any(|skip| defined(rest, &path[skip..])),
            Some((&wanted, rest)) => {
                path.first().is_some_and(|&found| wanted == b'?' || wanted == found)
                    && defined(rest, &path[1..])
            }
        }
    }
    let text = |alphabet: &'static [u8]| {
        prop::collection::vec(prop::sample::select(alphabet), 0..5)
            .prop_map(|bytes| format!("/{}", String::from_utf8(bytes).unwrap()))
    };
    let rig = Rig::http();
    let config = Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let result = TestRunner::new(config).run(&(text(b"a/.+**?"), text(b"aa/.+")), |(glob, path)| {
        prop_assert_eq!(
            picks(&rig, on_path(&glob), &[&get(&path)]),
            [defined(glob.as_bytes(), path.as_bytes())]
        );
        Ok(())
    });
    result.unwrap();
}

#[test]
fn glob_with_many_stars_does_not_hang() {
    let glob = format!("/{}b", "*a".repeat(40));
    assert_eq!(picks(&Rig::http(), on_path(&glob), &[&get(&format!("/{}", "a".repeat(30_000)))]), [false]);
}

#[test]
fn percent_is_the_share_of_requests_touched() {
    let rig = Rig::http();
    let touched = |percent| {
        picks(&rig, Rule { percent, ..respond(500) }, &[GET; 1000])
            .into_iter()
            .filter(|&picked| picked)
            .count()
    };
    assert_eq!((touched(0.0), touched(100.0)), (0, 1000));
    assert!((200..300).contains(&touched(25.0)));
}

#[test]
fn seed_alone_decides_which_requests_are_touched() {
    let rig = Rig::http();
    let decisions = |seed| picks(&rig, Rule { percent: 50.0, seed, ..respond(500) }, &[GET; 64]);
    let first = decisions(7);
    let _bystander = rig.arm(Rule { percent: 50.0, seed: 7, ..delay(Duration::ZERO) });
    assert_eq!(decisions(7), first);
    assert_ne!(decisions(8), first);
}

#[test]
fn bad_rule_is_refused_with_its_reason() {
    let rig = Rig::http();
    let matching = |matcher| crate::support::matching(matcher, respond(500));
    for (rule, reason) in [
        (respond(199), "the status 199 is not between 200 and 599"),
        (respond(600), "the status 600"),
        (Rule { percent: 100.5, ..respond(500) }, "the percentage 100.5"),
        (Rule { percent: f64::NAN, ..respond(500) }, "the percentage NaN"),
        (with_headers(&[("a b", "1")]), "\"a b\" is not a valid header name"),
        (with_headers(&[("A", "1\r\nB: 2")]), "the value of the header `A`"),
        (with_headers(&[("Content-Length", "9")]), "`Content-Length` follows from the body"),
        (with_headers(&[("A", "1"); 101]), "at most 100 headers"),
        (matching(RequestMatch { method: Some("G T".into()), ..RequestMatch::default() }), "HTTP method"),
        (
            matching(RequestMatch { headers: vec![Default::default()], ..RequestMatch::default() }),
            "header name",
        ),
    ] {
        let message = rig.proxy.arm(rule).unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    }
    rig.warm();
}

#[test]
fn retuning_keeps_the_random_stream_and_the_counts() {
    let rig = Rig::http();
    let half = Rule { percent: 50.0, seed: 7, ..respond(500) };
    let expected = picks(&rig, half.clone(), &[GET; 40]);
    let armed = rig.arm(Rule { percent: 0.0, ..half.clone() });
    let _others = rig.arm(respond(200));
    let client = rig.connect();
    for is_picked in expected {
        armed.retune(half.clone()).unwrap();
        client.send(GET);
        assert_eq!(client.response().0 == 500, is_picked);
    }
    assert_eq!(armed.stats().seen, 40);
}

#[test]
fn a_delay_of_no_time_touches_nothing() {
    let rig = Rig::http();
    let armed = rig.arm(delay(Duration::ZERO));
    rig.warm();
    assert_eq!((armed.stats().drawn, armed.stats().touched), (1, 0));
}
