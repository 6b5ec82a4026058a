//! Starting, addresses and stopping.

use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::time::{Duration, Instant};

use squall_proxy::{Armed, Protocol, Proxy};

use crate::support::{FOREVER, GET, OK, Peer, Rig, block_on, dead_port, delay, start, wait_until};

#[test]
fn handles_can_be_shared_between_threads() {
    fn shareable(_: impl Send + Sync) {}
    fn sendable(_: impl Send) {}
    shareable(None::<(Proxy, Armed)>);
    Rig::with(|config| sendable(Proxy::start(config.clone())));
    sendable(Rig::http().proxy.shutdown(FOREVER));
}

#[test]
fn port_in_use_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let (_reserved, upstream) = dead_port();
    for host in ["127.0.0.1", "localhost"] {
        let listen = format!("{host}:{}", taken.local_addr().unwrap().port());
        let error = start(&listen, &upstream, Protocol::Http).unwrap_err();
        assert_eq!(error.to_string(), format!("cannot listen on {listen}: the port is in use"));
    }
}

#[test]
fn bad_listen_address_is_explained() {
    let (_reserved, upstream) = dead_port();
    for (listen, cause) in [
        ("", "the port is missing"),
        ("localhost", "the port is missing"),
        ("127.0.0.1:70000", "the port must be a number"),
        ("::1:0", "in brackets"),
        ("local host:0", "not a valid name"),
    ] {
        let message = start(listen, &upstream, Protocol::Http).unwrap_err().to_string();
        assert!(
            message.starts_with(&format!("cannot listen on {listen}: ")) && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn bad_upstream_is_explained_without_its_secrets() {
    for (upstream, protocol, cause) in [
        ("https://localhost", Protocol::Tcp, "https://localhost: a TCP proxy passes TLS on unread"),
        ("ftp://localhost", Protocol::Http, "write HOST:PORT or http[s]://"),
        ("localhost", Protocol::Http, "the port is missing"),
        (":9000", Protocol::Http, "the host is missing"),
        ("localhost:0", Protocol::Http, "port 0"),
        ("http://me:secret@localhost", Protocol::Http, "user name or password"),
        ("http://localhost/?key=secret", Protocol::Http, "query"),
        ("http://localhost/a b", Protocol::Http, "must be escaped"),
        ("http://localhost/api", Protocol::Tcp, "cannot have a path"),
    ] {
        let message = start("127.0.0.1:0", upstream, protocol).unwrap_err().to_string();
        assert!(message.contains(cause) && !message.contains("secret"), "{message}");
    }
}

#[test]
fn proxy_cannot_be_its_own_upstream() {
    let address = Rig::http().proxy.local_addr().unwrap();
    let error =
        start(&address.to_string(), &format!("localhost:{}", address.port()), Protocol::Http).unwrap_err();
    assert!(error.to_string().ends_with("that is the proxy's own address"), "{error}");
}

#[test]
fn localhost_and_a_bare_port_are_reachable_on_both_loopbacks() {
    let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
    for (listen, bound) in [("localhost:0", Ipv4Addr::LOCALHOST), (":0", Ipv4Addr::UNSPECIFIED)] {
        let rig = Rig::with(|config| config.listen = listen.into());
        let address = rig.proxy.local_addr().unwrap();
        assert_eq!(address.ip(), bound);
        for ip in [Some(Ipv4Addr::LOCALHOST.into()), has_ipv6.then_some(Ipv6Addr::LOCALHOST.into())] {
            let Some(ip) = ip else { continue };
            let client = Peer::connect(std::net::SocketAddr::new(ip, address.port()));
            client.send(GET);
            rig.accept().expect(GET);
        }
    }
}

#[test]
fn ipv6_works_on_both_legs() {
    let Ok(upstream) = TcpListener::bind("[::1]:0") else { return eprintln!("skipped: no IPv6 loopback") };
    Rig::before(upstream, |config| config.listen = "[::1]:0".into()).warm();
}

#[test]
fn every_address_of_the_upstream_is_tried() {
    let (_reserved, refusing) = dead_port();
    let port = refusing.rsplit(':').next().unwrap();
    let Ok(upstream) = TcpListener::bind(format!("[::1]:{port}")) else {
        return eprintln!("skipped: no IPv6 loopback");
    };
    Rig::before(upstream, |config| config.upstream = format!("localhost:{port}")).warm();
}

#[test]
fn shutdown_lets_a_request_finish_and_does_not_wait_for_idle_clients() {
    let rig = Rig::http();
    let (idle, _idle_server) = rig.warm();
    let (client, server) = rig.deliver(GET);
    std::thread::scope(|scope| {
        scope.spawn(|| block_on(rig.proxy.shutdown(FOREVER)));
        assert_eq!(idle.rest(), "");
        server.send(OK);
        assert_eq!(client.response(), (200, "ok".into()));
    });
    assert_eq!(client.rest(), "");
}

#[test]
fn shutdown_closes_what_outlasts_the_grace_and_frees_the_port() {
    let rig = Rig::http();
    let (stalled, server) = rig.deliver(GET);
    let rule = rig.arm(delay(FOREVER));
    let held = rig.request(GET);
    wait_until("the request to be held", || rule.stats().waiting == 1);

    let began = Instant::now();
    let grace = Duration::from_millis(100);
    block_on(rig.proxy.shutdown(grace));
    assert!(began.elapsed() >= grace);
    assert_eq!((rule.stats().waiting, rule.stats().abandoned), (0, 1));
    assert_eq!((stalled.rest(), server.rest(), held.rest()), Default::default());
    TcpListener::bind(rig.proxy.local_addr().unwrap()).unwrap();
    block_on(rig.proxy.shutdown(FOREVER));
}

#[test]
fn dropping_the_proxy_closes_everything_and_a_new_one_can_take_the_port() {
    for rig in [Rig::http(), Rig::tcp()] {
        let (client, server) = rig.warm();
        let Rig { proxy, upstream } = rig;
        let address = proxy.local_addr().unwrap();
        drop(proxy);
        assert_eq!((client.rest(), server.rest()), Default::default());
        Rig::before(upstream, |config| config.listen = address.to_string()).warm();
    }
}
