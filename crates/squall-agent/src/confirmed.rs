//! Remembers the faults whose agents have told this process that nothing of them is left.
//!
//! The runner's lease on such a fault need not start another agent to ask. That would take a login or an exec for each
//! target, and the time to recovery counts only from the end of the undo.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

const MOST_REMEMBERED: usize = 4096;

static IDS: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());

pub(crate) fn note(id: &str) {
    let mut ids = IDS.lock().unwrap_or_else(PoisonError::into_inner);
    ids.push_front(id.to_owned());
    ids.truncate(MOST_REMEMBERED);
}

/// Whether the agent of the fault with this id has confirmed its undo to this process.
pub fn is_confirmed(id: &str) -> bool {
    IDS.lock().unwrap_or_else(PoisonError::into_inner).iter().any(|known| known == id)
}
