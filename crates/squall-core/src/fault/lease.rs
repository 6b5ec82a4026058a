//! The duty to undo a change made outside this process.
//!
//! A record is committed before its change is made, so a crash can leave a record without
//! a change but never a change without a record. Every undo must therefore accept "nothing to do".

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::FaultError;

/// How to take back one change. It is data, so that any Squall process can carry it out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Undo {
    /// Names the code that carries it out, and the version of `data`, as in `process.continue/1`.
    pub action: String,
    /// The resolved target. It may hold a secret, and is never shown.
    pub data: serde_json::Value,
    /// What is in place until then, as in `process 4242 is stopped`.
    pub change: String,
    /// How a person would undo it.
    pub by_hand: String,
    /// A name for the target, if no two faults may hold it at once.
    pub claim: Option<String>,
}

/// A change that could not be undone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Leftover {
    pub change: String,
    pub error: String,
    pub by_hand: String,
}

/// Shows that a change is being made. No undo begins until it is dropped or its process is dead.
#[must_use = "keep it until the change has been made"]
pub struct Injecting(#[expect(dead_code, reason = "held only to be dropped")] Box<dyn Any + Send + Sync>);

impl Injecting {
    pub fn new(guard: impl Any + Send + Sync) -> Self {
        Self(Box::new(guard))
    }
}

/// Who in a run holds a lease, by place in the scenario.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Fault(usize),
    Service(usize),
}

/// Keeps one run's undo records where they outlive the process.
#[async_trait]
pub trait Ledger: Send + Sync {
    /// Saves the record. On an error the change must not be made.
    async fn record(&self, holder: Holder, undo: Undo) -> Result<Injecting, FaultError>;

    /// Carries out the holder's records, newest first, and returns those that failed.
    async fn release(&self, holder: Holder) -> Vec<Leftover>;
}

/// One holder's side of the ledger: it can take leases, and only the engine releases them.
#[derive(Clone)]
pub struct Leases {
    ledger: Arc<dyn Ledger>,
    holder: Holder,
}

impl Leases {
    pub fn new(ledger: Arc<dyn Ledger>, holder: Holder) -> Self {
        Self { ledger, holder }
    }

    pub async fn take(&self, undo: Undo) -> Result<Injecting, FaultError> {
        self.ledger.record(self.holder, undo).await
    }
}
