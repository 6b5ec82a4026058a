//! Counts the calls that reach each fault's proxy, from which the judge tells how callers retry.

use std::collections::BTreeMap;
use std::sync::Arc;

use squall_core::event::{EventKind, WriteTally};
use squall_core::fault::{Declaration, Impact, Layer};
use squall_core::map::route_of;
use squall_core::scenario::Experiment;
use squall_proxy::{Proxy, ProxySet, WatchedWrites, WriteCount};

/// The call counter of each fault. `None` unless the fault acts on the calls of one of the run's own proxies.
pub(super) struct Calls<'a>(Vec<Option<Counter<'a>>>);

struct Counter<'a> {
    proxy: &'a Arc<Proxy>,
    /// Set if the fault withholds answers.
    watched: Option<Arc<WatchedWrites>>,
    at_baseline: u64,
    at_inject: Counts,
    at_start: Option<Counts>,
}

#[derive(Default)]
struct Counts {
    calls: u64,
    writes: BTreeMap<String, WriteCount>,
}

impl Counter<'_> {
    fn read(&self) -> Counts {
        let writes = self.watched.as_ref().map(|watched| watched.counts()).unwrap_or_default();
        Counts { calls: self.proxy.requests().unwrap_or_default() - self.at_baseline, writes }
    }
}

impl<'a> Calls<'a> {
    /// Starts counting. Call it as the baseline begins.
    pub(super) fn new(experiment: &Experiment, proxies: &'a ProxySet) -> Self {
        let declared: Vec<_> = experiment.faults.iter().map(|each| each.fault.declaration()).collect();
        let proxy_of = |fault: &Declaration| proxies.get(&fault.proxy.as_ref()?.key());
        // A fault on connections stops calls before the proxy has read them, so that proxy's count would be too low.
        let on_connections = declared.iter().filter(|fault| fault.layer == Layer::Connections);
        let undercounting: Vec<_> = on_connections.filter_map(proxy_of).collect();
        let mut counters: Vec<Option<Counter<'a>>> = Vec::new();
        for (declared, fault) in declared.iter().zip(&experiment.faults) {
            let proxy = proxy_of(declared)
                .filter(|proxy| !undercounting.iter().any(|other| Arc::ptr_eq(other, proxy)));
            let counter = proxy.and_then(|proxy| {
                let at_baseline = proxy.requests()?;
                let watched =
                    matches!(fault.outline.impact, Impact::LosesAnswers | Impact::Slows).then(|| {
                        let mut others =
                            counters.iter().flatten().filter(|other| Arc::ptr_eq(other.proxy, proxy));
                        others
                            .find_map(|other| other.watched.clone())
                            .unwrap_or_else(|| proxy.watch_writes(|call| call.spell(route_of)).into())
                    });
                Some(Counter { proxy, watched, at_baseline, at_inject: Counts::default(), at_start: None })
            });
            counters.push(counter);
        }
        Self(counters)
    }

    pub(super) fn inject_begins(&mut self) {
        self.0.iter_mut().flatten().for_each(|counter| counter.at_inject = counter.read());
    }

    pub(super) fn fault_begins(&mut self, fault: usize) {
        self.0[fault].iter_mut().for_each(|counter| counter.at_start = Some(counter.read()));
    }

    pub(super) fn fault_ends(&self, fault: usize) -> Option<EventKind> {
        let counter = self.0[fault].as_ref()?;
        let (before, start, end) = (&counter.at_inject, counter.at_start.as_ref()?, counter.read());
        let writes = end.writes.into_iter().filter_map(|(call, now)| {
            let [before, start] =
                [before, start].map(|counts| counts.writes.get(&call).copied().unwrap_or_default());
            let (withheld, repeated) =
                (now.withheld.saturating_sub(start.withheld), now.repeated - start.repeated);
            let (before, during) = (before.carried_out, now.carried_out - start.carried_out);
            (withheld + repeated > 0).then_some(WriteTally {
                call,
                before,
                during,
                withheld,
                repeated,
                has_keys: now.keyed > 0,
            })
        });
        Some(EventKind::CallsCounted {
            fault,
            before: before.calls,
            during: end.calls - start.calls,
            writes: writes.collect(),
        })
    }
}
