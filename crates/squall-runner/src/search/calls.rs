//! Tells which dependencies, routes and statements were called between two moments.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use squall_core::event::{Event, EventKind, Sink};
use squall_core::map::route_of;
use squall_core::outline::Phase;
use squall_proxy::{Activity, CallName, ProxySet};

/// A proxy's name, with one of its routes or statements or with `None` for anything that reaches it.
pub(super) type Call = (String, Option<CallName>);
pub(super) type Calls = BTreeSet<Call>;

/// The proxies whose calls a search follows.
pub(super) struct CallWatch {
    proxies: Arc<ProxySet>,
    names: Vec<String>,
}

/// How often each call had been made by some moment.
#[derive(Clone, Default)]
pub(super) struct Counts(BTreeMap<Call, u64>);

impl CallWatch {
    pub(super) fn new(proxies: Arc<ProxySet>) -> Self {
        Self { proxies, names: Vec::new() }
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
        let each = self.names.iter().flat_map(|name| {
            let Activity { total, calls, .. } = self.activity(name);
            let parts = calls.into_iter().map(|(call, count)| ((name.clone(), Some(call)), count.calls));
            parts.chain([((name.clone(), None), total)])
        });
        Counts(each.collect())
    }

    /// The calls since `earlier`.
    pub(super) fn since(&self, earlier: &Counts) -> Calls {
        self.counts().more_than(earlier, 1)
    }
}

impl Counts {
    /// The calls that have been made at least `times` more often than they had at `earlier`.
    pub(super) fn more_than(&self, earlier: &Self, times: u64) -> Calls {
        let has_grown = |(call, now): &(&Call, &u64)| **now >= earlier.0.get(call).unwrap_or(&0) + times;
        self.0.iter().filter(has_grown).map(|(call, _)| call.clone()).collect()
    }
}

/// Follows a run, and notes the calls of its inject phase.
pub(super) struct InjectWatch<'a> {
    watch: &'a CallWatch,
    began: Option<Counts>,
    pub(super) calls: Calls,
}

impl<'a> InjectWatch<'a> {
    pub(super) fn new(watch: &'a CallWatch) -> Self {
        Self { watch, began: None, calls: Calls::new() }
    }
}

impl Sink for InjectWatch<'_> {
    fn event(&mut self, event: &Event) {
        match event.kind {
            EventKind::PhaseStarted { phase: Phase::Inject } => self.began = Some(self.watch.counts()),
            EventKind::PhaseStarted { phase: Phase::Recover } | EventKind::PhasesEnded => {
                self.calls.extend(self.began.take().iter().flat_map(|began| self.watch.since(began)));
            }
            _ => {}
        }
    }
}
