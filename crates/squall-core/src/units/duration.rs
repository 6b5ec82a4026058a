//! Durations in Go's syntax: `300ms`, `1m30s`, `.5s`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::{plain_number, split_number};
use crate::diagnostic::Invalid;
use crate::words::{number, quote};

/// The longest duration accepted. It is enough for any experiment, and adding it to a clock cannot overflow.
const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);
const UNITS: &str = "the units are `ns`, `us`, `ms`, `s`, `m` and `h`, as in `300ms` or `1m30s`";

/// A duration as it is written in a scenario or a flag, such as `300ms`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dur(pub Duration);

crate::parsed_from_text!(Dur, {
    "type": ["string", "integer"],
    "maximum": 0,
    "pattern": r"^(0|\+?(([0-9]+\.?[0-9]*|\.[0-9]+) *(ns|us|µs|ms|s|m|h) *)+)$|\$\{env:",
    "x-value": "duration"
});

impl FromStr for Dur {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let not_a_duration = || Invalid::new(format!("{} is not a duration", quote(text)), UNITS);
        let mut rest = text.trim();
        if rest.starts_with('-') {
            return Err(Invalid::new(format!("{} is negative", quote(text)), "a duration is zero or more"));
        }
        rest = rest.strip_prefix('+').unwrap_or(rest);
        match plain_number(rest) {
            Some(0.0) => return Ok(Self::default()),
            Some(_) => return Err(Invalid::new(format!("{} has no unit", quote(text)), UNITS)),
            None if rest.is_empty() => return Err(not_a_duration()),
            None => {}
        }
        let mut nanoseconds = 0.0;
        while !rest.is_empty() {
            let (digits, after) = split_number(rest);
            let (unit, after) =
                after.split_at(after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len()));
            let amount = plain_number(digits).ok_or_else(not_a_duration)?;
            nanoseconds += amount * nanoseconds_in(unit).ok_or_else(not_a_duration)?;
            rest = after.trim_start();
        }
        if nanoseconds > LONGEST.as_nanos() as f64 {
            return Err(Invalid::new(format!("{} is too long", quote(text)), "the limit is one year"));
        }
        Ok(Self(Duration::from_nanos(nanoseconds.round() as u64)))
    }
}

fn nanoseconds_in(unit: &str) -> Option<f64> {
    Some(match unit {
        "ns" => 1.0,
        "us" | "µs" | "μs" => 1e3,
        "ms" => 1e6,
        "s" => 1e9,
        "m" => 60e9,
        "h" => 3600e9,
        _ => return None,
    })
}

impl fmt::Display for Dur {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format_duration(self.0))
    }
}

/// Writes a duration for people, to two decimals, in a form that parses again.
pub fn format_duration(duration: Duration) -> String {
    let seconds = duration.as_secs_f64();
    match duration.as_micros() {
        _ if duration.is_zero() => "0s".to_owned(),
        0 => format!("{}ns", duration.as_nanos()),
        1..1_000 => format!("{}us", number(seconds * 1e6)),
        1_000..1_000_000 => format!("{}ms", number(seconds * 1e3)),
        1_000_000..60_000_000 => format!("{}s", number(seconds)),
        _ => [
            ((seconds / 3600.0).floor(), "h"),
            ((seconds % 3600.0 / 60.0).floor(), "m"),
            (seconds % 60.0, "s"),
        ]
        .iter()
        .filter(|(amount, _)| *amount >= 0.005)
        .map(|(amount, unit)| format!("{}{unit}", number(*amount)))
        .collect(),
    }
}

/// Stores a `Duration` as whole nanoseconds: `#[serde(with = "nanos")]`.
pub mod nanos {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(duration: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u64(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        u64::deserialize(from).map(Duration::from_nanos)
    }
}
