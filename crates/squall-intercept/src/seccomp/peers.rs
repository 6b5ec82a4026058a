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
    /// The peer of each socket that Squall has handled, by inode. `None` if it has not connected.
    known: HashMap<u64, Option<SocketAddr>>,
    ended: VecDeque<u64>,
}

/// Keeps one socket on record.
pub(super) struct Entry {
    peers: Arc<Peers>,
    socket: u64,
}

impl Peers {
    pub(super) fn enter(self: &Arc<Self>, socket: u64) -> Entry {
        let entry = Entry { peers: self.clone(), socket };
        entry.set(None);
        entry
    }

    pub(super) fn has_handled(&self, socket: u64) -> bool {
        lock(&self.0).known.contains_key(&socket)
    }

    pub(super) fn peer_of(&self, socket: u64) -> Option<SocketAddr> {
        *lock(&self.0).known.get(&socket)?
    }
}

impl Entry {
    pub(super) fn set(&self, peer: Option<SocketAddr>) {
        lock(&self.peers.0).known.insert(self.socket, peer);
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let State { known, ended } = &mut *lock(&self.peers.0);
        ended.push_back(self.socket);
        if ended.len() > MOST_ENDED {
            ended.pop_front().map(|oldest| known.remove(&oldest));
        }
    }
}
