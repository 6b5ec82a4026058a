//! The packets that wait, and the thread that lets each go at its time.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::net::SocketAddr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use super::policies::{Obstacle, Policies};
use super::sender::Sender;
use super::{ABOVE_LOW_BYTE, LOOPBACK_MTU, OWNED};
use crate::linux::net::filter::{Flow, LOOPBACK};
use crate::linux::net::headers::Headers;
use crate::linux::net::netlink::Attributes;
use crate::linux::net::queue::{LONGEST_NOTICE, MOST_HELD, Notice, Packet, Queue};

/// The most bytes of copies to keep. Further packets wait in the kernel alone.
const MOST_COPIED: usize = 64 << 20;
/// How soon the thread notices that it is to let go.
const LONGEST_WAIT: Duration = Duration::from_millis(20);
/// How many notices are read in a row, so that a flood cannot keep the packets that are due waiting.
const BATCH: usize = 256;
/// With so many of a connection's segments in the kernel's queue, TCP stops sending.
const STALLS_TCP: usize = 2;
/// The bytes of a UDP socket's usual send buffer, and about how many of them a datagram takes besides its own.
const STALLS_UDP: usize = 208 << 10;
const DATAGRAM_OVERHEAD: usize = 1024;
const MOST_REFUSED: usize = 4096;

/// A socket's own address, and its peer's if it is a TCP connection.
type SocketId = (SocketAddr, Option<SocketAddr>);

/// What the fault tells the thread, and what the thread has counted.
#[derive(Default)]
pub(super) struct Shared {
    /// Packets are to go on at once.
    pub(super) lets_go: AtomicBool,
    /// The thread has found nothing waiting since it was told to let go.
    pub(super) is_empty: AtomicBool,
    /// The rules are gone, so the thread is to end once nothing waits.
    pub(super) is_over: AtomicBool,
    pub(super) received: AtomicU64,
    /// The packets that found no room, and passed at once.
    pub(super) missed: AtomicU64,
    /// The packets that waited their full time.
    pub(super) delayed: AtomicU64,
    pub(super) delayed_micros: AtomicU64,
    /// The packets that did not go on, since the kernel no longer had them and no copy could be sent.
    pub(super) lost: AtomicU64,
    /// Whether a sender had so many packets in the kernel's queue that it could not send more.
    pub(super) has_throttled: AtomicBool,
    /// What first ruled out a copy that was needed.
    pub(super) obstacle: OnceLock<Obstacle>,
    /// The longest time for which the thread did not get to run, in which packets came unseen.
    pub(super) stall_millis: AtomicU64,
}

impl Shared {
    fn note(&self, obstacle: Option<Obstacle>) {
        if let Some(obstacle) = obstacle {
            self.obstacle.get_or_init(|| obstacle);
        }
    }
}

struct Waiting {
    /// Its bytes are empty if there is no whole copy.
    packet: Packet,
    headers: Option<Headers>,
    since: Instant,
    /// Whether the kernel has given the packet up, so that only the copy is left.
    is_taken: bool,
    /// The socket that the kernel charges it to meanwhile, and the amount.
    charge: Option<(SocketId, usize)>,
}

pub(super) struct Line {
    queue: Queue,
    sender: Option<Sender>,
    policies: Policies,
    /// The packets by when they are due, and then by their id.
    waiting: BTreeMap<(Instant, u32), Waiting>,
    /// The packets that were released, until it is certain that the kernel still had them.
    released: VecDeque<Waiting>,
    /// What each socket has in the kernel's queue: segments for TCP, and bytes for UDP.
    charged: HashMap<SocketId, usize>,
    /// The connections of which the kernel has refused a copy. Their further packets stay in the kernel.
    refused: HashSet<SocketId>,
    copied: usize,
    last_id: u32,
}

impl Line {
    /// The calling thread must be in the namespace of the queue.
    pub(super) fn new(queue: Queue, sender: Option<Sender>) -> Self {
        let (waiting, released, charged, refused) = Default::default();
        let policies = Policies::watch();
        Self { queue, sender, policies, waiting, released, charged, refused, copied: 0, last_id: 0 }
    }

    /// Holds packets until the fault is over. `next_wait` gives the delay of each in turn.
    pub(super) fn run(mut self, shared: &Shared, mut next_wait: impl FnMut() -> Duration) {
        let mut buffer = vec![0; LONGEST_NOTICE];
        let mut last_turn = Instant::now();
        loop {
            let is_over = shared.is_over.load(Relaxed);
            let lets_go = is_over || shared.lets_go.load(Relaxed);
            let turn = std::mem::replace(&mut last_turn, Instant::now()).elapsed();
            shared.stall_millis.fetch_max(turn.as_millis() as u64, Relaxed);
            let has_read_all = (0..BATCH).any(|_| {
                match self.queue.next(&mut buffer) {
                    Some(Notice::Packet(packet)) => self.admit(packet, next_wait(), shared),
                    Some(Notice::Gone(id)) => self.rescue(id, shared),
                    None => return true,
                }
                false
            });
            // The kernel answers a verdict while it is being sent, so no answer to these is still to come.
            let settled = if has_read_all {
                usize::MAX
            } else {
                self.released.len().saturating_sub(MOST_HELD as usize)
            };
            self.forget_released(settled);
            while let Some(first) = self.waiting.first_entry() {
                let now = Instant::now();
                if first.key().0 <= now {
                    shared.delayed.fetch_add(1, Relaxed);
                    shared.delayed_micros.fetch_add((now - first.get().since).as_micros() as u64, Relaxed);
                } else if !lets_go {
                    break;
                }
                let due = first.remove();
                self.release(due, shared);
            }
            shared.is_empty.store(lets_go, Relaxed);
            if is_over && has_read_all && self.released.is_empty() {
                return;
            }
            let until_due =
                self.waiting.keys().next().map(|(due, _)| due.saturating_duration_since(Instant::now()));
            self.queue.wait(until_due.unwrap_or(LONGEST_WAIT).min(LONGEST_WAIT));
        }
    }

    fn admit(&mut self, mut packet: Packet, wait: Duration, shared: &Shared) {
        // The kernel numbers the packets, including those that it had no room to tell us of.
        let unseen = packet.id.wrapping_sub(std::mem::replace(&mut self.last_id, packet.id)).wrapping_sub(1);
        shared.missed.fetch_add(if unseen < u32::MAX / 2 { unseen.into() } else { 0 }, Relaxed);
        shared.received.fetch_add(1, Relaxed);
        if self.waiting.len() >= MOST_HELD as usize {
            shared.missed.fetch_add(1, Relaxed);
            return self.queue.decide(packet.id, libc::NF_ACCEPT, Attributes::default());
        }
        let (headers, length) = (Headers::of(&packet.bytes), packet.length);
        let is_whole = packet.bytes.len() == length;
        let can_cross =
            packet.flow == Flow::Out && packet.interface == LOOPBACK && length <= LOOPBACK_MTU as usize;
        if !is_whole && can_cross && headers.is_some_and(|headers| headers.protocol == libc::IPPROTO_TCP) {
            // It was part of a batch. By itself, the rules let it cross and hold it on arrival.
            return self.queue.decide(packet.id, libc::NF_REPEAT, Attributes::default());
        }
        if !is_whole || self.sender.is_none() || self.copied + length > MOST_COPIED {
            packet.bytes = Vec::new();
        }
        self.copied += packet.bytes.len();
        let since = Instant::now();
        let mut waiting = Waiting { packet, headers, since, is_taken: false, charge: None };
        if let Some(headers) = headers.filter(|_| waiting.packet.flow == Flow::Out) {
            self.take_or_charge(&mut waiting, headers, shared);
        }
        self.waiting.insert((since + wait, waiting.packet.id), waiting);
    }

    /// What rules out sending the copy of a packet now, if anything does.
    fn obstacle(&mut self, flow: Flow, headers: Headers) -> Option<Obstacle> {
        if self.sender.is_some() {
            self.policies.obstacle(flow, headers)
        } else {
            Some("Squall lacks CAP_NET_RAW")
        }
    }

    /// Takes outgoing TCP data out of the kernel, where it would hold its sender back.
    ///
    /// The handshake has stayed in the kernel, and so has passed even the policies that Squall cannot see. Nothing shows
    /// that of a datagram, so it is never taken.
    fn take_or_charge(&mut self, waiting: &mut Waiting, headers: Headers, shared: &Shared) {
        let (socket, amount, stalls) = match headers.protocol {
            libc::IPPROTO_TCP if headers.is_stream_data => {
                ((headers.source, Some(headers.destination)), 1, STALLS_TCP)
            }
            libc::IPPROTO_UDP => {
                ((headers.source, None), waiting.packet.length + DATAGRAM_OVERHEAD, STALLS_UDP)
            }
            _ => return,
        };
        let obstacle = match headers.protocol {
            libc::IPPROTO_UDP => Some("datagrams count against their socket as they wait"),
            _ if self.refused.contains(&socket) => Some("refuses the packets that Squall sends on"),
            _ => self.obstacle(Flow::Out, headers),
        };
        if obstacle.is_none() && !waiting.packet.bytes.is_empty() {
            self.queue.decide(waiting.packet.id, libc::NF_DROP, Attributes::default());
            waiting.is_taken = true;
            return;
        }
        let charged = self.charged.entry(socket).or_default();
        *charged += amount;
        waiting.charge = Some((socket, amount));
        if *charged >= stalls {
            shared.has_throttled.store(true, Relaxed);
            shared.note(obstacle);
        }
    }

    fn release(&mut self, waiting: Waiting, shared: &Shared) {
        if waiting.is_taken {
            self.copied -= waiting.packet.bytes.len();
            return self.send_copy(&waiting, shared);
        }
        if let Some((socket, amount)) = waiting.charge {
            match self.charged.get_mut(&socket) {
                Some(charged) if *charged > amount => *charged -= amount,
                _ => _ = self.charged.remove(&socket),
            }
        }
        let Packet { id, flow, has_owner, priority, .. } = waiting.packet;
        let protocol = waiting.headers.map(|headers| headers.protocol);
        // TCP goes on sending for a closed socket in any case.
        let may_lose_owner = flow == Flow::Out && has_owner && protocol != Some(libc::IPPROTO_TCP);
        // The mark would erase the higher bytes of a priority, which a firewall may go by.
        let has_room = priority & ABOVE_LOW_BYTE == 0;
        let mut changes = Attributes::default();
        if may_lose_owner && has_room && self.policies.may_go_by_owner(protocol) {
            changes = changes.number(libc::NFQA_PRIORITY as u16, OWNED | priority);
        }
        self.queue.decide(id, libc::NF_ACCEPT, changes);
        self.released.push_back(waiting);
    }

    /// Sends the copy of a packet that the kernel had dropped before its turn came.
    fn rescue(&mut self, id: u32, shared: &Shared) {
        // A packet that was taken is not among them, and its copy is sent in any case.
        let Some(place) = self.released.iter().position(|each| each.packet.id == id) else { return };
        // The answers come in the order of the verdicts.
        self.forget_released(place);
        if let Some(gone) = self.released.pop_front() {
            self.copied -= gone.packet.bytes.len();
            match gone.headers.and_then(|headers| self.obstacle(gone.packet.flow, headers)) {
                None => self.send_copy(&gone, shared),
                obstacle => {
                    shared.note(obstacle);
                    shared.lost.fetch_add(1, Relaxed);
                }
            }
        }
    }

    fn forget_released(&mut self, oldest: usize) {
        let forgotten = self.released.drain(..oldest.min(self.released.len()));
        self.copied -= forgotten.map(|each| each.packet.bytes.len()).sum::<usize>();
    }

    fn send_copy(&mut self, Waiting { packet, headers, is_taken, .. }: &Waiting, shared: &Shared) {
        let sender = self.sender.as_mut().filter(|_| !packet.bytes.is_empty());
        if let Some((sender, headers)) = sender.zip(*headers) {
            let Err(error) = sender.send(packet, headers) else { return };
            tracing::debug!(%error, "cannot send the copy of a packet");
            if *is_taken && !matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ENOBUFS)) {
                if self.refused.len() >= MOST_REFUSED {
                    self.refused.clear();
                }
                self.refused.insert((headers.source, Some(headers.destination)));
            }
            // The firewall has dropped it, and would have dropped the original too.
            if packet.flow == Flow::Out && error.raw_os_error() == Some(libc::EPERM) {
                return;
            }
        }
        shared.lost.fetch_add(1, Relaxed);
    }
}
