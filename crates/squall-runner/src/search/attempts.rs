//! Works out how many attempts a service makes at a call that fails.

use std::collections::BTreeMap;
use std::time::Duration;

use squall_core::outline::Phase;
use squall_core::result::{RunResult, Verdict};
use squall_core::search::{Catalog, Set};

use super::calls::PhaseCounts;
use super::signs::{load_phase, samples};

/// What requests did under each set that held. A fallback has no baseline, so its attempts are compared with that.
#[derive(Default)]
pub(super) struct Attempts {
    /// The calls that a request makes to each fallback's proxy.
    calls: BTreeMap<(Set, String), f64>,
    /// The least time that the set added to a request.
    times: BTreeMap<Set, Duration>,
}

/// What the fault did that multiplied the calls to its proxy most.
#[derive(Clone, Copy)]
pub(super) struct Retries {
    pub(super) culprit: usize,
    pub(super) factor: f64,
    /// The time that this fault added to a request, beyond that of the others.
    pub(super) time: Option<Duration>,
}

impl Attempts {
    /// Takes note of a trial in which the targets in `called` were called.
    pub(super) fn note(
        &mut self,
        set: &Set,
        result: &RunResult,
        counts: &PhaseCounts,
        catalog: &Catalog,
        called: &Set,
    ) -> Option<Retries> {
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
            self.calls.extend(
                per_request(proxy, Phase::Inject).map(|usual| ((set.clone(), proxy.to_owned()), usual)),
            );
        }
        let time = time_added(result);
        if let Some(time) = time.filter(|_| result.verdict == Verdict::Held) {
            self.times.entry(set.clone()).and_modify(|known| *known = time.min(*known)).or_insert(time);
        }
        let retries = set.iter().filter_map(|&culprit| {
            let proxy = catalog.target_of(culprit).proxy.as_deref()?;
            let others = set - &Set::from([culprit]);
            let time =
                time.map(|time| time.saturating_sub(self.times.get(&others).copied().unwrap_or_default()));
            // Beside other faults, a dependency may get more calls because it stands in for their targets.
            let usual = match others.is_empty() {
                true => per_request(proxy, Phase::Steady)?,
                false => *self.calls.get(&(others, proxy.to_owned()))?,
            };
            Some(Retries { culprit, factor: per_request(proxy, Phase::Inject)? / usual, time })
        });
        retries.max_by(|one, other| one.factor.total_cmp(&other.factor))
    }
}

/// The time that the faults added to a request.
fn time_added(result: &RunResult) -> Option<Duration> {
    let (began, ended) = result.fault_log.first().and_then(|fault| fault.start_s.zip(fault.end_s))?;
    let fastest = |probe: &str, phase: Phase| {
        // A sample that the fault's end cut short has made only some of its attempts.
        let whole = samples(result, phase).filter(|each| each.offset_s + each.latency.as_secs_f64() <= ended);
        whole
            .filter(|each| each.name == probe && (phase == Phase::Steady || each.offset_s >= began))
            .map(|each| each.latency)
            .min()
    };
    let of_probes = result.probe_summary.iter().filter_map(|probe| {
        Some(fastest(&probe.name, Phase::Inject)?.saturating_sub(fastest(&probe.name, Phase::Steady)?))
    });
    let of_load = load_phase(result, Phase::Inject).zip(load_phase(result, Phase::Steady));
    let of_load = of_load.map(|(inject, steady)| inject.figures.p95.saturating_sub(steady.figures.p95));
    of_probes.chain(of_load).max()
}
