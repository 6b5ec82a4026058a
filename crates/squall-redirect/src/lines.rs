//! The proxies of one place, each with a tally of the connections that were meant for it.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use squall_core::map::{Server, WireProtocol, route_of};
use squall_intercept::Interest;
use squall_proxy::{Mirrors, Protocol, Proxy, Tls};
use tokio::time::Instant;

use crate::routes::Routes;

/// The most destinations that get a line in one place.
const MOST_LINES: usize = 250;
/// How long calls that are under way may still take when a redirect ends.
pub(crate) const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Key {
    /// One of the scenario's proxies, by its name.
    Listed(String),
    /// A destination that no proxy lists. Without a grant its connections are only counted.
    Found { host: String, port: u16, is_granted: bool },
}

pub(crate) struct Line {
    pub(crate) proxy: Arc<Proxy>,
    pub(crate) interest: Interest,
    tally: Mutex<Tally>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) connections: u64,
    /// The attempts that the destination itself turned away.
    pub(crate) failed: u64,
    /// The connections that were open before the redirect, and were reset.
    pub(crate) resets: u64,
    pub(crate) protocol: Option<WireProtocol>,
}

pub(crate) struct Lines {
    pub(crate) routes: Routes,
    pub(crate) mirrors: Arc<Mirrors>,
    /// Whether these are the runner's proxies, on which faults are armed.
    are_originals: bool,
    lines: Mutex<BTreeMap<Key, Arc<Line>>>,
    /// The server that was last seen at each address. One that has stopped may still be called there.
    servers: Mutex<BTreeMap<IpAddr, Arc<Server>>>,
    /// The times in which a new target was at work before it had the proxies.
    lapses: Mutex<Vec<Range<Instant>>>,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Line {
    pub(crate) fn add(&self, new: Tally) {
        let tally = &mut *lock(&self.tally);
        tally.connections += new.connections;
        tally.failed += new.failed;
        tally.resets += new.resets;
        // A health check that sends a byte or two must not hide what the real clients speak.
        tally.protocol =
            tally.protocol.filter(|known| *known != WireProtocol::Tcp).or(new.protocol).or(tally.protocol);
    }

    pub(crate) fn tally(&self) -> Tally {
        *lock(&self.tally)
    }

    /// The tally since this was last called.
    pub(crate) fn take_tally(&self) -> Tally {
        std::mem::take(&mut lock(&self.tally))
    }
}

impl Lines {
    /// Starts a proxy for each listed route.
    pub(crate) fn new(routes: Routes, mirrors: Arc<Mirrors>, are_originals: bool) -> io::Result<Arc<Self>> {
        // A thread inherits the network namespace of the one that starts it, so the proxies' threads are started here.
        squall_proxy::worker()?;
        let (lines, servers, lapses) = Default::default();
        let lines = Self { routes, mirrors, are_originals, lines, servers, lapses };
        for route in &lines.routes.listed {
            lines.add(Key::Listed(route.name.clone()), route.interest)?;
        }
        Ok(Arc::new(lines))
    }

    fn add(&self, key: Key, interest: Interest) -> io::Result<Arc<Line>> {
        let proxy = Arc::new(Proxy::without_port(interest.protocol, Tls::default())?);
        if self.are_originals {
            proxy.act_in(&self.mirrors);
        }
        if self.routes.discovers {
            proxy.start_census(route_of);
        }
        let line = Arc::new(Line { proxy, interest, tally: Mutex::default() });
        Ok(lock(&self.lines).entry(key).or_insert(line).clone())
    }

    /// The line with this key, which is added if it is a new destination's. If it cannot be, that is noted as a gap.
    pub(crate) fn get(&self, key: &Key) -> Option<Arc<Line>> {
        let known = {
            let lines = lock(&self.lines);
            lines.get(key).cloned().ok_or(lines.len())
        };
        let interest = Interest { protocol: Protocol::Auto, reads_calls: true };
        let added = match known {
            Ok(line) => return Some(line),
            Err(MOST_LINES..) => {
                Err(io::Error::other(format!("it calls more than {MOST_LINES} destinations")))
            }
            Err(_) => self.add(key.clone(), interest),
        };
        added
            .inspect_err(|error| {
                self.mirrors.note_gap(format!("a {} got no proxy: {error}", self.mirrors.noun))
            })
            .ok()
    }

    pub(crate) fn all(&self) -> Vec<(Key, Arc<Line>)> {
        lock(&self.lines).iter().map(|(key, line)| (key.clone(), line.clone())).collect()
    }

    pub(crate) fn note_servers(&self, servers: Vec<Server>) {
        let mut known = lock(&self.servers);
        for server in servers.into_iter().map(Arc::new) {
            known.extend(server.addresses.iter().map(|address| (*address, server.clone())));
        }
    }

    pub(crate) fn server_at(&self, address: IpAddr) -> Option<Arc<Server>> {
        lock(&self.servers).get(&address).cloned()
    }

    pub(crate) fn server_named(&self, host: &str) -> Option<Arc<Server>> {
        lock(&self.servers).values().find(|server| server.is(host)).cloned()
    }

    /// Notes that a target may have been at work without the proxies from `since` until now.
    pub(crate) fn note_lapse(&self, since: Instant) {
        lock(&self.lapses).push(since..Instant::now());
    }

    pub(crate) fn take_lapses(&self) -> Vec<Range<Instant>> {
        std::mem::take(&mut lock(&self.lapses))
    }

    /// Lets the calls that are under way finish for at most `grace`, and closes every connection.
    pub(crate) async fn shut_down(&self, grace: Duration) {
        join_all(self.all().iter().map(|(_, line)| line.proxy.shutdown(grace))).await;
    }
}
