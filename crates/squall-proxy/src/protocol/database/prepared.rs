//! The prepared statements of one session, within a bound on their size.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;

use crate::limits;

/// What an entry costs beside its text.
const OVERHEAD: usize = 128;

/// A client may never free its statements, so all are forgotten once they are too many.
pub(super) struct Prepared<K, V> {
    entries: HashMap<K, (V, usize)>,
    size: usize,
}

impl<K, V> Default for Prepared<K, V> {
    fn default() -> Self {
        Self { entries: HashMap::new(), size: 0 }
    }
}

impl<K: Hash + Eq, V> Prepared<K, V> {
    /// `size` is the number of bytes that the key and the value hold.
    pub(super) fn insert(&mut self, key: K, value: V, size: usize) {
        if self.size > limits::PREPARED_TEXT {
            self.clear();
        }
        self.size += size + OVERHEAD;
        self.size -= self.entries.insert(key, (value, size + OVERHEAD)).map_or(0, |(_, size)| size);
    }

    pub(super) fn get<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        self.entries.get_mut(key).map(|(value, _)| value)
    }

    pub(super) fn remove<Q: Hash + Eq + ?Sized>(&mut self, key: &Q)
    where
        K: Borrow<Q>,
    {
        self.size -= self.entries.remove(key).map_or(0, |(_, size)| size);
    }

    pub(super) fn clear(&mut self) {
        self.entries.clear();
        self.size = 0;
    }
}
