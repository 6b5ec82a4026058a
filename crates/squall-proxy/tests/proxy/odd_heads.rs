//! Targets and headers that servers and other proxies accept, and that the `http` and `httparse` crates do not.

use loona_hpack::{Decoder, Encoder};
use squall_proxy::CallAction;

use crate::http2_endings::{HEADERS, SETTINGS, frame, raw_upstream};
use crate::support::{GET, OK, Peer, Rig, always, on_path, respond};

const RST_STREAM: u8 = 3;

/// A target, a host and a header's value. The ordinary ones show that the header tables stay in step.
const REQUESTS: [[&[u8]; 3]; 11] = [
    [b"/", b"shop", b"plain"],
    [br#"/?q={"a":1}"#, b"shop", b"plain"],
    [br#"/?q={"a":1}"#, b"shop", b"plain"],
    [b"/<a>`b`?<c>#d", b"shop", b"plain"],
    [b"/caf\xE9?q=\xFF", b"shop", b"caf\xE9"],
    [b"/", b"shop", b"\x1B[1mbold\x7F\x01"],
    ["/\u{10FE22}".as_bytes(), b"shop", "\u{10FE0A}\u{10FE01}".as_bytes()],
    [b"/", b"sh\x01op", b"plain"],
    [b"/", "sh\u{10FE01}op".as_bytes(), b"plain"],
    [b"/", b"tmp%2Fshop.sock", b"plain"],
    [b"/", b"shop", b"plain"],
];

/// An HTTP/2 client that checks nothing.
struct RawClient {
    peer: Peer,
    encoder: Encoder<'static>,
    streams: u32,
}

impl RawClient {
    fn new(rig: &Rig) -> Self {
        let peer =
            rig.request([&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &frame(SETTINGS, 0, 0, &[])].concat());
        Self { peer, encoder: Encoder::new(), streams: 0 }
    }

    /// Sends a request, and gives its stream.
    fn get(&mut self, [target, host, value]: [&[u8]; 3]) -> u32 {
        let fields: [(&[u8], &[u8]); 5] = [
            (b":method", b"GET"),
            (b":scheme", b"http"),
            (b":authority", host),
            (b":path", target),
            (b"x-note", value),
        ];
        let stream = 2 * self.streams + 1;
        self.streams += 1;
        self.peer.send(frame(HEADERS, 5, stream, &self.encoder.encode(fields)));
        stream
    }

    fn expect_ok(&self) {
        assert_eq!(next_of_a_stream(&self.peer).2[0], 0x88, "that is not `:status: 200`");
    }
}

/// The kind, stream and payload of the next head or reset.
fn next_of_a_stream(peer: &Peer) -> (u8, u32, Vec<u8>) {
    loop {
        let head = peer.read(9);
        let payload = peer.read(u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize);
        if matches!(head[3], HEADERS | RST_STREAM) {
            return (head[3], u32::from_be_bytes(head[5..].try_into().unwrap()), payload);
        }
    }
}

fn expect_bytes(peer: &Peer, bytes: &[u8]) {
    assert_eq!(peer.read(bytes.len()).escape_ascii().to_string(), bytes.escape_ascii().to_string());
}

#[test]
fn they_pass_from_http2_to_http2() {
    let rig = Rig::http();
    let mut client = RawClient::new(&rig);
    let (mut server, mut decoder) = (None, Decoder::new());
    for request in REQUESTS {
        client.get(request);
        let server = server.get_or_insert_with(|| raw_upstream(&rig));
        let (_, stream, block) = next_of_a_stream(server);
        let fields = decoder.decode(&block).unwrap();
        let value_of = |names: &[&str]| {
            &fields.iter().find(|(name, _)| names.iter().any(|wanted| wanted.as_bytes() == name)).unwrap().1[..]
        };
        assert_eq!([value_of(&[":path"]), value_of(&[":authority", "host"]), value_of(&["x-note"])], request);
        server.send(frame(HEADERS, 5, stream, b"\x88"));
        client.expect_ok();
    }
}

#[test]
fn they_pass_from_http2_to_http1() {
    let rig = Rig::http();
    for first in [0, 1] {
        let mut client = RawClient::new(&rig);
        for (number, request @ [target, host, value]) in REQUESTS.into_iter().skip(first).enumerate() {
            client.get(request);
            let _refusing =
                (number == 0).then(|| rig.accept()).inspect(|server| server.send("HTTP/1.1 400 No\r\n\r\n"));
            let server = rig.accept();
            expect_bytes(
                &server,
                &[b"GET ", target, b" HTTP/1.1\r\nX-Note: ", value, b"\r\nHost: ", host, b"\r\n\r\n"]
                    .concat(),
            );
            server.send("HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
            client.expect_ok();
        }
    }
}

#[test]
fn they_pass_in_trailers_from_http2_to_http1() {
    let rig = Rig::http();
    let RawClient { peer, mut encoder, .. } = RawClient::new(&rig);
    let head = [
        (":method", "POST"),
        (":scheme", "http"),
        (":authority", "shop"),
        (":path", "/"),
        ("trailer", "x-note"),
    ];
    peer.send(frame(
        HEADERS,
        4,
        1,
        &encoder.encode(head.map(|(name, value)| (name.as_bytes(), value.as_bytes()))),
    ));
    let refusing = rig.accept();
    refusing.send("HTTP/1.1 400 No\r\n\r\n");
    let server = rig.accept();
    server.head();
    peer.send(frame(0, 0, 1, "\u{10FE01}".as_bytes()));
    peer.send(frame(HEADERS, 5, 1, &encoder.encode([(&b"x-note"[..], &b"a\x01"[..])])));
    server.expect("4\r\n\u{10FE01}\r\n0\r\nX-Note: a\x01\r\n\r\n");
}

#[test]
fn a_fault_on_the_body_removes_only_the_headers_that_it_outdates() {
    let rig = Rig::http();
    let _rule = rig.arm(always(CallAction::ReplaceBody { text: "new".into() }));
    let (client, server) = rig.deliver(GET);
    server.send("HTTP/1.1 200 OK\r\nX-Note: a\x01\r\nContent-Encoding: a\x01\r\nContent-Length: 2\r\n\r\nok");
    client.expect("HTTP/1.1 200 OK\r\nX-Note: a\x01\r\nContent-Length: 3\r\n\r\nnew");
}

#[test]
fn they_pass_over_http1_below_a_prefix() {
    let rig = Rig::with(|config| config.upstream = format!("http://{}/v1", config.upstream));
    for [target, host, value] in REQUESTS {
        let rest = [target, b" HTTP/1.1\r\nHost: ", host, b"\r\nX-Note: ", value, b"\r\n\r\n"].concat();
        let client = rig.request([b"GET ", &rest[..]].concat());
        let server = rig.accept();
        expect_bytes(&server, &[b"GET /v1", &rest[..]].concat());
        let response = [b"HTTP/1.1 200 OK\r\nX-Note: ", value, &OK.as_bytes()[15..]].concat();
        server.send(&response);
        expect_bytes(&client, &response);
    }
}

#[test]
fn headers_for_one_hop_are_dropped_in_http2_too() {
    let rig = Rig::http();
    let RawClient { peer, mut encoder, .. } = RawClient::new(&rig);
    let kept = [(":method", "GET"), (":scheme", "http"), (":authority", "shop"), (":path", "/")];
    let fields = kept.iter().chain(&[("connection", "keep-alive"), ("te", "gzip")]);
    peer.send(frame(
        HEADERS,
        5,
        1,
        &encoder.encode(fields.map(|(name, value)| (name.as_bytes(), value.as_bytes()))),
    ));
    let block = next_of_a_stream(&raw_upstream(&rig)).2;
    assert_eq!(Decoder::new().decode(&block).unwrap().len(), kept.len());
}

#[test]
fn a_rule_sees_such_a_path_alike_in_both_versions() {
    let rig = Rig::http();
    let _rule = rig.arm(on_path("/%3Ccaf%E9%3E", respond(200)));
    let mut client = RawClient::new(&rig);
    client.get([b"/<caf\xE9>?\"", b"shop", b""]);
    client.expect_ok();
    assert_eq!(rig.request(b"GET /<caf\xE9>?\" HTTP/1.1\r\n\r\n").response(), (200, "injected".into()));
}

#[test]
fn what_could_split_a_request_is_still_refused() {
    let rig = Rig::http();
    let mut client = RawClient::new(&rig);
    for target in [&b"/\" HTTP/1.1"[..], b"/\"\r\nX: 1"] {
        let stream = client.get([target, b"shop", b""]);
        assert_eq!(next_of_a_stream(&client.peer), (RST_STREAM, stream, vec![0, 0, 0, 1]));
    }
    for line in
        ["Transfer-Encoding: \x0Cchunked", "Content-Length: 1\x0C", "A\x01: 1", "A: \0", "A: \x01\rB: 1"]
    {
        assert_eq!(rig.request(format!("POST / HTTP/1.1\r\n{line}\r\n\r\n")).response().0, 400, "{line:?}");
    }
    rig.assert_no_new_upstream_connection();
}
