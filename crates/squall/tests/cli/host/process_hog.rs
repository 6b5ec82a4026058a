//! `process.hog`, under small limits that the test sets.

use std::fs;
use std::process::Command;

use super::cgroup_v1::Nested;
use super::{Held, create, exists, status_of};
use crate::support::{BINARY, Owned, Sandbox, Signal, signal, wait_until};

fn children_of(parent: i32) -> Vec<i32> {
    let pids =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|pid| status_of(*pid, "PPid") == Some(parent.to_string())).collect()
}

/// A process that is not Squall's. `command` must end by running its arguments.
fn neighbour(command: &mut Command) -> Owned {
    let process = Owned::spawn(command.args(["sleep", "900"]));
    wait_until("it sleeps", || status_of(process.pid(), "Name").is_some_and(|name| name == "sleep"));
    process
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
        hog.effect_saying("the kernel refused to start another");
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
fn it_has_not_landed_if_it_could_start_nothing() {
    let sandbox = Sandbox::new();
    let user = (8_000_000 + std::process::id()).to_string();
    let _bound = neighbour(Command::new("prlimit").args(["--nproc=2", "setpriv", "--reuid", &user]));
    let mut limited = sandbox.command("prlimit");
    limited.args(["--nproc=2", BINARY]);
    let hog = Held::through(&sandbox, limited, &format!("process hog --user {user}"));
    assert_eq!(hog.effect_saying("kept 0 processes")["landed"], false);
}

#[test]
#[ignore = "needs root"]
fn a_cgroups_limit_counts_only_if_it_binds_somebody_else() {
    // Squall runs in `inner`, which has the limit. The wider limit of the cgroup above it is never reached.
    for (place, words, landed) in [
        ("service", "process hog", false),
        ("inner/user@1.service/init.scope", "process hog --count 1000", false),
        ("inner/service", "process hog --count 1000", true),
    ] {
        let sandbox = Sandbox::new();
        let cgroup = Nested::new("pids", "pids.max", 200);
        fs::write(cgroup.inner.join("pids.max"), "64").unwrap();
        let place = cgroup.outer.join(place);
        fs::create_dir_all(&place).unwrap();
        let other = neighbour(&mut Command::new("env"));
        fs::write(place.join("cgroup.procs"), other.pid().to_string()).unwrap();
        let hog = Held::through(&sandbox, cgroup.squall(&sandbox), words);
        let effect = hog.effect_saying("the kernel refused to start another");
        drop((hog, other));
        for made in place
            .ancestors()
            .take_while(|folder| ![&cgroup.inner, &cgroup.outer].iter().any(|kept| kept == folder))
        {
            fs::remove_dir(made).unwrap();
        }
        assert_eq!(effect["landed"], landed, "{effect}");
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
    let with_limit = |most: u32| {
        neighbour(Command::new("prlimit").args([&format!("--nproc={most}"), "setpriv", "--reuid", &user]))
    };
    let words = format!("process hog --user {user}");
    let _unbound = with_limit(100);
    let hog = Held::through(&sandbox, limited(), &words);
    assert_eq!(hog.effect_saying("binds only Squall")["landed"], false);
    hog.destroy();

    let _bound = with_limit(12);
    let hog = Held::through(&sandbox, limited(), &words);
    assert_eq!(hog.effect_saying("also binds `sleep`")["landed"], true);
    let children = children_of(hog.worker());
    assert!((4..12).contains(&children.len()), "{children:?}");
    assert!(children.iter().all(|pid| status_of(*pid, "Uid").unwrap() == user));

    sandbox.squall(&create("process hog --user no-such-one")).exits(1).says("no user `no-such-one`");
    // Root is not held to a user's limit. The machine that runs the test may still have one for its cgroup.
    let plan = sandbox.start_command(limited().args(create("process hog --dry-run"))).finish();
    if !plan.stdout.contains("the cgroup's limit") {
        plan.exits(2).says("it is unsafe");
    }
}
