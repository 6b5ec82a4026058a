//! `create`, `destroy`, `status`, `prepare`, `revoke`, `halt`, `resume` and `report`.

use std::collections::HashSet;
use std::net::TcpStream;

use crate::support::{
    Sandbox, Server, Signal, Victim, ask, free_address, get, is_running, proxied, signal, transcript,
    wait_until,
};

#[test]
fn create_returns_once_the_fault_is_active_and_destroy_once_it_is_undone() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let victim = Victim::new();
    let created =
        sandbox.squall(&["create", "process", "pause", "--pid", &victim.pid]).exits(0).record(&transcript);
    let id = created.stdout.strip_suffix('\n').unwrap();
    assert!(
        id.len() == 16 && id.chars().all(|digit| digit.is_ascii_hexdigit()) && victim.is_stopped(),
        "{id:?}"
    );

    let record = sandbox.status(id);
    assert_eq!(
        (&record["status"], &record["kind"], &record["error"]),
        (&"active".into(), &"process.pause".into(), &().into())
    );
    assert_eq!(record["params"]["pid"].to_string(), victim.pid);
    assert!(record["deadline"].as_str() > record["createdAt"].as_str() && record["endedAt"].is_null());

    for _ in 0..2 {
        sandbox.squall(&["destroy", id]).exits(0).record(&transcript);
        assert!(!victim.is_stopped());
    }
    assert!(sandbox.status(id)["status"] == "undone" && sandbox.status(id)["endedAt"].is_string());
    wait_until("nothing of ours is left", || sandbox.processes("").is_empty());
    sandbox.squall(&["destroy", "0000000000000000"]).exits(1).record(&transcript);
}

#[test]
fn a_fault_ends_by_itself_at_its_timeout() {
    let sandbox = Sandbox::new();
    let victim = Victim::new();
    let id = sandbox.create(&["process", "pause", "--pid", &victim.pid, "--timeout", "300ms"]);
    assert_eq!(sandbox.wait_for_status(&id, "undone")["effect"]["landed"], true);
    assert!(!victim.is_stopped());
    let endless = sandbox.create(&["process", "pause", "--pid", &victim.pid, "--timeout", "none"]);
    assert!(sandbox.status(&endless)["deadline"].is_null());
}

#[test]
fn flags_are_held_to_the_rules_of_files() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let victim = Victim::new();
    let create = |args: &[&str]| sandbox.squall(&[&["create"], args].concat()).exits(2);
    create(&["process", "pause", "--pid", &victim.pid, "--timeout", "30"]).record(&transcript);
    create(&["process", "kill", "--pid", &victim.pid, "--sigkill-after", "3"]).record(&transcript);
    create(&["process", "pause", "--match", " "]).record(&transcript);
    create(&["process", "pause"]).record(&transcript);
    create(&["process", "pause", "--pid", &victim.pid, "--uid", "../x"]).record(&transcript);
    create(&["http", "latency", "--proxy", "p"]).record(&transcript);
    create(&["http", "latency", "--proxy", "p", "--delay", "1s", "--percent", "101"]).record(&transcript);
    sandbox
        .squall(&["create", "process", "pause", "--pid", &victim.pid, "--dry-run"])
        .exits(0)
        .record(&transcript)
        .says(&format!("process {} (sleep)", victim.pid));
    sandbox.squall(&["create", "http", "timeout", "--proxy", "p", "--dry-run"]).exits(1).record(&transcript);
    assert!(!victim.is_stopped() && !sandbox.has("home"));
}

#[test]
fn every_kind_has_a_subcommand_with_its_flags() {
    let sandbox = Sandbox::new();
    for kind in sandbox.squall(&["faults", "--output", "json"]).exits(0).json().as_array().unwrap() {
        let words: Vec<&str> = kind["kind"].as_str().unwrap().split('.').collect();
        let help = sandbox.squall(&[&["create"], &words[..], &["--help"]].concat()).exits(0);
        help.says(kind["summary"].as_str().unwrap()).says(kind["params"][0]["description"].as_str().unwrap());
    }
}

#[test]
fn untrusted_callers_need_grants() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let victim = Victim::new();
    let pause = ["create", "process", "pause", "--pid", &victim.pid, "--untrusted", "--timeout", "1m"];
    sandbox.squall(&pause).exits(2).record(&transcript).says(&format!("--allow-pid {}", victim.pid));
    sandbox
        .squall(&["create", "exec", "--inject", "touch x", "--undo", "rm x", "--untrusted", "--yes"])
        .exits(2)
        .record(&transcript);
    assert!(!victim.is_stopped() && !sandbox.has("x"));
    sandbox.squall(&[&pause[..], &["--allow-pid", &victim.pid]].concat()).exits(0);
}

#[test]
fn async_returns_before_the_fault_is_active_and_an_id_is_used_once() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let slow = [
        "exec",
        "--inject",
        "until test -e go; do sleep 0.01; done",
        "--undo",
        "true",
        "--uid",
        "mine",
        "--async",
    ];
    assert_eq!(sandbox.create(&slow), "mine");
    assert_eq!(sandbox.status("mine")["status"], "starting");
    sandbox.write("go", "");
    sandbox.wait_for_status("mine", "active");
    sandbox.squall(&[&["create"], &slow[..]].concat()).exits(1).record(&transcript);

    let failing = sandbox.create(&["exec", "--inject", "exit 4", "--undo", "true", "--async"]);
    assert!(sandbox.wait_for_status(&failing, "failed")["error"].as_str().unwrap().contains("status 4"));
    assert_eq!(sandbox.statuses(&["--status", "failed,stuck"]).len(), 1);
    assert_eq!(
        (
            sandbox.statuses(&["--kind", "exec", "--limit", "1"]).len(),
            sandbox.statuses(&["--kind", "process"]).len()
        ),
        (1, 0)
    );
}

#[test]
fn a_second_run_on_a_target_is_refused_and_names_the_first() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let victim = Victim::new();
    let server = Server::healthy();
    let first = sandbox.create(&["process", "pause", "--pid", &victim.pid]);
    for verb in ["pause", "kill"] {
        sandbox
            .squall(&["create", "process", verb, "--pid", &victim.pid])
            .exits(2)
            .record(&transcript)
            .says(&first);
    }
    sandbox
        .run(&victim.pause_scenario(&server, "1s"), &["--allow-pid", &victim.pid])
        .exits(2)
        .record(&transcript)
        .says(&first);
    assert!(victim.is_stopped() && server.requests().is_empty());
}

#[test]
fn of_several_that_race_for_a_target_one_gets_it() {
    let sandbox = Sandbox::new();
    let victim = Victim::new();
    let racers: Vec<_> =
        (0..8).map(|_| sandbox.start(&["create", "process", "pause", "--pid", &victim.pid])).collect();
    let mut codes: Vec<_> = racers.into_iter().map(|racer| racer.finish().code.unwrap()).collect();
    codes.sort();
    assert_eq!(codes, [0, 2, 2, 2, 2, 2, 2, 2]);
    assert!(victim.is_stopped());
    sandbox.squall(&["destroy", "--all"]).exits(0);
    assert!(!victim.is_stopped());
}

#[test]
fn status_tells_when_the_target_has_died() {
    let sandbox = Sandbox::new();
    let victim = Victim::new();
    let id = sandbox.create(&["process", "pause", "--pid", &victim.pid]);
    drop(victim);
    assert!(sandbox.wait_for_status(&id, "failed")["error"].as_str().unwrap().contains("exited"));
    sandbox.squall(&["destroy", &id]).exits(0);
}

#[test]
fn thirty_two_processes_share_a_fresh_journal() {
    let sandbox = Sandbox::new();
    let one = |number: u32| {
        let id = sandbox.create(&[
            "exec",
            "--inject",
            &format!("touch {number}"),
            "--undo",
            &format!("rm {number}"),
        ]);
        assert!(
            sandbox.statuses(&[]).iter().any(|record| record["id"] == *id && record["status"] == "active")
        );
        assert_eq!(sandbox.squall(&["destroy", &id]).exits(0).stderr, "");
        assert!(!sandbox.has(&number.to_string()));
        id
    };
    let ids: HashSet<String> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..32).map(|number| scope.spawn(move || one(number))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let records = sandbox.statuses(&[]);
    assert_eq!(
        records.iter().map(|record| record["id"].as_str().unwrap().to_owned()).collect::<HashSet<_>>(),
        ids
    );
    assert!(
        ids.len() == 32
            && records.iter().all(|record| record["status"] == "undone" && record["error"].is_null())
    );
    assert_eq!(sandbox.read("home/audit.log").lines().count(), 32);
}

fn prepare(sandbox: &Sandbox, upstream: &Server) -> (String, String) {
    let listen = free_address();
    let prepared = sandbox.squall(&[
        "prepare",
        "proxy",
        "--name",
        "dep",
        "--listen",
        &listen,
        "--upstream",
        &upstream.address,
    ]);
    (prepared.exits(0).stdout.trim_end().to_owned(), listen)
}

#[test]
fn faults_come_and_go_on_a_prepared_proxy_without_dropping_a_connection() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let (proxy, listen) = prepare(&sandbox, &server);
    let connection = TcpStream::connect(&listen).unwrap();
    assert_eq!(ask(&connection, "/pay"), Some(200));

    let id = sandbox.create(&[
        "http",
        "status-inject",
        "--proxy",
        "dep",
        "--code",
        "503",
        "--match-path",
        "/pay*",
        "--body",
        "{not: yaml",
    ]);
    assert_eq!((ask(&connection, "/pay"), ask(&connection, "/other")), (Some(503), Some(200)));
    sandbox.squall(&["destroy", &id]).exits(0);
    assert_eq!((ask(&connection, "/pay"), &sandbox.status(&id)["effect"]["touched"]), (Some(200), &1.into()));

    let id = sandbox.create(&["http", "latency", "--proxy", "dep", "--delay", "1h"]);
    let held = std::thread::spawn(move || ask(&connection, "/held"));
    wait_until("the request is held", || sandbox.status(&id)["effect"]["touched"] == 1);
    sandbox.squall(&["destroy", "--all"]).exits(0);
    assert_eq!(held.join().unwrap(), Some(200));

    let again =
        ["prepare", "proxy", "--name", "dep", "--listen", &free_address(), "--upstream", &server.address];
    sandbox.squall(&again).exits(2).record(&transcript).says(&proxy);
    let last = sandbox.create(&["http", "status-inject", "--proxy", "dep"]);
    for _ in 0..2 {
        sandbox.squall(&["revoke", &proxy]).exits(0);
    }
    assert!(TcpStream::connect(&listen).is_err() && sandbox.status(&last)["status"] == "undone");
    sandbox.squall(&["create", "http", "timeout", "--proxy", "dep"]).exits(1).record(&transcript);
}

#[test]
fn a_prepared_proxy_drops_the_fault_of_a_runner_that_is_killed_or_frozen() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let (proxy, listen) = prepare(&sandbox, &server);
    for (harm, timeout) in [(Signal::KILL, "none"), (Signal::STOP, "3s")] {
        let id = sandbox.create(&["http", "status-inject", "--proxy", "dep", "--timeout", timeout]);
        assert_eq!(get(&listen, "/"), Some(500));
        signal(sandbox.runner_of(&id), harm);
        wait_until("requests pass again", || get(&listen, "/") == Some(200));
    }
    let id = sandbox.create(&["http", "status-inject", "--proxy", "dep"]);
    signal(sandbox.runner_of(&proxy), Signal::KILL);
    assert_eq!(sandbox.wait_for_status(&id, "failed")["error"], "its proxy is gone");
    assert_eq!(sandbox.status(&proxy)["error"], "its runner died");
    sandbox
        .squall(&["prepare", "proxy", "--name", "dep", "--listen", &server.address, "--upstream", &listen])
        .exits(1)
        .record(&transcript);
    prepare(&sandbox, &server);
}

#[test]
fn halt_undoes_everything_and_refuses_new_faults_until_resume() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let by_hand = Victim::new();
    let in_run = Victim::new();
    let (_, listen) = prepare(&sandbox, &server);
    sandbox.create(&["http", "status-inject", "--proxy", "dep"]);
    let frozen = sandbox.runner_of(&sandbox.create(&["process", "pause", "--pid", &by_hand.pid]));
    signal(frozen, Signal::STOP);
    let mut run =
        sandbox.start_run(&in_run.pause_scenario(&server, "10m"), &["--yes", "--allow-pid", &in_run.pid]);
    run.wait_for_notice("`pause` started");

    sandbox.squall(&["halt"]).exits(0);
    assert!(!by_hand.is_stopped() && !in_run.is_stopped() && !is_running(frozen));
    assert_eq!(get(&listen, "/"), Some(200), "the proxy itself is no fault, and stays");
    run.finish().exits(130).says("squall halt");
    sandbox.squall(&["create", "process", "pause", "--pid", &by_hand.pid]).exits(2).record(&transcript);
    sandbox
        .run(&in_run.pause_scenario(&server, "1s"), &["--allow-pid", &in_run.pid])
        .exits(2)
        .record(&transcript);

    sandbox.squall(&["resume"]).exits(0);
    sandbox.create(&["process", "pause", "--pid", &by_hand.pid]);
}

#[test]
fn report_draws_a_recorded_run_as_it_was_first_drawn() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    sandbox
        .run(&proxied(&server.address, "http.latency", "delay: 20ms", "hypotheses: [p50 < 1ms]"), &[])
        .exits(3);
    let id = sandbox.report()["runId"].as_str().unwrap().to_owned();
    sandbox.squall(&["report", &id, "--out", "again.json"]).exits(0).says("VIOLATED");
    assert_eq!(
        (sandbox.json("again.json"), sandbox.read("again.html")),
        (sandbox.report(), sandbox.read("report.html"))
    );
    assert_eq!(sandbox.status(&id)["verdict"], "violated");
}

#[test]
fn report_draws_a_run_that_was_interrupted_or_killed() {
    for (harm, reason) in [(Signal::INT, "got SIGINT"), (Signal::KILL, "its runner died")] {
        let sandbox = Sandbox::new();
        let server = Server::healthy();
        let victim = Victim::new();
        let mut run =
            sandbox.start_run(&victim.pause_scenario(&server, "10m"), &["--yes", "--allow-pid", &victim.pid]);
        run.wait_for_notice("`pause` started");
        wait_until("the fault is on record", || sandbox.statuses(&[])[0]["effect"]["landed"] == true);
        signal(run.process.pid(), harm);
        wait_until("all is over", || sandbox.processes("").is_empty());

        let report = sandbox.squall(&["report", "last", "--output", "json"]).exits(0).json();
        assert_eq!(
            (&report["verdict"], &report["outcome"]["reason"]),
            (&"inconclusive".into(), &reason.into())
        );
        assert_eq!(
            (&report["faultLog"][0]["rollback"], &report["faultLog"][0]["effect"]["landed"]),
            (&"ok".into(), &true.into())
        );
        assert!(
            report["phases"][0]["samples"].as_u64() > Some(0) && sandbox.read("report.html").contains(reason)
        );
    }
}

#[test]
fn status_shows_the_effect_as_it_is_now_or_says_that_it_cannot() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let listen = free_address();
    let id = sandbox.create(&["tcp", "reset", "--listen", &listen, "--upstream", &server.address]);
    for resets in 1..=5 {
        assert_eq!(get(&listen, "/"), None);
        let status = sandbox.status(&id);
        assert!(status["effect"]["landed"] == true && status["effect"]["touched"] == resets, "{status}");
        assert!(status.get("effectIsStale").is_none(), "{status}");
    }

    let runner = sandbox.runner_of(&id);
    signal(runner, Signal::STOP);
    wait_until("the runner is frozen", || crate::support::is_stopped(runner));
    assert_eq!(sandbox.status(&id)["effectIsStale"], true);
    signal(runner, Signal::CONT);
    sandbox.squall(&["destroy", &id]).exits(0);
}
