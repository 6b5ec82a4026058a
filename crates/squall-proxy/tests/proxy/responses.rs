//! Rules that reset a request, or act on its response.

use std::time::{Duration, Instant};

use squall_proxy::CallAction;

use crate::support::{GET, OK, Peer, Rig, always, pattern, wait_until};

const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

fn sized(length: usize) -> String {
    format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n")
}

/// The client's end, once the upstream has sent `body`.
fn answered(rig: &Rig, body: &[u8]) -> Peer {
    let (client, server) = rig.deliver(GET);
    server.send([sized(body.len()).as_bytes(), body].concat());
    client
}

#[test]
fn reset_hits_an_open_connection_and_spares_the_upstream() {
    let rig = Rig::http();
    let (client, server) = rig.warm();
    let rule = rig.arm(always(CallAction::Reset));
    client.send(GET);
    client.expect_reset();
    assert_eq!((server.rest().as_str(), rule.stats().touched), ("", 1));
}

#[test]
fn a_response_is_lost_only_once_the_upstream_has_given_it() {
    let rig = Rig::http();
    let (client, server) = rig.warm();
    let rule = rig.arm(always(CallAction::LoseResponse));
    client.pass(GET, &server);
    assert_eq!((rule.stats().drawn, rule.stats().touched), (1, 0));
    server.send(OK);
    assert_eq!((client.rest().as_str(), rule.stats().touched), ("", 1));
}

#[test]
fn a_replaced_body_is_framed_anew() {
    let rig = Rig::http();
    let rule = rig.arm(always(CallAction::ReplaceBody { text: "other".into() }));
    let (client, server) = rig.deliver(GET);
    server.send("HTTP/1.1 201 Created\r\nContent-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n");
    client.expect("HTTP/1.1 201 Created\r\nContent-Length: 5\r\n\r\nother");
    // The first body never ended, so the next request needs a new upstream connection.
    let head = "HEAD / HTTP/1.1\r\nHost: shop\r\n\r\n";
    client.send(head);
    let server = rig.accept();
    server.expect(head);
    server.pass(&sized(9), &client);
    assert_eq!(rule.stats().touched, 1, "an answer to HEAD has no body to replace");
}

#[test]
fn truncation_counts_only_the_bodies_that_it_shortened() {
    let rig = Rig::http();
    let rule = rig.arm(always(CallAction::TruncateBody { size: 4 }));
    assert_eq!(answered(&rig, b"four").response(), (200, "four".into()));
    assert_eq!(rule.stats().touched, 0);
    assert_eq!(answered(&rig, b"fourteen").response(), (200, "four".into()));
    let (client, server) = rig.deliver(GET);
    server.pass(&format!("{CHUNKED}3\r\nabc\r\n"), &client);
    server.send("3\r\ndef\r\n");
    client.expect("1\r\nd\r\n0\r\n\r\n");
    assert_eq!((rule.stats().touched, rule.stats().bytes_changed), (2, 6));
}

#[test]
fn corruption_changes_the_bytes_that_it_counts_and_repeats_with_its_seed() {
    let sent = pattern(20_000);
    let corrupt = || {
        let rig = Rig::http();
        let rule = rig.arm(always(CallAction::CorruptBody { percent: 10.0 }));
        let client = answered(&rig, &sent);
        client.expect(&sized(sent.len()));
        (client.read(sent.len()), rule.stats())
    };
    let (received, stats) = corrupt();
    let changed = sent.iter().zip(&received).filter(|(sent, received)| sent != received).count() as u64;
    assert!((1800..2200).contains(&changed), "{changed}");
    assert_eq!((stats.touched, stats.bytes, stats.bytes_changed), (1, 20_000, changed));
    assert!(corrupt().0 == received);
}

#[test]
fn a_throttled_body_takes_its_time_and_keeps_its_trailers() {
    let rig = Rig::http();
    let rule = rig.arm(always(CallAction::Throttle { rate: 20 }));
    let (client, server) = rig.deliver(GET);
    let began = Instant::now();
    server.send(format!("{CHUNKED}3\r\nabc\r\n0\r\nSum: 1\r\n\r\n"));
    client.expect(&format!("{CHUNKED}1\r\na\r\n1\r\nb\r\n1\r\nc\r\n0\r\nSum: 1\r\n\r\n"));
    let stats = rule.stats();
    let least = Duration::from_millis(149);
    assert_eq!((stats.touched, stats.bytes), (1, 3));
    assert!((least..=began.elapsed()).contains(&stats.time), "{stats:?}");
}

#[test]
fn lifting_a_throttle_loses_no_bytes() {
    let rig = Rig::http();
    let sent = pattern(8 << 20);
    let rule = rig.arm(always(CallAction::Throttle { rate: 100 }));
    let (client, server) = rig.deliver(GET);
    server.pass(&sized(sent.len()), &client);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            wait_until("some bytes have passed", || rule.stats().bytes > 2);
            drop(rule);
        });
        server.pass_bulk(&sent, &client);
    });
    client.pass(GET, &server);
}

#[test]
fn rules_on_a_response_stack_in_order() {
    let rig = Rig::http();
    let rules = [
        CallAction::ReplaceBody { text: "replaced".into() },
        CallAction::TruncateBody { size: 3 },
        CallAction::Throttle { rate: 1000 },
    ]
    .map(|action| rig.arm(always(action)));
    assert_eq!(answered(&rig, b"x").response(), (200, "rep".into()));
    assert_eq!(rules.map(|rule| rule.stats().touched), [1; 3]);
}

#[test]
fn a_truncation_that_a_replacement_hides_is_not_counted() {
    let rig = Rig::http();
    let cut = rig.arm(always(CallAction::TruncateBody { size: 2 }));
    let replaced = rig.arm(always(CallAction::ReplaceBody { text: "other".into() }));
    assert_eq!(answered(&rig, b"first").response().1, "other");
    assert_eq!((cut.stats().touched, replaced.stats().touched), (0, 1));
}

#[test]
fn a_body_under_way_follows_a_new_rate() {
    let rig = Rig::http();
    let body = pattern(10_000);
    let rule = rig.arm(always(CallAction::Throttle { rate: 10 }));
    let client = answered(&rig, &body);
    wait_until("it is paced", || rule.stats().bytes > 0);
    rule.retune(always(CallAction::Throttle { rate: 1 << 20 })).unwrap();
    wait_until("all of it has passed", || rule.stats().bytes == 10_000);
    client.head();
    assert!(client.read(body.len()) == body);
}
