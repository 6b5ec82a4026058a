//! `file.move` to another filesystem.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{XattrFlags, getxattr, setxattr};
use tempfile::TempDir;

use super::{attempt, create};
use crate::support::{Netns, Sandbox, Signal, try_signal, wait_until};

/// Makes the folder `w/tree`, with one entry of each sort.
fn plant(here: &Sandbox) {
    here.sh("mkdir -p w/tree/sub/empty; cd w/tree; echo one >a; ln a sub/b; ln -s ../a sub/link; mkfifo pipe
             echo start >holes; truncate -s 64M holes; echo end >>holes; echo x >\"$(printf 'odd\\377')\"
             chown -h 7:8 a sub sub/link || true; chmod 4750 a; chmod 555 sub
             find . -exec touch -h -d '2001-02-03 04:05:06.789' {} +");
}

/// Everything about `tree` in a folder that a copy can have too.
fn picture(here: &Sandbox, folder: &str) -> String {
    here.sh(&format!(
        "cd {folder}; find tree -printf '%p %y %m %U:%G %T@ %l\\n' | sort; find tree -type f -printf '%p %n\\n' | sort
         find tree -type f -exec cksum {{}} + | sort"
    ))
}

/// A scratch folder on another filesystem, which the sandbox reaches as `far`.
fn far_folder(here: &Sandbox) -> TempDir {
    let far = TempDir::new_in("/dev/shm").unwrap();
    assert_ne!(far.path().metadata().unwrap().dev(), here.path("").metadata().unwrap().dev());
    std::os::unix::fs::symlink(far.path(), here.path("far")).unwrap();
    far
}

fn names_in(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.collect()
}

#[test]
fn a_folder_arrives_whole_and_the_original_comes_back() {
    let here = Sandbox::new();
    let far = far_folder(&here);
    plant(&here);
    // An access list for user 9, which is an attribute that every common filesystem keeps.
    let entries =
        [(1_u16, 7_u16, u32::MAX), (2, 4, 9), (4, 5, u32::MAX), (0x10, 5, u32::MAX), (0x20, 0, u32::MAX)];
    let entries = entries
        .map(|(tag, may, id)| [&tag.to_le_bytes()[..], &may.to_le_bytes(), &id.to_le_bytes()].concat());
    let list = [2_u32.to_le_bytes().to_vec(), entries.concat()].concat();
    setxattr(here.path("w/tree/holes"), "system.posix_acl_access", &list, XattrFlags::empty()).unwrap();
    let (before, inodes) = (picture(&here, "w"), here.sh("ls -iR w"));
    here.sh("echo theirs >far/tree");

    let id = create(&here, "move --path w/tree --to far --replace");
    assert_eq!((picture(&here, "far"), here.has("w/tree")), (before.clone(), false));
    let mut copied = [0; 64];
    let length = getxattr(here.path("far/tree/holes"), "system.posix_acl_access", &mut copied[..]).unwrap();
    assert_eq!(copied[..length], list);
    assert!(here.path("far/tree/holes").metadata().unwrap().blocks() < 10_000);
    here.squall(&["destroy", &id]).exits(0);
    assert_eq!(here.status(&id)["effect"]["landed"], true);
    assert_eq!((picture(&here, "w"), here.sh("ls -iR w")), (before, inodes));
    assert_eq!((names_in(far.path()), here.read("far/tree")), (vec!["tree".into()], "theirs\n".into()));
    here.sh("chmod -R u+w w");
}

#[test]
fn a_copy_is_kept_if_it_holds_anything_that_the_original_does_not() {
    for (meddling, look, seen) in [
        ("echo two >>far/tree/a", "cat w/tree/a far/tree/a", "one\none\ntwo"),
        ("echo new >far/tree/new", "cat w/tree/a far/tree/new", "one\nnew"),
        ("rm -r w/.squall-*", "cat far/tree/a", "one"),
    ] {
        let here = Sandbox::new();
        let _far = far_folder(&here);
        here.sh("mkdir -p w/tree; echo one >w/tree/a");
        let id = create(&here, "move --path w/tree --to far");
        here.sh(meddling);
        here.squall(&["destroy", &id]).exits(5).says("is kept");
        assert_eq!(here.sh(look), seen, "{meddling}");
    }
}

#[test]
fn a_kill_during_the_copy_the_fault_or_the_undo_loses_nothing() {
    for moment in ["copy", "fault", "undo"] {
        let here = Sandbox::new();
        let far = far_folder(&here);
        here.sh("mkdir -p w/tree; cd w/tree; seq 3000 | split -l 1 -a 3");
        let before = picture(&here, "w");
        let id = create(&here, "move --path w/tree --to far --async");
        let runner = here.processes("\0hold\0")[0];
        // These loops do not pause, so that the runner is stopped within the step unless the machine is very busy.
        let began = std::time::Instant::now();
        let spin_until =
            |holds: &dyn Fn() -> bool| while !holds() && began.elapsed() < crate::support::PATIENCE {};
        spin_until(&|| !names_in(far.path()).is_empty());
        if moment != "copy" {
            here.wait_for_status(&id, "active");
        }
        let destroy = (moment == "undo").then(|| here.start(&["destroy", &id]));
        spin_until(&|| destroy.is_none() || !here.has("far/tree"));
        try_signal(runner, Signal::STOP);
        drop(destroy);
        here.kill_with_watchdog(runner);
        here.squall(&["recover"]).exits(0);
        wait_until("the copy is gone", || names_in(far.path()).is_empty());
        assert_eq!(
            (picture(&here, "w"), names_in(&here.path("w"))),
            (before, vec!["tree".into()]),
            "{moment}"
        );
    }
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_leaves_both_sides_as_they_were_and_a_bind_mount_is_crossed() {
    let namespace = Netns::new();
    let here = namespace.sandbox();
    plant(&here);
    here.sh("mkdir far bound real; head -c 300k /dev/urandom >w/tree/large; mount --bind real bound");
    let before = picture(&here, "w");
    for (limit, reason) in [("size=64k", "that disk has"), ("nr_inodes=5", "space left")] {
        here.sh(&format!("mount -t tmpfs -o {limit} tmpfs far; echo theirs >far/tree"));
        attempt(&here, "move --path w/tree --to far --replace").exits(1).says(reason);
        assert_eq!(picture(&here, "w"), before);
        assert_eq!(here.sh("ls -A w far; cat far/tree; umount far"), "far:\ntree\n\nw:\ntree\ntheirs");
    }
    let id = create(&here, "move --path w/tree --to bound");
    assert_eq!(picture(&here, "real"), before);
    here.squall(&["destroy", &id]).exits(0);
    assert_eq!((picture(&here, "w"), here.sh("ls -A real")), (before, String::new()));
}

#[test]
#[ignore = "needs root"]
fn a_copy_leaves_the_journal_its_reserve() {
    let namespace = Netns::new();
    let here = namespace.sandbox();
    here.sh("mkdir -p far w/many; mount -t tmpfs -o size=8m tmpfs far; head -c 6M /dev/zero >w/large
             cd w/many; seq 1500 | split -l 1 -a 3");
    // The small files hold a few kilobytes in all, but each takes a whole page.
    for name in ["large", "many"] {
        let line = format!(
            "SQUALL_HOME=$PWD/far/home {} create file move --path w/{name} --to far --timeout 1s",
            crate::support::BINARY
        );
        here.shell(&line).exits(1).says("Squall's journal");
        assert_eq!(here.sh("ls -A far w"), "far:\nhome\n\nw:\nlarge\nmany");
    }
}
