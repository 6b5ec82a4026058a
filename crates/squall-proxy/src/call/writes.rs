//! Notices when a write that was carried out comes again after a rule withheld its answer.
//!
//! A write is remembered only as a hash under a random key, so no value is kept.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::protocol::Shared;
use crate::rule::CallName;

const MOST_WRITES: usize = 200_000;
const MOST_NAMES: usize = 200;

/// The writes of one route or statement that the upstream carried out. One that repeats an idempotency key is left out.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WriteCount {
    pub carried_out: u64,
    /// Those whose answer a rule dropped, or is delaying, or delayed until the caller left.
    pub withheld: u64,
    /// Those that equal one whose answer was withheld, and that callers do not otherwise send twice.
    pub repeated: u64,
    /// Those that had an idempotency key.
    pub keyed: u64,
}

/// Counts a proxy's writes until it is dropped.
pub struct WatchedWrites {
    shared: Arc<Shared>,
    watch: Arc<WriteWatch>,
}

#[derive(Debug)]
pub(crate) struct WriteWatch {
    naming: fn(&CallName) -> String,
    pub(crate) key: u64,
    /// Whether the writes are only kept for a mirror's original, which alone sees a repeat that went to another mirror.
    only_keeps: bool,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    seen: HashMap<u64, Seen>,
    keys: HashSet<u64>,
    counts: BTreeMap<String, WriteCount>,
    /// What has happened in mirrors, and has not been counted yet.
    events: Vec<WriteEvent>,
}

/// One step of a write. The steps from several mirrors are put in order by their time.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct WriteEvent {
    at: SystemTime,
    name: String,
    content: u64,
    step: Step,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Step {
    CarriedOut { key: Option<u64>, is_withheld: bool },
    Delivered,
}

#[derive(Debug)]
struct Seen {
    /// It has come again although its answer had been delivered, so a repeat says nothing.
    is_routine: bool,
    is_withheld: bool,
}

/// A call that would do its work twice if it were repeated.
pub(crate) struct Write {
    pub(crate) watch: Arc<WriteWatch>,
    pub(crate) name: CallName,
    /// A hash of all that it says, without its idempotency key.
    pub(crate) content: u64,
    /// A hash of that key.
    pub(crate) key: Option<u64>,
}

/// A write whose caller has yet to hear of it.
pub(crate) struct Withheld {
    watch: Arc<WriteWatch>,
    name: String,
    content: u64,
}

impl WatchedWrites {
    pub(crate) fn start(shared: Arc<Shared>, naming: fn(&CallName) -> String) -> Self {
        let key = RandomState::new().hash_one(());
        Self::of(shared, WriteWatch { naming, key, only_keeps: false, state: Mutex::default() })
    }

    /// Keeps the writes for [`Self::take_events`], hashed under the key of the original's watch.
    pub(crate) fn for_mirror(shared: Arc<Shared>, naming: fn(&CallName) -> String, key: u64) -> Self {
        Self::of(shared, WriteWatch { naming, key, only_keeps: true, state: Mutex::default() })
    }

    fn of(shared: Arc<Shared>, watch: WriteWatch) -> Self {
        let watch = Arc::new(watch);
        shared.writes.store(Some(watch.clone()));
        shared.control.rules.tell_mirrors();
        Self { shared, watch }
    }

    pub(crate) fn take_events(&self) -> Vec<WriteEvent> {
        std::mem::take(&mut self.watch.lock().events)
    }

    /// The counts so far, under the names that `naming` gave.
    pub fn counts(&self) -> BTreeMap<String, WriteCount> {
        let mut events = self.take_events();
        events.sort_by_key(|event| event.at);
        let mut state = self.watch.lock();
        for WriteEvent { name, content, step, .. } in events {
            state.count(name, content, step);
        }
        state.counts.clone()
    }
}

impl Drop for WatchedWrites {
    fn drop(&mut self) {
        self.shared.writes.store(None);
    }
}

impl WriteWatch {
    pub(crate) fn hasher(&self) -> DefaultHasher {
        let mut hasher = DefaultHasher::new();
        hasher.write_u64(self.key);
        hasher
    }

    pub(crate) fn hash(&self, value: impl Hash) -> u64 {
        let mut hasher = self.hasher();
        value.hash(&mut hasher);
        hasher.finish()
    }

    pub(crate) fn keep(&self, new: impl IntoIterator<Item = WriteEvent>) {
        let events = &mut self.lock().events;
        let room = (2 * MOST_WRITES).saturating_sub(events.len());
        events.extend(new.into_iter().take(room));
    }

    /// Returns false if the step does not count.
    fn note(&self, name: &str, content: u64, step: Step) -> bool {
        if self.only_keeps {
            self.keep([WriteEvent { at: SystemTime::now(), name: name.to_owned(), content, step }]);
            return true;
        }
        self.lock().count(name.to_owned(), content, step)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// Returns false if the step does not count.
    fn count(&mut self, name: String, content: u64, step: Step) -> bool {
        let Self { seen, keys, counts, .. } = self;
        let Step::CarriedOut { key, is_withheld } = step else {
            seen.entry(content).and_modify(|seen| seen.is_withheld = false);
            counts.entry(name).and_modify(|count| count.withheld = count.withheld.saturating_sub(1));
            return true;
        };
        let is_full = seen.len().max(keys.len()) >= MOST_WRITES
            || (counts.len() >= MOST_NAMES && !counts.contains_key(&name));
        if is_full || key.is_some_and(|key| !keys.insert(key)) {
            return false;
        }
        let count = counts.entry(name).or_default();
        count.carried_out += 1;
        count.withheld += u64::from(is_withheld);
        count.keyed += u64::from(key.is_some());
        let earlier = seen.get(&content);
        let is_routine = earlier.is_some_and(|earlier| earlier.is_routine || !earlier.is_withheld);
        count.repeated += u64::from(earlier.is_some() && !is_routine);
        seen.insert(content, Seen { is_routine, is_withheld });
        true
    }
}

impl Write {
    /// Notes that the upstream has done the work. If the answer is withheld, the result stands for that.
    pub(crate) fn carried_out(self, is_withheld: bool) -> Option<Withheld> {
        let Self { watch, name, content, key } = self;
        let name = (watch.naming)(&name);
        let counts = watch.note(&name, content, Step::CarriedOut { key, is_withheld });
        (counts && is_withheld).then_some(Withheld { watch, name, content })
    }
}

impl Withheld {
    /// Notes that the caller got the answer after all.
    pub(crate) fn delivered(self) {
        self.watch.note(&self.name, self.content, Step::Delivered);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The count after writes of which each is its content, its key and what becomes of its answer.
    fn count(writes: &[(u64, Option<u64>, &str)]) -> (u64, u64, u64) {
        let watched = WatchedWrites::start(Shared::new(Arc::default(), 0), |_| "write".to_owned());
        for (content, key, answer) in writes.iter().copied() {
            let write = Write {
                watch: watched.watch.clone(),
                name: CallName::Statement(String::new()),
                content,
                key,
            };
            write
                .carried_out(answer != "given")
                .into_iter()
                .filter(|_| answer == "late")
                .for_each(Withheld::delivered);
        }
        let WriteCount { carried_out, withheld, repeated, .. } = watched.counts()["write"];
        (carried_out, withheld, repeated)
    }

    #[test]
    fn only_a_write_that_follows_its_own_lost_answer_is_a_repeat() {
        assert_eq!(count(&[(1, None, "lost"), (2, None, "given"), (1, None, "given")]), (3, 1, 1));
        assert_eq!(count(&[(1, None, "late"), (1, None, "given")]), (2, 0, 0));
        assert_eq!(count(&[(1, None, "given"), (1, None, "lost"), (1, None, "given")]), (3, 1, 0));
    }

    #[test]
    fn the_same_key_makes_a_repeat_safe_and_a_new_one_does_not() {
        assert_eq!(count(&[(1, Some(7), "lost"), (1, Some(7), "given")]), (1, 1, 0));
        assert_eq!(count(&[(1, Some(7), "lost"), (1, Some(8), "given")]), (2, 1, 1));
    }
}
