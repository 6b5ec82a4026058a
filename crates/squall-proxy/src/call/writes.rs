//! Notices when a write that was carried out comes again after a rule withheld its answer.
//!
//! A write is remembered only as a hash under a key of this process, so no value is kept.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, DefaultHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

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
    hashing: RandomState,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    seen: HashMap<u64, Seen>,
    keys: HashSet<u64>,
    counts: BTreeMap<String, WriteCount>,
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
        let watch = Arc::new(WriteWatch { naming, hashing: RandomState::new(), state: Mutex::default() });
        shared.writes.store(Some(watch.clone()));
        Self { shared, watch }
    }

    /// The counts so far, under the names that `naming` gave.
    pub fn counts(&self) -> BTreeMap<String, WriteCount> {
        self.watch.lock().counts.clone()
    }
}

impl Drop for WatchedWrites {
    fn drop(&mut self) {
        self.shared.writes.store(None);
    }
}

impl WriteWatch {
    pub(crate) fn hasher(&self) -> DefaultHasher {
        self.hashing.build_hasher()
    }

    pub(crate) fn hash(&self, value: impl std::hash::Hash) -> u64 {
        self.hashing.hash_one(value)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Write {
    /// Notes that the upstream has done the work. If the answer is withheld, the result stands for that.
    pub(crate) fn carried_out(self, is_withheld: bool) -> Option<Withheld> {
        let Self { watch, name, content, key } = self;
        let name = (watch.naming)(&name);
        {
            let State { seen, keys, counts } = &mut *watch.lock();
            let is_full = seen.len().max(keys.len()) >= MOST_WRITES
                || (counts.len() >= MOST_NAMES && !counts.contains_key(&name));
            if is_full || key.is_some_and(|key| !keys.insert(key)) {
                return None;
            }
            let count = counts.entry(name.clone()).or_default();
            count.carried_out += 1;
            count.withheld += u64::from(is_withheld);
            count.keyed += u64::from(key.is_some());
            let earlier = seen.get(&content);
            let is_routine = earlier.is_some_and(|earlier| earlier.is_routine || !earlier.is_withheld);
            count.repeated += u64::from(earlier.is_some() && !is_routine);
            seen.insert(content, Seen { is_routine, is_withheld });
        }
        is_withheld.then_some(Withheld { watch, name, content })
    }
}

impl Withheld {
    /// Notes that the caller got the answer after all.
    pub(crate) fn delivered(self) {
        let State { seen, counts, .. } = &mut *self.watch.lock();
        seen.entry(self.content).and_modify(|seen| seen.is_withheld = false);
        counts.entry(self.name).and_modify(|count| count.withheld -= 1);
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
