//! Real drivers against real servers. The checks themselves are in `tests/programs/databases`.

use super::servers::{Postgres, mariadb, redis};
use crate::support::{BINARY, Netns, Sandbox, free_address, repository};

/// Runs a module of checks against the server at `direct`, and against a prepared proxy `db` that detects its protocol.
fn check(sandbox: &Sandbox, direct: &str, module: &str) {
    let proxy = free_address();
    sandbox.squall(&["prepare", "proxy", "--name", "db", "--listen", &proxy, "--upstream", direct]).exits(0);
    let (programs, clients) =
        (repository().join("crates/squall/tests/programs/databases"), repository().join("target/clients"));
    let mut python = sandbox.command("/usr/bin/python3");
    python.envs([("SQUALL", BINARY), ("DIRECT", direct), ("PROXY", &proxy)]);
    python.env("PYTHONPATH", std::env::join_paths([programs, clients.join("db-python")]).unwrap());
    python.env("NODE_PATH", clients.join("db-node/node_modules"));
    sandbox.start_command(python.args(["-Bm", "unittest", "-v", module])).finish().exits(0);
}

#[test]
#[ignore = "needs PostgreSQL, its drivers and Node"]
fn postgres_is_the_same_through_the_proxy_and_its_errors_are_true() {
    let sandbox = Sandbox::new();
    let server = Postgres::start(&sandbox);
    check(&sandbox, &server.address, "check_postgres");
}

#[test]
#[ignore = "needs MariaDB, its drivers and Node"]
fn mariadb_is_the_same_through_the_proxy_and_its_errors_are_true() {
    let sandbox = Sandbox::new();
    let (address, _server) = mariadb(&sandbox);
    check(&sandbox, &address, "check_mysql");
}

#[test]
#[ignore = "needs Redis, its drivers and Node"]
fn redis_is_the_same_through_the_proxy_and_its_errors_are_true() {
    let sandbox = Sandbox::new();
    let (address, _server) = redis(&sandbox);
    check(&sandbox, &address, "check_redis");
}

const PSQL: &str = "psql -XAt -v ON_ERROR_STOP=1";

fn one_fault(upstream: &str, kind: &str, params: &str) -> String {
    format!(
        "apiVersion: squall/v1\nmetadata: {{name: test}}\nproxies: [{{name: db, upstream: '{upstream}'}}]\n\
         faults: [{{name: f, kind: {kind}, params: {{proxy: db, {params}}}}}]\n"
    )
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_unchanged_client_is_mapped_by_its_statements_and_meets_their_faults() {
    let sandbox = Sandbox::new().with_env("PGPASSWORD", "secret");
    let server = Postgres::start(&sandbox);
    let psql = format!("{PSQL} postgresql://test@{}/postgres", server.address);
    let twice = "-c \"select 'hush1' where 1 in (1, 2)\" -c \"select 'hush2' where 1 in (3)\"";
    sandbox.write("t.sh", format!("{psql} {twice} >/dev/null"));
    let map = sandbox
        .squall(&["map", "--output", "json", "--out", "m.yaml", "--", "sh", "t.sh"])
        .exits(0)
        .never_says("hush")
        .json();
    assert_eq!(
        map["dependencies"][0]["statements"],
        serde_json::json!([{ "shape": "select ? where ? in (?)", "calls": 2 }])
    );
    assert!(sandbox.read("m.yaml").contains("protocol: postgres"));

    sandbox
        .run(
            &one_fault(
                &server.address,
                "db.error",
                "error: deadlock, skip: 1, match: {statement: 'select ? where ? in (?)'}",
            ),
            &["--", "sh", "t.sh"],
        )
        .exits(3)
        .says("deadlock detected")
        .says("1 of 2 statements");
    assert!(!sandbox.read("report.json").contains("hush"));
    sandbox
        .run(&one_fault(&server.address, "db.error", "error: loading"), &["--", "sh", "t.sh"])
        .exits(4)
        .says("has no such error");
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn tls_beyond_loopback_is_passed_on_and_the_effect_says_so() {
    let (near, far) = Netns::pair();
    let (here, there) = (near.sandbox().with_env("PGPASSWORD", "secret"), far.sandbox());
    let _server = Postgres::start_at(&there, "10.0.0.2:5432".to_owned());
    let run = |mode: &str| {
        let ssl = "select ssl from pg_stat_ssl where pid = pg_backend_pid()";
        let script =
            format!("{PSQL} 'postgresql://test@10.0.0.2/postgres?sslmode={mode}' -c '{ssl}' | sed s/^/ssl=/");
        here.run(
            &one_fault("10.0.0.2:5432", "db.latency", "delay: 1ms"),
            &["--allow-target", "10.0.0.2", "--", "sh", "-c", &script],
        )
    };
    run("prefer").exits(4).says("ssl=t").says("its TLS leads beyond loopback");
    run("disable").exits(0).says("ssl=f");
}
