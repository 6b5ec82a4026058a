//! What `explore` does besides its trials when it began with a map: it takes in the dependencies that appear later,
//! and accounts for those that it could not test.

use serde_json::json;
use squall_core::document::{Node, Value};
use squall_core::exit::Exit;
use squall_core::map::{self, Map, Spared};
use squall_core::search::{Dependency, Exploration, Grade};
use squall_core::words::quote;

use super::candidates;
use super::explore::{Explore, candidates_of};
use crate::failure::Result;
use crate::survey::{Survey, apply_grants, proxy_for};

/// The names of the dependencies that were first called during a trial.
#[derive(Default)]
pub(super) struct Newcomers {
    joined: Vec<String>,
    /// Those that got no fault, each with the reason.
    left_out: Vec<(String, &'static str)>,
}

const CHANGES: &str = "its address seems to change from run to run";
const TOO_MANY: &str = "there would be too many combinations";

impl Explore {
    /// The result for a map that leaves nothing to try, or `None` if there is something.
    pub fn without_trials(survey: &Survey) -> Option<(Exploration, Exit)> {
        let advice = survey.advice();
        if survey.has_failed() || (advice.is_none() && survey.targets().next().is_some()) {
            return None;
        }
        let unused = survey.targets().map(|each| Dependency {
            proxy: each.name.clone(),
            grade: Grade::Unused,
            spared: None,
        });
        let nothing = survey
            .map
            .dependencies
            .is_empty()
            .then(|| "the command made no TCP connection that Squall saw".to_owned());
        let result = Exploration {
            name: survey.name.clone(),
            summary: "inconclusive: there was nothing to put a fault on".to_owned(),
            findings: Vec::new(),
            dependencies: unused.chain(spared(&survey.map)).collect(),
            map: Some(survey.map.clone()),
            gaps: gaps_of(&survey.map).chain(advice.or(nothing)).collect(),
            candidates: Vec::new(),
            unsettled: Vec::new(),
            untried_count: 0,
            untried: Vec::new(),
            stopped: None,
            trials: Vec::new(),
            logs: survey.logs.clone(),
        };
        Some((result, Exit::Inconclusive))
    }

    /// Adds what `now` shows and the survey did not, and returns the names of the dependencies that join the search.
    pub(super) fn take_in(&mut self, now: Map, has_landed: bool) -> Result<Vec<String>> {
        let Some(survey) = &mut self.subject.survey else { return Ok(Vec::new()) };
        // A command that calls a new address although no fault touched it would do so in every trial.
        let may_join = has_landed || survey.is_of_a_server();
        let proxies = &self.whole.scenario.environment.proxies;
        let known = &mut survey.map;
        let unseen = now.unseen.into_iter().filter(|gap| gap.kind != "signal" && !known.unseen.contains(gap));
        known.unseen.extend(unseen.collect::<Vec<_>>());
        known.complete &= known.unseen.is_empty();
        let mut joining = Vec::new();
        for mut new in
            now.dependencies.into_iter().filter(|new| !proxies.iter().any(|proxy| proxy.name == new.name))
        {
            apply_grants(&mut new, &self.options.search.grants);
            known
                .dependencies
                .retain(|old| old.spared != Some(Spared::NeverUsed) || old.address != new.address);
            let is_it = |old: &map::Dependency| {
                old.address == new.address || (old.name == new.name && old.spared == new.spared)
            };
            if !known.dependencies.iter().any(is_it) {
                joining.extend(new.spared.is_none().then(|| new.clone()));
                known.dependencies.push(new);
            }
        }
        let joined_before = self.newcomers.joined.len();
        for new in joining {
            if !may_join {
                self.newcomers.left_out.push((new.name, CHANGES));
            } else if self.add_candidates(&new)? {
                self.newcomers.joined.push(new.name);
            } else {
                self.newcomers.left_out.push((new.name, TOO_MANY));
            }
        }
        Ok(self.newcomers.joined[joined_before..].to_vec())
    }

    /// Adds the dependency's proxy and faults. Returns false if the search has no room for them.
    fn add_candidates(&mut self, dependency: &map::Dependency) -> Result<bool> {
        let mut alone = self.subject.document.clone();
        alone.set("proxies", Node::from_json(&json!([proxy_for(dependency)])));
        alone.set("faults", candidates::for_proxies(&self.subject.invocation, &alone, self.options.duration));
        let mut document = self.subject.document.clone();
        for key in ["proxies", "faults"] {
            let value = Value::List([document.items(key), alone.items(key)].concat());
            document.set(key, Node { origin: document.origin_of(key).clone(), value });
        }
        let whole = self.subject.read(document.clone(), &self.options.search, false)?;
        let candidates = candidates_of(&whole.scenario, true)?;
        if !self.explorer.widen(candidates.clone()) {
            return Ok(false);
        }
        self.names =
            whole.scenario.experiment.faults.iter().map(|fault| fault.outline.name.clone()).collect();
        (self.subject.document, self.whole, self.candidates) = (document, whole, candidates);
        Ok(true)
    }

    /// Adds the dependencies that got no fault to those that were graded, and says what the search could not test.
    pub(super) fn complete_from_the_map(
        &self,
        mut graded: Vec<Dependency>,
    ) -> (Vec<Dependency>, Vec<String>) {
        let Some(survey) = &self.subject.survey else { return (graded, Vec::new()) };
        let mut gaps: Vec<String> = gaps_of(&survey.map).chain(survey.missing_pages()).collect();
        for each in graded.iter_mut().filter(|each| each.grade == Grade::Unused) {
            let was_reached = survey.targets().any(|target| target.name == each.proxy && target.is_reached);
            if was_reached || self.newcomers.joined.contains(&each.proxy) {
                each.grade = Grade::Unknown;
                gaps.push(format!("{} is called, but no fault on it touched anything", quote(&each.proxy)));
            }
        }
        for (name, why) in &self.newcomers.left_out {
            graded.push(Dependency { proxy: name.clone(), grade: Grade::Unknown, spared: Some(why) });
            gaps.push(format!("{} got no fault: {why}", quote(name)));
        }
        graded.extend(spared(&survey.map));
        (graded, gaps)
    }
}

fn spared(map: &Map) -> impl Iterator<Item = Dependency> {
    map.dependencies.iter().filter_map(|each| {
        Some(Dependency {
            proxy: each.name.clone(),
            grade: Grade::Unknown,
            spared: Some(each.spared?.reason()),
        })
    })
}

fn gaps_of(map: &Map) -> impl Iterator<Item = String> {
    let spared = map.dependencies.iter().filter_map(|each| {
        let why = each.spared.filter(|why| why.leaves_a_gap())?;
        Some(format!("{} ({}) got no fault: {}", quote(&each.name), each.address, why.reason()))
    });
    // An interrupted call hides no dependency, and each trial allows for those by itself.
    spared.chain(map.unseen.iter().filter(|gap| gap.kind != "signal").map(|gap| gap.detail.clone()))
}
