//! The journal's scenario runs, as the streams that they would have been.

use std::sync::{Arc, Mutex};

use squall_core::result::{RunResult, Verdict};
use squall_journal::{Journal, Run, RunKey, RunType};

use super::{BATCH, Batch, Cursor, RunSource, RunSummary, StreamStatus};
use squall_core::Error;
use squall_stream::Translator;
use squall_stream::envelope::Labels;
use squall_stream::lock;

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
        let runs = journal.runs().map_err(Error::failed)?;
        let summaries = runs.into_iter().filter(|run| run.run_type == RunType::Run).map(|run| {
            if run.ended_at.is_some() || journal.control().owner_lives(run.key) {
                return summarize(run);
            }
            // It may have ended properly since it was read.
            match journal.run(&run.id) {
                Ok(Some(ended)) if ended.ended_at.is_some() => summarize(ended),
                _ => summarize(run).incomplete(),
            }
        });
        Ok(summaries.collect())
    }

    fn open(&self, id: &str) -> Option<Box<dyn Cursor>> {
        let run = self.run(id)?.key;
        let translator = Translator::default();
        Some(Box::new(Reader { journal: self.0.clone(), run, seen: 0, translator }))
    }

    fn full_result(&self, id: &str) -> Option<RunResult> {
        let run = self.run(id)?;
        let events = lock(&self.0).events(run.key).ok()?;
        let mut result = squall_core::judge::judge(&events)?;
        result.note_stored_verdict(run.verdict);
        Some(result)
    }
}

fn summarize(run: Run) -> RunSummary {
    let status = match (run.ended_at, run.verdict) {
        (None, _) => StreamStatus::Running,
        (_, Some(Verdict::Held)) => StreamStatus::Passed,
        (_, Some(_)) => StreamStatus::Failed,
        (_, None) => StreamStatus::Errored,
    };
    RunSummary {
        run_id: run.id,
        name: run.name,
        labels: Labels::new(),
        status,
        verdict: run.verdict,
        synthetic: false,
        incomplete: false,
        started_at: run.created_at,
        finished_at: run.ended_at,
        events: None,
        journal_id: None,
    }
}

struct Reader {
    journal: Arc<Mutex<Journal>>,
    run: RunKey,
    seen: u32,
    translator: Translator,
}

impl Cursor for Reader {
    fn read(&mut self) -> Batch {
        let journal = lock(&self.journal);
        // This is asked before the read, because a runner stores its last events before it lets go of its lock.
        let lives = journal.control().owner_lives(self.run);
        let events = journal.events_after(self.run, self.seen, BATCH as u32);
        drop(journal);
        match events {
            Ok(events) if !events.is_empty() => {
                self.seen += events.len() as u32;
                Batch::Events(events.iter().flat_map(|event| self.translator.translate(event)).collect())
            }
            Ok(_) if lives => Batch::Waiting,
            _ => Batch::Incomplete,
        }
    }
}
