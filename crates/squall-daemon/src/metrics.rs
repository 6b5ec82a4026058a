//! The metrics that `/metrics` serves. A scenario's series are removed with it, and no label is unique to a run.

use std::time::Duration;

use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use squall_compat::zookoo_metrics;

use super::job::{Attempt, Job};
use super::log::Log;

type Labels = Vec<(&'static str, String)>;

/// Why a tick did not become a run.
#[derive(Clone, Copy)]
pub(crate) enum Skip {
    Missed,
    Overlap,
    Halted,
}

impl Skip {
    const ALL: [Self; 3] = [Self::Missed, Self::Overlap, Self::Halted];

    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Missed => "missed",
            Self::Overlap => "overlap",
            Self::Halted => "halted",
        }
    }
}

#[derive(Default)]
struct Own {
    runs: Family<Labels, Counter>,
    skipped: Family<Labels, Counter>,
    last_run: Family<Labels, Gauge>,
    last_held: Family<Labels, Gauge>,
    next_run: Family<Labels, Gauge>,
    schedules: Gauge,
}

pub(crate) struct Metrics {
    registry: Registry,
    own: Own,
    compatible: zookoo_metrics::Metrics,
    pub(crate) running: Gauge,
    pub(crate) queued: Gauge,
    pub(crate) halted: Gauge,
}

impl Metrics {
    pub(crate) fn new(log: &Log) -> Self {
        let mut registry = Registry::default();
        let own = Own::default();
        let [running, queued, halted]: [Gauge; 3] = Default::default();
        let ours = registry.sub_registry_with_prefix("squall");
        ours.register("runs", "Runs that have ended", own.runs.clone());
        ours.register("ticks_skipped", "Ticks that did not become a run", own.skipped.clone());
        ours.register("last_run_timestamp_seconds", "When the last run ended", own.last_run.clone());
        ours.register("last_run_held", "Whether the last run held", own.last_held.clone());
        ours.register("next_run_timestamp_seconds", "When the next tick is", own.next_run.clone());
        ours.register("schedules", "Scenarios that are scheduled", own.schedules.clone());
        ours.register("runs_active", "Runs under way", running.clone());
        ours.register("runs_queued", "Runs that wait for a turn", queued.clone());
        ours.register("halted", "Whether Squall is halted", halted.clone());
        ours.register("log_lines_dropped", "Log lines that stdout did not take", log.dropped.clone());
        let compatible = zookoo_metrics::Metrics::register(&mut registry);
        Self { registry, own, compatible, running, queued, halted }
    }

    pub(crate) fn page(&self) -> String {
        let mut page = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut page, &self.registry);
        page
    }

    /// Updates the series for a job that was added, changed or removed.
    pub(crate) fn replace(&self, old: Option<&Job>, new: Option<&Job>) {
        self.compatible.replace(old.map(|job| &job.loaded.scenario), new.map(|job| &job.loaded.scenario));
        let own = &self.own;
        own.schedules.inc_by(i64::from(new.is_some()) - i64::from(old.is_some()));
        if let (Some(gone), None) = (old, new) {
            Attempt::RESULTS.iter().for_each(|word| _ = own.runs.remove(&with(gone, "result", word)));
            Skip::ALL.iter().for_each(|why| _ = own.skipped.remove(&with(gone, "reason", why.word())));
            for gauges in [&own.last_run, &own.last_held, &own.next_run] {
                gauges.remove(&named(gone));
            }
        }
    }

    pub(crate) fn load_meter(&self, job: &Job) -> Option<zookoo_metrics::LoadMeter> {
        self.compatible.load_meter(&job.loaded.scenario)
    }

    pub(crate) fn set_next(&self, job: &Job, next: Option<Timestamp>) {
        match next {
            Some(next) => _ = self.own.next_run.get_or_create(&named(job)).set(next.as_second()),
            None => _ = self.own.next_run.remove(&named(job)),
        }
    }

    pub(crate) fn skip(&self, job: &Job, why: Skip, count: u64) {
        self.own.skipped.get_or_create(&with(job, "reason", why.word())).inc_by(count);
    }

    pub(crate) fn record(&self, job: &Job, attempt: &Attempt, took: Duration) {
        self.own.runs.get_or_create(&with(job, "result", attempt.word())).inc();
        self.own.last_run.get_or_create(&named(job)).set(Timestamp::now().as_second());
        if !job.loaded.scenario.dry_run {
            self.own.last_held.get_or_create(&named(job)).set((attempt.word() == "held").into());
        }
        let has_failed = matches!(attempt, Attempt::NotStarted(_));
        self.compatible.record(&job.loaded.scenario, attempt.result(), has_failed, took);
    }
}

fn named(job: &Job) -> Labels {
    vec![("name", job.name().to_owned())]
}

fn with(job: &Job, key: &'static str, value: &str) -> Labels {
    vec![("name", job.name().to_owned()), (key, value.to_owned())]
}
