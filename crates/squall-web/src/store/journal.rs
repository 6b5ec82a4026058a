//! The journal's scenario runs, as the streams that they would have been, and its searches.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use squall_core::result::{RunResult, Verdict};
use squall_core::search::Search;
use squall_journal::{
    Journal, LateUndo, Listed, ListedSearch, RUNNER_DIED, Run, RunKey, RunType, SearchCommand,
};

use super::summary::first_line;
use super::{
    BATCH, Batch, Cursor, RunSource, RunSummary, SearchReport, SearchState, SearchSummary, StreamStatus,
};
use squall_core::Error;
use squall_stream::envelope::Labels;
use squall_stream::{StreamOptions, Translator, lock};

/// How long after the end of its environment a search may take to store its result.
const CONCLUDING_LIMIT: SignedDuration = SignedDuration::from_secs(30);

/// The journal's runs. Each is translated into a stream when it is read.
pub struct JournalRuns(Arc<Mutex<Journal>>);

impl JournalRuns {
    pub fn new(journal: Journal) -> Self {
        Self(Arc::new(Mutex::new(journal)))
    }

    fn run(&self, id: &str) -> Option<Run> {
        lock(&self.0).run(id).ok()?.filter(|run| run.run_type == RunType::Run)
    }
}

impl RunSource for JournalRuns {
    fn list(&self) -> Result<Vec<RunSummary>, Error> {
        let journal = lock(&self.0);
        let runs =
            read_settled(&journal, Journal::listed_runs, |run| run.ended_at.is_none().then_some(run.key))?;
        let mut reports = HashMap::new();
        let summaries = runs.into_iter().map(|(mut run, is_dead)| {
            // A trial may lack its verdict only because that could not be stored, so the search's report decides.
            let mut is_unused = false;
            if let Some(trial) = run.trial.as_mut().filter(|trial| trial.verdict.is_none())
                && let Some(search) = &trial.search
                && let Some(counted) =
                    reports.entry(search.clone()).or_insert_with(|| counted_trials(&journal, search))
            {
                trial.verdict = counted.iter().find(|each| each.run_id == run.id).map(|each| each.verdict);
                is_unused = trial.verdict.is_none();
            }
            summarize(run, is_dead, is_unused)
        });
        Ok(summaries.collect())
    }

    fn searches(&self) -> Result<Vec<SearchSummary>, Error> {
        let journal = lock(&self.0);
        let unfinished =
            |search: &ListedSearch| search.record.ended_at.is_none().then_some(search.record.key);
        let searches = read_settled(&journal, Journal::listed_searches, unfinished)?;
        Ok(searches
            .into_iter()
            .map(|(search, is_dead)| summarize_search(&journal, search, is_dead))
            .collect())
    }

    fn search_report(&self, search: &SearchSummary) -> Option<SearchReport> {
        let json = lock(&self.0).search_report(&search.id).ok()??;
        let report = match search.command.as_ref()? {
            SearchCommand::Find { .. } => Search::from_report(&json).map(Box::new).map(SearchReport::Find),
            SearchCommand::Explore => serde_json::from_str(&json).map(SearchReport::Explore),
        };
        report.inspect_err(|error| tracing::warn!(search.id, "its report cannot be read: {error}")).ok()
    }

    fn open(&self, id: &str) -> Option<Box<dyn Cursor>> {
        let run = self.run(id)?.key;
        let translator = Translator::default();
        Some(Box::new(Reader { journal: self.0.clone(), run, seen: 0, translator }))
    }

    fn is_journal(&self) -> bool {
        true
    }

    fn lives(&self, id: &str) -> Option<bool> {
        let run = self.run(id)?;
        Some(run.ended_at.is_none() && lock(&self.0).control().owner_lives(run.key))
    }

    fn full_result(&self, id: &str) -> Option<RunResult> {
        let run = self.run(id)?;
        let events = lock(&self.0).events(run.key).ok()?;
        let mut result = squall_compat::with_impacts(squall_core::judge::judge(&events)?);
        result.note_stored_verdict(run.verdict);
        note_late_undos(&mut result, lock(&self.0).late_undos(run.key).unwrap_or_default());
        Some(result)
    }
}

/// Reads a list, and says of each item whether it is unfinished although its owner is gone.
///
/// An owner may end properly just after the list was read, so if one is gone the list is read again.
fn read_settled<T>(
    journal: &Journal,
    read: impl Fn(&Journal) -> squall_journal::Result<Vec<T>>,
    unfinished: impl Fn(&T) -> Option<RunKey>,
) -> Result<Vec<(T, bool)>, Error> {
    let mut items = read(journal).map_err(Error::failed)?;
    let gone: Vec<RunKey> =
        items.iter().filter_map(&unfinished).filter(|key| !journal.control().owner_lives(*key)).collect();
    if !gone.is_empty() {
        items = read(journal).map_err(Error::failed)?;
    }
    let marked = items.into_iter().map(|item| {
        let is_dead = unfinished(&item).is_some_and(|key| gone.contains(&key));
        (item, is_dead)
    });
    Ok(marked.collect())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CountedTrial {
    run_id: String,
    verdict: Verdict,
}

/// The trials in a search's report, or `None` if it has no report.
fn counted_trials(journal: &Journal, search: &str) -> Option<Vec<CountedTrial>> {
    #[derive(Deserialize)]
    struct Report {
        trials: Vec<CountedTrial>,
    }
    Some(serde_json::from_str::<Report>(&journal.search_report(search).ok()??).ok()?.trials)
}

fn summarize(run: Listed, is_dead: bool, is_unused: bool) -> RunSummary {
    let status = match (run.ended_at, run.verdict) {
        (None, _) if !is_dead => StreamStatus::Running,
        (_, Some(Verdict::Held)) => StreamStatus::Passed,
        (_, Some(_)) => StreamStatus::Failed,
        (_, None) => StreamStatus::Errored,
    };
    // The judge calls every run that was cut short inconclusive, and a run without events has no report.
    let own_verdict =
        run.verdict.or((status == StreamStatus::Errored && run.has_events).then_some(Verdict::Inconclusive));
    let of_search = run.trial.as_ref().and_then(|trial| trial.verdict);
    let note = match own_verdict.filter(|own| of_search.is_some_and(|other| other != *own)) {
        _ if is_dead => Some(RUNNER_DIED.to_owned()),
        Some(own) if run.error.is_none() => Some(format!("by its hypotheses alone, {}", own.name())),
        _ => run.error.as_deref().map(first_line),
    };
    let is_trial = run.trial.is_some();
    let (search, tried) = run.trial.map(|trial| (trial.search, trial.label)).unwrap_or_default();
    // An older Squall stored neither what a trial tried nor whether it counted.
    let is_unjudged = tried.is_some() && of_search.is_none() && !is_unused && status != StreamStatus::Running;
    let note = note.or_else(|| is_unjudged.then(|| "by its hypotheses alone".to_owned()));
    RunSummary {
        run_id: run.id,
        name: run.name,
        labels: Labels::new(),
        status,
        verdict: run.verdict,
        synthetic: false,
        incomplete: is_dead,
        is_silent: false,
        started_at: run.created_at,
        finished_at: run.ended_at,
        events: None,
        search,
        tried,
        is_trial,
        is_unused,
        is_unjudged,
        shown_verdict: of_search.or(own_verdict),
        note,
        journal_id: None,
    }
}

fn summarize_search(journal: &Journal, search: ListedSearch, is_dead: bool) -> SearchSummary {
    let ListedSearch { record, command, conclusion, left_behind } = search;
    // A search stores its result just after its environment has ended.
    let is_concluding = || {
        record.ended_at.is_some_and(|ended| Timestamp::now().duration_since(ended) < CONCLUDING_LIMIT)
            && journal.run(&record.id).ok().flatten().is_some_and(|run| run.owner.is_alive().unwrap_or(false))
    };
    let state = match conclusion {
        Some(conclusion) => SearchState::Concluded(conclusion),
        None if is_dead => SearchState::Killed,
        None if record.ended_at.is_none() => SearchState::Running,
        None if command.is_none() => SearchState::Unrecorded,
        None if record.error.as_deref() == Some(RUNNER_DIED) => SearchState::Killed,
        None if is_concluding() => SearchState::Running,
        None => SearchState::Unrecorded,
    };
    SearchSummary {
        id: record.id,
        name: record.name,
        command,
        started_at: record.created_at,
        state,
        left_behind,
    }
}

/// Takes what has been undone since the run off the list of what it left behind, and says so.
fn note_late_undos(result: &mut RunResult, undos: Vec<LateUndo>) {
    for LateUndo { change, at } in undos {
        let Some(place) = result.left_behind.iter().position(|left| left.change == change) else { continue };
        let left = result.left_behind.remove(place);
        let when = at.strftime("%Y-%m-%d %H:%M:%S UTC");
        let failure = format!("{}: {}", left.change, left.error);
        let later = format!("{failure} (undone later, at {when})");
        if let Some(fault) = result
            .fault_log
            .iter_mut()
            .find(|fault| fault.rollback.contains(&failure) && !fault.rollback.contains(&later))
        {
            fault.rollback = fault.rollback.replacen(&failure, &later, 1);
        }
        result
            .warnings
            .push(format!("the run left a change behind, which was undone later, at {when}: {change}"));
    }
}

struct Reader {
    journal: Arc<Mutex<Journal>>,
    run: RunKey,
    seen: u32,
    translator: Translator,
}

impl Cursor for Reader {
    fn add_detail(&mut self) {
        self.translator = Translator::new(StreamOptions { detail: true, ..StreamOptions::default() });
    }

    fn read(&mut self) -> Batch {
        let journal = lock(&self.journal);
        // This is asked before the read, because a runner stores its last events before it lets go of its lock.
        let lives = journal.control().owner_lives(self.run);
        let events = journal.events_after(self.run, self.seen, BATCH as u32);
        drop(journal);
        match events {
            Ok(ref events) if !events.is_empty() => {
                self.seen += events.len() as u32;
                Batch::Events(events.iter().flat_map(|event| self.translator.translate(event)).collect())
            }
            _ => match self.translator.flush() {
                Some(samples) => Batch::Events(vec![samples]),
                None if lives && events.is_ok() => Batch::Waiting,
                None => Batch::Incomplete,
            },
        }
    }
}
