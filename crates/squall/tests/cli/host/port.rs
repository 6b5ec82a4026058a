//! `port.occupy`, against a server that wants the port.

use std::io::{ErrorKind, Read};
use std::net::{SocketAddr, TcpListener, TcpStream};

use super::{Held, create};
use crate::support::{Sandbox, free_address, transcript};

fn words(address: SocketAddr) -> String {
    format!("port occupy --port {} --address {}", address.port(), address.ip())
}

#[test]
fn by_default_both_loopbacks_are_held_and_clients_are_reset() {
    let sandbox = Sandbox::new();
    // Below the ports that the kernel hands out, and apart from those of `free_address`.
    let port = 10_000 + (std::process::id() % 8000) as u16;
    let loopbacks = ["127.0.0.1", "::1"].into_iter().filter(|host| TcpListener::bind((*host, 0)).is_ok());
    let loopbacks: Vec<_> = loopbacks.map(|host| (host, port)).collect();
    let held = Held::create(&sandbox, &format!("port occupy --port {port}"));
    for address in &loopbacks {
        assert_eq!(TcpListener::bind(address).unwrap_err().kind(), ErrorKind::AddrInUse);
    }
    let answer = TcpStream::connect(loopbacks[0]).and_then(|mut client| client.read(&mut [0]));
    assert_eq!(answer.unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert_eq!(held.effect_saying("reset 1 connection")["landed"], true);
    held.destroy();
    for address in &loopbacks {
        TcpListener::bind(address).unwrap();
    }
}

#[test]
fn a_second_run_is_refused_by_the_name_of_the_first() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let address = free_address().parse().unwrap();
    let first = Held::create(&sandbox, &words(address));
    sandbox
        .squall(&create(&words(address)))
        .exits(2)
        .record(&transcript)
        .says(&first.id)
        .never_says("already in use");
    first.destroy();
    Held::create(&sandbox, &words(address));
}

#[test]
fn a_port_that_a_server_holds_fails_with_the_workers_error() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let address = free_address().parse().unwrap();
    let _server = TcpListener::bind(address).unwrap();
    sandbox
        .squall(&create(&words(address)))
        .exits(1)
        .record(&transcript)
        .says(&format!("{address} is already in use"));
}
