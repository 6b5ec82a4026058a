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
    begin_as(journal, id, RunType::Run, None)
}

fn begin_as(
    journal: &mut Journal,
    id: &str,
    run_type: RunType,
    role: Option<SearchRole>,
) -> Result<(RunKey, Lock)> {
    let run =
        NewRun { id: id.into(), run_type, name: "shop".into(), kind: "k".into(), params: Value::Null, role };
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
fn trials_push_no_other_run_out_and_go_with_their_search() {
    let (_folder, mut journal) = journal();
    let mut finished = |id: &str, run_type, role| {
        let (run, _lock) = begin_as(&mut journal, id, run_type, role).unwrap();
        end(&mut journal, run, Status::Undone);
        run
    };
    let older = finished("older", RunType::Search, Some(SearchRole::Search(SearchCommand::Explore)));
    finished("real", RunType::Run, None);
    let search = finished("search", RunType::Search, Some(SearchRole::Search(SearchCommand::Explore)));
    for (id, search) in [("a", search), ("b", search), ("c", search), ("d", older)] {
        finished(id, RunType::Run, Some(SearchRole::Trial { search, label: id.into() }));
    }
    for _ in 0..2 {
        journal.prune(Retention { runs: 2, age: Duration::MAX }).unwrap();
    }
    assert_eq!(
        journal.runs().unwrap().iter().map(|run| &run.id).collect::<Vec<_>>(),
        ["c", "search", "real"]
    );
}

#[test]
fn the_trials_of_an_older_squall_are_linked_and_it_can_still_use_the_journal() {
    let (_folder, mut journal) = journal();
    let rows = "INSERT INTO runs (key, id, type, name, kind, params, owner, status, created_at, ended_at)
        SELECT column1, column2, column3, 'shop', 'k', 'null', column4, 'undone', column1, column5 FROM (VALUES
            (10, 'map', 'search', 'one', 15), (20, 'search', 'search', 'one', 50), (30, 'trial', 'run', 'one', 35),
            (40, 'meanwhile', 'run', 'another', 45), (60, 'afterwards', 'run', 'one', 65))";
    journal.db.execute(rows, []).unwrap();
    journal.prepare_history().unwrap();

    let runs = journal.listed_runs().unwrap().into_iter();
    let trials: Vec<_> = runs.filter_map(|run| Some((run.id, run.trial?.search?))).collect();
    assert_eq!(trials, [("trial".into(), "search".into())]);
    let searches = journal.listed_searches().unwrap();
    assert_eq!(searches.iter().map(|search| &search.record.id).collect::<Vec<_>>(), ["search"]);

    assert_eq!(journal.db.pragma_query_value(None, "user_version", |row| row.get(0)), Ok(1));
    journal.db.execute("DELETE FROM runs", []).unwrap();
    let left = "SELECT (SELECT count(*) FROM trials) + (SELECT count(*) FROM searches)";
    assert_eq!(journal.db.query_row(left, [], |row| row.get(0)), Ok(0));
}

#[test]
fn on_a_full_disk_the_history_is_empty_and_leaves_the_reserve_to_the_undos() {
    let (folder, mut journal) = journal();
    let (run, _lock) = begin(&mut journal, "a").unwrap();
    let lease = claim(&mut journal, run, "pause", "process/1").unwrap().key;
    end(&mut journal, run, Status::Undone);
    // SQLite raises this to the present size, and then answers as it does on a full disk.
    journal.db.pragma_update(None, "max_page_count", 1).unwrap();

    assert!(journal.prepare_history().is_err());
    assert_eq!(journal.listed_runs().unwrap()[0].id, "a");
    assert!(journal.listed_searches().unwrap().is_empty() && journal.search_report("a").unwrap().is_none());
    journal.close_lease(lease).unwrap();
    assert!(journal.leases(run).unwrap().is_empty() && journal.late_undos(run).unwrap().is_empty());
    journal.prune(Retention { runs: 0, age: Duration::ZERO }).unwrap();
    assert!(journal.runs().unwrap().is_empty());
    assert!(folder.path().join(RESERVE).exists());
}

#[test]
fn only_a_lease_that_was_undone_after_a_failure_counts_as_undone_late() {
    let (_folder, mut journal) = journal();
    let (run, _lock) = begin(&mut journal, "a").unwrap();
    let [prompt, dropped, late] =
        ["1", "2", "3"].map(|target| claim(&mut journal, run, "pause", target).unwrap().key);
    [dropped, late].into_iter().for_each(|lease| journal.fail_lease(lease, "no").unwrap());
    journal.prepare_history().unwrap();
    journal.close_lease(prompt).unwrap();
    journal.drop_lease(dropped).unwrap();
    assert!(journal.late_undos(run).unwrap().is_empty());
    journal.close_lease(late).unwrap();
    assert_eq!(journal.late_undos(run).unwrap()[0].change, "changed");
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
