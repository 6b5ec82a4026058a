//! The page of one search: its own report once it has one, and its trials.

use askama::Template;
use axum::http::StatusCode;
use squall_core::words::quote;
use squall_report::{exploration_body, search_body};

use super::Frame;
use super::history::{Trials, time};
use crate::error::ApiError;
use crate::state::AppState;
use crate::store::{RunSummary, SearchReport, SearchState, SearchSummary};

#[derive(Template)]
#[template(path = "search.html")]
struct SearchPage<'a> {
    search: &'a SearchSummary,
    trials: &'a [RunSummary],
    report: Option<String>,
    /// The runs that the report does not list.
    unlisted: Trials<'a>,
}

/// Renders the page of the search with this id. It blocks while it reads the sources.
pub(super) fn draw(state: &AppState, id: &str) -> Result<Frame, ApiError> {
    let history = state.history.get(&state.site)?;
    let search = history.searches.iter().find(|search| search.id == id);
    let search = search
        .ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, format!("there is no search {}", quote(id))))?;
    let is_concluded = matches!(search.state, SearchState::Concluded(_));
    let trials = history.trials_of(search);
    let served: Vec<&str> = trials.iter().map(|trial| trial.run_id.as_str()).collect();
    let (report, listed) = match state.site.search_report(search).filter(|_| is_concluded) {
        Some(SearchReport::Find(result)) => (Some(search_body(&result, &served)), result.trials),
        Some(SearchReport::Explore(result)) => (Some(exploration_body(&result, &served)), result.trials),
        None => (None, Vec::new()),
    };
    let unlisted = trials.iter().filter(|run| listed.iter().all(|trial| trial.run_id != run.run_id));
    let html = SearchPage { search, trials, report, unlisted: Trials(unlisted.collect()) }.to_string();
    Ok(Frame { html, is_final: is_concluded && search.left_behind.is_empty() })
}
