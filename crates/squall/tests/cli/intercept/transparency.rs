//! With no fault armed, a program cannot tell that its connections are intercepted.

use super::rewriting::deny;
use super::{dependency, one_fault, port_of, squall};
use crate::support::{BINARY, DockerLab, Netns, Sandbox, Server, free_address};

const PYTHON: &str = "/usr/bin/python3";

/// Prints what its sockets do in each situation. Every server is its own, on loopback.
const OBSERVER: &str = r#"
import errno, select, signal, socket as s, struct, threading, time

def server(host="127.0.0.1", backlog=8):
    return s.create_server((host, 0), family=s.AF_INET6 if ":" in host else s.AF_INET, backlog=backlog)

def outcome(action):
    try: return action()
    except OSError as error: return errno.errorcode.get(error.errno, type(error).__name__)

def begin(address):
    client = s.socket(); client.setblocking(False)
    return client, errno.errorcode[client.connect_ex(address)]

def settle(client):
    select.select([], [client], [])
    return errno.errorcode.get(client.getsockopt(s.SOL_SOCKET, s.SO_ERROR), "connected")

def full():
    listener = server(backlog=0)
    return listener, s.create_connection(listener.getsockname())

for host, dialled in [("127.0.0.1",) * 2, ("::1",) * 2, ("127.0.0.1", "::ffff:127.0.0.1"), ("127.0.0.1", "0.0.0.0")]:
    listener = server(host); port = listener.getsockname()[1]
    client = s.create_connection((dialled, port)); peer = client.getpeername()
    print("peer", peer[0], peer[1] == port, outcome(lambda: client.connect((dialled, port))))
    accepted = listener.accept()[0]; accepted.sendall(b"first")
    print("server first", client.recv(9))
    client.shutdown(s.SHUT_WR); print("half-close", accepted.recv(9)); accepted.sendall(b"last"); accepted.close()
    print(client.recv(9), client.recv(9))

listener = server(); client = s.socket()
client.setsockopt(s.SOL_SOCKET, s.SO_KEEPALIVE, 1); client.bind(("127.0.0.9", 0)); client.setblocking(False)
epoll = select.epoll(); epoll.register(client, select.EPOLLIN); client.connect_ex(listener.getsockname())
accepted, source = listener.accept(); accepted.sendall(b"x")
print("kept", len(epoll.poll()), client.getsockopt(s.SOL_SOCKET, s.SO_KEEPALIVE), source[0], client.get_inheritable())
client.setblocking(True); client.recv(1)
accepted.setsockopt(s.SOL_SOCKET, s.SO_LINGER, struct.pack("ii", 1, 0)); accepted.close()
print("reset", outcome(lambda: client.recv(1)))

closed = s.socket(); closed.bind(("127.0.0.1", 0)); address = closed.getsockname(); client = s.socket()
print("refused", outcome(lambda: client.connect(address)), outcome(client.getpeername))
pending, started = begin(address); print(started, settle(pending))
closed.close(); listener = s.socket(); listener.bind(address); listener.listen()
client.connect(address); print("the same socket connects once the port is open", client.getpeername() == address)

listener, _ = full(); address = listener.getsockname()
print("timeout", outcome(lambda: s.create_connection(address, timeout=0.3)))
def alarm(*_): raise InterruptedError(errno.EINTR, "")
signal.signal(signal.SIGALRM, alarm); signal.setitimer(signal.ITIMER_REAL, 0.5)
print("a signal ends a blocking connect", outcome(lambda: s.socket().connect(address)))

listener, _ = full(); address = listener.getsockname(); client, started = begin(address)
print("slow", started, errno.errorcode[client.connect_ex(address)], outcome(client.getpeername))
listener.accept(); print(settle(client), client.getpeername() == address)
client.send(b"late"); print(listener.accept()[0].recv(9))

listener, _ = full(); client, started = begin(listener.getsockname()); listener.close()
print("refused late", started, settle(client))

listener = server(); client = s.create_connection(listener.getsockname()); accepted = listener.accept()[0]
accepted.setsockopt(s.SOL_SOCKET, s.SO_LINGER, struct.pack("ii", 1, 0)); accepted.close()
print("reset before any byte", outcome(lambda: client.recv(1)))

listener = server(); client = s.create_connection(listener.getsockname()); accepted = listener.accept()[0]
odd = b"GET / HTTP/1.1\r\nhOsT:  a\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n"
client.sendall(odd); print("bad HTTP", accepted.recv(999) == odd); accepted.close(); print(client.recv(9))
"#;

/// Checks that the observer prints the same alone and under `squall map`, which `map` runs on the given words.
fn assert_cannot_tell(sandbox: &Sandbox, map: impl Fn(&[&str]) -> String) {
    sandbox.write("observer.py", OBSERVER);
    let alone = sandbox.sh(&format!("{PYTHON} observer.py"));
    assert!(alone.contains("refused late EINPROGRESS ECONNREFUSED"), "{alone}");
    let watched = map(&["map", "--", PYTHON, "observer.py"]);
    let (seen, map) = watched.split_once("\n\nCALLER").unwrap_or_else(|| panic!("{watched}"));
    assert_eq!(seen, alone);
    assert!(map.contains("observer.py") && !map.contains("incomplete"), "{map}");
}

#[test]
#[ignore = "needs Python"]
fn sockets_behave_as_they_do_alone_however_squall_reaches_them() {
    let sandbox = Sandbox::new();
    assert_cannot_tell(&sandbox, |words| sandbox.squall(words).exits(0).stdout);
    assert_cannot_tell(&sandbox, |words| {
        let mut command = sandbox.command(BINARY);
        deny(&mut command, libc::SYS_pidfd_getfd, libc::EPERM);
        sandbox.start_command(command.args(words)).finish().exits(0).stdout
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn sockets_behave_as_they_do_alone_for_an_ordinary_user_in_a_default_container() {
    let lab = DockerLab::up();
    let sandbox = lab.sandbox();
    sandbox.sh(&format!("chmod 755 .; cp {BINARY} squall; tar -c -T /dev/null | docker import - empty"));
    let mounts =
        ["/usr", "/bin", "/lib", "/lib64"].map(|folder| format!("-v {folder}:{folder}:ro")).join(" ");
    assert_cannot_tell(&sandbox, |words| {
        sandbox.sh(&format!(
            "docker run --rm --init --user 65534 --sysctl net.ipv6.conf.all.disable_ipv6=0 {mounts} -v $PWD:/w:ro -w /w \
             --tmpfs /tmp -e SQUALL_HOME=/tmp/home empty ./squall {}",
            words.join(" ")
        ))
    });
}

#[test]
#[ignore = "needs Python"]
fn a_process_that_cannot_be_read_keeps_a_run_from_holding() {
    let (sandbox, server) = (Sandbox::new(), Server::healthy());
    sandbox.write("a.yaml", one_fault(&server.address, "tcp.latency", "delay: 1ms"));
    let call = format!("urllib.request.urlopen('http://{}/')", server.address);
    sandbox.write(
        "hide.py",
        format!("import ctypes, urllib.request\n{call}\nctypes.CDLL(None).prctl(4, 0, 0, 0, 0)\n{call}\n"),
    );
    // Root may read any process.
    let as_user =
        if rustix::process::geteuid().is_root() { "setpriv --bounding-set -sys_ptrace" } else { "" };
    let squall = |line: &str| sandbox.shell(&format!("{as_user} {BINARY} {line} -- {PYTHON} hide.py"));
    squall("run a.yaml").exits(4).says("may have gone past its faults: hide.py cannot be read");
    assert_eq!(squall("map --output json").exits(0).json()["unseen"][0]["kind"], "process");
    assert_eq!(server.requests().len(), 4);
    let name = format!("http-{}", port_of(&server.address));
    squall(&format!("find --vary {name}.delay=1ms..2ms")).exits(4).says("hide.py cannot be read");
}

#[test]
#[ignore = "needs Python"]
fn a_second_attempt_on_a_refused_socket_is_taken_or_reported() {
    let (sandbox, address) = (Sandbox::new(), free_address());
    let (host, port) = address.split_once(':').unwrap();
    sandbox.write(
        "again.py",
        format!(
            "import select, socket\n\
             address = ('{host}', {port}); client = socket.socket(); client.setblocking(False)\n\
             client.connect_ex(address); select.select([], [client], []); client.getsockopt(1, socket.SO_ERROR)\n\
             server = socket.create_server(address); client.setblocking(True)\n\
             while client.connect_ex(address): pass\n\
             client.send(b'x'); server.accept()[0].recv(1)\n"
        ),
    );
    let words = ["map", "--output", "json", "--", PYTHON, "again.py"];
    let map = sandbox.squall(&words).exits(0).json();
    assert_eq!((&map["complete"], &map["dependencies"][0]["connections"]), (&true.into(), &1.into()));
    let mut command = sandbox.command(BINARY);
    deny(&mut command, libc::SYS_pidfd_getfd, libc::EPERM);
    assert_eq!(
        sandbox.start_command(command.args(words)).finish().exits(0).json()["unseen"][0]["kind"],
        "tcp"
    );
}

#[test]
#[ignore = "needs Python"]
fn a_server_with_one_thread_is_not_kept_waiting_by_a_request_that_a_fault_answers() {
    let (sandbox, address) = (Sandbox::new(), free_address());
    let (host, port) = address.split_once(':').unwrap();
    sandbox.write("a.yaml", one_fault(&address, "http.status-inject", "code: 503, match: {path: /bad}"));
    sandbox.write(
        "one.py",
        format!(
            "import http.client, http.server, threading\n\
             server = http.server.HTTPServer(('{host}', {port}), http.server.SimpleHTTPRequestHandler)\n\
             threading.Thread(target=server.serve_forever, daemon=True).start()\n\
             clients = [http.client.HTTPConnection('{address}', timeout=30) for _ in range(2)]\n\
             for client, path, status in zip(clients, ['/bad', '/'], [503, 200]):\n    \
                 client.request('GET', path); assert client.getresponse().status == status\n"
        ),
    );
    squall(&sandbox, &format!("run a.yaml -- {PYTHON} one.py")).exits(0);
}

#[test]
#[ignore = "needs Python with grpcio"]
fn a_grpc_client_learns_that_its_server_is_gone() {
    let (sandbox, address) = (Sandbox::new(), free_address());
    sandbox.write("a.yaml", one_fault(&address, "http.latency", "delay: 1ms"));
    sandbox.write(
        "gone.py",
        format!(
            r#"
import concurrent.futures, grpc, os, subprocess, sys
if sys.argv[1:]:
    handle = lambda request, _: os._exit(1) if request == b"die" else request
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(2))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("s", {{"m": grpc.unary_unary_rpc_method_handler(handle)}})])
    server.add_insecure_port("{address}"); server.start(); server.wait_for_termination()
for last in [b"die", b"idle"]:
    server = subprocess.Popen([sys.executable, sys.argv[0], "serve"])
    with grpc.insecure_channel("{address}", [("grpc.enable_http_proxy", 0)]) as channel:
        call = channel.unary_unary("/s/m")
        assert call(b"hello", wait_for_ready=True) == b"hello"
        if last == b"idle": server.kill(); server.wait()
        print(last.decode(), call.future(last).code().name)
"#
        ),
    );
    squall(&sandbox, &format!("run a.yaml -- {PYTHON} gone.py"))
        .exits(0)
        .says("die UNAVAILABLE")
        .says("idle UNAVAILABLE");
}

#[test]
#[ignore = "needs Python"]
fn a_program_that_signals_break_under_seccomp_is_mapped_the_other_way_and_never_blamed() {
    let server = Server::healthy();
    let sandbox = Sandbox::new().with_env("API", &server.address);
    // It asks until a signal interrupts a call that nothing could interrupt without Squall.
    sandbox.write(
        "storm.py",
        "import os, signal, socket\n\
         host, port = os.environ['API'].split(':')\n\
         client = socket.create_connection((host, int(port))); client.sendall(b'GET / HTTP/1.1\\r\\n\\r\\n'); client.recv(9)\n\
         signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)\n\
         try:\n    for _ in range(500_000): client.getpeername()\n\
         finally: signal.setitimer(signal.ITIMER_REAL, 0)\n",
    );
    let map = squall(&sandbox, &format!("map --output json -- {PYTHON} storm.py"))
        .exits(0)
        .says("it is run again")
        .json();
    assert_eq!(map["interception"], "environment");
    assert_eq!(dependency(&map, "address", &server.address)["protocol"], "http");
    sandbox.write("a.yaml", one_fault(&server.address, "tcp.latency", "delay: 1ms"));
    squall(&sandbox, &format!("run a.yaml -- {PYTHON} storm.py")).exits(4).says("may be Squall's doing");
}

#[test]
#[ignore = "needs root"]
fn a_dependency_beyond_loopback_is_named_and_gets_no_fault_without_a_grant() {
    let (near, far) = Netns::pair();
    let (here, there) = (near.sandbox().with_env("CACHE_URL", "redis://cache.test:8080"), far.sandbox());
    here.write("hosts", "10.0.0.2 api.test\nfd00::2 api6.test\n10.0.0.3 cache.test\n");
    here.sh("mount --bind hosts /etc/hosts");
    let mut server =
        there.start_command(there.command(PYTHON).args(["-um", "http.server", "-b", "::", "8080"]));
    crate::support::wait_until("it listens", || here.shell("curl -s api.test:8080").code == Some(0));
    let curl = "curl -sf --noproxy * -o /dev/null";

    let result = squall(&here, &format!("explore --output json -- {curl} api.test:8080")).exits(4).json();
    assert!(result["trials"].as_array().unwrap().is_empty());
    assert_eq!(dependency(&result["map"], "name", "api.test")["spared"], "notAllowed");
    server.wait_for_notice("GET /");
    for (grant, host) in [("api.test", "api.test"), ("10.0.0.2", "api.test"), ("api6.test", "api6.test")] {
        let line = format!("explore --budget 2 --allow-target {grant} --output json -- {curl} {host}:8080");
        assert_eq!(dependency(&squall(&here, &line).exits(3).json(), "proxy", host)["grade"], "hard");
    }
    // The name of a scenario's upstream matches a client that dials its address.
    here.write("a.yaml", one_fault("api.test:8080", "tcp.refuse", ""));
    squall(&here, &format!("run a.yaml --allow-target api.test -- {curl} 10.0.0.2:8080"))
        .exits(3)
        .says("status 7");
    squall(&here, &format!("run a.yaml --allow-target api.test -- {curl} 10.0.0.3:8080")).exits(4);
    // Another site at that address gets no fault, and nor does another address of a name that has no grant.
    here.write("a.yaml", one_fault("api.test:8080", "http.reset", ""));
    squall(&here, &format!("run a.yaml --allow-target api.test -- {curl} -H Host:other.test 10.0.0.2:8080"))
        .exits(4);
    here.write(
        "both.sh",
        format!("set -f; {curl} -m 1 api.test:8080; {curl} -H Host:api.test 10.0.0.3:8080"),
    );
    squall(&here, "explore --allow-target 10.0.0.2 -- sh both.sh").exits(4).says("also calls 10.0.0.3:8080");
    // A connection to a new address of the name is there before Squall knows whose it is.
    here.write("a.yaml", one_fault("api.test:8080", "tcp.connect-timeout", ""));
    squall(&here, "run a.yaml --allow-target api.test -- sh both.sh")
        .exits(4)
        .says("10.0.0.3:8080 past Squall");

    here.write(
        "ping.py",
        "import socket\nsocket.create_connection(('cache.test', 8080)).sendall(b'PING\\r\\n')\n",
    );
    let map = squall(&here, &format!("map --output json -- {PYTHON} ping.py")).exits(0).json();
    assert_eq!(dependency(&map, "name", "redis")["address"], "cache.test:8080");
}
