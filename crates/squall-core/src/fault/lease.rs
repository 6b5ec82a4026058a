//! Undo records for changes made outside this process, and the leases through which faults store them.
//!
//! A record is committed before its change is made, so a crash can leave a record without
//! a change but never a change without a record. Every undo must therefore accept "nothing to do".

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Error;

/// How to take back one change. It is data, so that any Squall process can carry it out.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Undo {
    /// The name of the undo action and the version of its `data`, as in `process.continue/1`.
    pub action: String,
    /// The resolved target. It may hold a secret, and is never shown.
    pub data: serde_json::Value,
    /// The change that this record undoes, as in `process 4242 is stopped`.
    pub change: String,
    /// How a person would undo it.
    pub by_hand: String,
    /// Names for the targets that no two runs may hold at once.
    pub claims: Vec<String>,
    /// For a change on a pod's volume, the path at which an agent must see that volume in order to undo it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume: Option<PathBuf>,
    /// The path of a second volume, which the undo only looks at. The agent must see it unless it went with its pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub other_volume: Option<PathBuf>,
}

impl Undo {
    pub fn new<A: UndoAction>(action: &A, change: String, by_hand: String) -> Self {
        let data = serde_json::to_value(action).unwrap_or_default();
        Self {
            action: A::NAME.to_owned(),
            data,
            change,
            by_hand,
            claims: Vec::new(),
            volume: None,
            other_volume: None,
        }
    }

    /// Adds a target that no other run may hold until the undo is done. It should be among the fault's `Plan::claims`.
    pub fn claiming(mut self, claim: String) -> Self {
        self.claims.push(claim);
        self
    }
}

/// The data of an undo, with the code that carries it out.
#[async_trait]
pub trait UndoAction: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// The action's name and version, such as `process.continue/1`. Stored records refer to it, so changing the fields
    /// requires a new version number.
    const NAME: &'static str;

    /// Checks that the target is still the same, undoes the change, and checks that it is gone.
    ///
    /// It may run twice, in any process, and for a change that was never made. Its error holds no secret.
    async fn carry_out(&self, injection: Injection) -> Result<(), Error>;
}

/// The undo action of kinds that have nothing to undo.
#[async_trait]
impl UndoAction for () {
    const NAME: &'static str = "nothing/1";

    async fn carry_out(&self, _: Injection) -> Result<(), Error> {
        Ok(())
    }
}

/// Whether the injection that an undo reverses is known to have finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Injection {
    Finished,
    /// The injecting process died or was cancelled, so a request or command that it sent may still take effect.
    BrokenOff,
}

/// A change that could not be undone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Leftover {
    pub change: String,
    pub error: String,
    pub by_hand: String,
}

/// A guard held while a change is being made. No undo begins until it is dropped or its process has died.
#[must_use = "keep it until the change has been made"]
pub struct Injecting(Box<dyn FnOnce(Made) + Send>);

/// Whether a finished injection may have changed its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Made {
    Possibly,
    Nothing,
}

impl Injecting {
    /// Creates the guard. `end` owns the lock that delays the undo, and records that the injection is over.
    pub fn new(end: impl FnOnce(Made) + Send + 'static) -> Self {
        Self(Box::new(end))
    }

    /// Records that the injection has finished. Dropping the guard instead leaves it as `Injection::BrokenOff`.
    pub fn finish(self) {
        self.0(Made::Possibly);
    }

    /// Closes the lease without running its undo. Use it when the target refused the change, since it might refuse the
    /// undo too.
    pub fn withdraw(self) {
        self.0(Made::Nothing);
    }
}

/// The part of a run that holds a lease. Faults and services are identified by their index in the scenario.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Holder {
    Fault(usize),
    Service(usize),
    /// The commands of all probes.
    Probes,
    /// The program that sends the load, and its files.
    Load,
    /// The scenario's `command`.
    Command,
    /// The certificates that intercepted programs are told to trust.
    Interception,
}

/// Keeps one run's undo records where they outlive the process.
#[async_trait]
pub trait Ledger: Send + Sync {
    /// Saves an undo record. If this fails, the change must not be made.
    ///
    /// `term` is how long the change is meant to last. After that it may be undone even if the owning process is
    /// frozen.
    async fn record(&self, holder: Holder, undo: Undo, term: Option<Duration>) -> Result<Injecting, Error>;

    /// Carries out the holder's records, newest first, and returns those that failed.
    async fn release(&self, holder: Holder) -> Vec<Leftover>;
}

/// One holder's side of the ledger: it can take leases, and only whoever runs the holder releases them.
#[derive(Clone)]
pub struct Leases {
    ledger: Arc<dyn Ledger>,
    holder: Holder,
    term: Option<Duration>,
}

impl Leases {
    pub fn new(ledger: Arc<dyn Ledger>, holder: Holder, term: Option<Duration>) -> Self {
        Self { ledger, holder, term }
    }

    pub async fn take(&self, undo: Undo) -> Result<Injecting, Error> {
        self.ledger.record(self.holder, undo, self.term).await
    }
}
