//! Keeps the mirrors of some proxies in step with them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

/// How long a mirror has to answer, which is less than a fault has to stop.
const ANSWER_LIMIT: Duration = Duration::from_secs(5);

/// The places in which a group of proxies acts.
///
/// Work goes in numbered rounds. A round begins when the orders change, or when somebody needs fresh counts.
#[derive(Debug)]
pub struct Mirrors {
    /// What messages call such a place, in the singular.
    pub noun: &'static str,
    round: watch::Sender<u64>,
    /// The latest round that each link has confirmed.
    confirmed: watch::Sender<BTreeMap<u64, u64>>,
    next_link: AtomicU64,
    state: Mutex<State>,
    /// Held while the places are asked to reach a server, since they are asked for one at a time.
    reaching: tokio::sync::Mutex<()>,
}

#[derive(Debug, Default)]
struct State {
    gap: Option<String>,
    breakage: Option<String>,
    /// A host and a port that the places are asked to reach, and the address at which one did.
    wanted: Option<((String, u16), Option<SocketAddr>)>,
}

/// One mirror's part in the rounds. Once it is dropped, nobody waits for that mirror.
#[derive(Debug)]
pub struct Link {
    pub(super) mirrors: Arc<Mirrors>,
    pub(super) id: u64,
}

impl Mirrors {
    pub fn new(noun: &'static str) -> Arc<Self> {
        let (round, confirmed, next_link, state, reaching) = Default::default();
        Arc::new(Self { noun, round, confirmed, next_link, state, reaching })
    }

    pub fn link(self: &Arc<Self>) -> Link {
        let id = self.next_link.fetch_add(1, Ordering::Relaxed);
        self.confirmed.send_modify(|confirmed| _ = confirmed.insert(id, 0));
        Link { mirrors: self.clone(), id }
    }

    /// Begins a round, and gives its number.
    pub fn begin_round(&self) -> u64 {
        let mut begun = 0;
        self.round.send_modify(|round| {
            *round += 1;
            begun = *round;
        });
        begun
    }

    /// Returns once every mirror has carried out the present orders, and has reported all that it saw before.
    pub async fn catch_up(&self) {
        let (round, mut confirmed) = (self.begin_round(), self.confirmed.subscribe());
        let all = confirmed.wait_for(|confirmed| confirmed.values().all(|latest| *latest >= round));
        if timeout(ANSWER_LIMIT, all).await.is_err() {
            self.note_breakage(format!("a {} did not answer within {}s", self.noun, ANSWER_LIMIT.as_secs()));
        }
    }

    /// The address at which the places reach a server, if one of them does.
    pub async fn reach(&self, host: &str, port: u16) -> Option<SocketAddr> {
        let _turn = self.reaching.lock().await;
        self.lock().wanted = Some(((host.to_owned(), port), None));
        self.catch_up().await;
        self.lock().wanted.take()?.1
    }

    /// Notes why connections may have gone past the proxies. The first reason is kept for good.
    pub fn note_gap(&self, why: String) {
        tracing::debug!("connections may go past a proxy: {why}");
        self.lock().gap.get_or_insert(why);
    }

    pub fn gap(&self) -> Option<String> {
        self.lock().gap.clone()
    }

    /// Notes a gap that may also have cut or held up connections, so that their failure is not the service's fault.
    pub fn note_breakage(&self, why: String) {
        self.lock().breakage.get_or_insert(why.clone());
        self.note_gap(why);
    }

    pub fn breakage(&self) -> Option<String> {
        self.lock().breakage.clone()
    }

    /// Whether the link has confirmed this round, or is gone.
    pub(super) fn has_confirmed(&self, link: u64, round: u64) -> bool {
        self.confirmed.borrow().get(&link).is_none_or(|latest| *latest >= round)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Link {
    /// The present round. Orders that are made after this call belong to it.
    pub fn round(&self) -> u64 {
        *self.mirrors.round.borrow()
    }

    /// Waits until a later round has begun.
    pub async fn round_after(&self, round: u64) {
        // The sender lives in `mirrors`, so this cannot fail.
        let _ = self.mirrors.round.subscribe().wait_for(|present| *present > round).await;
    }

    /// Notes that the mirror has carried out the orders of this round, and that its reports until then are in.
    pub fn confirm(&self, round: u64) {
        self.mirrors.confirmed.send_modify(|confirmed| _ = confirmed.insert(self.id, round));
    }

    /// The server that [`Mirrors::reach`] asks for, if it does.
    pub fn wanted(&self) -> Option<(String, u16)> {
        self.mirrors.lock().wanted.as_ref().map(|(server, _)| server.clone())
    }

    /// An answer that comes after another server has been asked for is dropped.
    pub fn note_reached(&self, server: &(String, u16), address: SocketAddr) {
        if let Some((_, reached)) = self.mirrors.lock().wanted.as_mut().filter(|(wanted, _)| wanted == server)
        {
            *reached = Some(address);
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.mirrors.confirmed.send_modify(|confirmed| _ = confirmed.remove(&self.id));
    }
}
