//! Delays last their time, end when they should, and are measured.

use std::time::{Duration, Instant};

use squall_proxy::{Armed, CallAction};

use crate::support::{FOREVER, GET, OK, Rig, always, delay, pattern, post, respond, wait_until};

const SHORT: Duration = Duration::from_millis(100);

fn wait_until_holding(rule: &Armed, requests: u64) {
    wait_until("requests to be held", || rule.stats().waiting == requests);
}

#[test]
fn delay_comes_before_forwarding_and_is_measured() {
    let rig = Rig::http();
    let rule = rig.arm(delay(SHORT));
    let began = Instant::now();
    let (client, server) = rig.deliver(GET);
    let observed = began.elapsed();
    server.pass(OK, &client);

    let stats = rule.stats();
    assert_eq!((stats.touched, stats.served, stats.abandoned, stats.waiting), (1, 1, 0, 0));
    // A copy of the setting would be equal to it.
    assert!(SHORT < stats.served_time && stats.served_time <= observed, "{stats:?}");
    assert_eq!(stats.waiting_time, Duration::ZERO);
}

#[test]
fn delays_add_up() {
    let rig = Rig::http();
    let _rules = (rig.arm(delay(SHORT)), rig.arm(delay(SHORT)));
    let began = Instant::now();
    rig.deliver(GET);
    assert!(began.elapsed() >= 2 * SHORT);
}

#[test]
fn jitter_adds_to_each_wait_and_none_is_lost() {
    let rig = Rig::http();
    let rule = rig.arm(always(CallAction::Delay { delay: SHORT, jitter: 4 * SHORT }));
    let _answer = rig.arm(respond(200));
    let clients: Vec<_> = (0..64).map(|_| rig.request(GET)).collect();
    for client in &clients {
        client.response();
    }
    let stats = rule.stats();
    assert_eq!(stats.served, 64);
    assert!(stats.served_time > 64 * 2 * SHORT, "{stats:?}");
}

#[test]
fn short_wait_is_not_stuck_behind_long_ones() {
    let rig = Rig::http();
    let long = rig.arm(always(CallAction::Delay { delay: Duration::MAX, jitter: Duration::MAX }));
    // Enough to leave one on every worker.
    let _held: Vec<_> = (0..64).map(|_| rig.request(GET)).collect();
    wait_until_holding(&long, 64);
    long.wind_down();
    let _short = rig.arm(delay(Duration::from_millis(1)));
    rig.deliver(GET);
}

#[test]
fn wait_under_way_is_counted_as_it_grows() {
    let rig = Rig::http();
    let rule = rig.arm(delay(FOREVER));
    let began = Instant::now();
    let _clients = [rig.request(GET), rig.request(GET)];
    wait_until_holding(&rule, 2);
    wait_until("the total to grow", || rule.stats().waiting_time > SHORT);
    let stats = rule.stats();
    assert!(stats.waiting_time <= 2 * began.elapsed() && stats.served == 0, "{stats:?}");
}

#[test]
fn request_whose_client_leaves_is_dropped_at_once() {
    let upload = [post(512 << 10).into_bytes(), pattern(512 << 10)].concat();
    let pipelined = GET.repeat(2);
    for request in [GET.as_bytes(), &upload, pipelined.as_bytes()] {
        for resets in [false, true] {
            let rig = Rig::http();
            let rule = rig.arm(delay(FOREVER));
            let client = rig.request(request);
            wait_until_holding(&rule, 1);
            let waited = rule.stats().waiting_time;
            if resets {
                client.reset()
            } else {
                drop(client)
            }
            wait_until_holding(&rule, 0);

            let stats = rule.stats();
            assert_eq!((stats.touched, stats.abandoned, stats.served), (1, 1, 0));
            assert!(waited <= stats.abandoned_time && stats.abandoned_time < FOREVER, "{stats:?}");
            drop(rule);
            rig.deliver("GET /next HTTP/1.1\r\nHost: shop\r\n\r\n");
        }
    }
}

#[test]
fn disarming_spares_new_requests_and_lets_waits_run_out() {
    let rig = Rig::http();
    let rule = rig.arm(delay(FOREVER));
    let held = rig.request("GET /held HTTP/1.1\r\nHost: shop\r\n\r\n");
    wait_until_holding(&rule, 1);
    rule.wind_down();
    rig.warm();
    held.expect_nothing_yet();
    rig.assert_no_new_upstream_connection();
    assert_eq!((rule.stats().seen, rule.stats().waiting), (1, 1));
}

#[test]
fn disarmed_rule_spares_a_request_that_an_earlier_rule_was_holding() {
    let rig = Rig::http();
    let first = rig.arm(delay(FOREVER));
    let second = rig.arm(respond(500));
    let _client = rig.request(GET);
    wait_until_holding(&first, 1);
    second.wind_down();
    drop(first);
    rig.accept().expect(GET);
    assert_eq!(second.stats().seen, 0);
}

#[test]
fn dropping_the_rule_releases_a_held_upload_intact() {
    let rig = Rig::http();
    let rule = rig.arm(delay(FOREVER));
    let body = pattern(16 << 20);
    let client = rig.request(post(body.len()));
    let (early, late) = body.split_at(900 << 10);
    client.send(early);
    std::thread::scope(|scope| {
        scope.spawn(|| client.send(late));
        wait_until("the wait to be well under way", || rule.stats().waiting_time > SHORT);
        drop(rule);
        let server = rig.accept();
        server.expect(&post(body.len()));
        assert!(server.read(body.len()) == body);
        server.pass(OK, &client);
    });
}

#[test]
fn upstream_may_close_its_idle_connection_during_a_wait() {
    let rig = Rig::http();
    let (client, server) = rig.warm();
    let rule = rig.arm(delay(FOREVER));
    client.send(GET);
    wait_until_holding(&rule, 1);
    server.close();
    drop(rule);
    let server = rig.accept();
    server.expect(GET);
    server.pass(OK, &client);
}
