//! A ledger for changes that can outlive the agent's container, and with it the agent's own records.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use squall_core::fault::{Holder, Injecting, Ledger, Leftover, Undo};
use squall_core::{Error, failed};
use tokio::sync::watch::{Receiver, Sender};

use crate::ledger::FileLedger;
use crate::protocol::{Control, Status};

/// Grants a lease only once the runner has stored a copy of it too.
pub(crate) struct CopyingLedger {
    own: FileLedger,
    status: Sender<Status>,
    control: Receiver<Control>,
    taken: AtomicU64,
}

impl CopyingLedger {
    pub(crate) fn new(own: FileLedger, status: Sender<Status>, control: Receiver<Control>) -> Self {
        Self { own, status, control, taken: AtomicU64::new(0) }
    }
}

#[async_trait]
impl Ledger for CopyingLedger {
    /// It waits for as long as the fault is on. A runner that refuses the copy hangs up, which ends the fault.
    async fn record(&self, holder: Holder, undo: Undo, term: Option<Duration>) -> Result<Injecting, Error> {
        let injecting = self.own.record(holder, undo.clone(), term).await?;
        let number = self.taken.fetch_add(1, Ordering::Relaxed);
        self.status.send_modify(|status| status.to_copy = Some((number, undo)));
        let mut control = self.control.clone();
        let is_copied = control.wait_for(|control| control.copied == Some(number)).await.is_ok();
        self.status.send_modify(|status| status.to_copy = None);
        is_copied.then_some(injecting).ok_or(failed!("the runner did not store the undo"))
    }

    async fn release(&self, holder: Holder) -> Vec<Leftover> {
        self.own.release(holder).await
    }
}
