//! Netlink messages and sockets, as far as network faults need them.
//!
//! The kernel handles a request while it is being sent, so its answers are there at once.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{
    AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socket_with,
};

pub(super) const CREATE: u16 = (libc::NLM_F_CREATE | libc::NLM_F_EXCL) as u16;
pub(super) const ACK: u16 = libc::NLM_F_ACK as u16;
pub(super) const DUMP: u16 = libc::NLM_F_DUMP as u16;
const HEADER: usize = 16;
const NESTED: u16 = 0x8000;
/// The kernel cuts a dump into parts of at most 32 KiB.
const LARGEST_PART: usize = 64 << 10;

/// A list of attributes.
#[derive(Clone, Default)]
pub(super) struct Attributes(Vec<u8>);

impl Attributes {
    /// For a value that is a structure with attributes after it.
    pub(super) fn after(&self, fixed: &[u8]) -> Vec<u8> {
        [fixed, &self.0].concat()
    }

    pub(super) fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.extend((value.len() as u16 + 4).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub(super) fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), b"\0"].concat())
    }

    /// In network order, as netfilter has its numbers.
    pub(super) fn number(self, kind: u16, value: u32) -> Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    pub(super) fn nest(self, kind: u16, inner: &Self) -> Self {
        self.bytes(kind | NESTED, &inner.0)
    }
}

/// Each attribute's kind and value.
pub(super) fn attributes(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let [length, kind] = [0, 2].map(|at| Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?)));
        let value = bytes.get(4..length?.into())?;
        bytes = bytes.get(usize::from(length?).next_multiple_of(4)..).unwrap_or_default();
        Some((kind? & 0x3fff, value))
    })
}

pub(super) fn attribute(bytes: &[u8], wanted: u16) -> Option<&[u8]> {
    attributes(bytes).find(|(kind, _)| *kind == wanted).map(|(_, value)| value)
}

/// The 32 bits at an offset, in this machine's order, as the routing protocol has its numbers.
pub(super) fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// `fixed` is the header of the message's family.
pub(super) fn message(kind: u16, flags: u16, fixed: &[u8], attributes: &Attributes) -> Vec<u8> {
    let length = (HEADER + fixed.len() + attributes.0.len()) as u32;
    let flags = flags | libc::NLM_F_REQUEST as u16;
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], fixed, &attributes.0]
        .concat()
}

/// The kind of each message in a datagram, and what follows its header.
pub(super) fn messages(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let length = u32::from_ne_bytes(*bytes.first_chunk()?) as usize;
        let kind = u16::from_ne_bytes(*bytes.get(4..)?.first_chunk()?);
        let body = bytes.get(HEADER..length)?;
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((kind, body))
    })
}

/// It stays in the network namespace in which it was opened.
pub(super) struct Socket(pub(super) OwnedFd);

impl Socket {
    /// `None` is the routing protocol.
    pub(super) fn open(protocol: Option<Protocol>) -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        Ok(Self(socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, protocol)?))
    }

    /// Sends one or more messages. Gives the body of each answer, or the first error among them.
    pub(super) fn ask(&self, request: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        send(&self.0, request, SendFlags::empty())?;
        let mut part = vec![0; LARGEST_PART];
        let mut answers = Vec::new();
        let mut failure = None;
        loop {
            let length = match recv(&self.0, &mut part[..], RecvFlags::empty()) {
                Ok((length, _)) => length,
                Err(Errno::AGAIN) => return failure.map_or(Ok(answers), Err),
                // More errors than the socket could hold. The first is still there.
                Err(Errno::NOBUFS) => continue,
                Err(error) => return Err(error.into()),
            };
            for (kind, body) in messages(&part[..length]) {
                if ![libc::NLMSG_ERROR, libc::NLMSG_DONE].contains(&kind.into()) {
                    answers.push(body.to_vec());
                } else if let Some(code @ ..0) = body.first_chunk().map(|code| i32::from_ne_bytes(*code)) {
                    failure.get_or_insert(io::Error::from_raw_os_error(-code));
                }
            }
        }
    }
}
