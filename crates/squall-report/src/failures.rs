//! Why a run's samples failed, counted by probe and reason.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use squall_core::result::RunResult;

use crate::wording::shorten;

const MAX_REASONS: usize = 10;
const REASON_WIDTH: usize = 300;

pub(crate) struct FailureReasons<'a> {
    /// The commonest reasons, the most frequent first.
    pub(crate) listed: Vec<FailureReason<'a>>,
    /// Samples that failed for a reason that is not listed.
    pub(crate) others: u64,
}

pub(crate) struct FailureReason<'a> {
    pub(crate) probe: &'a str,
    pub(crate) text: String,
    pub(crate) samples: u64,
    pub(crate) first_s: f64,
}

impl<'a> FailureReasons<'a> {
    pub(crate) fn of(result: &'a RunResult) -> Self {
        let mut seen = BTreeMap::<(&str, &str), (u64, f64)>::new();
        for sample in &result.probes {
            if let Some(error) = &sample.error {
                seen.entry((&sample.name, error)).or_insert((0, sample.offset_s)).0 += 1;
            }
        }
        let mut all: Vec<_> = seen.into_iter().collect();
        all.sort_by_key(|(_, (samples, _))| Reverse(*samples));
        let listed = all.iter().take(MAX_REASONS).map(|&((probe, text), (samples, first_s))| FailureReason {
            probe,
            text: shorten(text, REASON_WIDTH),
            samples,
            first_s,
        });
        Self {
            listed: listed.collect(),
            others: all.iter().skip(MAX_REASONS).map(|(_, (samples, _))| samples).sum(),
        }
    }
}
