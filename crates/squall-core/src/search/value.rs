//! `FAULT.PARAM=GENTLE..HARSH`, and the values in between as a scenario would have them.

use std::str::FromStr;

use super::Range;
use crate::units::{ByteRate, Dur, Size, plain_number};
use crate::words::{number, quote};
use crate::{Error, failed};

const KB: f64 = 1024.0;

/// The unit of a range's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    Milliseconds,
    /// Kilobytes, or kilobytes a second.
    Kilobytes {
        is_rate: bool,
    },
    Percent,
    Number,
}

/// The parsed value of `--vary`: a parameter and the range in which to search it.
#[derive(Clone, Debug)]
pub struct Vary {
    /// The parameter to vary, as the `FAULT.PARAM` that `--set` takes.
    pub parameter: String,
    pub range: Range,
    pub scale: Scale,
}

fn read(text: &str) -> Result<(f64, Scale), Error> {
    let text = text.trim();
    let percent = || Some((plain_number(text.strip_suffix('%')?.trim_end())?, Scale::Percent));
    let time = || Some((text.parse::<Dur>().ok()?.0.as_nanos() as f64 / 1e6, Scale::Milliseconds));
    let size = || Some((text.parse::<Size>().ok()?.0 as f64 / KB, Scale::Kilobytes { is_rate: false }));
    let rate = || Some((text.parse::<ByteRate>().ok()?.0 as f64 / KB, Scale::Kilobytes { is_rate: true }));
    let value = plain_number(text)
        .map(|number| (number, Scale::Number))
        .or_else(percent)
        .or_else(time)
        .or_else(size)
        .or_else(rate);
    value
        .ok_or_else(|| failed!("{} is not a number, a duration, a size, a rate or a percentage", quote(text)))
}

/// Whether a value can be read in the `wanted` scale. Zero needs no unit, and a percentage needs no `%`.
fn is_also((value, scale): (f64, Scale), wanted: Scale) -> bool {
    scale == wanted || (scale == Scale::Number && (value == 0.0 || wanted == Scale::Percent))
}

impl FromStr for Vary {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parts = text.split_once('=').filter(|(parameter, _)| parameter.contains('.'));
        let (parameter, (gentle, harsh)) = parts
            .and_then(|(parameter, range)| Some((parameter, range.split_once("..")?)))
            .ok_or(Error::failed("write FAULT.PARAM=GENTLE..HARSH, as in slow.delay=10ms..5s"))?;
        let gentle = read(gentle)?;
        let harsh = read(harsh)?;
        let scale =
            [gentle.1, harsh.1].into_iter().find(|scale| is_also(gentle, *scale) && is_also(harsh, *scale));
        let scale = scale.ok_or(Error::failed("the two ends need units of one kind, as in 10ms..5s"))?;
        let gentle = gentle.0;
        let harsh = harsh.0;
        if gentle == harsh {
            return Err(Error::failed("the two ends are the same"));
        }
        let is_whole = gentle.fract() == 0.0 && harsh.fract() == 0.0;
        let step = match scale {
            Scale::Milliseconds if is_whole && gentle.max(harsh) >= 100.0 => 1.0,
            Scale::Number if is_whole => 1.0,
            Scale::Kilobytes { .. } => 1.0 / KB,
            _ => 0.01,
        };
        Ok(Self { parameter: parameter.trim().to_owned(), range: Range { gentle, harsh, step }, scale })
    }
}

impl Vary {
    /// Parses a value, and checks that it lies in the range.
    pub fn value(&self, text: &str) -> Result<f64, Error> {
        let given = read(text)?;
        let Range { gentle, harsh, .. } = self.range;
        let range = || format!("{}..{}", self.scale.write(gentle), self.scale.write(harsh));
        if !is_also(given, self.scale) {
            return Err(failed!("{} needs a unit like those of {}", quote(text), range()));
        }
        let is_inside = (gentle.min(harsh)..=gentle.max(harsh)).contains(&given.0);
        is_inside.then_some(given.0).ok_or_else(|| failed!("{} is outside {}", quote(text), range()))
    }
}

impl Scale {
    /// The unit in words, or `None` for a plain number.
    pub fn unit(self) -> Option<&'static str> {
        match self {
            Self::Milliseconds => Some("time"),
            Self::Kilobytes { is_rate: false } => Some("bytes"),
            Self::Kilobytes { is_rate: true } => Some("bytes a second"),
            Self::Percent => Some("percent"),
            Self::Number => None,
        }
    }

    /// The number that [`Self::write`] made this text from.
    pub fn amount_of(text: &str) -> Option<f64> {
        read(text).ok().map(|(amount, _)| amount)
    }

    /// Formats a value with its unit, so that it parses back to the same value.
    pub fn write(self, value: f64) -> String {
        let is_short = |value: f64| number(value).parse() == Ok(value);
        match self {
            Self::Milliseconds if value >= 1e3 && is_short(value / 1e3) => format!("{}s", value / 1e3),
            Self::Milliseconds => format!("{value}ms"),
            Self::Percent => format!("{value}%"),
            Self::Number => value.to_string(),
            Self::Kilobytes { is_rate } => {
                let larger = [(value / KB / KB, "GB"), (value / KB, "MB"), (value, "KB")];
                let unit = larger.into_iter().find(|(amount, _)| *amount >= 1.0 && is_short(*amount));
                let (amount, unit) = unit.unwrap_or(((value * KB).round(), "B"));
                format!("{amount}{unit}{}", if is_rate { "/s" } else { "" })
            }
        }
    }
}
