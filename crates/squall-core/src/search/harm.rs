//! What can be wrong with a service, and the ids by which a scenario accepts findings.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::diagnostic::Invalid;
use crate::words::quote;

/// The classes of findings, the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Class {
    Data,
    Crash,
    NoTimeout,
    RetryStorm,
    NoRetry,
    Outage,
}

/// A class, with the ways of harming data kept apart. The worst come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    Lost,
    Doubled,
    /// A closing probe failed, and nothing shows what happened to the data.
    Spoilt,
    /// A service died, or the failure outlived its fault.
    Crash,
    NoTimeout,
    RetryStorm,
    NoRetry,
    Outage,
}

impl Class {
    pub fn title(self) -> &'static str {
        match self {
            Self::Data => "Data lost or doubled",
            Self::Crash => "Crash, or no recovery",
            Self::NoTimeout => "No timeout",
            Self::RetryStorm => "Retry storm",
            Self::NoRetry => "No retry",
            Self::Outage => "Outage",
        }
    }
}

impl Harm {
    const ALL: [Self; 8] = [
        Self::Lost,
        Self::Doubled,
        Self::Spoilt,
        Self::Crash,
        Self::NoTimeout,
        Self::RetryStorm,
        Self::NoRetry,
        Self::Outage,
    ];

    pub fn class(self) -> Class {
        match self {
            Self::Lost | Self::Doubled | Self::Spoilt => Class::Data,
            Self::Crash => Class::Crash,
            Self::NoTimeout => Class::NoTimeout,
            Self::RetryStorm => Class::RetryStorm,
            Self::NoRetry => Class::NoRetry,
            Self::Outage => Class::Outage,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Lost => "data-lost",
            Self::Doubled => "data-doubled",
            Self::Spoilt => "data-check",
            Self::Crash => "crash",
            Self::NoTimeout => "no-timeout",
            Self::RetryStorm => "retry-storm",
            Self::NoRetry => "no-retry",
            Self::Outage => "outage",
        }
    }
}

/// Names a finding from one search to the next, as in `outage/cache+database` or `data-doubled/payments/POST /charge`.
#[derive(Clone, Debug)]
pub struct FindingId {
    pub harm: Harm,
    /// The proxies, or the file's own faults, in alphabetical order and joined by `+`.
    places: String,
    /// The write that was doubled, if the wire showed which.
    pub call: Option<String>,
}

impl FindingId {
    pub fn new<'a>(harm: Harm, places: impl IntoIterator<Item = &'a str>, call: Option<String>) -> Self {
        let mut places: Vec<&str> =
            places.into_iter().flat_map(|place| place.split('+')).map(str::trim).collect();
        places.sort_unstable();
        Self { harm, places: places.join("+"), call }
    }
}

/// Ids are compared as they are written, since the name of a proxy may itself hold a slash.
impl PartialEq for FindingId {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl fmt::Display for FindingId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.harm.name(), self.places)?;
        self.call.iter().try_for_each(|call| write!(f, "/{call}"))
    }
}

impl<'de> Deserialize<'de> for FindingId {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = String::deserialize(from)?;
        text.parse().map_err(|_| serde::de::Error::custom(format!("{} is not a finding's id", quote(&text))))
    }
}

impl Serialize for FindingId {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl FromStr for FindingId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (name, rest) = text.trim().split_once('/').unwrap_or_default();
        let harm = Harm::ALL.into_iter().find(|harm| harm.name() == name.trim() && !rest.trim().is_empty());
        let harm = harm.ok_or_else(|| {
            Invalid::new(
                format!("{} is not the id of a finding", quote(text)),
                "write one such as `outage/database`; `squall explore --accept` prints them",
            )
        })?;
        let (places, call) = match rest.split_once('/').filter(|_| harm == Harm::Doubled) {
            Some((places, call)) => (places, Some(call.trim().to_owned())),
            None => (rest, None),
        };
        Ok(Self::new(harm, [places], call))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fits(one: &str, other: &str) -> bool {
        one.parse::<FindingId>().unwrap() == other.parse().unwrap()
    }

    #[test]
    fn an_id_fits_only_its_own_class_places_and_write() {
        assert!(fits("outage/database + cache", "outage/cache+database"));
        assert!(!fits("data-doubled/pay", "data-doubled/pay/POST /charge"));
        assert!(!fits("data-doubled/pay/POST /refund", "data-doubled/pay/POST /charge"));
        assert!(!fits("outage/cache", "outage/cache+database") && !fits("outage/pay", "no-timeout/pay"));
        assert!(!fits("data-lost/pay", "data-doubled/pay"));
        assert!(["outage", "outage/", "outgae/pay", ""].iter().all(|bad| bad.parse::<FindingId>().is_err()));
    }
}
