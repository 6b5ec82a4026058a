//! What waits for a sink. When it is full it sheds the oldest samples, then the oldest points, and never anything else.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use squall_core::words::count;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::envelope::{Envelope, LOAD_POINT, MAX_BYTES, POINT, SAMPLE};

const MOST_EVENTS: usize = 10_000;
const MOST_BYTES: usize = 3 * MAX_BYTES;
pub(super) const BATCH_EVENTS: usize = 100;

struct Line {
    arrival: u64,
    run_id: String,
    seq: u64,
    text: String,
}

/// Events of one run, each on its line.
pub(super) struct Batch {
    pub(super) run_id: String,
    pub(super) from: u64,
    pub(super) to: u64,
    pub(super) text: String,
}

#[derive(Default)]
pub(super) struct State {
    /// Samples, points and the rest.
    lanes: [VecDeque<Line>; 3],
    bytes: usize,
    arrivals: u64,
    /// Taken, but not yet settled.
    under_way: usize,
    shed: [u64; 2],
    lost: usize,
    loss: Option<String>,
    /// Why the batch under way has not arrived yet.
    trouble: Option<String>,
    pub(super) is_closed: bool,
}

impl State {
    pub(super) fn waiting(&self) -> usize {
        self.lanes.iter().map(VecDeque::len).sum()
    }
}

#[derive(Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    changed: Notify,
}

impl Queue {
    fn state(&self) -> MutexGuard<'_, State> {
        crate::lock(&self.state)
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state());
        self.changed.notify_waiters();
        result
    }

    pub(super) async fn until(&self, holds: impl Fn(&State) -> bool) {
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
            SAMPLE => 0,
            POINT | LOAD_POINT => 1,
            _ => 2,
        };
        self.change(|state| {
            state.arrivals += 1;
            state.bytes += text.len();
            let line =
                Line { arrival: state.arrivals, run_id: envelope.run_id.clone(), seq: envelope.seq, text };
            state.lanes[lane].push_back(line);
            for lane in 0..state.shed.len() {
                while (state.waiting() > MOST_EVENTS || state.bytes > MOST_BYTES)
                    && let Some(line) = state.lanes[lane].pop_front()
                {
                    state.bytes -= line.text.len();
                    state.shed[lane] += 1;
                }
            }
        });
    }

    /// Resolves once any one event can be offered without shedding.
    pub(super) async fn room(&self) {
        self.until(|state| state.waiting() < MOST_EVENTS && state.bytes + MAX_BYTES < MOST_BYTES).await;
    }

    /// The oldest events, as far as they fit one batch. It must be settled before the next is taken.
    pub(super) fn take(&self) -> Option<Batch> {
        self.change(|state| {
            let mut batch: Option<Batch> = None;
            while state.under_way < BATCH_EVENTS {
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
                state.under_way += 1;
            }
            batch
        })
    }

    pub(super) fn note_trouble(&self, why: String) {
        self.state().trouble = Some(why);
    }

    /// The batch has arrived, or is given up for this reason.
    pub(super) fn settle(&self, outcome: Result<(), String>) {
        self.change(|state| {
            if let Err(why) = outcome {
                state.lost += state.under_way;
                state.loss.get_or_insert(why);
            }
            (state.under_way, state.trouble) = (0, None);
        });
    }

    /// Waits for it to drain, and warns of all that did not reach `sink`.
    pub(super) async fn finish(&self, sink: &str, limit: Duration) -> Vec<String> {
        self.change(|state| state.is_closed = true);
        let _ = timeout(limit, self.until(|state| state.waiting() + state.under_way == 0)).await;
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
        if let left @ 1.. = state.waiting() + state.under_way {
            let why = state.trouble.as_deref().unwrap_or("it was too slow");
            warnings.push(format!("{} did not reach {sink}: {why}", events(left)));
        }
        warnings
    }
}
