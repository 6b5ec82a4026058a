//! The load's connections to one origin, which stay open between requests.
//!
//! A server may close an idle connection just as it is used again. That is no failure of the service, but it looks
//! like a real reset. So one such closing is left out of the count, and the requests that follow get new
//! connections, on which any closing is real.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use http::Method;
use squall_proxy::{Answered, CallError, Callee, Line};
use tokio::time::Instant;

/// At most one closing in this many requests is left out.
const NEW_LINES_AFTER_A_RACE: u32 = 1000;
/// A server that has closed an idle connection says so within a round trip, and this much for a busy machine.
const RACE_SLACK: Duration = Duration::from_millis(100);

pub(super) struct Lines {
    callee: Callee,
    /// It is one of Squall's proxies, where a reset is the work of a fault.
    is_proxy: bool,
    /// The last one used is the first to be used again, so that few stay open.
    idle: RefCell<Vec<Line>>,
    /// How many more requests get a connection of their own.
    unshared: Cell<u32>,
    /// How long the last connection took to open, which is at least a round trip.
    round_trip: Cell<Duration>,
}

impl Lines {
    pub(super) fn new(callee: Callee, is_proxy: bool) -> Self {
        Self {
            callee,
            is_proxy,
            idle: RefCell::default(),
            unshared: Cell::new(0),
            round_trip: Cell::default(),
        }
    }

    /// `None` if the request met an idle connection that was being closed.
    pub(super) async fn call(&self, request: &[u8], method: &Method) -> Option<Result<Answered, CallError>> {
        self.unshared.set(self.unshared.get().saturating_sub(1));
        let spare = std::iter::from_fn(|| self.idle.borrow_mut().pop()).find(Line::is_open);
        let is_reused = spare.is_some();
        let began = Instant::now();
        let line = match spare {
            Some(line) => line,
            None => match Box::pin(self.callee.connect()).await {
                Ok(line) => {
                    self.round_trip.set(began.elapsed());
                    line
                }
                Err(error) => return Some(Err(error)),
            },
        };
        match line.call(request, method).await {
            Ok((answered, line)) => {
                self.idle.borrow_mut().extend(line.filter(|_| self.unshared.get() == 0));
                Some(Ok(answered))
            }
            Err(CallError::Closed { is_reset })
                if is_reused && !(is_reset && self.is_proxy) && self.may_be_a_race(began) =>
            {
                self.unshared.set(NEW_LINES_AFTER_A_RACE);
                self.idle.borrow_mut().clear();
                None
            }
            Err(error) => Some(Err(error)),
        }
    }

    fn may_be_a_race(&self, began: Instant) -> bool {
        self.unshared.get() == 0 && began.elapsed() <= self.round_trip.get() + RACE_SLACK
    }
}
