//! One page of the runs and searches that a filter lets through.

use std::collections::BTreeSet;

use askama::Template;

use super::filter::{Filter, VERDICTS};
use super::history::{Entries, Entry};
use crate::error::ApiError;
use crate::state::AppState;

const ROWS: usize = 50;

#[derive(Template)]
#[template(path = "list.html")]
pub(super) struct List<'a> {
    title: &'static str,
    filter: &'a Filter,
    /// The names that the form offers.
    scenarios: BTreeSet<&'a str>,
    entries: Entries<'a>,
    /// How many entries are on earlier pages, and on all of them.
    newer: usize,
    total: usize,
    /// The value of `before` for the next page, if there is one.
    next: Option<String>,
}

/// Renders the page of `/runs`. It blocks while it reads the sources.
pub(super) fn draw(state: &AppState, filter: &Filter) -> Result<String, ApiError> {
    let history = state.history.get(&state.site)?;
    Ok(List::new("Runs", history.entries(), filter).to_string())
}

impl<'a> List<'a> {
    pub(super) fn new(title: &'static str, mut entries: Vec<Entry<'a>>, filter: &'a Filter) -> Self {
        let names = entries.iter().map(Entry::name).chain([filter.scenario.as_str()]);
        let scenarios = names.filter(|name| !name.is_empty()).collect();
        entries.retain(|entry| filter.admits(entry));
        let newer = filter
            .before
            .as_ref()
            .map_or(0, |(time, id)| entries.partition_point(|entry| entry.place() >= (*time, id.as_str())));
        let total = entries.len();
        let shown: Vec<_> = entries.into_iter().skip(newer).take(ROWS).collect();
        let last = shown.last().filter(|_| newer + shown.len() < total).map(Entry::place);
        let next = last.map(|(time, id)| format!("{time},{id}"));
        Self { title, filter, scenarios, entries: Entries(shown), newer, total, next }
    }
}
