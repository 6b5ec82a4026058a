//! With a hard limit on descriptors, connections through a proxy wait and none fails.

use std::net::TcpStream;
use std::thread;

use crate::support::{BINARY, Reply, Sandbox, Server, ask, free_address, get, wait_until};

const LIMIT: usize = 160;

fn limited(sandbox: &Sandbox, words: &str) -> crate::support::Started {
    let script = format!("ulimit -n {LIMIT} && exec \"$0\" {words}");
    sandbox.start_command(sandbox.command("sh").args(["-c", &script, BINARY]))
}

/// A proxy named `dep`. Gives the address that it listens on.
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
    let (sandbox, server) = (Sandbox::new(), Server::healthy());
    let clients = crowd(&prepare(&sandbox, "http", &server.address), 70);
    for client in &clients {
        assert_eq!(ask(client, "/"), Some(200));
    }
}

#[test]
fn idle_clients_do_not_keep_new_ones_out_for_ever() {
    for (protocol, size) in [("http", LIMIT), ("tcp", LIMIT / 2)] {
        let (sandbox, server) = (Sandbox::new(), Server::healthy());
        crowd(&prepare(&sandbox, protocol, &server.address), size);
    }
}

#[test]
fn a_full_proxy_leaves_room_for_another_that_its_requests_pass_through() {
    let (sandbox, server) = (Sandbox::new(), Server::healthy());
    let (outer, inner) = (free_address(), free_address());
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
    let (sandbox, server) = (Sandbox::new(), Server::healthy());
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
