//! Netlink messages and sockets, as far as network faults need them.
//!
//! The kernel handles a request while it is being sent, so its answers are there at once.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{
    AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socket_with,
};

pub(crate) const CREATE: u16 = (libc::NLM_F_CREATE | libc::NLM_F_EXCL) as u16;
pub(crate) const ACK: u16 = libc::NLM_F_ACK as u16;
pub(crate) const DUMP: u16 = libc::NLM_F_DUMP as u16;
const HEADER: usize = 16;
const NESTED: u16 = libc::NLA_F_NESTED as u16;
/// The kernel cuts a dump into parts of at most 32 KiB.
const LARGEST_PART: usize = 64 << 10;

/// A list of attributes.
#[derive(Clone, Default)]
pub(crate) struct Attributes(Vec<u8>);

impl Attributes {
    /// The bytes of a fixed structure, followed by these attributes.
    pub(crate) fn after(&self, fixed: &[u8]) -> Vec<u8> {
        [fixed, &self.0].concat()
    }

    pub(crate) fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.extend((value.len() as u16 + 4).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub(crate) fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), b"\0"].concat())
    }

    /// Adds a number in network byte order, which netfilter uses.
    pub(crate) fn number(self, kind: u16, value: u32) -> Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    pub(crate) fn nest(self, kind: u16, inner: &Self) -> Self {
        self.bytes(kind | NESTED, &inner.0)
    }
}

/// Each attribute's kind and value.
pub(crate) fn attributes(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let [length, kind] = [0, 2].map(|at| Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?)));
        let value = bytes.get(4..length?.into())?;
        bytes = bytes.get(usize::from(length?).next_multiple_of(4)..).unwrap_or_default();
        Some((kind? & libc::NLA_TYPE_MASK as u16, value))
    })
}

pub(crate) fn attribute(bytes: &[u8], wanted: u16) -> Option<&[u8]> {
    attributes(bytes).find(|(kind, _)| *kind == wanted).map(|(_, value)| value)
}

/// The 32 bits at an offset, in this machine's order, as the routing protocol has its numbers.
pub(crate) fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Builds a request. `fixed` is the header of the message's family.
pub(crate) fn message(kind: u16, flags: u16, fixed: &[u8], attributes: &Attributes) -> Vec<u8> {
    let length = (HEADER + fixed.len() + attributes.0.len()) as u32;
    let flags = flags | libc::NLM_F_REQUEST as u16;
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], fixed, &attributes.0]
        .concat()
}

/// The kind of each message in a datagram, and what follows its header.
pub(crate) fn messages(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let length = u32::from_ne_bytes(*bytes.first_chunk()?) as usize;
        let kind = u16::from_ne_bytes(*bytes.get(4..)?.first_chunk()?);
        let body = bytes.get(HEADER..length)?;
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((kind, body))
    })
}

/// A netlink socket. It stays in the network namespace in which it was opened.
pub(crate) struct Socket(pub(crate) OwnedFd);

impl Socket {
    /// Opens a socket. `None` means the routing protocol.
    pub(crate) fn open(protocol: Option<Protocol>) -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        Ok(Self(socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, protocol)?))
    }

    /// Sends one or more messages. Gives the body of each answer, or the first error among them.
    pub(crate) fn ask(&self, request: &[u8]) -> io::Result<Vec<Vec<u8>>> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attributes_are_padded_and_read_back_through_a_nest() {
        let inner = Attributes::default().text(1, "ab").number(2, 7);
        let sent = message(9, 0, &[], &Attributes::default().nest(3, &inner));
        let (kind, body) = messages(&sent).next().unwrap();
        let found: Vec<_> = attributes(attribute(body, 3).unwrap()).collect();
        assert_eq!((kind, found), (9, vec![(1, &b"ab\0"[..]), (2, &[0, 0, 0, 7][..])]));
        assert!(messages(&sent[..sent.len() - 1]).next().is_none());
    }
}
