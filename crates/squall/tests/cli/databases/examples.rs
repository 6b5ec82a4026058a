//! Each example in `examples/databases` is violated by its bug, and holds once that is fixed.

use super::servers::{Postgres, redis};
use crate::support::{BINARY, Finished, Sandbox, free_address, repository};

/// Checks that the fixed example holds, and gives the run of the one with the bug.
fn run(sandbox: &Sandbox, name: &str, variables: &[(&str, &str)]) -> Finished {
    let run = |fixed: &str| {
        let mut command = sandbox.command(BINARY);
        command.envs(variables.iter().copied());
        command.envs([("PYTHON", "/usr/bin/python3"), ("LISTEN", &free_address()), ("FIXED", fixed)]);
        let file = repository().join(format!("examples/databases/{name}.chaos.yaml"));
        sandbox.start_command(command.arg("run").arg(file)).finish()
    };
    run("1").exits(0);
    run("").exits(3)
}

#[test]
#[ignore = "needs PostgreSQL and psycopg"]
fn a_retry_after_a_lost_commit_charges_twice_and_a_deadlock_needs_a_retry() {
    let sandbox = Sandbox::new();
    let server = Postgres::start(&sandbox);
    let (host, port) = server.address.split_once(':').unwrap();
    let login = [
        ("PGHOST", host),
        ("PGPORT", port),
        ("PGUSER", "test"),
        ("PGPASSWORD", "secret"),
        ("PGDATABASE", "postgres"),
    ];
    run(&sandbox, "deadlock", &login).says("DeadlockDetected");
    run(&sandbox, "double-charge", &login);
    let ledger = &sandbox.report()["ledgers"][0];
    assert!(ledger["duplicated"].as_u64().unwrap() > 0 && ledger["lost"] == 0, "{ledger}");
    assert!(
        ledger["examples"][0]["story"].as_str().unwrap().contains("dropped the answer to `COMMIT`"),
        "{ledger}"
    );

    // With no read-back, the repeat shows on the wire.
    let examples = repository().join("examples/databases");
    let text = std::fs::read_to_string(examples.join("double-charge.chaos.yaml")).unwrap();
    let head = text.split("    readBack:").next().unwrap();
    sandbox.write(
        "wire.yaml",
        format!("{head}hypotheses: [error_rate <= 0%]\nrecover: 1s\nworkdir: {}", examples.display()),
    );
    let mut command = sandbox.command(BINARY);
    command
        .envs(login)
        .envs([("PYTHON", "/usr/bin/python3"), ("LISTEN", &free_address())])
        .args(["run", "wire.yaml"]);
    sandbox.start_command(&mut command).finish().exits(0).says("suspected double write");
    let suspect = serde_json::json!([{ "call": "INSERT INTO example_charges VALUES (?)", "times": 3, "newKey": false }]);
    assert_eq!(sandbox.report()["faultLog"][0]["suspectedDoubleWrites"], suspect);
}

#[test]
#[ignore = "needs PostgreSQL and psycopg"]
fn explore_finds_the_lost_commit_by_itself_with_no_protocol_in_the_file() {
    let sandbox = Sandbox::new();
    let server = Postgres::start(&sandbox);
    let (host, port) = server.address.split_once(':').unwrap();
    let (front, folder) = (free_address(), repository().join("examples/databases"));
    let login =
        format!("PGHOST: {host}, PGPORT: '{port}', PGUSER: test, PGPASSWORD: secret, PGDATABASE: postgres");
    sandbox.write(
        "a.yaml",
        crate::support::scenario(&format!(
            "workdir: {}\nproxies: [{{name: db, upstream: '{}'}}]\n\
             services: [{{name: app, command: /usr/bin/python3 -B charges.py, env: {{LISTEN: '{front}', {login}}}, ready: '{front}'}}]\n\
             probes: [{{url: 'http://{front}/', method: POST, body: '${{sample:id}}', interval: 500ms, timeout: 5s}}]\n\
             hypotheses: [error_rate < 5%]",
            folder.display(),
            server.address
        )),
    );
    let result =
        sandbox.squall(&["explore", "a.yaml", "--duration", "1s", "--output", "json"]).exits(3).json();
    let worst = &result["findings"][0];
    assert_eq!(worst["id"], "data-doubled/db/INSERT INTO example_charges VALUES (?)", "{result:#}");
    assert!(worst["faults"][0].as_str().unwrap().ends_with(" (COMMIT)"), "{worst:#}");
    sandbox.squall(&["run", worst["scenario"].as_str().unwrap()]).exits(3).says("double write");
}

#[test]
#[ignore = "needs Redis and Celery"]
fn a_celery_task_that_meets_a_read_only_redis_is_lost() {
    let sandbox = Sandbox::new();
    let (address, _server) = redis(&sandbox);
    run(&sandbox, "lost-job", &[("REDIS", &address)]);
    assert!(sandbox.report()["ledgers"][0]["lost"].as_u64().unwrap() > 0);
}
