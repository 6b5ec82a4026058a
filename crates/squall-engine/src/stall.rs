//! Measures the time for which this process was stalled, because it was frozen or starved of CPU.

use std::time::Duration;

use squall_core::judge::STALL_PRECISION;
use tokio::time::{Instant, timeout};

/// Runs `work`, and returns its result with the time for which the process was stalled meanwhile.
pub(crate) async fn time_lost_during<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let mut work = std::pin::pin!(work);
    let mut lost = Duration::ZERO;
    loop {
        let due = Instant::now() + STALL_PRECISION;
        let done = timeout(STALL_PRECISION, &mut work).await;
        lost += due.elapsed();
        if let Ok(done) = done {
            return (done, lost);
        }
    }
}
