//! Percentages from 0 to 100, with or without the sign.

use std::fmt;
use std::str::FromStr;

use super::plain_number;
use crate::diagnostic::Invalid;
use crate::words::quote;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Percent(pub f64);

impl Percent {
    pub const ALL: Self = Self(100.0);
}

crate::parsed_from_text!(Percent, {
    "type": ["number", "string"], "minimum": 0, "maximum": 100, "x-value": "percent"
});

impl FromStr for Percent {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let digits = text.trim();
        let digits = digits.strip_suffix('%').unwrap_or(digits).trim_end();
        plain_number(digits).filter(|percent| *percent <= 100.0).map(Self).ok_or_else(|| {
            Invalid::new(
                format!("{} is not a percentage", quote(text)),
                "write a number from 0 to 100, as in `5%`",
            )
        })
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.0)
    }
}
