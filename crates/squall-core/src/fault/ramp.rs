//! A fault's main parameter, moving in a straight line from one value to another.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::{Quantity, nanos};

/// The parameter of a fault that `ramp` would change, with its given or default value.
#[derive(Clone, Copy, Debug)]
pub struct MainParameter {
    pub key: &'static str,
    pub value: Quantity,
}

impl MainParameter {
    pub fn new(key: &'static str, value: impl Into<Quantity>) -> Self {
        Self { key, value: value.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ramp {
    pub parameter: String,
    pub from: Quantity,
    pub to: Quantity,
    #[serde(rename = "over_ns", with = "nanos")]
    pub over: Duration,
}

impl Ramp {
    /// How often the engine updates a ramped parameter.
    pub const STEP: Duration = Duration::from_millis(100);

    /// When the ramp reaches its final value. This is one step early, since otherwise a ramp as long as its fault would
    /// never reach it.
    pub fn arrival(&self) -> Duration {
        self.over.saturating_sub(Self::STEP).max(self.over / 2)
    }

    /// The parameter's value at `elapsed` after the fault was in place.
    pub fn at(&self, elapsed: Duration) -> Quantity {
        if elapsed >= self.arrival() {
            return self.to;
        }
        let moved = (self.to.amount - self.from.amount) * elapsed.div_duration_f64(self.arrival());
        Quantity { amount: self.from.amount + moved, ..self.to }
    }

    /// The larger of the ramp's two end values.
    pub fn peak(&self) -> Quantity {
        if self.from.amount > self.to.amount { self.from } else { self.to }
    }
}
