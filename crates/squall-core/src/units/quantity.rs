//! A value of any unit that a ramp can move.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ByteRate, Dur, Percent, Size};
use crate::words::number;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    #[serde(rename = "ms")]
    Milliseconds,
    #[serde(rename = "B")]
    Bytes,
    #[serde(rename = "B/s")]
    BytesPerSecond,
    #[serde(rename = "%")]
    Percent,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quantity {
    pub amount: f64,
    pub unit: Unit,
}

impl Quantity {
    pub fn duration(self) -> Duration {
        Duration::from_nanos((self.amount * 1e6).round() as u64)
    }

    /// The amount as a whole number of bytes, or of bytes a second.
    pub fn bytes(self) -> u64 {
        self.amount.round() as u64
    }
}

impl From<Dur> for Quantity {
    fn from(Dur(time): Dur) -> Self {
        Self { amount: time.as_nanos() as f64 / 1e6, unit: Unit::Milliseconds }
    }
}

impl From<Size> for Quantity {
    fn from(Size(bytes): Size) -> Self {
        Self { amount: bytes as f64, unit: Unit::Bytes }
    }
}

impl From<ByteRate> for Quantity {
    fn from(ByteRate(rate): ByteRate) -> Self {
        Self { amount: rate as f64, unit: Unit::BytesPerSecond }
    }
}

impl From<Percent> for Quantity {
    fn from(Percent(amount): Percent) -> Self {
        Self { amount, unit: Unit::Percent }
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.unit {
            Unit::Milliseconds => Dur(self.duration()).fmt(f),
            Unit::Bytes => Size(self.bytes()).fmt(f),
            Unit::BytesPerSecond => ByteRate(self.bytes()).fmt(f),
            Unit::Percent => write!(f, "{}%", number(self.amount)),
        }
    }
}
