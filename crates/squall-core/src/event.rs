//! The ordered log of a run. Everything that is said about a run is derived from it.
//!
//! These types are stored, so a field may be added with a default but never removed or renamed.
//! Probes and faults are named by their place in the outline.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::fault::{Effect, Leftover};
use crate::load::{Bucket, LoadEnd};
use crate::outline::{Outline, Phase};
use crate::output::{Capture, Excerpt};
use crate::units::nanos;
use crate::writes::Findings;
use crate::{Cause, Error};

/// The help text for a run whose system was unhealthy before any fault.
pub const UNHEALTHY_START: &str = "the system was unhealthy before any fault, so nothing was injected";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// The time since the start of the run, on a monotonic clock.
    #[serde(with = "nanos")]
    pub at: Duration,
    #[serde(flatten)]
    pub kind: EventKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum EventKind {
    /// Always the first event.
    RunStarted(Box<Start>),
    ProxyListening {
        name: String,
        listen: String,
        upstream: String,
    },
    /// A proxy with no port of its own takes the connections to `upstream`.
    ProxyIntercepting {
        name: String,
        upstream: String,
    },
    /// A proxy has moved into containers or pods.
    ProxyMovedIn {
        name: String,
        /// The connections that it takes, in words that begin with "to".
        connections: String,
        /// How many connections were open already, and were reset so that they would be made again through it.
        reset: u64,
    },
    /// Interception did not see all that it should have.
    InterceptionFellShort {
        /// How many calls a signal interrupted before Squall had them. Each may have failed for that reason.
        interrupted: u64,
        /// Describes connections that may have gone past the faults.
        bypass: Option<String>,
    },
    /// A container or a pod that started during the run was at work before a proxy had moved into it.
    ProxyLapsed {
        #[serde(with = "nanos")]
        since: Duration,
        #[serde(with = "nanos")]
        until: Duration,
    },
    /// Open connections were reset during the run, as proxies moved into new containers or pods.
    ConnectionsReset {
        count: u64,
    },
    CommandStarted,
    /// The scenario's command ended by itself, or was found to hang.
    CommandEnded(CommandEnd),
    ServiceStarting {
        name: String,
    },
    ServiceReady {
        name: String,
    },
    /// One of the scenario's services ended after it had been ready.
    ServiceExited(ServiceExit),
    /// A service with `restart: true` is ready again.
    ServiceRestarted {
        name: String,
    },
    PhaseStarted {
        phase: Phase,
    },
    /// The baseline takes no more samples. Inject begins once those under way have finished.
    BaselineEnded,
    /// The last phase is over. Samples that began in it may still follow.
    PhasesEnded,
    /// Squall is about to inject the fault.
    FaultStarting {
        fault: usize,
    },
    /// A gradual fault has begun to take effect, but is not yet fully in place.
    FaultUnderway {
        fault: usize,
        targets: Vec<String>,
    },
    /// The fault has confirmed that it is in place.
    FaultStarted {
        fault: usize,
        targets: Vec<String>,
    },
    /// The fault's target or worker went away while it was active.
    FaultLost {
        fault: usize,
        reason: String,
    },
    /// The fault was rolled back, except for the changes in `leftovers`.
    FaultEnded {
        fault: usize,
        leftovers: Vec<Leftover>,
    },
    /// The phases are over, and the run is waiting for the fault's target to recover.
    RecoveryAwaited {
        fault: usize,
        reason: String,
    },
    /// A fault's measured effect, logged when it first takes effect and again when it ends. The last one counts.
    FaultMeasured {
        fault: usize,
        effect: Effect,
    },
    /// The requests or statements that reached a fault's proxy before inject, and while the fault was on.
    CallsCounted {
        fault: usize,
        before: u64,
        during: u64,
        /// The writes of which the fault withheld some answers.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        writes: Vec<WriteTally>,
    },
    LoadStarted,
    LoadBucket(Bucket),
    /// No request is due from here on. Buckets may still follow.
    LoadStopped,
    LoadEnded(LoadEnd),
    /// The phases are over, and the writes of a ledger are being read back.
    ReadBackStarted {
        ledger: usize,
    },
    ReadBackEnded(Findings),
    /// A metric series that was fetched after the last phase, for the report's charts.
    MetricFetched(MetricSeries),
    /// The last lines of a failed command, or of what a service wrote since inject began.
    OutputCaptured(Excerpt),
    Sample(Sample),
    TicksSkipped {
        probe: usize,
        count: u64,
    },
    /// The probes and the load that have waited a second or more for an answer. It is logged each second while there
    /// are any, and once more when there are none.
    Waiting {
        backlogs: Vec<Backlog>,
    },
    /// Squall itself was delayed: work that was due at `since` ran only now.
    Stalled {
        #[serde(with = "nanos")]
        since: Duration,
    },
    /// Squall hit a resource limit of its own, such as the number of open files, which may have made samples fail.
    Hindered {
        reason: String,
    },
    Aborted {
        reason: String,
    },
    Warning {
        message: String,
    },
    /// Something other than a fault could not be undone.
    LeftBehind(Leftover),
    /// Always the last event, after rollback.
    RunEnded {
        outcome: RunEnd,
    },
}

/// The facts about a run that are known when it starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Start {
    pub run_id: String,
    pub seed: u64,
    pub started_at: Timestamp,
    pub outline: Outline,
}

/// The result of running one probe once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sample {
    pub probe: usize,
    /// The phase in which the sample started. `None` for the checks before and after the phases.
    pub phase: Option<Phase>,
    #[serde(with = "nanos")]
    pub started: Duration,
    #[serde(with = "nanos")]
    pub latency: Duration,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The number that a `cmd` probe printed, if the scenario asks for one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<f64>,
    /// Why it failed; `None` for a healthy sample.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub timed_out: bool,
    /// The due times of the ticks that the probe skipped because this sample was still in flight.
    #[serde(default, skip_serializing_if = "Vec::is_empty", with = "list_of_nanos")]
    pub skipped_ticks: Vec<Duration>,
}

impl Sample {
    pub fn ok(&self) -> bool {
        self.error.is_none()
    }

    pub fn finished(&self) -> Duration {
        self.started + self.latency
    }
}

/// The requests of one probe, or of the load, that have no answer yet.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backlog {
    /// `None` for the load.
    pub probe: Option<usize>,
    /// `None` if the load's generator does not count them.
    pub requests: Option<u64>,
    /// When the oldest of them was due.
    #[serde(with = "nanos")]
    pub since: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceExit {
    pub name: String,
    /// Such as `exited with status 1`.
    pub how: String,
    /// It exited with status 0.
    pub is_clean: bool,
    pub cause: ExitCause,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CommandEnd {
    /// Such as `exited with status 1`.
    pub how: String,
    /// `None` if it succeeded.
    pub symptom: Option<Symptom>,
    /// It still showed signs of life when `commandTimeout` ended it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub overran: bool,
    #[serde(rename = "elapsed_ns", with = "nanos")]
    pub elapsed: Duration,
}

/// How often a dependency carried out the writes of one route or statement. One that repeats an idempotency key is
/// not counted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WriteTally {
    pub call: String,
    /// The numbers before inject, and while the fault was on.
    pub before: u64,
    pub during: u64,
    /// How many of `during` the caller did not hear of.
    pub withheld: u64,
    /// How many of `during` equal such a write, although callers do not otherwise send the same one twice.
    pub repeated: u64,
    pub has_keys: bool,
}

/// The way in which a program failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Symptom {
    /// It gave an error, and did not take long about it.
    Fails,
    Hangs,
    Crashes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ExitCause {
    /// No fault ended the service.
    Itself,
    Fault,
    /// A fault's command may or may not have ended it.
    Unknown,
}

/// One series that a query gave.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MetricSeries {
    pub query: String,
    /// Such as `up{job="shop"}`, or empty.
    pub labels: String,
    /// Pairs of a time, in seconds since the start of the run, and a finite value.
    pub points: Vec<(f64, f64)>,
}

/// How a run ended. Whether it passed is decided separately, by the judge.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "camelCase")]
pub enum RunEnd {
    Completed,
    /// A signal or a person stopped it.
    Interrupted {
        reason: String,
    },
    /// Policy did not allow a target that was only known at the moment of acting.
    Refused {
        reason: String,
    },
    Failed {
        reason: String,
        /// The cause is known only to the process that made the run. A stored run has `Other`.
        #[serde(skip)]
        cause: FailureCause,
    },
}

/// Why a run failed, for code that must act on it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum FailureCause {
    /// The system was unhealthy before any fault. The text says how that showed.
    UnhealthyStart(String),
    /// An error with this cause ended the run.
    Error(Cause),
    #[default]
    Other,
}

impl RunEnd {
    pub fn failed(reason: impl ToString) -> Self {
        Self::Failed { reason: reason.to_string(), cause: FailureCause::Other }
    }

    /// The end of a run whose system was unhealthy before any fault. `symptom` says how that showed.
    pub fn unhealthy_start(symptom: String) -> Self {
        let reason = Error::failed(&symptom).with_help(UNHEALTHY_START).to_string();
        Self::Failed { reason, cause: FailureCause::UnhealthyStart(symptom) }
    }

    /// How the system showed that it was unhealthy before any fault, if that is why the run ended.
    pub fn unhealthy_symptom(&self) -> Option<&str> {
        match self {
            Self::Failed { cause: FailureCause::UnhealthyStart(symptom), .. } => Some(symptom),
            _ => None,
        }
    }
}

impl From<Error> for RunEnd {
    fn from(error: Error) -> Self {
        let reason = error.to_string();
        if error.is_refusal() {
            return Self::Refused { reason };
        }
        Self::Failed { reason, cause: error.cause.map_or(FailureCause::Other, FailureCause::Error) }
    }
}

/// Receives a run's events. It is called on the engine's own task, so it must never block.
pub trait Sink: Send {
    fn event(&mut self, event: &Event);

    /// Receives a fault's effect so far. Interim measurements are not logged as events, because a fault may last for
    /// days.
    fn measurement(&mut self, _fault: usize, _effect: &Effect) {}

    /// Receives the whole output of the run's commands, once they have ended. It is too large to be an event.
    fn logs(&mut self, _logs: &[Capture]) {}
}

mod list_of_nanos {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(times: &[Duration], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(times.iter().map(|time| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Duration>, D::Error> {
        Ok(Vec::deserialize(from)?.into_iter().map(Duration::from_nanos).collect())
    }
}
