//! The page of one search: its own report once it has one, and its trials.

use askama::Template;
use axum::http::StatusCode;
use squall_core::words::quote;

use super::Frame;
use super::history::{History, Trials, time};
use crate::error::ApiError;
use crate::state::AppState;
use crate::store::{RunSummary, SearchReport, SearchState, SearchSummary};

#[derive(Template)]
#[template(path = "search.html")]
struct SearchPage<'a> {
    search: &'a SearchSummary,
    trials: &'a [RunSummary],
    report: Option<String>,
}

/// Renders the page of the search with this id. It blocks while it reads the sources.
pub(super) fn draw(state: &AppState, id: &str) -> Result<Frame, ApiError> {
    let history = History::read(&state.site)?;
    let search = history.searches.iter().find(|search| search.id == id);
    let search = search
        .ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, format!("there is no search {}", quote(id))))?;
    let is_concluded = matches!(search.state, SearchState::Concluded(_));
    let report = state.site.search_report(search).filter(|_| is_concluded).map(|report| match report {
        SearchReport::Find(result) => squall_report::search_body(&result),
        SearchReport::Explore(result) => squall_report::exploration_body(&result),
    });
    let html = SearchPage { search, trials: history.trials_of(search), report }.to_string();
    Ok(Frame { html, is_final: is_concluded })
}
