//! Remembers where each trapped socket was meant to connect, so that `getpeername` can say so.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use super::lock;

/// A program may still ask about a connection that the other side has closed, so this many of those are remembered.
const MOST_ENDED: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Peers(Mutex<State>);

#[derive(Default)]
struct State {
    /// The sockets that Squall has handled, by inode.
    known: HashMap<u64, Known>,
    ended: VecDeque<u64>,
}

struct Known {
    /// `None` if the socket has not connected.
    peer: Option<SocketAddr>,
    /// Whether Squall is still working on its attempt.
    is_pending: bool,
    /// Whether its next `connect` only fetches the outcome of that attempt, as on a socket that does not block.
    owes_outcome: bool,
}

/// Keeps one socket on record.
pub(super) struct Entry {
    peers: Arc<Peers>,
    socket: u64,
}

impl Peers {
    pub(super) fn enter(self: &Arc<Self>, socket: u64, is_nonblocking: bool) -> Entry {
        lock(&self.0)
            .known
            .insert(socket, Known { peer: None, is_pending: true, owes_outcome: is_nonblocking });
        Entry { peers: self.clone(), socket }
    }

    /// Counts one more `connect` on a socket that Squall cannot reach, and says whether that call begins an attempt.
    pub(super) fn begins_attempt(&self, socket: u64) -> bool {
        lock(&self.0).known.get_mut(&socket).is_none_or(|known| {
            known.peer.is_none() && !known.is_pending && !std::mem::take(&mut known.owes_outcome)
        })
    }

    pub(super) fn peer_of(&self, socket: u64) -> Option<SocketAddr> {
        lock(&self.0).known.get(&socket)?.peer
    }
}

impl Entry {
    pub(super) fn set(&self, peer: Option<SocketAddr>) {
        lock(&self.peers.0).known.entry(self.socket).and_modify(|known| known.peer = peer);
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let State { known, ended } = &mut *lock(&self.peers.0);
        known.entry(self.socket).and_modify(|known| known.is_pending = false);
        ended.push_back(self.socket);
        if ended.len() > MOST_ENDED {
            ended.pop_front().map(|oldest| known.remove(&oldest));
        }
    }
}
