//! The report of `explore`.

use askama::Template;
use squall_core::search::{Exploration, Trial};

use super::escape_controls;
use super::prose::Prose;
use crate::picture::{Standing, exploration_figure};
use crate::wording::{self, Tone};

pub fn exploration_html(result: &Exploration) -> String {
    escape_controls(&page(result).to_string())
}

/// The report without its document. `served` has the ids of the trials that get a link to their run's page.
pub fn exploration_body(result: &Exploration, served: &[&str]) -> String {
    escape_controls(&Explored { served, ..page(result) }.as_main().to_string())
}

fn page(result: &Exploration) -> Explored<'_> {
    Explored { result, trials: &result.trials, served: &[], figure: exploration_figure(result) }
}

#[derive(Template)]
#[template(path = "search/explore.html", blocks = ["main"])]
struct Explored<'a> {
    result: &'a Exploration,
    trials: &'a [Trial],
    served: &'a [&'a str],
    figure: String,
}
