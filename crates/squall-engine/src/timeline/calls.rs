//! Counts the requests that reach each fault's proxy, from which the judge tells how much callers retry.

use std::sync::Arc;

use squall_core::address::Protocol;
use squall_core::event::EventKind;
use squall_core::fault::Declaration;
use squall_core::scenario::Experiment;
use squall_proxy::{Proxy, ProxySet};

/// The request counter of each fault. `None` unless the fault acts through one of the run's own HTTP proxies.
pub(super) struct Calls<'a>(Vec<Option<Counter<'a>>>);

struct Counter<'a> {
    proxy: &'a Proxy,
    at_baseline: u64,
    before_inject: u64,
    at_start: Option<u64>,
}

impl<'a> Calls<'a> {
    /// Starts counting. Call it as the baseline begins.
    pub(super) fn new(experiment: &Experiment, proxies: &'a ProxySet) -> Self {
        let declared: Vec<_> = experiment.faults.iter().map(|each| each.fault.declaration()).collect();
        let proxy_of = |fault: &Declaration| proxies.get(&fault.proxy.as_ref()?.key());
        // A fault on connections stops calls before the proxy has read them, so that proxy's count would be too low.
        let on_connections = declared.iter().filter(|fault| fault.protocol == Some(Protocol::Tcp));
        let undercounting: Vec<_> = on_connections.filter_map(proxy_of).collect();
        let counters = declared.iter().map(|fault| {
            let proxy = proxy_of(fault)
                .filter(|proxy| !undercounting.iter().any(|other| Arc::ptr_eq(other, proxy)))?;
            Some(Counter { proxy, at_baseline: proxy.requests()?, before_inject: 0, at_start: None })
        });
        Self(counters.collect())
    }

    pub(super) fn inject_begins(&mut self) {
        for counter in self.0.iter_mut().flatten() {
            counter.before_inject = counter.proxy.requests().unwrap_or_default() - counter.at_baseline;
        }
    }

    pub(super) fn fault_begins(&mut self, fault: usize) {
        self.0[fault].iter_mut().for_each(|counter| counter.at_start = counter.proxy.requests());
    }

    pub(super) fn fault_ends(&self, fault: usize) -> Option<EventKind> {
        let counter = self.0[fault].as_ref()?;
        let during = counter.proxy.requests()? - counter.at_start?;
        Some(EventKind::CallsCounted { fault, before: counter.before_inject, during })
    }
}
