//! Fills to the brim, on a small tmpfs that only the test can see.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::{Held, MB, create, one_fault};
use crate::support::{Sandbox, Signal, signal, wait_until};

/// A small filesystem on the sandbox's folder `disk`, which only this thread and the processes that it starts can see.
pub(super) struct SmallDisk(PathBuf);

impl SmallDisk {
    pub(super) fn mount(sandbox: &Sandbox, megabytes: u64) -> Self {
        // SAFETY: only unsharing the descriptor table is unsound, and that stays shared.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.unwrap();
        let folder = sandbox.path("disk");
        fs::create_dir(&folder).unwrap();
        let mount = |args: &[&str]| assert!(Command::new("mount").args(args).status().unwrap().success());
        mount(&["--make-rprivate", "/"]);
        mount(&["-t", "tmpfs", "-o", &format!("size={megabytes}m"), "small", folder.to_str().unwrap()]);
        Self(folder)
    }

    pub(super) fn free(&self) -> u64 {
        let counts = rustix::fs::statvfs(&self.0).unwrap();
        counts.f_bavail * counts.f_frsize
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[test]
#[ignore = "needs root"]
fn a_shortfall_is_reported_and_the_space_comes_back() {
    let sandbox = Sandbox::new();
    let disk = SmallDisk::mount(&sandbox, 8);
    let fill = Held::create(&sandbox, "disk fill --size 20MB --path disk");
    assert_eq!(fs::write(sandbox.path("disk/log"), "x").unwrap_err().kind(), std::io::ErrorKind::StorageFull);
    let effect = fill.effect_saying("fell 12MB short");
    assert_eq!((&effect["landed"], &effect["measured"]), (&true.into(), &8.0.into()));
    for words in ["fill --size 1MB --path disk", "fill --size 1MB --path disk/new", "burn --path disk"] {
        sandbox.squall(&create(&format!("disk {words}"))).exits(1);
    }
    assert_eq!(fs::read_dir(sandbox.path("disk")).unwrap().count(), 1, "a partial file was left");
    fill.destroy();
    assert_eq!(disk.free(), 8 * MB);
}

#[test]
#[ignore = "needs root"]
fn up_to_counts_what_is_already_there() {
    let sandbox = Sandbox::new();
    let disk = SmallDisk::mount(&sandbox, 8);
    sandbox.write("disk/old", vec![1; 2 * MB as usize]);
    sandbox.squall(&create("disk fill --up-to 20 --path disk")).exits(1).says("is already 25% full");
    let fill = Held::create(&sandbox, "disk fill --up-to 75 --path disk");
    assert_eq!(disk.free(), 2 * MB);
    assert_eq!(fill.effect_saying("from 25% to 75% full")["measured"], 4.0);

    sandbox.squall(&create("disk fill --reserve 3MB --path disk")).exits(1).says("has only 2MB free");
    let _more = Held::create(&sandbox, "disk fill --reserve 1MB --path disk");
    assert_eq!(disk.free(), MB);
}

#[test]
#[ignore = "needs root"]
fn a_burn_moves_blocks_of_the_size_that_was_asked_for() {
    let sandbox = Sandbox::new();
    let disk = SmallDisk::mount(&sandbox, 16);
    let burn = Held::create(&sandbox, "disk burn --write --block-size 3MB --path disk");
    assert_eq!(crate::support::number(&burn.effect_saying("wrote")["measured"]) % 3.0, 0.0);
    wait_until("the file has the two blocks that fit in half of the space", || disk.free() == 10 * MB);
}

#[test]
#[ignore = "needs root"]
fn a_fill_of_the_journals_filesystem_leaves_a_reserve_and_is_undone_without_it() {
    let sandbox = Sandbox::new();
    let home = sandbox.path("disk/state/squall");
    let sandbox = sandbox.with_env("SQUALL_HOME", home.to_str().unwrap());
    let disk = SmallDisk::mount(&sandbox, 16);
    let reserve = "2MB stays free for Squall's journal";
    sandbox.squall(&create("disk fill --up-to 100 --path disk --dry-run")).exits(0).says(reserve);
    sandbox
        .run(&one_fault("disk.fill", "upTo: 100, path: disk"), &["--yes"])
        .exits(0)
        .says("2MB is left free");

    let fill = Held::create(&sandbox, "disk fill --size 1GB --path disk/big");
    super::assert_between(disk.free() as f64 / MB as f64, 1.0, 2.5);
    let holder = fill.holder();
    // Another program takes the reserve, and then Squall is killed.
    fs::write(sandbox.path("disk/log"), vec![1; 3 * MB as usize]).unwrap_err();
    signal(holder, Signal::KILL);
    wait_until("the space is back", || !sandbox.has("disk/big") && disk.free() > 8 * MB);
}
