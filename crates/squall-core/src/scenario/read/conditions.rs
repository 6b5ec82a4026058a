//! Reads hypotheses and abort rules, in their short and long forms.

use std::time::Duration;

use super::Draft;
use super::probes::name_of;
use crate::condition::{BareTimes, Condition, Limit, Metric, ShortForm};
use crate::diagnostic::{Invalid, Origin};
use crate::document::{Node, decode};
use crate::load::NAME;
use crate::outline::{AbortRule, Hypothesis, Phase};
use crate::scenario::file::{AbortEntry, ConditionEntry, HypothesisEntry};
use crate::secrets::Text;
use crate::units::Percent;
use crate::words::{quote, suggest};

const DEFAULT_WINDOW: Duration = Duration::from_secs(5);
const DEFAULT_MIN_SAMPLES: u32 = 10;
/// The default minimum of samples for a rule on a probe that reads a metric, which may sample too seldom for the usual one.
const PASSIVE_MIN_SAMPLES: u32 = 3;

impl Draft<'_> {
    pub(super) fn read_hypotheses(&mut self) {
        for node in self.list("hypotheses") {
            let entry = match node.text() {
                Some(text) => self.short_form(text, &node.origin).map(|condition| HypothesisEntry {
                    condition,
                    phase: None,
                    confidence: None,
                    allow_no_data: false,
                }),
                None => decode(node, self.found),
            };
            let Some(HypothesisEntry { condition, phase, confidence, allow_no_data }) = entry else {
                continue;
            };
            let Some((name, condition)) = self.condition(condition, node) else { continue };
            if !condition.metric.is_of_samples() {
                let keys = ["phase", "confidence", "allowNoData"];
                for entry in keys.into_iter().filter_map(|key| node.entry(key)) {
                    let message = format!("`{}` takes no `{}`", condition.metric.name(), entry.key);
                    self.found.error(&entry.key_origin, message, "it is about the whole run; remove the key");
                }
                // The writes are read back after recovery, so a search's trials need that phase.
                let phase = if condition.metric.counts_writes() { Phase::Recover } else { Phase::Inject };
                let hypothesis =
                    Hypothesis { name, condition, phase, allow_no_data: false, confidence: None };
                self.scenario.experiment.hypotheses.push(hypothesis);
                continue;
            }
            let phase = match (condition.metric, phase) {
                (Metric::Recovery, None | Some(Phase::Recover)) => Phase::Recover,
                (Metric::Recovery, _) => {
                    self.found.error(
                        node.origin_of("phase"),
                        "`recovery` is measured in the recover phase",
                        "remove `phase`",
                    );
                    continue;
                }
                (_, phase) => phase.unwrap_or(Phase::Inject),
            };
            let confidence = confidence.map(|level| check_confidence(level, condition.metric)).transpose();
            let Some(confidence) = self.found.value(node.origin_of("confidence"), confidence) else {
                continue;
            };
            let hypothesis = Hypothesis { name, condition, phase, allow_no_data, confidence };
            self.lint_hypothesis(&hypothesis, &node.origin);
            self.scenario.experiment.hypotheses.push(hypothesis);
        }
    }

    pub(super) fn read_abort_rules(&mut self) {
        for node in self.list("abort") {
            let entry = match node.text() {
                Some(text) => self.short_form(text, &node.origin).map(|condition| AbortEntry {
                    condition,
                    window: None,
                    min_samples: None,
                }),
                None => decode(node, self.found),
            };
            let Some(AbortEntry { condition, window, min_samples }) = entry else { continue };
            let Some((name, condition)) = self.condition(condition, node) else { continue };
            if condition.metric == Metric::Recovery || !condition.metric.is_of_samples() {
                let message = format!("a run cannot be aborted on `{}`", condition.metric.name());
                let help = "it is only known afterwards; make it a hypothesis";
                self.found.error(node.origin_of("metric"), message, help);
            }
            let window = window.map_or(DEFAULT_WINDOW, |window| window.0);
            let is_passive = condition
                .probe
                .is_some_and(|probe| self.scenario.experiment.probes[probe].outline.is_passive);
            let usual = if is_passive { PASSIVE_MIN_SAMPLES } else { DEFAULT_MIN_SAMPLES };
            let min_samples = min_samples.unwrap_or(usual) as usize;
            for (key, is_zero) in [("window", window.is_zero()), ("minSamples", min_samples == 0)] {
                if is_zero {
                    self.found.error(
                        node.origin_of(key),
                        format!("`{key}` is zero"),
                        "raise it, or leave it out",
                    );
                }
            }
            let rule = AbortRule { name, condition, window, min_samples };
            self.lint_abort_rule(&rule, &node.origin);
            self.scenario.experiment.abort.push(rule);
        }
    }

    fn short_form(&mut self, text: &Text, origin: &Origin) -> Option<ConditionEntry> {
        let form = self.found.value(origin, ShortForm::split(text.expose()))?;
        let written = ShortForm::split(text.written()).map_or(text.written(), |written| written.value);
        let metric = self.found.value(origin, form.metric.parse());
        let operator = self.found.value(origin, form.operator.parse());
        Some(ConditionEntry {
            name: Some(text.clone()),
            probe: form.probe.map(Text::from),
            metric: metric?,
            operator: operator?,
            value: Text::new(form.value, written),
        })
    }

    fn condition(&mut self, entry: ConditionEntry, node: &Node) -> Option<(String, Condition)> {
        let bare = if node.text().is_some() { BareTimes::Refused } else { BareTimes::Allowed };
        let limit =
            self.found.value(node.origin_of("value"), Limit::parse(entry.metric, entry.value.expose(), bare));
        let load = match entry.probe.as_ref().map(Text::written) {
            Some(_) if entry.metric.counts_calls() => Err(Invalid::new(
                format!(
                    "`{}` is about the calls to a dependency, and not about a probe",
                    entry.metric.name()
                ),
                "write the metric without a name before it",
            )),
            None if entry.metric.counts_calls() => Ok(false),
            named => self.is_about_load(named),
        };
        let load = self.found.value(node.origin_of("probe"), load)?;
        if load {
            self.found.value(node.origin_of("metric"), self.check_load_metric(entry.metric))?;
        }
        let named = entry.probe.as_ref().filter(|_| !load);
        let probe = named.map(|name| self.find_probe(name.written())).transpose();
        let probe = self.found.value(node.origin_of("probe"), probe)?.flatten();
        let limit_text = entry.value.written().trim().to_owned();
        let condition = Condition {
            probe,
            load,
            metric: entry.metric,
            operator: entry.operator,
            limit: limit?,
            limit_text,
        };
        self.found
            .value(node.origin_of("metric"), self.check_has_a_value(&condition, entry.probe.is_some()))?;
        self.found.value(node.origin_of("metric"), self.check_has_a_ledger(&condition))?;
        let name = match (entry.name.filter(|name| !name.written().trim().is_empty()), entry.probe) {
            (Some(name), _) => name.written().trim().to_owned(),
            (None, Some(probe)) => format!("{probe}.{condition}"),
            (None, None) => condition.to_string(),
        };
        Some((name, condition))
    }

    /// Whether a condition applies to the load. One that names no probe does so only if no probe calls the system.
    fn is_about_load(&self, named: Option<&str>) -> Result<bool, Invalid> {
        let has_load = self.load_node().is_some();
        let is_probe = self.names_in("probes").contains(&NAME);
        let is_passive = |probe: &Node| {
            probe.get_str("type").is_some_and(|name| name.trim().eq_ignore_ascii_case("prometheus"))
                || self.yields_a_number(probe)
        };
        match named {
            None => Ok(has_load && self.root.items("probes").iter().all(is_passive)),
            Some(NAME) if has_load && is_probe => {
                Err(Invalid::new("`load` names both the load and a probe", "give the probe another name"))
            }
            Some(NAME) if !has_load && !is_probe => Err(Invalid::new(
                "there is no load to judge",
                "add `load: {rate: 100, requests: [{url: …}]}`",
            )),
            Some(name) => Ok(has_load && name == NAME),
        }
    }

    /// Finds the index of a sampling probe by name. `None` for a probe that is in the file but could not be read.
    fn find_probe(&self, name: &str) -> Result<Option<usize>, Invalid> {
        let names: Vec<String> = self
            .root
            .items("probes")
            .iter()
            .enumerate()
            .map(|(place, probe)| name_of(probe, place))
            .collect();
        let probes = self.scenario.experiment.outline().probes;
        let sampling = probes.iter().position(|probe| probe.mode.repeats() && probe.name == name);
        match names.iter().filter(|known| *known == name).count() {
            2.. => Err(Invalid::new(
                format!("several probes are named {}", quote(name)),
                "give each its own name",
            )),
            _ if sampling.is_some() => Ok(sampling),
            _ if probes.iter().any(|probe| probe.name == name) => Err(Invalid::new(
                format!("probe {} samples only once, outside every phase", quote(name)),
                "name a `continuous` or `on-chaos` probe",
            )),
            1 => Ok(None),
            0 if names.is_empty() => {
                Err(Invalid::new(format!("there is no probe {}", quote(name)), "add it under `probes`"))
            }
            0 => Err(Invalid::new(
                format!("there is no probe {}", quote(name)),
                suggest(name, names.iter().map(String::as_str)),
            )),
        }
    }
}

fn check_confidence(Percent(level): Percent, metric: Metric) -> Result<f64, Invalid> {
    if metric == Metric::Recovery {
        let help = "a run recovers only once; use `squall run --repeat N` to see how it varies";
        return Err(Invalid::new("`recovery` has no confidence interval", help));
    }
    if metric == Metric::Value {
        return Err(Invalid::new(
            "`value` has no confidence interval",
            "the worst sample decides; remove `confidence`",
        ));
    }
    if !(50.0..100.0).contains(&level) {
        return Err(Invalid::new(
            "`confidence` is out of range",
            "write at least 50% and below 100%, as in `95%`",
        ));
    }
    Ok(level)
}
