//! Both legs agree on where an HTTP/1 message ends, however it is cut up or disguised.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use squall_proxy::{CallAction, RequestMatch};

use crate::support::{GET, OK, Peer, Rig, always, matching, post, respond};

const CHUNKED_POST: &str = "POST / HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\n\r\n";

#[test]
fn request_whose_end_is_in_doubt_never_reaches_the_upstream() {
    let rig = Rig::http();
    for head in [
        "HTTP/1.1\r\nContent-Length: 3\r\nTransfer-Encoding: chunked",
        "HTTP/1.1\r\nTransfer-Encoding: chunked, gzip",
        "HTTP/1.1\r\nTransfer-Encoding: chunked\r\nTransfer-Encoding: identity",
        "HTTP/1.1\r\nTransfer-Encoding:",
        "HTTP/1.1\r\nTransfer-Encoding : chunked",
        "HTTP/1.1\r\nA: 1\r\n Transfer-Encoding: chunked",
        "HTTP/1.0\r\nTransfer-Encoding: chunked",
        "HTTP/1.1\r\nContent-Length: +3",
        "HTTP/1.1\r\nContent-Length: -3",
        "HTTP/1.1\r\nContent-Length: 3, 4",
        "HTTP/1.1\r\nContent-Length:",
        "HTTP/1.1\r\nContent-Length: 18446744073709551616",
    ] {
        let answer = rig.request(format!("POST / {head}\r\n\r\n0\r\n\r\n")).rest();
        assert!(answer.starts_with("HTTP/1.1 400 "), "{head}: {answer}");
    }
    rig.assert_no_new_upstream_connection();
}

#[test]
fn nothing_behind_a_malformed_chunk_is_passed_on() {
    let endless = format!("1;{}", "x".repeat(65 << 10));
    for chunks in ["\r\n\r\n", "1\r\nabc\r\n", "1\na\r\n", "+1\r\na\r\n", "10000000000000000\r\n", &endless] {
        let rig = Rig::http();
        let (client, server) = rig.deliver(CHUNKED_POST);
        client.send(format!("{chunks}{GET}"));
        assert_eq!(client.response().0, 400, "{chunks:.20}");
        assert!(["", "1\r\na\r\n"].contains(&server.rest().as_str()), "{chunks:.20}");
    }
}

#[test]
fn chunked_response_loses_a_length_that_contradicts_it() {
    let rig = Rig::http();
    let (client, server) = rig.deliver(GET);
    let rest = "Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n";
    server.send(format!("HTTP/1.1 200 OK\r\nContent-Length: 1\r\n{rest}"));
    client.expect(&format!("HTTP/1.1 200 OK\r\n{rest}"));
}

#[test]
fn bytes_behind_a_response_are_not_the_next_answer() {
    let rig = Rig::http();
    let (client, server) = rig.deliver(GET);
    server.send(format!("{OK}HTTP/1.1 500 Stray\r\nContent-Length: 0\r\n\r\n"));
    client.expect(OK);
    client.send(GET);
    let server = rig.accept();
    server.expect(GET);
    server.pass(OK, &client);
}

#[test]
fn folded_response_header_becomes_one_line() {
    let rig = Rig::http();
    let (client, server) = rig.deliver(GET);
    server.send("HTTP/1.1 204 No Content\r\nA: 1,\r\n\t2\r\nB : 3\r\n\r\n");
    client.expect("HTTP/1.1 204 No Content\r\nA: 1, 2\r\nB: 3\r\n\r\n");
}

fn send_in_pieces(from: &Peer, message: &str, size: usize) {
    for piece in message.as_bytes().chunks(size) {
        from.send(piece);
        std::thread::yield_now();
    }
}

fn read_chunks(from: &Peer) -> String {
    let mut body = Vec::new();
    while let size @ 1.. = usize::from_str_radix(from.read_through("\r\n").trim(), 16).unwrap() {
        body.extend(from.read(size));
        from.expect("\r\n");
    }
    String::from_utf8(body).unwrap()
}

#[test]
fn messages_arrive_whole_however_they_are_cut() {
    let config =
        Config { cases: 64, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() };
    let rig = Rig::http();
    let (client, server) = rig.warm();
    let cases = (prop::collection::vec("[0\r\nx]{1,40}", 0..5), 1..12_usize);
    let outcome = TestRunner::new(config).run(&cases, |(chunks, size)| {
        let framed: String =
            chunks.iter().map(|chunk| format!("{:x};a=b\r\n{chunk}\r\n", chunk.len())).collect();
        let reply = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
        for (from, head, to) in [(&client, CHUNKED_POST, &server), (&server, reply, &client)] {
            send_in_pieces(from, &format!("{head}{framed}0\r\nSum: 7\r\n\r\n"), size);
            to.expect(head);
            prop_assert_eq!(read_chunks(to), chunks.concat());
            to.expect("Sum: 7\r\n\r\n");
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn broken_body_does_not_end_in_the_close_that_would_make_it_whole() {
    let rig = Rig::http();
    let (client, server) = rig.deliver("GET / HTTP/1.0\r\n\r\n");
    server.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n");
    client.expect("HTTP/1.0 200 OK\r\n\r\nhalf");
    drop(server);
    client.expect_reset();
}

#[test]
fn empty_item_in_a_list_of_codings_is_passed_over() {
    let rig = Rig::http();
    let (client, server) = rig.deliver(GET);
    server.pass("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked,\r\n\r\n2\r\nhi\r\n0\r\n\r\n", &client);
}

#[test]
fn target_need_not_be_a_valid_uri() {
    let rig = Rig::http();
    let request = "GET /a`b?q={\"a\":1}<2 HTTP/1.1\r\nHost: shop\r\n\r\n";
    rig.deliver(request);
    let matcher = RequestMatch { path: Some("/a*b".into()), ..RequestMatch::default() };
    let _rule = rig.arm(matching(matcher, respond(503)));
    assert_eq!(rig.request(request).response().0, 503);
}

#[test]
fn upload_outlasts_an_early_answer_that_is_followed_by_a_half_close_or_replaced() {
    let rig = Rig::http();
    let (client, server) = rig.deliver(&post(4));
    server.send(OK);
    server.half_close();
    assert_eq!(client.rest(), OK);
    client.pass("data", &server);

    let _rule = rig.arm(always(CallAction::ReplaceBody { text: "other".into() }));
    let (client, server) = rig.deliver(&post(4));
    server.send(OK);
    assert_eq!(client.response(), (200, "other".into()));
    client.pass("data", &server);
}

#[test]
fn half_close_is_passed_on_behind_a_spare_line_break_or_an_offer_to_upgrade() {
    let upgrade = "GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    for (request, spare) in [(GET, "\r\n"), (upgrade, "")] {
        let rig = Rig::http();
        let client = rig.request([request, spare].concat());
        client.half_close();
        assert_eq!(rig.accept().rest(), request);
    }
}
