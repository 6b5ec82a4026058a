//! The report of `explore`.

use askama::Template;
use squall_core::search::{Exploration, Grade, Trial};

use super::escape_controls;
use super::prose::Prose;
use crate::wording::{self, Tone};

pub fn exploration_html(result: &Exploration) -> String {
    escape_controls(&Explored { result, trials: &result.trials }.to_string())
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
