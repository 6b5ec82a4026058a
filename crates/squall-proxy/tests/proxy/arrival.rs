//! Connections that are handed to a proxy with their own destination, and proxies that join a running set.

use std::net::{TcpListener, TcpStream};

use squall_proxy::{
    Action, AddressError, AdoptError, ConnectionAction, Destination, Direction, Protocol, Proxy, ProxySet,
    Rule, Tls,
};

use crate::http2::{Client, answer, read_all, run, upstream};
use crate::support::{GET, OK, Peer, Rig, block_on, respond};

/// Both ends of a new connection: the client's, and the one that an interceptor has accepted.
fn intercepted() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (client, listener.accept().unwrap().0)
}

fn destination_of(server: &Rig) -> Destination {
    Destination::parse(&server.upstream.local_addr().unwrap().to_string()).unwrap()
}

/// Gives `proxy` a connection that was going to the upstream of `server`.
fn hand_over(proxy: &Proxy, server: &Rig) -> Peer {
    let (client, accepted) = intercepted();
    block_on(proxy.adopt(accepted, destination_of(server))).unwrap();
    Peer::new(client)
}

#[test]
fn each_connection_keeps_to_its_own_destination() {
    for protocol in [Protocol::Http, Protocol::Tcp] {
        let proxy = Proxy::without_port(protocol, Tls::default()).unwrap();
        assert_eq!(proxy.local_addr(), None);
        let servers = [Rig::http(), Rig::http()];
        let pairs = servers.each_ref().map(|server| {
            let client = hand_over(&proxy, server);
            client.send(GET);
            let upstream = server.accept();
            upstream.expect(GET);
            upstream.pass(OK, &client);
            (client, upstream)
        });
        for (client, upstream) in pairs.iter().cycle().take(4) {
            client.pass(GET, upstream);
            upstream.pass(OK, client);
        }
        servers.iter().for_each(Rig::assert_no_new_upstream_connection);
    }
}

#[test]
fn http2_clients_of_one_proxy_reach_their_own_destinations() {
    let rig = Rig::http();
    let other = Rig::http();
    run(async {
        let (client, accepted) = intercepted();
        rig.proxy.adopt(accepted, destination_of(&other)).await.unwrap();
        client.set_nonblocking(true).unwrap();
        let adopted = Client::over(tokio::net::TcpStream::from_std(client).unwrap()).await;
        let mut routes =
            [(Client::new(&rig).await, upstream(&rig), "port"), (adopted, upstream(&other), "adopted")];
        for turn in 0..4 {
            let (client, calls, name) = &mut routes[turn % 2];
            let response = client.get("/").await;
            answer(calls.recv().await.unwrap(), *name);
            assert_eq!(read_all(response.await.unwrap().body_mut()).await, name.as_bytes());
        }
    });
}

#[test]
fn both_layers_of_rules_apply_to_an_adopted_connection() {
    let rig = Rig::http();
    let other = Rig::http();
    let client = hand_over(&rig.proxy, &other);
    let limit = Action::Connection(Direction::Downstream, ConnectionAction::Limit { bytes: 12 });
    let rules = [respond(503), Rule { percent: 100.0, seed: 0, action: limit }].map(|rule| rig.arm(rule));
    client.send(GET);
    assert_eq!(client.rest(), "HTTP/1.1 503");
    assert_eq!(rules.map(|rule| rule.stats().touched), [1, 1]);
    assert_eq!(rig.proxy.requests(), Some(1));
}

#[test]
fn a_connection_that_cannot_be_served_is_closed_and_the_reason_given() {
    let rig = Rig::tcp();
    let refusal = |destination: &str| {
        let (client, accepted) = intercepted();
        let error =
            block_on(rig.proxy.adopt(accepted, Destination::parse(destination).unwrap())).unwrap_err();
        assert_eq!(Peer::new(client).rest(), "");
        error
    };
    let upstream = rig.upstream.local_addr().unwrap();
    let own = rig.proxy.local_addr().unwrap().to_string();
    assert!(matches!(refusal(&own), AdoptError::Destination(AddressError::Loop)));
    assert!(matches!(
        refusal(&format!("https://{upstream}")),
        AdoptError::Destination(AddressError::TlsWithoutHttp)
    ));
    block_on(rig.proxy.shutdown(std::time::Duration::ZERO));
    assert!(matches!(refusal(&upstream.to_string()), AdoptError::Stopped));
}

#[test]
fn proxies_join_a_set_that_is_in_use() {
    let new_proxy = || Proxy::without_port(Protocol::Http, Tls::default()).unwrap();
    let server = Rig::http();
    let set = ProxySet::default();
    set.insert(vec!["first".into()], new_proxy());
    let first = set.get("first").unwrap();
    let _rule = first.arm(respond(500)).unwrap();
    let open = hand_over(first, &server);
    std::thread::scope(|scope| {
        for number in 0..8 {
            let set = &set;
            scope.spawn(move || set.insert(vec![format!("late-{number}"), "first".into()], new_proxy()));
        }
    });
    assert_eq!(set.all().count(), 9);
    assert!(std::sync::Arc::ptr_eq(set.get("first").unwrap(), first));

    let late = set.get("late-7").unwrap();
    let _rule = late.arm(respond(503)).unwrap();
    for (client, status) in [(open, 500), (hand_over(late, &server), 503)] {
        client.send(GET);
        assert_eq!(client.response().0, status);
    }
}
