//! One reading of the history for all open pages, so that the work does not grow with their number.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::LIST_REFRESH;
use super::history::History;
use crate::error::ApiError;
use crate::site::Site;

/// How many times as long as a reading took passes before the next, so that a long history cannot fill a core.
const REST_FACTOR: u32 = 10;

#[derive(Default)]
pub(crate) struct SharedHistory {
    /// The latest reading, and until when it is good enough.
    latest: Mutex<Option<(Arc<History>, Instant)>>,
    is_expired: AtomicBool,
}

impl SharedHistory {
    /// A recent reading. It blocks while it, or another thread, reads the sources.
    pub(super) fn get(&self, site: &Site) -> Result<Arc<History>, ApiError> {
        let mut latest = squall_stream::lock(&self.latest);
        let is_expired = self.is_expired.swap(false, Ordering::SeqCst);
        latest.take_if(|(_, until)| is_expired || *until <= Instant::now());
        if let Some((history, _)) = &*latest {
            return Ok(history.clone());
        }
        let began = Instant::now();
        let history = Arc::new(History::read(site)?);
        *latest = Some((history.clone(), Instant::now() + LIST_REFRESH.max(began.elapsed() * REST_FACTOR)));
        Ok(history)
    }

    /// Makes the next `get` read the sources. It does not block.
    pub(super) fn expire(&self) {
        self.is_expired.store(true, Ordering::SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::site::Mode;

    #[test]
    fn pages_share_a_reading_until_it_expires() {
        let (shared, site) = (SharedHistory::default(), Site::new(Mode::Serve, Vec::new()));
        let get = || shared.get(&site).ok().unwrap();
        let first = get();
        // A busy machine must not make the reading old.
        shared.latest.lock().unwrap().as_mut().unwrap().1 += LIST_REFRESH * 1_000;
        assert!(Arc::ptr_eq(&first, &get()));
        shared.expire();
        assert!(!Arc::ptr_eq(&first, &get()));
    }
}
