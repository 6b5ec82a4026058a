//! A comparison of one metric with a limit: the heart of a hypothesis and of an abort rule.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::diagnostic::Invalid;
use crate::percentile::nearest_rank;
use crate::units::{Dur, Percent, plain_number};
use crate::words::{quote, suggest};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    ErrorRate,
    Availability,
    P50,
    P95,
    P99,
    Rps,
    Recovery,
    /// The number that a `cmd` probe prints.
    Value,
    /// The number of acknowledged writes that a read-back did not find.
    Lost,
    /// The number of writes that a read-back found more than once.
    Duplicated,
    /// The factor by which a fault multiplied the calls to its dependency.
    Amplification,
    /// The number of writes that were carried out again after a fault withheld their answers.
    DoubleWrites,
}

impl Metric {
    const ALL: [Self; 12] = [
        Self::ErrorRate,
        Self::Availability,
        Self::P50,
        Self::P95,
        Self::P99,
        Self::Rps,
        Self::Recovery,
        Self::Value,
        Self::Lost,
        Self::Duplicated,
        Self::Amplification,
        Self::DoubleWrites,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::ErrorRate => "error_rate",
            Self::Availability => "availability",
            Self::P50 => "p50",
            Self::P95 => "p95",
            Self::P99 => "p99",
            Self::Rps => "rps",
            Self::Recovery => "recovery",
            Self::Value => "value",
            Self::Lost => "lost",
            Self::Duplicated => "duplicated",
            Self::Amplification => "amplification",
            Self::DoubleWrites => "double_writes",
        }
    }

    /// The unit in which the metric's values and limits are kept.
    pub fn unit(self) -> &'static str {
        match self {
            Self::ErrorRate | Self::Availability => "%",
            Self::P50 | Self::P95 | Self::P99 => "ms",
            Self::Rps
            | Self::Value
            | Self::Lost
            | Self::Duplicated
            | Self::Amplification
            | Self::DoubleWrites => "",
            Self::Recovery => "s",
        }
    }

    pub fn format(self, value: f64) -> String {
        match self {
            // Its scale is unknown, so rounding could hide all of it.
            Self::Value => value.to_string(),
            Self::Lost | Self::Duplicated | Self::DoubleWrites => format!("{value:.0}"),
            _ => format!("{value:.2}{}", self.unit()),
        }
    }

    pub fn percentile(self) -> Option<u64> {
        match self {
            Self::P50 => Some(50),
            Self::P95 => Some(95),
            Self::P99 => Some(99),
            _ => None,
        }
    }

    pub fn is_latency(self) -> bool {
        self.percentile().is_some()
    }

    /// Whether the metric comes from a read-back after the run, and not from the samples of a phase.
    pub fn counts_writes(self) -> bool {
        matches!(self, Self::Lost | Self::Duplicated)
    }

    /// Whether the metric comes from the calls that the faults' proxies saw, and not from any probe or the load.
    pub fn counts_calls(self) -> bool {
        matches!(self, Self::Amplification | Self::DoubleWrites)
    }

    /// Whether the metric says how the samples of a probe, or the requests of the load, fared.
    pub fn is_of_samples(self) -> bool {
        !self.counts_writes() && !self.counts_calls()
    }

    /// Whether the metric measures how fast the answers come, and not whether they are right.
    pub fn is_speed(self) -> bool {
        self.is_latency() || self == Self::Rps
    }

    /// A percentile's nearest rank, counting from 1.
    pub(crate) fn rank_among(self, samples: u64) -> Option<u64> {
        self.percentile().map(|percentile| nearest_rank(samples, percentile))
    }
}

crate::parsed_from_text!(Metric, { "enum": Metric::ALL.map(Metric::name) });

impl FromStr for Metric {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::ALL.into_iter().find(|metric| metric.name().eq_ignore_ascii_case(text.trim())).ok_or_else(
            || {
                Invalid::new(
                    format!("there is no metric {}", quote(text)),
                    suggest(text, Self::ALL.map(Self::name)),
                )
            },
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Operator {
    #[serde(rename = "<")]
    Below,
    #[serde(rename = "<=")]
    AtMost,
    #[serde(rename = ">")]
    Above,
    #[serde(rename = ">=")]
    AtLeast,
}

impl Operator {
    const ALL: [Self; 4] = [Self::Below, Self::AtMost, Self::Above, Self::AtLeast];

    pub fn symbol(self) -> &'static str {
        match self {
            Self::Below => "<",
            Self::AtMost => "<=",
            Self::Above => ">",
            Self::AtLeast => ">=",
        }
    }

    pub fn holds(self, value: f64, limit: f64) -> bool {
        match self {
            Self::Below => value < limit,
            Self::AtMost => value <= limit,
            Self::Above => value > limit,
            Self::AtLeast => value >= limit,
        }
    }

    pub fn is_upper_limit(self) -> bool {
        matches!(self, Self::Below | Self::AtMost)
    }
}

crate::parsed_from_text!(Operator, { "enum": Operator::ALL.map(Operator::symbol) });

impl FromStr for Operator {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::ALL.into_iter().find(|operator| operator.symbol() == text.trim()).ok_or_else(|| {
            let help = r#"write "<", "<=", ">" or ">="; as a YAML value the last two need their quotes"#;
            Invalid::new(format!("{} is not an operator", quote(text)), help)
        })
    }
}

/// A limit, in the metric's unit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Limit {
    Absolute(f64),
    /// The baseline's value plus this much.
    Plus(f64),
    /// The baseline's value times this.
    Times(f64),
}

/// Whether a time may be written without a unit, in which case the metric's unit applies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BareTimes {
    Allowed,
    Refused,
}

impl Limit {
    pub fn parse(metric: Metric, text: &str, bare: BareTimes) -> Result<Self, Invalid> {
        let trimmed = text.trim();
        let limit = if let Some(factor) = trimmed.strip_suffix('x').and_then(|x| plain_number(x.trim_end())) {
            Self::Times(factor)
        } else if let Some(margin) = trimmed.strip_prefix('+') {
            Self::Plus(amount(metric, margin.trim_start(), BareTimes::Refused)?)
        } else {
            return amount(metric, trimmed, bare).map(Self::Absolute);
        };
        if let (Metric::Amplification, Self::Times(factor)) = (metric, limit) {
            return Ok(Self::Absolute(factor));
        }
        if !metric.is_speed() {
            return Err(Invalid::new(
                format!("`{}` cannot have the relative limit {}", metric.name(), quote(text)),
                "limits relative to the baseline are for `p50`, `p95`, `p99` and `rps`",
            ));
        }
        Ok(limit)
    }

    pub fn is_relative(self) -> bool {
        !matches!(self, Self::Absolute(_))
    }

    /// The number to compare with. A relative limit has none without a baseline.
    pub fn threshold(self, baseline: Option<f64>) -> Option<f64> {
        match self {
            Self::Absolute(limit) => Some(limit),
            Self::Plus(margin) => baseline.map(|baseline| baseline + margin),
            Self::Times(factor) => baseline.map(|baseline| baseline * factor),
        }
    }
}

/// Whether a bare number could be meant as a fraction. Read as a percentage, `availability > 0.99` would hold with
/// nearly every request failing.
fn may_be_a_fraction(text: &str) -> bool {
    plain_number(text).is_some_and(|number| number > 0.0 && number <= 1.0)
}

/// A number of any sign and size, but neither `inf` nor `NaN`.
pub(crate) fn finite_number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

fn amount(metric: Metric, text: &str, bare: BareTimes) -> Result<f64, Invalid> {
    let time = |nanoseconds_per_unit: f64| match plain_number(text) {
        Some(number) if bare == BareTimes::Allowed => Ok(number),
        _ => text.parse::<Dur>().map(|time| time.0.as_nanos() as f64 / nanoseconds_per_unit),
    };
    match metric {
        Metric::Availability if may_be_a_fraction(text) => Err(Invalid::new(
            format!("{} could be a fraction or a percentage", quote(text)),
            "write it with `%`, as in `99%`",
        )),
        Metric::ErrorRate | Metric::Availability => text.parse::<Percent>().map(|percent| percent.0),
        Metric::P50 | Metric::P95 | Metric::P99 => time(1e6),
        Metric::Recovery => time(1e9),
        Metric::Value => finite_number(text).ok_or_else(|| {
            Invalid::new(
                format!("{} is not a number", quote(text)),
                "write it in the probe's own unit, as in `100`",
            )
        }),
        Metric::Lost | Metric::Duplicated | Metric::DoubleWrites => {
            text.parse::<u32>().map(f64::from).map_err(|_| {
                let help = format!("write a whole number, as in `{} < 1`", metric.name());
                Invalid::new(format!("{} is not a number of writes", quote(text)), help)
            })
        }
        Metric::Amplification => plain_number(text).ok_or_else(|| {
            Invalid::new(
                format!("{} is not a number", quote(text)),
                "write a factor, as in `amplification < 3`",
            )
        }),
        Metric::Rps => plain_number(text).ok_or_else(|| {
            Invalid::new(
                format!("{} is not a number", quote(text)),
                "`rps` is samples per second, as in `20`",
            )
        }),
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The index of the probe that the condition names, if it names one.
    pub probe: Option<usize>,
    /// Whether the condition applies to the load instead of to probes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub load: bool,
    pub metric: Metric,
    pub operator: Operator,
    pub limit: Limit,
    /// The limit as it was written.
    pub limit_text: String,
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.metric.name(), self.operator.symbol(), self.limit_text)
    }
}

/// The pieces of `[PROBE.]METRIC OPERATOR VALUE`, not yet checked.
#[derive(Debug, PartialEq, Eq)]
pub struct ShortForm<'a> {
    pub probe: Option<&'a str>,
    pub metric: &'a str,
    pub operator: &'a str,
    pub value: &'a str,
}

impl<'a> ShortForm<'a> {
    pub fn split(text: &'a str) -> Result<Self, Invalid> {
        // The last operator is the real one: a probe's name may contain anything.
        let is_operator = |c: char| "<>=!".contains(c);
        let end = text.rfind(is_operator).map(|last| last + 1).ok_or_else(|| {
            let help = "write `[PROBE.]METRIC OPERATOR VALUE`, as in `error_rate < 5%`";
            Invalid::new(format!("{} compares nothing", quote(text)), help)
        })?;
        let subject = text[..end].trim_end_matches(is_operator);
        let operator = &text[subject.len()..end];
        let (probe, metric) = match subject.trim().rsplit_once('.') {
            Some((probe, metric)) if !metric.starts_with(|c: char| c.is_ascii_digit()) => {
                (Some(probe), metric)
            }
            _ => (None, subject.trim()),
        };
        Ok(Self { probe, metric, operator, value: text[end..].trim() })
    }
}
