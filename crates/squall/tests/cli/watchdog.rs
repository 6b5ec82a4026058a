//! The watchdog survives whatever kills the runner with its whole process tree.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::support::{
    BINARY, Sandbox, Server, Signal, Started, free_address, kill_tree, scenario, signal, wait_until,
};

const FAULT: &str = "inject: 'touch $SQUALL_HOME/../fault', undo: 'rm -f $SQUALL_HOME/../fault'";

/// Writes `jobs/a.yaml`, whose fault is too long to end by itself.
fn write_scenario(sandbox: &Sandbox, server: &Server, rest: &str) {
    let yaml = scenario(&format!(
        "faults: [{{name: f, kind: exec, duration: 10m, params: {{{FAULT}}}}}]\n\
         probes: [{{url: 'http://{}/', interval: 25ms}}]\nhypotheses: [error_rate < 50%]\n{rest}",
        server.address
    ));
    sandbox.write("jobs/a.yaml", yaml);
}

/// Makes the command's process a child subreaper, which it stays after `exec`.
fn as_subreaper(command: &mut Command) -> &mut Command {
    let adopt_orphans = || Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?);
    // SAFETY: the closure only makes system calls, as is required between fork and exec.
    unsafe { command.pre_exec(adopt_orphans) }
}

fn start_with_fault(sandbox: &Sandbox, command: &mut Command) -> Started {
    let mut started = sandbox.start_command(command);
    wait_until("the fault is in place", || sandbox.has("fault") || started.process.has_exited());
    assert!(sandbox.has("fault"), "{}", started.finish().stderr);
    started
}

#[track_caller]
fn kill_and_see_it_undone(sandbox: &Sandbox, root: i32) {
    kill_tree(root);
    wait_until("the watchdog is done", || sandbox.watchdogs().is_empty());
    assert!(!sandbox.has("fault"));
}

#[test]
fn every_kind_of_runner_is_cleaned_up_after_even_if_it_was_started_as_a_subreaper() {
    let runners: [(&[&str], &str); 4] = [
        (&["run", "jobs/a.yaml", "--yes"], ""),
        (&["daemon", "jobs", "--yes"], "schedule: {every: 1h}"),
        (&["find", "jobs/a.yaml", "--yes", "--vary", "f.duration=9m..10m"], ""),
        // `create` is still waiting for its background process, which is its child.
        (
            &[
                "create",
                "exec",
                "--inject",
                "touch fault; sleep 600",
                "--undo",
                "rm -f fault",
                "--command-timeout",
                "3m",
            ],
            "",
        ),
    ];
    for (args, rest) in runners {
        for is_subreaper in [false, true] {
            let sandbox = Sandbox::new();
            let server = Server::healthy();
            write_scenario(&sandbox, &server, rest);
            let mut command = sandbox.command(BINARY);
            command.args(args).env("METRICS_ADDR", free_address());
            if is_subreaper {
                as_subreaper(&mut command);
            }
            let runner = start_with_fault(&sandbox, &mut command);
            kill_and_see_it_undone(&sandbox, runner.process.pid());
        }
    }
}

#[test]
fn a_created_fault_is_undone_when_its_background_process_is_killed_with_its_tree() {
    let sandbox = Sandbox::new();
    let id = sandbox.create(&["exec", "--inject", "touch fault", "--undo", "rm -f fault"]);
    kill_and_see_it_undone(&sandbox, sandbox.runner_of(&id));
    assert_eq!(sandbox.status(&id)["error"], "its runner died");
}

#[test]
fn a_subreaper_above_the_runner_does_not_put_the_watchdog_in_the_runners_tree() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    write_scenario(&sandbox, &server, "");
    let script = format!("setsid '{BINARY}' run jobs/a.yaml --yes & echo $! > runner; exec sleep 600");
    let _above = start_with_fault(&sandbox, as_subreaper(sandbox.command("sh").args(["-c", &script])));
    kill_and_see_it_undone(&sandbox, sandbox.pid_in("runner"));
}

#[test]
fn a_watchdog_that_replaces_another_is_as_safe_and_needs_no_journal_either() {
    let sandbox = Sandbox::new();
    let id = sandbox.create(&["exec", "--inject", "touch fault", "--undo", "rm -f fault"]);
    let runner = sandbox.runner_of(&id);
    let first = sandbox.watchdogs()[0];
    ["db", "db-wal", "db-shm"].iter().for_each(|file| sandbox.write(&format!("home/journal.{file}"), ""));
    signal(first, Signal::KILL);
    // A watchdog keeps the lock file of each of its leases open.
    let holds_a_lease = |pid: &i32| {
        let files = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        files.flat_map(|file| file.path().read_link()).any(|path| path.to_string_lossy().contains("/lease-"))
    };
    wait_until("another has the lease", || {
        sandbox.watchdogs().iter().any(|pid| *pid != first && holds_a_lease(pid))
    });
    kill_and_see_it_undone(&sandbox, runner);
}

#[test]
fn a_watchdog_does_not_repeat_an_undo_that_another_command_has_done() {
    let sandbox = Sandbox::new();
    let id = sandbox.create(&["exec", "--inject", "true", "--undo", "echo >> undone"]);
    signal(sandbox.runner_of(&id), Signal::STOP);
    sandbox.squall(&["destroy", &id]).exits(0);
    wait_until("the watchdog is done", || sandbox.watchdogs().is_empty());
    assert_eq!(sandbox.read("undone"), "\n");
}
