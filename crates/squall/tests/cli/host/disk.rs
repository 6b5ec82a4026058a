//! `disk.fill` and `disk.burn`, a megabyte at a time, in a scratch folder.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use super::{Held, MB, create, exists};
use crate::support::{Sandbox, Signal, signal, transcript, wait_until};

fn with_data_folder() -> Sandbox {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("data")).unwrap();
    sandbox
}

fn entries(sandbox: &Sandbox) -> usize {
    fs::read_dir(sandbox.path("data")).unwrap().count()
}

/// The file that the worker has open under `data`.
fn open_file(sandbox: &Sandbox, worker: i32) -> std::path::PathBuf {
    let data = sandbox.path("data").canonicalize().unwrap();
    let mut descriptors =
        fs::read_dir(format!("/proc/{worker}/fd")).unwrap().map(|entry| entry.unwrap().path());
    descriptors.find(|path| fs::read_link(path).is_ok_and(|file| file.starts_with(&data))).unwrap()
}

#[test]
fn a_fill_of_a_folder_takes_real_blocks_under_no_name() {
    let sandbox = with_data_folder();
    let fill = Held::create(&sandbox, "disk fill --size 1MB --path data");
    let worker = fill.worker();
    let file = fs::metadata(open_file(&sandbox, worker)).unwrap();
    assert!(file.blocks() * 512 >= MB);
    assert_eq!((file.nlink(), entries(&sandbox)), (0, 0));
    assert_eq!(fill.effect_saying("of 1MB")["landed"], true);
    fill.destroy();
    assert!(!exists(worker));
}

#[test]
fn a_named_file_is_there_until_the_undo_even_if_squall_is_killed() {
    let sandbox = with_data_folder();
    let fill = Held::create(&sandbox, "disk fill --size 1MB --path data/big");
    let file = fs::metadata(sandbox.path("data/big")).unwrap();
    assert!(file.blocks() * 512 >= MB);
    assert_eq!((file.len(), file.mode() & 0o777, entries(&sandbox)), (MB, 0o600, 1));
    signal(fill.holder(), Signal::KILL);
    wait_until("the file is removed", || entries(&sandbox) == 0);
}

#[test]
fn a_file_that_took_the_place_of_ours_is_kept() {
    let sandbox = with_data_folder();
    let fill = Held::create(&sandbox, "disk fill --size 64KB --path data/big");
    fs::remove_file(sandbox.path("data/big")).unwrap();
    sandbox.write("data/big", "someone else's");
    fill.destroy();
    assert_eq!(sandbox.read("data/big"), "someone else's");
}

#[test]
fn a_fill_that_was_cut_short_no_longer_counts() {
    let sandbox = with_data_folder();
    let fill = Held::create(&sandbox, "disk fill --size 1MB --path data/big");
    sandbox.write("data/big", "");
    assert_eq!(fill.effect_saying("allocated 0B")["landed"], false);
}

#[test]
fn an_ambiguous_path_is_refused_and_nothing_is_touched() {
    let transcript = transcript!();
    let sandbox = with_data_folder();
    sandbox.write("data/mine", "kept");
    symlink("mine", sandbox.path("data/link")).unwrap();
    symlink("absent", sandbox.path("data/dangling")).unwrap();
    for words in [
        "fill --path data/mine",
        "fill --path data/link",
        "fill --path data/dangling",
        "fill --path data/mine/below",
        "fill --path data/absent/",
        "fill --path data/absent/file",
        "burn --path data/absent",
        "burn --path data/mine",
    ] {
        sandbox.squall(&create(&format!("disk {words} --size 1MB"))).exits(1).record(&transcript);
    }
    sandbox.squall(&create("disk fill --size 1MB --path data/new --dry-run")).exits(0).says("the new file");
    assert_eq!((sandbox.read("data/mine").as_str(), entries(&sandbox)), ("kept", 3));
}

#[test]
fn a_burn_moves_bytes_in_the_directions_asked_for_within_its_file() {
    for (flags, reads, writes) in
        [("", true, true), ("--read=true", true, false), ("--read=false", false, true)]
    {
        let sandbox = with_data_folder();
        let burn = Held::create(&sandbox, &format!("disk burn --size 2MB --path data {flags}"));
        let worker = burn.worker();
        // Bytes that reached a device, unless the scratch folder has none.
        let in_memory = burn.effect_saying("wrote")["detail"].as_str().unwrap().contains("tmpfs");
        let (read, written) = if in_memory { ("rchar", "wchar") } else { ("read_bytes", "write_bytes") };
        let is_busy = |key: &str| {
            let io = fs::read_to_string(format!("/proc/{worker}/io")).unwrap();
            io.lines().any(|line| {
                line.split_once(": ")
                    .is_some_and(|(name, bytes)| name == key && bytes.parse::<u64>().unwrap() > 24 * MB)
            })
        };
        wait_until("bytes have moved", || (!reads || is_busy(read)) && (!writes || is_busy(written)));
        assert_eq!((is_busy(read), is_busy(written)), (reads, writes));
        assert_eq!(
            (fs::metadata(open_file(&sandbox, worker)).unwrap().len(), entries(&sandbox)),
            (2 * MB, 0)
        );
    }
}

#[test]
fn a_second_fill_of_one_file_is_refused_and_names_the_first() {
    let transcript = transcript!();
    let sandbox = with_data_folder();
    let first = Held::create(&sandbox, "disk fill --path data/fill --size 1MB");
    sandbox
        .squall(&create("disk fill --path ./data/../data/fill --size 1MB"))
        .exits(2)
        .record(&transcript)
        .says(&first.id);
}
