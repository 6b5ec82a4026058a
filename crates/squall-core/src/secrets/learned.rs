//! Secrets that become known only during a run: the values that flows capture, and their cookies.
//!
//! A load may capture a new value with every request, so only a hash of each is kept, and only of the newest.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, PoisonError};

use super::{MASK, SHORTEST_SECRET};

/// At least this many of the newest secrets are remembered, and at most twice as many.
const REMEMBERED: usize = 500_000;

/// A set of secrets that all its clones share.
#[derive(Clone, Default)]
pub(super) struct Learned(Arc<Mutex<Known>>);

#[derive(Default)]
struct Known {
    hasher: RandomState,
    newer: Generation,
    older: Generation,
}

#[derive(Default)]
struct Generation {
    hashes: HashSet<u64>,
    /// The secrets' first bytes and their lengths, which rule out most of a text without hashing it.
    starts: HashSet<[u8; SHORTEST_SECRET]>,
    lengths: BTreeSet<usize>,
}

impl Learned {
    pub(super) fn add(&self, secret: &str) {
        let Some(start) = secret.as_bytes().first_chunk() else { return };
        let known = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if known.newer.hashes.len() >= REMEMBERED {
            known.older = std::mem::take(&mut known.newer);
        }
        known.newer.hashes.insert(known.hasher.hash_one(secret));
        known.newer.starts.insert(*start);
        known.newer.lengths.insert(secret.len());
    }

    /// Masks the secrets that have at least `shortest` bytes.
    pub(super) fn mask<'a>(&self, text: &'a str, shortest: usize) -> Cow<'a, str> {
        let known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if known.newer.hashes.is_empty() {
            return text.into();
        }
        let mut masked = String::new();
        let mut hidden_until = 0;
        for (at, next) in text.char_indices() {
            // Secrets may overlap, so one is looked for even inside another.
            let length = known.longest_at_the_start_of(&text[at..], shortest);
            match length {
                _ if at < hidden_until => {}
                Some(_) => masked.push_str(MASK),
                None => masked.push(next),
            }
            hidden_until = hidden_until.max(at + length.unwrap_or(0));
        }
        masked.into()
    }
}

impl Known {
    fn longest_at_the_start_of(&self, text: &str, shortest: usize) -> Option<usize> {
        let start = text.as_bytes().first_chunk()?;
        let generations = [&self.newer, &self.older].into_iter().filter(|each| each.starts.contains(start));
        let lengths = generations.filter_map(|each| {
            let is_secret = |part: &str| each.hashes.contains(&self.hasher.hash_one(part));
            each.lengths.range(shortest..).rfind(|length| text.get(..**length).is_some_and(is_secret))
        });
        lengths.max().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clone_masks_what_was_learned_later_even_where_secrets_overlap() {
        let learned = Learned::default();
        let clone = learned.clone();
        ["abcd", "abcdéf", "éf-ghij", "ab"].into_iter().for_each(|secret| learned.add(secret));
        assert_eq!(clone.mask("ab abcd, abcdéf-ghij!", 4), "ab ***, ***!");
        assert_eq!(clone.mask("abcd abcdéf", 5), "abcd ***");
    }

    #[test]
    fn a_learned_secret_is_masked_as_programs_print_it() {
        let redactor = crate::secrets::Redactor::default();
        redactor.learn("ab/cd+é");
        assert_eq!(
            redactor.without_learned(r"ab\/cd+\u00e9 ab/cd\u002B\u00E9 ab/cd+\xc3\xa9"),
            "*** *** ***"
        );
    }
}
