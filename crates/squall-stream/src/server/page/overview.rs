//! The first page: what is in place now, how each scenario has fared, and the latest runs.

use askama::Template;
use squall_core::result::Verdict;

use crate::runs::{Status, Summary};
use crate::server::Shared;
use crate::server::problem::Problem;

const MOST_ROWS: usize = 50;
/// How many of a scenario's verdicts stand in its row.
const STRIP: usize = 20;

pub struct ActiveFault {
    pub id: String,
    /// A fault's kind, or a scenario's name.
    pub what: String,
    pub detail: String,
    /// Such as `ends in 40s`.
    pub deadline: String,
    /// It is a scenario, which has a page.
    pub is_run: bool,
    /// It could not be undone.
    pub is_stuck: bool,
}

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    /// `None` where this server cannot know.
    active: Option<Vec<ActiveFault>>,
    /// The runs of each, the newest first.
    scenarios: Vec<(&'a str, Vec<&'a Summary>)>,
    runs: &'a [Summary],
}

/// It blocks.
pub(super) fn draw(shared: &Shared) -> Result<String, Problem> {
    let active =
        shared.site.active_faults.as_ref().map(|ask| ask()).transpose().map_err(Problem::internal)?;
    let runs = shared.site.runs()?;
    let mut scenarios: Vec<(&str, Vec<&Summary>)> = Vec::new();
    for run in &runs {
        match scenarios.iter().position(|(name, _)| *name == run.name) {
            Some(place) if scenarios[place].1.len() < STRIP => scenarios[place].1.push(run),
            None if scenarios.len() < MOST_ROWS => scenarios.push((&run.name, vec![run])),
            _ => {}
        }
    }
    Ok(Overview { active, scenarios, runs: &runs }.to_string())
}

impl Summary {
    /// The stylesheet's tone, a mark and a word.
    pub(super) fn look(&self) -> (&'static str, &'static str, &'static str) {
        match (self.verdict, self.status) {
            (Some(Verdict::Held), _) => ("good", "✓", "held"),
            (Some(Verdict::Violated), _) => ("bad", "✗", "violated"),
            (Some(Verdict::Inconclusive), _) => ("doubtful", "?", "inconclusive"),
            (None, Status::Passed) => ("good", "✓", "passed"),
            (None, Status::Failed) => ("bad", "✗", "failed"),
            (None, Status::Running) => ("running", "●", "running"),
            (None, Status::Errored) => ("excused", "–", "no verdict"),
        }
    }

    pub(super) fn started(&self) -> String {
        self.started_at.strftime("%Y-%m-%d %H:%M:%S").to_string()
    }
}
