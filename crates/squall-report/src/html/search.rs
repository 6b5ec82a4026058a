//! The reports of `find` and `explore`.

use askama::Template;
use squall_core::search::{Exploration, Grade, Search, Shape, Trial};

use super::escape_controls;
use super::prose::Prose;
use crate::chart::Curve;
use crate::wording::{self, Tone};

pub fn search_html(result: &Search) -> String {
    escape_controls(&Found { result, trials: &result.trials, curve: Curve::of(result) }.to_string())
}

pub fn exploration_html(result: &Exploration) -> String {
    escape_controls(&Explored { result, trials: &result.trials }.to_string())
}

#[derive(Template)]
#[template(path = "search/find.html")]
struct Found<'a> {
    result: &'a Search,
    trials: &'a [Trial],
    curve: Option<Curve<'a>>,
}

impl Found<'_> {
    /// The CSS class of the result. A boundary is neither good nor bad, unless a value was required.
    fn tone(&self) -> &'static str {
        match (&self.result.required, self.result.shape) {
            _ if self.result.outlived.is_some() => Tone::Bad.css_class(),
            (Some(required), _) => Tone::of_verdict(required.verdict).css_class(),
            (None, Shape::Boundary) if self.result.stopped.is_some() => Tone::Doubtful.css_class(),
            (None, Shape::Boundary) => "neutral",
            (None, Shape::AllHolds) => Tone::Good.css_class(),
            (None, Shape::NoneHolds) => Tone::Bad.css_class(),
            (None, Shape::NotMonotonic | Shape::Inconclusive) => Tone::Doubtful.css_class(),
        }
    }
}

#[derive(Template)]
#[template(path = "search/explore.html")]
struct Explored<'a> {
    result: &'a Exploration,
    trials: &'a [Trial],
}

fn grade_tone(grade: Grade) -> &'static str {
    let tone = match grade {
        Grade::Hard => Tone::Bad,
        Grade::Soft | Grade::Fallback => Tone::Good,
        Grade::Unused => Tone::Excused,
        Grade::Unknown => Tone::Doubtful,
    };
    tone.css_class()
}
