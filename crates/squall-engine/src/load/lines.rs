//! The load's connection pool for one origin.
//!
//! A server may close an idle connection just as it is used again, and the client cannot tell that from a real
//! reset. So a connection is reused only while it is too fresh for any idle timeout.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use http::Method;
use squall_proxy::{CallError, HttpConnection, HttpOrigin, ResponseSummary};
use tokio::time::Instant;

const LONGEST_IDLE: Duration = Duration::from_millis(15);
/// After a reused connection was closed during a fault, this many requests each get a new connection, so that any
/// further close is known to be a real failure.
const UNSHARED_AFTER_A_CLOSING: u64 = 1000;

pub(super) struct Lines {
    callee: HttpOrigin,
    /// The idle connections, each with the time at which it fell idle. The most recent is reused first, so that few
    /// stay open.
    idle: RefCell<Vec<(HttpConnection, Instant)>>,
    /// No fault acts before this moment.
    baseline_ends: Instant,
    /// How many more requests get a connection of their own.
    unshared: Cell<u64>,
}

impl Lines {
    /// `baseline` is how long the load runs before the first fault.
    pub(super) fn new(callee: HttpOrigin, baseline: Duration) -> Self {
        Self {
            callee,
            idle: RefCell::default(),
            baseline_ends: Instant::now() + baseline,
            unshared: Cell::new(0),
        }
    }

    /// Sends one request. `None` if a reused connection closed without an answer in the baseline, which is not a
    /// failure of the service.
    pub(super) async fn call(
        &self,
        request: &[u8],
        method: &Method,
    ) -> Option<Result<ResponseSummary, CallError>> {
        self.unshared.set(self.unshared.get().saturating_sub(1));
        let spare = self.spare();
        let is_reused = spare.is_some();
        let line = match spare {
            Some(line) => line,
            None => match Box::pin(self.callee.connect()).await {
                Ok(line) => line,
                Err(error) => return Some(Err(error)),
            },
        };
        match line.call(request, method).await {
            Ok((answered, line)) => {
                self.idle
                    .borrow_mut()
                    .extend(line.map(|line| (line, Instant::now())).filter(|_| self.unshared.get() == 0));
                Some(Ok(answered))
            }
            Err(CallError::Closed) if is_reused => {
                // A server that does this with no fault on cannot be relied on to keep any connection.
                let is_baseline = Instant::now() < self.baseline_ends;
                self.unshared.set(self.unshared.get().max(if is_baseline {
                    u64::MAX
                } else {
                    UNSHARED_AFTER_A_CLOSING
                }));
                self.idle.borrow_mut().clear();
                (!is_baseline).then_some(Err(CallError::Closed))
            }
            Err(error) => Some(Err(error)),
        }
    }

    fn spare(&self) -> Option<HttpConnection> {
        let mut idle = self.idle.borrow_mut();
        std::iter::from_fn(|| idle.pop())
            .find(|(line, since)| since.elapsed() < LONGEST_IDLE && line.is_open())
            .map(|(line, _)| line)
    }
}
