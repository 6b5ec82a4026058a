//! The first page: what is in place now, how each scenario has fared, and the latest runs.

use askama::Template;
use squall_report::Badge;

use super::filter::Filter;
use super::history::{Entry, time};
use super::list::List;
use crate::error::ApiError;
use crate::site::{ActiveFault, Origin};
use crate::state::AppState;
use crate::store::RunSummary;

const MAX_SCENARIOS: usize = 50;
/// How many of a scenario's verdicts stand in its row.
const VERDICTS_PER_ROW: usize = 20;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    /// The faults that are in place, or `None` if this server cannot know them.
    active: Option<Vec<ActiveFault>>,
    scenarios: Vec<Scenario<'a>>,
    list: List<'a>,
}

struct Scenario<'a> {
    name: &'a str,
    /// Its runs, the newest first.
    runs: Vec<&'a RunSummary>,
    /// What came of its latest search.
    answer: Option<(Badge, String)>,
}

/// Renders the first page. It blocks while it reads the sources.
pub(super) fn draw(state: &AppState) -> Result<String, ApiError> {
    let active =
        state.site.active_faults.as_ref().map(|list| list()).transpose().map_err(ApiError::internal)?;
    let history = state.history.get(&state.site)?;
    let entries = history.entries();
    let mut scenarios: Vec<Scenario> = Vec::new();
    for entry in entries.iter().filter(|entry| !entry.name().is_empty()) {
        let index = scenarios.iter().position(|known| known.name == entry.name()).unwrap_or(scenarios.len());
        if index == scenarios.len() && index < MAX_SCENARIOS {
            scenarios.push(Scenario { name: entry.name(), runs: Vec::new(), answer: None });
        }
        match (scenarios.get_mut(index), entry) {
            (Some(scenario), Entry::Run(run)) if scenario.runs.len() < VERDICTS_PER_ROW => {
                scenario.runs.push(run);
            }
            (Some(scenario), Entry::Search(search, trials)) => {
                scenario.answer.get_or_insert_with(|| (search.badge(), search.answer(trials)));
            }
            _ => {}
        }
    }
    let everything = Filter::default();
    Ok(Overview { active, scenarios, list: List::new("Latest runs", entries, &everything) }.to_string())
}
