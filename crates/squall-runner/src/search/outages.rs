//! Adds a pause and a kill of each mapped container or workload to a search, as far as the grants allow them.

use squall_core::document::{Node, Value};
use squall_core::map::Dependency;
use squall_core::policy::Need;
use squall_core::search::Way;
use squall_core::words::quote;
use squall_core::{Error, failed};

use super::candidates::outages_of;
use super::explore::Explore;
use super::laboratory::Laboratory;
use crate::admission::plan;

#[derive(Default)]
pub(super) struct Outages {
    /// The places that have been looked at. One with several callers is paused and killed only for the first.
    places: Vec<serde_json::Value>,
    /// The faults that are left out, each with the reason.
    pub(super) omitted: Vec<String>,
}

impl Laboratory {
    /// Call this before the dependency's first call is made a target.
    pub(super) async fn add_outages(&mut self, dependency: &Dependency) {
        let place = dependency.edge.as_ref().and_then(|edge| edge.to.as_ref());
        let Some(place) = place.filter(|place| !self.outages.places.contains(place)) else { return };
        self.outages.places.push(place.clone());
        for (way, fault) in outages_of(&dependency.name, place, self.explore.options.duration) {
            match self.explore.check(way, &fault).await {
                Ok(()) => self.targets.add_outage(&dependency.name, way, fault),
                Err(error) => {
                    let name = quote(fault.get_str("name").unwrap_or_default());
                    self.outages.omitted.push(format!("{name}: {}", error.headline()));
                }
            }
        }
    }
}

impl Explore {
    /// Fails if the fault has no target, or lacks a grant.
    async fn check(&self, way: Way, fault: &Node) -> Result<(), Error> {
        let grants = &self.options.search.grants;
        // Even a server that is started again has lost what it held in memory.
        grants.check(&(way == Way::Killed).then(|| Need::Consent("kill a dependency".to_owned())))?;
        let mut document = self.subject.document.clone();
        document.set("faults", Node { value: Value::List(vec![fault.clone()]), ..Node::default() });
        let loaded =
            self.subject.read_quietly(document).ok_or(failed!("a scenario cannot name its target"))?;
        grants.check(loaded.scenario.needs.iter().map(|(need, _)| need))?;
        plan(&loaded, grants).await?.iter().try_for_each(|planned| grants.check(&planned.needs))
    }
}
