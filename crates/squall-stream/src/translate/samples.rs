//! Packs samples into the groups of a `probe.samples` event, and unpacks them again.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use squall_core::event::Sample;
use squall_core::outline::Phase;

use crate::measurements::cut_short;

/// Samples of one probe that differ only in when they started and how long they took.
#[derive(Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SampleGroup {
    /// The probe's place in the lists of `run.started`.
    probe: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    phase: Option<Phase>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    timed_out: bool,
    /// When the ticks were due that the probe skipped behind the group's only sample.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    skipped_ns: Vec<u64>,
    started_ns: Vec<u64>,
    latency_ns: Vec<u64>,
}

fn nanos(time: &Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}

impl SampleGroup {
    /// Adds a sample to the group that it belongs in, which may be a new one.
    pub(super) fn add(groups: &mut Vec<Self>, sample: &Sample) {
        let Sample { probe, phase, status, value, timed_out, .. } = *sample;
        let is_alike = |group: &Self| {
            (group.probe, group.phase, group.status, group.value, group.timed_out)
                == (probe, phase, status, value, timed_out)
                && group.error == sample.error
                && group.skipped_ns.is_empty()
                && sample.skipped_ticks.is_empty()
        };
        let place = groups.iter().rposition(is_alike).unwrap_or_else(|| {
            let (error, skipped_ns) =
                (sample.error.clone(), sample.skipped_ticks.iter().map(nanos).collect());
            groups.push(Self {
                probe,
                phase,
                status,
                value,
                error,
                timed_out,
                skipped_ns,
                ..Self::default()
            });
            groups.len() - 1
        });
        groups[place].started_ns.push(nanos(&sample.started));
        groups[place].latency_ns.push(nanos(&sample.latency));
    }

    pub(crate) fn count(&self) -> u64 {
        self.started_ns.len() as u64
    }

    /// Each sample gets a copy of the error, so a long one is cut.
    pub(crate) fn into_samples(mut self) -> impl Iterator<Item = Sample> {
        self.error = self.error.as_deref().map(cut_short);
        self.started_ns.into_iter().zip(self.latency_ns).map(move |(started, latency)| Sample {
            probe: self.probe,
            phase: self.phase,
            started: Duration::from_nanos(started),
            latency: Duration::from_nanos(latency),
            status: self.status,
            value: self.value,
            error: self.error.clone(),
            timed_out: self.timed_out,
            skipped_ticks: self.skipped_ns.drain(..).map(Duration::from_nanos).collect(),
        })
    }
}
