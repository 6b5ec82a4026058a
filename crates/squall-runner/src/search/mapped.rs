//! What `explore` does besides its trials when it began with a map: it takes in the dependencies that appear later,
//! and accounts for those that it could not test.

use squall_core::document::{Node, Value};
use squall_core::exit::Exit;
use squall_core::map::{self, Map, Spared};
use squall_core::result::Verdict;
use squall_core::search::{Dependency, Exploration, Grade};
use squall_core::words::quote;

use super::calls::Calls;
use super::candidates::Speech;
use super::explore::Explore;
use super::laboratory::Laboratory;
use crate::failure::Result;
use crate::notice::Notice;
use crate::survey::{Survey, apply_grants, proxy_for};

/// The names of the dependencies that were first called during a trial, and got no fault.
#[derive(Default)]
pub(super) struct Newcomers(Vec<String>);

const CHANGES: &str = "its address seems to change from run to run";

impl Laboratory {
    /// Has the dependencies join the search that the map now shows for the first time, and gives their calls. A command
    /// that calls a new address although no fault touched it would do so in every trial, so that may not join.
    pub(super) async fn take_in_newcomers(&mut self, has_fault_landed: bool) -> Result<Calls> {
        let Some(mut map) = self.runner.environment().map().await else { return Ok(Calls::new()) };
        // In a stack, a new caller is a new dependency, and only the search knows when that appeared.
        let in_a_stack = map.dependencies.iter_mut().filter(|each| each.edge.is_some());
        in_a_stack
            .flat_map(|each| &mut each.sources)
            .for_each(|new| new.first_under_fault = has_fault_landed);
        let may_join = has_fault_landed || self.experiment().command.is_none();
        let mut calls = Calls::new();
        for new in self.explore.take_in(map) {
            if !may_join {
                self.explore.newcomers.0.push(new.name);
                continue;
            }
            let proxy = Node::from_json(&proxy_for(&new));
            self.targets.note_speech(&new.name, Speech::of(proxy.get_str("protocol").unwrap_or_default()));
            self.explore.add_proxy(proxy)?;
            self.runner.calls.follow(&new.name);
            self.add_outages(&new).await;
            let note = format!("{} was called for the first time, and joins the search", quote(&new.name));
            self.explore.subject.invocation.notify(Notice::Note(&note));
            calls.insert((new.name, None));
        }
        Ok(calls)
    }
}

impl Explore {
    /// The result for a map that leaves nothing to try, or `None` if there is something.
    pub fn without_trials(survey: &Survey) -> Option<(Exploration, Exit)> {
        let advice = survey.advice();
        if survey.has_failed() || (advice.is_none() && survey.targets().next().is_some()) {
            return None;
        }
        let unused = survey.targets().map(|each| Dependency::new(&each.name, Grade::Unused));
        let nothing = survey
            .map
            .dependencies
            .is_empty()
            .then(|| "the command made no TCP connection that Squall saw".to_owned());
        let result = Exploration {
            name: survey.name.clone(),
            summary: "inconclusive: there was nothing to put a fault on".to_owned(),
            verdict: Verdict::Inconclusive,
            findings: Vec::new(),
            no_longer_found: Vec::new(),
            covered: Vec::new(),
            not_covered: Vec::new(),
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

    /// Adds what `now` shows and the survey did not, and returns the new dependencies that may get faults.
    fn take_in(&mut self, now: Map) -> Vec<map::Dependency> {
        let Some(survey) = &mut self.subject.survey else { return Vec::new() };
        let proxies = &self.whole.scenario.environment.proxies;
        let known = &mut survey.map;
        let unseen = now.unseen.into_iter().filter(|gap| gap.kind != "signal" && !known.unseen.contains(gap));
        known.unseen.extend(unseen.collect::<Vec<_>>());
        known.complete &= known.unseen.is_empty();
        for old in &mut known.dependencies {
            let is_listed = proxies.iter().any(|proxy| proxy.name == old.name);
            for new in &now.dependencies {
                if (is_listed && new.name == old.name) || (new.address == old.address && new.edge == old.edge)
                {
                    old.add_callers_of(new);
                }
            }
        }
        let mut joining = Vec::new();
        for mut new in
            now.dependencies.into_iter().filter(|new| !proxies.iter().any(|proxy| proxy.name == new.name))
        {
            apply_grants(&mut new, &self.options.search.grants);
            let has_its_ends = |old: &map::Dependency| old.address == new.address && old.edge == new.edge;
            known.dependencies.retain(|old| old.spared != Some(Spared::NeverUsed) || !has_its_ends(old));
            let is_it = |old: &map::Dependency| {
                has_its_ends(old) || (old.name == new.name && old.spared == new.spared)
            };
            if !known.dependencies.iter().any(is_it) {
                joining.extend(new.spared.is_none().then(|| new.clone()));
                known.dependencies.push(new);
            }
        }
        joining
    }

    fn add_proxy(&mut self, proxy: Node) -> Result<()> {
        let document = &mut self.subject.document;
        let value = Value::List([document.items("proxies"), &[proxy]].concat());
        document.set("proxies", Node { origin: document.origin_of("proxies").clone(), value });
        self.whole = self.subject.read(self.subject.document.clone(), &self.options.search, false)?;
        Ok(())
    }

    /// Adds the dependencies that got no fault to those that were graded, and to `gaps` what the search could not test.
    pub(super) fn complete_from_the_map(
        &self,
        mut graded: Vec<Dependency>,
        gaps: &mut Vec<String>,
    ) -> Vec<Dependency> {
        let Some(survey) = &self.subject.survey else { return graded };
        gaps.extend(gaps_of(&survey.map).chain(survey.missing_pages()));
        for each in graded.iter_mut().filter(|each| each.grade == Grade::Unused) {
            if survey.targets().any(|target| target.name == each.proxy && target.is_reached) {
                each.grade = Grade::Unknown;
                gaps.push(format!(
                    "{} was called while the command was mapped, but never again",
                    quote(&each.proxy)
                ));
            }
        }
        for name in &self.newcomers.0 {
            graded.push(Dependency {
                spared: Some(CHANGES.to_owned()),
                ..Dependency::new(name, Grade::Unknown)
            });
            gaps.push(format!("{} got no fault: {CHANGES}", quote(name)));
        }
        graded.extend(spared(&survey.map));
        graded
    }
}

fn spared(map: &Map) -> impl Iterator<Item = Dependency> {
    map.dependencies.iter().filter_map(|each| {
        Some(Dependency {
            spared: Some(each.spared?.reason().to_owned()),
            ..Dependency::new(&each.name, Grade::Unknown)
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
