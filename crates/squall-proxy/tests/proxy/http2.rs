//! HTTP/2 and gRPC, with both peers played frame by frame.

use std::future::poll_fn;
use std::time::Duration;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::{HeaderMap, Request, Response};
use squall_proxy::{CallAction, Reply, RequestMatch};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use crate::support::{
    FOREVER, HANG, OK, Rig, always, delay, matching, on_path, pattern, respond, wait_until,
};

type Call = (Request<RecvStream>, SendResponse<Bytes>);

/// Runs the test on this thread, where it may block, and the peers' connections on another.
pub(crate) fn run(test: impl Future<Output = ()>) {
    run_within(HANG, test);
}

pub(crate) fn run_within(limit: Duration, test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(limit, test).await.unwrap() });
}

pub(crate) struct Client(SendRequest<Bytes>);

impl Client {
    pub(crate) async fn new(rig: &Rig) -> Self {
        let stream = TcpStream::connect(rig.proxy.local_addr().unwrap()).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self::over(stream).await
    }

    /// A client whose unread streams each take `window` bytes, and never hold up its other streams.
    #[cfg(target_os = "linux")]
    pub(crate) async fn with_stream_window(rig: &Rig, window: u32) -> Self {
        let stream = TcpStream::connect(rig.proxy.local_addr().unwrap()).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(window).initial_connection_window_size(1 << 30);
        let (sender, connection) = builder.handshake(stream).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    pub(crate) async fn over(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Self {
        let (sender, connection) = h2::client::handshake(stream).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    pub(crate) async fn send(
        &self,
        request: http::request::Builder,
        ends: bool,
    ) -> (ResponseFuture, SendStream<Bytes>) {
        self.0.clone().ready().await.unwrap().send_request(request.body(()).unwrap(), ends).unwrap()
    }

    pub(crate) async fn get(&self, path: &str) -> ResponseFuture {
        self.send(Request::get(format!("http://shop{path}")), true).await.0
    }

    pub(crate) async fn call(&self) -> (ResponseFuture, SendStream<Bytes>) {
        let request = Request::post("http://shop/a.B/C").header("content-type", "application/grpc+proto");
        self.send(request.header("te", "trailers"), false).await
    }
}

/// Serves the next upstream connection with HTTP/2. Dropping the receiver closes it.
pub(crate) fn upstream(rig: &Rig) -> mpsc::Receiver<Call> {
    let listener = TcpListener::from_std(rig.upstream.try_clone().unwrap()).unwrap();
    let (calls, received) = mpsc::channel(16);
    tokio::spawn(async move {
        let mut connection = h2::server::handshake(listener.accept().await.unwrap().0).await.unwrap();
        loop {
            tokio::select! {
                Some(Ok(call)) = connection.accept() => drop(calls.send(call).await),
                () = calls.closed() => break,
            }
        }
    });
    received
}

pub(crate) async fn read_all(body: &mut RecvStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Some(chunk) = body.data().await {
        let chunk = chunk.unwrap();
        body.flow_control().release_capacity(chunk.len()).unwrap();
        bytes.extend(chunk);
    }
    bytes
}

pub(crate) fn answer((_, mut reply): Call, body: impl Into<Bytes>) {
    reply.send_response(Response::new(()), false).unwrap().send_data(body.into(), true).unwrap();
}

#[test]
fn a_call_streams_both_ways_and_keeps_its_trailers() {
    let rig = Rig::with(|config| {
        (config.preserve_host, config.upstream) = (false, format!("{}/v1", config.upstream))
    });
    run(async {
        let client = Client::new(&rig).await;
        let mut calls = upstream(&rig);
        let (response, mut upload) = client.call().await;
        let (request, mut reply) = calls.recv().await.unwrap();
        assert_eq!(
            request.uri().to_string(),
            format!("http://{}/v1/a.B/C", rig.upstream.local_addr().unwrap())
        );
        assert!(request.headers()["te"] == "trailers" && request.headers().len() == 2);
        let mut download = reply.send_response(Response::new(()), false).unwrap();
        let mut asked = request.into_body();
        let mut answered = response.await.unwrap().into_body();
        upload.send_data("ping".into(), false).unwrap();
        assert_eq!(asked.data().await.unwrap().unwrap(), "ping");
        download.send_data("pong".into(), false).unwrap();
        assert_eq!(answered.data().await.unwrap().unwrap(), "pong");

        let bulk = pattern(1 << 20);
        let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
        for (from, to) in [(&mut upload, &mut asked), (&mut download, &mut answered)] {
            from.send_data(bulk.clone().into(), false).unwrap();
            from.send_trailers(trailers.clone()).unwrap();
            assert!(read_all(to).await == bulk);
            assert_eq!(to.trailers().await.unwrap().as_ref(), Some(&trailers));
        }
    });
}

#[test]
fn stream_resets_are_passed_on_both_ways() {
    let rig = Rig::http();
    run(async {
        let client = Client::new(&rig).await;
        let mut calls = upstream(&rig);
        let response = client.get("/refused").await;
        calls.recv().await.unwrap().1.send_reset(Reason::REFUSED_STREAM);
        assert_eq!(response.await.unwrap_err().reason(), Some(Reason::REFUSED_STREAM));

        let response = client.get("/broken").await;
        let mut download = calls.recv().await.unwrap().1.send_response(Response::new(()), false).unwrap();
        let mut body = response.await.unwrap().into_body();
        download.send_reset(Reason::ENHANCE_YOUR_CALM);
        assert_eq!(body.data().await.unwrap().unwrap_err().reason(), Some(Reason::ENHANCE_YOUR_CALM));

        let (_response, mut upload) = client.call().await;
        let (_request, mut reply) = calls.recv().await.unwrap();
        upload.send_reset(Reason::CANCEL);
        assert_eq!(poll_fn(|cx| reply.poll_reset(cx)).await.unwrap(), Reason::CANCEL);

        let response = client.get("/left").await;
        let mut download = calls.recv().await.unwrap().1.send_response(Response::new(()), false).unwrap();
        drop(response.await.unwrap());
        assert_eq!(poll_fn(|cx| download.poll_reset(cx)).await.unwrap(), Reason::CANCEL);
    });
}

#[test]
fn a_rule_touches_its_own_streams_and_no_others() {
    let rig = Rig::http();
    run(async {
        let client = Client::new(&rig).await;
        let mut calls = upstream(&rig);
        let hold = rig.arm(on_path("/held", delay(FOREVER)));
        let host = RequestMatch {
            headers: vec![("host".into(), "shop".into())],
            path: Some("/503".into()),
            method: None,
            ..RequestMatch::default()
        };
        let by_host = matching(host, respond(503));
        let _rules = [
            by_host,
            on_path("/reset", always(CallAction::Reset)),
            on_path("/lost", always(CallAction::LoseResponse)),
            on_path("/cut", always(CallAction::TruncateBody { size: 3 })),
            on_path("/cut", always(CallAction::Throttle { rate: 200 })),
        ]
        .map(|rule| rig.arm(rule));

        let (held, abandoned) = (client.get("/held").await, client.get("/held").await);
        wait_until("both are held", || hold.stats().waiting == 2);
        drop(abandoned);
        wait_until("one has left", || hold.stats().abandoned == 1);
        assert_eq!(client.get("/503").await.await.unwrap().status(), 503);
        assert_eq!(client.get("/reset").await.await.unwrap_err().reason(), Some(Reason::INTERNAL_ERROR));
        let lost = client.get("/lost").await;
        answer(calls.recv().await.unwrap(), "done");
        assert_eq!(lost.await.unwrap_err().reason(), Some(Reason::INTERNAL_ERROR));
        let cut = client.get("/cut").await;
        answer(calls.recv().await.unwrap(), "too long");
        assert_eq!(read_all(cut.await.unwrap().body_mut()).await, b"too");

        drop(hold);
        let call = calls.recv().await.unwrap();
        assert_eq!(call.0.uri(), "http://shop/held");
        answer(call, "at last");
        assert_eq!(read_all(held.await.unwrap().body_mut()).await, b"at last");
    });
}

#[test]
fn a_grpc_status_answers_calls_and_nothing_else() {
    let rig = Rig::http();
    let rule = rig.arm(always(CallAction::Respond(Reply::Grpc { code: 8, message: "100% é\n".into() })));
    run(async {
        let client = Client::new(&rig).await;
        let mut calls = upstream(&rig);
        let (response, _upload) = client.call().await;
        let response = response.await.unwrap();
        assert!(response.status() == 200 && response.body().is_end_stream());
        assert_eq!(response.headers()["grpc-status"], "8");
        assert_eq!(response.headers()["grpc-message"], "100%25%20%C3%A9%0A");
        let _response = client.get("/page").await;
        assert_eq!(calls.recv().await.unwrap().0.uri().path(), "/page");
    });
    assert_eq!((rule.stats().seen, rule.stats().touched), (2, 1));
}

#[test]
fn an_upstream_with_only_http1_is_called_that_way() {
    let rig = Rig::http();
    let turn_down_http2 = || {
        let server = rig.accept();
        server.expect("PRI * HTTP/2.0\r\n\r\n");
        server.send("HTTP/1.1 400 Bad Request\r\n\r\n");
        server
    };
    run(async {
        let client = Client::new(&rig).await;
        let request = Request::get("http://shop/a?b").header("cookie", "c=1").header("cookie", "d=2");
        let (response, _) = client.send(request, true).await;
        let _refusing = turn_down_http2();
        let server = rig.accept();
        server.expect("GET /a?b HTTP/1.1\r\nCookie: c=1; d=2\r\nHost: shop\r\n\r\n");
        server.send(
            "HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
        );
        assert_eq!(read_all(response.await.unwrap().body_mut()).await, b"a");

        let (response, mut upload) = client.send(Request::post("http://shop/"), false).await;
        upload.send_data("up".into(), true).unwrap();
        let server = rig.accept();
        server.expect(
            "POST / HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nup\r\n0\r\n\r\n",
        );
        server.send(OK);
        assert_eq!(read_all(response.await.unwrap().body_mut()).await, b"ok");

        let (response, _upload) = client.call().await;
        let _refusing = turn_down_http2();
        assert_eq!(response.await.unwrap().status(), 502, "gRPC cannot go over HTTP/1.1");
    });
}

#[test]
fn a_client_connection_outlives_a_garbled_neighbour() {
    let rig = Rig::http();
    run(async {
        let client = Client::new(&rig).await;
        let _garbled = rig.request("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\nthis is no frame");

        let mut calls = upstream(&rig);
        let response = client.get("/").await;
        answer(calls.recv().await.unwrap(), "back");
        assert_eq!(read_all(response.await.unwrap().body_mut()).await, b"back");
    });
}

#[test]
fn a_client_that_resets_its_connection_takes_the_upstreams_with_it() {
    let rig = Rig::http();
    // Empty SETTINGS, then HEADERS for `GET http://a/`.
    let client = rig.request(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0\0\0\x06\x01\x05\0\0\0\x01\x82\x86\x84\x01\x01a");
    run(async {
        let mut calls = upstream(&rig);
        let (_request, mut reply) = calls.recv().await.unwrap();
        client.reset();
        let _ = poll_fn(|cx| reply.poll_reset(cx)).await;
    });
}

#[test]
fn an_oversized_head_fails_its_own_stream() {
    let rig = Rig::http();
    let _rule = rig.arm(respond(418));
    run(async {
        let client = Client::new(&rig).await;
        let oversized = (0..70).fold(Request::get("http://shop/"), |request, number| {
            request.header(format!("x-{number}"), "a".repeat(1000))
        });
        assert_eq!(client.send(oversized, true).await.0.await.unwrap().status(), 431);
        assert_eq!(client.get("/").await.await.unwrap().status(), 418);
    });
}

#[test]
fn a_shutdown_lets_a_stream_finish_and_does_not_wait_for_an_idle_client() {
    let rig = Rig::http();
    run(async {
        let client = Client::new(&rig).await;
        let mut calls = upstream(&rig);
        let response = client.get("/").await;
        let call = calls.recv().await.unwrap();
        let finishing = async {
            answer(call, "in time");
            assert_eq!(read_all(response.await.unwrap().body_mut()).await, b"in time");
        };
        tokio::join!(biased; rig.proxy.shutdown(FOREVER), finishing);
    });
}
