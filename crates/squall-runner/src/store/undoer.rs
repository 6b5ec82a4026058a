//! Carries out one lease, without the journal. The runner, the watchdog, `destroy` and the sweep all undo through here.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use squall_core::fault::{Leftover, Registry};
use squall_journal::{Control, Lease, Lock, Receipt};
use squall_os::wait_until;
use tokio::time::timeout;

/// The time limit of one undo. It is longer than the sum of any fault kind's own limits.
const UNDO_LIMIT: Duration = Duration::from_secs(600);

/// A lease as a runner or a watchdog keeps it in memory, so that it can be undone even if the journal is lost.
#[derive(Clone)]
pub(super) struct Held {
    pub(super) lease: Lease,
    receipt: Option<Arc<Receipt>>,
    /// Whether this process has attempted the undo. Clones share it, so that one task does not mistake another task's
    /// undo for that of another process.
    was_tried: Arc<AtomicBool>,
}

impl Held {
    pub(super) fn new(lease: Lease, control: &Control) -> Self {
        Self { receipt: control.receipt(lease.key).map(Arc::new), was_tried: Arc::default(), lease }
    }

    /// Reopens the lease's lock file, in case the original has been deleted.
    pub(super) fn renew_receipt(&mut self, control: &Control) {
        if let Some(receipt) = control.receipt(self.lease.key).filter(|_| !self.is_closed()) {
            self.receipt = Some(Arc::new(receipt));
        }
    }

    /// Whether some process is known to have undone the lease, or to have dropped it.
    pub(super) fn is_closed(&self) -> bool {
        self.receipt.as_ref().is_some_and(|receipt| receipt.is_closed())
    }
}

/// Who undid a change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Undone {
    ByUs,
    ByAnother,
}

/// The exclusive right to undo one lease. If the lock file cannot be created, nobody else can hold it either, and the
/// undo goes ahead without a lock.
pub(super) struct UndoLock {
    _lock: Option<Lock>,
}

pub(super) struct Undoer {
    control: Control,
    registry: Arc<Registry>,
}

impl Undoer {
    pub(super) fn new(control: Control, registry: Arc<Registry>) -> Self {
        Self { control, registry }
    }

    /// Undoes a lease that this process holds, unless another process is known to have closed it.
    pub(super) async fn carry_out_held(&self, held: &Held) -> Result<Undone, Leftover> {
        let turn = self.lock_for_undo(&held.lease).await?;
        if held.is_closed() {
            // Taking the lock may have created the lock file anew, so it is marked again.
            self.control.mark_closed(held.lease.key);
            return Ok(if held.was_tried.load(Ordering::SeqCst) { Undone::ByUs } else { Undone::ByAnother });
        }
        held.was_tried.store(true, Ordering::SeqCst);
        self.carry_out(&held.lease, &turn).await
    }

    /// Takes the lease's lock, waiting for any process that is making or undoing the change.
    pub(super) async fn lock_for_undo(&self, lease: &Lease) -> Result<UndoLock, Leftover> {
        let mut lock = Ok(None);
        let is_ours = || {
            lock = self.control.try_lock_lease(lease.key);
            Ok::<_, Infallible>(!matches!(lock, Ok(None)))
        };
        if wait_until(UNDO_LIMIT, is_ours).await != Ok(true) {
            return Err(leftover(
                lease,
                "another Squall process is at work on it, and does not finish".into(),
            ));
        }
        Ok(UndoLock { _lock: lock.ok().flatten() })
    }

    /// Undoes the change, and marks its lock file. Closing the lease in the journal is left to the caller.
    pub(super) async fn carry_out(&self, lease: &Lease, _: &UndoLock) -> Result<Undone, Leftover> {
        if self.control.receipt(lease.key).is_some_and(|receipt| receipt.is_closed()) {
            return Ok(Undone::ByAnother);
        }
        tracing::info!(action = lease.undo.action, injection = ?lease.injection, "undoing lease {}", lease.key);
        timeout(UNDO_LIMIT, self.registry.carry_out(&lease.undo, lease.injection))
            .await
            .map_err(|_| leftover(lease, "the undo did not finish within 10 minutes".into()))?
            .map_err(|error| leftover(lease, error.to_string()))?;
        self.control.mark_closed(lease.key);
        Ok(Undone::ByUs)
    }
}

fn leftover(lease: &Lease, error: String) -> Leftover {
    Leftover { error, ..lease.leftover("") }
}
