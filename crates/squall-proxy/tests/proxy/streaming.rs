//! Bytes move as they come, and neither side has to finish first.

use crate::support::{GET, OK, Rig, pattern, post};

const CHUNKED_POST: &str = "POST / HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\n\r\n";
const CHUNKED_OK: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
const EXPECTING: &str = "PUT / HTTP/1.1\r\nHost: shop\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n";
const UPGRADE: &str = "GET /chat HTTP/1.1\r\nHost: shop\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
const SWITCHED: &str =
    "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n";

#[test]
fn server_sent_events_arrive_one_by_one() {
    let rig = Rig::http();
    let (client, server) = rig.deliver(GET);
    server.pass(
        "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n",
        &client,
    );
    server.pass("9\r\ndata: 1\n\n\r\n", &client);
    server.pass("9\r\ndata: 2\n\n\r\n", &client);
}

#[test]
fn chunks_flow_both_ways_at_once() {
    let rig = Rig::http();
    let (client, server) = rig.deliver(CHUNKED_POST);
    server.pass(CHUNKED_OK, &client);
    for chunk in ["1\r\na\r\n", "2\r\nbc\r\n", "0\r\n\r\n"] {
        client.pass(chunk, &server);
        server.pass(chunk, &client);
    }
    client.pass(GET, &server);
}

#[test]
fn large_bodies_arrive_intact() {
    let rig = Rig::http();
    let body = pattern(16 << 20);
    let (client, server) = rig.deliver(&post(body.len()));
    client.pass_bulk(&body, &server);
    server.pass(&format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len()), &client);
    server.pass_bulk(&body, &client);
}

#[test]
fn trailers_follow_a_body_that_outgrew_the_buffers() {
    let rig = Rig::http();
    let (client, server) = rig.deliver(GET);
    server.pass(CHUNKED_OK, &client);
    let body = pattern(8 << 20);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            server.send(format!("{:x}\r\n", body.len()));
            server.send(&body);
            server.send("\r\n0\r\nX-Sum: 7\r\n\r\n");
        });
        let mut received = Vec::new();
        while let size @ 1.. = usize::from_str_radix(client.read_through("\r\n").trim(), 16).unwrap() {
            received.extend(client.read(size));
            client.expect("\r\n");
        }
        assert!(received == body);
        client.expect("X-Sum: 7\r\n\r\n");
    });
}

#[test]
fn body_that_ends_with_its_connection_arrives_whole() {
    let rig = Rig::http();
    let (client, server) = rig.deliver(GET);
    server.send("HTTP/1.1 200 OK\r\n\r\nhi");
    drop(server);
    client.expect(&format!("{CHUNKED_OK}2\r\nhi\r\n0\r\n\r\n"));
}

#[test]
fn continue_comes_from_the_upstream_and_only_once() {
    let rig = Rig::http();
    let (client, server) = rig.deliver(EXPECTING);
    server.pass("HTTP/1.1 100 Continue\r\n\r\n", &client);
    client.pass("data", &server);
    server.pass(OK, &client);
}

#[test]
fn upstream_can_refuse_a_body_before_it_is_sent() {
    let rig = Rig::http();
    let (client, server) = rig.deliver(EXPECTING);
    let refusal = "HTTP/1.1 417 Expectation Failed\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";
    server.send(refusal);
    drop(server);
    assert_eq!(client.rest(), refusal);
}

#[test]
fn client_need_not_wait_for_continue() {
    let rig = Rig::http();
    let (client, server) = rig.deliver(&format!("{EXPECTING}data"));
    server.pass(OK, &client);
}

#[test]
fn refusal_of_a_large_upload_reaches_a_client_that_is_still_sending() {
    let rig = Rig::http();
    let body = pattern(16 << 20);
    let (client, server) = rig.deliver(&post(body.len()));
    std::thread::scope(|scope| {
        scope.spawn(|| client.send(&body));
        server.read(1);
        server.send("HTTP/1.1 413 Too Large\r\nConnection: close\r\nContent-Length: 2\r\n\r\nno");
        drop(server);
    });
    assert_eq!(client.response(), (413, "no".into()));
}

#[test]
fn upload_goes_on_after_an_early_answer() {
    let rig = Rig::http();
    let (client, server) = rig.deliver(&post(4));
    server.pass(OK, &client);
    client.pass("data", &server);
    client.pass(GET, &server);
}

#[test]
fn websocket_carries_bytes_both_ways_and_a_half_close() {
    let rig = Rig::http();
    let (client, server) = rig.deliver(UPGRADE);
    server.pass(SWITCHED, &client);
    client.pass("ping", &server);
    server.pass("pong", &client);
    client.half_close();
    assert_eq!(server.rest(), "");
    server.pass("bye", &client);
    drop(server);
    assert_eq!(client.rest(), "");
}

#[test]
fn bytes_sent_along_with_an_upgrade_are_not_lost() {
    let rig = Rig::http();
    let client = rig.request(format!("{UPGRADE}early"));
    let server = rig.accept();
    server.expect(UPGRADE);
    server.pass(&format!("{SWITCHED}greeting"), &client);
    server.expect("early");
}

#[test]
fn a_server_that_speaks_first_in_an_unknown_protocol_is_passed_on() {
    let rig = Rig::with(|config| config.protocol = squall_proxy::Protocol::Auto);
    let client = rig.connect();
    let server = rig.accept();
    server.pass("220 mail ready\r\n", &client);
    client.pass("HELO shop\r\n", &server);
}

#[test]
fn client_that_half_closes_still_gets_its_answer() {
    let rig = Rig::http();
    let request = format!("{}data", post(4));
    let client = rig.request(&request);
    client.half_close();
    let server = rig.accept();
    assert_eq!(server.rest(), request);
    server.send(OK);
    assert_eq!(client.rest(), OK);
}

#[test]
fn upstream_sees_its_client_leave() {
    let rig = Rig::http();
    let (client, server) = rig.deliver(GET);
    drop(client);
    assert_eq!(server.rest(), "");

    let (client, server) = rig.deliver(GET);
    server.pass(CHUNKED_OK, &client);
    client.reset();
    assert_eq!(server.rest(), "");
}
