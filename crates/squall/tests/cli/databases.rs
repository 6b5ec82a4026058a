//! Real database clients and servers, through a TCP proxy.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::support::{Sandbox, Signal, free_address, signal, wait_until};
use crate::tcp::{prepare, under};

pub(crate) const NOBODY: u32 = 65534;

/// The path of a PostgreSQL server program, which Debian keeps off `PATH`.
pub(crate) fn postgres_program(name: &str) -> String {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let found =
        versions.map(|version| version.path().join("bin").join(name)).filter(|path| path.exists()).max();
    found.unwrap_or(PathBuf::from(name)).display().to_string()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn psql_is_unharmed_without_a_fault_and_fails_as_expected_with_one() {
    let sandbox = Sandbox::new();
    let address = free_address();
    let (host, port) = address.split_once(':').unwrap();
    let as_owner = |program: &str, args: &[&str]| {
        let mut command = sandbox.command(&postgres_program(program));
        // PostgreSQL refuses to run as root.
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        sandbox.start_command(command.args(args))
    };
    fs::set_permissions(sandbox.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    fs::create_dir(sandbox.path("db")).unwrap();
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(sandbox.path("db"), Some(NOBODY), Some(NOBODY)).unwrap();
    }
    as_owner("initdb", &["-D", "db", "-U", "test", "-A", "trust", "--no-sync", "--no-locale"])
        .finish()
        .exits(0);
    sandbox.write("db/pg_hba.conf", "host all all 127.0.0.0/8 trust\n");
    let mut server = as_owner("postgres", &["-D", "db", "-h", host, "-p", port, "-k", "", "-F"]);
    server.wait_for_notice("ready to accept connections");

    let url = format!("postgresql://test@{}/postgres?sslmode=disable", prepare(&sandbox, &address));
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

    // An orderly stop also frees its shared memory.
    signal(server.process.pid(), Signal::INT);
    server.finish().exits(0);
}

#[test]
#[ignore = "needs Redis"]
fn redis_cli_is_unharmed_without_a_fault_and_fails_as_expected_with_one() {
    let sandbox = Sandbox::new();
    let address = free_address();
    let (host, port) = address.split_once(':').unwrap();
    let flags = ["--bind", host, "--port", port, "--save", "", "--protected-mode", "no"];
    let _server = sandbox.start_command(sandbox.command("redis-server").args(flags));
    wait_until("Redis listens", || std::net::TcpStream::connect(&address).is_ok());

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
