//! A signal, by its name or its number on Linux.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use squall_core::diagnostic::Invalid;
use squall_core::words::quote;

/// The names of the signals from 1 on.
const NAMES: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE",
    "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ",
    "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
];
/// The real-time signals, as the `kill` command numbers them. The C library keeps 32 and 33 for itself.
const REAL_TIME: RangeInclusive<i32> = 34..=64;

#[derive(Clone, Copy)]
pub(crate) struct AnySignal(i32);

squall_core::parsed_from_text!(AnySignal, { "type": ["string", "integer"], "x-value": "signal" });

impl AnySignal {
    pub(crate) fn number(self) -> i32 {
        self.0
    }

    /// Whether a set of signals, as `/proc` shows it, holds this one.
    #[cfg(target_os = "linux")]
    pub(crate) fn is_in(self, mask: u64) -> bool {
        mask & (1 << (self.0 - 1)) != 0
    }

    /// The name without `SIG`. A real-time signal has none.
    pub(crate) fn name(self) -> Option<&'static str> {
        NAMES.get(self.0 as usize - 1).copied()
    }
}

/// What was written for a signal, in capitals and without `SIG`.
pub(crate) fn bare_name(text: &str) -> String {
    let upper = text.trim().to_ascii_uppercase();
    upper.strip_prefix("SIG").unwrap_or(&upper).to_owned()
}

impl FromStr for AnySignal {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let wanted = bare_name(text);
        let offset = |end: &str| match wanted.strip_prefix(end)? {
            "" => Some(0),
            offset => offset.parse::<i8>().ok().map(i32::from),
        };
        let real_time = (offset("RTMIN").map(|offset| REAL_TIME.start() + offset))
            .or_else(|| offset("RTMAX").map(|offset| REAL_TIME.end() + offset))
            .or_else(|| wanted.parse().ok());
        let named = (1..).zip(NAMES).find(|(number, name)| *name == wanted || wanted.parse() == Ok(*number));
        let number =
            named.map(|(number, _)| number).or(real_time.filter(|number| REAL_TIME.contains(number)));
        number.map(Self).ok_or_else(|| {
            Invalid::new(
                format!("{} is not a signal", quote(text)),
                "write a name such as `HUP` or `RTMIN+3`, or a number from 1 to 31 or from 34 to 64",
            )
        })
    }
}

impl fmt::Display for AnySignal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => write!(f, "SIG{name}"),
            None => write!(f, "signal {}", self.0),
        }
    }
}
