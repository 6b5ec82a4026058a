//! chaos_zookoo's metric names and start-up variables, so that its dashboards and deployments keep working.

mod load;

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use squall_core::event::RunEnd;
use squall_core::outline::Mode;
use squall_core::result::RunResult;
use squall_core::scenario::{Check, Recurrence, Scenario};

pub use self::load::LoadMeter;
use self::load::LoadMetrics;

pub const CONFIG_VARIABLE: &str = "CHAOS_CONFIG_DIR";
pub const ADDRESS_VARIABLE: &str = "METRICS_ADDR";

const REMOVES_PODS: [&str; 2] = ["k8s.pod-kill", "k8s.node-drain"];
const STATUSES: [&str; 2] = ["success", "error"];
/// The defaults of Go's Prometheus client.
pub(crate) const BUCKETS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

pub(crate) type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    info: Family<Labels, Gauge>,
    runs: Family<Labels, Counter>,
    last_run: Family<Labels, Gauge<f64, AtomicU64>>,
    duration: Family<Labels, Histogram, fn() -> Histogram>,
    pods: Family<Labels, Counter>,
    test: Family<Labels, Gauge>,
    load: LoadMetrics,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let new = Self {
            info: Family::default(),
            runs: Family::default(),
            last_run: Family::default(),
            duration: Family::new_with_constructor(|| Histogram::new(BUCKETS)),
            pods: Family::default(),
            test: Family::default(),
            load: LoadMetrics::register(registry),
        };
        registry.register("chaos_module_info", "A scheduled scenario", new.info.clone());
        registry.register("chaos_module_runs", "Runs that have ended", new.runs.clone());
        for name in ["chaos_module_last_run_timestamp", "chaos_module_last_run_timestamp_seconds"] {
            registry.register(name, "When the last run ended", new.last_run.clone());
        }
        registry.register("chaos_module_run_duration_seconds", "How long runs took", new.duration.clone());
        registry.register("chaos_pods_affected", "Pods removed", new.pods.clone());
        registry.register("chaos_test_success", "Whether the closing queries passed", new.test.clone());
        new
    }

    /// Follows a scenario that is new, changed or gone. Its counts stay for as long as its labels do.
    pub fn replace(&self, old: Option<&Scenario>, new: Option<&Scenario>) {
        if let Some(old) = old {
            self.info.remove(&info_labels(old));
            self.load.forget(old, new);
            let labels = module_labels(old);
            if new.is_none_or(|new| module_labels(new) != labels) {
                STATUSES.iter().for_each(|status| _ = self.runs.remove(&run_labels(old, status)));
                self.last_run.remove(&labels);
                self.duration.remove(&labels);
                self.pods.remove(&labels);
                self.test.remove(&test_labels(old));
            }
        }
        if let Some(new) = new {
            self.info.get_or_create(&info_labels(new)).set(1);
        }
    }

    pub fn load_meter(&self, scenario: &Scenario) -> Option<LoadMeter> {
        self.load.meter(scenario)
    }

    /// Counts a run. It is a success if it did what it should, whatever its verdict.
    pub fn record(&self, scenario: &Scenario, result: Option<&RunResult>, has_failed: bool, took: Duration) {
        let labels = module_labels(scenario);
        let has_acted = |result: &RunResult| {
            result.outcome == RunEnd::Completed
                && result.left_behind.is_empty()
                && result.fault_log.iter().all(|fault| fault.effect.landed || fault.allow_no_effect)
        };
        let status = STATUSES[usize::from(has_failed || !result.is_none_or(has_acted))];
        self.runs.get_or_create(&run_labels(scenario, status)).inc();
        self.last_run.get_or_create(&labels).set(Timestamp::now().as_second() as f64);
        self.duration.get_or_create(&labels).observe(took.as_secs_f64());
        let Some(result) = result else { return };
        for fault in result.fault_log.iter().filter(|fault| REMOVES_PODS.contains(&fault.kind.as_str())) {
            self.pods.get_or_create(&labels).inc_by(fault.effect.touched.unwrap_or(0));
        }
        let closing =
            scenario.experiment.probes.iter().zip(&result.probe_summary).filter(|(probe, summary)| {
                matches!(probe.check, Check::Prometheus(_))
                    && summary.mode == Mode::End
                    && summary.samples > 0
            });
        if let Some(passed) = closing.map(|(_, summary)| summary.end_error.is_none()).min() {
            self.test.get_or_create(&test_labels(scenario)).set(passed.into());
        }
    }
}

fn label(scenario: &Scenario, key: &'static str) -> (&'static str, String) {
    (key, scenario.labels.get(key).cloned().unwrap_or_default())
}

fn module_labels(scenario: &Scenario) -> Labels {
    vec![("name", scenario.experiment.name.clone()), label(scenario, "kind"), label(scenario, "namespace")]
}

pub(crate) fn test_labels(scenario: &Scenario) -> Labels {
    vec![("name", scenario.experiment.name.clone()), label(scenario, "namespace")]
}

fn run_labels(scenario: &Scenario, status: &str) -> Labels {
    [module_labels(scenario), vec![("status", status.to_owned())]].concat()
}

fn info_labels(scenario: &Scenario) -> Labels {
    let (kind, value) = match scenario.schedule.as_ref().map(|schedule| &schedule.recurrence) {
        Some(Recurrence::Every(interval)) => ("periodic", go_duration(*interval)),
        Some(Recurrence::Cron(cron)) => ("cron", cron.expression.clone()),
        Some(Recurrence::Once) | None => ("once", "once".to_owned()),
    };
    [module_labels(scenario), vec![("schedule_type", kind.to_owned()), ("schedule_value", value)]].concat()
}

/// Formats a duration of a millisecond or more as Go does: `250ms`, `4m0s`, `1h0m0s`.
fn go_duration(duration: Duration) -> String {
    let seconds = (duration.as_nanos() % 60_000_000_000) as f64 / 1e9;
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_nanos() as f64 / 1e6),
        1..60 => format!("{seconds}s"),
        whole @ 60..3600 => format!("{}m{seconds}s", whole / 60),
        whole => format!("{}h{}m{seconds}s", whole / 3600, whole % 3600 / 60),
    }
}
