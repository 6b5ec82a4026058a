//! Nothing is left behind, whatever becomes of the runner.

use std::os::unix::fs::PermissionsExt;

use crate::support::{
    BINARY, Sandbox, Server, Signal, Started, Victim, is_running, scenario, signal, signal_group, transcript,
    wait_until,
};

/// Starts a run that pauses the victim for longer than the test lasts, and returns once the victim is stopped.
fn start_pause(sandbox: &Sandbox, server: &Server, victim: &Victim, rest: &str) -> Started {
    let mut run = sandbox
        .start_run(&(victim.pause_scenario(server, "10m") + rest), &["--yes", "--allow-pid", &victim.pid]);
    run.wait_for_notice("`pause` started");
    assert!(victim.is_stopped());
    run
}

/// A scenario of `exec` faults, each given as its `inject` command, its `undo` command and its start time.
fn exec_scenario(server: &Server, faults: &[(&str, &str, &str)], duration: &str) -> String {
    let entry = |(place, (inject, undo, start)): (usize, &(&str, &str, &str))| {
        format!(
            "- {{name: f{place}, kind: exec, start: {start}, duration: {duration}, params: {{inject: '{inject}', undo: '{undo}'}}}}\n"
        )
    };
    let faults: String = faults.iter().enumerate().map(entry).collect();
    scenario(&format!(
        "probes: [{{url: 'http://{}/'}}]\nhypotheses: [error_rate < 50%]\nfaults:\n{faults}",
        server.address
    ))
}

#[test]
fn the_watchdog_undoes_faults_and_ends_services_when_the_runners_whole_group_is_killed() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let victim = Victim::new();
    let run = start_pause(
        &sandbox,
        &server,
        &victim,
        "services: [{name: app, command: 'setsid sleep 600 & echo $! > escaped; sleep 600'}]",
    );
    let escaped = sandbox.pid_in("escaped");
    signal_group(run.process.pid(), Signal::KILL);
    wait_until("the victim runs again", || !victim.is_stopped());
    wait_until("the service and the watchdog are gone", || sandbox.processes("").is_empty());
    assert!(!is_running(escaped));
    let record = &sandbox.statuses(&[])[0];
    assert_eq!((&record["status"], &record["error"]), (&"undone".into(), &"its runner died".into()));
}

#[test]
fn when_both_die_the_next_command_that_injects_or_recovers_sweeps_up() {
    let transcript = transcript!();
    let sweepers: [&[&str]; 3] = [
        &["recover"],
        &["create", "exec", "--inject", "true", "--undo", "true"],
        &["run", "next.chaos.yaml"],
    ];
    for sweeper in sweepers {
        let sandbox = Sandbox::new();
        let server = Server::healthy();
        let victim = Victim::new();
        let run = start_pause(&sandbox, &server, &victim, "");
        sandbox.kill_with_watchdog(run.process.pid());
        let record = &sandbox.statuses(&[])[0];
        assert_eq!(
            (&record["status"], &record["leftBehind"][0]["byHand"]),
            (&"stuck".into(), &format!("kill -CONT {}", victim.pid).into())
        );
        assert!(victim.is_stopped(), "status changes nothing");

        sandbox.write("next.chaos.yaml", exec_scenario(&server, &[("true", "true", "0s")], "500ms"));
        sandbox.squall(sweeper).exits(0).says("undid a change");
        assert!(!victim.is_stopped());
        sandbox.squall(&["recover"]).exits(0).record(&transcript);
    }
}

#[test]
fn recover_leaves_a_living_run_alone() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let victim = Victim::new();
    let _run = start_pause(&sandbox, &server, &victim, "");
    sandbox.squall(&["recover"]).exits(0).record(&transcript);
    assert!(victim.is_stopped());
}

#[test]
fn a_runner_that_is_frozen_past_its_deadline_is_not_waited_for_and_cannot_pass() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let victim = Victim::new();
    let mut run = sandbox.start_run(&victim.pause_scenario(&server, "3s"), &["--allow-pid", &victim.pid]);
    run.wait_for_notice("`pause` started");
    signal(run.process.pid(), Signal::STOP);
    wait_until("the victim runs again", || !victim.is_stopped());
    wait_until("the record says why", || sandbox.statuses(&[])[0]["error"].is_string());
    signal(run.process.pid(), Signal::CONT);
    // It is killed instead if it was frozen in the middle of a write to the journal.
    assert!(matches!(run.finish().code, Some(130) | None) && !sandbox.has("report.json"));
}

#[test]
fn a_watchdog_that_is_killed_is_replaced() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let victim = Victim::new();
    let run = start_pause(&sandbox, &server, &victim, "");
    let first = sandbox.watchdogs()[0];
    signal(first, Signal::KILL);
    wait_until("there is another", || sandbox.watchdogs().iter().any(|pid| *pid != first));
    signal(run.process.pid(), Signal::KILL);
    wait_until("the victim runs again", || !victim.is_stopped());
}

#[test]
fn a_signal_to_every_squall_process_does_not_take_the_watchdog_first() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let victim = Victim::new();
    let run = start_pause(&sandbox, &server, &victim, "");
    signal(sandbox.watchdogs()[0], Signal::TERM);
    signal(run.process.pid(), Signal::KILL);
    wait_until("the victim runs again", || !victim.is_stopped());
}

#[test]
fn an_undo_never_races_an_injection_that_is_under_way() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    // It would put the fault in place just after the undo, if it were still there to see that.
    let inject = "echo $$ > injecting; until test -e undone; do sleep 0.01; done; touch fault";
    let run = sandbox.start_run(
        &exec_scenario(&server, &[(inject, "rm -f fault; touch undone; sleep 0.2", "0s")], "1m"),
        &[],
    );
    let injecting = sandbox.pid_in("injecting");
    signal(run.process.pid(), Signal::KILL);
    wait_until("all is over", || sandbox.processes("").is_empty());
    assert!(sandbox.has("undone") && !sandbox.has("fault") && !is_running(injecting));
}

#[test]
fn a_failed_undo_gives_exit_5_stops_no_other_and_is_tried_again() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let faults = [
        ("true", "echo first >> order", "0s"),
        ("touch fault", "test -e allowed && rm fault", "100ms"),
        ("touch ready", "echo last >> order", "200ms"),
    ];
    let mut run = sandbox.start_run(&exec_scenario(&server, &faults, "1m"), &[]);
    (0..3).for_each(|place| run.wait_for_notice(&format!("`f{place}` started")));
    signal(run.process.pid(), Signal::TERM);
    run.finish().exits(5).says("`undo` exited with status 1").says("run: test -e allowed && rm fault");
    assert_eq!(sandbox.read("order"), "last\nfirst\n");

    let id = sandbox.statuses(&["--status", "stuck"])[0]["id"].as_str().unwrap().to_owned();
    sandbox.squall(&["recover"]).exits(5);
    sandbox.squall(&["destroy", &id]).exits(5).record(&transcript);
    sandbox.write("allowed", "");
    wait_until("the watchdog has tried again", || !sandbox.has("fault"));
    sandbox.wait_for_status(&id, "undone");
}

#[test]
fn a_run_that_cannot_undo_reports_no_pass_and_its_record_can_be_dropped() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    sandbox.run(&exec_scenario(&server, &[("true", "false", "0s")], "500ms"), &[]).exits(5);
    let report = sandbox.report();
    assert!(
        report["passed"] == false
            && report["faultLog"][0]["rollback"].as_str().unwrap().starts_with("fail: ")
    );
    sandbox.squall(&["destroy", "--forget", report["runId"].as_str().unwrap()]).exits(0);
    sandbox.squall(&["recover"]).exits(0);
    wait_until("the watchdog has stopped trying", || sandbox.watchdogs().is_empty());
}

#[test]
fn an_undo_leaves_alone_a_process_that_only_has_the_same_pid() {
    let forgeries = [("startTime", "1", 0), ("bootId", "'an earlier boot'", 0), ("pidNamespace", "1", 5)];
    for (field, value, exit) in forgeries {
        let sandbox = Sandbox::new();
        let victim = Victim::new();
        sandbox.kill_with_watchdog(sandbox.runner_of(&sandbox.create(&[
            "process",
            "pause",
            "--pid",
            &victim.pid,
        ])));
        sandbox
            .journal()
            .execute(
                &format!("UPDATE leases SET undo = json_set(undo, '$.data.processes[0].{field}', {value})"),
                [],
            )
            .unwrap();
        sandbox.squall(&["recover"]).exits(exit);
        assert!(victim.is_stopped(), "{field}");
    }
}

#[test]
fn after_a_reboot_a_change_that_persists_is_still_undone_from_its_own_folder() {
    let sandbox = Sandbox::new();
    sandbox.kill_with_watchdog(sandbox.runner_of(&sandbox.create(&[
        "exec",
        "--inject",
        "touch fault",
        "--undo",
        "rm fault",
    ])));
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    sandbox
        .journal()
        .execute("UPDATE leases SET undo = replace(undo, ?, 'an earlier boot')", [boot.trim()])
        .unwrap();
    sandbox.start_command(sandbox.command(BINARY).arg("recover").current_dir("/")).finish().exits(0);
    assert!(!sandbox.has("fault"));
}

#[test]
fn a_runner_undoes_even_if_its_state_folder_is_deleted() {
    for harm in [Signal::TERM, Signal::KILL] {
        let sandbox = Sandbox::new();
        let server = Server::healthy();
        let victim = Victim::new();
        let run = start_pause(&sandbox, &server, &victim, "");
        std::fs::remove_dir_all(sandbox.path("home")).unwrap();
        signal(run.process.pid(), harm);
        wait_until("the victim runs again", || !victim.is_stopped());
        wait_until("all is over", || sandbox.processes("").is_empty());
    }
}

#[test]
#[ignore = "needs root"]
fn an_undo_without_the_privilege_fails_and_stays_on_record() {
    let sandbox = Sandbox::new();
    let victim = Victim::new();
    sandbox.kill_with_watchdog(sandbox.runner_of(&sandbox.create(&[
        "process",
        "pause",
        "--pid",
        &victim.pid,
    ])));
    std::fs::copy(BINARY, sandbox.path("squall")).unwrap();
    std::fs::set_permissions(sandbox.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    // Within one session anyone may send SIGCONT.
    let as_nobody = "chown -R 65534 home && setsid --wait setpriv --reuid 65534 --regid 65534 --clear-groups ./squall recover";
    sandbox
        .start_command(sandbox.command("sh").args(["-c", as_nobody]))
        .finish()
        .exits(5)
        .says("not permitted")
        .says("kill -CONT");
    assert!(victim.is_stopped());
    sandbox.squall(&["recover"]).exits(0);
    assert!(!victim.is_stopped());
}

#[test]
#[ignore = "needs root"]
fn a_runner_that_is_pid_1_warns_that_its_watchdog_cannot_outlive_it() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    sandbox.write("test.chaos.yaml", exec_scenario(&server, &[("true", "true", "0s")], "500ms"));
    let mut contained = sandbox.command("unshare");
    contained.args(["--pid", "--fork", "--mount-proc", BINARY, "run", "test.chaos.yaml"]);
    sandbox.start_command(&mut contained).finish().exits(0).says("the watchdog cannot outlive this process");
    sandbox.squall(&["run", "test.chaos.yaml"]).exits(0).never_says("watchdog");
}

#[test]
fn an_undo_has_the_environment_of_its_injection() {
    let sandbox = Sandbox::new();
    let mut create = sandbox.command(BINARY);
    create
        .args(["create", "exec", "--inject", "touch $FLAG", "--undo", "rm -f $FLAG$OTHER", "--uid", "id"])
        .env("FLAG", "fault");
    sandbox.start_command(&mut create).finish().exits(0);
    sandbox.kill_with_watchdog(sandbox.runner_of("id"));
    assert!(sandbox.has("fault"));
    sandbox.start_command(sandbox.command(BINARY).arg("recover").env("OTHER", "x")).finish().exits(0);
    assert!(!sandbox.has("fault"));
}

#[test]
fn an_undo_command_whose_runner_died_does_not_outlive_its_time_limit() {
    let sandbox = Sandbox::new();
    let undo = "test -e first || { echo $$ > first; exec sleep 600; }";
    let id = sandbox.create(&["exec", "--inject", "true", "--undo", undo, "--command-timeout", "3s"]);
    let runner = sandbox.runner_of(&id);
    signal(runner, Signal::TERM);
    let first = sandbox.pid_in("first");
    signal(runner, Signal::KILL);
    wait_until("all is over", || sandbox.watchdogs().is_empty());
    wait_until("the first undo is gone", || !is_running(first));
}
