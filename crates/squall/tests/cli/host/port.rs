//! `port.occupy`, against a server that wants the port.

use std::io::{ErrorKind, Read};
use std::net::{SocketAddr, TcpListener, TcpStream};

use super::{Held, create};
use crate::support::{BINARY, Netns, Sandbox, free_address, is_running, scenario, transcript, wait_until};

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

#[test]
#[ignore = "needs busybox"]
fn force_kills_only_the_listener_in_its_way_and_only_with_a_grant() {
    let sandbox = Sandbox::new();
    let address: SocketAddr = free_address().parse().unwrap();
    // Another loopback address, with the same port.
    let beside = SocketAddr::new([127, 99, 0, 1].into(), address.port());
    let [(_holder, holder), (_bystander, bystander)] = [address, beside].map(|address| {
        let script = format!("echo $$ >{address}.pid; exec busybox httpd -f -p {address}");
        let server = sandbox.start_command(sandbox.command("sh").args(["-c", &script]));
        wait_until("the server listens", || TcpStream::connect(address).is_ok());
        (server, sandbox.pid_in(&format!("{address}.pid")))
    });
    let yaml = scenario(&format!(
        "faults: [{{name: f, duration: 1s, kind: port.occupy, params: {{port: {}, address: {}, force: true}}}}]\n\
         probes: [{{type: cmd, command: 'true'}}]",
        address.port(),
        address.ip()
    ));
    sandbox.run(&yaml, &["--yes"]).exits(2).says("--allow-pid");
    sandbox.run(&yaml, &["--yes", "--allow-pid", &bystander.to_string()]).exits(2);
    assert!(is_running(holder));
    let held = Held::create(&sandbox, &format!("{} --force", words(address)));
    assert!(!is_running(holder) && is_running(bystander));
    let lasting = &held.effect_saying("held")["lasting"];
    assert!(lasting[0].as_str().unwrap().starts_with(&format!("process {holder} ")), "{lasting}");
}

#[test]
fn force_needs_consent_besides_the_grant_for_the_process() {
    let yaml = scenario(
        "faults: [{name: f, duration: 1s, kind: port.occupy, params: {port: 9, force: true}}]\n\
         probes: [{type: cmd, command: 'true'}]",
    );
    let sandbox = Sandbox::new();
    sandbox
        .run(&yaml, &["--dry-run", "--allow-process", "none"])
        .exits(2)
        .says("kill what listens on port 9");
    sandbox.run(&yaml, &["--dry-run", "--allow-process", "none", "--yes"]).exits(0);
}

#[test]
#[ignore = "needs root"]
fn force_kills_nothing_if_the_port_could_not_be_held_afterwards() {
    let netns = Netns::new();
    let sandbox = netns.sandbox();
    let script = "echo $$ >server.pid; exec busybox httpd -f -p 0.0.0.0:80";
    let _server = sandbox.start_command(sandbox.command("sh").args(["-c", script]));
    wait_until("the server listens", || !sandbox.sh("ss -Hltn 'sport = 80'").is_empty());
    sandbox
        .squall(&create("port occupy --port 80 --address 10.9.9.9 --force"))
        .exits(1)
        .says("not an address");
    sandbox
        .shell(&format!(
            "setpriv --bounding-set -net_bind_service {BINARY} create port occupy --port 80 --force"
        ))
        .exits(1)
        .says("may not listen");
    assert!(is_running(sandbox.pid_in("server.pid")));
}

#[test]
fn force_kills_nothing_if_a_spared_process_shares_the_listener() {
    // The manager starts Squall, and so is spared.
    let manager = "import socket, subprocess, sys
listener = socket.create_server(('127.0.0.1', 0))
service = subprocess.Popen(['sleep', '60'], pass_fds=[listener.fileno()])
subprocess.run(sys.argv[1:] + ['--port', str(listener.getsockname()[1])], stderr=subprocess.STDOUT)
service.terminate()
print('the service ended with', service.wait())";
    let sandbox = Sandbox::new();
    sandbox.write("manager.py", manager);
    let said = sandbox.sh(&format!("python3 manager.py {BINARY} create port occupy --force --timeout 5s"));
    assert!(said.contains("in use") && said.contains("the service ended with -15"), "{said}");
}
