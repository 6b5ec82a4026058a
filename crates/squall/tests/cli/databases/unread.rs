//! Real database clients and servers, through a TCP proxy.

use std::time::{Duration, Instant};

use super::servers::{Postgres, redis};
use crate::support::Sandbox;
use crate::tcp::{prepare, under};

#[test]
#[ignore = "needs PostgreSQL"]
fn psql_is_unharmed_without_a_fault_and_fails_as_expected_with_one() {
    let sandbox = Sandbox::new();
    let server = Postgres::start(&sandbox);
    let address = &server.address;
    let url = format!("postgresql://test:secret@{}/postgres", prepare(&sandbox, address));
    let psql = |sql: &str| {
        sandbox.start_command(sandbox.command("psql").env("LC_ALL", "C").args(["-XAtc", sql, &url])).finish()
    };
    let rows = "SELECT generate_series(1, 200000)";
    let expected: String = (1..=200_000).map(|row| format!("{row}\n")).collect();
    assert!(psql(rows).exits(0).stdout == expected);

    under(&sandbox, "slice --size 1B --direction both", || _ = psql("SELECT 6 * 7").exits(0).says("42"));
    under(&sandbox, "latency --delay 200ms", || {
        let began = Instant::now();
        assert!(psql(rows).exits(0).stdout == expected);
        assert!(began.elapsed() >= Duration::from_millis(400), "the login and the query each wait");
    });
    under(&sandbox, "reset", || _ = psql("SELECT 1").exits(2).says("server closed the connection"));
    under(&sandbox, "limit --bytes 10KB", || _ = psql(rows).exits(2).says("connection to server was lost"));
    psql("SELECT 6 * 7").exits(0).says("42");
}

#[test]
#[ignore = "needs Redis"]
fn redis_cli_is_unharmed_without_a_fault_and_fails_as_expected_with_one() {
    let sandbox = Sandbox::new();
    let (address, _server) = redis(&sandbox);
    let url = format!("redis://{}", prepare(&sandbox, &address));
    let redis = |args: &[&str]| {
        sandbox.start_command(sandbox.command("redis-cli").args(["-u", &url]).args(args)).finish()
    };
    let value = "0123456789".repeat(10_000);
    redis(&["SET", "key", &value]).exits(0).says("OK");
    assert!(redis(&["GET", "key"]).exits(0).stdout.trim_end() == value);

    under(&sandbox, "bandwidth --rate 200KB/s", || {
        let began = Instant::now();
        assert!(redis(&["GET", "key"]).exits(0).stdout.trim_end() == value);
        assert!(began.elapsed() >= Duration::from_millis(450));
    });
    under(&sandbox, "limit --bytes 1KB", || {
        _ = redis(&["GET", "key"]).exits(1).says("closed the connection")
    });
    // The command is carried out, and only its answer is lost.
    under(&sandbox, "reset", || _ = redis(&["INCR", "count"]).exits(1).says("reset by peer"));
    assert_eq!(redis(&["GET", "count"]).exits(0).stdout, "1\n");
}
