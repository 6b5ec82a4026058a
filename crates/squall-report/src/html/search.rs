//! The reports of `find` and `explore`.

use askama::Template;
use squall_core::result::Verdict;
use squall_core::search::{Exploration, Grade, Search, Shape, Trial};

use super::escape_controls;
use super::prose::Prose;
use crate::chart::Curve;
use crate::wording::{self, Standing};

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
    /// A boundary is neither good nor bad, unless a value was required.
    fn tone(&self) -> &'static str {
        match (&self.result.required, self.result.shape) {
            _ if self.result.outlived.is_some() => Standing::Bad.tone(),
            (Some(required), _) => Standing::of_verdict(required.verdict).tone(),
            (None, Shape::Boundary) => "neutral",
            (None, Shape::AllHolds) => Standing::Good.tone(),
            (None, Shape::NoneHolds) => Standing::Bad.tone(),
            (None, Shape::NotMonotonic | Shape::Inconclusive) => Standing::Doubtful.tone(),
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
            Exploration { findings, .. } if !findings.is_empty() => Standing::Bad.tone(),
            Exploration { stopped: None, unsettled, .. } if unsettled.is_empty() && has_held => {
                Standing::Good.tone()
            }
            _ => Standing::Doubtful.tone(),
        }
    }

    /// A row of the matrix ends with its own candidate.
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
        let (standing, meaning) = match trials.first() {
            None => return ("", "", "skipped, or not reached"),
            _ if is_all(Verdict::Held) => (Standing::Good, "held"),
            _ if is_all(Verdict::Violated) => (Standing::Bad, "broke"),
            Some(first) if is_all(Verdict::Inconclusive) && first.landed.len() < first.faults.len() => {
                return (Standing::Excused.tone(), "–", "a fault touched nothing");
            }
            _ => (Standing::Doubtful, "no steady verdict"),
        };
        (standing.tone(), standing.mark(), meaning)
    }
}

fn grade_tone(grade: Grade) -> &'static str {
    let standing = match grade {
        Grade::Hard => Standing::Bad,
        Grade::Soft => Standing::Good,
        Grade::Unused => Standing::Excused,
        Grade::Unknown => Standing::Doubtful,
    };
    standing.tone()
}
