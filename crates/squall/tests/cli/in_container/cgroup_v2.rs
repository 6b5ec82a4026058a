//! A container under cgroup v2, on a kernel that runs in an emulated machine.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use super::MB;
use crate::support::{BINARY, repository};

#[test]
#[ignore = "needs root and Perl, and downloads QEMU and a kernel"]
fn workers_join_a_v2_cgroup_and_leave_it_even_when_frozen() {
    let lab = repository().join("tests/lab");
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("lab");
    let arguments = [cache, lab.join("container-v2.sh"), BINARY.into(), "/usr/bin/perl".into()];
    let guest = Command::new(lab.join("vm-run")).args(arguments).output().unwrap();
    let stdout = String::from_utf8_lossy(&guest.stdout);
    println!("{stdout}{}", String::from_utf8_lossy(&guest.stderr));
    assert!(guest.status.success());
    let seen: HashMap<&str, &str> = stdout.lines().filter_map(|line| line.split_once(' ')).collect();
    let number = |name: &str| seen[name].parse::<f64>().unwrap();

    assert!(seen["cpu-plan"].contains("0.2 cores of a quota of 0.5 cores"));
    assert!((0.1..0.3).contains(&(number("cpu-usec") / 5e6)));
    assert!((40.0..52.0).contains(&(number("memory-anon") / MB)));
    assert!(seen["frozen"].contains("is paused"));
    assert_eq!([number("members-before"), number("members-after")], [2.0, 1.0]);
    assert_eq!(seen["state"], "T");
}
