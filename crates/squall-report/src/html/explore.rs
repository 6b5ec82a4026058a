//! The report of `explore`.

use askama::Template;
use squall_core::search::{Exploration, Trial};

use super::escape_controls;
use super::prose::Prose;
use crate::picture::{Standing, exploration_figure};
use crate::wording::{self, Tone};

pub fn exploration_html(result: &Exploration) -> String {
    let page = Explored { result, trials: &result.trials, figure: exploration_figure(result) };
    escape_controls(&page.to_string())
}

#[derive(Template)]
#[template(path = "search/explore.html")]
struct Explored<'a> {
    result: &'a Exploration,
    trials: &'a [Trial],
    figure: String,
}
