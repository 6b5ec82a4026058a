//! The first page: what is in index now, how each scenario has fared, and the latest runs.

use askama::Template;
use squall_core::result::Verdict;

use crate::error::ApiError;
use crate::site::ActiveFault;
use crate::state::AppState;
use crate::store::{RunSummary, StreamStatus};

const MAX_ROWS: usize = 50;
/// How many of a scenario's verdicts stand in its row.
const VERDICTS_PER_ROW: usize = 20;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    /// The faults that are in place, or `None` if this server cannot know them.
    active: Option<Vec<ActiveFault>>,
    /// Each scenario's name with its runs, the newest first.
    scenarios: Vec<(&'a str, Vec<&'a RunSummary>)>,
    runs: &'a [RunSummary],
}

/// Renders the first page. It blocks while it reads the sources.
pub(super) fn draw(state: &AppState) -> Result<String, ApiError> {
    let active =
        state.site.active_faults.as_ref().map(|list| list()).transpose().map_err(ApiError::internal)?;
    let runs = state.site.runs()?;
    let mut scenarios: Vec<(&str, Vec<&RunSummary>)> = Vec::new();
    for run in &runs {
        match scenarios.iter().position(|(name, _)| *name == run.name) {
            Some(index) if scenarios[index].1.len() < VERDICTS_PER_ROW => scenarios[index].1.push(run),
            None if scenarios.len() < MAX_ROWS => scenarios.push((&run.name, vec![run])),
            _ => {}
        }
    }
    Ok(Overview { active, scenarios, runs: &runs }.to_string())
}

impl RunSummary {
    /// The CSS class, the symbol and the word that show how the run ended.
    pub(super) fn badge(&self) -> (&'static str, &'static str, &'static str) {
        match (self.verdict, self.status) {
            (Some(Verdict::Held), _) => ("good", "✓", "held"),
            (Some(Verdict::Violated), _) => ("bad", "✗", "violated"),
            (Some(Verdict::Inconclusive), _) => ("doubtful", "?", "inconclusive"),
            (None, StreamStatus::Passed) => ("good", "✓", "passed"),
            (None, StreamStatus::Failed) => ("bad", "✗", "failed"),
            (None, StreamStatus::Running) => ("running", "●", "running"),
            (None, StreamStatus::Errored) => ("excused", "–", "no verdict"),
        }
    }

    pub(super) fn started(&self) -> String {
        self.started_at.strftime("%Y-%m-%d %H:%M:%S").to_string()
    }
}
