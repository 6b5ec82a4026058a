//! Any HTTP body arrives intact, however delays and throttles come and go.

use std::cell::Cell;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::service::service_fn;
use hyper::{client, server};
use hyper_util::rt::{TokioExecutor, TokioIo};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use squall_proxy::{Armed, CallAction, Rule};
use tokio::net::{TcpListener, TcpStream};

use crate::http2::run;
use crate::support::{FOREVER, Rig, always};

#[derive(Clone, Debug)]
enum Change {
    Arm(Rule),
    Disarm(usize),
}

fn change() -> impl Strategy<Value = Change> {
    let time = || prop_oneof![4 => (0..3_000u64).prop_map(Duration::from_micros), 1 => Just(FOREVER)];
    let action = prop_oneof![
        (time(), time()).prop_map(|(delay, jitter)| CallAction::Delay { delay, jitter }),
        (time(), time()).prop_map(|(delay, jitter)| CallAction::DelayResponse { delay, jitter }),
        (0..30u32).prop_map(|power| CallAction::Throttle { rate: 2u64.pow(power) }),
    ];
    let rule =
        (action, any::<u64>()).prop_map(|(action, seed)| Rule { percent: 90.0, seed, ..always(action) });
    prop_oneof![rule.prop_map(Change::Arm), (0..4usize).prop_map(Change::Disarm)]
}

/// A body in pieces. Without a length, HTTP/1.1 sends it chunked.
struct Pieces {
    pieces: VecDeque<Bytes>,
    has_length: bool,
}

impl Body for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.pieces.pop_front().map(|piece| Ok(Frame::data(piece))))
    }

    fn size_hint(&self) -> SizeHint {
        let length = self.pieces.iter().map(|piece| piece.len() as u64).sum();
        if self.has_length { SizeHint::with_exact(length) } else { SizeHint::default() }
    }
}

async fn echo(request: Request<Incoming>) -> hyper::Result<Response<Pieces>> {
    let has_length = request.headers().contains_key(CONTENT_LENGTH);
    let mut body = request.into_body();
    let mut pieces = VecDeque::new();
    while let Some(frame) = body.frame().await {
        pieces.extend(frame?.into_data().ok().filter(|piece| !piece.is_empty()));
    }
    Ok(Response::new(Pieces { pieces, has_length }))
}

async fn serve_echoes(listener: TcpListener, is_http2: bool) {
    loop {
        let stream = listener.accept().await.unwrap().0;
        stream.set_nodelay(true).unwrap();
        let io = TokioIo::new(stream);
        let echo = service_fn(echo);
        if is_http2 {
            tokio::spawn(server::conn::http2::Builder::new(TokioExecutor::new()).serve_connection(io, echo));
        } else {
            tokio::spawn(server::conn::http1::Builder::new().serve_connection(io, echo));
        }
    }
}

enum Sender {
    Http1(client::conn::http1::SendRequest<Pieces>),
    Http2(client::conn::http2::SendRequest<Pieces>),
}

impl Sender {
    async fn new(rig: &Rig, is_http2: bool) -> Self {
        let stream = TcpStream::connect(rig.proxy.local_addr().unwrap()).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let io = TokioIo::new(stream);
        if is_http2 {
            let (sender, connection) =
                client::conn::http2::handshake(TokioExecutor::new(), io).await.unwrap();
            tokio::spawn(connection);
            Self::Http2(sender)
        } else {
            let (sender, connection) = client::conn::http1::handshake(io).await.unwrap();
            tokio::spawn(connection);
            Self::Http1(sender)
        }
    }

    async fn expect_echo(&mut self, body: Pieces) {
        let sent = Vec::from(body.pieces.clone()).concat();
        let request = Request::post("http://shop/").header("host", "shop").body(body).unwrap();
        let response = match self {
            Self::Http1(sender) => {
                sender.ready().await.unwrap();
                sender.send_request(request).await
            }
            Self::Http2(sender) => sender.send_request(request).await,
        };
        let echoed = response.unwrap().into_body().collect().await.unwrap().to_bytes();
        assert!(echoed == sent, "{} bytes were sent, and {} others came back", sent.len(), echoed.len());
    }
}

/// Gives the number of times that a rule touched a request.
async fn make_changes(rig: &Rig, changes: Vec<Change>) -> u64 {
    let mut armed = Vec::<Armed>::new();
    let mut touched = 0;
    for change in changes {
        match change {
            Change::Arm(rule) => armed.push(rig.arm(rule)),
            Change::Disarm(_) if armed.is_empty() => {}
            Change::Disarm(index) => touched += armed.remove(index % armed.len()).stats().touched,
        }
        // Spreads the changes over the transfers. Nothing depends on how far they have come.
        tokio::time::sleep(Duration::from_millis(3)).await;
    }
    touched + armed.iter().map(|rule| rule.stats().touched).sum::<u64>()
}

fn check(client_has_http2: bool, upstream_has_http2: bool) {
    let config = ProptestConfig {
        cases: 20,
        rng_seed: RngSeed::Fixed(4),
        max_shrink_iters: 0,
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let body = (vec(prop_oneof![1..100usize, 1..100_000usize], 0..5), any::<bool>());
    let touched = Cell::new(0);
    let cases = (vec(change(), 1..20), vec(body, 1..5), any::<u64>());
    let outcome = TestRunner::new(config).run(&cases, |(changes, bodies, seed)| {
        let rig = Rig::http();
        let is_over = Cell::new(false);
        let mut noise = vec![0; 110_000];
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        random.fill_bytes(&mut noise[..]);
        let noise = Bytes::from(noise);
        let mut piece = |size: &usize| noise.slice(random.next_u32() as usize % 10_000..).slice(..*size);
        run(async {
            let listener = TcpListener::from_std(rig.upstream.try_clone().unwrap()).unwrap();
            tokio::spawn(serve_echoes(listener, upstream_has_http2));
            let mut sender = Sender::new(&rig, client_has_http2).await;
            let changing = async {
                touched.set(make_changes(&rig, changes).await + touched.get());
                is_over.set(true);
            };
            let sending = async {
                while !is_over.get() {
                    for (sizes, has_length) in &bodies {
                        let pieces = sizes.iter().map(&mut piece).collect();
                        sender.expect_echo(Pieces { pieces, has_length: *has_length }).await;
                    }
                }
            };
            tokio::join!(changing, sending);
        });
        Ok(())
    });
    outcome.unwrap();
    assert!(touched.get() > 0);
}

#[test]
fn bodies_arrive_intact_over_http1() {
    check(false, false);
}

#[test]
fn bodies_arrive_intact_over_http2() {
    check(true, true);
}

#[test]
fn bodies_arrive_intact_from_http2_to_http1() {
    check(true, false);
}
