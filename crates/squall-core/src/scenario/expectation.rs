//! What a probe expects of a number: its `expect.operator` and `expect.value`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer};

use crate::condition::finite_number;
use crate::diagnostic::Invalid;
use crate::secrets::Text;
use crate::words::quote;

#[derive(Clone)]
pub struct Expectation {
    pub(super) operator: Comparison,
    pub(super) limit: Threshold,
}

impl Expectation {
    /// Whether a value meets the expectation. NaN never does, not even for `!=`.
    pub fn holds(&self, value: f64) -> bool {
        value.partial_cmp(&self.limit.value).is_some_and(self.operator.accepts)
    }
}

/// The expectation as text, such as `< 0.05`.
impl fmt::Display for Expectation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.operator.symbol, self.limit.written)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Comparison {
    symbol: &'static str,
    accepts: fn(std::cmp::Ordering) -> bool,
}

impl Comparison {
    const ALL: [Self; 6] = [
        Self { symbol: "<", accepts: |order| order.is_lt() },
        Self { symbol: "<=", accepts: |order| order.is_le() },
        Self { symbol: ">", accepts: |order| order.is_gt() },
        Self { symbol: ">=", accepts: |order| order.is_ge() },
        Self { symbol: "==", accepts: |order| order.is_eq() },
        Self { symbol: "!=", accepts: |order| order.is_ne() },
    ];
}

crate::parsed_from_text!(Comparison, { "enum": Comparison::ALL.map(|each| each.symbol) });

impl FromStr for Comparison {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::ALL.into_iter().find(|each| each.symbol == text.trim()).ok_or_else(|| {
            let help = r#"write "<", "<=", ">", ">=", "==" or "!=", in quotes"#;
            Invalid::new(format!("{} is not an operator", quote(text)), help)
        })
    }
}

#[derive(Clone)]
pub(super) struct Threshold {
    value: f64,
    written: String,
}

crate::schema_of!(Threshold, { "type": ["number", "string"] });

impl<'de> Deserialize<'de> for Threshold {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = Text::deserialize(from)?;
        let value = finite_number(text.expose());
        value.map(|value| Self { value, written: text.written().trim().to_owned() }).ok_or_else(|| {
            let help = "write a plain number in the probe's own unit, such as `0.05`";
            serde::de::Error::custom(Invalid::new(format!("{} is not a number", quote(text.written())), help))
        })
    }
}
