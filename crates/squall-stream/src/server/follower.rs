//! Follows one run to its end, at a recording's own pace if it is a replay.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use squall_core::words::quote;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep, sleep_until};

use super::problem::Problem;
use super::{MOST_FOLLOWERS, Shared, Site, blocking};
use crate::envelope::Envelope;
use crate::runs::{Batch, Cursor, Source};

const POLL: Duration = Duration::from_millis(100);
const LONGEST_GAP: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy)]
pub struct Pace {
    /// Times the recorded speed; 0 is at once.
    pub speed: f64,
    pub max_gap: Option<Duration>,
}

impl Pace {
    /// The wait between two events with these offsets.
    pub fn gap(self, from_s: f64, to_s: f64) -> Duration {
        let seconds = if self.speed > 0.0 { ((to_s - from_s) / self.speed).max(0.0) } else { 0.0 };
        Duration::try_from_secs_f64(seconds).unwrap_or(LONGEST_GAP).min(self.max_gap.unwrap_or(LONGEST_GAP))
    }
}

pub(super) struct Follower {
    pub(super) source: Arc<dyn Source>,
    /// `None` once the run has ended.
    cursor: Option<Box<dyn Cursor>>,
    ready: VecDeque<Envelope>,
    /// The last event's offset, and when it was due.
    clock: Option<(f64, Instant)>,
    pub(super) pace: Option<Pace>,
}

pub(super) enum Step {
    Event(Box<Envelope>),
    /// The next event is not there, or not due. `rest` waits a little.
    Waiting,
    /// After the last event, or where the run broke off.
    End,
}

type Opened = (Arc<dyn Source>, Box<dyn Cursor>);

impl Site {
    /// It blocks.
    pub(super) fn open(&self, id: &str) -> Result<Opened, Problem> {
        let found = self.sources.iter().find_map(|source| Some((source.clone(), source.open(id)?)));
        found.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, format!("there is no run {}", quote(id))))
    }

    /// The event that ended a run, if it has ended. It blocks.
    pub(super) fn last_event(&self, id: &str) -> Result<Option<Envelope>, Problem> {
        let (_, mut cursor) = self.open(id)?;
        while let Batch::Events(events) = cursor.read() {
            if let Some(last) = events.into_iter().find(Envelope::is_last) {
                return Ok(Some(last));
            }
        }
        Ok(None)
    }
}

impl Shared {
    /// A place among the followers, for as long as it is held.
    pub(super) fn place(&self) -> Result<OwnedSemaphorePermit, Problem> {
        self.followers.clone().try_acquire_owned().map_err(|_| {
            Problem::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("{MOST_FOLLOWERS} others are following; try again"),
            )
        })
    }
}

impl Follower {
    pub(super) async fn open(shared: &Arc<Shared>, id: String) -> Result<Self, Problem> {
        let (source, cursor) = shared.ask(move |shared| shared.site.open(&id)).await?;
        Ok(Self { source, cursor: Some(cursor), ready: VecDeque::new(), clock: None, pace: shared.site.pace })
    }

    pub(super) async fn step(&mut self) -> Step {
        while self.ready.is_empty() {
            let Some(mut cursor) = self.cursor.take() else { return Step::End };
            let Ok((batch, cursor)) = blocking(move || (cursor.read(), cursor)).await else {
                return Step::End;
            };
            match batch {
                Batch::BrokenOff => return Step::End,
                Batch::Events(events) => (self.cursor, self.ready) = (Some(cursor), events.into()),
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

    pub(super) async fn rest(&mut self) {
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
