//! How the runs of one repeated scenario ended.

use serde::Serialize;
use squall_core::result::Verdict;
use squall_core::words::count;

/// How many runs of a scenario ended with each verdict. The field names are a public format.
#[derive(Clone, Debug, Serialize)]
pub struct Repeats {
    #[serde(skip)]
    pub name: String,
    pub planned: usize,
    pub held: usize,
    pub violated: usize,
    pub inconclusive: usize,
    pub errors: usize,
    /// Whether the runs ended with different verdicts.
    pub flaky: bool,
}

impl Repeats {
    /// Counts the verdicts, in which `None` is a run that ended with an error.
    pub fn new(name: &str, planned: usize, verdicts: &[Option<Verdict>]) -> Self {
        let with = |verdict| verdicts.iter().filter(|each| **each == verdict).count();
        Self {
            name: name.to_owned(),
            planned,
            held: with(Some(Verdict::Held)),
            violated: with(Some(Verdict::Violated)),
            inconclusive: with(Some(Verdict::Inconclusive)),
            errors: with(None),
            flaky: verdicts.windows(2).any(|pair| pair[0] != pair[1]),
        }
    }

    /// The counts in words, such as `3 runs: 2 held, 1 violated`.
    pub fn tally(&self) -> String {
        let kinds = [
            (self.held, "held"),
            (self.violated, "violated"),
            (self.inconclusive, "inconclusive"),
            (self.errors, "ended with an error"),
        ];
        let done: usize = kinds.iter().map(|(runs, _)| runs).sum();
        let kinds = kinds.into_iter().chain([(self.planned.saturating_sub(done), "not finished")]);
        let parts: Vec<_> =
            kinds.filter(|(runs, _)| *runs > 0).map(|(runs, how)| format!("{runs} {how}")).collect();
        format!("{}: {}", count(self.planned as u64, "run"), parts.join(", "))
    }
}
