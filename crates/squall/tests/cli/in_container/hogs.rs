//! Hogs, by their container's own counters.

use std::time::Instant;

use super::{Bench, MB};
use crate::support::wait_until;

#[test]
#[ignore = "needs root and Docker"]
fn hogs_take_their_share_of_the_containers_limits() {
    let bench = Bench::new();
    bench.start("app", "--cpus 0.4 --memory 96m --pids-limit 30 --tmpfs /tmp:size=8m");
    bench.start("pinned", "--cpuset-cpus 0");
    bench.attempt("app", "cpu hog --percent 50 --dry-run").exits(0).says("0.2 cores of a quota of 0.4 cores");
    bench.attempt("app", "memory hog --up-to 50 --dry-run").exits(0).says("the cgroup's 96MB");
    bench.attempt("pinned", "cpu hog --up-to 50 --dry-run").exits(0).says("of 1 CPU (0)");
    bench.attempt("pinned", "cpu hog --cpus 1 --dry-run").exits(1).says("choose `cpus` from 0");

    let id = bench.create("app", "cpu hog --percent 50");
    let cgroups = |pid: &str| bench.here.sh(&format!("cat /proc/{pid}/cgroup"));
    let worker = bench.here.sh("pgrep -f 'squall worke[r]$'");
    assert_eq!(cgroups(&worker), cgroups(&bench.inspect("app", ".State.Pid")));
    let used = || bench.counter("app", "cpuacct", "cpuacct.usage") / 1e9;
    let before = used();
    let began = Instant::now();
    wait_until("it has used a second", || used() > before + 1.0);
    let cores = (used() - before) / began.elapsed().as_secs_f64();
    println!("asked for 0.2 cores, and the cgroup counted {cores:.3}");
    assert!((0.1..0.3).contains(&cores), "{cores}");
    assert_eq!(bench.destroy(&id)["landed"], true);

    let held = || bench.counter("app", "memory", "memory.usage_in_bytes") / MB;
    let id = bench.create("app", "memory hog --up-to 50");
    println!("asked for 48MB, and the cgroup counted {:.1}", held());
    assert!((44.0..56.0).contains(&held()), "{}", held());
    assert_eq!(bench.destroy(&id)["landed"], true);
    assert!(held() < 10.0);

    let id = bench.create("app", "memory hog --reserve 64MB --mode cache");
    assert!((28.0..40.0).contains(&held()), "{}", held());
    bench.destroy(&id);
    assert!(held() < 10.0);
    bench.attempt("app", "disk fill --reserve 3MB --dry-run").exits(0).says("5MB in an unlinked file");

    let tasks = || bench.counter("app", "pids", "pids.current");
    let before = tasks();
    let id = bench.create("app", "process hog --user 4321");
    assert_eq!(tasks(), 30.0);
    assert_eq!(bench.destroy(&id)["landed"], true);
    assert_eq!(tasks(), before);
    bench.attempt("app", "process hog --count 1 --user nobody").exits(1).says("no user `nobody`");
}
