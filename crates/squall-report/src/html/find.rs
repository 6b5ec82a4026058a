//! The report of `find`.

use askama::Template;
use squall_core::result::Verdict;
use squall_core::search::{Search, Shape, Trial};

use super::escape_controls;
use super::prose::Prose;
use crate::chart::Curve;
use crate::wording::{self, Tone};

/// Shell commands that repeat a search, to be run in the folder where it was started.
pub struct Reproduction {
    /// The command that breaks the service again. `None` if nothing broke it.
    pub breaking_point: Option<String>,
    pub search: String,
    /// What a person must do first, each as a clause.
    pub needs: Vec<String>,
}

pub fn search_html(result: &Search, reproduction: &Reproduction) -> String {
    escape_controls(&Found::new(result, Some(reproduction)).to_string())
}

/// The report without its document, and without the commands, which hold only where the search was started.
///
/// `served` has the ids of the trials that get a link to their run's page.
pub fn search_body(result: &Search, served: &[&str]) -> String {
    escape_controls(&Found { served, ..Found::new(result, None) }.as_main().to_string())
}

#[derive(Template)]
#[template(path = "search/find.html", blocks = ["main"])]
struct Found<'a> {
    result: &'a Search,
    reproduction: Option<&'a Reproduction>,
    trials: &'a [Trial],
    served: &'a [&'a str],
    curve: Option<Curve<'a>>,
}

impl<'a> Found<'a> {
    fn new(result: &'a Search, reproduction: Option<&'a Reproduction>) -> Self {
        Self { result, reproduction, trials: &result.trials, served: &[], curve: Curve::of(result) }
    }

    /// A value of the parameter. One that is a plain number gets its unit, if it has any.
    fn figure(&self, value: Option<&str>) -> String {
        match (value, &self.result.unit) {
            (None, _) => wording::NO_FIGURE.to_owned(),
            (Some(value), Some(unit)) if value.parse::<f64>().is_ok() => format!("{value} {unit}"),
            (Some(value), _) => value.to_owned(),
        }
    }

    /// The CSS class of the result. A boundary is neither good nor bad, unless a value was required.
    fn tone(&self) -> &'static str {
        match (&self.result.required, self.result.shape) {
            _ if self.result.verdict != Verdict::Held => Tone::of_verdict(self.result.verdict).css_class(),
            (Some(required), _) => Tone::of_verdict(required.verdict).css_class(),
            (None, Shape::Boundary) => "neutral",
            (None, Shape::AllHolds) => Tone::Good.css_class(),
            (None, Shape::NoneHolds) => Tone::Bad.css_class(),
            (None, Shape::NotMonotonic | Shape::Inconclusive) => Tone::Doubtful.css_class(),
        }
    }
}
