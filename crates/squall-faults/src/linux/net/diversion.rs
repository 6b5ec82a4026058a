//! Holds each attempt to connect in a network namespace, until Squall has decided where it is to go.
//!
//! The SYN waits in a packet queue. Its verdict gives it a mark, by which later chains lead it to Squall's listener or
//! refuse it. So a client learns of a closed port as it would without Squall, and no other packet is touched. The
//! table and the queue belong to sockets of this process, and end with it.
//!
//! An outgoing connection gets to the listener by NAT. An incoming one keeps its addresses, so that the namespace's
//! firewall and network faults see it as they would without Squall.
//!
//! Several diversions may share a namespace. Each has a rank, and sees what the lower ranks let pass or dial.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::net::UnixDatagram;
use std::time::{Duration, SystemTime};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

use super::delaying::RESCUED;
use super::filter::{Flow, LOOPBACK};
use super::headers::Headers;
use super::namespace::NetNamespace;
use super::netlink::Attributes;
use super::nft::{Cmp, End, Family, Hook, Meta, Rule, Ruleset, Tables};
use super::queue::{Notice, Packet, Queue};

/// The numbers of the queues. A diversion's place among them is its rank.
const QUEUE_NUMBERS: Range<u16> = 0x5391..0x53d1;
/// Enough for an IP header with options, and the ports.
const COPIED: u16 = 80;
/// The first two marks have the rank added to them.
const DIALLED: u32 = 0x5351_0000;
const TAKEN: u32 = DIALLED + 0x100;
/// The mark of a packet that only goes from one side of a proxy to a socket in the same namespace.
const INSIDE: u32 = TAKEN - 1;
/// The mark of a connection that goes straight to the listener, whatever its destination.
const REHEARSAL: u32 = INSIDE - 1;
/// The marks of the packets that a proxy adds. A network fault that chose them would act twice on the same bytes.
pub(super) const ADDED_BY_A_PROXY: Range<u32> = DIALLED..TAKEN;
const REFUSED: u32 = DIALLED + 0x200;
const UNREACHABLE: u32 = REFUSED + 1;
/// The priority of the queue's chains, to which the rank is added. They come after conntrack and before any NAT.
const QUEUEING: i32 = -190;
const NAT: i32 = -120;
/// The priority at which replies inside the namespace are marked, which is before network faults choose packets.
const MARKING: i32 = -400;
const DNS_PORT: u16 = 53;
const DEADLINE: &str = "deadline";
const QUEUE: &str = "queue";

/// The attempts to hold, by the port that they are for.
#[derive(Default)]
pub struct Ports {
    /// Those from this namespace, to any address.
    pub outgoing: Vec<u16>,
    /// Whether to hold all those that leave this namespace, whatever their port.
    pub all_outgoing: bool,
    pub incoming: Vec<u16>,
}

/// An attempt to connect, whose SYN waits for a [`Decision`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attempt {
    packet: u32,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub is_incoming: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Decision {
    /// It goes straight to its destination.
    Pass,
    /// It goes to Squall's listener.
    Take,
    Refuse,
    /// The client is told that there is no route to the host.
    Unreachable,
    /// The client gets no answer, and tries again later.
    Drop,
}

/// A diversion in the network namespace of the thread that installed it. Dropping this removes it.
pub struct Diversion {
    tables: Tables,
    queue: Queue,
    rank: u32,
    _last_copy: UnixDatagram,
}

impl Diversion {
    /// What the kernel must have.
    pub const FEATURE: &str = "nftables with NAT and tproxy, and nfnetlink_queue";
    /// The `SO_MARK` that keeps the other packets of a redirect, such as its lookups, from a network fault's notice.
    pub const OWN_MARK: u32 = INSIDE;
    /// The `SO_MARK` that leads an outgoing connection to the listener, as if it had been taken.
    pub const REHEARSAL_MARK: u32 = REHEARSAL;
    /// A diversion that is not renewed for this long lets every attempt pass, in case this process is frozen.
    pub const TERM: Duration = Duration::from_secs(10);

    /// `listener` is the port of the socket that is to get the connections, which must have `IP_TRANSPARENT`.
    pub fn install(ports: &Ports, listener: u16) -> io::Result<Self> {
        let here = NetNamespace::default();
        let queue = Queue::bind(&here, QUEUE_NUMBERS, COPIED, libc::NFQA_CFG_F_GSO)?;
        let rank = u32::from(queue.number - QUEUE_NUMBERS.start);
        let [own, borrowed] = queue.rules().map(|enqueue| ruleset(ports, listener, rank, enqueue));
        let tables = own.install(&here).or_else(|_| borrowed.install(&here))?;
        Ok(Self { _last_copy: outlive_other_sockets(&tables)?, tables, queue, rank })
    }

    /// The `SO_MARK` that keeps a socket's connection out of this diversion.
    pub fn mark(&self) -> u32 {
        DIALLED + self.rank
    }

    pub fn renew(&self) -> io::Result<()> {
        self.tables.set_rule(Family::Inet, DEADLINE, &deadline())
    }

    /// Lets every further attempt pass. The connections that were taken go on working.
    pub fn stop_holding(&self) -> io::Result<()> {
        self.tables.set_rule(Family::Inet, DEADLINE, &Rule::default().pass())
    }

    /// The next attempt. The error is `WouldBlock` if none is waiting.
    pub fn next(&self) -> io::Result<Attempt> {
        let mut buffer = [0; 1024];
        loop {
            let notice = self.queue.next(&mut buffer).ok_or(io::ErrorKind::WouldBlock)?;
            let Notice::Packet(Packet { id: packet, flow, bytes, .. }) = notice else { continue };
            match Headers::of(&bytes).filter(|headers| headers.protocol == libc::IPPROTO_TCP) {
                Some(Headers { source, destination, .. }) => {
                    return Ok(Attempt { packet, source, destination, is_incoming: flow == Flow::In });
                }
                None => self.queue.decide(packet, libc::NF_ACCEPT, Attributes::default()),
            }
        }
    }

    pub fn decide(&self, attempt: &Attempt, decision: Decision) {
        let marked = |mark| Attributes::default().number(libc::NFQA_MARK as u16, mark);
        let (verdict, changes) = match decision {
            Decision::Pass => (libc::NF_ACCEPT, Attributes::default()),
            Decision::Take => (libc::NF_ACCEPT, marked(TAKEN + self.rank)),
            Decision::Refuse => (libc::NF_ACCEPT, marked(REFUSED)),
            Decision::Unreachable => (libc::NF_ACCEPT, marked(UNREACHABLE)),
            Decision::Drop => (libc::NF_DROP, Attributes::default()),
        };
        self.queue.decide(attempt.packet, verdict, changes);
    }
}

/// The descriptor is readable while an attempt waits.
impl AsRawFd for Diversion {
    fn as_raw_fd(&self) -> RawFd {
        self.queue.socket.0.as_raw_fd()
    }
}

fn deadline() -> Rule {
    Rule::default().after(SystemTime::now() + Diversion::TERM).pass()
}

fn ruleset(ports: &Ports, listener: u16, rank: u32, enqueue: Rule) -> Ruleset {
    let rule = Rule::default;
    let to_port = |port: &u16| rule().tcp_syn().port(End::Destination, [*port; 2]);
    let mut outgoing: Vec<Rule> = ports.outgoing.iter().map(to_port).collect();
    if ports.all_outgoing {
        let leaving = rule().tcp_syn().meta(Meta::OutInterface, Cmp::Unequal, LOOPBACK);
        outgoing.push(leaving.load_transport(2, 2).compare(Cmp::Unequal, &DNS_PORT.to_be_bytes()));
    }
    let with_loopback_address = |end| {
        [(Ipv4Addr::LOCALHOST.into(), 8), (Ipv6Addr::LOCALHOST.into(), 128)]
            .map(|(network, bits)| rule().address(end, network, bits).pass())
    };
    let mut incoming = Vec::from(with_loopback_address(End::Destination));
    let reply_from = |port| {
        rule()
            .meta(Meta::OutInterface, Cmp::Equal, LOOPBACK)
            .transport(libc::IPPROTO_TCP)
            .port(End::Source, [port; 2])
            .set_mark(INSIDE)
    };
    let mut replies = vec![reply_from(listener)];
    replies.extend(with_loopback_address(End::Source));
    for port in &ports.incoming {
        incoming.push(to_port(port).meta(Meta::InInterface, Cmp::Unequal, LOOPBACK).go_to(QUEUE));
        // A lower rank hands an incoming connection on by dialling the namespace's own address.
        incoming.push(to_port(port).mark_in(DIALLED..DIALLED + rank).go_to(QUEUE));
        replies.push(reply_from(*port));
    }
    let is_decided = rule().mark_in(DIALLED + rank..UNREACHABLE + 1).pass();
    let marked = |mark| rule().meta(Meta::Mark, Cmp::Equal, mark);
    let rejections = || [marked(REFUSED).reject_with_reset(), marked(UNREACHABLE).reject_as_no_such_host()];
    let taken = || marked(TAKEN + rank);
    let queueing = QUEUEING + rank as i32;

    let mut ruleset = Ruleset::new();
    let mut chain = |name, hook, rules: Vec<Rule>| ruleset.chain(Family::Inet, name, hook, rules);
    chain(DEADLINE, None, vec![deadline()]);
    let was_seen = rule().meta(Meta::Priority, Cmp::Equal, RESCUED).pass();
    chain(QUEUE, None, vec![is_decided, was_seen, rule().jump_to(DEADLINE), enqueue]);
    chain(
        "outgoing",
        Some(Hook::Output(queueing)),
        outgoing.into_iter().map(|rule| rule.go_to(QUEUE)).collect(),
    );
    chain("incoming", Some(Hook::Prerouting(queueing)), incoming);
    chain("mark-replies", Some(Hook::Output(MARKING)), replies);
    if ports.all_outgoing || !ports.outgoing.is_empty() {
        let rules = [taken(), marked(REHEARSAL)].map(|rule| rule.redirect_to(listener));
        chain("take-outgoing", Some(Hook::NatOutput(NAT)), rules.into());
        // A fault at a device knows its packets by their priority, and is to act only on those that the proxy sends on.
        let to_listener = rule().transport(libc::IPPROTO_TCP).port(End::Destination, [listener; 2]);
        chain("spare-client", Some(Hook::Output(0)), vec![to_listener.set_priority(0)]);
    }
    if !ports.incoming.is_empty() {
        let rules = vec![taken().hand_to(listener).pass(), taken().discard()];
        chain("take-incoming", Some(Hook::Prerouting(NAT)), rules);
    }
    chain("refuse-outgoing", Some(Hook::Output(0)), rejections().into());
    chain("refuse-incoming", Some(Hook::Input(0)), rejections().into());
    ruleset
}

/// Keeps the tables until the kernel has closed every other socket of a process that was killed.
///
/// The end of an outgoing connection that was taken reaches its client only while the tables translate its addresses. Without
/// that, a client would go on waiting for its answer. A descriptor that is on its way through a Unix socket is
/// released only after that socket, and so after all of the process's own descriptors.
fn outlive_other_sockets(tables: &Tables) -> io::Result<UnixDatagram> {
    let (sender, receiver) = UnixDatagram::pair()?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    let owner = [tables.owner().0.as_fd()];
    control.push(SendAncillaryMessage::ScmRights(&owner));
    sendmsg(&sender, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    Ok(receiver)
}
