use serde_json::Value;
use squall_core::fault::{Holder, Injection, Undo};
use squall_os::ProcessId;
use tempfile::TempDir;

use super::*;

fn journal() -> (TempDir, Journal) {
    let folder = TempDir::new().unwrap();
    let journal = Journal::open(folder.path()).unwrap();
    (folder, journal)
}

fn begin(journal: &mut Journal, id: &str) -> Result<(RunKey, Lock)> {
    let run = NewRun {
        id: id.into(),
        run_type: RunType::Run,
        name: id.into(),
        kind: "k".into(),
        params: Value::Null,
    };
    journal.begin_run(&run, &ProcessId::own().unwrap())
}

fn end(journal: &mut Journal, run: RunKey, status: Status) {
    journal.end_run(run, &RecordedEnd { status, error: None, verdict: None }).unwrap();
}

fn claim(journal: &mut Journal, run: RunKey, action: &str, target: &str) -> Result<Lease> {
    let undo = Undo { action: action.into(), ..Undo::new(&(), "changed".into(), "by hand".into()) };
    journal.record_lease(run, Holder::Fault(0), undo.claiming(target.into()), None).map(|(lease, _)| lease)
}

#[test]
fn a_lease_outlives_its_process_and_counts_as_broken_off_until_its_injection_is_finished() {
    let (folder, mut journal) = journal();
    let (run, _lock) = begin(&mut journal, "a").unwrap();
    let older = claim(&mut journal, run, "pause", "process/1").unwrap().key;
    let newer = claim(&mut journal, run, "pause", "process/2").unwrap().key;
    journal.finish_injection(older).unwrap();
    drop(journal);

    let leases = Journal::open(folder.path()).unwrap().leases(run).unwrap();
    let found: Vec<_> = leases.iter().map(|lease| (lease.key, lease.injection)).collect();
    assert_eq!(found, [(newer, Injection::BrokenOff), (older, Injection::Finished)]);
}

#[test]
fn a_claim_covers_what_is_above_and_below_it_until_its_lease_is_closed() {
    let (_folder, mut journal) = journal();
    let (first, _first_lock) = begin(&mut journal, "first").unwrap();
    let (second, _second_lock) = begin(&mut journal, "second").unwrap();
    let held = claim(&mut journal, first, "move", "file/data").unwrap();
    for target in ["file/data", "file/data/log", "file"] {
        let refused = claim(&mut journal, second, "chmod", target);
        assert!(matches!(refused, Err(Error::Taken(id)) if id == "first"), "{target}");
    }
    assert!(claim(&mut journal, second, "chmod", "file/database").is_ok());

    journal.close_lease(held.key).unwrap();
    assert!(claim(&mut journal, second, "chmod", "file/data").is_ok());
}

#[test]
fn one_run_may_do_two_things_to_a_target_but_not_the_same_thing_twice() {
    let (_folder, mut journal) = journal();
    let (run, _lock) = begin(&mut journal, "a").unwrap();
    claim(&mut journal, run, "pause", "process/1").unwrap();
    assert!(claim(&mut journal, run, "kill", "process/1").is_ok());
    assert!(matches!(claim(&mut journal, run, "pause", "process/1"), Err(Error::Taken(_))));
}

#[test]
fn an_id_is_used_once_and_only_the_first_end_counts() {
    let (_folder, mut journal) = journal();
    let (run, _lock) = begin(&mut journal, "a").unwrap();
    assert!(matches!(begin(&mut journal, "a"), Err(Error::Taken(_))));
    end(&mut journal, run, Status::Undone);
    end(&mut journal, run, Status::Failed);
    assert_eq!(journal.run("a").unwrap().unwrap().status, Status::Undone);
}

#[test]
fn pruning_keeps_a_run_that_has_an_open_lease() {
    let (_folder, mut journal) = journal();
    for id in ["stuck", "clean"] {
        let (run, _lock) = begin(&mut journal, id).unwrap();
        if id == "stuck" {
            claim(&mut journal, run, "pause", "process/1").unwrap();
        }
        end(&mut journal, run, Status::Undone);
    }
    journal.prune(Retention { runs: 0, age: Duration::ZERO }).unwrap();
    assert_eq!(journal.runs().unwrap().iter().map(|run| &run.id).collect::<Vec<_>>(), ["stuck"]);
}

#[test]
fn a_newer_journal_and_a_file_that_is_no_journal_are_refused_and_left_as_they_are() {
    let (folder, journal) = journal();
    journal.db.pragma_update(None, "user_version", 99).unwrap();
    drop(journal);
    assert!(matches!(Journal::open(folder.path()), Err(Error::Newer { found: 99, .. })));

    fs::write(folder.path().join(FILE), "notes").unwrap();
    assert!(matches!(Journal::open(folder.path()), Err(Error::Damaged { .. })));
    assert_eq!(fs::read_to_string(folder.path().join(FILE)).unwrap(), "notes");
}
