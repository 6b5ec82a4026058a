//! The reports of `find` and `explore`.

use askama::Template;
use squall_core::result::Verdict;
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

impl Explored<'_> {
    fn tone(&self) -> &'static str {
        let has_held = self.trials.iter().any(|trial| trial.verdict == Verdict::Held);
        match self.result {
            Exploration { findings, .. } if !findings.is_empty() => Tone::Bad.css_class(),
            Exploration { stopped: None, unsettled, .. } if unsettled.is_empty() && has_held => {
                Tone::Good.css_class()
            }
            _ => Tone::Doubtful.css_class(),
        }
    }

    /// The candidates up to and including `last`, which make up its row of the matrix.
    fn up_to(&self, last: &String) -> &[String] {
        self.result.candidates.split_inclusive(|candidate| candidate == last).next().unwrap_or_default()
    }

    /// The tone, mark and meaning of two candidates together, or of one if they are the same.
    fn cell(&self, one: &String, other: &String) -> (&'static str, &'static str, &'static str) {
        let is_it = |trial: &&Trial| {
            trial.faults.contains(one)
                && trial.faults.contains(other)
                && trial.faults.len() == 1 + usize::from(one != other)
        };
        let trials: Vec<&Trial> = self.trials.iter().filter(is_it).collect();
        let is_all = |verdict| trials.iter().all(|trial| trial.verdict == verdict);
        let (tone, meaning) = match trials.first() {
            None => return ("", "", "skipped, or not reached"),
            _ if is_all(Verdict::Held) => (Tone::Good, "held"),
            _ if is_all(Verdict::Violated) => (Tone::Bad, "broke"),
            Some(first) if is_all(Verdict::Inconclusive) && first.landed.len() < first.faults.len() => {
                return (Tone::Excused.css_class(), "–", "a fault touched nothing");
            }
            _ => (Tone::Doubtful, "no steady verdict"),
        };
        (tone.css_class(), tone.mark(), meaning)
    }
}

fn grade_tone(grade: Grade) -> &'static str {
    let tone = match grade {
        Grade::Hard => Tone::Bad,
        Grade::Soft => Tone::Good,
        Grade::Unused => Tone::Excused,
        Grade::Unknown => Tone::Doubtful,
    };
    tone.css_class()
}
