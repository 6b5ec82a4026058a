//! Which hooks may be armed, which are, and who may change that.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{PoisonError, RwLock};

const EVERY_HOOK: &str = "*";
/// The most hooks that can be armed. Under `*` the names come from requests, which must not be able to fill the memory.
const MOST_ARMED: usize = 256;

pub(crate) struct Hooks {
    allowed: BTreeSet<String>,
    token: String,
    armed: RwLock<BTreeSet<String>>,
    /// Whether any hook is armed, which spares each hook the lock while none is. It is written under the lock.
    any_armed: AtomicBool,
}

impl Hooks {
    pub(crate) fn new(allowed: &str, token: &str) -> Self {
        let names = allowed.split(',').map(str::trim).filter(|name| !name.is_empty());
        Self {
            allowed: names.map(str::to_owned).collect(),
            // HTTP drops the space around a header's value, so a token with some could never match.
            token: token.trim().to_owned(),
            armed: RwLock::default(),
            any_armed: AtomicBool::new(false),
        }
    }

    /// Whether a token is right. The time taken depends only on the length of `offered`, so it reveals nothing of the
    /// token.
    pub(crate) fn accepts(&self, offered: &[u8]) -> bool {
        let token = self.token.as_bytes();
        let pairs = offered.iter().zip(token.iter().cycle());
        let difference = pairs.fold(offered.len() ^ token.len(), |difference, (offered, expected)| {
            black_box(difference | usize::from(offered ^ expected))
        });
        difference == 0 && !token.is_empty()
    }

    pub(crate) fn allowed(&self) -> &BTreeSet<String> {
        &self.allowed
    }

    pub(crate) fn armed(&self) -> BTreeSet<String> {
        self.armed.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    #[inline]
    pub(crate) fn is_armed(&self, name: &str) -> bool {
        self.any_armed.load(Ordering::Acquire)
            && self.armed.read().unwrap_or_else(PoisonError::into_inner).contains(name)
    }

    pub(crate) fn arm(&self, name: &str) -> Result<(), &'static str> {
        if name.is_empty() || !(self.allowed.contains(name) || self.allowed.contains(EVERY_HOOK)) {
            return Err("SQUALL_FAILPOINT does not list this hook");
        }
        let mut armed = self.armed.write().unwrap_or_else(PoisonError::into_inner);
        if armed.len() >= MOST_ARMED && !armed.contains(name) {
            return Err("too many hooks are armed");
        }
        armed.insert(name.to_owned());
        self.any_armed.store(true, Ordering::Release);
        Ok(())
    }

    pub(crate) fn disarm(&self, name: &str) {
        let mut armed = self.armed.write().unwrap_or_else(PoisonError::into_inner);
        armed.remove(name);
        self.any_armed.store(!armed.is_empty(), Ordering::Release);
    }
}
