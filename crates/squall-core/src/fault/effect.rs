//! What a fault was seen to do.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::optional_nanos;

/// What a fault was asked to do and was seen to do. It has `landed` if it demonstrably took effect.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Effect {
    pub landed: bool,
    /// Whether the system refused the fault, as a disruption budget does. `allowNoEffect` does not excuse that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub blocked: bool,
    pub evidence: Evidence,
    pub requested: f64,
    /// The amount that was observed, in `unit`. It is never copied from `requested`.
    pub measured: f64,
    pub unit: String,
    /// How the fault slows single requests, if it is measured that way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slowdown: Option<Slowdown>,
    /// How many requests or connections it touched, or pods it removed, for kinds that count them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub touched: Option<u64>,
    /// The callers that disconnected while the fault made them wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gave_up: Option<GaveUp>,
    /// The time from injection until the targeted workload was seen Ready again.
    #[serde(
        rename = "readyAfter_ns",
        default,
        skip_serializing_if = "Option::is_none",
        with = "optional_nanos"
    )]
    pub ready_after: Option<Duration>,
    /// When a fault with no undo acted, in seconds from its start, unless that was once and at once. A probe's recovery
    /// counts from each of these moments.
    #[serde(rename = "acts_s", default, skip_serializing_if = "Vec::is_empty")]
    pub acts: Vec<f64>,
    /// Describes a target that did not recover in time. If it is set, the run is violated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unrecovered: Option<String>,
    /// Harm that the mechanism did beyond what was asked, in words to follow "it also". A violation that it could explain
    /// makes the run inconclusive, since the service may not be to blame.
    #[serde(rename = "sideEffect", default, skip_serializing_if = "Option::is_none")]
    pub side_effect: Option<String>,
    /// The permanent changes that rollback cannot undo, each described in a sentence.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lasting: Vec<String>,
    /// The first calls that it touched. The judge reads them, and leaves them out of the result.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<TouchedCall>,
    /// The effect in words, such as `delayed 41 of 41 requests by 300.2ms on average`.
    pub detail: String,
}

/// What a fault did to one call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TouchedCall {
    /// The time from the start of the fault until it chose the call.
    #[serde(rename = "after_ns", with = "crate::units::nanos")]
    pub after: Duration,
    /// Such as `dropped the answer to`.
    pub did: String,
    /// A route or the shape of a statement, such as `POST /charges` or `COMMIT`. It holds no values.
    pub call: String,
}

/// A way to slow a request that a proxy keeps up until the request is over, even if the fault ends first.
///
/// A throttle on a TCP connection is not one, since it lets the rest through when it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Slowdown {
    /// A wait is added, and the effect's amounts are milliseconds.
    Delay,
    /// A body is sent at a limited rate.
    BodyRate,
}

/// The callers that disconnected while a fault made them wait.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GaveUp {
    pub callers: u64,
    /// How long they had waited, on average.
    #[serde(rename = "after_ns", with = "crate::units::nanos")]
    pub after: Duration,
}

impl Effect {
    /// The effect of a fault that never got to act.
    pub fn none(why: impl Into<String>) -> Self {
        Self { detail: why.into(), ..Self::default() }
    }

    /// The figures of one fault on several targets: amounts are means, and counts are sums. The caller decides
    /// whether the fault has landed, and words the detail.
    pub fn mean_of(effects: &[Self]) -> Self {
        let mean = |of: fn(&Self) -> f64| effects.iter().map(of).sum::<f64>() / effects.len().max(1) as f64;
        let is_shown = |evidence: &Evidence| effects.iter().any(|effect| effect.evidence == *evidence);
        Self {
            blocked: effects.iter().any(|effect| effect.blocked),
            evidence: [Evidence::Measured, Evidence::Confirmed]
                .into_iter()
                .find(is_shown)
                .unwrap_or_default(),
            requested: mean(|effect| effect.requested),
            measured: mean(|effect| effect.measured),
            unit: effects.first().map(|effect| effect.unit.clone()).unwrap_or_default(),
            touched: effects.iter().filter_map(|effect| effect.touched).reduce(u64::saturating_add),
            slowdown: effects.first().and_then(|effect| effect.slowdown),
            unrecovered: effects.iter().find_map(|effect| effect.unrecovered.clone()),
            side_effect: effects.iter().find_map(|effect| effect.side_effect.clone()),
            lasting: effects.iter().flat_map(|effect| effect.lasting.clone()).collect(),
            ..Self::default()
        }
    }

    /// Marks the effect as not landed if the fault's target went away. Otherwise a run could pass although the fault
    /// was absent for most of it.
    pub fn unless_lost(self, loss: Option<&str>) -> Self {
        match loss {
            Some(loss) => Self { landed: false, detail: format!("{}; then {loss}", self.detail), ..self },
            None => self,
        }
    }

    /// Whether the system allowed part of the fault and refused the rest.
    pub fn is_partial(&self) -> bool {
        self.blocked && 0.0 < self.measured && self.measured < self.requested
    }

    /// The wait that the fault was asked to add, if it is measured as one.
    pub fn requested_delay(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.requested / 1e3)
            .ok()
            .filter(|_| self.slowdown == Some(Slowdown::Delay))
    }

    /// The effect of a fault that adds latency, with both amounts in milliseconds.
    pub fn delay(landed: bool, requested: f64, measured: f64, detail: String) -> Self {
        Self { slowdown: Some(Slowdown::Delay), ..Self::measured(landed, requested, measured, "ms", detail) }
    }

    /// An effect that was measured. `landed` is the kind's own rule applied to the measurement.
    pub fn measured(landed: bool, requested: f64, measured: f64, unit: &str, detail: String) -> Self {
        let evidence = if landed || measured > 0.0 { Evidence::Measured } else { Evidence::None };
        Self { landed, evidence, requested, measured, unit: unit.to_owned(), detail, ..Self::default() }
    }
}

/// How Squall knows that a fault took effect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Evidence {
    Measured,
    /// The target or a command reported success, but nothing was measured.
    Confirmed,
    #[default]
    None,
}
