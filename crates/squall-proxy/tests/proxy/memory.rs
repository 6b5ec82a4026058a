//! Senders wait before memory runs out. Each test runs in a process that would abort if they did not.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::Bytes;
use h2::Reason;
use http::{Request, Response};
use squall_proxy::{Action, Armed, CallAction, ConnectionAction, Direction, Rule};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::http2::{Client, answer, read_all, run, upstream};
use crate::support::{FOREVER, GET, Peer, Rig, always, delay, is_under_ulimit, post, wait_for};

/// 120 MB, of which the test's own threads take about 20.
const CAP: &str = "-d 120000";
static BODY: [u8; 300_000] = [7; 300_000];

fn expect_shortage(rig: &Rig, words: &str) {
    let shortage = wait_for("a shortage", || rig.proxy.shortage()).to_string();
    assert!(shortage.contains(words), "{shortage}");
}

/// Sends on each socket in turn until none takes more, and gives how much each took.
fn flood<'a>(senders: impl Iterator<Item = &'a Peer> + Clone) -> Vec<u64> {
    let mut sent: Vec<_> =
        senders.clone().map(|peer| peer.0.set_nonblocking(true).map(|()| 0).unwrap()).collect();
    let mut idle_rounds = 0;
    while idle_rounds < 20 {
        idle_rounds += 1;
        for (peer, sent) in senders.clone().zip(&mut sent) {
            if let Ok(written) = (&peer.0).write(&BODY) {
                (*sent, idle_rounds) = (*sent + written as u64, 0);
            }
        }
        std::thread::sleep(Duration::from_millis(idle_rounds));
    }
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
    let sent = flood(pairs.iter().map(|(client, _)| client));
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
    let sent = flood(pairs.iter().map(|(_, server)| server));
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
    let serve = || {
        let mut calls = upstream(&rig);
        tokio::spawn(async move {
            while let Some(call) = calls.recv().await {
                answer(call, &BODY[..]);
            }
        });
    };
    run(async {
        let socket = rig.connect();
        socket.0.set_nonblocking(true).unwrap();
        let stalled = Client::over(TcpStream::from_std(socket.0.try_clone().unwrap()).unwrap()).await;
        serve();
        let mut unread = Vec::new();
        for _ in 0..600 {
            unread.push(stalled.get("/").await);
        }
        expect_shortage(&rig, "memory for HTTP/2 streams");

        // The first shortage may pass, but the share ends up full.
        let client = Client::new(&rig).await;
        serve();
        let waiting = loop {
            let mut response = client.get("/").await;
            if timeout(Duration::from_millis(150), &mut response).await.is_err() {
                break response;
            }
        };

        let (response, mut calls) = (Client::new(&other).await.get("/").await, upstream(&other));
        answer(calls.recv().await.unwrap(), &BODY[..]);
        assert!(read_all(response.await.unwrap().body_mut()).await == BODY, "another proxy is not starved");
        assert_eq!(other.proxy.shortage(), None);

        socket.close();
        assert!(read_all(waiting.await.unwrap().body_mut()).await == BODY);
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
