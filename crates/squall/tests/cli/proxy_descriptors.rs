//! With a hard limit on descriptors, connections through a proxy wait and none fails.

use std::io::Write;
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use crate::support::{BINARY, Reply, Sandbox, Server, ask, free_address, get, wait_until};

const LIMIT: usize = 160;

fn limited(sandbox: &Sandbox, words: &str) -> crate::support::Started {
    let script = format!("ulimit -n {LIMIT} && exec \"$0\" {words}");
    sandbox.start_command(sandbox.command("sh").args(["-c", &script, BINARY]))
}

/// Prepares a proxy named `dep` under the descriptor limit, and returns the address that it listens on.
fn prepare(sandbox: &Sandbox, protocol: &str, upstream: &str) -> String {
    let listen = free_address();
    let words =
        format!("prepare proxy --name dep --protocol {protocol} --listen {listen} --upstream {upstream}");
    limited(sandbox, &words).finish().exits(0);
    listen
}

/// Opens all the connections first, then asks on each, and keeps them all open until each has its answer.
fn crowd(listen: &str, size: usize) -> Vec<TcpStream> {
    let clients: Vec<_> = (0..size).map(|_| TcpStream::connect(listen).unwrap()).collect();
    thread::scope(|scope| {
        for client in &clients {
            scope.spawn(move || assert_eq!(ask(client, "/"), Some(200)));
        }
    });
    clients
}

#[test]
fn keep_alive_clients_take_turns_at_upstream_connections_and_none_is_closed() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let clients = crowd(&prepare(&sandbox, "http", &server.address), 70);
    for client in &clients {
        assert_eq!(ask(client, "/"), Some(200));
    }
}

#[test]
fn idle_clients_make_room_even_beside_requests_that_never_end() {
    for streams in [0, 3] {
        let sandbox = Sandbox::new();
        let server =
            Server::new(|request| if request.path == "/events" { Reply::Silence } else { Reply::ok() });
        let listen = prepare(&sandbox, "http", &server.address);
        let subscribers: Vec<_> = (0..streams).map(|_| TcpStream::connect(&listen).unwrap()).collect();
        for mut subscriber in &subscribers {
            subscriber.write_all(b"GET /events HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
        }
        crowd(&listen, LIMIT + 30 * streams);
    }
}

#[test]
fn a_silent_tcp_connection_is_kept_and_new_ones_wait() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let listen = prepare(&sandbox, "tcp", &server.address);
    let silent = crowd(&listen, LIMIT / 8);
    let others: Vec<_> = (0..LIMIT / 2).map(|_| TcpStream::connect(&listen).unwrap()).collect();
    let last = TcpStream::connect(&listen).unwrap();
    // This outlasts every grace that an idle HTTP client gets.
    silent[0].set_read_timeout(Some(Duration::from_secs(12))).unwrap();
    assert!(silent[0].peek(&mut [0]).is_err(), "a silent connection was closed");
    for client in &silent {
        assert_eq!(ask(client, "/"), Some(200));
    }
    drop(others);
    assert_eq!(ask(&last, "/"), Some(200));
}

#[test]
fn a_full_proxy_leaves_room_for_another_that_its_requests_pass_through() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let outer = free_address();
    let inner = free_address();
    let behind = inner.clone();
    let app = Server::new(move |_| Reply::Status(get(&behind, "/").unwrap_or(500), String::new()));
    let proxies = serde_json::json!([
        {"name": "outer", "listen": outer, "upstream": app.address},
        {"name": "inner", "listen": inner, "upstream": server.address},
    ]);
    sandbox.write("proxies.json", proxies.to_string());
    let mut toxiproxy = limited(&sandbox, "toxiproxy --port 0 --config proxies.json");
    toxiproxy.wait_for_notice("listens on");
    let clients: Vec<_> = (0..LIMIT).map(|_| TcpStream::connect(&outer).unwrap()).collect();
    thread::scope(|scope| {
        for client in clients {
            scope.spawn(move || assert_eq!(ask(&client, "/"), Some(200)));
        }
    });
}

#[test]
fn a_shortage_during_a_fault_on_a_prepared_proxy_is_no_landing() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let listen = prepare(&sandbox, "http", &server.address);
    let under_delay = |size| {
        let id = sandbox.create(&["http", "latency", "--proxy", "dep", "--delay", "1ms"]);
        drop(crowd(&listen, size));
        sandbox.squall(&["destroy", &id]).exits(0);
        sandbox.status(&id)["effect"].clone()
    };
    let effect = under_delay(70);
    let detail = effect["detail"].as_str().unwrap();
    assert!(effect["landed"] == false && detail.contains(&format!("(the limit is {LIMIT})")), "{effect}");
    wait_until("an earlier shortage is not held against a later fault", || under_delay(1)["landed"] == true);
}
