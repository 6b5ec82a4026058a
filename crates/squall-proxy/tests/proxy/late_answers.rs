//! A delayed answer: the upstream gets the request at once and does the work, whatever its caller does.

use std::future::poll_fn;
use std::time::{Duration, Instant};

use http::{HeaderMap, Request, Response};
use squall_proxy::{Armed, CallAction, Protocol, Rule};

use crate::http2::{Client, answer, read_all, run, upstream};
use crate::support::{
    FOREVER, GET, OK, Peer, Rig, always, dead_port, pattern, post, respond, start, wait_until,
};

const SHORT: Duration = Duration::from_millis(100);
/// More than the proxy and the kernel buffer together.
const LARGE: usize = 32 << 20;

fn late(delay: Duration) -> Rule {
    always(CallAction::DelayResponse { delay, jitter: Duration::ZERO })
}

fn wait_until_holding(rule: &Armed, answers: u64) {
    wait_until("answers to be held", || rule.stats().waiting == answers);
}

fn sized(length: usize) -> String {
    format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n")
}

#[test]
fn a_large_upload_passes_at_once_and_its_answer_waits_until_the_rule_lets_go() {
    let rig = Rig::http();
    let rule = rig.arm(late(FOREVER));
    let (client, server) = rig.deliver(&post(LARGE));
    server.pass("HTTP/1.1 100 Continue\r\n\r\n", &client);
    // An answer that comes early does not stop the upload.
    server.send(OK);
    wait_until_holding(&rule, 1);
    client.pass_bulk(&pattern(LARGE), &server);
    client.expect_nothing_yet();
    drop(rule);
    client.expect(OK);
    client.pass(GET, &server);
}

#[test]
fn stacked_delays_add_to_the_upstreams_own_time_for_the_head_and_for_the_body() {
    let rig = Rig::http();
    let rules = [rig.arm(late(SHORT)), rig.arm(late(2 * SHORT))];
    let (client, server) = rig.deliver(GET);
    for part in ["HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", "1\r\na\r\n", "0\r\n\r\n"] {
        client.expect_nothing_yet();
        let sent = Instant::now();
        server.pass(part, &client);
        assert!(sent.elapsed() >= 3 * SHORT, "{part:?}");
    }
    for (rule, share) in rules.iter().zip([SHORT, 2 * SHORT]) {
        let stats = rule.stats();
        assert!(stats.touched == 1 && stats.served == 1 && stats.served_time > share, "{stats:?}");
    }
}

/// With the delay paid for each buffer's worth, this would outlast the test's patience.
#[test]
fn a_delay_caps_no_bandwidth() {
    let rig = Rig::http();
    let _rule = rig.arm(late(Duration::from_secs(2)));
    let (client, server) = rig.deliver(GET);
    let began = Instant::now();
    server.pass_bulk(&[sized(LARGE).into_bytes(), pattern(LARGE)].concat(), &client);
    assert!(began.elapsed() < crate::support::HANG);
}

#[test]
fn the_upstream_finishes_for_a_caller_that_left_before_the_delay_and_nothing_is_counted() {
    for leave in [Peer::close, Peer::reset] {
        let rig = Rig::http();
        let rule = rig.arm(late(FOREVER));
        let (client, server) = rig.deliver(GET);
        leave(client);
        server.expect_nothing_yet();
        server.send([sized(LARGE).into_bytes(), vec![7; LARGE]].concat());
        assert_eq!(server.rest(), "");
        let stats = rule.stats();
        assert_eq!((stats.due, stats.touched, stats.given_up), (1, 0, 0));
    }
}

#[test]
fn a_caller_that_gives_up_is_timed_from_its_request_and_the_upstream_still_finishes() {
    let rig = Rig::http();
    let rule = rig.arm(late(FOREVER));
    let (client, server) = rig.deliver(GET);
    let delivered = Instant::now();
    client.expect_nothing_yet();
    server.send(sized(LARGE));
    wait_until_holding(&rule, 1);
    let patience = delivered.elapsed();
    client.close();
    wait_until_holding(&rule, 0);
    server.send(vec![7; LARGE]);
    let stats = rule.stats();
    assert_eq!((stats.touched, stats.served, stats.given_up), (1, 0, 1));
    assert!(stats.given_up_time >= patience && stats.abandoned_time < stats.given_up_time, "{stats:?}");
}

#[test]
fn an_upgrade_is_answered_late_and_then_left_alone() {
    let rig = Rig::http();
    let rule = rig.arm(late(SHORT));
    let (client, server) =
        rig.deliver("GET / HTTP/1.1\r\nHost: shop\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
    let sent = Instant::now();
    server.pass(
        "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhi",
        &client,
    );
    assert!(sent.elapsed() >= SHORT);
    client.pass("ping", &server);
    assert_eq!(rule.stats().served, 1);
}

#[test]
fn an_injected_answer_is_late_too_and_counts_only_if_its_caller_stayed() {
    let rig = Rig::http();
    let rule = rig.arm(late(FOREVER));
    let failing = rig.arm(respond(503));
    let patient = rig.request(GET);
    let hasty = rig.request(GET);
    wait_until_holding(&rule, 2);
    hasty.close();
    wait_until_holding(&rule, 1);
    drop(rule);
    assert_eq!(patient.response().0, 503);
    assert_eq!((failing.stats().drawn, failing.stats().touched), (2, 1));
    rig.assert_no_new_upstream_connection();
}

#[test]
fn a_hang_up_is_late_too() {
    let rig = Rig::http();
    let rule = rig.arm(late(SHORT));
    let (client, server) = rig.deliver(GET);
    server.close();
    assert_eq!((client.rest().as_str(), rule.stats().served), ("", 1));
}

#[test]
fn a_502_is_late_too() {
    let (_reserved, upstream) = dead_port();
    let proxy = start("127.0.0.1:0", &upstream, Protocol::Http).unwrap();
    let rule = proxy.arm(late(SHORT)).unwrap();
    let client = Peer::connect(proxy.local_addr().unwrap());
    client.send(GET);
    assert_eq!((client.response().0, rule.stats().served), (502, 1));
}

#[test]
fn a_change_to_the_answer_of_a_caller_that_has_left_is_not_counted() {
    let rig = Rig::http();
    let rule = rig.arm(always(CallAction::ReplaceBody { text: "other".into() }));
    let (client, server) = rig.deliver(GET);
    client.half_close();
    assert_eq!(server.rest(), "");
    server.send(OK);
    assert_eq!(client.response().1, "other");
    assert_eq!((rule.stats().drawn, rule.stats().touched), (1, 0));
}

#[test]
fn a_grpc_call_is_forwarded_at_once_and_each_part_of_its_answer_is_late() {
    let rig = Rig::http();
    let rule = rig.arm(late(SHORT));
    run(async {
        let client = Client::new(&rig).await;
        let mut calls = upstream(&rig);
        let (response, _upload) = client.call().await;
        let (_request, mut reply) = calls.recv().await.unwrap();
        let sent = Instant::now();
        let mut download = reply.send_response(Response::new(()), false).unwrap();
        let mut body = response.await.unwrap().into_body();
        assert!(sent.elapsed() >= SHORT);

        let sent = Instant::now();
        let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
        download.send_data("pong".into(), false).unwrap();
        download.send_trailers(trailers.clone()).unwrap();
        assert_eq!(read_all(&mut body).await, b"pong");
        assert_eq!(body.trailers().await.unwrap(), Some(trailers));
        assert!(sent.elapsed() >= SHORT);
    });
    assert_eq!(rule.stats().served, 1);
}

#[test]
fn an_http2_upstream_gets_the_whole_request_of_a_caller_that_cancels() {
    let rig = Rig::http();
    let rule = rig.arm(late(FOREVER));
    run(async {
        let client = Client::new(&rig).await;
        let mut calls = upstream(&rig);
        let held = client.get("/held").await;
        answer(calls.recv().await.unwrap(), "done");
        wait_until_holding(&rule, 1);

        // More than the upstream's window and less than the proxy's, so part of it waits in the proxy.
        let body = pattern(100_000);
        let (response, mut upload) = client.send(Request::post("http://shop/"), false).await;
        upload.send_data(body.clone().into(), true).unwrap();
        let (mut request, _reply) = calls.recv().await.unwrap();
        let _behind = client.get("/behind").await;
        let _unanswered = calls.recv().await.unwrap();
        // The proxy reads frames in order, so once it has seen the second cancel it has seen the first.
        upload.send_reset(h2::Reason::CANCEL);
        drop((response, held));
        wait_until_holding(&rule, 0);
        assert!(read_all(request.body_mut()).await == body);
        assert_eq!((rule.stats().touched, rule.stats().given_up), (1, 1));
    });
}

#[test]
fn an_http2_upstream_finishes_for_a_caller_whose_connection_is_gone() {
    let rig = Rig::http();
    let _rule = rig.arm(late(FOREVER));
    // Empty SETTINGS, then HEADERS for `GET http://a/`.
    let client = rig.request(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0\0\0\x06\x01\x05\0\0\0\x01\x82\x86\x84\x01\x01a");
    run(async {
        let mut calls = upstream(&rig);
        let (_request, mut reply) = calls.recv().await.unwrap();
        client.half_close();
        while client.can_send(b"x") {}
        let cancelled = tokio::time::timeout(SHORT, poll_fn(|cx| reply.poll_reset(cx))).await;
        assert!(cancelled.is_err(), "{cancelled:?}");
        let mut download = reply.send_response(Response::new(()), false).unwrap();
        let mut left = 4 << 20;
        while left > 0 {
            download.reserve_capacity(left);
            let size = poll_fn(|cx| download.poll_capacity(cx)).await.unwrap().unwrap();
            download.send_data(vec![0; size].into(), false).unwrap();
            left -= size;
        }
    });
}

/// Less than the 30 s that an upstream gets while the fault lasts.
const SOONER_THAN_THE_LIMIT: Duration = Duration::from_secs(20);

#[test]
fn an_endless_answer_for_nobody_ends_with_the_fault() {
    let rig = Rig::http();
    let rule = rig.arm(late(FOREVER));
    let (client, server) = rig.deliver(GET);
    server.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n");
    wait_until_holding(&rule, 1);
    client.close();
    wait_until_holding(&rule, 0);
    server.expect_nothing_yet();
    let released = Instant::now();
    drop(rule);
    assert_eq!(server.rest(), "");
    assert!(released.elapsed() < SOONER_THAN_THE_LIMIT);
}

#[test]
fn an_endless_http2_answer_for_nobody_ends_with_the_fault() {
    let rig = Rig::http();
    let rule = rig.arm(late(FOREVER));
    run(async {
        let client = Client::new(&rig).await;
        let mut calls = upstream(&rig);
        let response = client.get("/events").await;
        let (_request, mut reply) = calls.recv().await.unwrap();
        let mut download = reply.send_response(Response::new(()), false).unwrap();
        wait_until_holding(&rule, 1);
        drop(response);
        wait_until_holding(&rule, 0);
        assert!(tokio::time::timeout(SHORT, poll_fn(|cx| download.poll_reset(cx))).await.is_err());
        drop(rule);
        let ended = tokio::time::timeout(SOONER_THAN_THE_LIMIT, poll_fn(|cx| download.poll_reset(cx))).await;
        assert!(ended.is_ok());
    });
}
