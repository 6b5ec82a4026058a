//! The interface between a proxy and its protocol.

use std::fmt::Debug;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;
use tokio_util::sync::CancellationToken;

use super::database::KnownDatabase;
use crate::address::Destination;
use crate::call::{Census, WriteWatch};
use crate::connection::{Client, Meter, Traffic};
use crate::descriptors::{Purpose, Quota};
use crate::error::{AddressError, RuleError};
use crate::rule::{Armed, CallCheck, Rule, Rules};

/// The future that serves one connection. It stays on one thread.
pub(crate) type Serving = Pin<Box<dyn Future<Output = ()>>>;

/// One protocol, with its settings for one proxy.
///
/// Connection faults come with the [`Client`]. To offer call faults, a protocol implements `rule::Call` for its
/// requests, passes each to `call::apply` or `call::decide`, and carries out the verdict.
pub(crate) trait Handler: Debug + Send + Sync {
    /// The descriptors that are set aside before a client is let in.
    fn admission(&self) -> Purpose;

    /// Checks that the protocol can forward to `destination`.
    fn check_destination(&self, destination: &Destination) -> Result<(), AddressError>;

    /// The check of each rule on calls, or `None` if the protocol reads no calls.
    fn call_check(&self) -> Option<CallCheck>;

    /// Serves one client until its connection ends.
    ///
    /// Upstream connections may be reused only for this client, since the next may have another destination.
    fn serve(self: Arc<Self>, client: Client, destination: Arc<Destination>, shared: Arc<Shared>) -> Serving;
}

/// What all connections of one proxy have in common, whatever their protocol.
#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) control: Arc<Control>,
    /// How many calls have come, whatever became of them.
    pub(crate) calls: AtomicU64,
    pub(crate) connections: AtomicU64,
    /// Set once somebody counts the calls by route or statement.
    pub(crate) census: OnceLock<Census>,
    pub(crate) quota: Arc<Quota>,
    /// Asks connections to end after the call in flight.
    pub(crate) draining: CancellationToken,
    /// Set while somebody counts the writes that pass.
    pub(crate) writes: ArcSwapOption<WriteWatch>,
    pub(crate) database: KnownDatabase,
    /// The upstream has given an answer in HTTP.
    pub(crate) speaks_http: AtomicBool,
}

impl Shared {
    pub(crate) fn new(control: Arc<Control>, listeners: usize) -> Arc<Self> {
        let (calls, connections, census, draining, writes, database, speaks_http) = Default::default();
        Arc::new(Self {
            control,
            calls,
            connections,
            census,
            quota: Quota::new(listeners),
            draining,
            writes,
            database,
            speaks_http,
        })
    }

    pub(crate) fn note_http_answer(&self) {
        // A read leaves the flag in every core's cache.
        if !self.speaks_http.load(Ordering::Relaxed) {
            self.speaks_http.store(true, Ordering::Relaxed);
        }
    }

    pub(crate) fn count_call(&self) {
        self.calls.fetch_add(1, Ordering::Relaxed);
    }
}

/// The rules and byte counters of a proxy. They can be set up before it starts, and outlast it.
#[derive(Debug, Default)]
pub struct Control {
    pub(crate) rules: Rules,
    /// The meters of the upstream direction and of the downstream one.
    pub(crate) meters: [Meter; 2],
}

impl Control {
    /// Like [`crate::Proxy::arm`]. With no protocol to check them, rules on calls are refused.
    pub fn arm(&self, rule: Rule) -> Result<Armed, RuleError> {
        self.arm_checked(rule, None)
    }

    pub(crate) fn arm_checked(&self, rule: Rule, check: Option<CallCheck>) -> Result<Armed, RuleError> {
        self.rules.arm(
            rule,
            check.unwrap_or(|matcher, _| {
                Err(if matcher.statements.is_some() { RuleError::NotADatabase } else { RuleError::NotHttp })
            }),
        )
    }

    /// What a TCP proxy has carried so far: upstream, then downstream.
    pub fn traffic(&self) -> [Traffic; 2] {
        self.meters.each_ref().map(Meter::read)
    }
}
