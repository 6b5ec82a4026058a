//! The journal when it is damaged, newer, full or old.

use std::fs;

use crate::support::{
    BINARY, Sandbox, Server, Signal, Transcript, Victim, free_address, get, is_running, scenario, signal,
    transcript, try_signal, wait_until,
};

const NOTHING: [&str; 5] = ["exec", "--inject", "true", "--undo", "true"];

/// A sandbox whose journal has been used and closed.
fn used() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.squall(&["destroy", &sandbox.create(&NOTHING)]).exits(0);
    wait_until("it is closed", || sandbox.processes("").is_empty());
    sandbox.squall(&["status"]).exits(0);
    sandbox
}

fn assert_refused_and_untouched(sandbox: &Sandbox, transcript: &Transcript) {
    let victim = Victim::new();
    let before = fs::read(sandbox.path("home/journal.db")).unwrap();
    for command in [
        &["create", "process", "pause", "--pid", &victim.pid][..],
        &["status"],
        &["recover"],
        &["destroy", "--all"],
    ] {
        sandbox.squall(command).exits(1).record(transcript);
    }
    assert!(!victim.is_stopped() && fs::read(sandbox.path("home/journal.db")).unwrap() == before);
}

#[test]
fn a_corrupt_journal_is_named_and_never_overwritten() {
    let transcript = transcript!();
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
        assert_refused_and_untouched(&sandbox, &transcript);
    }
}

#[test]
fn a_newer_journal_or_another_programs_database_is_refused() {
    let transcript = transcript!();
    let sandbox = used();
    sandbox.journal().pragma_update(None, "user_version", 99).unwrap();
    assert_refused_and_untouched(&sandbox, &transcript);

    let sandbox = Sandbox::new();
    sandbox.write("home/journal.db", "");
    sandbox.journal().execute("CREATE TABLE diary (entry)", []).unwrap();
    assert_refused_and_untouched(&sandbox, &transcript);
}

#[test]
fn nothing_is_injected_if_its_undo_cannot_be_saved() {
    let transcript = transcript!();
    let sandbox = used();
    let victim = Victim::new();
    sandbox
        .journal()
        .execute_batch("CREATE TRIGGER fail BEFORE INSERT ON leases BEGIN SELECT raise(FAIL, 'no'); END")
        .unwrap();
    sandbox.squall(&["create", "process", "pause", "--pid", &victim.pid]).exits(1).record(&transcript);
    sandbox
        .squall(&["create", "exec", "--inject", "touch fault", "--undo", "true"])
        .exits(1)
        .record(&transcript);
    wait_until("all is over", || sandbox.processes("").is_empty());
    assert!(!victim.is_stopped() && !sandbox.has("fault"));
}

const ALL_THREE: &str = "journal.db journal.db-wal journal.db-shm";

/// Shell commands that ruin a journal that is in use, run in its folder.
fn damages() -> Vec<String> {
    let garbage = |files: &str, how: &str| {
        format!("for f in {files}; do yes garbage | head -c $(stat -c %s $f) | dd of=$f {how}; done")
    };
    vec![
        "truncate -s 0 journal.db-wal".to_owned(),
        "truncate -s 5000 journal.db-wal".to_owned(),
        "truncate -s 0 journal.db-shm".to_owned(),
        format!("truncate -s 0 {ALL_THREE}"),
        format!("rm {ALL_THREE}"),
        format!("rm -r locks; truncate -s 0 {ALL_THREE}"),
        garbage("journal.db-wal", "conv=notrunc"),
        garbage(ALL_THREE, "conv=notrunc"),
        garbage(&format!("{ALL_THREE} locks/*"), ""),
    ]
}

fn damage(sandbox: &Sandbox, script: &str) {
    sandbox
        .start_command(sandbox.command("sh").args(["-ec", &format!("cd home; {script}")]))
        .finish()
        .exits(0);
}

#[test]
fn leases_are_undone_newest_first_whatever_becomes_of_the_journal_and_the_runner() {
    let server = Server::healthy();
    // The undo leaves its trace only while the service, whose lease is older, is still there.
    let yaml = scenario(&format!(
        "services: [{{name: app, command: 'echo $$ > service; exec sleep 600'}}]\n\
         faults: [{{name: f, kind: exec, duration: 10m, params: {{inject: 'true', undo: 'kill -0 $(cat service) && touch undone; true'}}}}]\n\
         probes: [{{url: 'http://{}/'}}]\nhypotheses: [error_rate < 50%]",
        server.address
    ));
    for script in damages() {
        for ending in [Signal::KILL, Signal::TERM] {
            let sandbox = Sandbox::new();
            let mut run = sandbox.start_run(&yaml, &["--yes"]);
            run.wait_for_notice("`f` started");
            let service = sandbox.pid_in("service");
            damage(&sandbox, &script);
            signal(run.process.pid(), ending);
            wait_until("runner and watchdog are gone", || {
                run.process.has_exited() && sandbox.watchdogs().is_empty()
            });
            assert!(sandbox.has("undone") && !is_running(service), "after `{script}` and {ending:?}");
        }
    }
}

#[test]
fn a_runner_outlives_the_damage_and_undoes_by_itself() {
    for script in damages() {
        let sandbox = Sandbox::new();
        // The undo is a child of whoever carries it out.
        let id = sandbox.create(&["exec", "--inject", "true", "--undo", "echo $PPID >> undone"]);
        let runner = sandbox.runner_of(&id);
        wait_until("nothing more is being written", || sandbox.status(&id)["effect"]["landed"] == true);
        damage(&sandbox, &script);
        sandbox.write("home/halted", "");
        wait_until("all is over", || sandbox.processes("").is_empty());
        assert_eq!(sandbox.read("undone"), format!("{runner}\n"), "{script}");
    }
}

#[test]
fn a_frozen_runners_fault_is_undone_without_the_journal_or_the_locks() {
    let sandbox = Sandbox::new();
    let victim = Victim::new();
    let id = sandbox.create(&["process", "pause", "--pid", &victim.pid, "--timeout", "3s"]);
    sandbox.processes("\0hold\0").into_iter().for_each(|runner| try_signal(runner, Signal::STOP));
    damage(&sandbox, &format!("rm -r locks; truncate -s 0 {ALL_THREE}"));
    wait_until(&format!("{id} is undone"), || !victim.is_stopped());
}

#[test]
fn a_run_in_a_new_journal_is_not_mistaken_for_one_in_the_lost_journal() {
    let sandbox = Sandbox::new();
    let first = Victim::new();
    let second = Victim::new();
    let runner = sandbox.runner_of(&sandbox.create(&["process", "pause", "--pid", &first.pid]));
    damage(&sandbox, &format!("rm {ALL_THREE}"));
    let id = sandbox.create(&["process", "pause", "--pid", &second.pid]);
    signal(runner, Signal::KILL);
    wait_until("the first is undone", || !first.is_stopped() && sandbox.watchdogs().len() == 1);
    assert!(second.is_stopped() && sandbox.status(&id)["status"] == "active");
    sandbox.squall(&["destroy", &id]).exits(0);
    assert!(!second.is_stopped());
}

#[test]
fn a_run_whose_locks_are_deleted_is_still_alive_to_every_command() {
    let transcript = transcript!();
    let forms = [
        "rm -r locks",
        "for f in locks/*; do rm $f; touch $f; done",
        // With another folder in the place of the first, only the runner's PID shows that it lives.
        "cd ..; mv home old; mkdir home; mv old/journal.db* home",
    ];
    for form in forms {
        let sandbox = Sandbox::new();
        let victim = Victim::new();
        let id = sandbox.create(&["process", "pause", "--pid", &victim.pid]);
        damage(&sandbox, form);
        sandbox.squall(&["recover"]).exits(0).record(&transcript);
        sandbox.squall(&[&["create"], &NOTHING[..]].concat()).exits(0).never_says("undid");
        assert!(victim.is_stopped() && sandbox.status(&id)["status"] == "active", "{form}");
        sandbox.squall(&["destroy", &id]).exits(0).never_says("had left");
        assert!(!victim.is_stopped() && sandbox.status(&id)["error"].is_null(), "{form}");
    }
}

#[test]
fn a_prepared_proxy_takes_faults_after_its_locks_are_deleted() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let listen = free_address();
    sandbox
        .squall(&["prepare", "proxy", "--name", "dep", "--listen", &listen, "--upstream", &server.address])
        .exits(0);
    damage(&sandbox, "rm -r locks");
    sandbox.create(&["http", "status-inject", "--proxy", "dep"]);
    assert_eq!(get(&listen, "/"), Some(500));
    sandbox.squall(&["revoke", "dep"]).exits(0);
    wait_until("all is over", || sandbox.processes("").is_empty());
}

#[test]
fn a_dead_run_whose_locks_are_deleted_is_still_recovered() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let victim = Victim::new();
    sandbox.kill_with_watchdog(sandbox.runner_of(&sandbox.create(&[
        "process",
        "pause",
        "--pid",
        &victim.pid,
    ])));
    damage(&sandbox, "rm -r locks");
    sandbox.squall(&["recover"]).exits(0).record(&transcript);
    assert!(!victim.is_stopped());
}

#[test]
fn a_run_takes_new_leases_after_its_locks_are_deleted() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = scenario(&format!(
        "services: [{{name: app, command: 'rm -r home/locks; touch deleted; exec sleep 600'}}]\n\
         steadyState: [{{type: cmd, timeout: 1m, command: 'until test -e deleted; do sleep 0.01; done'}}]\n\
         faults: [{{name: f, kind: exec, duration: 500ms, params: {{inject: 'touch fault', undo: 'mv fault undone'}}}}]\n\
         probes: [{{url: 'http://{}/', interval: 25ms}}]\nhypotheses: [error_rate < 50%]",
        server.address
    ));
    sandbox.run(&yaml, &[]).exits(0);
    assert!(sandbox.has("undone"));
}

#[test]
fn history_is_pruned_but_never_an_open_lease() {
    let sandbox = Sandbox::new().with_env("SQUALL_KEEP_RUNS", "2");
    let active = sandbox.create(&NOTHING);
    let stuck = sandbox.create(&["exec", "--inject", "true", "--undo", "false"]);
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
        "kill -STOP $runner; kill -9 $(grep -la \"watchdo[g].--.$id\" /proc/[0-9]*/cmdline | cut -d/ -f3) $runner; while test -e /proc/$runner/fd/1; do sleep 0.01; done; $S recover",
    ];
    // With the reserve and without it.
    for (ending, reserve) in
        endings.into_iter().flat_map(|ending| [(ending, "true"), (ending, "rm home/reserve")])
    {
        let sandbox = Sandbox::new().with_env("S", BINARY);
        let victim = Victim::new();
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
