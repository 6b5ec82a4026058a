//! The process of the load's pod, driven over its stdin as a runner does.

use std::fs::File;
use std::process::Stdio;
use std::time::Duration;

use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use squall_core::load::remote::{Command, Order, OrderedRequest, TASK, VERSION};
use squall_core::scenario::Pace;
use squall_os::json_lines::send_blocking;

use crate::support::{BINARY, Reply, Sandbox, Server, free_address, wait_until};

#[test]
fn it_dials_the_address_verifies_the_name_logs_no_secret_and_exits_on_a_hang_up() {
    let made = rcgen::generate_simple_self_signed(["web.shop.svc".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    #[allow(deprecated, reason = "the provider that the product uses")]
    let tls = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = tls.with_single_cert(vec![made.cert.der().clone()], key).unwrap();
    let server = Server::with_tls(free_address(), Some(tls), |_| Reply::Redirect("/hunter2".to_owned()));
    let request = |host: &str| OrderedRequest {
        url: format!("https://{host}.shop.svc/?key=hunter2"),
        address: server.address.parse().unwrap(),
        method: "GET".to_owned(),
        headers: vec![("authorization".to_owned(), "hunter2".to_owned())],
        body: None,
        statuses: Vec::new(),
        weight: 1,
    };
    let order = Order {
        version: VERSION.to_owned(),
        pace: Pace::Rate(20.0),
        timeout: Duration::from_secs(30),
        max_in_flight: 4,
        baseline: Duration::ZERO,
        seed: 1,
        requests: vec![request("web"), request("other")],
        certificates: Some(made.cert.pem()),
    };

    let sandbox = Sandbox::new();
    let log = File::create(sandbox.path("log")).unwrap();
    let mut command = sandbox.command(BINARY);
    command.args(["agent", TASK]).stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
    let mut generator = command.spawn().unwrap();
    let mut input = generator.stdin.take().unwrap();
    send_blocking(&mut input, &Command::Order(Box::new(order))).unwrap();
    // A start that lies ahead is never late, however slowly the process comes up.
    send_blocking(&mut input, &Command::Start(u32::MAX.into())).unwrap();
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
