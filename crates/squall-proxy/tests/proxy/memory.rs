//! Senders wait before memory runs out. Each test runs in a process that would abort if they did not.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::Bytes;
use h2::Reason;
use h2::client::ResponseFuture;
use http::{Request, Response};
use squall_proxy::{Action, Armed, CallAction, ConnectionAction, Direction, Rule};
use tokio::net::TcpStream;

use crate::http2::{Client, answer, read_all, run_within, upstream};
use crate::support::{FOREVER, GET, HANG, Peer, Rig, always, delay, is_under_ulimit, post, wait_for};

/// 120 MB, of which the test's own threads take about 20.
const CAP: &str = "-d 120000";
static BODY: [u8; 300_000] = [7; 300_000];

/// These tests move a lot of data and outwait stalls, so a busy machine needs longer than usual for them.
fn run(test: impl Future<Output = ()>) {
    run_within(6 * HANG, test);
}

fn expect_shortage(rig: &Rig, words: &str) {
    let shortage = wait_for("a shortage", || rig.proxy.shortage()).to_string();
    assert!(shortage.contains(words), "{shortage}");
}

/// A shortage may pass at once, but the count goes on rising while the share of responses is full.
fn expect_lasting_shortage(rig: &Rig) {
    expect_shortage(rig, "memory for HTTP/2 streams");
    wait_for("the count of shortages to rise", || rig.proxy.shortage().filter(|shortage| shortage.count > 2));
}

/// Answers every call on the next upstream connection with `body`.
fn serve(rig: &Rig, body: &'static [u8]) {
    let mut calls = upstream(rig);
    tokio::spawn(async move {
        while let Some(call) = calls.recv().await {
            answer(call, body);
        }
    });
}

async fn get_many(client: &Client, count: usize) -> Vec<ResponseFuture> {
    let mut responses = Vec::new();
    for _ in 0..count {
        responses.push(client.get("/").await);
    }
    responses
}

async fn length_of(response: ResponseFuture) -> Result<usize, h2::Error> {
    let (mut body, mut length) = (response.await?.into_body(), 0);
    while let Some(chunk) = body.data().await.transpose()? {
        body.flow_control().release_capacity(chunk.len())?;
        length += chunk.len();
    }
    Ok(length)
}

/// Sends on each socket in turn until the proxy has a shortage and none takes more, and gives how much each took.
fn flood<'a>(rig: &Rig, senders: impl Iterator<Item = &'a Peer> + Clone) -> Vec<u64> {
    let mut sent: Vec<_> =
        senders.clone().map(|peer| peer.0.set_nonblocking(true).map(|()| 0).unwrap()).collect();
    let mut idle_rounds = 0;
    wait_for("the senders to wait", || {
        idle_rounds += 1;
        for (peer, sent) in senders.clone().zip(&mut sent) {
            if let Ok(written) = (&peer.0).write(&BODY) {
                (*sent, idle_rounds) = (*sent + written as u64, 0);
            }
        }
        rig.proxy.shortage().filter(|_| idle_rounds >= 100)
    });
    sent
}

/// Connects with a small send buffer, so that the kernel holds little of a flood.
fn narrow(address: SocketAddr) -> Peer {
    let peer = Peer::connect(address);
    socket2::SockRef::from(&peer.0).set_send_buffer_size(64 << 10).unwrap();
    peer
}

fn on_connections(rig: &Rig, action: ConnectionAction) -> Armed {
    rig.arm(Rule { percent: 100.0, seed: 0, action: Action::Connection(Direction::Both, action) })
}

fn delay_bytes(rig: &Rig, delay: Duration) -> Armed {
    on_connections(rig, ConnectionAction::Delay { delay, early: Duration::ZERO, late: Duration::ZERO })
}

#[test]
fn a_delay_on_many_connections_makes_their_senders_wait_and_loses_nothing() {
    if !is_under_ulimit(CAP, "memory::a_delay_on_many_connections_makes_their_senders_wait_and_loses_nothing")
    {
        return;
    }
    let rig = Rig::tcp();
    let rule = delay_bytes(&rig, FOREVER);
    let pairs: Vec<_> = (0..100).map(|_| (narrow(rig.proxy.local_addr().unwrap()), rig.accept())).collect();
    let sent = flood(&rig, pairs.iter().map(|(client, _)| client));
    expect_shortage(&rig, "memory for delayed bytes");
    drop(rule);
    for ((client, server), sent) in pairs.iter().zip(sent) {
        client.half_close();
        assert_eq!(io::copy(&mut &server.0, &mut io::sink()).unwrap(), sent);
    }
}

#[test]
fn many_delayed_responses_are_not_all_read_ahead() {
    if !is_under_ulimit(CAP, "memory::many_delayed_responses_are_not_all_read_ahead") {
        return;
    }
    let rig = Rig::http();
    let rule = rig.arm(always(CallAction::DelayResponse { delay: FOREVER, jitter: Duration::ZERO }));
    let pairs: Vec<_> = (0..150).map(|_| rig.deliver(GET)).collect();
    for (_, server) in &pairs {
        socket2::SockRef::from(&server.0).set_send_buffer_size(64 << 10).unwrap();
        server.send("HTTP/1.1 200 OK\r\nContent-Length: 999999999\r\n\r\n");
    }
    let sent = flood(&rig, pairs.iter().map(|(_, server)| server));
    expect_shortage(&rig, "memory for delayed bytes");
    drop(rule);
    for ((client, _), sent) in pairs.iter().zip(sent) {
        client.head();
        assert_eq!(io::copy(&mut (&client.0).take(sent), &mut io::sink()).unwrap(), sent);
    }
}

#[test]
fn a_full_share_weakens_no_other_delay_in_silence() {
    if !is_under_ulimit(CAP, "memory::a_full_share_weakens_no_other_delay_in_silence") {
        return;
    }
    let filler = Rig::tcp();
    let filling = delay_bytes(&filler, FOREVER);
    let (sender, _receiver) = (filler.connect(), filler.accept());
    sender.0.set_nonblocking(true).unwrap();
    wait_for("a full share", || {
        let _ = (&sender.0).write(&BODY);
        filler.proxy.shortage()
    });

    let (rig, late) = (Rig::http(), Duration::from_millis(200));
    let _rule = rig.arm(always(CallAction::DelayResponse { delay: late, jitter: Duration::ZERO }));
    let (client, server) = rig.deliver(GET);
    server.pass("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\na", &client);
    let sent = Instant::now();
    server.pass("b", &client);
    assert!(sent.elapsed() >= late, "a later part was not delayed");
    expect_shortage(&rig, "memory for delayed bytes");

    let rig = Rig::http();
    let _rule = rig.arm(delay(FOREVER));
    let client = rig.request(post(1 << 20));
    wait_for("the held upload to wait", || {
        client.send("a");
        rig.proxy.shortage()
    });
    client.half_close();
    drop((filling, filler));
    assert_eq!(client.rest(), "", "the proxy reads on, and so finds that the client has left");
}

#[test]
fn bytes_that_wait_for_no_delay_leave_its_share_alone() {
    if !is_under_ulimit("-d 80000", "memory::bytes_that_wait_for_no_delay_leave_its_share_alone") {
        return;
    }
    // A throttle stands for slow readers, behind which the kernel would first buffer megabytes.
    let slow = Rig::tcp();
    let _throttle = on_connections(&slow, ConnectionAction::Throttle { rate: 1 });
    let pairs: Vec<_> = (0..190).map(|_| (slow.connect(), slow.accept())).collect();
    pairs.iter().for_each(|(client, _)| client.send(&BODY[..60_000]));
    pairs.iter().for_each(|(_, server)| drop(server.read(1)));

    let rig = Rig::tcp();
    let _rule = delay_bytes(&rig, Duration::from_millis(1));
    rig.connect().pass_bulk(&BODY, &rig.accept());
    assert_eq!(rig.proxy.shortage(), None);
}

#[test]
fn streams_that_are_idle_or_unanswered_hold_no_memory() {
    if !is_under_ulimit(CAP, "memory::streams_that_are_idle_or_unanswered_hold_no_memory") {
        return;
    }
    let rig = Rig::http();
    run(async {
        let (client, mut calls) = (Client::new(&rig).await, upstream(&rig));
        let (mut unanswered, mut idle) = (Vec::new(), Vec::new());
        for _ in 0..300 {
            unanswered.push((client.get("/").await, calls.recv().await.unwrap()));
            let (response, upload) = client.call().await;
            let (request, mut reply) = calls.recv().await.unwrap();
            idle.push((reply.send_response(Response::new(()), false).unwrap(), request, response, upload));
        }
        let response = client.get("/").await;
        answer(calls.recv().await.unwrap(), &BODY[..]);
        assert!(read_all(response.await.unwrap().body_mut()).await == BODY);
        assert_eq!(rig.proxy.shortage(), None);
    });
}

#[test]
fn streams_whose_client_does_not_read_wait_their_turn() {
    if !is_under_ulimit(CAP, "memory::streams_whose_client_does_not_read_wait_their_turn") {
        return;
    }
    let (rig, other) = (Rig::http(), Rig::http());
    run(async {
        let socket = rig.connect();
        socket.0.set_nonblocking(true).unwrap();
        let stalled = Client::over(TcpStream::from_std(socket.0.try_clone().unwrap()).unwrap()).await;
        serve(&rig, &BODY);
        let _unread = get_many(&stalled, 600).await;
        expect_lasting_shortage(&rig);
        let waiting = Client::new(&rig).await.get("/").await;
        serve(&rig, &BODY);

        let (response, mut calls) = (Client::new(&other).await.get("/").await, upstream(&other));
        answer(calls.recv().await.unwrap(), &BODY[..]);
        assert!(read_all(response.await.unwrap().body_mut()).await == BODY, "another proxy is not starved");
        assert_eq!(other.proxy.shortage(), None);

        socket.close();
        assert!(read_all(waiting.await.unwrap().body_mut()).await == BODY);
    });
}

#[test]
fn a_client_that_reads_its_responses_in_order_gets_to_the_end() {
    if !is_under_ulimit(CAP, "memory::a_client_that_reads_its_responses_in_order_gets_to_the_end") {
        return;
    }
    let rig = Rig::http();
    run(async {
        let client = Client::with_stream_window(&rig, 16 << 10).await;
        serve(&rig, &BODY);
        let responses = get_many(&client, 600).await;
        expect_lasting_shortage(&rig);
        for (index, response) in responses.into_iter().enumerate() {
            match length_of(response).await {
                Ok(length) => assert_eq!(length, BODY.len()),
                Err(error) => {
                    assert!(index > 0 && error.is_reset(), "response {index}: {error}");
                    assert_eq!(error.reason(), Some(Reason::ENHANCE_YOUR_CALM));
                }
            }
        }
        assert_eq!(length_of(client.get("/").await).await.unwrap(), BODY.len());
    });
}

#[test]
fn clients_that_leave_whole_responses_unread_do_not_hang_the_others() {
    if !is_under_ulimit(CAP, "memory::clients_that_leave_whole_responses_unread_do_not_hang_the_others") {
        return;
    }
    let rig = Rig::http();
    run(async {
        // Each response is a single frame, so no stream is left that a reset would free.
        let (body, mut unread) = (&BODY[..16_000], Vec::new());
        for _ in 0..2 {
            let stalled = Client::with_stream_window(&rig, 1).await;
            serve(&rig, body);
            unread.push((get_many(&stalled, 1000).await, stalled));
        }
        expect_lasting_shortage(&rig);
        let client = Client::new(&rig).await;
        serve(&rig, body);
        assert_eq!(length_of(client.get("/").await).await.unwrap(), body.len());
    });
}

#[test]
fn uploads_that_there_is_no_room_for_are_refused_so_that_they_may_be_repeated() {
    if !is_under_ulimit(
        CAP,
        "memory::uploads_that_there_is_no_room_for_are_refused_so_that_they_may_be_repeated",
    ) {
        return;
    }
    let rig = Rig::http();
    let _rule = rig.arm(delay(FOREVER));
    run(async {
        let client = Client::new(&rig).await;
        let mut streams = Vec::new();
        for _ in 0..1000 {
            let (response, mut upload) = client.send(Request::post("http://shop/"), false).await;
            let _ = upload.send_data(Bytes::from_static(&BODY), false);
            streams.push((response, upload));
        }
        assert_eq!(streams.pop().unwrap().0.await.unwrap_err().reason(), Some(Reason::REFUSED_STREAM));
        expect_shortage(&rig, "memory for HTTP/2 streams");
    });
}
