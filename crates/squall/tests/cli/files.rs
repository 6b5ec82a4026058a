//! The `file.*` kinds, in a scratch folder.

mod dates;
mod elsewhere;

use std::fs::File;
use std::io::Write;

use crate::support::{Finished, Sandbox, scenario, transcript, wait_until};

fn world() -> Sandbox {
    let here = Sandbox::new();
    here.sh(
        "mkdir -p w/old w/data; echo one >w/conf; echo other >w/old/conf; echo x >w/data/x; chmod 640 w/conf",
    );
    here
}

/// Lists every path under `w` with its inode, mode, owner and content.
fn picture(here: &Sandbox) -> String {
    here.sh("find w -printf '%p %i %m %U:%G\\n' | sort; grep -r '' w | sort")
}

fn attempt(here: &Sandbox, fault: &str) -> Finished {
    here.squall(&format!("create file {fault} --timeout 2m").split(' ').collect::<Vec<_>>())
}

#[track_caller]
fn create(here: &Sandbox, fault: &str) -> String {
    attempt(here, fault).exits(0).stdout.trim_end().to_owned()
}

#[test]
fn each_change_is_seen_and_then_undone_exactly() {
    let here = world();
    let before = picture(&here);
    for (fault, look, seen) in [
        ("add --path w/a/b/new --content hi --parents", "wc -c <w/a/b/new", "2"),
        ("add --path w/new --directory", "stat -c %F w/new", "directory"),
        ("append --path w/conf --content two --count 2", "cat w/conf", "one\ntwo\ntwo"),
        ("append --path w/log --content @{x} --create", "cat w/log", "@{x}"),
        ("chmod --path w/conf --mode 0400", "stat -c %a w/conf", "400"),
        ("delete --path w/data", "ls w", "conf\nold"),
        ("move --path w/conf --to w/old --replace", "ls w; cat w/old/conf", "data\nold\none"),
        ("move --path w/data --to w/a/b --parents", "cat w/a/b/data/x", "x"),
    ] {
        attempt(&here, &format!("{fault} --dry-run")).exits(0);
        let id = create(&here, fault);
        assert_eq!(here.sh(look), seen, "{fault}");
        here.squall(&["destroy", &id]).exits(0);
        assert_eq!(here.status(&id)["effect"]["landed"], true, "{fault}");
        assert_eq!(picture(&here), before, "{fault}");
    }
}

#[test]
fn what_someone_else_wrote_is_kept() {
    let transcript = transcript!();
    for (fault, meddling, exit, look, seen) in [
        ("add --path w/new", "rm w/new; touch w/new", 0, "ls w/new", "w/new"),
        ("add --path w/new", "echo theirs >>w/new", 5, "cat w/new", "theirs"),
        ("add --path w/new --directory", "touch w/new/theirs", 5, "ls w/new", "theirs"),
        ("add --path w/a/new --parents", "touch w/a/theirs", 0, "ls -A w/a", "theirs"),
        ("append --path w/conf --content ours", "echo theirs >>w/conf", 0, "cat w/conf", "one\ntheirs"),
        ("append --path w/conf --content one", "echo one >>w/conf", 0, "cat w/conf", "one\none"),
        ("append --path w/log --content ours --create", "echo theirs >>w/log", 0, "cat w/log", "theirs"),
        ("append --path w/conf --content ours", "sed -i s/one/two/ w/conf", 5, "cat w/conf", "two\nours"),
        ("append --path w/conf --content ours", "sed -i s/one/three/ w/conf", 5, "cat w/conf", "three\nours"),
        (
            "append --path w/conf --content ours",
            "printf 'three\\nours\\n' >w/conf",
            5,
            "cat w/conf",
            "three\nours",
        ),
        (
            "append --path w/conf --content ours",
            "mv w/conf w/conf.1; echo new >w/conf",
            0,
            "cat w/conf w/conf.1",
            "new\none",
        ),
        ("chmod --path w/conf --mode 400", "mv w v", 0, "stat -c %a v/conf", "640"),
        (
            "delete --path w/data/x",
            "mv w/data w/e; mkdir w/data; echo n >w/data/x",
            0,
            "cat w/data/x w/e/x",
            "n\nx",
        ),
        ("chmod --path w/conf --mode 400", "chmod 600 w/conf", 0, "stat -c %a w/conf", "600"),
        (
            "chmod --path w/conf --mode 400",
            "chmod 400 w/data/x; ln -sf data/x w/conf",
            0,
            "stat -Lc %a w/conf",
            "400",
        ),
        ("delete --path w/conf", "echo theirs >w/conf", 5, "cat w/conf w/.squall-*", "theirs\none"),
        ("move --path w/conf --to w/data", "echo theirs >w/conf", 5, "cat w/conf w/data/conf", "theirs\none"),
        ("move --path w/conf --to w/data", "mv w/old/conf w/data", 5, "cat w/data/conf", "other"),
    ] {
        let here = world();
        let id = create(&here, fault);
        here.sh(meddling);
        let destroyed = here.squall(&["destroy", &id]).exits(exit);
        if exit != 0 {
            transcript.case(format!("{fault}, then {meddling}"));
            destroyed.record(&transcript);
        }
        assert_eq!(here.sh(look), seen, "{fault}, then {meddling}");
    }
}

#[test]
fn a_file_that_comes_back_has_not_landed_and_the_undo_finishes_once_the_path_is_free() {
    let transcript = transcript!();
    let here = world();
    let before = picture(&here);
    let id = create(&here, "delete --path w/conf");
    here.write("w/conf", "theirs");
    here.squall(&["destroy", &id]).exits(5).record(&transcript);
    assert_eq!(here.status(&id)["effect"]["landed"], false);
    here.sh("rm w/conf");
    here.squall(&["recover"]).exits(0);
    assert_eq!(picture(&here), before);
}

#[test]
fn lines_are_blanked_while_another_writer_has_the_file_open() {
    let here = world();
    let mut writer = File::options().append(true).open(here.path("w/conf")).unwrap();
    let id = create(&here, "append --path w/conf --content ours");
    writer.write_all(b"theirs\n").unwrap();
    here.squall(&["destroy", &id]).exits(0);
    assert_eq!(here.read("w/conf"), "one\n    \ntheirs\n");
}

#[test]
fn a_template_is_filled_in_each_round_and_all_rounds_are_undone_after_a_kill() {
    let here = world();
    let line = r"@{DATE:+%C}|@{RANDOM:5-7}|\@{x}";
    let id = create(
        &here,
        &format!("append --path w/conf --content {line} --template --count 20 --interval 500ms"),
    );
    here.sh("echo theirs >>w/conf");
    wait_until("three rounds are written", || here.read("w/conf").lines().count() >= 62);
    assert_eq!(here.sh("sort -u w/conf"), "20|5|@{x}\n20|6|@{x}\none\ntheirs");
    here.kill_with_watchdog(here.runner_of(&id));
    here.squall(&["recover"]).exits(0);
    assert_eq!(here.read("w/conf"), "one\ntheirs\n");
}

#[test]
fn a_permanent_delete_leaves_nothing() {
    let transcript = transcript!();
    let here = world();
    attempt(&here, "delete --path w/data --permanent --yes").record(&transcript);
    here.squall(&["create", "file", "delete", "--path", "w/conf", "--permanent", "--yes"]).exits(0);
    assert_eq!(here.sh("ls -A w"), "data\nold");
}

#[test]
fn two_faults_cannot_hold_one_path() {
    let transcript = transcript!();
    let here = world();
    here.sh("ln -s w link");
    for first in
        ["chmod --path w/conf --mode 400", "delete --path w/conf", "append --path w/conf --content x"]
    {
        let id = create(&here, first);
        attempt(&here, "chmod --path link/conf --mode 600").exits(2).record(&transcript).says(&id);
        here.squall(&["destroy", &id]).exits(0);
    }
}

#[test]
fn unfit_paths_and_parameters_are_refused_and_change_nothing() {
    let transcript = transcript!();
    let here = world();
    here.sh("mkfifo pipe; ln -s w/conf link; mkdir -m 700 home; ln -s home state");
    let before = picture(&here);
    for fault in [
        "add --path w/conf",
        "add --path w/a/new",
        "add --path state/new",
        "delete --path home",
        "move --path w/conf --to home",
        "delete --path pipe",
        "chmod --path link --mode 400",
        "chmod --path w/conf --mode 888",
        "append --path w/log --content x",
        "append --path w/conf --content @{RANDOM:5-5} --template",
        "move --path w/conf --to w/old",
        "move --path w/conf --to w --replace",
    ] {
        assert_ne!(attempt(&here, fault).record(&transcript).code, Some(0));
    }
    assert_eq!(picture(&here), before);
    let yaml = scenario(
        "faults: [{name: f, kind: file.chmod, duration: 1s, params: {path: x, mode: 000}}]\n\
         probes: [{type: tcp, address: '127.0.0.1:9'}]",
    );
    here.validate(&yaml, &[]).exits(2).record(&transcript);
    here.validate(&yaml, &["--yes"]).exits(0);
}

#[test]
fn a_folder_is_held_with_what_is_in_it_and_an_added_file_is_kept_for_its_writer() {
    let transcript = transcript!();
    let here = world();
    let id = create(&here, "add --path w/data/new");
    attempt(&here, "delete --path w/data").exits(2).record(&transcript).says(&id);
    attempt(&here, "add --path w/data/newer --dry-run").exits(0);
    let writer = File::options().append(true).open(here.path("w/data/new")).unwrap();
    here.squall(&["destroy", &id]).exits(5);
    drop(writer);
    here.squall(&["destroy", &id]).exits(0);
    assert!(!here.has("w/data/new"));
}
