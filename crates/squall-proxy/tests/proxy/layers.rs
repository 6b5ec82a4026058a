//! Rules on connections under HTTP: HTTP/1.1 and HTTP/2, each with and without TLS.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use squall_proxy::{Action, Armed, ConnectionAction, Direction, Rule};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;

use crate::http2::run;
use crate::support::{FOREVER, GET, OK, Rig, block_on, pattern, post, respond, wait_until};

const SHORT: Duration = Duration::from_millis(100);
const BODY: usize = 30_000;

type Failure = Box<dyn std::error::Error>;

fn arm(rig: &Rig, direction: Direction, action: ConnectionAction) -> Armed {
    rig.arm(Rule { percent: 100.0, seed: 0, action: Action::Connection(direction, action) })
}

fn delay(delay: Duration) -> ConnectionAction {
    ConnectionAction::Delay { delay, early: Duration::ZERO, late: Duration::ZERO }
}

/// An HTTP proxy before an upstream that answers every request with `BODY` bytes, and one way to speak to it.
struct Setup {
    rig: Rig,
    is_http2: bool,
    tls: Option<TlsConnector>,
}

enum Sender {
    Http1(http1::SendRequest<Empty<Bytes>>),
    Http2(http2::SendRequest<Empty<Bytes>>),
}

impl Setup {
    fn new(is_http2: bool, has_tls: bool) -> Self {
        #[expect(deprecated, reason = "Squall is built with ring, which lacks post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let certificate = identity.cert.der();
        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.clone()], key);
        let mut roots = RootCertStore::empty();
        roots.add(certificate.clone()).unwrap();
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        client.alpn_protocols = vec![if is_http2 { "h2" } else { "http/1.1" }.into()];
        let rig = Rig::with(|config| config.tls.listener = has_tls.then(|| server.unwrap()));
        Self { rig, is_http2, tls: has_tls.then(|| Arc::new(client).into()) }
    }

    fn start_upstream(&self) {
        let listener = tokio::net::TcpListener::from_std(self.rig.upstream.try_clone().unwrap()).unwrap();
        tokio::spawn(async move {
            let body = |_| async {
                http::Response::builder().body(http_body_util::Full::<Bytes>::from(pattern(BODY)))
            };
            while let Ok((stream, _)) = listener.accept().await {
                let service = hyper::service::service_fn(body);
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(stream), service),
                );
            }
        });
    }

    /// Opens a connection, and makes one request on it.
    async fn connect(&self) -> Result<Sender, Failure> {
        let tcp = TcpStream::connect(self.rig.proxy.local_addr().unwrap()).await?;
        tcp.set_nodelay(true)?;
        let stream = TokioIo::new(match &self.tls {
            Some(tls) => Either::Left(tls.connect("localhost".try_into()?, tcp).await?),
            None => Either::Right(tcp),
        });
        let mut sender = if self.is_http2 {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
            tokio::spawn(connection);
            Sender::Http2(sender)
        } else {
            let (sender, connection) = http1::handshake(stream).await?;
            tokio::spawn(connection);
            Sender::Http1(sender)
        };
        sender.get().await?;
        Ok(sender)
    }
}

impl Sender {
    /// Makes a request, checks its body, and gives the time that it took.
    async fn get(&mut self) -> Result<Duration, Failure> {
        let began = Instant::now();
        let request = Request::get("http://shop/").body(Empty::new())?;
        let response = match self {
            Self::Http1(sender) => {
                sender.ready().await?;
                sender.send_request(request).await?
            }
            Self::Http2(sender) => sender.send_request(request).await?,
        };
        assert!(response.into_body().collect().await?.to_bytes() == pattern(BODY), "the body changed");
        Ok(began.elapsed())
    }
}

/// Runs `test` for each version of HTTP, with and without TLS, on a connection that has been used once.
fn on_every_open_connection(test: impl AsyncFn(&Setup, &mut Sender)) {
    for (is_http2, has_tls) in [(false, false), (false, true), (true, false), (true, true)] {
        let setup = Setup::new(is_http2, has_tls);
        run(async {
            setup.start_upstream();
            test(&setup, &mut setup.connect().await.unwrap()).await;
        });
    }
}

#[test]
fn a_delay_holds_each_direction_and_is_measured() {
    on_every_open_connection(async |setup, client| {
        for (direction, least) in
            [(Direction::Downstream, SHORT), (Direction::Upstream, SHORT), (Direction::Both, 2 * SHORT)]
        {
            let armed = arm(&setup.rig, direction, delay(SHORT));
            assert!(client.get().await.unwrap() >= least);
            let stats = armed.stats();
            assert!(
                stats.touched == 1 && stats.acts > 0 && stats.time >= SHORT * stats.acts as u32,
                "{stats:?}"
            );
        }
    });
}

#[test]
fn a_throttle_paces_a_response() {
    on_every_open_connection(async |setup, client| {
        let armed = arm(&setup.rig, Direction::Downstream, ConnectionAction::Throttle { rate: 100_000 });
        assert!(client.get().await.unwrap() >= Duration::from_millis(299));
        wait_until("every byte is counted", || armed.stats().bytes > BODY as u64);
        let stats = armed.stats();
        assert!(stats.touched == 1 && stats.bytes as f64 / stats.time.as_secs_f64() < 105_000.0, "{stats:?}");
    });
}

#[test]
fn a_slicer_cuts_a_response_and_counts_a_request_only_if_it_had_to_wait() {
    on_every_open_connection(async |setup, client| {
        for (direction, pause, touched) in [
            (Direction::Downstream, Duration::ZERO, 1),
            (Direction::Upstream, Duration::ZERO, 0),
            (Direction::Upstream, Duration::from_millis(5), 1),
        ] {
            let armed = arm(&setup.rig, direction, ConnectionAction::Slice { size: 7, variation: 0, pause });
            client.get().await.unwrap();
            let stats = armed.stats();
            assert!(stats.touched == touched && stats.acts > 1 && stats.bytes <= 7 * stats.acts, "{stats:?}");
        }
    });
}

#[test]
fn a_stall_holds_an_exchange_and_a_handshake_until_it_is_disarmed() {
    on_every_open_connection(async |setup, client| {
        for direction in [Direction::Downstream, Direction::Upstream] {
            let armed = arm(&setup.rig, direction, ConnectionAction::Stall);
            let mut both =
                std::pin::pin!(async { tokio::try_join!(client.get(), setup.connect()).map(drop) });
            while armed.stats().touched < 2 {
                assert!(tokio::time::timeout(SHORT, &mut both).await.is_err(), "the bytes were not held");
            }
            armed.disarm();
            both.await.unwrap();
        }
    });
}

#[test]
fn a_reset_or_a_limit_ends_the_connection_and_only_an_upstream_one_loses_the_request() {
    let limit = ConnectionAction::Limit { bytes: 5 };
    for action in [ConnectionAction::Reset { after: Duration::ZERO }, limit] {
        for direction in [Direction::Downstream, Direction::Upstream] {
            on_every_open_connection(async |setup, client| {
                let armed = arm(&setup.rig, direction, action);
                assert!(client.get().await.is_err());
                let stats = armed.stats();
                assert_eq!((stats.touched, stats.bytes), (1, if action == limit { 5 } else { 0 }));
                if direction == Direction::Upstream {
                    assert_eq!(setup.rig.proxy.requests(), Some(1));
                }
                drop(armed);
                setup.connect().await.unwrap();
            });
        }
    }
}

#[test]
fn a_refusal_spares_the_open_connection() {
    on_every_open_connection(async |setup, client| {
        let armed = arm(&setup.rig, Direction::Downstream, ConnectionAction::Refuse);
        assert!(setup.connect().await.is_err());
        client.get().await.unwrap();
        assert_eq!((armed.stats().seen, armed.stats().touched), (1, 1));
    });
}

#[test]
fn an_idle_connection_meets_a_rule_and_is_not_touched() {
    let rig = Rig::http();
    let _pair = rig.warm();
    let armed = arm(&rig, Direction::Both, delay(FOREVER));
    wait_until("the connection meets the rule", || armed.stats().seen == 1);
    assert_eq!(armed.stats().touched, 0);
}

#[test]
fn a_slow_close_holds_the_close_behind_a_last_response() {
    let rig = Rig::http();
    let (client, server) = rig.warm();
    let armed = arm(&rig, Direction::Downstream, ConnectionAction::SlowClose { delay: FOREVER });
    client.pass(GET, &server);
    server.pass(&OK.replace("OK\r\n", "OK\r\nConnection: close\r\n"), &client);
    wait_until("the close is held", || armed.stats().touched == 1);
    client.expect_nothing_yet();
    drop(armed);
    assert_eq!(client.rest(), "");
}

#[test]
fn a_slow_close_holds_the_close_of_an_http2_connection() {
    let rig = Rig::http();
    let armed = arm(&rig, Direction::Downstream, ConnectionAction::SlowClose { delay: FOREVER });
    // A data frame where the settings are due makes the proxy end the connection.
    let mut client = rig.request("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\0\0\0\0\0\0");
    wait_until("the close is held", || armed.stats().touched == 1);
    drop(armed);
    assert!(std::io::Read::read_to_end(&mut client.0, &mut Vec::new()).unwrap() > 0);
}

#[test]
fn a_slow_close_keeps_the_close_of_a_client_from_the_upstream() {
    let rig = Rig::http();
    let (client, server) = rig.warm();
    let armed = arm(&rig, Direction::Upstream, ConnectionAction::SlowClose { delay: FOREVER });
    client.close();
    wait_until("the close is held", || armed.stats().touched == 1);
    server.expect_nothing_yet();
    drop(armed);
    assert_eq!(server.rest(), "");
}

#[test]
fn a_slow_close_of_a_client_is_not_counted_without_an_upstream_connection() {
    let rig = Rig::http();
    let (once_forwarded, server) = rig.warm();
    server.half_close();
    assert_eq!(server.rest(), "");
    let _answer = rig.arm(respond(503));
    let never_forwarded = rig.request(GET);
    assert_eq!(never_forwarded.response().0, 503);
    let armed = arm(&rig, Direction::Upstream, ConnectionAction::SlowClose { delay: SHORT });
    for client in [once_forwarded, never_forwarded] {
        client.half_close();
        assert_eq!(client.rest(), "");
    }
    assert_eq!((armed.stats().drawn, armed.stats().touched), (2, 0));
}

#[test]
fn a_slow_close_of_a_client_is_not_counted_once_the_server_has_announced_its_own() {
    let rig = Rig::http();
    let (client, server) = rig.deliver(GET);
    server.send("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\n");
    client.head();
    let armed = arm(&rig, Direction::Upstream, ConnectionAction::SlowClose { delay: SHORT });
    client.half_close();
    assert_eq!(server.rest(), "");
    assert_eq!((armed.stats().drawn, armed.stats().touched), (1, 0));
}

#[test]
fn a_slow_close_of_a_client_is_not_counted_if_the_server_closes_while_a_request_is_held() {
    let rig = Rig::http();
    let (client, server) = rig.warm();
    let held = rig.arm(crate::support::delay(FOREVER));
    client.send(GET);
    wait_until("the request is held", || held.stats().waiting == 1);
    server.half_close();
    client.expect_nothing_yet();
    let armed = arm(&rig, Direction::Upstream, ConnectionAction::SlowClose { delay: SHORT });
    client.half_close();
    assert_eq!(client.rest(), "");
    assert_eq!((armed.stats().drawn, armed.stats().touched), (1, 0));
}

#[test]
fn what_the_server_sends_while_a_request_is_held_is_not_taken_for_its_answer() {
    let rig = Rig::http();
    let (client, server) = rig.warm();
    let held = rig.arm(crate::support::delay(FOREVER));
    client.send(GET);
    wait_until("the request is held", || held.stats().waiting == 1);
    server.send("HTTP/1.1 408 Request Timeout\r\nContent-Length: 0\r\n\r\n");
    assert_eq!(server.rest(), "");
    client.expect_nothing_yet();
}

#[test]
fn tls_ends_in_order_however_long_a_rule_holds_the_last_response() {
    let setup = Setup::new(false, true);
    let _answer = setup.rig.arm(respond(503));
    run(async {
        let tcp = TcpStream::connect(setup.rig.proxy.local_addr().unwrap()).await.unwrap();
        let mut tls =
            setup.tls.as_ref().unwrap().connect("localhost".try_into().unwrap(), tcp).await.unwrap();
        // After one answer, the session tickets have passed too.
        tls.write_all(GET.as_bytes()).await.unwrap();
        assert!(tls.read(&mut [0; 1024]).await.unwrap() > 0);
        let armed = arm(&setup.rig, Direction::Downstream, ConnectionAction::Stall);
        tls.write_all(b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n").await.unwrap();
        wait_until("the response is held", || armed.stats().touched == 1);
        // This is longer than the proxy waits to close a connection that has no rule.
        tokio::time::sleep(Duration::from_secs(6)).await;
        drop(armed);
        let mut response = String::new();
        tls.read_to_string(&mut response).await.unwrap();
        assert!(response.ends_with("injected"), "{response}");
    });
}

#[test]
fn a_caller_whose_connection_a_rule_ends_has_not_given_up() {
    on_every_open_connection(async |setup, client| {
        let waiting = setup.rig.arm(crate::support::delay(FOREVER));
        let cutting = async {
            while waiting.stats().waiting == 0 {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            arm(&setup.rig, Direction::Downstream, ConnectionAction::Discard { close_after: Some(SHORT) })
        };
        let (response, _armed) = tokio::join!(client.get(), cutting);
        assert!(response.is_err());
        wait_until("the wait ends", || waiting.stats().abandoned == 1);
        assert_eq!(waiting.stats().given_up, 0);
    });
}

#[test]
fn a_downstream_reset_loses_the_answer_and_ends_both_connections() {
    let rig = Rig::http();
    let (client, server) = rig.warm();
    let _armed = arm(&rig, Direction::Downstream, ConnectionAction::Reset { after: SHORT });
    client.pass(GET, &server);
    server.send(OK);
    client.expect_reset();
    assert_eq!(server.rest(), "");
}

#[test]
fn nothing_is_counted_for_a_client_that_has_left() {
    let rig = Rig::http();
    let (client, server) = rig.deliver(GET);
    let armed = arm(&rig, Direction::Downstream, delay(SHORT));
    client.close();
    assert_eq!(server.rest(), "");
    server.send(OK);
    block_on(rig.proxy.shutdown(FOREVER));
    assert_eq!((armed.stats().drawn, armed.stats().touched), (1, 0));
}

/// If each write waited for the one before it, the proxy would never take in the whole body.
#[test]
fn a_delay_caps_no_bandwidth_and_outlasts_the_protocol() {
    let rig = Rig::http();
    let (client, server) = rig.deliver(GET);
    let armed = arm(&rig, Direction::Downstream, delay(FOREVER));
    let body = pattern(32 << 20);
    let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
    server.send(&head);
    server.send(&body);
    assert_eq!(server.rest(), "");
    // The proxy is done with a client that stops sending, and only the rule still holds the connection.
    client.half_close();
    client.expect_nothing_yet();
    drop(armed);
    client.expect(&head);
    assert!(client.read(body.len()) == body);
    assert_eq!(client.rest(), "");
}

#[test]
fn bodies_arrive_intact_while_rules_come_and_go() {
    let rig = Rig::http();
    let body = pattern(8 << 20);
    let (client, server) = rig.deliver(&post(body.len()));
    server.pass(&format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len()), &client);
    let slice = ConnectionAction::Slice { size: 1_000, variation: 900, pause: Duration::ZERO };
    let actions =
        [delay(FOREVER), slice, ConnectionAction::Stall, ConnectionAction::Throttle { rate: 1 << 20 }];
    let directions = [Direction::Upstream, Direction::Downstream, Direction::Both];
    std::thread::scope(|scope| {
        let transfers = [(&client, &server), (&server, &client)]
            .map(|(from, to)| scope.spawn(|| from.pass_bulk(&body, to)));
        for turn in (0..).take_while(|_| !transfers.iter().all(|transfer| transfer.is_finished())) {
            let _armed = arm(&rig, directions[turn % 3], actions[turn % 4]);
            // This spreads the changes over the transfer. Nothing depends on how far it has come.
            std::thread::sleep(Duration::from_millis(1));
        }
    });
}

#[test]
fn rules_reach_a_connection_that_has_left_http() {
    let rig = Rig::http();
    let upgrade = "Connection: upgrade\r\nUpgrade: websocket\r\n\r\n";
    let (client, server) = rig.deliver(&format!("GET / HTTP/1.1\r\nHost: shop\r\n{upgrade}"));
    server.pass(&format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}"), &client);
    let _armed = arm(&rig, Direction::Upstream, ConnectionAction::Limit { bytes: 3 });
    server.pass("unlimited", &client);
    client.send("abcdef");
    server.expect("abc");
    assert_eq!(client.rest(), "");
    server.expect_reset();
}
