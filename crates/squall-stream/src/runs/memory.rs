//! The runs of this process, kept for those who pull them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use super::{BATCH, Batch, Cursor, Source, Summary, lock};
use crate::envelope::{Envelope, LOAD_POINT, Outlet, POINT, SAMPLE};

const MOST_EVENTS: usize = 50_000;
const MOST_RUNS: usize = 16;

#[derive(Default)]
pub struct Memory(Mutex<VecDeque<Arc<Mutex<Kept>>>>);

struct Kept {
    summary: Summary,
    events: BTreeMap<u64, Arc<Envelope>>,
    /// The numbers of what may be shed, the oldest first.
    samples: VecDeque<u64>,
    points: VecDeque<u64>,
}

impl Outlet for Memory {
    fn offer(&self, envelope: &Envelope) {
        let mut runs = lock(&self.0);
        if envelope.seq == 1 {
            let (samples, points) = Default::default();
            let kept = Kept { summary: Summary::before(envelope), events: BTreeMap::new(), samples, points };
            runs.push_front(Arc::new(Mutex::new(kept)));
            runs.truncate(MOST_RUNS);
        }
        if let Some(run) = runs.front() {
            lock(run).keep(envelope);
        }
    }
}

impl Kept {
    fn keep(&mut self, envelope: &Envelope) {
        self.summary.note(envelope);
        self.events.insert(envelope.seq, Arc::new(envelope.clone()));
        match envelope.kind.as_str() {
            SAMPLE => self.samples.push_back(envelope.seq),
            POINT | LOAD_POINT => self.points.push_back(envelope.seq),
            _ => {}
        }
        if self.events.len() > MOST_EVENTS
            && let Some(oldest) = self.samples.pop_front().or_else(|| self.points.pop_front())
        {
            self.events.remove(&oldest);
        }
    }
}

impl Source for Memory {
    fn list(&self) -> Result<Vec<Summary>, String> {
        Ok(lock(&self.0).iter().map(|run| lock(run).summary.clone()).collect())
    }

    fn open(&self, id: &str) -> Option<Box<dyn Cursor>> {
        let run = lock(&self.0).iter().find(|run| lock(run).summary.run_id == id)?.clone();
        Some(Box::new(Reader { run, next: 0 }))
    }
}

struct Reader {
    run: Arc<Mutex<Kept>>,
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
