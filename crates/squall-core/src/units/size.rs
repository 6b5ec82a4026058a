//! Sizes and byte rates. Both are 1024-based, so `MB` equals `MiB`.

use std::fmt;
use std::str::FromStr;

use super::{plain_number, split_number};
use crate::diagnostic::Invalid;
use crate::words::{number, quote};

const UNITS: [&str; 5] = ["B", "KB", "MB", "GB", "TB"];
const LARGEST: f64 = (1u64 << 60) as f64;
const HELP: &str = "the units are `B`, `KB`, `MB`, `GB` and `TB`, as in `64MB`";

/// A number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl Size {
    pub const fn megabytes(count: u64) -> Self {
        Self(count << 20)
    }

    pub fn as_megabytes(self) -> f64 {
        self.0 as f64 / f64::from(1 << 20)
    }
}

crate::parsed_from_text!(Size, { "type": "string", "x-value": "size" });

impl FromStr for Size {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = |problem: &str| Invalid::new(format!("{} {problem}", quote(text)), HELP);
        let (digits, unit) = split_number(text.trim());
        let amount = plain_number(digits).ok_or_else(|| invalid("is not a size"))?;
        if unit.is_empty() {
            return Err(invalid("has no unit"));
        }
        let power = match unit.to_ascii_uppercase().as_str() {
            "B" => 0,
            "KB" | "KIB" | "KI" => 1,
            "MB" | "MIB" | "MI" => 2,
            "GB" | "GIB" | "GI" => 3,
            "TB" | "TIB" | "TI" => 4,
            _ => return Err(invalid("is not a size")),
        };
        let bytes = amount * 1024f64.powi(power);
        if bytes > LARGEST {
            return Err(invalid("is too large"));
        }
        Ok(Self(bytes as u64))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
        write!(f, "{}{}", number(self.0 as f64 / 1024f64.powi(power as i32)), UNITS[power])
    }
}

/// Bytes per second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteRate(pub u64);

crate::parsed_from_text!(ByteRate, { "type": "string", "x-value": "rate" });

impl FromStr for ByteRate {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let size = text.trim().strip_suffix("/s").and_then(|size| size.parse::<Size>().ok());
        size.filter(|size| size.0 > 0).map(|size| Self(size.0)).ok_or_else(|| {
            Invalid::new(
                format!("{} is not a rate", quote(text)),
                "write a size per second above zero, as in `1MB/s`",
            )
        })
    }
}

impl fmt::Display for ByteRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/s", Size(self.0))
    }
}
