//! The process of the load's pod, driven over its stdin as a runner does.

use std::fs::File;
use std::process::{Child, ChildStdin, Stdio};
use std::time::{Duration, Instant};

use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use squall_core::load::remote::{Command, Order, OrderedRequest, TASK, VERSION};
use squall_core::scenario::Pace;
use squall_os::json_lines::send_blocking;

use crate::support::{BINARY, PATIENCE, Reply, Sandbox, Server, Signal, free_address, signal, wait_until};

/// Starts a generator and its load. Its output goes to the file `log`.
fn start(
    sandbox: &Sandbox,
    requests: Vec<OrderedRequest>,
    certificates: Option<String>,
) -> (Child, ChildStdin) {
    let order = Order {
        version: VERSION.to_owned(),
        pace: Pace::Rate(20.0),
        timeout: Duration::from_secs(30),
        max_in_flight: 4,
        baseline: Duration::ZERO,
        seed: 1,
        requests,
        certificates,
    };
    let log = File::create(sandbox.path("log")).unwrap();
    let mut command = sandbox.command(BINARY);
    command.args(["agent", TASK]).stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
    let mut generator = command.spawn().unwrap();
    let mut input = generator.stdin.take().unwrap();
    send_blocking(&mut input, &Command::Order(Box::new(order))).unwrap();
    // A start that lies ahead is never late, however slowly the process comes up.
    send_blocking(&mut input, &Command::Start(u32::MAX.into())).unwrap();
    (generator, input)
}

fn get(url: String, server: &Server) -> OrderedRequest {
    OrderedRequest {
        url,
        address: server.address.parse().unwrap(),
        method: "GET".to_owned(),
        headers: vec![("authorization".to_owned(), "hunter2".to_owned())],
        body: None,
        statuses: Vec::new(),
        weight: 1,
    }
}

#[test]
fn one_that_gets_little_cpu_says_so() {
    let (sandbox, server) = (Sandbox::new(), Server::healthy());
    let (mut generator, mut input) =
        start(&sandbox, vec![get("http://web.shop.svc/".to_owned(), &server)], None);
    let began = Instant::now();
    while !sandbox.read("log").contains("too little CPU") {
        assert!(began.elapsed() < PATIENCE, "it never noticed");
        send_blocking(&mut input, &Command::Heartbeat).unwrap();
        // This is how a CPU quota throttles: in pauses that are each too short to be a stall.
        for (next, time) in [(Signal::STOP, 60), (Signal::CONT, 5)] {
            signal(generator.id() as i32, next);
            std::thread::sleep(Duration::from_millis(time));
        }
    }
    drop(input);
    assert_eq!(generator.wait().unwrap().code(), Some(1));
}

#[test]
fn it_dials_the_address_verifies_the_name_logs_no_secret_and_exits_on_a_hang_up() {
    let made = rcgen::generate_simple_self_signed(["web.shop.svc".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    #[allow(deprecated, reason = "the provider that the product uses")]
    let tls = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = tls.with_single_cert(vec![made.cert.der().clone()], key).unwrap();
    let server = Server::with_tls(free_address(), Some(tls), |_| Reply::Redirect("/hunter2".to_owned()));
    let request = |host| get(format!("https://{host}.shop.svc/?key=hunter2"), &server);
    let sandbox = Sandbox::new();
    let (mut generator, mut input) =
        start(&sandbox, vec![request("web"), request("other")], Some(made.cert.pem()));
    wait_until("both requests are reported", || {
        send_blocking(&mut input, &Command::Heartbeat).unwrap();
        ["status 302", "certificate"].iter().all(|failure| sandbox.read("log").contains(failure))
    });
    drop(input);
    assert_eq!(generator.wait().unwrap().code(), Some(1));
    assert!(!sandbox.read("log").contains("hunter2"));
    for request in server.requests() {
        assert!(
            request.head.contains("host: web.shop.svc") && request.head.contains("authorization: hunter2")
        );
        assert_eq!(request.path, "/?key=hunter2");
    }
}
