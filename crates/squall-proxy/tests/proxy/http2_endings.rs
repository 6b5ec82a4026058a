//! How HTTP/2 streams and connections end early: an answer before the upload is over, GOAWAY, a client that leaves.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::time::Duration;

use bytes::Bytes;
use h2::{Reason, SendStream};
use http::Request;
use squall_proxy::{CallAction, Reply};
use tokio::time::timeout;

use crate::http2::{Client, answer, read_all, run, upstream};
use crate::support::{Peer, Rig, always, respond, wait_until};

const DATA: u8 = 0;
pub(crate) const HEADERS: u8 = 1;
pub(crate) const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const UNKNOWN: u8 = 99;

pub(crate) fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// An upstream that is played in raw frames, with windows that never fill.
pub(crate) fn raw_upstream(rig: &Rig) -> Peer {
    let server = rig.accept();
    server.expect("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
    server.send(frame(SETTINGS, 0, 0, b"\0\x04\x40\0\0\0"));
    server.send(frame(WINDOW_UPDATE, 0, 0, b"\x40\0\0\0"));
    server
}

/// Reads through the next frame of this kind, and gives its stream.
fn next(server: &Peer, kind: u8) -> u32 {
    loop {
        let head = server.read(9);
        server.read(u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize);
        if head[3] == kind {
            return u32::from_be_bytes(head[5..].try_into().unwrap());
        }
    }
}

fn go_away(server: &Peer, last_stream: u32) {
    server.send(frame(GOAWAY, 0, 0, &[last_stream.to_be_bytes(), [0; 4]].concat()));
}

/// Sends what the window allows. `None` if the stream has ended.
async fn send_some(upload: &mut SendStream<Bytes>) -> Option<usize> {
    upload.reserve_capacity(1 << 16);
    while upload.capacity() == 0 {
        poll_fn(|cx| upload.poll_capacity(cx)).await?.ok()?;
    }
    let size = upload.capacity();
    upload.send_data(vec![0; size].into(), false).ok().map(|()| size)
}

#[test]
fn an_upload_is_drained_before_its_answer_up_to_a_size_and_a_time() {
    let rig = Rig::http();
    let _rule = rig.arm(respond(503));
    run(async {
        let client = Client::new(&rig).await;
        let (stalled, _open) = client.send(Request::post("http://shop/"), false).await;
        let (endless, mut upload) = client.send(Request::post("http://shop/"), false).await;
        let mut sent = 0;
        while let Some(size) = send_some(&mut upload).await {
            sent += size;
        }
        assert!((1 << 20..65 << 20).contains(&sent), "{sent}");
        assert_eq!(endless.await.unwrap().status(), 503);
        assert_eq!(stalled.await.unwrap().status(), 503);
    });
}

#[test]
fn a_grpc_stream_has_its_status_first_and_is_drained_afterwards() {
    let rig = Rig::http();
    let _rule = rig.arm(always(CallAction::Respond(Reply::Grpc { code: 8, message: String::new() })));
    run(async {
        let (response, mut upload) = Client::new(&rig).await.call().await;
        assert_eq!(response.await.unwrap().headers()["grpc-status"], "8");
        // More than a window. Had the status waited for the drain to give up, the stream would be reset.
        let mut sent = 0;
        while sent < 300_000 {
            sent += send_some(&mut upload).await.unwrap();
        }
    });
}

#[test]
fn a_goaway_moves_the_streams_that_can_move_and_no_others() {
    let rig = Rig::http();
    run(async {
        let client = Client::new(&rig).await;
        let finished = client.get("/finished").await;
        let old = raw_upstream(&rig);
        let first = next(&old, HEADERS);
        let dropped = client.get("/dropped").await;
        let last = next(&old, HEADERS);
        let (sent, mut upload) = client.send(Request::post("http://shop/sent"), false).await;
        upload.send_data("gone".into(), false).unwrap();
        next(&old, DATA);
        let bare = client.get("/bare").await;
        next(&old, HEADERS);
        let (unsent, mut upload) = client.send(Request::post("http://shop/unsent"), false).await;
        next(&old, HEADERS);

        let mut calls = upstream(&rig);
        go_away(&old, last);
        assert_eq!(sent.await.unwrap_err().reason(), Some(Reason::REFUSED_STREAM));
        let mut moved = [calls.recv().await.unwrap(), calls.recv().await.unwrap()];
        moved.sort_by_key(|call| call.0.uri().to_string());
        assert_eq!(moved.each_ref().map(|call| call.0.uri().path()), ["/bare", "/unsent"]);
        upload.send_data("whole".into(), true).unwrap();
        assert_eq!(read_all(moved[1].0.body_mut()).await, b"whole");
        for (call, response) in moved.into_iter().zip([bare, unsent]) {
            answer(call, "new");
            assert_eq!(read_all(response.await.unwrap().body_mut()).await, b"new");
        }

        // `:status: 200`, and the end of the stream.
        old.send(frame(HEADERS, 5, first, b"\x88"));
        assert_eq!(finished.await.unwrap().status(), 200);
        let later = client.get("/later").await;
        let call = calls.recv().await.unwrap();
        old.close();
        // The upstream may have acted on it. The client's connection stays, for the stream that is still alive.
        assert_eq!(dropped.await.unwrap_err().reason(), Some(Reason::INTERNAL_ERROR));
        answer(call, "new");
        assert_eq!(later.await.unwrap().status(), 200);
    });
}

#[test]
fn an_upstream_that_hangs_up_on_every_stream_is_seen_to_do_so() {
    let rig = Rig::http();
    for (hang_up, kind) in
        [(Peer::close as fn(Peer), ErrorKind::BrokenPipe), (Peer::reset, ErrorKind::ConnectionReset)]
    {
        run(async {
            let client = Client::new(&rig).await;
            let (plain, (grpc, _upload)) = (client.get("/").await, client.call().await);
            let server = raw_upstream(&rig);
            next(&server, HEADERS);
            next(&server, HEADERS);
            // Unread input would make a close a reset. The answer to a PING comes behind all of it.
            server.send(frame(6, 0, 0, &[0; 8]));
            next(&server, 6);
            hang_up(server);
            for response in [plain, grpc] {
                assert_eq!(response.await.unwrap_err().get_io().map(std::io::Error::kind), Some(kind));
            }
        });
    }
}

#[test]
fn a_hang_up_does_not_cut_off_a_response_that_waits_for_its_window() {
    let rig = Rig::http();
    run(async {
        let client = Client::new(&rig).await;
        let answered = client.get("/answered").await;
        let server = raw_upstream(&rig);
        let stream = next(&server, HEADERS);
        let unanswered = client.get("/unanswered").await;
        next(&server, HEADERS);
        // The proxy's larger window holds only once its settings are acknowledged.
        server.send(frame(SETTINGS, 1, 0, &[]));
        server.send(frame(HEADERS, 4, stream, b"\x88"));
        for is_last in [0, 0, 0, 0, 1] {
            server.send(frame(DATA, is_last, stream, &[7; 14_000]));
        }
        let mut answered = answered.await.unwrap();
        server.half_close();
        assert_eq!(unanswered.await.unwrap_err().reason(), Some(Reason::INTERNAL_ERROR));
        assert_eq!(read_all(answered.body_mut()).await.len(), 70_000);
    });
}

#[test]
fn an_upload_after_a_goaway_gets_a_new_connection_while_the_old_one_is_busy() {
    let rig = Rig::http();
    run(async {
        let client = Client::new(&rig).await;
        let _open = client.get("/").await;
        let old = raw_upstream(&rig);
        go_away(&old, next(&old, HEADERS));
        // The answer to a PING shows that the GOAWAY before it was read.
        old.send(frame(6, 0, 0, &[0; 8]));
        next(&old, 6);
        let mut calls = upstream(&rig);
        let (_response, mut upload) = client.send(Request::post("http://shop/"), false).await;
        upload.send_data("whole".into(), true).unwrap();
        assert_eq!(read_all(calls.recv().await.unwrap().0.body_mut()).await, b"whole");
    });
}

#[test]
fn an_upstream_that_turns_every_stream_away_is_not_called_for_ever() {
    let rig = Rig::http();
    run(async {
        let client = Client::new(&rig).await;
        let response = client.get("/").await;
        let _servers = [(); 2].map(|()| {
            let server = raw_upstream(&rig);
            next(&server, HEADERS);
            go_away(&server, 0);
            server
        });
        let response = tokio::spawn(response);
        let mut more = Vec::new();
        wait_until("the proxy gives up", || {
            if let Ok((mut server, _)) = rig.upstream.accept() {
                let refusal = [frame(SETTINGS, 0, 0, &[]), frame(GOAWAY, 0, 0, &[0; 8])].concat();
                std::io::Write::write_all(&mut server, &refusal).unwrap();
                more.push(server);
            }
            response.is_finished()
        });
        assert!(more.len() <= 2);
        match response.await.unwrap() {
            Ok(response) => assert_eq!(response.status(), 502),
            Err(error) => assert!(error.is_io() || error.reason() == Some(Reason::REFUSED_STREAM), "{error}"),
        }
    });
}

/// Such a connection cannot end by itself, since its own GOAWAY is stuck behind the upload.
#[test]
fn an_upstream_connection_that_is_not_being_read_ends_with_its_client() {
    let rig = Rig::http();
    let mut server = None;
    // The client's connection ends with its runtime.
    run(async {
        let client = Client::new(&rig).await;
        let (_response, mut upload) = client.send(Request::post("http://shop/"), false).await;
        server = Some(raw_upstream(&rig));
        while let Ok(sent) = timeout(Duration::from_millis(500), send_some(&mut upload)).await {
            sent.unwrap();
        }
    });
    let server = server.unwrap();
    wait_until("the proxy closes its socket", || !server.can_send(&frame(UNKNOWN, 0, 0, &[])));
}
