//! `cpu.hog` and `memory.hog`, measured from /proc.

use std::fs;

use super::{
    Held, MB, anonymous_bytes, assert_between, cores_used, create, exists, one_fault, says, status_of,
};
use crate::support::{Sandbox, number};

#[test]
fn cpu_hog_takes_its_share_for_each_worker() {
    let sandbox = Sandbox::new();
    let hog = Held::create(&sandbox, "cpu hog --workers 2 --percent 10");
    let worker = hog.worker();
    let each = (std::thread::available_parallelism().unwrap().get() as f64 / 2.0).min(1.0);
    assert_between(cores_used(worker) / each, 0.12, 0.28);
    let effect = hog.effect_saying("for each worker");
    assert_eq!((&effect["landed"], number(&effect["requested"])), (&true.into(), 10.0));
    assert_between(number(&effect["measured"]), 6.0, 14.0);
    hog.destroy();
    assert!(!exists(worker));
}

#[test]
fn cpu_hog_keeps_to_its_cpus_and_refuses_one_that_is_not_there() {
    let sandbox = Sandbox::new();
    let allowed = status_of(std::process::id() as i32, "Cpus_allowed_list").unwrap();
    let last = allowed.rsplit(['-', ',']).next().unwrap();
    let hog = Held::create(&sandbox, &format!("cpu hog --percent 5 --cpus {last}"));
    let threads = fs::read_dir(format!("/proc/{}/task", hog.worker())).unwrap();
    let newest = threads.last().unwrap().unwrap().file_name().to_str().unwrap().parse().unwrap();
    assert_eq!(status_of(newest, "Cpus_allowed_list").unwrap(), last);
    sandbox
        .squall(&create("cpu hog --cpus 1023 --dry-run"))
        .exits(1)
        .says(&format!("CPU 1023 cannot be used here; choose `cpus` from {allowed}"));
}

#[test]
fn memory_hog_is_resident_when_create_returns_and_is_the_first_to_be_killed() {
    let sandbox = Sandbox::new();
    let hog = Held::create(&sandbox, "memory hog --size 48MB");
    let worker = hog.worker();
    assert_between((anonymous_bytes(worker) / MB) as f64, 47.0, 60.0);
    assert_eq!(fs::read_to_string(format!("/proc/{worker}/oom_score_adj")).unwrap(), "1000\n");
    assert_eq!(hog.effect_saying("held 48MB of 48MB")["landed"], true);
    hog.destroy();
    assert!(!exists(worker));
}

#[test]
fn a_slow_leak_grows_at_its_rate_and_has_not_landed_until_it_is_there() {
    let sandbox = Sandbox::new();
    let began = std::time::Instant::now();
    let hog = Held::create(&sandbox, "memory hog --size 200MB --rate 1MB/s");
    let record =
        hog.record_when(|record| record["effect"]["measured"].as_f64().is_some_and(|held| held >= 2.0));
    assert!(number(&record["effect"]["measured"]) <= began.elapsed().as_secs_f64() + 0.1);
    assert!(record["effect"]["landed"] == false && says(&record["effect"]["detail"], "still growing"));
    assert!(anonymous_bytes(hog.worker()) >= 2 * MB);
}

#[test]
fn a_run_reports_what_was_measured() {
    let sandbox = Sandbox::new();
    sandbox.run(&one_fault("cpu.hog", "percent: 10"), &[]).exits(0);
    let fault = &sandbox.report()["faultLog"][0];
    assert_eq!((&fault["rollback"], &fault["effect"]["evidence"]), (&"ok".into(), &"measured".into()));
    assert_ne!(fault["effect"]["measured"], fault["effect"]["requested"]);
}

#[test]
fn half_of_one_counted_core_is_half_a_core() {
    let sandbox = Sandbox::new();
    let allowed = status_of(std::process::id() as i32, "Cpus_allowed_list").unwrap();
    for cores in ["--cpu-count 1", &format!("--cpu-list {}", allowed.rsplit(['-', ',']).next().unwrap())] {
        let load = format!("cpu load {cores} --cpu-percent 50 --dry-run");
        sandbox.squall(&create(&load)).exits(0).says("1 worker taking up to 0.5 cores");
    }
}

#[test]
fn memory_as_cache_is_shared_memory_that_follows_a_ramp_down() {
    let sandbox = Sandbox::new();
    let shared = |pid| status_of(pid, "RssShmem").unwrap().parse::<u64>().unwrap() << 10;
    let hog = Held::create(&sandbox, "memory hog --size 24MB --mode cache");
    assert_between((shared(hog.worker()) / MB) as f64, 23.0, 25.0);
    assert!(anonymous_bytes(hog.worker()) < 12 * MB);
    assert_eq!(hog.effect_saying("held 24MB of 24MB")["landed"], true);

    let hog = Held::create(&sandbox, "memory hog --size 2MB --mode cache --ramp-from 24MB --ramp-over 1s");
    let worker = hog.worker();
    crate::support::wait_until("it has given memory back", || (MB..3 * MB).contains(&shared(worker)));
}
