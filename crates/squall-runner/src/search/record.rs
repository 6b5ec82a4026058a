//! Puts what came of a search into the journal, where `squall serve` finds it.

use std::sync::Arc;

use serde::Serialize;
use squall_core::exit::Exit;
use squall_core::failed;
use squall_core::result::Verdict;
use squall_core::search::{Exploration, Search, Shape, Trial};
use squall_journal::{Conclusion, Journal, RunKey, SearchEnding};

use crate::failure::Failure;
use crate::notice::Notice;
use crate::store::Store;

/// A search's entry in the journal. It outlives the search's environment, since the result is known only after that.
#[derive(Clone)]
pub(crate) struct SearchRecord {
    pub(crate) store: Arc<Store>,
    pub(crate) key: RunKey,
}

impl SearchRecord {
    pub(super) fn note_trial(&self, trial: &Trial) {
        self.write(|journal| journal.conclude_trial(&trial.run_id, trial.verdict));
    }

    pub(super) fn found(&self, result: &Search, exit: Exit) {
        // These exit with 0, although they do not show that the service holds.
        let verdict = match (result.verdict, result.shape, &result.required) {
            (Verdict::Held, Shape::Boundary, None) => None,
            (Verdict::Held, Shape::NotMonotonic, None) => Some(Verdict::Inconclusive),
            (verdict, ..) => Some(verdict),
        };
        self.conclude(result, verdict, &result.summary, exit);
    }

    pub(super) fn explored(&self, result: &Exploration, exit: Exit) {
        self.conclude(result, Some(result.verdict), &result.summary, exit);
    }

    /// Records why the search has no result.
    pub(crate) fn gave_up(&self, failure: &Failure) {
        let ending = cut_short(failure.exit).unwrap_or(SearchEnding::Failed);
        let end = Conclusion { ending, verdict: None, summary: failure.error.headline().to_owned() };
        self.write(|journal| journal.conclude_search(self.key, &end, None));
    }

    fn conclude(&self, result: &impl Serialize, verdict: Option<Verdict>, summary: &str, exit: Exit) {
        let ending = cut_short(exit).unwrap_or(SearchEnding::Completed);
        let end = Conclusion { ending, verdict, summary: summary.to_owned() };
        let report = serde_json::to_string(result).ok();
        self.write(|journal| journal.conclude_search(self.key, &end, report.as_deref()));
    }

    fn write(&self, change: impl FnOnce(&mut Journal) -> squall_journal::Result<()>) {
        if let Err(error) = self.store.with(change) {
            let warning = failed!("`squall serve` will not have all of this search: {error}");
            self.store.invocation.notify(Notice::Warning(warning));
        }
    }
}

/// How a search ended, if its exit code says more than a verdict.
fn cut_short(exit: Exit) -> Option<SearchEnding> {
    match exit {
        Exit::Success | Exit::Inconclusive | Exit::Violated => None,
        Exit::Refused | Exit::Error => Some(SearchEnding::Failed),
        Exit::Interrupted => Some(SearchEnding::Interrupted),
        Exit::LeftBehind => Some(SearchEnding::LeftBehind),
    }
}
