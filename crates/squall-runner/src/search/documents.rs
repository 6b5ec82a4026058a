//! Writes the scenario for a trial of `explore`, which is also the one that is saved for a finding.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::json;
use squall_core::diagnostic::Origin;
use squall_core::document::{Node, Value};
use squall_core::event::Symptom;
use squall_core::outline::Mode;
use squall_core::policy::LONGEST_WITHOUT_CONSENT;
use squall_core::search::{Catalog, Harm, Lab, Set, Sign, Way};
use squall_core::units::format_duration;

use super::extent;
use super::laboratory::Laboratory;
use super::signs::{self, Facts, NO_STORM, STORM};
use crate::survey::whole_seconds;

/// How much longer than its slowest request a delay lasts at least.
const SPARE_TIME: Duration = Duration::from_millis(500);

/// What earlier trials have shown that a scenario needs in order to show the same.
#[derive(Default)]
pub(super) struct Lessons {
    /// The sets after which the services ran, but stayed unhealthy.
    stay_down: BTreeSet<Set>,
    /// How long a request took under each delay, in its first quick trial.
    waits: BTreeMap<usize, Duration>,
    /// The sets under which the wire showed a write being repeated.
    repeat_writes: BTreeSet<Set>,
    /// The value of `amplification` at which a storm on a fallback begins. A single run cannot know how many calls a
    /// fallback usually gets.
    storm_limits: BTreeMap<Set, f64>,
}

impl Lessons {
    pub(super) fn note(&mut self, facts: &Facts<'_>, signs: &[Sign], catalog: &Catalog) {
        let Facts { result, trial, set, stayed_down, .. } = *facts;
        self.repeat_writes.extend(signs.iter().any(|sign| sign.call.is_some()).then(|| set.clone()));
        for member in set.iter().filter(|member| trial.quick && catalog.way_of(**member) == Way::Slow) {
            self.waits.entry(*member).or_insert(signs::longest_wait(result));
        }
        self.stay_down.extend((stayed_down && trial.symptom != Some(Symptom::Crashes)).then(|| set.clone()));
        let judged =
            result.hypotheses.iter().find(|each| each.name == NO_STORM).and_then(|each| each.worst.value);
        if let Some((judged, (_, factor))) = judged.zip(facts.storm()).filter(|_| set.len() > 1) {
            self.storm_limits.insert(set.clone(), (judged * STORM / factor * 10.0).floor() / 10.0);
        }
    }
}

impl Laboratory {
    /// The scenario with only the faults of `set`, and with a hypothesis that `harm` breaks if it may lack one.
    pub(super) fn document_for(&self, set: &Set, harm: Option<Harm>) -> Node {
        let mut document = self.explore.subject.document.clone();
        let value = Value::List(self.lasting_faults(set));
        document.set("faults", Node { origin: document.origin_of("faults").clone(), value });
        let limit = |probe: Option<&str>, metric: &str, operator: &str, value: String| {
            Node::from_json(
                &json!({ "probe": probe, "metric": metric, "operator": operator, "value": value }),
            )
        };
        let experiment = self.experiment();
        let mut added = Vec::new();
        if self.catalog().is_transient(set) {
            let conditions = experiment
                .hypotheses
                .iter()
                .filter(|each| extent::limits_failures(each))
                .map(|each| &each.condition);
            let subjects: BTreeSet<Option<&str>> = conditions
                .map(|condition| match condition.probe {
                    Some(probe) => Some(experiment.probes[probe].outline.name.as_str()),
                    None => condition.load.then_some(squall_core::load::NAME),
                })
                .collect();
            added.extend(
                subjects.into_iter().map(|subject| limit(subject, "error_rate", "<=", "0%".to_owned())),
            );
        }
        let on_calls = match harm {
            Some(Harm::RetryStorm) => {
                let most = self.lessons.storm_limits.get(set).unwrap_or(&STORM);
                let mut storm = limit(None, "amplification", "<", most.to_string());
                storm.set("name", Node::from_json(&NO_STORM.into()));
                Some(storm)
            }
            Some(Harm::Doubled) if self.lessons.repeat_writes.contains(set) => {
                Some(limit(None, "double_writes", "<", "1".to_owned()))
            }
            _ => None,
        };
        if on_calls.is_some() && experiment.baseline < extent::COUNTING_BASELINE {
            document.set("baseline", Node::from_json(&format_duration(extent::COUNTING_BASELINE).into()));
        }
        added.extend(on_calls);
        let can_see_recovery = experiment.probes.iter().any(|probe| probe.outline.mode == Mode::Continuous);
        if harm == Some(Harm::Crash) && self.lessons.stay_down.contains(set) && can_see_recovery {
            let settle = format_duration(self.runner.settle);
            if experiment.recover < self.runner.settle {
                document.set("recover", Node::from_json(&settle.as_str().into()));
            }
            added.push(limit(None, "recovery", "<=", settle));
        }
        if !added.is_empty() {
            let value = Value::List([document.items("hypotheses"), &added].concat());
            document.set("hypotheses", Node { origin: document.origin_of("hypotheses").clone(), value });
        }
        document
    }

    /// The faults of the set. If one is a delay, they last until a request has had the time to go through all its
    /// attempts, since a later attempt would otherwise succeed only because they had ended.
    fn lasting_faults(&self, set: &Set) -> Vec<Node> {
        let mut faults = self.targets.faults_of(set);
        let longest_timeout = extent::timeouts(self.experiment()).max().unwrap_or_default();
        let is_expected_at_once = self.runs_quick_trials() && self.experiment().load.is_none();
        let delays = set.iter().filter(|member| self.catalog().way_of(**member) == Way::Slow);
        let waits = delays.map(|member| {
            self.lessons.waits.get(member).copied().or(is_expected_at_once.then_some(longest_timeout))
        });
        let wait = waits.flatten().reduce(|sum, wait| (sum + wait).min(longest_timeout));
        let needed = wait.map(|wait| whole_seconds(wait + SPARE_TIME).min(LONGEST_WITHOUT_CONSENT));
        if let Some(needed) = needed.filter(|needed| *needed > self.explore.options.duration.0) {
            for fault in faults.iter_mut().filter(|fault| *fault.origin_of("duration") == Origin::Unknown) {
                fault.set("duration", Node::from_json(&format_duration(needed).into()));
            }
        }
        faults
    }
}
