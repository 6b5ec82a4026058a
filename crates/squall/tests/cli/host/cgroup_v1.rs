//! Hogs below cgroup v1 limits, in cgroups that the test makes below its own and removes.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use super::small_disk::SmallDisk;
use super::{Held, MB, anonymous_bytes, assert_between, cores_used, one_fault, says, squall_after};
use crate::support::{Sandbox, number};

/// A cgroup with a limit, and below it one without, in which Squall runs.
pub(super) struct Nested {
    pub(super) outer: PathBuf,
    pub(super) inner: PathBuf,
}

impl Nested {
    pub(super) fn new(controller: &str, file: &str, limit: u64) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|name| name == controller).then_some(path)
        });
        let own = own.expect("this test needs cgroup v1");
        let serial = NEXT.fetch_add(1, Ordering::Relaxed);
        let outer = format!("/sys/fs/cgroup/{controller}{own}/squall-test-{}-{serial}", std::process::id());
        let nested = Self { inner: format!("{outer}/inner").into(), outer: outer.into() };
        fs::create_dir_all(&nested.inner).unwrap();
        fs::write(nested.outer.join(file), limit.to_string()).unwrap();
        nested
    }

    fn half_a_core() -> Self {
        Self::new("cpu", "cpu.cfs_quota_us", 50_000)
    }

    fn memory(megabytes: u64) -> Self {
        let nested = Self::new("memory", "memory.limit_in_bytes", megabytes * MB);
        fs::write(nested.outer.join("memory.swappiness"), "0").unwrap();
        fs::write(nested.inner.join("memory.swappiness"), "0").unwrap();
        nested
    }

    pub(super) fn squall(&self, sandbox: &Sandbox) -> Command {
        squall_after(sandbox, &format!("echo $$ >{}/cgroup.procs", self.inner.display()))
    }
}

impl Drop for Nested {
    fn drop(&mut self) {
        // The watchdog takes a moment to leave.
        let deadline = Instant::now() + Duration::from_secs(60);
        while fs::remove_dir(&self.inner).is_err() && self.inner.exists() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(20));
        }
        let removed = fs::remove_dir(&self.outer);
        assert!(removed.is_ok() || std::thread::panicking(), "a process was left in {:?}", self.inner);
    }
}

#[test]
#[ignore = "needs root"]
fn a_percentage_is_of_an_ancestors_fractional_quota() {
    let sandbox = Sandbox::new();
    let cgroup = Nested::half_a_core();
    let hog = Held::through(&sandbox, cgroup.squall(&sandbox), "cpu hog --percent 40 --workers 2");
    assert_between(cores_used(hog.worker()), 0.12, 0.28);
    assert_eq!(hog.effect_saying("a quota of 0.5 cores")["landed"], true);
}

#[test]
#[ignore = "needs root"]
fn up_to_makes_room_for_other_load_in_the_cgroup() {
    let sandbox = Sandbox::new();
    let cgroup = Nested::half_a_core();
    let total = Held::through(&sandbox, cgroup.squall(&sandbox), "cpu hog --up-to 70");
    let worker = total.worker();
    assert_between(cores_used(worker), 0.22, 0.42);
    let other = Held::through(&sandbox, cgroup.squall(&sandbox), "cpu hog --percent 50");
    assert_between(cores_used(worker), 0.02, 0.2);
    assert_between(number(&total.effect_saying("a quota of 0.5 cores")["measured"]), 50.0, 85.0);
    drop(other);
}

#[test]
#[ignore = "needs root"]
fn up_to_is_of_an_ancestors_memory_limit() {
    let sandbox = Sandbox::new();
    let cgroup = Nested::memory(128);
    let hog = Held::through(&sandbox, cgroup.squall(&sandbox), "memory hog --up-to 50");
    assert_between((anonymous_bytes(hog.worker()) / MB) as f64, 40.0, 64.0);
    assert_eq!(hog.effect_saying("the cgroup's 128MB")["landed"], true);
}

#[test]
#[ignore = "needs root"]
fn a_reserve_is_of_the_cgroups_limit_and_counts_the_page_cache_only_if_asked() {
    let sandbox = Sandbox::new();
    let cgroup = Nested::memory(128);
    // The temporary folder may be a tmpfs, whose files are no cache that the kernel can drop.
    let cached = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let procs = cgroup.inner.join("cgroup.procs");
    sandbox.sh(&format!("echo $$ >{}; head -c 40M /dev/zero >{}", procs.display(), cached.path().display()));
    for (flag, low, high) in [("--include-cache", 12.0, 48.0), ("", 56.0, 88.0)] {
        let hog =
            Held::through(&sandbox, cgroup.squall(&sandbox), &format!("memory hog --reserve 40MB {flag}"));
        assert_between(number(&hog.effect_saying("the cgroup's 128MB")["measured"]), low, high);
    }
}

#[test]
#[ignore = "needs root"]
fn an_oom_kill_takes_only_the_worker_and_is_reported() {
    let sandbox = Sandbox::new();
    let cgroup = Nested::memory(64);
    sandbox.write("test.chaos.yaml", one_fault("memory.hog", "size: 200MB"));
    let run = sandbox.start_command(cgroup.squall(&sandbox).args(["run", "test.chaos.yaml"]));
    run.finish().exits(0).says("OOM killer");
    let fault = &sandbox.report()["faultLog"][0];
    assert!(fault["rollback"] == "ok" && says(&fault["effect"]["detail"], "OOM killer"), "{fault}");
    assert_between(number(&fault["effect"]["measured"]), 30.0, 64.0);
}

#[test]
#[ignore = "needs root"]
fn a_fill_of_a_tmpfs_stops_before_memory_runs_out() {
    let sandbox = Sandbox::new();
    let cgroup = Nested::memory(64);
    let disk = SmallDisk::mount(&sandbox, 96);
    let fill = Held::through(&sandbox, cgroup.squall(&sandbox), "disk fill --size 90MB --path disk/big");
    assert_eq!(fill.effect_saying("a tmpfs counts against memory")["landed"], false);
    assert_between((96 - disk.free() / MB) as f64, 30.0, 62.0);
    fill.destroy();
    assert_eq!(disk.free(), 96 * MB);
}
