//! Follows one run to its end, at a recording's own pace if it is a replay.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use crate::pace::Pace;
use crate::state::blocking;
use crate::store::{Batch, Cursor};
use squall_stream::envelope::Envelope;

const POLL: Duration = Duration::from_millis(100);

/// A reader of one run, which a server-sent stream or a page keeps for as long as its caller stays.
pub(super) struct Follower {
    /// `None` once the run has ended.
    cursor: Option<Box<dyn Cursor>>,
    ready: VecDeque<Envelope>,
    /// The offset of the latest event, and the moment at which it was due.
    clock: Option<(f64, Instant)>,
    pub(super) pace: Option<Pace>,
}

pub(super) enum Step {
    Event(Box<Envelope>),
    /// The next event has not arrived or is not due yet. Call [`Follower::pause`] before the next step.
    Waiting,
    /// No more events are expected, because the run has ended or broken off.
    End,
}

impl Follower {
    pub(super) fn new(cursor: Box<dyn Cursor>, pace: Option<Pace>) -> Self {
        Self { cursor: Some(cursor), ready: VecDeque::new(), clock: None, pace }
    }

    /// Takes the next event without waiting for it.
    pub(super) async fn step(&mut self) -> Step {
        while self.ready.is_empty() {
            let Some(mut cursor) = self.cursor.take() else { return Step::End };
            let Ok((batch, cursor)) = blocking(move || (cursor.read(), cursor)).await else {
                return Step::End;
            };
            match batch {
                Batch::Incomplete => {
                    self.cursor = Some(cursor).filter(|cursor| cursor.silent_since().is_some());
                    return Step::End;
                }
                Batch::Events(events) => {
                    self.cursor = Some(cursor);
                    self.ready = events.into();
                }
                Batch::Waiting => {
                    self.cursor = Some(cursor);
                    return Step::Waiting;
                }
            }
        }
        let due = self.due().unwrap_or_else(Instant::now);
        let Some(event) = self.ready.pop_front_if(|_| due <= Instant::now()) else { return Step::Waiting };
        let reached = self.clock.map_or(event.offset_s, |(offset, _)| offset.max(event.offset_s));
        self.clock = Some((reached, due));
        if event.is_last() {
            self.cursor = None;
            self.ready.clear();
        }
        Step::Event(Box::new(event))
    }

    /// When the run's heartbeat was last heard, if it is overdue. Events may then follow even after [`Step::End`].
    pub(super) fn silent_since(&self) -> Option<jiff::Timestamp> {
        self.cursor.as_ref()?.silent_since()
    }

    /// Sleeps until the next event is due, or until it is time to look for one again.
    pub(super) async fn pause(&mut self) {
        match self.due() {
            Some(due) => sleep_until(due.min(Instant::now() + POLL)).await,
            None => sleep(POLL).await,
        }
    }

    fn due(&self) -> Option<Instant> {
        let (offset, then) = self.clock?;
        Some(then + self.pace?.gap(offset, self.ready.front()?.offset_s))
    }
}
