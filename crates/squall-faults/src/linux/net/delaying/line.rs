//! The packets that wait, and the thread that lets each go at its time.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use super::sender::Sender;
use crate::linux::net::filter::Flow;
use crate::linux::net::headers::Headers;
use crate::linux::net::namespace::Interface;
use crate::linux::net::netlink::Attributes;
use crate::linux::net::queue::{LONGEST_NOTICE, MOST_HELD, Notice, Packet, Queue};

/// The most bytes of copies to keep. Further packets wait in the kernel alone.
const MOST_COPIED: usize = 64 << 20;
/// How soon the thread notices that it is to let go.
const LONGEST_WAIT: Duration = Duration::from_millis(20);
/// How many notices are read in a row, so that a flood cannot keep the packets that are due waiting.
const BATCH: usize = 256;
/// With so many of its segments in the kernel's queue, TCP stops sending.
const STALLS_TCP: u32 = 2;
/// So many datagrams of one sender stay in the kernel, which lets the firewall see whose the first of a flow is.
const DATAGRAMS_LEFT: u32 = 8;
/// So many datagrams may fill a socket's usual send buffer.
const STALLS_UDP: u32 = 64;
/// The MTU to assume of an interface that has come since the fault began.
const LEAST_MTU: u32 = 1280;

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
    /// Whether the kernel has refused a copy, as a firewall may, after which all packets stay in the kernel.
    pub(super) was_refused: AtomicBool,
    /// The longest time for which the thread did not get to run, in which packets came unseen.
    pub(super) stall_millis: AtomicU64,
}

struct Waiting {
    /// Its bytes are empty if there is no whole copy.
    packet: Packet,
    headers: Option<Headers>,
    since: Instant,
    /// Whether the kernel has given the packet up, so that only the copy is left.
    is_taken: bool,
    /// The socket that the kernel charges it to meanwhile.
    charged_to: Option<SocketAddr>,
}

pub(super) struct Line {
    queue: Queue,
    sender: Option<Sender>,
    interfaces: Vec<Interface>,
    /// The packets by when they are due, and then by their id.
    waiting: BTreeMap<(Instant, u32), Waiting>,
    /// The packets that were released, until it is certain that the kernel still had them.
    released: VecDeque<Waiting>,
    /// How many outgoing packets each socket has in the kernel's queue.
    charged: HashMap<SocketAddr, u32>,
    copied: usize,
    last_id: u32,
}

impl Line {
    pub(super) fn new(queue: Queue, sender: Option<Sender>, interfaces: Vec<Interface>) -> Self {
        let (waiting, released, charged) = Default::default();
        Self { queue, sender, interfaces, waiting, released, charged, copied: 0, last_id: 0 }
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
        let headers = Headers::of(&packet.bytes);
        if !packet.is_whole || self.sender.is_none() || self.copied + packet.bytes.len() > MOST_COPIED {
            packet.bytes = Vec::new();
        }
        self.copied += packet.bytes.len();
        let since = Instant::now();
        let mut waiting = Waiting { packet, headers, since, is_taken: false, charged_to: None };
        if let Some(headers) = headers.filter(|_| waiting.packet.flow == Flow::Out) {
            self.take_or_charge(&mut waiting, headers, shared);
        }
        self.waiting.insert((since + wait, waiting.packet.id), waiting);
    }

    /// Takes an outgoing packet out of the kernel if it would hold its sender back there.
    fn take_or_charge(&mut self, waiting: &mut Waiting, headers: Headers, shared: &Shared) {
        let (left, stalls) = match headers.protocol {
            libc::IPPROTO_TCP if headers.is_stream_data => (0, STALLS_TCP),
            libc::IPPROTO_UDP => (DATAGRAMS_LEFT, STALLS_UDP),
            _ => return,
        };
        let packet = &waiting.packet;
        let interface = self.interfaces.iter().find(|each| each.index == packet.interface);
        // A raw socket does not fragment.
        let fits =
            headers.is_stream_data || packet.bytes.len() <= interface.map_or(LEAST_MTU, |it| it.mtu) as usize;
        let can_be_sent = fits && !packet.bytes.is_empty() && !shared.was_refused.load(Relaxed);
        let charged = self.charged.get(&headers.source).copied().unwrap_or_default();
        if can_be_sent && charged >= left {
            self.queue.decide(packet.id, libc::NF_DROP, Attributes::default());
            waiting.is_taken = true;
        } else {
            self.charged.insert(headers.source, charged + 1);
            waiting.charged_to = Some(headers.source);
            shared.has_throttled.fetch_or(charged + 1 >= stalls, Relaxed);
        }
    }

    fn release(&mut self, waiting: Waiting, shared: &Shared) {
        if waiting.is_taken {
            self.copied -= waiting.packet.bytes.len();
            return self.send_copy(&waiting, shared);
        }
        if let Some(socket) = waiting.charged_to {
            match self.charged.get_mut(&socket) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = self.charged.remove(&socket),
            }
        }
        self.queue.decide(waiting.packet.id, libc::NF_ACCEPT, Attributes::default());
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
            self.send_copy(&gone, shared);
        }
    }

    fn forget_released(&mut self, oldest: usize) {
        let forgotten = self.released.drain(..oldest.min(self.released.len()));
        self.copied -= forgotten.map(|each| each.packet.bytes.len()).sum::<usize>();
    }

    fn send_copy(&mut self, Waiting { packet, headers, is_taken, .. }: &Waiting, shared: &Shared) {
        let sender = self.sender.as_mut().filter(|_| !packet.bytes.is_empty());
        match sender.zip(*headers).map(|(sender, headers)| sender.send(packet, headers)) {
            Some(Ok(())) => return,
            Some(Err(error)) => {
                tracing::debug!(%error, "cannot send the copy of a packet");
                let lacked_room = matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ENOBUFS));
                shared.was_refused.fetch_or(*is_taken && !lacked_room, Relaxed);
            }
            None => {}
        }
        shared.lost.fetch_add(1, Relaxed);
    }
}
