//! The runs of this process, kept for those who pull them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use super::{BATCH, Batch, Cursor, RunSource, RunSummary};
use squall_core::Error;
use squall_stream::StreamSink;
use squall_stream::envelope::{Envelope, HEARTBEAT, LOAD_POINT, POINT, SAMPLE, SAMPLES, WAITING};
use squall_stream::lock;

const MAX_EVENTS: usize = 50_000;
const MAX_RUNS: usize = 16;

/// A sink that keeps the latest runs in memory, and a source that serves them.
#[derive(Default)]
pub struct MemoryRuns(Mutex<VecDeque<Arc<Mutex<StoredRun>>>>);

struct StoredRun {
    summary: RunSummary,
    events: BTreeMap<u64, Arc<Envelope>>,
    /// The `seq` of each sample, the oldest first. Samples are dropped first when the run is full, and then points.
    samples: VecDeque<u64>,
    points: VecDeque<u64>,
}

impl StreamSink for MemoryRuns {
    fn offer(&self, envelope: &Envelope) {
        let mut runs = lock(&self.0);
        if envelope.seq == 1 {
            let kept = StoredRun {
                summary: RunSummary::new(envelope),
                events: BTreeMap::new(),
                samples: VecDeque::new(),
                points: VecDeque::new(),
            };
            runs.push_front(Arc::new(Mutex::new(kept)));
            runs.truncate(MAX_RUNS);
        }
        if let Some(run) = runs.front() {
            lock(run).keep(envelope);
        }
    }
}

impl StoredRun {
    fn keep(&mut self, envelope: &Envelope) {
        self.summary.note(envelope);
        self.events.insert(envelope.seq, Arc::new(envelope.clone()));
        match envelope.kind.as_str() {
            SAMPLE | HEARTBEAT => self.samples.push_back(envelope.seq),
            POINT | LOAD_POINT | SAMPLES | WAITING => self.points.push_back(envelope.seq),
            _ => {}
        }
        if self.events.len() > MAX_EVENTS
            && let Some(oldest) = self.samples.pop_front().or_else(|| self.points.pop_front())
        {
            self.events.remove(&oldest);
        }
    }
}

impl RunSource for MemoryRuns {
    fn list(&self) -> Result<Vec<RunSummary>, Error> {
        Ok(lock(&self.0).iter().map(|run| lock(run).summary.clone()).collect())
    }

    fn open(&self, id: &str) -> Option<Box<dyn Cursor>> {
        let run = lock(&self.0).iter().find(|run| lock(run).summary.run_id == id)?.clone();
        Some(Box::new(Reader { run, next: 0 }))
    }
}

struct Reader {
    run: Arc<Mutex<StoredRun>>,
    next: u64,
}

impl Cursor for Reader {
    fn read(&mut self) -> Batch {
        let shared: Vec<_> =
            lock(&self.run).events.range(self.next..).take(BATCH).map(|(_, event)| event.clone()).collect();
        let Some(last) = shared.last() else { return Batch::Waiting };
        self.next = last.seq + 1;
        Batch::Events(shared.into_iter().map(Arc::unwrap_or_clone).collect())
    }
}
