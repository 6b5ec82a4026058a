//! The queue in front of a sink. When full, it drops the oldest samples, then the oldest points, and nothing else.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use squall_core::Error;
use squall_core::words::count;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::envelope::{Envelope, HEARTBEAT, LOAD_POINT, MAX_BYTES, POINT, SAMPLE, SAMPLES, WAITING};

const MAX_EVENTS: usize = 10_000;
const MAX_QUEUED_BYTES: usize = 3 * MAX_BYTES;
pub(super) const BATCH_EVENTS: usize = 100;

struct Line {
    /// The line's position among all that were offered, which orders lines across lanes.
    arrival: u64,
    run_id: String,
    seq: u64,
    text: String,
}

/// Consecutive events of one run as lines of text, with the `seq` of the first and of the last.
pub(super) struct Batch {
    pub(super) run_id: String,
    pub(super) from: u64,
    pub(super) to: u64,
    pub(super) text: String,
}

#[derive(Default)]
pub(super) struct QueueState {
    /// The waiting samples, points and other events, in the order in which they may be dropped.
    lanes: [VecDeque<Line>; 3],
    bytes: usize,
    arrivals: u64,
    /// How many events are in the batch that has been taken and not yet completed.
    in_flight: usize,
    /// How many samples and how many points were dropped because the queue was full.
    shed: [u64; 2],
    /// How many events were in batches that were given up.
    lost: usize,
    /// Why the first batch was given up.
    loss: Option<Error>,
    /// Why the batch in flight has not arrived yet.
    delay: Option<Error>,
    pub(super) is_closed: bool,
}

impl QueueState {
    pub(super) fn waiting(&self) -> usize {
        self.lanes.iter().map(VecDeque::len).sum()
    }
}

#[derive(Default)]
pub(super) struct Queue {
    state: Mutex<QueueState>,
    changed: Notify,
}

impl Queue {
    fn state(&self) -> MutexGuard<'_, QueueState> {
        crate::lock(&self.state)
    }

    fn change<T>(&self, change: impl FnOnce(&mut QueueState) -> T) -> T {
        let result = change(&mut self.state());
        self.changed.notify_waiters();
        result
    }

    /// Waits until `holds` is true of the queue.
    pub(super) async fn until(&self, holds: impl Fn(&QueueState) -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds(&self.state()) {
                return;
            }
            changed.await;
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state().is_closed
    }

    pub(super) fn offer(&self, envelope: &Envelope) {
        let text = envelope.to_line() + "\n";
        let lane = match envelope.kind.as_str() {
            SAMPLE | HEARTBEAT => 0,
            POINT | LOAD_POINT | SAMPLES | WAITING => 1,
            _ => 2,
        };
        self.change(|state| {
            state.arrivals += 1;
            state.bytes += text.len();
            let line =
                Line { arrival: state.arrivals, run_id: envelope.run_id.clone(), seq: envelope.seq, text };
            state.lanes[lane].push_back(line);
            for lane in 0..state.shed.len() {
                while (state.waiting() > MAX_EVENTS || state.bytes > MAX_QUEUED_BYTES)
                    && let Some(line) = state.lanes[lane].pop_front()
                {
                    state.bytes -= line.text.len();
                    state.shed[lane] += 1;
                }
            }
        });
    }

    /// Waits until an event of any size can be offered without another being dropped.
    pub(super) async fn room(&self) {
        self.until(|state| state.waiting() < MAX_EVENTS && state.bytes + MAX_BYTES < MAX_QUEUED_BYTES).await;
    }

    /// Takes the oldest events that fit in one batch. The batch must be completed before the next is taken.
    pub(super) fn take(&self) -> Option<Batch> {
        self.change(|state| {
            let mut batch: Option<Batch> = None;
            while state.in_flight < BATCH_EVENTS {
                let lanes = state.lanes.iter_mut().filter(|lane| !lane.is_empty());
                let Some(lane) = lanes.min_by_key(|lane| lane[0].arrival) else { break };
                let fits = |line: &mut Line| {
                    batch.as_ref().is_none_or(|batch| {
                        batch.run_id == line.run_id && batch.text.len() + line.text.len() <= MAX_BYTES
                    })
                };
                let Some(Line { run_id, seq, text, .. }) = lane.pop_front_if(fits) else { break };
                let batch = batch.get_or_insert(Batch { run_id, from: seq, to: seq, text: String::new() });
                batch.to = seq;
                batch.text.push_str(&text);
                state.bytes -= text.len();
                state.in_flight += 1;
            }
            batch
        })
    }

    pub(super) fn note_delay(&self, why: Error) {
        self.state().delay = Some(why);
    }

    /// Records that the batch in flight has arrived, or why it was given up.
    pub(super) fn complete(&self, outcome: Result<(), Error>) {
        self.change(|state| {
            if let Err(why) = outcome {
                tracing::debug!(events = state.in_flight, "giving up on a batch of the stream");
                state.lost += state.in_flight;
                state.loss.get_or_insert(why);
            }
            state.in_flight = 0;
            state.delay = None;
        });
    }

    /// Waits up to `limit` for the queue to drain, and returns warnings about the events that did not reach `sink`.
    pub(super) async fn finish(&self, sink: &str, limit: Duration) -> Vec<String> {
        self.change(|state| state.is_closed = true);
        let _ = timeout(limit, self.until(|state| state.waiting() + state.in_flight == 0)).await;
        let state = self.state();
        let mut warnings = Vec::new();
        if let [samples, points] = state.shed
            && samples + points > 0
        {
            let samples = count(samples, "sample");
            let points = count(points, "point");
            warnings.push(format!("{sink} fell behind, so its stream lacks {samples} and {points}"));
        }
        let events = |number: usize| count(number as u64, "event");
        warnings.extend(
            state.loss.iter().map(|why| format!("{} did not reach {sink}: {why}", events(state.lost))),
        );
        if let left @ 1.. = state.waiting() + state.in_flight {
            let why = state.delay.as_ref().map_or("it was too slow", |why| &why.message);
            warnings.push(format!("{} did not reach {sink}: {why}", events(left)));
        }
        warnings
    }
}
