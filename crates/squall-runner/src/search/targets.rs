//! Keeps the catalog of `explore`: a target for each call that has been seen, and the fault of each candidate.

use std::collections::BTreeMap;

use squall_core::diagnostic::Diagnostics;
use squall_core::document::{Node, Value};
use squall_core::scenario::{Override, Scenario, ScenarioFault};
use squall_core::search::{Catalog, Set, Target, Way};
use squall_proxy::{Activity, CallName, Dialect};

use super::calls::{Call, Calls};
use super::candidates::{self, FaultMaker, Speech};
use super::trial_runner::TrialRunner;

/// How many routes or statements of one dependency get faults of their own: with quick trials, and without.
pub(super) const MOST_PARTS: [usize; 2] = [24, 6];

pub(super) struct Targets {
    pub(super) catalog: Catalog,
    /// The entry of `faults` for each candidate.
    faults: Vec<Node>,
    /// `None` if the candidates are the file's own faults.
    making: Option<Making>,
}

pub(super) struct Making {
    pub(super) maker: FaultMaker,
    pub(super) overrides: Vec<Override>,
    pub(super) most_parts: usize,
    /// What the proxies speak that were first called before the search could follow them.
    pub(super) spoken: BTreeMap<String, Speech>,
    pub(super) known: BTreeMap<Call, usize>,
    /// How often one round of requests makes each call that every round makes.
    pub(super) times: BTreeMap<Call, u64>,
    /// The faults on the containers or pods behind each proxy.
    pub(super) outages: BTreeMap<String, Vec<(Way, Node)>>,
}

/// The name of the proxy that a fault acts through.
pub(super) fn proxy_of<'a>(fault: &ScenarioFault, scenario: &'a Scenario) -> Option<&'a str> {
    let key = fault.fault.declaration().proxy?.key();
    let proxy = scenario.environment.proxies.iter().find(|proxy| proxy.keys().contains(&key))?;
    Some(&proxy.name)
}

impl Targets {
    pub(super) fn written(scenario: &Scenario, document: &Node) -> Self {
        let mut catalog = Catalog::default();
        for fault in &scenario.experiment.faults {
            let target = Target { proxy: proxy_of(fault, scenario).map(str::to_owned), ..Target::default() };
            catalog.add(target, [(fault.outline.name.clone(), Way::Written)]);
        }
        Self { catalog, faults: document.items("faults").to_vec(), making: None }
    }

    pub(super) fn generated(making: Making) -> Self {
        Self { catalog: Catalog::default(), faults: Vec::new(), making: Some(making) }
    }

    pub(super) fn are_generated(&self) -> bool {
        self.making.is_some()
    }

    pub(super) fn note_speech(&mut self, proxy: &str, speech: Speech) {
        self.making.iter_mut().for_each(|making| _ = making.spoken.insert(proxy.to_owned(), speech));
    }

    pub(super) fn add_outage(&mut self, proxy: &str, way: Way, fault: Node) {
        if let Some(making) = &mut self.making {
            making.outages.entry(proxy.to_owned()).or_default().push((way, fault));
        }
    }

    pub(super) fn note_times(&mut self, times: BTreeMap<Call, u64>) {
        if let Some(making) = &mut self.making {
            making.times = times;
        }
    }

    pub(super) fn faults_of(&self, set: &Set) -> Vec<Node> {
        set.iter().map(|member| self.faults[*member].clone()).collect()
    }

    /// The targets of these calls, which are added if they are new. A written fault outside proxies is always among
    /// them, since nothing tells whether it would be felt.
    pub(super) fn of_calls(&mut self, calls: &Calls, runner: &TrialRunner) -> Set {
        let Some(making) = &mut self.making else {
            let is_called = |target: &Target| {
                target.proxy.as_ref().is_none_or(|proxy| calls.contains(&(proxy.clone(), None)))
            };
            return (0..)
                .zip(&self.catalog.targets)
                .filter(|(_, target)| is_called(target))
                .map(|(index, _)| index)
                .collect();
        };
        let new = calls.iter().filter(|call| !making.known.contains_key(*call));
        let mut new: Vec<_> = new.map(|call| (call, runner.calls.activity(&call.0))).collect();
        // If there is no room for all routes, the writes matter most.
        new.sort_by_key(|((_, part), activity)| (part.is_some(), !writes(activity, part.as_ref())));
        for (call @ (proxy, part), activity) in new {
            let text = part.as_ref().map(candidates::describe);
            let shown = text.as_ref().map(|text| runner.environment().redact(text));
            let parts = self
                .catalog
                .targets
                .iter()
                .filter(|known| known.proxy.as_ref() == Some(proxy) && known.call.is_some());
            let gets_faults = part.as_ref().is_none_or(|part| {
                candidates::can_match(part) && shown == text && parts.count() < making.most_parts
            });
            let writes = writes(&activity, part.as_ref());
            let speech = making.speech_of(proxy, &activity);
            let mut faults = making.maker.for_calls(proxy, speech, part.as_ref(), writes || part.is_none());
            // The faults on later calls go on each route, or on the whole dependency if it has only one route.
            let times = making.times.get(call).filter(|_| part.is_some() || activity.calls.len() == 1);
            faults.extend(making.maker.for_later_calls(
                proxy,
                speech,
                part.as_ref(),
                times.copied().unwrap_or(0),
            ));
            faults
                .extend(making.outages.get(proxy).filter(|_| part.is_none()).into_iter().flatten().cloned());
            faults.retain(|_| gets_faults);
            let names = faults
                .iter()
                .map(|(way, fault)| (fault.get_str("name").unwrap_or_default().to_owned(), *way));
            let target = Target { proxy: Some(proxy.clone()), call: shown, writes, candidates: Vec::new() };
            making.known.insert(call.clone(), self.catalog.add(target, names));
            self.faults.extend(making.overridden(faults.into_iter().map(|(_, fault)| fault).collect()));
        }
        calls.iter().map(|call| making.known[call]).collect()
    }
}

impl Making {
    /// A proxy whose calls cannot be read, as under TLS, gets the faults on bytes whatever its file says.
    fn speech_of(&self, proxy: &str, activity: &Activity) -> Speech {
        let spoken = self.spoken.get(proxy).copied();
        let speech = match (activity.calls.keys().next(), activity.dialect) {
            (None, _) => spoken,
            (Some(CallName::Request { .. }), _) => Some(Speech::Http),
            (Some(CallName::Statement(_)), Some(Dialect::Redis)) => Some(Speech::Redis),
            (Some(CallName::Statement(_)), Some(_)) => Some(Speech::Sql),
            (Some(CallName::Statement(_)), None) => spoken.or(self.maker.declared_speech(proxy)),
        };
        speech.unwrap_or(Speech::Opaque)
    }

    /// The faults with the parameters of `--set`, whose errors show when a trial's scenario is read.
    fn overridden(&self, faults: Vec<Node>) -> Vec<Node> {
        let mut document = Node::default();
        document.set("faults", Node { value: Value::List(faults), ..Node::default() });
        self.overrides.iter().for_each(|each| _ = each.apply(&mut document, &mut Diagnostics::default()));
        document.items("faults").to_vec()
    }
}

/// Whether the call, or with `None` any call through the proxy, may be a write. Bytes that are not read may be.
fn writes(activity: &Activity, part: Option<&CallName>) -> bool {
    match part {
        Some(part) => activity.calls.get(part).is_some_and(|count| count.writes),
        None => activity.calls.is_empty() || activity.calls.values().any(|count| count.writes),
    }
}
