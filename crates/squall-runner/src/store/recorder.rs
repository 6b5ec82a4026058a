//! Copies a run's events to the journal on a thread of its own, so that a slow disk cannot delay a rollback.

use std::convert::Infallible;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use squall_core::Error;
use squall_core::event::{Event, EventKind, Sink};
use squall_core::fault::Effect;
use squall_engine::Queries;
use squall_journal::{Control, Journal, MeasureRequest, RunKey};
use tokio::sync::oneshot;

use super::Store;
use crate::failure::Result;

/// How many events may wait in the queue. As many again are buffered while the journal cannot be written.
const BACKLOG: usize = 1 << 15;
/// Samples are stored in batches this far apart. Other events are stored at once.
const BATCH: Duration = Duration::from_millis(250);
/// How often the runner looks for a request from `squall status`.
const LOOK_EVERY: Duration = Duration::from_millis(50);
const FINISH_LIMIT: Duration = Duration::from_secs(30);

/// An item in the queue. The payloads are boxed because the queue allocates room for all its entries at once.
enum Entry {
    Event(Box<Event>),
    Effect(Box<Effect>),
    /// A request that is closed once everything before it has been stored.
    Request(MeasureRequest),
}

pub(crate) struct Recorder {
    /// The queue to the writer thread. It is `None` once an event has been lost, because a log that breaks off is never
    /// judged a pass, but one with holes could be.
    queue: Option<SyncSender<Entry>>,
    done: oneshot::Receiver<Result<(), Error>>,
    /// Whether to store the effect in the run's record, which is done only for a run with a single fault.
    keeps_effect: bool,
    effect: Option<Effect>,
}

impl Recorder {
    pub(crate) fn start(store: &Store, run: RunKey, keeps_effect: bool) -> Result<Self> {
        let journal = store.with(|journal| journal.reopen())?;
        let (queue, entries) = sync_channel(BACKLOG);
        let (tell, done) = oneshot::channel();
        std::thread::spawn(move || tell.send(copy(journal, run, &entries)));
        Ok(Self { queue: Some(queue), done, keeps_effect, effect: None })
    }

    /// Has the fault measured whenever another process asks. The future must be dropped before [`Self::finish`].
    pub(crate) fn answer_requests(
        &self,
        control: Control,
        run: RunKey,
        queries: Queries,
    ) -> impl Future<Output = Infallible> + use<> {
        let queue = self.queue.clone().filter(|_| self.keeps_effect);
        async move {
            let Some(queue) = queue else { return std::future::pending().await };
            loop {
                tokio::time::sleep(LOOK_EVERY).await;
                if let Some(request) = control.take_measure_request(run) {
                    queries.ask().await;
                    // If the queue is full, the asker hears nothing, and calls the effect stale.
                    let _ = queue.try_send(Entry::Request(request));
                }
            }
        }
    }

    fn send(&mut self, entry: Entry) {
        self.queue.take_if(|queue| queue.try_send(entry).is_err());
    }

    /// Waits until all events are stored. The error says why the stored log is incomplete.
    pub(crate) async fn finish(mut self) -> Result<(), Error> {
        let too_slow = || Error::failed("the journal could not keep up");
        let is_whole = self.queue.take().is_some();
        tokio::time::timeout(FINISH_LIMIT, self.done)
            .await
            .ok()
            .and_then(Result::ok)
            .ok_or_else(too_slow)??;
        if is_whole { Ok(()) } else { Err(too_slow()) }
    }
}

impl Sink for Recorder {
    fn event(&mut self, event: &Event) {
        if let EventKind::FaultMeasured { fault, effect } = &event.kind {
            self.measurement(*fault, effect);
        }
        self.send(Entry::Event(Box::new(event.clone())));
    }

    fn measurement(&mut self, _: usize, effect: &Effect) {
        if self.keeps_effect && self.effect.replace(effect.clone()).as_ref() != Some(effect) {
            self.send(Entry::Effect(Box::new(effect.clone())));
        }
    }
}

fn copy(mut journal: Journal, run: RunKey, entries: &Receiver<Entry>) -> Result<(), Error> {
    let mut pending = Vec::new();
    let mut effect = None;
    let mut stored = 0;
    let mut last_write = Instant::now();
    let mut result = Ok(());
    loop {
        let first = entries.recv_timeout(BATCH);
        let is_over = matches!(first, Err(RecvTimeoutError::Disconnected));
        let mut is_urgent = false;
        let mut requests = Vec::new();
        for entry in first.into_iter().chain(entries.try_iter().take(BACKLOG)) {
            is_urgent |= !matches!(&entry, Entry::Event(event) if matches!(event.kind, EventKind::Sample(_)));
            match entry {
                Entry::Event(event) => pending.push(*event),
                Entry::Effect(latest) => effect = Some(*latest),
                Entry::Request(request) => requests.push(request),
            }
        }
        if (is_over || is_urgent || last_write.elapsed() >= BATCH)
            && (effect.is_some() || !pending.is_empty())
        {
            last_write = Instant::now();
            result = journal.append_events(run, stored, &pending, effect.as_ref()).map_err(Error::from);
            if result.is_ok() {
                (stored, effect) = (stored + pending.len(), None);
                pending.clear();
            }
        }
        if effect.is_none() {
            requests.into_iter().for_each(MeasureRequest::close);
        }
        if is_over || pending.len() > BACKLOG {
            return result;
        }
    }
}
