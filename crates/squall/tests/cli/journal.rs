//! The journal when it is damaged, newer, full or old.

use std::fs;

use crate::support::{BINARY, Sandbox, Victim, wait_until};

const NOTHING: [&str; 5] = ["exec", "--inject", "true", "--undo", "true"];

/// A journal that has been used and closed.
fn used() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.squall(&["destroy", &sandbox.create(&NOTHING)]).exits(0);
    wait_until("it is closed", || sandbox.processes("").is_empty());
    sandbox.squall(&["status"]).exits(0);
    sandbox
}

fn assert_refused_and_untouched(sandbox: &Sandbox, message: &str) {
    let (victim, before) = (Victim::new(), fs::read(sandbox.path("home/journal.db")).unwrap());
    for command in [
        &["create", "process", "pause", "--pid", &victim.pid][..],
        &["status"],
        &["recover"],
        &["destroy", "--all"],
    ] {
        sandbox.squall(command).exits(1).says(message).says("journal.db");
    }
    assert!(!victim.is_stopped() && fs::read(sandbox.path("home/journal.db")).unwrap() == before);
}

#[test]
fn a_corrupt_journal_is_named_and_never_overwritten() {
    let damages: [fn(&mut Vec<u8>); 3] = [
        |bytes| *bytes = b"not a database at all".to_vec(),
        |bytes| bytes[4096..].fill(0x5a),
        |bytes| bytes.truncate(5000),
    ];
    for damage in damages {
        let sandbox = used();
        let mut bytes = fs::read(sandbox.path("home/journal.db")).unwrap();
        damage(&mut bytes);
        sandbox.write("home/journal.db", bytes);
        assert_refused_and_untouched(&sandbox, "is corrupt");
    }
}

#[test]
fn a_newer_journal_or_another_programs_database_is_refused() {
    let sandbox = used();
    sandbox.journal().pragma_update(None, "user_version", 99).unwrap();
    assert_refused_and_untouched(&sandbox, "schema version 99, from a newer Squall");

    let sandbox = Sandbox::new();
    sandbox.write("home/journal.db", "");
    sandbox.journal().execute("CREATE TABLE diary (entry)", []).unwrap();
    assert_refused_and_untouched(&sandbox, "not Squall's");
}

#[test]
fn nothing_is_injected_if_its_undo_cannot_be_saved() {
    let (sandbox, victim) = (used(), Victim::new());
    sandbox
        .journal()
        .execute_batch("CREATE TRIGGER fail BEFORE INSERT ON leases BEGIN SELECT raise(FAIL, 'no'); END")
        .unwrap();
    sandbox
        .squall(&["create", "process", "pause", "--pid", &victim.pid])
        .exits(1)
        .says("nothing was changed");
    sandbox
        .squall(&["create", "exec", "--inject", "touch fault", "--undo", "true"])
        .exits(1)
        .says("nothing was changed");
    wait_until("all is over", || sandbox.processes("").is_empty());
    assert!(!victim.is_stopped() && !sandbox.has("fault"));
}

#[test]
fn history_is_pruned_but_never_an_open_lease() {
    let sandbox = Sandbox::new().with_env("SQUALL_KEEP_RUNS", "2");
    let (active, stuck) =
        (sandbox.create(&NOTHING), sandbox.create(&["exec", "--inject", "true", "--undo", "false"]));
    sandbox.squall(&["destroy", &stuck]).exits(5);
    let ids = |sandbox: &Sandbox| {
        sandbox
            .statuses(&[])
            .iter()
            .map(|record| record["id"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    for name in ["a", "b", "c", "d"] {
        sandbox.squall(&["destroy", &sandbox.create(&[&NOTHING[..], &["--uid", name]].concat())]).exits(0);
    }
    assert_eq!(ids(&sandbox), ["d", "c", "b", &stuck, &active]);

    let sandbox = sandbox.with_env("SQUALL_KEEP_DAYS", "0");
    let newest = sandbox.create(&NOTHING);
    assert_eq!(ids(&sandbox), [newest, stuck, active]);
    let orphans: i64 = sandbox
        .journal()
        .query_row("SELECT count(*) FROM events WHERE run NOT IN (SELECT key FROM runs)", [], |row| {
            row.get(0)
        })
        .unwrap();
    assert_eq!(orphans, 0);
    sandbox
        .with_env("SQUALL_KEEP_RUNS", "many")
        .squall(&[&["create"], &NOTHING[..]].concat())
        .exits(1)
        .says("SQUALL_KEEP_RUNS");
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_under_the_journal_cannot_block_an_undo() {
    let endings = [
        "$S destroy $id",
        "$S halt",
        "kill -9 $runner",
        "kill -STOP $runner; kill -9 $(cat /proc/$runner/task/*/children) $runner; while test -e /proc/$runner/fd/1; do sleep 0.01; done; $S recover",
    ];
    // With the reserve and without it.
    for (ending, reserve) in
        endings.into_iter().flat_map(|ending| [(ending, "true"), (ending, "rm home/reserve")])
    {
        let (sandbox, victim) = (Sandbox::new().with_env("S", BINARY), Victim::new());
        let script = format!(
            "set -e; mkdir home; mount -t tmpfs -o size=8m tmpfs home\n\
             id=$($S create process pause --pid {}); runner=$($S status $id | sed -n 's/^runner *process //p')\n\
             {reserve}; ! cat /dev/zero > home/filler; {ending}",
            victim.pid
        );
        sandbox
            .start_command(sandbox.command("unshare").args(["--mount", "sh", "-c", &script]))
            .finish()
            .exits(0)
            .says("No space left");
        wait_until("the victim runs again", || !victim.is_stopped());
        wait_until("all is over", || sandbox.processes("").is_empty());
    }
}
