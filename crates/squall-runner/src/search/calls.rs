//! Tells which dependencies, routes and statements were called between two moments.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use squall_core::event::{Event, EventKind, Sink};
use squall_core::map::{Rate, route_of};
use squall_proxy::{Activity, CallName, ProxySet};

/// A proxy's name, with one of its routes or statements or with `None` for anything that reaches it.
pub(super) type Call = (String, Option<CallName>);
pub(super) type Calls = BTreeSet<Call>;

/// The proxies whose calls a search follows.
pub(super) struct CallWatch {
    proxies: Arc<ProxySet>,
    names: Vec<String>,
    /// How often each proxy was called with no fault.
    rates: BTreeMap<String, Rate>,
}

/// The calls and the connections that each proxy had had at some moment.
pub(super) struct Reading {
    taken: Instant,
    totals: Vec<(u64, u64)>,
}

/// How often each call had been made by some moment.
#[derive(Clone, Default)]
pub(super) struct Counts {
    named: BTreeMap<Call, u64>,
    /// The requests and statements of each proxy, with those whose names its census had no room for.
    all: BTreeMap<String, u64>,
}

impl CallWatch {
    pub(super) fn new(proxies: Arc<ProxySet>) -> Self {
        Self { proxies, names: Vec::new(), rates: BTreeMap::new() }
    }

    pub(super) fn follow(&mut self, name: &str) {
        self.proxies.get(name).inspect(|proxy| proxy.start_census(route_of));
        self.names.push(name.to_owned());
    }

    pub(super) fn follows_any(&self) -> bool {
        !self.names.is_empty()
    }

    pub(super) fn activity(&self, name: &str) -> Activity {
        self.proxies.get(name).map(|proxy| proxy.activity()).unwrap_or_default()
    }

    pub(super) fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        for name in &self.names {
            let activity = self.activity(name);
            counts.all.insert(name.clone(), activity.all_calls());
            let Activity { total, calls, .. } = activity;
            let parts = calls.into_iter().map(|(call, count)| ((name.clone(), Some(call)), count.calls));
            counts.named.extend(parts.chain([((name.clone(), None), total)]));
        }
        counts
    }

    pub(super) fn reading(&self) -> Reading {
        let totals = self.names.iter().map(|name| {
            let activity = self.activity(name);
            (activity.all_calls(), activity.connections)
        });
        Reading { taken: Instant::now(), totals: totals.collect() }
    }

    /// Takes the time since `earlier`, in which there was no fault, for the rates of the proxies that have none yet.
    pub(super) fn measure_rates(&mut self, earlier: &Reading) {
        let now = self.reading();
        for (name, (after, before)) in self.names.iter().zip(now.totals.iter().zip(&earlier.totals)) {
            if let Some(rate) =
                Rate::measure(after.0 - before.0, after.1 - before.1, now.taken - earlier.taken)
            {
                self.rates.entry(name.clone()).or_insert(rate);
            }
        }
    }

    pub(super) fn rate(&self, name: &str) -> Option<Rate> {
        self.rates.get(name).copied()
    }

    /// The calls since `earlier`.
    pub(super) fn since(&self, earlier: &Counts) -> Calls {
        self.counts().more_than(earlier, 1)
    }
}

impl Counts {
    /// How often the call has been made since `earlier`. For a whole proxy, that is its requests and statements
    /// together, without those that only set up a session.
    pub(super) fn times(&self, call: &Call, earlier: &Self) -> u64 {
        let count = |counts: &Self| match call {
            (proxy, None) => counts.all.get(proxy).copied().unwrap_or(0),
            _ => counts.named.get(call).copied().unwrap_or(0),
        };
        count(self).saturating_sub(count(earlier))
    }

    /// The calls that have been made at least `times` more often than they had at `earlier`.
    pub(super) fn more_than(&self, earlier: &Self, times: u64) -> Calls {
        let has_grown = |(call, now): &(&Call, &u64)| **now >= earlier.named.get(call).unwrap_or(&0) + times;
        self.named.iter().filter(has_grown).map(|(call, _)| call.clone()).collect()
    }
}

/// The counts of calls as a run's baseline began, as inject began and as inject ended, as far as it got.
#[derive(Default)]
pub(super) struct PhaseCounts(Vec<Counts>);

impl PhaseCounts {
    pub(super) fn calls_of_inject(&self) -> Calls {
        if let [_, began, ended] = self.0.as_slice() { ended.more_than(began, 1) } else { Calls::new() }
    }

    /// The requests and statements through a proxy in the baseline, and in inject.
    pub(super) fn through(&self, proxy: &str) -> Option<(u64, u64)> {
        let ([first, began, ended], call) = (self.0.first_chunk()?, (proxy.to_owned(), None));
        Some((began.times(&call, first), ended.times(&call, began)))
    }
}

/// Follows a run, and counts the calls at the edges of its phases.
pub(super) struct PhaseWatch<'a> {
    pub(super) watch: &'a CallWatch,
    pub(super) counts: PhaseCounts,
}

impl Sink for PhaseWatch<'_> {
    fn event(&mut self, event: &Event) {
        let is_an_edge = matches!(event.kind, EventKind::PhaseStarted { .. } | EventKind::PhasesEnded);
        if is_an_edge && self.counts.0.len() < 3 {
            self.counts.0.push(self.watch.counts());
        }
    }
}
