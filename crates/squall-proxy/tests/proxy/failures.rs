//! A failing peer harms only its own connection, and the other side learns the truth.

use squall_proxy::Protocol;

use crate::support::{GET, OK, Peer, Rig, dead_port, pattern, post, start};

#[test]
fn upstream_that_is_down_gives_a_502_with_the_reason() {
    let (_reserved, upstream) = dead_port();
    let proxy = start("127.0.0.1:0", &upstream, Protocol::Http).unwrap();
    let client = Peer::connect(proxy.local_addr().unwrap());
    for length in [16 << 20, 0] {
        client.send(post(length));
        client.send(pattern(length));
        assert_eq!(
            client.response(),
            (502, "squall: cannot reach the upstream: connection refused\n".into())
        );
    }
}

#[test]
fn upstream_that_hangs_up_is_seen_to_do_so_and_gets_no_retry() {
    let rig = Rig::http();
    for request in [GET, &format!("{}data", post(4))] {
        for is_reused in [false, true] {
            let deliver = || match is_reused.then(|| rig.warm()) {
                Some((client, server)) => {
                    client.pass(request, &server);
                    (client, server)
                }
                None => rig.deliver(request),
            };
            for last_words in ["", "HTTP/1.1 200 OK\r\nContent-Le", "HTTP/1.1 100 Continue\r\n\r\n"] {
                let (client, server) = deliver();
                server.send(last_words);
                server.close();
                assert_eq!(client.rest(), last_words);
            }
            for last_words in ["", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"] {
                let (client, server) = deliver();
                server.pass(last_words, &client);
                server.reset();
                client.expect_reset();
            }
        }
    }
    rig.assert_no_new_upstream_connection();
}

#[test]
fn invalid_response_gives_a_502() {
    let oversized = format!("HTTP/1.1 200 OK\r\nBig: {}\r\n\r\n", "x".repeat(65 << 10));
    let unasked = "HTTP/1.1 101 Switching Protocols\r\nUpgrade: other\r\n\r\n";
    for (response, reason) in [("+PONG\r\n", "not valid"), (&oversized, "too large"), (unasked, "switched")] {
        let rig = Rig::http();
        let (client, server) = rig.warm();
        client.pass(GET, &server);
        server.send(response);
        let (status, body) = client.response();
        assert!(status == 502 && body.contains(reason), "{status} {body}");
    }
}

#[test]
fn idle_connection_that_the_upstream_closed_is_replaced() {
    let rig = Rig::http();
    let (client, mut server) = rig.warm();
    let request = format!("{}data", post(4));
    for _ in 0..200 {
        server.close();
        client.send(&request);
        server = rig.accept();
        server.expect(&request);
        server.pass(OK, &client);
    }
}

#[test]
fn response_that_is_cut_short_is_not_made_whole() {
    for response in [
        "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n",
    ] {
        let rig = Rig::http();
        let (client, server) = rig.deliver(GET);
        server.send(response);
        drop(server);
        assert_eq!(client.rest(), response);
    }
}

#[test]
fn request_that_is_cut_short_is_not_made_whole() {
    let rig = Rig::http();
    let (client, server) =
        rig.deliver("POST / HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n");
    drop(client);
    assert_eq!(server.rest(), "");
}

#[test]
fn malformed_chunk_is_blamed_on_the_client() {
    let rig = Rig::http();
    let client = rig.request("POST / HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n");
    assert_eq!(client.response().0, 400);
}

#[test]
fn bad_request_is_refused_and_others_go_on() {
    let rig = Rig::http();
    let (client, server) = rig.warm();
    let oversized = format!("GET / HTTP/1.1\r\nBig: {}\r\n\r\n", "x".repeat(65 << 10));
    let crowded = format!("GET / HTTP/1.1\r\n{}\r\n", "A: 1\r\n".repeat(101));
    for (request, status) in [
        ("not http\r\n\r\n", 400),
        ("POST / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n", 400),
        (&oversized, 431),
        (&crowded, 431),
    ] {
        let answer = rig.request(request).rest();
        assert!(answer.starts_with(&format!("HTTP/1.1 {status} ")), "{answer}");
    }
    rig.assert_no_new_upstream_connection();
    client.pass(GET, &server);
}

#[cfg(target_os = "linux")]
#[test]
fn listener_outlasts_running_out_of_descriptors() {
    if !crate::support::has_few_descriptors("failures::listener_outlasts_running_out_of_descriptors") {
        return;
    }
    let rig = Rig::http();
    let mut hoard: Vec<_> = std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect();
    hoard.pop();
    let client = rig.request(GET);
    client.expect_nothing_yet();
    drop(hoard);
    let server = rig.accept();
    server.expect(GET);
    server.pass(OK, &client);
}
