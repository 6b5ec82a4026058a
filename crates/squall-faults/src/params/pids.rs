//! A PID, or a range of them.

use std::fmt;
use std::str::FromStr;

use squall_core::diagnostic::Invalid;
use squall_core::words::quote;

/// An inclusive range of PIDs.
#[derive(Clone, Copy)]
pub(crate) struct Pids {
    first: i32,
    last: i32,
}

squall_core::parsed_from_text!(Pids, { "type": ["integer", "string"], "x-value": "pid" });

impl Pids {
    /// The PID, unless this is a range.
    pub(crate) fn single(&self) -> Option<i32> {
        (self.first == self.last).then_some(self.first)
    }

    pub(crate) fn contains(&self, pid: i32) -> bool {
        (self.first..=self.last).contains(&pid)
    }
}

impl FromStr for Pids {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match [first, last].map(|pid| pid.trim().parse()) {
            [Ok(first @ 1..), Ok(last)] if first <= last => Ok(Self { first, last }),
            _ => Err(Invalid::new(
                format!("{} is not a PID", quote(text)),
                "write a number from 1, or a range such as `4200-4210`",
            )),
        }
    }
}

impl fmt::Display for Pids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.single() {
            Some(pid) => pid.fmt(f),
            None => write!(f, "{}-{}", self.first, self.last),
        }
    }
}
