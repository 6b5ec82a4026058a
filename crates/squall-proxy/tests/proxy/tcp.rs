//! A TCP proxy passes on bytes, closes and resets.

use std::io::{ErrorKind, Read};
use std::net::TcpStream;

use squall_proxy::Protocol;

use crate::support::{HANG, Rig, dead_port, pattern, respond, start};

#[test]
fn server_may_speak_first() {
    let rig = Rig::tcp();
    let client = rig.connect();
    rig.accept().pass("220 ready\r\n", &client);
}

#[test]
fn bulk_flows_both_ways_at_once() {
    let rig = Rig::tcp();
    let (client, server) = rig.deliver("hello");
    let bytes = pattern(16 << 20);
    std::thread::scope(|scope| {
        scope.spawn(|| client.pass_bulk(&bytes, &server));
        server.pass_bulk(&bytes[7..], &client);
    });
}

#[test]
fn half_close_leaves_the_other_direction_open() {
    let rig = Rig::tcp();
    let (client, server) = rig.deliver("hello");
    let (other_client, other_server) = rig.deliver("hello");
    for (first, second) in [(client, server), (other_server, other_client)] {
        first.half_close();
        assert_eq!(second.rest(), "");
        second.send("last words");
        drop(second);
        assert_eq!(first.rest(), "last words");
    }
}

#[test]
fn reset_is_passed_on_as_a_reset() {
    let rig = Rig::tcp();
    let (client, server) = rig.deliver("hello");
    server.reset();
    client.expect_reset();

    let (client, server) = rig.deliver("hello");
    client.reset();
    server.expect_reset();
}

#[test]
fn upstream_that_is_down_resets_the_client() {
    let (_reserved, upstream) = dead_port();
    let proxy = start("127.0.0.1:0", &upstream, Protocol::Tcp).unwrap();
    // The reset can come so soon that it is the connect that fails.
    let result = TcpStream::connect(proxy.local_addr().unwrap()).and_then(|mut client| {
        client.set_read_timeout(Some(HANG))?;
        client.read(&mut [0])
    });
    assert_eq!(result.unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
fn http_rule_is_refused() {
    let message = Rig::tcp().proxy.arm(respond(500)).unwrap_err().to_string();
    assert_eq!(message, "an HTTP rule needs an HTTP proxy, and this one has another protocol");
}
