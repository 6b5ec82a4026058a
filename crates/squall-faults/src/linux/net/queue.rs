//! A netfilter queue, in which the kernel keeps packets until we give our verdict on them.

use std::io;
use std::ops::Range;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::netlink::NETFILTER;
use rustix::net::{RecvFlags, SendFlags, recv, send, sockopt};

use super::filter::Flow;
use super::namespace::NetNamespace;
use super::netlink::{ACK, Attributes, Socket, attribute, message, messages};
use super::nft::{NFGENMSG_LENGTH, Rule};
use super::uapi::*;

pub(super) const MOST_HELD: u32 = 1 << 16;
pub(super) const SOCKET_BUFFER: usize = 16 << 20;
/// The most bytes of a packet that fit into a notice.
pub(super) const LONGEST_COPY: u16 = u16::MAX - 4;
pub(super) const LONGEST_NOTICE: usize = LONGEST_COPY as usize + 1024;
/// The revision of iptables' `NFQUEUE` target that takes flags.
const NFQUEUE_REVISION: u32 = 3;
/// The flag that lets packets pass while nobody listens to the queue.
const BYPASS: u16 = 1;

pub(super) struct Packet {
    pub(super) id: u32,
    pub(super) flow: Flow,
    /// The index of the interface by which it came or is to leave.
    pub(super) interface: u32,
    pub(super) mark: u32,
    /// A copy, from the IP header on.
    pub(super) bytes: Vec<u8>,
    /// Its length, which may be more than the copy's.
    pub(super) length: usize,
    pub(super) priority: u32,
    /// Whether it comes from a socket that is open. The queue must have been bound with `NFQA_CFG_F_UID_GID`.
    pub(super) has_owner: bool,
}

pub(super) enum Notice {
    Packet(Packet),
    /// The verdict on the packet with this id found it gone.
    Gone(u32),
}

impl Notice {
    fn read(datagram: &[u8]) -> Option<Self> {
        let number = |bytes: &[u8]| bytes.first_chunk().copied().map(u32::from_be_bytes);
        let (kind, body) = messages(datagram).next()?;
        if i32::from(kind) == libc::NLMSG_ERROR {
            // The request follows the error's code. It has the verdict, and then the id.
            let (_, request) = messages(body.get(4..)?).next()?;
            let verdict = attribute(request.get(NFGENMSG_LENGTH..)?, libc::NFQA_VERDICT_HDR as u16)?;
            return number(verdict.get(4..)?).map(Self::Gone);
        }
        let details = body.get(NFGENMSG_LENGTH..)?;
        let detail = |kind: i32| attribute(details, kind as u16);
        // It has the id, the link's protocol, and the hook.
        let header = detail(libc::NFQA_PACKET_HDR)?;
        let (flow, interface) = match i32::from(*header.get(6)?) {
            libc::NF_INET_LOCAL_OUT => (Flow::Out, libc::NFQA_IFINDEX_OUTDEV),
            _ => (Flow::In, libc::NFQA_IFINDEX_INDEV),
        };
        let bytes = detail(libc::NFQA_PAYLOAD).unwrap_or_default().to_vec();
        Some(Self::Packet(Packet {
            id: number(header)?,
            flow,
            interface: detail(interface).and_then(number).unwrap_or_default(),
            mark: detail(libc::NFQA_MARK).and_then(number).unwrap_or_default(),
            length: detail(libc::NFQA_CAP_LEN).and_then(number).map_or(bytes.len(), |length| length as usize),
            bytes,
            priority: detail(libc::NFQA_PRIORITY).and_then(number).unwrap_or_default(),
            has_owner: detail(libc::NFQA_UID).is_some(),
        }))
    }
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

    /// Binds the first of the numbers that is free. `copied` is how many bytes of each packet the kernel sends along.
    pub(super) fn bind(
        netns: &NetNamespace,
        numbers: Range<u16>,
        copied: u16,
        flags: i32,
    ) -> io::Result<Self> {
        let socket = netns.socket(Some(NETFILTER))?;
        // With less room, a burst passes undelayed, and is counted as such.
        let _ = sockopt::set_socket_recv_buffer_size_force(&socket.0, SOCKET_BUFFER)
            .or_else(|_| sockopt::set_socket_recv_buffer_size(&socket.0, SOCKET_BUFFER));
        let (flags, [high, low]) = (flags as u32, copied.to_be_bytes());
        let settings = Attributes::default()
            .bytes(libc::NFQA_CFG_CMD as u16, &[libc::NFQNL_CFG_CMD_BIND as u8, 0, 0, 0])
            .bytes(libc::NFQA_CFG_PARAMS as u16, &[0, 0, high, low, libc::NFQNL_COPY_PACKET as u8])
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
        [Rule::default().expression("queue", own), Rule::default().expression("target", borrowed)]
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

    /// The kernel's next notice, or `None` if there is none. `buffer` must have room for a notice with its copy.
    pub(super) fn next(&self, buffer: &mut [u8]) -> Option<Notice> {
        loop {
            match recv(&self.socket.0, &mut *buffer, RecvFlags::empty()) {
                Ok((length, _)) => match Notice::read(&buffer[..length]) {
                    None => continue,
                    notice => return notice,
                },
                // The kernel had no room for some notices, and has dropped or passed their packets.
                Err(Errno::NOBUFS) => continue,
                Err(_) => return None,
            }
        }
    }

    /// Waits for a notice, but no longer than `limit`.
    pub(super) fn wait(&self, limit: Duration) {
        let limit = Timespec::try_from(limit).unwrap_or_default();
        let _ = poll(&mut [PollFd::new(&self.socket.0, PollFlags::IN)], Some(&limit));
    }
}
