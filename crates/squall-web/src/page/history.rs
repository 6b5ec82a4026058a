//! The runs and searches of a server as one list, in which a search's trials are under it.

use std::collections::HashMap;

use askama::Template;
use jiff::Timestamp;
use squall_core::result::Verdict;
use squall_core::words::count;
use squall_journal::{SearchCommand, SearchEnding};
use squall_report::Badge;

use crate::error::ApiError;
use crate::site::Site;
use crate::store::{RunSummary, SearchState, SearchSummary, StreamStatus};

/// How many of a search's trials a list shows. The search's page has all of them.
const LISTED_TRIALS: usize = 40;

pub(super) const RUNNING: Badge = Badge { class: "running", mark: "●", word: "running" };
pub(super) const BOUNDARY: Badge = Badge { class: "neutral", mark: "◆", word: "boundary" };
pub(super) const NO_VERDICT: Badge = Badge { class: "excused", mark: "–", word: "no verdict" };
pub(super) const LEFT_BEHIND: Badge = Badge { class: "bad", mark: "!", word: "left behind" };

pub(super) struct History {
    /// The runs that are not trials, the newest first.
    pub(super) runs: Vec<RunSummary>,
    /// The newest first.
    pub(super) searches: Vec<SearchSummary>,
    /// The trials by the id of their search, the oldest first.
    trials: HashMap<String, Vec<RunSummary>>,
}

/// One row of a list.
#[derive(Clone, Copy)]
pub(super) enum Entry<'a> {
    Run(&'a RunSummary),
    Search(&'a SearchSummary, &'a [RunSummary]),
}

#[derive(Template)]
#[template(path = "entries.html")]
pub(super) struct Entries<'a>(pub(super) Vec<Entry<'a>>);

#[derive(Template)]
#[template(path = "trials.html")]
pub(super) struct Trials<'a>(pub(super) Vec<&'a RunSummary>);

impl History {
    /// It blocks while it reads the sources.
    pub(super) fn read(site: &Site) -> Result<Self, ApiError> {
        // The searches come first, so that one that has ended has all its trials.
        let searches = site.searches()?;
        let (all_trials, runs): (Vec<_>, Vec<_>) = site.runs()?.into_iter().partition(|run| run.is_trial);
        let mut trials: HashMap<String, Vec<RunSummary>> = HashMap::new();
        for trial in all_trials.into_iter().rev() {
            trials.entry(trial.search.clone().unwrap_or_default()).or_default().push(trial);
        }
        // A trial lasts until its search has seen whether the system recovers from the run.
        for search in searches.iter().filter(|search| matches!(search.state, SearchState::Running)) {
            let last = trials.get_mut(&search.id).and_then(|trials| trials.last_mut());
            if let Some(last) = last.filter(|last| last.is_unjudged) {
                (last.note, last.status, last.shown_verdict) = (None, StreamStatus::Running, None);
            }
        }
        Ok(Self { runs, searches, trials })
    }

    pub(super) fn trials_of(&self, search: &SearchSummary) -> &[RunSummary] {
        self.trials.get(&search.id).map_or(&[], Vec::as_slice)
    }

    /// Every run and search, the newest first.
    pub(super) fn entries(&self) -> Vec<Entry<'_>> {
        let searches = self.searches.iter().map(|search| Entry::Search(search, self.trials_of(search)));
        let mut entries: Vec<_> = self.runs.iter().map(Entry::Run).chain(searches).collect();
        entries.sort_by(|one, other| other.place().cmp(&one.place()));
        entries
    }
}

impl<'a> Entry<'a> {
    /// What orders the entries. No two have the same.
    pub(super) fn place(&self) -> (Timestamp, &'a str) {
        match *self {
            Self::Run(run) => (run.started_at, &run.run_id),
            Self::Search(search, _) => (search.started_at, &search.id),
        }
    }

    pub(super) fn name(&self) -> &'a str {
        match *self {
            Self::Run(run) => &run.name,
            Self::Search(search, _) => &search.name,
        }
    }

    pub(super) fn badge(&self) -> Badge {
        match self {
            Self::Run(run) => run.badge(),
            Self::Search(search, _) => search.badge(),
        }
    }
}

impl RunSummary {
    /// How the run ended, as its own page says it.
    pub(super) fn badge(&self) -> Badge {
        match (self.shown_verdict, self.status) {
            _ if self.is_unused => Badge { word: "not counted", ..NO_VERDICT },
            (Some(verdict), _) => Badge::of(verdict),
            (None, StreamStatus::Passed) => Badge { word: "passed", ..Badge::of(Verdict::Held) },
            (None, StreamStatus::Failed) => Badge { word: "failed", ..Badge::of(Verdict::Violated) },
            (None, StreamStatus::Running) => RUNNING,
            (None, StreamStatus::Errored) if self.is_silent => Badge { word: "no news", ..NO_VERDICT },
            (None, StreamStatus::Errored) => NO_VERDICT,
        }
    }
}

impl SearchSummary {
    pub(super) fn badge(&self) -> Badge {
        let unfinished = |word| Badge { word, ..NO_VERDICT };
        match &self.state {
            SearchState::Running => RUNNING,
            _ if !self.left_behind.is_empty() => LEFT_BEHIND,
            SearchState::Killed => unfinished("killed"),
            SearchState::Unrecorded => NO_VERDICT,
            SearchState::Concluded(end) => match end.ending {
                SearchEnding::Completed => end.verdict.map_or(BOUNDARY, Badge::of),
                SearchEnding::Interrupted => unfinished("interrupted"),
                SearchEnding::Failed | SearchEnding::LeftBehind => unfinished("error"),
            },
        }
    }

    /// Whether the search left a change behind, and none is open any more.
    pub(super) fn was_cleaned_up(&self) -> bool {
        self.left_behind.is_empty()
            && matches!(&self.state, SearchState::Concluded(end) if end.ending == SearchEnding::LeftBehind)
    }

    /// The command, as in `find slow.delay=10ms..5s`.
    pub(super) fn question(&self) -> String {
        match &self.command {
            Some(SearchCommand::Find { vary }) => format!("find {vary}"),
            Some(SearchCommand::Explore) => "explore".to_owned(),
            None => "search".to_owned(),
        }
    }

    /// What came of the search, or how far it is.
    pub(super) fn answer(&self, trials: &[RunSummary]) -> String {
        match &self.state {
            SearchState::Concluded(end) => end.summary.clone(),
            SearchState::Running => {
                let last = trials.last().filter(|trial| trial.status == StreamStatus::Running);
                let trying = last.and_then(|trial| trial.tried.as_ref());
                trying.map_or("no result yet".to_owned(), |what| format!("trying {what}"))
            }
            SearchState::Killed => "its process ended before it had a result".to_owned(),
            SearchState::Unrecorded if self.command.is_some() => {
                "it has ended, but its result was not stored".to_owned()
            }
            SearchState::Unrecorded => "an older Squall made it, and did not keep its result".to_owned(),
        }
    }
}

impl Entries<'_> {
    fn listed<'a>(&self, trials: &'a [RunSummary]) -> Trials<'a> {
        Trials(trials.iter().take(LISTED_TRIALS).collect())
    }

    fn count_of(&self, trials: &[RunSummary]) -> String {
        let unused = trials.iter().filter(|trial| trial.is_unused).count() as u64;
        let counted = count(trials.len() as u64 - unused, "trial");
        match unused {
            0 => counted,
            _ => format!("{counted}, and {} that did not count", count(unused, "run")),
        }
    }
}

/// A moment in UTC, to the second.
pub(super) fn time(moment: &Timestamp) -> String {
    moment.strftime("%Y-%m-%d %H:%M:%S").to_string()
}
