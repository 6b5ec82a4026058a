//! With no rule armed, messages arrive as they were sent.

use crate::support::{GET, OK, Rig};

/// Checks one exchange byte for byte. A second one shows that both legs agree on where it ended.
#[track_caller]
fn assert_unchanged(request: &str, response: &str) {
    let rig = Rig::http();
    let (client, server) = rig.deliver(request);
    server.pass(response, &client);
    client.pass(GET, &server);
    server.pass(OK, &client);
}

#[test]
fn no_header_is_added() {
    assert_unchanged(GET, OK);
}

#[test]
fn method_and_target_are_not_normalised() {
    assert_unchanged("PURGE /a/../b//%2f?x=%20&x HTTP/1.1\r\nHost: shop\r\n\r\n", OK);
    assert_unchanged("OPTIONS * HTTP/1.1\r\nHost: shop\r\n\r\n", OK);
}

#[test]
fn status_and_reason_are_kept() {
    assert_unchanged(GET, "HTTP/1.1 200 Splendid\r\nContent-Length: 0\r\n\r\n");
    assert_unchanged(GET, "HTTP/1.1 799 \r\nContent-Length: 0\r\n\r\n");
}

#[test]
fn header_case_and_order_are_kept() {
    assert_unchanged(
        "GET / HTTP/1.1\r\nzZ: 1\r\nhOST: shop\r\nX-API-key: k\r\n\r\n",
        "HTTP/1.1 200 OK\r\ncontent-LENGTH: 0\r\nETag: \"1\"\r\nx-b: 2\r\n\r\n",
    );
}

#[test]
fn repeated_headers_are_kept() {
    assert_unchanged(
        "GET / HTTP/1.1\r\nHost: shop\r\nVia: b\r\nvia: a\r\n\r\n",
        "HTTP/1.1 200 OK\r\nSet-Cookie: b=2\r\nSet-Cookie: a=1\r\nContent-Length: 0\r\n\r\n",
    );
}

#[test]
fn head_keeps_its_length_and_gets_no_body() {
    assert_unchanged(
        "HEAD / HTTP/1.1\r\nHost: shop\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 512\r\n\r\n",
    );
}

#[test]
fn no_content_gains_no_length() {
    assert_unchanged(GET, "HTTP/1.1 204 No Content\r\n\r\n");
}

#[test]
fn not_modified_keeps_its_length() {
    assert_unchanged(GET, "HTTP/1.1 304 Not Modified\r\nContent-Length: 512\r\nETag: \"1\"\r\n\r\n");
}

#[test]
fn empty_post_keeps_its_length() {
    assert_unchanged("POST / HTTP/1.1\r\nHost: shop\r\nContent-Length: 0\r\n\r\n", OK);
}

#[test]
fn get_keeps_its_body() {
    assert_unchanged(
        "GET / HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nq\r\n0\r\n\r\n",
        OK,
    );
}

#[test]
fn redirect_is_not_followed() {
    assert_unchanged(GET, "HTTP/1.1 302 Found\r\nLocation: /elsewhere\r\nContent-Length: 0\r\n\r\n");
}

#[test]
fn nothing_is_decompressed() {
    assert_unchanged(
        "GET / HTTP/1.1\r\nHost: shop\r\nAccept-Encoding: gzip\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 6\r\n\r\nopaque",
    );
}

#[test]
fn announced_trailers_pass_both_ways() {
    let rest = "Transfer-Encoding: chunked\r\nTrailer: X-Sum\r\n\r\n2\r\nhi\r\n0\r\nX-Sum: 7\r\n\r\n";
    assert_unchanged(
        &format!("POST / HTTP/1.1\r\nHost: shop\r\nTE: trailers\r\n{rest}"),
        &format!("HTTP/1.1 200 OK\r\n{rest}"),
    );
}

#[test]
fn trailers_pass_though_nobody_announced_or_asked_for_them() {
    let rest = "Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nX-Sum: 7\r\nX-Sum: 8\r\n\r\n";
    assert_unchanged(
        &format!("POST / HTTP/1.1\r\nHost: shop\r\n{rest}"),
        &format!("HTTP/1.1 200 OK\r\n{rest}"),
    );
}

#[test]
fn early_hints_come_before_the_response() {
    assert_unchanged(GET, &format!("HTTP/1.1 103 Early Hints\r\nLink: </app.css>\r\n\r\n{OK}"));
}

#[test]
fn hop_by_hop_headers_are_removed_both_ways() {
    let rig = Rig::http();
    let client = rig.request(
        "GET / HTTP/1.1\r\nConnection: X-Hop, keep-alive\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\n\
         Proxy-Connection: keep-alive\r\nTE: gzip\r\nHost: shop\r\nA: 1\r\nB: 2\r\n\r\n",
    );
    let server = rig.accept();
    server.expect("GET / HTTP/1.1\r\nConnection: keep-alive\r\nHost: shop\r\nA: 1\r\nB: 2\r\n\r\n");
    server.send("HTTP/1.1 200 OK\r\nConnection: x-hop\r\nX-Hop: 1\r\nKeep-Alive: max=9\r\nContent-Length: 2\r\n\r\nok");
    client.expect(OK);
}

#[test]
fn connection_header_cannot_remove_the_framing() {
    let rig = Rig::http();
    let rest = "Host: shop\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nq\r\n0\r\n\r\n";
    let _client = rig.request(format!("GET / HTTP/1.1\r\nConnection: transfer-encoding, host\r\n{rest}"));
    rig.accept().expect(&format!("GET / HTTP/1.1\r\n{rest}"));
}

#[test]
fn connection_close_from_the_client_ends_both_legs() {
    let rig = Rig::http();
    let (client, server) = rig.deliver("GET / HTTP/1.1\r\nHost: shop\r\nConnection: close\r\n\r\n");
    server.send(OK);
    assert_eq!(client.response(), (200, "ok".into()));
    assert_eq!((client.rest(), server.rest()), Default::default());
}

#[test]
fn connection_close_from_the_upstream_ends_both_legs() {
    let rig = Rig::http();
    let (client, server) = rig.deliver(GET);
    server.pass("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok", &client);
    assert_eq!((client.rest(), server.rest()), Default::default());
}

#[test]
fn host_becomes_the_upstreams() {
    let rig = Rig::with(|config| config.preserve_host = false);
    let _client = rig.request("GET / HTTP/1.1\r\nhost: shop\r\nA: 1\r\n\r\n");
    rig.accept()
        .expect(&format!("GET / HTTP/1.1\r\nhost: {}\r\nA: 1\r\n\r\n", rig.upstream.local_addr().unwrap()));
}

#[test]
fn upstream_path_is_prefixed() {
    let rig = Rig::with(|config| config.upstream = format!("http://{}/api/v1/", config.upstream));
    for target in ["/cart?id=7", "http://shop/cart?id=7"] {
        let _client = rig.request(format!("GET {target} HTTP/1.1\r\nHost: shop\r\n\r\n"));
        rig.accept().expect("GET /api/v1/cart?id=7 HTTP/1.1\r\nHost: shop\r\n\r\n");
    }
}

#[test]
fn http10_client_gets_no_chunks_and_then_a_close() {
    let rig = Rig::http();
    let (client, server) = rig.deliver("GET / HTTP/1.0\r\n\r\n");
    server.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nX-Sum: 7\r\n\r\n");
    assert_eq!(client.rest(), "HTTP/1.0 200 OK\r\n\r\nhi");
}

#[test]
fn http10_keep_alive_keeps_both_legs() {
    let request = "GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n";
    let response = "HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nContent-Length: 2\r\n\r\nok";
    let rig = Rig::http();
    let (client, server) = rig.deliver(request);
    server.pass(response, &client);
    client.pass(request, &server);
    server.pass(response, &client);
}

#[test]
fn http10_upstream_ends_the_connection() {
    for response in ["HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok", "HTTP/1.0 200 OK\r\n\r\nok"] {
        let rig = Rig::http();
        let (client, server) = rig.deliver(GET);
        server.send(response);
        drop(server);
        assert_eq!(client.rest(), response);
    }
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    let rig = Rig::http();
    let second = "GET /second HTTP/1.1\r\nHost: shop\r\n\r\n";
    let client = rig.request([GET, second].concat());
    let server = rig.accept();
    server.expect(GET);
    server.pass(OK, &client);
    server.expect(second);
    server.pass("HTTP/1.1 204 No Content\r\n\r\n", &client);
}

#[test]
fn offer_of_h2c_is_removed_so_that_rules_keep_seeing_requests() {
    let rig = Rig::http();
    let _client = rig.request(
        "GET / HTTP/1.1\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n\
         Host: shop\r\n\r\n",
    );
    rig.accept().expect(GET);
}

#[test]
fn refused_upgrade_leaves_the_connection_in_http() {
    assert_unchanged(
        "GET / HTTP/1.1\r\nHost: shop\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
        "HTTP/1.1 426 Upgrade Required\r\nConnection: Upgrade\r\nUpgrade: other\r\nContent-Length: 0\r\n\r\n",
    );
}
