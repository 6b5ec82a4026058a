//! The keys of a scenario file. These types are the single source of its checks and its JSON Schema.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::load::LoadEntry;
use super::probe::ProbeEntry;
use super::prometheus::ObservabilityEntry;
use super::schedule::ScheduleEntry;
use super::{Proxy, Service};
use crate::address::Upstream;
use crate::condition::{Metric, Operator};
use crate::document::Later;
use crate::fault::Scope;
use crate::outline::Phase;
use crate::secrets::Text;
use crate::units::{Dur, Percent};

/// A Squall scenario.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "most fields are only checked here, and read entry by entry")]
pub(super) struct ScenarioFile {
    /// The format of this file.
    api_version: Option<String>,
    /// Always `Scenario`.
    kind: Option<DocumentKind>,
    /// A file whose keys this one takes, and replaces or adds to. The path starts at this file's folder.
    #[schemars(with = "Option<String>")]
    extends: Option<IgnoredAny>,
    /// What to take from the file under `extends`: `{faults: false}` is none of its faults, and `{faults: [NAME]}` only those named.
    #[schemars(with = "Option<BTreeMap<String, Inherited>>")]
    inherit: Option<IgnoredAny>,
    /// Holds the scenario's `name`.
    pub(super) metadata: Metadata,
    /// Describes the system under test.
    pub(super) target: Option<Target>,
    /// Proxies that faults can share. They listen before the services start.
    proxies: Option<Later<Proxy>>,
    /// Programs to start in order, and to stop afterwards.
    services: Option<Later<Service>>,
    /// A shell command, such as a test suite, that runs once under the faults and must exit with 0. The faults end when it does.
    pub(super) command: Option<Text>,
    /// How long `command` may run before it counts as hanging. Default: no limit.
    pub(super) command_timeout: Option<Dur>,
    /// How long `command` may go without output and without a new connection before it counts as hanging. Default: no limit.
    pub(super) command_silence: Option<Dur>,
    /// How long to sample before the faults. Default: 3s.
    pub(super) baseline: Option<Dur>,
    /// How long to sample after the faults. Default: 5s.
    pub(super) recover: Option<Dur>,
    /// Always `always`.
    rollback: Option<Rollback>,
    /// Probes that must each pass once before anything is injected.
    steady_state: Option<Later<ProbeEntry>>,
    /// What to break.
    faults: Later<FaultEntry>,
    /// What to measure.
    probes: Option<Later<ProbeEntry>>,
    /// Traffic to send during the run. Hypotheses call it `load`, as in `load.p99 < 500ms`.
    #[schemars(with = "Option<LoadEntry>")]
    load: Option<IgnoredAny>,
    /// What must stay true, each as `[PROBE.]METRIC OPERATOR VALUE` or as a map.
    hypotheses: Option<Later<ShortOr<HypothesisEntry>>>,
    /// Conditions on which to roll back at once, written like hypotheses.
    abort: Option<Later<ShortOr<AbortEntry>>>,
    /// Metrics to fetch after the run and draw in the report. They are not judged.
    #[schemars(with = "Option<ObservabilityEntry>")]
    observability: Option<IgnoredAny>,
    /// A shell command that puts the system's data back. `find` and `explore` run it before each trial.
    pub(super) reset: Option<Text>,
    /// The findings of `explore` that the team lives with. `squall explore --accept` prints the list.
    pub(super) accepted: Option<Vec<Text>>,
    /// When `squall daemon` runs it. `squall run` runs it at once.
    pub(super) schedule: Option<ScheduleEntry>,
    /// The scenario's folder, in which services run and relative paths start. Default: the file's own.
    pub(super) workdir: Option<String>,
    /// Only plan it: inject nothing and send no load.
    #[serde(default)]
    pub(super) dry_run: bool,
}

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
enum Inherited {
    AllOrNothing(bool),
    Named(Vec<String>),
}

#[derive(Deserialize, JsonSchema)]
enum DocumentKind {
    Scenario,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Rollback {
    Always,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Metadata {
    /// Names the scenario in reports.
    pub(super) name: Text,
    /// Free-form pairs. The daemon's metrics show `kind` and `namespace`.
    pub(super) labels: Option<BTreeMap<String, Text>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Target {
    /// Any word, such as `http`.
    #[expect(dead_code, reason = "descriptive only")]
    kind: Option<String>,
    /// Its address. Policy checks the host; it is not put in front of probe URLs.
    pub(super) base_url: Option<Upstream>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct FaultEntry {
    /// Names the fault in reports and in `--set`.
    pub(super) name: Text,
    /// One of the kinds that `squall faults` lists.
    #[expect(dead_code, reason = "read first, to check the parameters whatever else is wrong")]
    kind: String,
    /// When it starts, from the beginning of the inject phase. Default: 0s.
    pub(super) start: Option<Dur>,
    /// How long it lasts, such as `10s`. With a `command`, the default is until that ends.
    pub(super) duration: Option<Dur>,
    /// The kind's parameters.
    #[expect(dead_code, reason = "read by the kind")]
    params: Option<AnyMap>,
    /// Moves the kind's main parameter, which `squall faults KIND` names, to its value.
    #[expect(dead_code, reason = "read with the parameters")]
    ramp: Option<RampEntry>,
    /// Where it acts, for kinds that can act inside a container.
    #[serde(rename = "in")]
    pub(super) scope: Option<Scope>,
    /// Accept that it matches nothing or has no effect.
    #[serde(default)]
    pub(super) allow_no_effect: bool,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct RampEntry {
    /// The value to begin with, in the main parameter's unit.
    #[expect(dead_code, reason = "read once the unit is known")]
    from: AnyAmount,
    /// How long it takes to get to the parameter's value. Default: three quarters of the fault's duration.
    pub(super) over: Option<Dur>,
}

#[derive(Deserialize)]
struct AnyAmount(IgnoredAny);

crate::schema_of!(AnyAmount, { "type": ["string", "number"] });

#[derive(Deserialize, JsonSchema)]
pub(super) struct ConditionEntry {
    /// Names it in reports.
    pub(super) name: Option<Text>,
    /// The probe that it is about, or `load`. Default: each probe.
    pub(super) probe: Option<Text>,
    /// What to measure.
    pub(super) metric: Metric,
    /// How to compare it.
    pub(super) operator: Operator,
    /// The limit, such as `5%`, `400ms`, `+300ms` over the baseline, or `3x` the baseline.
    pub(super) value: Text,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct HypothesisEntry {
    #[serde(rename = "..condition")]
    #[schemars(flatten)]
    pub(super) condition: ConditionEntry,
    /// The phase whose samples are judged. Default: inject.
    pub(super) phase: Option<Phase>,
    /// Such as `95%`: hold or fail only if the samples show it with this confidence.
    pub(super) confidence: Option<Percent>,
    /// Hold even without samples.
    #[serde(default)]
    pub(super) allow_no_data: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct AbortEntry {
    #[serde(rename = "..condition")]
    #[schemars(flatten)]
    pub(super) condition: ConditionEntry,
    /// How far back to look. Default: 5s.
    pub(super) window: Option<Dur>,
    /// How many samples the window must hold. Default: 10, or 3 for a `prometheus` probe that is named.
    pub(super) min_samples: Option<u32>,
}

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
pub(super) enum ShortOr<T> {
    Short(String),
    Long(T),
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "only its shape is checked")]
struct AnyMap(BTreeMap<String, IgnoredAny>);

crate::schema_of!(AnyMap, { "type": "object" });
