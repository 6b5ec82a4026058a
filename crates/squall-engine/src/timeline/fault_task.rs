//! Supervises one fault on a task of its own, so that a slow fault delays nothing else.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use squall_core::Error;
use squall_core::fault::{Context, Fault, Holder, Ledger, Moment, Reversal};
use squall_core::policy::{Grants, Need};
use squall_core::units::Quantity;
use squall_lifecycle::{Lifecycle, Queries, Step, Supervisor};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

/// How long a fault's last measurement may delay its undo.
const STOP_LIMIT: Duration = Duration::from_secs(10);

/// A step of the fault at this place in the scenario.
pub(super) struct Report {
    pub(super) fault: usize,
    pub(super) step: Step,
}

pub(super) struct FaultTask {
    pub(super) index: usize,
    pub(super) fault: Arc<dyn Fault>,
    pub(super) cx: Context,
    pub(super) grants: Grants,
    pub(super) ledger: Arc<dyn Ledger>,
    /// Cancelled when the fault is to be stopped and undone.
    pub(super) stop: CancellationToken,
    /// Cancelled when the samples that the fault hit have finished, so that it may let go of what it holds.
    pub(super) release: CancellationToken,
    pub(super) moment: watch::Receiver<Moment>,
    /// Cancelled when the run will come to no verdict, and so waits for no recovery.
    pub(super) abandon: CancellationToken,
    pub(super) queries: Queries,
    pub(super) report: mpsc::Sender<Report>,
}

impl FaultTask {
    pub(super) fn spawn(self, reversal: Reversal) {
        // A fault in our own process is in place on return, so stacked faults keep the file's order.
        let mut task = Box::pin(self.run());
        if reversal != Reversal::InProcess
            || tokio::task::unconstrained(task.as_mut()).now_or_never().is_none()
        {
            tokio::spawn(task);
        }
    }

    async fn run(self) {
        let lifecycle = Lifecycle {
            supervisor: &self,
            fault: self.fault.as_ref(),
            cx: &self.cx,
            ledger: self.ledger.as_ref(),
            holder: Holder::Fault(self.index),
            stop: &self.stop,
            stop_limit: STOP_LIMIT,
        };
        let mut undone = lifecycle.run().await;
        self.abandon.run_until_cancelled(undone.follow_recovery(&self, &self.moment)).await;
        self.release.cancelled().await;
        undone.finish(&self).await;
    }
}

impl Supervisor for FaultTask {
    async fn admit(&self, needs: &[Need]) -> Result<(), Error> {
        self.grants.check(needs).map_err(Error::refused)?;
        if let Some(cluster) = &self.cx.site.resources.cluster {
            cluster.heed_halt(&[&self.fault.declaration().needs, needs].concat()).await?;
        }
        Ok(())
    }

    fn ramp_value(&self, elapsed: Duration) -> Option<Quantity> {
        self.cx.site.ramp.as_ref().map(|ramp| ramp.at(elapsed))
    }

    fn queries(&self) -> Option<&Queries> {
        Some(&self.queries)
    }

    async fn report(&self, step: Step) {
        // The timeline outlives every fault.
        let _ = self.report.send(Report { fault: self.index, step }).await;
    }
}
