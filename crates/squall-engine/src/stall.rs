//! Measures the time in which this process stood still, frozen or starved of CPU.

use std::time::Duration;

use squall_core::judge::STALL_PRECISION;
use tokio::time::{Instant, timeout};

/// Does `work`, and tells how long the process stood still meanwhile.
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
