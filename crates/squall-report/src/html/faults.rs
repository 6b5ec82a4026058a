//! What the report says of each fault.

use squall_core::fault::{Evidence, Reversal};
use squall_core::result::{FaultResult, RunResult};
use squall_core::words::number;

use crate::wording::{Tone, moment};

const LONGEST_SYMBOL: usize = 3;

pub(super) struct FaultCard<'a> {
    pub(super) fault: &'a FaultResult,
    /// What was asked for, in words.
    pub(super) request: &'a str,
}

impl<'a> FaultCard<'a> {
    pub(super) fn all(result: &'a RunResult) -> Vec<Self> {
        let request = |place: usize| result.observed_vs_injected.get(place).map_or("", |each| &each.injected);
        result
            .fault_log
            .iter()
            .enumerate()
            .map(|(place, fault)| Self { fault, request: request(place) })
            .collect()
    }

    pub(super) fn state(&self) -> &'static str {
        match Tone::of_fault(self.fault) {
            Tone::Good => "landed",
            Tone::Excused => "did not land, as allowed",
            _ if self.fault.effect.is_partial() => "landed only in part",
            Tone::Bad | Tone::Doubtful => "did not land",
        }
    }

    pub(super) fn amount(&self, value: &f64) -> String {
        let suffix = if self.unit_in_words().is_some() { "" } else { &self.fault.effect.unit };
        if value.is_finite() { format!("{}{suffix}", number(*value)) } else { "unknown".to_owned() }
    }

    /// The unit if it is a word such as `requests`. It is shown apart from the amounts, which may be singular.
    pub(super) fn unit_in_words(&self) -> Option<&str> {
        Some(self.fault.effect.unit.as_str())
            .filter(|unit| unit.chars().take_while(char::is_ascii_alphabetic).count() > LONGEST_SYMBOL)
    }

    /// The label of the observed figure. One that Squall was only told must not be called measured.
    pub(super) fn observation(&self) -> &'static str {
        if self.fault.effect.evidence == Evidence::Confirmed { "Reported" } else { "Measured" }
    }

    pub(super) fn evidence(&self) -> &'static str {
        match self.fault.effect.evidence {
            Evidence::Measured => "measured by Squall",
            Evidence::Confirmed => "confirmed by its target or its commands, not measured",
            Evidence::None => "none",
        }
    }

    pub(super) fn when(&self) -> String {
        match (self.fault.in_place_s.or(self.fault.start_s), self.fault.end_s) {
            (None, _) => "never started".to_owned(),
            (Some(start), _) if self.fault.reversal == Reversal::Irreversible => {
                format!("at {}", moment(start))
            }
            (Some(start), Some(end)) => format!("{} to {}", moment(start), moment(end)),
            (Some(start), None) => format!("from {}, with no end on record", moment(start)),
        }
    }

    pub(super) fn rollback_is_sound(&self) -> bool {
        self.fault.rollback == "ok"
    }

    pub(super) fn rollback(&self) -> String {
        let fault = self.fault;
        match fault.rollback.as_str() {
            "ok" if fault.start_s.is_none() => "nothing to undo".to_owned(),
            "ok" if fault.reversal.is_final() => fault.reversal.describe().to_owned(),
            "ok" => "undone".to_owned(),
            "unknown" => "unknown: it was not seen to end".to_owned(),
            failure => format!("failed: {}", failure.strip_prefix("fail: ").unwrap_or(failure)),
        }
    }
}
