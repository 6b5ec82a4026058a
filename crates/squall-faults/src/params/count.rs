//! How many targets a selector may match.

use std::str::FromStr;

use squall_core::diagnostic::Invalid;
use squall_core::words::quote;
use squall_core::{Error, failed};

const MOST_TARGETS: usize = 256;
const MOST_LISTED: usize = 5;

#[derive(Clone, Copy)]
pub(crate) struct Count(pub(crate) usize);

squall_core::parsed_from_text!(Count, { "type": ["integer", "string"], "x-value": "number or all" });

impl FromStr for Count {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let count = if text.trim().eq_ignore_ascii_case("all") {
            Some(MOST_TARGETS)
        } else {
            text.trim().parse().ok()
        };
        count.filter(|count| (1..=MOST_TARGETS).contains(count)).map(Self).ok_or_else(|| {
            Invalid::new(
                format!("{} is not a count", quote(text)),
                format!("write `all`, or a number from 1 to {MOST_TARGETS}"),
            )
        })
    }
}

impl Count {
    pub(crate) const ALL: Self = Self(MOST_TARGETS);
    pub(crate) const ONE: Self = Self(1);

    /// The error for a selector that has more matches than this.
    pub(crate) fn exceeded(self, selector: &str, matches: impl ExactSizeIterator<Item = String>) -> Error {
        let found = matches.len();
        let listed = matches.take(MOST_LISTED).collect::<Vec<_>>().join(", ");
        let or_all = if self.0 == MOST_TARGETS { "" } else { ", or set `count` to `all`" };
        failed!("found {found} matches for {selector}, and `count` allows {}: {listed}", self.0)
            .with_help(format!("narrow the selector{or_all}"))
    }
}
