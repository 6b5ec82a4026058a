//! The section "What to fix": the advice of `diagnose`, beside what the services themselves wrote.

use askama::Template;
use squall_core::output::{Excerpt, Source};
use squall_core::result::{RunResult, Verdict};

use super::prose::Prose;
use crate::diagnose::Advice;
use crate::wording::Tone;

/// How many of a service's last lines stand in for new ones, if it wrote none.
const LAST_LINES: usize = 5;

#[derive(Template)]
#[template(path = "report/fixes.html")]
pub(super) struct Fixes<'a> {
    result: &'a RunResult,
    advice: Advice,
}

impl<'a> Fixes<'a> {
    /// `None` if there is nothing to fix.
    pub(super) fn of(result: &'a RunResult) -> Option<Self> {
        let advice = Advice::of(result);
        let fixes = Self { result, advice };
        (fixes.is_violated() || !fixes.advice.remedies.is_empty() || fixes.doubts().next().is_some())
            .then_some(fixes)
    }

    fn is_violated(&self) -> bool {
        self.result.verdict == Verdict::Violated
    }

    fn tone(&self) -> Tone {
        if self.is_violated() { Tone::Bad } else { Tone::Doubtful }
    }

    /// What keeps a finished run from a verdict. Why a run stopped early has a notice of its own.
    fn doubts(&self) -> impl Iterator<Item = &String> {
        let is_open = self.result.exit() == Verdict::Inconclusive.exit();
        self.advice.doubts.iter().filter(move |_| is_open)
    }

    fn evidence(&self) -> Vec<&String> {
        let breaches = self.advice.breaches.iter().filter(|_| self.is_violated());
        breaches.chain(self.advice.callers.iter().filter(|_| !self.advice.remedies.is_empty())).collect()
    }

    fn excerpts(&self) -> impl Iterator<Item = &'a Excerpt> {
        let is_violated = self.is_violated();
        self.result.output.iter().filter(move |excerpt| is_violated && excerpt.source == Source::Service)
    }
}

fn last_lines(excerpt: &Excerpt) -> String {
    excerpt.lines[excerpt.lines.len().saturating_sub(LAST_LINES)..].join("\n")
}
