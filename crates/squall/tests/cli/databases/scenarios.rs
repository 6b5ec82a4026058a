//! What needs no database: the rules for files, `skip` and `times`, the faults on pools, and suspected double writes.

use std::io::Read;
use std::net::TcpStream;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::support::{Reply, Sandbox, Server, ask, free_address, get, scenario, transcript};
use crate::tcp::{prepare, prepare_speaking, under};

#[test]
fn a_fault_that_its_proxy_cannot_carry_out_is_refused_at_its_place() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let file = |protocol: &str, kind: &str, params: &str| {
        format!(
            "apiVersion: squall/v1\nmetadata: {{name: test}}\ncommand: 'true'\n\
             proxies: [{{name: db, upstream: '127.0.0.1:1', protocol: {protocol}}}]\n\
             faults: [{{name: f, kind: {kind}, params: {{proxy: db, {params}}}}}]\n"
        )
    };
    sandbox
        .validate(file("postgres", "db.error", "code: 08006, match: {statement: COMMIT}"), &["--strict"])
        .exits(0);
    for (protocol, kind, params) in [
        ("redis", "db.error", "error: deadlock"),
        ("postgres", "db.error", "code: 1205"),
        ("postgres", "db.error", "code: oops!"),
        ("mysql", "db.error", "times: 0"),
        ("mysql", "db.error", "error: too-many-connections, match: {writes: true}"),
        ("http", "db.latency", "delay: 1s"),
        ("tcp", "db.lost-response", ""),
        ("redis", "http.reset", ""),
    ] {
        sandbox.validate(file(protocol, kind, params), &[]).exits(1).record(&transcript);
    }
    sandbox
        .validate(file("tcp", "tcp.failover", "to: 'replica.example:5432'"), &[])
        .exits(2)
        .record(&transcript);
}

#[test]
fn skip_and_times_choose_exactly_the_second_call() {
    let (sandbox, server) = (Sandbox::new(), Server::healthy());
    let proxy = prepare_speaking(&sandbox, "http", &server.address);
    sandbox.create(&[
        "http",
        "status-inject",
        "--proxy",
        "dep",
        "--skip",
        "1",
        "--times",
        "1",
        "--match-path",
        "/a",
    ]);
    let statuses = ["/a", "/b", "/a", "/a"].map(|path| get(&proxy, path).unwrap());
    assert_eq!(statuses, [200, 200, 500, 200]);
}

/// Waits until the connection has been reset.
fn assert_is_reset(mut connection: &TcpStream) {
    let end = std::iter::repeat_with(|| connection.read(&mut [0; 512])).find(|read| !matches!(read, Ok(1..)));
    assert_eq!(end.unwrap().unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
}

fn used_connection(address: &str) -> TcpStream {
    let connection = TcpStream::connect(address).unwrap();
    assert_eq!(ask(&connection, "/"), Some(200));
    connection
}

#[test]
fn a_drop_resets_idle_connections_once_and_lets_new_ones_in() {
    let (sandbox, server) = (Sandbox::new(), Server::healthy());
    let proxy = prepare(&sandbox, &server.address);
    let idle = used_connection(&proxy);
    let mut later = None;
    let effect = under(&sandbox, "drop", || {
        assert_is_reset(&idle);
        later = Some(used_connection(&proxy));
    });
    assert_eq!(effect["detail"], "reset 1 of 1 connection");
    assert_eq!(ask(&later.unwrap(), "/"), Some(200));
}

#[test]
fn a_failover_moves_new_connections_and_leaves_none_behind() {
    let (sandbox, primary, replica) = (Sandbox::new(), Server::healthy(), Server::healthy());
    let proxy = prepare(&sandbox, &primary.address);
    let idle = used_connection(&proxy);
    let mut moved = None;
    let effect = under(&sandbox, &format!("failover --to {}", replica.address), || {
        assert_is_reset(&idle);
        moved = Some(used_connection(&proxy));
    });
    assert_eq!(
        effect["detail"],
        format!("reset 1 open connection, and sent 1 new one to {}", replica.address)
    );
    assert_is_reset(&moved.unwrap());
    used_connection(&proxy);
    assert_eq!([primary.requests().len(), replica.requests().len()], [2, 1]);
    sandbox
        .squall(&["create", "tcp", "failover", "--proxy", "dep", "--to", &proxy])
        .exits(1)
        .says("own address");
    sandbox
        .squall(&["create", "tcp", "failover", "--proxy", "dep", "--to", &free_address()])
        .exits(1)
        .says("cannot reach");
}

/// Runs a shop that makes each charge up to twice, under a loss of some answers. `request` gives the headers and the
/// body of a charge, from the numbers of its order and of its attempt.
fn shop_under_lost_answers(request: fn(u64, u64) -> (String, String)) -> Sandbox {
    let (sandbox, payments, proxy) = (Sandbox::new(), Server::healthy(), free_address());
    let (orders, address) = (AtomicU64::new(0), proxy.clone());
    let shop = Server::new(move |_| {
        let order = orders.fetch_add(1, Ordering::Relaxed);
        let _ = (0..2).any(|attempt| {
            let (headers, body) = request(order, attempt);
            let mut stream = TcpStream::connect(&address).unwrap();
            let head = format!(
                "POST /charges/{order} HTTP/1.1\r\n{headers}Content-Length: {}\r\n\r\n{body}",
                body.len()
            );
            std::io::Write::write_all(&mut stream, head.as_bytes()).unwrap();
            stream.read(&mut [0; 512]).is_ok_and(|length| length > 0)
        });
        Reply::ok()
    });
    let yaml = scenario(&format!(
        "proxies: [{{name: pay, listen: '{proxy}', upstream: '{}', calledFromOutside: true}}]\n\
         faults: [{{name: lost, kind: http.lost-response, duration: 3s, params: {{proxy: pay, percent: 20}}}}]\n\
         probes: [{{url: 'http://{}/', interval: 20ms, timeout: 60s}}]\nhypotheses: [error_rate < 1%]",
        payments.address, shop.address
    ));
    sandbox.run(&yaml, &["--seed", "1"]).exits(0);
    sandbox
}

#[test]
fn a_write_that_is_sent_again_is_suspected_unless_it_keeps_its_key() {
    let suspects = |sandbox: &Sandbox| sandbox.report()["faultLog"][0]["suspectedDoubleWrites"].clone();
    let without_key = shop_under_lost_answers(|_, _| (String::new(), "hush".to_owned()));
    assert_eq!(suspects(&without_key)[0]["call"], "POST /charges/{id}");
    let diagnosis = without_key
        .squall(&["diagnose", "report.json"])
        .says("suspected double write")
        .says("with no idempotency key");
    diagnosis.says("Send an idempotency key").never_says("little or no retrying").never_says("hush");

    let new_key = shop_under_lost_answers(|order, attempt| {
        (format!("Idempotency-Key: {order}-{attempt}\r\n"), String::new())
    });
    assert_eq!(suspects(&new_key)[0]["newKey"], true);
    let same_key =
        shop_under_lost_answers(|order, _| (format!("Idempotency-Key: {order}\r\n"), String::new()));
    assert!(suspects(&same_key).is_null());
}
