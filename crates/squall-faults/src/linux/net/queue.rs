//! Delays packets without netem: the kernel hands each to us, and waits for our verdict.
//!
//! Packets go on undelayed if the queue is full or nobody listens, so this can fail but never block a network.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::netlink::NETFILTER;
use rustix::net::{RecvFlags, SendFlags, recv, send, sockopt};
use squall_core::Error;
use squall_core::fault::{Active, Context, Effect};
use squall_core::words::{count, number};

use super::filter::Stage;
use super::namespace::NetNamespace;
use super::netlink::{ACK, Attributes, Socket, attribute, message, messages};
use super::nft::{Family, Hook, NFGENMSG_LENGTH, Rule, Ruleset, Tables};
use super::target::PacketTarget;
use super::uapi::*;
use crate::armed::milliseconds;

pub(crate) const FEATURE: &str = "netem and ifb, or else nfnetlink_queue";
const MOST_HELD: u32 = 1 << 16;
const SOCKET_BUFFER: usize = 16 << 20;
/// The queue numbers to try, which are far from the low numbers that firewalls use.
const QUEUE_NUMBERS: Range<u16> = 0x5351..0x5391;
/// How soon the thread notices that it is to let go.
const LONGEST_WAIT: Duration = Duration::from_millis(20);
const NOTABLE_STALL: u64 = 500;
const LET_GO_WAIT: Duration = Duration::from_secs(2);
/// The revision of iptables' `NFQUEUE` target that takes flags.
const NFQUEUE_REVISION: u32 = 3;
/// The flag that lets packets pass while nobody listens to the queue.
const BYPASS: u16 = 1;

const HOLDING: u8 = 0;
const LETTING_GO: u8 = 1;
const EMPTY: u8 = 2;
const OVER: u8 = 3;

#[derive(Default)]
struct Shared {
    stage: AtomicU8,
    received: AtomicU64,
    /// The packets that waited their full time.
    delayed: AtomicU64,
    delayed_micros: AtomicU64,
    /// The packets that the kernel had dropped before their turn came.
    lost: AtomicU64,
    /// The longest time for which the thread did not get to run, in which packets came unseen.
    stall_millis: AtomicU64,
}

enum Notice {
    Packet(u32),
    /// A verdict found its packet gone.
    Lost,
}

pub(super) struct Queue {
    pub(super) socket: Socket,
    pub(super) number: u16,
}

impl Queue {
    fn request(kind: i32, flags: u16, number: u16, attributes: &Attributes) -> Vec<u8> {
        let [high, low] = number.to_be_bytes();
        message((libc::NFNL_SUBSYS_QUEUE << 8 | kind) as u16, flags, &[0, 0, high, low], attributes)
    }

    /// Opens a queue in which the kernel tells of each packet, but keeps its bytes.
    fn open(netns: &NetNamespace) -> io::Result<Self> {
        Self::bind(netns, QUEUE_NUMBERS, 0, libc::NFQA_CFG_F_FAIL_OPEN)
    }

    /// Binds the first of the numbers that is free. `copied` is how many bytes of each packet the kernel sends along.
    pub(super) fn bind(
        netns: &NetNamespace,
        numbers: Range<u16>,
        copied: u8,
        flags: i32,
    ) -> io::Result<Self> {
        let socket = netns.socket(Some(NETFILTER))?;
        // With less room, a burst passes undelayed, and is counted as such.
        let _ = sockopt::set_socket_recv_buffer_size_force(&socket.0, SOCKET_BUFFER);
        let flags = (flags | libc::NFQA_CFG_F_GSO) as u32;
        let mode = if copied == 0 { libc::NFQNL_COPY_META } else { libc::NFQNL_COPY_PACKET };
        let settings = Attributes::default()
            .bytes(libc::NFQA_CFG_CMD as u16, &[libc::NFQNL_CFG_CMD_BIND as u8, 0, 0, 0])
            .bytes(libc::NFQA_CFG_PARAMS as u16, &[0, 0, 0, copied, mode as u8])
            .number(libc::NFQA_CFG_QUEUE_MAXLEN as u16, MOST_HELD)
            .number(libc::NFQA_CFG_MASK as u16, flags)
            .number(libc::NFQA_CFG_FLAGS as u16, flags);
        let mut failure = io::ErrorKind::AddrInUse.into();
        for number in numbers {
            match socket.ask(&Self::request(libc::NFQNL_MSG_CONFIG, ACK, number, &settings)) {
                Ok(_) => return Ok(Self { socket, number }),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Two rules that fill the queue: nftables' own, and the iptables target for kernels that have only that.
    pub(super) fn rules(&self) -> [Rule; 2] {
        let target: Vec<u8> = [self.number, 1, BYPASS, 0].into_iter().flat_map(u16::to_ne_bytes).collect();
        let own = |fields: Attributes| {
            fields
                .bytes(NFTA_QUEUE_NUM, &self.number.to_be_bytes())
                .bytes(NFTA_QUEUE_FLAGS, &BYPASS.to_be_bytes())
        };
        let borrowed = |fields: Attributes| {
            fields
                .text(NFTA_TARGET_NAME, "NFQUEUE")
                .number(NFTA_TARGET_REV, NFQUEUE_REVISION)
                .bytes(NFTA_TARGET_INFO, &target)
        };
        [
            Rule::default().count().expression("queue", own),
            Rule::default().count().expression("target", borrowed),
        ]
    }

    fn release(&self, packet: u32) {
        self.decide(packet, libc::NF_ACCEPT, Attributes::default());
    }

    /// Gives a packet its verdict. `changes` are made to it first.
    pub(super) fn decide(&self, packet: u32, verdict: i32, changes: Attributes) {
        let verdict = [verdict as u32, packet].map(u32::to_be_bytes).concat();
        let verdict = changes.bytes(libc::NFQA_VERDICT_HDR as u16, &verdict);
        // It fails only if the packet is gone already.
        let _ = send(
            &self.socket.0,
            &Self::request(libc::NFQNL_MSG_VERDICT, 0, self.number, &verdict),
            SendFlags::empty(),
        );
    }

    /// The kernel's next notice. `None` if nothing is waiting.
    fn next(&self) -> Option<Notice> {
        let mut datagram = [0; 1024];
        let (length, _) = recv(&self.socket.0, &mut datagram[..], RecvFlags::empty()).ok()?;
        let (kind, body) = messages(&datagram[..length]).next()?;
        if i32::from(kind) == libc::NLMSG_ERROR {
            return Some(Notice::Lost);
        }
        let header = attribute(body.get(NFGENMSG_LENGTH..)?, libc::NFQA_PACKET_HDR as u16)?;
        Some(Notice::Packet(u32::from_be_bytes(*header.first_chunk()?)))
    }

    fn hold_packets(&self, shared: &Shared, wait_of: impl Fn(u32) -> Duration) {
        let mut held = BinaryHeap::<Reverse<(Instant, u32, Instant)>>::new();
        let mut last_turn = Instant::now();
        loop {
            let stage = shared.stage.load(Relaxed);
            shared.stall_millis.fetch_max(
                std::mem::replace(&mut last_turn, Instant::now()).elapsed().as_millis() as u64,
                Relaxed,
            );
            // In batches, so that a flood cannot keep those that are due waiting.
            for notice in std::iter::from_fn(|| self.next()).take(256) {
                let Notice::Packet(packet) = notice else {
                    shared.lost.fetch_add(1, Relaxed);
                    continue;
                };
                let now = Instant::now();
                shared.received.fetch_add(1, Relaxed);
                held.push(Reverse((now + wait_of(packet), packet, now)));
            }
            while let Some(Reverse((due, packet, since))) = held.peek().copied() {
                let now = Instant::now();
                if due <= now {
                    shared.delayed.fetch_add(1, Relaxed);
                    shared.delayed_micros.fetch_add((now - since).as_micros() as u64, Relaxed);
                } else if stage == HOLDING {
                    break;
                }
                self.release(packet);
                held.pop();
            }
            match stage {
                OVER => return,
                LETTING_GO => drop(shared.stage.compare_exchange(LETTING_GO, EMPTY, Relaxed, Relaxed)),
                _ => {}
            }
            let until_due =
                held.peek().map(|Reverse((due, ..))| due.saturating_duration_since(Instant::now()));
            let wait =
                Timespec::try_from(until_due.unwrap_or(LONGEST_WAIT).min(LONGEST_WAIT)).unwrap_or_default();
            let _ = poll(&mut [PollFd::new(&self.socket.0, PollFlags::IN)], Some(&wait));
        }
    }
}

/// Opens a queue, and leads the chosen packets to it.
fn install(target: &PacketTarget, serve: impl FnOnce(Queue) -> io::Result<()>) -> io::Result<Tables> {
    let queue = Queue::open(&target.netns)?;
    let [own, borrowed] = queue.rules().map(|rule| {
        let mut ruleset = Ruleset::new();
        for flow in &target.filter.flows {
            target.filter.add_chains(&mut ruleset, Family::Inet, *flow, Stage::Hook, vec![rule.clone()]);
        }
        ruleset
    });
    serve(queue)?;
    own.install(&target.netns).or_else(|_| borrowed.install(&target.netns))
}

/// Checks that the kernel supports packet queues. Nothing else may use the namespace.
pub(crate) fn try_out(netns: &NetNamespace) -> io::Result<()> {
    let [own, borrowed] = Queue::open(netns)?.rules().map(|rule| {
        let mut ruleset = Ruleset::new();
        ruleset.chain(Family::Inet, "trial", Some(Hook::Output(0)), [rule]);
        ruleset
    });
    own.install(netns).or_else(|_| borrowed.install(netns)).map(drop)
}

pub(crate) fn start(
    target: PacketTarget,
    delay: Duration,
    jitter: Duration,
    seed: u64,
) -> Result<Box<dyn Active>, Error> {
    let requested = milliseconds(delay + jitter / 2);
    let mut held = Held { tables: None, target, shared: Arc::default(), requested, seen: 0, loss: None };
    let shared = held.shared.clone();
    let wait_of = move |packet| {
        delay + jitter.mul_f64(Context::derive_seed(seed, packet as usize) as f64 / u64::MAX as f64)
    };
    let serve = |queue: Queue| {
        let thread = std::thread::Builder::new().name("squall-packets".to_owned());
        thread.spawn(move || queue.hold_packets(&shared, wait_of)).map(drop)
    };
    held.tables =
        Some(install(&held.target, serve).map_err(|error| held.target.netns.explain(FEATURE, &error))?);
    Ok(Box::new(held))
}

struct Held {
    /// The installed rules. `None` once the fault has stopped.
    tables: Option<Tables>,
    target: PacketTarget,
    shared: Arc<Shared>,
    requested: f64,
    /// The packets that the kernel's counters have seen.
    seen: u64,
    loss: Option<String>,
}

impl Held {
    fn measure(&mut self) -> Option<()> {
        self.target.note_callers(self.tables.as_ref(), |_| Family::Inet);
        let counted = |flow: &super::filter::Flow| {
            self.tables.as_ref()?.counters(Family::Inet, flow.chain()).ok()?.pop()
        };
        self.seen = self.target.filter.flows.iter().map(counted).sum::<Option<u64>>()?;
        Some(())
    }
}

#[async_trait]
impl Active for Held {
    async fn observe(&mut self) -> Option<String> {
        self.measure();
        self.loss = self.target.keep_up(self.tables.as_ref()).await;
        if self.loss.is_some() {
            self.stop().await;
        }
        self.loss.clone()
    }

    /// Releases the queued packets and then removes the rules, since the kernel drops what is queued when a hook goes.
    async fn stop(&mut self) {
        self.measure();
        self.shared.stage.store(LETTING_GO, Relaxed);
        let _ = squall_os::wait_until(LET_GO_WAIT, || Ok::<_, ()>(self.shared.stage.load(Relaxed) == EMPTY))
            .await;
        self.tables = None;
    }

    fn effect(&self) -> Effect {
        let Shared { received, delayed, delayed_micros, lost, stall_millis, .. } = &*self.shared;
        let delayed = delayed.load(Relaxed);
        let mean = delayed_micros.load(Relaxed) as f64 / 1e3 / delayed.max(1) as f64;
        let mut detail = match (self.seen, delayed) {
            (0, 0) => super::dropping::NO_PACKET.to_owned(),
            (seen, 0) => format!("none of {} waited its full time", count(seen, "packet")),
            _ => format!(
                "delayed {} by {}ms on average, in a packet queue",
                count(delayed, "packet"),
                number(mean)
            ),
        };
        if let missed @ 1.. =
            self.seen.saturating_sub(received.load(Relaxed)) * u64::from(self.tables.is_none())
        {
            detail += &format!("; {missed} found it full and passed at once");
        }
        if let lost @ 1.. = lost.load(Relaxed) {
            detail += &format!(
                "; the kernel dropped {lost} as they waited, when a firewall table or an interface went away"
            );
        }
        if let stall @ NOTABLE_STALL.. = stall_millis.load(Relaxed) {
            detail += &format!("; Squall stood still for {stall}ms, which held packets for longer");
        }
        let effect = Effect::delay(delayed > 0, self.requested, mean, detail);
        self.target.qualify(Effect { touched: Some(delayed), ..effect }, self.loss.as_deref())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.tables = None;
        self.shared.stage.store(OVER, Relaxed);
    }
}
