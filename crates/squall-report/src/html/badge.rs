//! How a list marks a verdict.

use squall_core::result::Verdict;

use crate::wording::Tone;

/// The stylesheet's class, the symbol and the word for how something ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Badge {
    pub class: &'static str,
    pub mark: &'static str,
    pub word: &'static str,
}

impl Badge {
    /// The colour, the symbol and the word that head the report of a run with this verdict.
    pub fn of(verdict: Verdict) -> Self {
        let tone = Tone::of_verdict(verdict);
        Self { class: tone.css_class(), mark: tone.mark(), word: verdict.name() }
    }
}
