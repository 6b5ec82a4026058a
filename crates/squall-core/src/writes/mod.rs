//! The ledger of writes: which samples the system acknowledged, and how many copies of each it holds afterwards.
//!
//! A load may make too many writes to log each, so a run's events hold them in groups. The groups only record what was
//! seen. The judge decides what that means.

mod groups;
mod id;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::groups::{Observed, group};
pub use self::id::{IdSeries, SampleId};
use crate::condition::Condition;
use crate::load::NAME;
use crate::outline::Phase;
use crate::result::Finding;
use crate::units::nanos;
use crate::words::quote;

/// The most writes that one ledger keeps in memory.
pub const MOST_WRITES: usize = 1_000_000;

/// What the judge needs to know of a probe, or of an entry of the load, that has a `readBack`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LedgerOutline {
    pub name: String,
    pub writer: Writer,
    /// What lists the ids, such as `a command` or `GET http://127.0.0.1:8080/orders`.
    pub read_back: String,
    #[serde(with = "nanos")]
    pub within: Duration,
}

/// What makes the writes of a ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Writer {
    /// The probe with this index.
    Probe(usize),
    /// The entry at `index` among the load's `entries` requests.
    Load { index: usize, entries: usize },
}

impl LedgerOutline {
    /// Whether a condition on `lost` or `duplicated` is about this ledger.
    pub(crate) fn is_judged_by(&self, condition: &Condition) -> bool {
        condition.metric.counts_writes()
            && match self.writer {
                Writer::Probe(index) => !condition.load && condition.probe.is_none_or(|named| named == index),
                Writer::Load { .. } => condition.probe.is_none(),
            }
    }

    /// The writer in words, such as "probe `order`".
    pub fn describe(&self) -> String {
        match self.writer {
            Writer::Probe(_) => format!("probe {}", quote(&self.name)),
            Writer::Load { entries: 1, .. } => "the load".to_owned(),
            Writer::Load { index, .. } => format!("request {} of the load", index + 1),
        }
    }
}

/// What reading back one ledger's writes showed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    pub ledger: usize,
    /// Why the writes could not be read back. The groups' `copies` then mean nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Whether the listing was still changing when the read-back ended, so that the counts may be too low.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unsettled: bool,
    pub groups: Vec<WriteGroup>,
}

/// Writes that met the same faults and fared alike. No fault began or ended between the sending of any two.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WriteGroup {
    pub phase: Phase,
    /// The faults that were on at some time while the writes were under way.
    pub faults: Vec<usize>,
    pub acknowledged: bool,
    /// Whether each was not acknowledged, but got a 302 or 303. The system may have accepted them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub redirected: bool,
    /// How often each was found: 0, 1, or 2 for twice or more.
    pub copies: u32,
    pub writes: u64,
    /// The earliest few of the writes.
    pub first: Vec<Write>,
}

/// One write that is kept as an example.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Write {
    pub id: String,
    #[serde(with = "nanos")]
    pub sent: Duration,
    #[serde(with = "nanos")]
    pub latency: Duration,
    pub copies: u32,
}

/// What went wrong with a write, or may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    /// It was acknowledged, and is absent.
    Lost,
    /// It is there more than once, whether or not it was acknowledged.
    Duplicated,
    /// It failed, and is there once.
    Ambiguous,
}

impl WriteGroup {
    /// `None` if the system holds just what it told its caller.
    pub(crate) fn fate(&self) -> Option<Fate> {
        match (self.acknowledged, self.copies) {
            (_, 2..) => Some(Fate::Duplicated),
            (true, 0) => Some(Fate::Lost),
            (false, 1) => Some(Fate::Ambiguous),
            (true, 1) | (false, 0) => None,
        }
    }
}

/// One ledger in a run's result. The field names are a public format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LedgerResult {
    pub name: String,
    /// What made the writes, in words.
    pub writer: String,
    pub read_back: String,
    pub sent: u64,
    pub acknowledged: u64,
    /// `None` if the read-back showed nothing, and then `doubt` says why.
    #[serde(flatten)]
    pub counts: Option<Counts>,
    /// Why the ledger cannot show that no write was lost or duplicated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doubt: Option<String>,
    /// A few writes of each fate, the gravest first.
    pub examples: Vec<Example>,
}

impl LedgerResult {
    /// Whether this ledger counts towards a finding. One on the load covers the ledgers of all its entries.
    pub fn counts_towards(&self, finding: &Finding) -> bool {
        finding.probe.as_deref().is_some_and(|subject| {
            self.name == subject || (subject == NAME && self.name.starts_with(&format!("{NAME} request ")))
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// The writes that are there at least once.
    pub found: u64,
    pub lost: u64,
    pub duplicated: u64,
    pub ambiguous: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Example {
    pub id: String,
    pub fate: Fate,
    pub phase: Phase,
    pub sent_s: f64,
    #[serde(rename = "latency_ns", with = "nanos")]
    pub latency: Duration,
    pub acknowledged: bool,
    pub copies: u32,
    /// The names of the faults that were on while it was under way.
    pub faults: Vec<String>,
    /// When it was sent, what the faults did meanwhile, and what was found. Names are in backticks.
    pub story: String,
}
