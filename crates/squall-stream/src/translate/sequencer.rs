//! Puts payloads in their envelopes: numbered, masked, and within the size limit.

use std::time::Duration;

use jiff::Timestamp;
use squall_compat::stream::SCHEMA;
use squall_core::event::RunEnd;
use squall_core::secrets::mask_json;
use squall_report::Recorded;

use super::truncate;
use crate::envelope::{Envelope, Labels};
use crate::payload::{Payload, RunFinished, Series};

/// What the user has asked a stream to carry.
#[derive(Clone, Debug, Default)]
pub struct StreamOptions {
    /// The stream's id. `None` is the run's own id.
    pub run_id: Option<String>,
    pub labels: Labels,
    /// Whether every probe sample is sent, as an event and in the final report.
    pub samples: bool,
    /// Whether the stream carries `probe.samples`, the load's buckets and `host`, from which a page draws the whole
    /// report. Samples can hold a service's error texts, so this is off unless the user asks.
    pub detail: bool,
    /// The scenario's text as it was written. Its secrets are masked before it is sent.
    pub scenario: Option<String>,
    /// The longest that the stream is silent, if its sender keeps a heartbeat.
    pub heartbeat: Option<Duration>,
    /// The name of the machine that makes the run.
    pub host: Option<String>,
    pub series: Option<Series>,
}

/// The envelopes of one run.
pub(super) struct Sequencer {
    run_id: String,
    labels: Labels,
    keeps_samples: bool,
    started_at: Timestamp,
    pub(super) synthetic: bool,
    seq: u64,
}

impl Sequencer {
    pub(super) fn new(options: &StreamOptions, default_id: &str, started_at: Timestamp) -> Self {
        Self {
            run_id: options.run_id.as_deref().unwrap_or(default_id).to_owned(),
            labels: options.labels.clone(),
            keeps_samples: options.samples,
            started_at,
            synthetic: false,
            seq: 0,
        }
    }

    /// Makes the next event, which happened `at` this time after the start of the run.
    pub(super) fn wrap(&mut self, at: Duration, payload: &Payload) -> Envelope {
        // Serializing can fail only for a map whose keys are not text, and no payload has one.
        let mut tagged = serde_json::to_value(payload).unwrap_or_default();
        let mut data = tagged["data"].take();
        let scenario = data.as_object_mut().and_then(|fields| {
            // An optional field is left out, never `null`.
            fields.retain(|_, value| !value.is_null());
            // The scenario is masked already, and a second pass would break its quotes.
            fields.remove("scenario")
        });
        mask_json(&mut data);
        if let Some(scenario) = scenario {
            data["scenario"] = scenario;
        }
        truncate::to_fit(&mut data);
        self.seq += 1;
        Envelope {
            schema: SCHEMA.to_owned(),
            run_id: self.run_id.clone(),
            seq: self.seq,
            ts: self.started_at.checked_add(at).unwrap_or(self.started_at),
            offset_s: at.as_secs_f64(),
            labels: self.labels.clone(),
            synthetic: self.synthetic,
            kind: tagged["type"].as_str().unwrap_or_default().to_owned(),
            data,
        }
    }

    /// Makes the event that ends the stream. `abandoned` is the reason to give for a run that has no end of its own.
    pub(super) fn wrap_report(
        &mut self,
        at: Duration,
        mut report: Recorded,
        abandoned: Option<&str>,
    ) -> Envelope {
        let diagnosis = squall_report::diagnose(&report);
        if !self.keeps_samples {
            report.result.probes.clear();
        }
        let result = &report.result;
        let (reason, detail) = match (abandoned, &result.outcome) {
            (Some(reason), _) => (reason.to_owned(), None),
            (None, RunEnd::Interrupted { reason }) => ("interrupted".to_owned(), Some(reason.to_string())),
            (None, RunEnd::Failed { reason, .. }) => (reason.to_string(), None),
            (None, RunEnd::Refused { reason }) => (reason.to_string(), None),
            (None, RunEnd::Completed) => {
                return self.wrap(at, &Payload::RunFinished(RunFinished { result, diagnosis }));
            }
        };
        self.wrap(at, &Payload::RunFailed { reason: &reason, detail, result: Some(result) })
    }
}
