//! `process.hog`, under small limits that the test sets.

use std::fs;

use super::cgroup_v1::Nested;
use super::{Held, create, exists, status_of};
use crate::support::{BINARY, Sandbox, Signal, signal, wait_until};

fn children_of(parent: i32) -> Vec<i32> {
    let pids =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|pid| status_of(*pid, "PPid") == Some(parent.to_string())).collect()
}

#[test]
fn it_keeps_its_count_and_leaves_not_even_a_zombie() {
    let sandbox = Sandbox::new();
    let hog = Held::create(&sandbox, "process hog --count 5");
    let worker = hog.worker();
    let first = children_of(worker);
    assert_eq!(first.len(), 5);
    signal(first[0], Signal::KILL);
    wait_until("it is replaced", || !exists(first[0]) && children_of(worker).len() == 5);
    assert_eq!(hog.effect_saying("kept 5 processes running")["landed"], true);
    let last = children_of(worker);
    hog.destroy();
    assert!(!last.into_iter().any(exists));

    let hog = Held::create(&sandbox, "process hog --count 5");
    let orphans = children_of(hog.worker());
    signal(hog.worker(), Signal::KILL);
    wait_until("they die with the worker", || !orphans.iter().copied().any(crate::support::is_running));
}

#[test]
#[ignore = "needs root"]
fn it_is_undone_while_nothing_can_be_started() {
    for ending in [Signal::TERM, Signal::KILL] {
        let sandbox = Sandbox::new();
        let cgroup = Nested::new("pids", "pids.max", 64);
        let tasks = || fs::read_to_string(cgroup.outer.join("pids.current")).unwrap();
        let endless = ["create", "process", "hog", "--timeout", "none", "--dry-run"];
        sandbox
            .start_command(cgroup.squall(&sandbox).args(endless))
            .finish()
            .exits(2)
            .says("pass `--timeout`");

        let hog = Held::through(&sandbox, cgroup.squall(&sandbox), "process hog");
        assert_eq!(hog.effect_saying("the kernel refused to start another")["landed"], true);
        wait_until("the limit is reached", || tasks() == "64\n");
        let children = children_of(hog.worker());
        signal(hog.holder(), ending);
        wait_until("all of Squall is gone", || sandbox.processes("").is_empty());
        assert!(!children.into_iter().any(exists));
        let open: i64 =
            sandbox.journal().query_row("SELECT count(*) FROM leases", [], |row| row.get(0)).unwrap();
        assert_eq!(open, 0);
    }
}

#[test]
#[ignore = "needs root"]
fn it_reaches_a_users_limit_and_refuses_to_go_on_without_one() {
    let sandbox = Sandbox::new();
    let user = (3_000_000 + std::process::id()).to_string();
    let limited = || {
        let mut command = sandbox.command("prlimit");
        command.args(["--nproc=12", BINARY]);
        command
    };
    let hog = Held::through(&sandbox, limited(), &format!("process hog --user {user}"));
    assert_eq!(hog.effect_saying("the kernel refused to start another")["landed"], true);
    let children = children_of(hog.worker());
    assert!((6..12).contains(&children.len()), "{children:?}");
    assert!(children.iter().all(|pid| status_of(*pid, "Uid").unwrap() == user));

    sandbox.squall(&create("process hog --user no-such-one")).exits(1).says("no user `no-such-one`");
    // Root is not held to a user's limit. The machine that runs the test may still have one for its cgroup.
    let plan = sandbox.start_command(limited().args(create("process hog --dry-run"))).finish();
    if !plan.stdout.contains("the cgroup's limit") {
        plan.exits(2).says("it is unsafe");
    }
}
