//! chaos_zookoo's metrics of a load, which move while the load runs.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use squall_core::event::EventKind;
use squall_core::load::Tally;
use squall_core::scenario::{Generator, Scenario};

use super::{BUCKETS, Labels, test_labels};

/// The five classes of answer come first, in the order of `Tally::answers`.
const STATUSES: [&str; 7] = ["1xx", "2xx", "3xx", "4xx", "5xx", "timeout", "error"];

pub(crate) struct LoadMetrics {
    active: Family<Labels, Gauge>,
    requests: Family<Labels, Counter>,
    duration: Family<Labels, Histogram, fn() -> Histogram>,
}

/// The series of one run's load. Once its scenario is forgotten, nothing that it counts is served.
pub struct LoadMeter {
    active: Gauge,
    requests: [Counter; STATUSES.len()],
    duration: Histogram,
}

impl LoadMetrics {
    pub(crate) fn register(registry: &mut Registry) -> Self {
        let new = Self {
            active: Family::default(),
            requests: Family::default(),
            duration: Family::new_with_constructor(|| Histogram::new(BUCKETS)),
        };
        registry.register("chaos_loading_http_active", "Whether the load is running", new.active.clone());
        registry.register("chaos_load_requests", "The load's requests", new.requests.clone());
        registry.register("chaos_load_request_duration_seconds", "Their latency", new.duration.clone());
        new
    }

    pub(crate) fn meter(&self, scenario: &Scenario) -> Option<LoadMeter> {
        let labels = load_labels(scenario)?;
        Some(LoadMeter {
            active: self.active.get_or_create_owned(&labels),
            requests: STATUSES.map(|status| self.requests.get_or_create_owned(&with_status(&labels, status))),
            duration: self.duration.get_or_create_owned(&labels),
        })
    }

    pub(crate) fn forget(&self, old: &Scenario, new: Option<&Scenario>) {
        let kept = new.and_then(load_labels);
        let Some(labels) = load_labels(old).filter(|labels| Some(labels) != kept.as_ref()) else { return };
        self.active.remove(&labels);
        self.duration.remove(&labels);
        STATUSES.iter().for_each(|status| _ = self.requests.remove(&with_status(&labels, status)));
    }
}

impl LoadMeter {
    pub fn follow(&self, what: &EventKind) {
        match what {
            EventKind::LoadStarted => _ = self.active.set(1),
            EventKind::LoadStopped | EventKind::LoadEnded(_) => _ = self.active.set(0),
            EventKind::LoadBucket(bucket) => self.count(&bucket.demand.sent),
            _ => {}
        }
    }

    fn count(&self, tally: &Tally) {
        let unanswered = tally.requests.saturating_sub(tally.answers.iter().sum::<u64>() + tally.timed_out);
        let counts = tally.answers.into_iter().chain([tally.timed_out, unanswered]);
        self.requests.iter().zip(counts).for_each(|(counter, count)| _ = counter.inc_by(count));
        for (latency, count) in tally.latencies.bins() {
            (0..count).for_each(|_| self.duration.observe(latency.as_secs_f64()));
        }
    }
}

impl Drop for LoadMeter {
    fn drop(&mut self) {
        self.active.set(0);
    }
}

/// The labels of a scenario's load, or `None` unless it is the built-in one and calls a single URL.
fn load_labels(scenario: &Scenario) -> Option<Labels> {
    let Generator::Builtin(traffic) = &scenario.experiment.load.as_ref()?.generator else { return None };
    let [request] = traffic.requests.as_slice() else { return None };
    let [request] = request.action.checks()[..] else { return None };
    let method = request.method.0.to_string();
    Some(
        [test_labels(scenario), vec![("method", method), ("url", request.url.address().to_string())]]
            .concat(),
    )
}

fn with_status(labels: &Labels, status: &str) -> Labels {
    [labels.clone(), vec![("status", status.to_owned())]].concat()
}
