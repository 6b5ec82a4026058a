//! How much memory or disk to take: a size, whatever brings total use up to a percentage, or all but a reserve.

use serde::{Deserialize, Serialize};
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::MainParameter;
use squall_core::units::{Percent, Size};
use squall_core::words::number;

/// A fault has landed once it holds this share of what it asked for.
const ENOUGH: f64 = 0.9;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Amount {
    Bytes(u64),
    UpTo(f64),
    /// Everything except this many bytes.
    Reserve(u64),
}

/// How full a memory or a filesystem is, in bytes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Level {
    pub(crate) used: u64,
    pub(crate) total: u64,
}

impl Level {
    pub(crate) fn percent(self) -> f64 {
        100.0 * self.used as f64 / self.total.max(1) as f64
    }

    pub(crate) fn free(self) -> u64 {
        self.total.saturating_sub(self.used)
    }

    /// The bytes that can be added before use reaches `percent`.
    pub(crate) fn below(self, percent: f64) -> u64 {
        ((self.total as f64 * percent / 100.0) as u64).saturating_sub(self.used)
    }
}

impl Amount {
    pub(crate) fn of(
        size: Option<Size>,
        up_to: Option<Percent>,
        reserve: Option<Size>,
        default: Size,
    ) -> Self {
        match (up_to, reserve) {
            (Some(percent), _) => Self::UpTo(percent.0),
            (None, Some(reserve)) => Self::Reserve(reserve.0),
            (None, None) => Self::Bytes(size.unwrap_or(default).0),
        }
    }

    pub(crate) fn check(
        size: Option<Size>,
        up_to: Option<Percent>,
        reserve: Option<Size>,
        largest: Size,
    ) -> Vec<Problem> {
        let problem = match (size, up_to) {
            (Some(_), Some(_)) => {
                Problem::new("upTo", "`size` and `upTo` both say how much to take", "keep one of them")
            }
            _ if reserve.is_some() && (size.is_some() || up_to.is_some()) => {
                let other = if size.is_some() { "size" } else { "upTo" };
                Problem::new(
                    "reserve",
                    format!("`{other}` and `reserve` both say how much to take"),
                    "keep one of them",
                )
            }
            (Some(size), _) if size.0 == 0 || size > largest => Problem::new(
                "size",
                format!("a size of {size} is out of range"),
                format!("write a size from 1B to {largest}"),
            ),
            (_, Some(Percent(0.0))) => {
                Problem::new("upTo", "`upTo: 0` would take nothing", "write a percentage above 0")
            }
            _ => return Vec::new(),
        };
        vec![problem]
    }

    pub(crate) fn main_parameter(self) -> Option<MainParameter> {
        match self {
            Self::Bytes(bytes) => Some(MainParameter::new("size", Size(bytes))),
            Self::UpTo(percent) => Some(MainParameter::new("upTo", Percent(percent))),
            Self::Reserve(_) => None,
        }
    }

    /// The amount with its number replaced by a value of its ramp.
    pub(crate) fn at(self, value: f64) -> Self {
        match self {
            Self::Bytes(_) => Self::Bytes(value as u64),
            Self::UpTo(_) => Self::UpTo(value),
            Self::Reserve(_) => self,
        }
    }

    /// A figure that grows with the fault. What a reserve takes is not known in advance, so its figure is 100 if nothing is
    /// left free, as for `upTo`, and falls from there: it is 50 for 1GB.
    pub(crate) fn intensity(self) -> f64 {
        match self {
            Self::Bytes(bytes) => bytes as f64,
            Self::Reserve(bytes) => 100.0 / (1.0 + bytes as f64 / f64::from(1 << 30)),
            Self::UpTo(percent) => percent,
        }
    }

    /// The bytes to take from `what`. It is an error if there are none.
    pub(crate) fn bytes(self, level: Level, what: &str) -> Result<u64, Error> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            Self::UpTo(percent) => Some(level.below(percent)).filter(|bytes| *bytes > 0).ok_or_else(|| {
                let now = number(level.percent());
                Error::no_match(format!(
                    "{what} is already {now}% full, so `upTo: {percent}` would take nothing; raise it"
                ))
            }),
            Self::Reserve(reserve) if level.free() > reserve => Ok(level.free() - reserve),
            Self::Reserve(reserve) => Err(Error::no_match(format!(
                "{what} has only {} free, so a `reserve` of {} would take nothing; lower it",
                Size(level.free()),
                Size(reserve)
            ))),
        }
    }
}

pub(crate) fn is_enough(held: u64, wanted: u64) -> bool {
    held as f64 >= ENOUGH * wanted as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_smaller_reserve_is_a_more_intense_fault() {
        assert_eq!(
            [3 << 30, 1 << 30, 0].map(|bytes| Amount::Reserve(bytes).intensity()),
            [25.0, 50.0, 100.0]
        );
    }

    #[test]
    fn up_to_takes_only_what_is_missing_and_matches_nothing_once_it_is_reached() {
        let level = Level { used: 600, total: 1000 };
        assert_eq!(Amount::UpTo(80.0).bytes(level, "the disk"), Ok(200));
        assert_eq!(Amount::Bytes(5000).bytes(level, "the disk"), Ok(5000));
        assert_eq!(
            Amount::UpTo(60.0).bytes(level, "the disk").unwrap_err().kind,
            squall_core::ErrorKind::NoMatch
        );
    }
}
