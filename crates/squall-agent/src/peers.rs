//! Looks a fault's cluster peers up again and again, and notices when that has failed for too long.

use std::sync::Arc;
use std::time::Duration;

use squall_core::Error;
use squall_core::fault::Addresses;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::fan_out::DISCOVER_EVERY;
use crate::transport::Transport;

/// How old the addresses may get before the fault is taken to have missed a new peer.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct PeerWatch {
    lookup: JoinSet<Result<Option<Addresses>, Error>>,
    /// When the addresses were last known to be right, from the first poll on.
    confirmed: Option<Instant>,
    failure: Option<String>,
    gap: Option<String>,
}

impl PeerWatch {
    /// Returns the addresses if a lookup has just found them, and keeps the next one going. It never waits.
    pub(crate) fn poll(&mut self, transport: &Arc<impl Transport>) -> Option<Addresses> {
        let mut found = None;
        match self.lookup.try_join_next() {
            Some(Ok(Ok(addresses))) => (found, self.confirmed, self.failure) = (addresses, None, None),
            Some(Ok(Err(error))) => self.failure = Some(error.message),
            Some(Err(_)) | None => {}
        }
        if self.confirmed.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            let why = self.failure.as_deref().unwrap_or("there was no answer");
            self.gap =
                Some(format!("its peers could not be looked up for over {}s: {why}", PATIENCE.as_secs()));
        }
        if self.lookup.is_empty() {
            let transport = transport.clone();
            self.lookup.spawn(async move {
                sleep(DISCOVER_EVERY).await;
                transport.peer_addresses().await
            });
        }
        found
    }

    pub(crate) fn stop(&mut self) {
        self.lookup.abort_all();
    }

    /// Why a peer may have gone without the fault for a while. It stays even if later lookups work.
    pub(crate) fn gap(&self) -> Option<&String> {
        self.gap.as_ref()
    }
}
