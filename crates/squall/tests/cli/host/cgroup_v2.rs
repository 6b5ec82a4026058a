//! Hogs below cgroup v2 limits, on a kernel that runs in an emulated machine.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::{MB, assert_between, says};
use crate::support::{BINARY, number, repository};

#[test]
#[ignore = "needs root, and downloads QEMU and a kernel"]
fn hogs_follow_nested_v2_limits() {
    let lab = repository().join("tests/lab");
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("lab");
    let guest =
        Command::new(lab.join("vm-run")).args([cache, lab.join("cgroup-v2.sh"), BINARY.into()]).output();
    let guest = guest.unwrap();
    let stdout = String::from_utf8_lossy(&guest.stdout);
    println!("{stdout}{}", String::from_utf8_lossy(&guest.stderr));
    assert!(guest.status.success());
    let lines = stdout.lines().filter_map(|line| line.split_once(' '));
    let seen: HashMap<&str, Value> =
        lines.filter_map(|(name, json)| Some((name, serde_json::from_str(json).ok()?))).collect();

    for (name, low, high) in [("cpu", 20.0, 60.0), ("cpu-total", 55.0, 100.0)] {
        let effect = &seen[name]["effect"];
        assert!(says(&effect["detail"], "a quota of 0.5 cores"));
        assert_between(number(&effect["measured"]), low, high);
    }
    assert!(says(&seen["memory"]["effect"]["detail"], "the cgroup's 96MB"));
    assert_between(number(&seen["memory-anon"]) / MB as f64, 45.0, 62.0);
    assert!(says(&seen["oom"]["error"], "OOM killer"));
}
