//! The HTTP share of the churn: clients that leave at any point, and an upstream that fails in every way.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::Rng;
use squall_proxy::{Action, CallAction, Config, Proxy, Reply, RequestMatch, Rule};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::{BATCH, end, wait_until};

/// What a client may send. Each holds one request, whole or with its body unfinished.
type Openings = &'static [&'static [&'static [u8]]];

pub(crate) const HTTP1: Openings = &[
    &[b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"],
    &[b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nhalf"],
    &[b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nup\r\n0\r\n\r\n"],
];
pub(crate) const HTTP2: Openings = &[&[PREFACE, GET], &[PREFACE, POST], &[PREFACE, POST, DATA]];

/// With empty SETTINGS.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
const GET: &[u8] = b"\0\0\x06\x01\x05\0\0\0\x01\x82\x86\x84\x01\x01a";
const POST: &[u8] = b"\0\0\x06\x01\x04\0\0\0\x01\x83\x86\x84\x01\x01a";
const DATA: &[u8] = b"\0\0\x02\0\x01\0\0\0\x01up";

/// Starts a proxy and its upstream.
pub(crate) async fn start(listen: &str) -> Proxy {
    let listener = TcpListener::bind(listen).await.unwrap();
    let upstream = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        for turn in 0.. {
            tokio::spawn(serve(listener.accept().await.unwrap().0, turn));
        }
    });
    Proxy::start(Config { listen: listen.into(), upstream, ..Config::default() }).await.unwrap()
}

/// Mostly leaves the closing to the proxy, so that a connection which it forgets stays open.
async fn serve(mut stream: tokio::net::TcpStream, turn: usize) -> Option<()> {
    let mut start = [0; 2];
    stream.peek(&mut start).await.ok()?;
    if &start == b"PR" && !turn.is_multiple_of(3) {
        let mut connection = h2::server::handshake(stream).await.ok()?;
        let mut unfinished = Vec::new();
        loop {
            let (request, mut reply) = connection.accept().await?.ok()?;
            let mut body = reply.send_response(Response::new(()), false).ok()?;
            body.send_data(Bytes::from_static(b"half"), turn.is_multiple_of(2)).ok()?;
            unfinished.push((request, body));
        }
    }
    let answer: &[u8] = match turn % 5 {
        0 => return socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO)).ok(),
        1 => b"",
        2 => b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n",
        _ => b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwhole",
    };
    stream.write_all(answer).await.ok()?;
    while stream.read(&mut [0; 1_024]).await.ok()? > 0 {}
    None
}

fn rule(percent: f64, seed: u64, action: CallAction) -> Rule {
    Rule { percent, seed, action: Action::Call(RequestMatch::default(), action) }
}

fn any_rule(random: &mut ChaCha8Rng) -> Rule {
    let delay = |micros| CallAction::Delay { delay: Duration::from_micros(micros), jitter: Duration::ZERO };
    let actions = [
        delay(200),
        delay(3_600_000_000),
        CallAction::Respond(Reply::Http { code: 503, body: "injected".into(), headers: Vec::new() }),
        CallAction::Reset,
        CallAction::LoseResponse,
        CallAction::ReplaceBody { text: "other".into() },
        CallAction::TruncateBody { size: 2 },
        CallAction::CorruptBody { percent: 50.0 },
        CallAction::Throttle { rate: 1 },
    ];
    let action = actions[random.next_u32() as usize % actions.len()].clone();
    rule(40.0, random.next_u64(), action)
}

/// Sends a batch of requests, and ends each client in its own way while rules come and go.
pub(crate) fn churn(proxy: &Proxy, openings: Openings, random: &mut ChaCha8Rng) {
    let counter = proxy.arm(rule(0.0, 0, CallAction::Reset)).unwrap();
    let mut armed: Vec<_> = (0..4).map(|_| proxy.arm(any_rule(random)).unwrap()).collect();
    let connect = |_| {
        let mut client = TcpStream::connect(proxy.local_addr().unwrap()).unwrap();
        client.write_all(&openings[random.next_u32() as usize % openings.len()].concat()).unwrap();
        client.set_nonblocking(true).unwrap();
        client
    };
    let clients: Vec<_> = (0..BATCH).map(connect).collect();
    wait_until("requests are missing", || counter.stats().seen >= BATCH as u64);
    for (number, client) in clients.into_iter().enumerate() {
        if number % 20 == 19 {
            armed[random.next_u32() as usize % 4] = proxy.arm(any_rule(random)).unwrap();
        }
        end(client, random);
    }
    wait_until("delays outlast their clients", || armed.iter().all(|rule| rule.stats().waiting == 0));
}
