//! gRPC's status codes.

use std::fmt;
use std::str::FromStr;

use crate::diagnostic::Invalid;
use crate::words::{quote, suggest};

const NAMES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// A gRPC status code, written as a number or as a name such as `NOT_FOUND`, `not-found` or `NotFound`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(u8);

impl Code {
    pub const OK: Self = Self(0);
    pub const UNAVAILABLE: Self = Self(14);

    pub fn number(self) -> u8 {
        self.0
    }
}

crate::parsed_from_text!(Code, { "type": ["integer", "string"], "minimum": 0, "maximum": 16, "x-value": "code" });

impl FromStr for Code {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let upper = text.trim().to_ascii_uppercase();
        let letters = |name: &str| name.replace(['_', '-'], "").replace("CANCELED", "CANCELLED");
        let number = upper.parse::<usize>().ok();
        let place = number.or_else(|| NAMES.iter().position(|name| letters(name) == letters(&upper)));
        place.filter(|place| *place < NAMES.len()).map(|place| Self(place as u8)).ok_or_else(|| {
            let help = match number {
                Some(_) => "write a number up to 16, or a name such as `UNAVAILABLE`".to_owned(),
                None => suggest(&upper, NAMES),
            };
            Invalid::new(format!("{} is not a gRPC status", quote(text)), help)
        })
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES[usize::from(self.0)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_is_a_number_or_a_name_in_any_languages_spelling() {
        for (text, number) in
            [("14", 14), ("NOT_FOUND", 5), ("not-found", 5), ("DataLoss", 15), ("Canceled", 1)]
        {
            assert_eq!(text.parse::<Code>().ok().map(Code::number), Some(number), "{text}");
        }
        for text in ["17", "-1", "", "UNAVAILBLE"] {
            assert!(text.parse::<Code>().is_err(), "{text}");
        }
    }
}
