//! An idle HTTP/1.1 connection that the upstream has closed never fails the next request.

use squall_proxy::Armed;

use crate::http2::{Client, answer, read_all, run, upstream};
use crate::support::{OK, Peer, Rig, respond, wait_until};

/// Rules that match nothing, slowly. They keep the proxy's thread busy, so only a look at the socket can show a close.
struct SlowRules(Vec<Armed>);

impl SlowRules {
    fn new(rig: &Rig) -> Self {
        let rule = crate::support::on_path("*x?y*", respond(500));
        Self((0..200).map(|_| rig.arm(rule.clone())).collect())
    }

    fn path() -> String {
        format!("/{}", "x".repeat(16_000))
    }

    /// Closes while the one request is with the rules. False if that came too late, and the two may have crossed.
    fn close_in_time(&self, server: &Peer) -> bool {
        wait_until("the request is with the rules", || self.0[0].stats().seen > 0);
        server.half_close();
        self.0.last().unwrap().stats().seen == 0
    }
}

#[test]
fn a_close_that_the_proxy_has_not_been_woken_for_is_noticed() {
    let request = format!("GET {} HTTP/1.1\r\nHost: shop\r\n\r\n", SlowRules::path());
    wait_until("a close comes in time", || {
        let rig = Rig::http();
        let (client, server) = rig.warm();
        let rules = SlowRules::new(&rig);
        client.send(&request);
        if !rules.close_in_time(&server) {
            return false;
        }
        assert!(server.rest().is_empty(), "the request went to the closed connection");
        let server = rig.accept();
        server.expect(&request);
        server.pass(OK, &client);
        true
    });
}

#[test]
fn such_a_close_is_noticed_for_an_http2_client_too() {
    wait_until("a close comes in time", || {
        let rig = Rig::http();
        let mut was_in_time = false;
        run(async {
            let client = Client::new(&rig).await;
            let serve = || {
                let server = rig.accept();
                server.head();
                server.send(OK);
                server
            };
            let response = client.get("/").await;
            let refusing = rig.accept();
            refusing.send("HTTP/1.1 400 Bad Request\r\n\r\n");
            let server = serve();
            read_all(response.await.unwrap().body_mut()).await;

            let rules = SlowRules::new(&rig);
            let response = client.get(&SlowRules::path()).await;
            was_in_time = rules.close_in_time(&server);
            if was_in_time {
                assert!(server.rest().is_empty(), "the request went to the closed connection");
                let _server = serve();
                assert_eq!(response.await.unwrap().status(), 200);
            }
        });
        was_in_time
    });
}

#[test]
fn an_http2_client_skips_any_number_of_closed_connections() {
    let rig = Rig::http();
    run(async {
        let client = Client::new(&rig).await;
        let mut responses = Vec::new();
        for _ in 0..8 {
            responses.push(client.get("/").await);
        }
        let refusing = rig.accept();
        refusing.send("HTTP/1.1 400 Bad Request\r\n\r\n");
        let servers: Vec<_> = responses.iter().map(|_| rig.accept()).collect();
        for server in &servers {
            server.head();
            server.send(OK);
        }
        for response in responses {
            assert_eq!(read_all(response.await.unwrap().body_mut()).await, b"ok");
        }
        for server in servers {
            server.half_close();
            assert_eq!(server.rest(), "");
        }

        let response = client.get("/").await;
        let server = rig.accept();
        server.head();
        server.send(OK);
        assert_eq!(response.await.unwrap().status(), 200);
    });
}

#[test]
fn an_http2_request_that_crosses_an_idle_close_is_repeated_only_if_that_is_safe() {
    // After a stall the close no longer looks like the race, so this may take another try.
    wait_until("a GET is repeated", || {
        let rig = Rig::http();
        let mut was_repeated = false;
        run(async {
            let client = Client::new(&rig).await;
            let mut calls = upstream(&rig);
            let response = client.get("/").await;
            answer(calls.recv().await.unwrap(), "warm");
            response.await.unwrap();

            let response = client.get("/").await;
            let _crossed = calls.recv().await.unwrap();
            calls = upstream(&rig);
            let mut response = std::pin::pin!(response);
            tokio::select! {
                call = calls.recv() => answer(call.unwrap(), "again"),
                failed = &mut response => return assert!(failed.is_err(), "{failed:?}"),
            }
            assert_eq!(read_all(response.await.unwrap().body_mut()).await, b"again");
            was_repeated = true;

            let (response, _) = client.send(http::Request::post("http://shop/"), true).await;
            let _crossed = calls.recv().await.unwrap();
            drop(calls);
            assert!(response.await.unwrap_err().is_io());
            rig.assert_no_new_upstream_connection();
        });
        was_repeated
    });
}

#[test]
fn such_a_request_is_repeated_toward_http1_too_and_only_once() {
    wait_until("a GET is repeated", || {
        let rig = Rig::http();
        let mut was_repeated = false;
        run(async {
            let client = Client::new(&rig).await;
            let response = client.get("/").await;
            let refusing = rig.accept();
            refusing.send("HTTP/1.1 400 Bad Request\r\n\r\n");
            let server = rig.accept();
            server.head();
            server.send(OK);
            read_all(response.await.unwrap().body_mut()).await;

            let mut response = std::pin::pin!(client.get("/").await);
            server.head();
            server.close();
            let listener = tokio::net::TcpListener::from_std(rig.upstream.try_clone().unwrap()).unwrap();
            tokio::select! {
                fresh = listener.accept() => assert_eq!(fresh.unwrap().0.peek(&mut [0]).await.unwrap(), 1),
                failed = &mut response => return assert!(failed.is_err(), "{failed:?}"),
            }
            assert_eq!(response.await.unwrap_err().reason(), Some(h2::Reason::INTERNAL_ERROR));
            was_repeated = true;
        });
        was_repeated
    });
}

#[test]
fn a_request_that_meets_a_reset_is_not_repeated() {
    let rig = Rig::http();
    run(async {
        let client = Client::new(&rig).await;
        let response = client.get("/").await;
        let refusing = rig.accept();
        refusing.send("HTTP/1.1 400 Bad Request\r\n\r\n");
        let server = rig.accept();
        server.head();
        server.send(OK);
        read_all(response.await.unwrap().body_mut()).await;

        let response = client.get("/").await;
        server.head();
        server.reset();
        assert_eq!(response.await.unwrap_err().reason(), Some(h2::Reason::INTERNAL_ERROR));
        rig.assert_no_new_upstream_connection();
    });
}
