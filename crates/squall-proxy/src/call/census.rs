//! Counts a proxy's calls by route or statement, so that a search can tell what each trial reached.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use crate::protocol::database::Dialect;
use crate::rule::CallName;

/// Further routes and statements are counted together, without their names.
const MOST_NAMES: usize = 200;

/// Takes the ids and secrets out of a path, given whether it is that of a gRPC call.
pub type RouteOf = fn(&str, bool) -> String;

/// What has reached a proxy so far, whatever the rules then did to it.
#[derive(Clone, Debug, Default)]
pub struct Activity {
    /// A number that grows with each connection, each call and each byte from a client.
    pub total: u64,
    pub connections: u64,
    /// The calls since [`crate::Proxy::start_census`]. The path of a request is its route.
    pub calls: BTreeMap<CallName, CallCount>,
    /// The calls that `calls` had no room for.
    pub unnamed_calls: u64,
    /// The database that the upstream has turned out to be.
    pub dialect: Option<Dialect>,
}

impl Activity {
    /// How many requests and statements the census has counted.
    pub fn all_calls(&self) -> u64 {
        self.calls.values().map(|count| count.calls).sum::<u64>() + self.unnamed_calls
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CallCount {
    pub calls: u64,
    /// Whether the call may change what the upstream stores.
    pub writes: bool,
}

#[derive(Debug)]
pub(crate) struct Census {
    route_of: RouteOf,
    counts: Mutex<BTreeMap<CallName, CallCount>>,
    unnamed: AtomicU64,
}

impl Census {
    pub(crate) fn new(route_of: RouteOf) -> Self {
        Self { route_of, counts: Mutex::default(), unnamed: AtomicU64::new(0) }
    }

    pub(crate) fn note_request(&self, method: &http::Method, path: &str, is_grpc: bool) {
        let path = (self.route_of)(path, is_grpc);
        self.note(
            CallName::Request { method: format!("{:.16}", method.as_str()), path, is_grpc },
            !method.is_safe(),
        );
    }

    pub(crate) fn note(&self, name: CallName, writes: bool) {
        self.add(name, CallCount { calls: 1, writes });
    }

    pub(crate) fn add(&self, name: CallName, CallCount { calls, writes }: CallCount) {
        let mut counts = self.counts.lock().unwrap_or_else(PoisonError::into_inner);
        if counts.len() < MOST_NAMES || counts.contains_key(&name) {
            counts.entry(name).or_insert(CallCount { calls: 0, writes }).calls += calls;
        } else {
            self.add_unnamed(calls);
        }
    }

    pub(crate) fn add_unnamed(&self, calls: u64) {
        self.unnamed.fetch_add(calls, Ordering::Relaxed);
    }

    pub(crate) fn unnamed(&self) -> u64 {
        self.unnamed.load(Ordering::Relaxed)
    }

    pub(crate) fn read(&self) -> BTreeMap<CallName, CallCount> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
