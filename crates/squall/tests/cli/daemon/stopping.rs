//! Signals and `halt`.

use std::process::Stdio;

use super::{Daemon, job, quick, runs};
use crate::support::{BINARY, Owned, Sandbox, Signal, signal, wait_until};

#[test]
fn a_signal_rolls_every_run_back_and_exits_0() {
    for by in [Signal::TERM, Signal::INT] {
        let sandbox = Sandbox::new();
        let mut daemon = Daemon::of(&sandbox, &["a", "b"].map(|name| job(name, "every: 1h", "10m")), &[]);
        daemon.wait_for(2, "faultStarted", &[]);
        assert!(sandbox.has("a.on") && sandbox.has("b.on"));
        daemon.stop(by);
        assert!(!sandbox.has("a.on") && !sandbox.has("b.on"));
        assert_eq!(daemon.events("runEnded", &[("result", "interrupted")]).len(), 2);
        assert_eq!(daemon.log().last().unwrap()["event"], "stopped");
    }
}

#[test]
fn the_watchdogs_undo_every_run_after_kill_9() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::of(&sandbox, &["a", "b"].map(|name| job(name, "every: 1h", "10m")), &[]);
    daemon.wait_for(2, "faultStarted", &[]);
    signal(daemon.process.pid(), Signal::KILL);
    wait_until("both are undone", || !sandbox.has("a.on") && !sandbox.has("b.on"));
}

#[test]
fn halt_rolls_back_and_skips_ticks_until_resume() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::of(&sandbox, &[job("a", "every: 200ms", "10m")], &[]);
    daemon.wait_for(1, "faultStarted", &[]);
    sandbox.squall(&["halt"]).exits(0);
    assert!(!sandbox.has("a.on"));
    sandbox.write("jobs/new.yaml", quick("single", "once: true"));
    daemon.wait_for(1, "scheduled", &[("name", "single")]);
    let skipped = daemon.events("skipped", &[("reason", "halted")]).len();
    daemon.wait_for(skipped + 3, "skipped", &[("reason", "halted")]);
    assert_eq!((runs(&sandbox, "a"), runs(&sandbox, "single"), daemon.metric("squall_halted")), (1, 0, 1.0));
    sandbox.squall(&["resume"]).exits(0);
    wait_until("both run", || (runs(&sandbox, "a"), runs(&sandbox, "single")) == (2, 1));
}

#[test]
fn a_log_that_nobody_reads_holds_up_neither_runs_nor_the_rollback() {
    let sandbox = Sandbox::new();
    // Its first line alone is more than a pipe holds.
    let labels = format!("name: a, labels: {{note: {}}}", "x".repeat(200_000));
    let noisy = quick("a", "every: 100ms").replacen("name: a", &labels, 1);
    sandbox.write("all.yaml", [noisy, job("b", "once: true", "10m")].join("---\n"));
    let mut command = sandbox.command(BINARY);
    command.args(["daemon", "all.yaml", "--yes"]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut daemon = Owned::spawn(&mut command);
    wait_until("both run", || runs(&sandbox, "a") >= 3 && sandbox.has("b.on"));
    signal(daemon.pid(), Signal::TERM);
    assert_eq!(daemon.wait().code(), Some(0));
    assert!(!sandbox.has("b.on"));
}
