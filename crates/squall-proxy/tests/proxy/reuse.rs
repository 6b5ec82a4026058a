//! An idle HTTP/1.1 connection that the upstream has closed never fails the next request.

use crate::http2::{Client, read_all, run};
use crate::support::{OK, Rig, respond, wait_until};

/// Slow matchers keep the proxy's thread busy during the close, so only a look at the socket can show it.
#[test]
fn a_close_that_the_proxy_has_not_been_woken_for_is_noticed() {
    let request = format!("GET /{} HTTP/1.1\r\nHost: shop\r\n\r\n", "x".repeat(16_000));
    wait_until("a close falls between the first rule and the last", || {
        let rig = Rig::http();
        let mut slow = respond(500);
        slow.matcher.path = Some("*x?y*".into());
        let rules: Vec<_> = (0..200).map(|_| rig.arm(slow.clone())).collect();
        let (first, last) = (&rules[0], &rules[199]);
        let (client, server) = rig.warm();
        let seen = first.stats().seen;
        client.send(&request);
        wait_until("the request is with the rules", || first.stats().seen > seen);
        server.half_close();
        if last.stats().seen > seen {
            // The request may have crossed the close, which proves nothing.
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
