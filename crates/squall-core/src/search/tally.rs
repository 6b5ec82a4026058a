//! Combines the outcomes of repeats of one trial into a verdict.

use crate::result::Verdict;

/// The number of inconclusive outcomes after which a trial is not repeated again.
const MOST_INCONCLUSIVE: usize = 2;

#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) held: usize,
    pub(super) broke: usize,
    inconclusive: usize,
}

impl Tally {
    pub(super) fn add(&mut self, verdict: Verdict) {
        match verdict {
            Verdict::Held => self.held += 1,
            Verdict::Violated => self.broke += 1,
            Verdict::Inconclusive => self.inconclusive += 1,
        }
    }

    /// The combined verdict. A trial that has broken once never counts as held, and needs a majority to count as
    /// broken.
    pub(super) fn verdict(self) -> Verdict {
        match (self.held, self.broke) {
            (0 | 1, 0) | (0, 1) if self.inconclusive >= MOST_INCONCLUSIVE => Verdict::Inconclusive,
            (1.., 0) => Verdict::Held,
            (held, broke) if broke > held => Verdict::Violated,
            _ => Verdict::Inconclusive,
        }
    }

    /// Whether another repeat is needed because there is no outcome yet, or as many holds as breaks.
    pub(super) fn is_open(self) -> bool {
        self.held == self.broke && self.inconclusive < MOST_INCONCLUSIVE
    }

    pub(super) fn lacks_confirmation(self) -> bool {
        self.held + self.broke < 2 && self.inconclusive < MOST_INCONCLUSIVE
    }

    pub(super) fn is_unsteady(self) -> bool {
        self.held > 0 && self.broke > 0
    }
}
