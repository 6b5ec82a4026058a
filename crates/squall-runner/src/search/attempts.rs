//! Works out how many attempts a service makes at a call that fails.

use std::collections::BTreeMap;

use squall_core::outline::Phase;
use squall_core::result::{RunResult, Verdict};
use squall_core::search::{Catalog, Set};

use super::calls::PhaseCounts;
use super::signs::{load_phase, samples};

/// The calls that a request makes to each proxy under each set that held. A fallback has no baseline, so its attempts
/// are compared with these.
#[derive(Default)]
pub(super) struct Attempts(BTreeMap<(Set, String), f64>);

impl Attempts {
    /// Takes note of a trial in which the targets in `called` were called. Gives the fault that multiplied the calls to
    /// its proxy most, with the factor.
    pub(super) fn note(
        &mut self,
        set: &Set,
        result: &RunResult,
        counts: &PhaseCounts,
        catalog: &Catalog,
        called: &Set,
    ) -> Option<(usize, f64)> {
        let per_request = |proxy: &str, phase: Phase| {
            let (before, during) = counts.through(proxy)?;
            let requests = samples(result, phase).count() as u64
                + load_phase(result, phase).map_or(0, |load| load.figures.samples);
            let calls = if phase == Phase::Steady { before } else { during };
            (calls > 0 && requests > 0).then(|| calls as f64 / requests as f64)
        };
        let fallbacks = called.iter().filter_map(|target| catalog.targets[*target].proxy.as_deref());
        for proxy in fallbacks
            .filter(|proxy| result.verdict == Verdict::Held && per_request(proxy, Phase::Steady).is_none())
        {
            self.0.extend(
                per_request(proxy, Phase::Inject).map(|usual| ((set.clone(), proxy.to_owned()), usual)),
            );
        }
        let factors = set.iter().filter_map(|member| {
            let proxy = catalog.target_of(*member).proxy.as_deref()?;
            // Beside other faults, a dependency may get more calls because it stands in for their targets.
            let usual = match set - &Set::from([*member]) {
                others if others.is_empty() => per_request(proxy, Phase::Steady)?,
                others => *self.0.get(&(others, proxy.to_owned()))?,
            };
            Some((*member, per_request(proxy, Phase::Inject)? / usual))
        });
        factors.max_by(|one, other| one.1.total_cmp(&other.1))
    }
}
