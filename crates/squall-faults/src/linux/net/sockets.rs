//! Lists and resets the TCP connections of the calling thread's network namespace, whichever process has them, and
//! finds the socket that sent a packet.

use std::io;
use std::net::{IpAddr, SocketAddr};

use rustix::net::netlink::SOCK_DIAG;

use super::headers::Headers;
use super::netlink::{ACK, Attributes, DUMP, Socket, attribute, message};
use super::uapi::INET_DIAG_CGROUP_ID;

/// The requests of `linux/sock_diag.h`.
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const SOCK_DESTROY: u16 = 21;
/// The states of `net/tcp_states.h`.
const ESTABLISHED: u8 = 1;
const SYN_SENT: u8 = 2;
const SYN_RECV: u8 = 3;
const LISTEN: u8 = 10;
/// The length of `struct inet_diag_sockid`: two ports, two addresses, an interface and a cookie.
const ID_LENGTH: usize = 48;
/// The length of `struct inet_diag_msg`, which attributes follow.
const ANSWER_LENGTH: usize = 72;
const NO_COOKIE: [u8; 8] = [0xff; 8];

/// One end of a connection that is open, or that is being opened.
pub struct OpenConnection {
    pub local: SocketAddr,
    pub peer: SocketAddr,
    /// Whether a socket listens on its port, so that the peer must have made the connection.
    pub is_incoming: bool,
    family: u8,
    id: [u8; ID_LENGTH],
}

fn request(kind: u16, flags: u16, family: u8, states: u32, id: &[u8; ID_LENGTH]) -> Vec<u8> {
    let fixed = [&[family, libc::IPPROTO_TCP as u8, 0, 0], &states.to_ne_bytes(), &id[..]].concat();
    message(kind, flags, &fixed, &Attributes::default())
}

/// The id of the cgroup of the socket that sent an outgoing packet. `None` if the kernel does not know it.
pub(super) fn cgroup_of_sender(Headers { source, destination, protocol, .. }: Headers) -> Option<u64> {
    let ends = match protocol {
        libc::IPPROTO_TCP => [source, destination],
        // For UDP, the kernel takes the ends of a packet that the socket would receive.
        libc::IPPROTO_UDP => [destination, source],
        _ => return None,
    };
    let family = if source.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let mut fixed = [[family as u8, protocol as u8, 0, 0], u32::MAX.to_ne_bytes()].concat();
    fixed.extend(ends.iter().flat_map(|end| end.port().to_be_bytes()));
    for end in ends {
        fixed.extend(match end.ip() {
            IpAddr::V4(ip) => [&ip.octets()[..], &[0; 12]].concat(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        });
    }
    fixed.extend([&[0; 4][..], &NO_COOKIE].concat());
    let request = message(SOCK_DIAG_BY_FAMILY, 0, &fixed, &Attributes::default());
    let answers = Socket::open(Some(SOCK_DIAG)).ok()?.ask(&request).ok()?;
    let id = attribute(answers.first()?.get(ANSWER_LENGTH..)?, INET_DIAG_CGROUP_ID)?;
    id.first_chunk().copied().map(u64::from_ne_bytes)
}

impl OpenConnection {
    pub fn all() -> io::Result<Vec<Self>> {
        let socket = Socket::open(Some(SOCK_DIAG))?;
        let states = [ESTABLISHED, SYN_SENT, SYN_RECV, LISTEN].iter().map(|state| 1 << state).sum();
        let (mut connections, mut listening) = (Vec::new(), Vec::new());
        for family in [libc::AF_INET, libc::AF_INET6].map(|family| family as u8) {
            for answer in socket.ask(&request(SOCK_DIAG_BY_FAMILY, DUMP, family, states, &[0; ID_LENGTH]))? {
                let Some(connection) = Self::read(&answer) else { continue };
                if answer[1] == LISTEN {
                    listening.push(connection.local.port());
                } else {
                    connections.push(connection);
                }
            }
        }
        connections.iter_mut().for_each(|each| each.is_incoming = listening.contains(&each.local.port()));
        Ok(connections)
    }

    /// Reads a `struct inet_diag_msg`.
    fn read(answer: &[u8]) -> Option<Self> {
        let (family, id) = (*answer.first()?, *answer.get(4..)?.first_chunk::<ID_LENGTH>()?);
        let end = |port: usize, address: usize| {
            let ip = match i32::from(family) {
                libc::AF_INET => IpAddr::from(*id[address..].first_chunk::<4>()?),
                _ => IpAddr::from(*id[address..].first_chunk::<16>()?).to_canonical(),
            };
            Some(SocketAddr::new(ip, u16::from_be_bytes([id[port], id[port + 1]])))
        };
        Some(Self { local: end(0, 4)?, peer: end(2, 20)?, is_incoming: false, family, id })
    }

    /// Gives its process an error, and its peer a reset. Returns false if it has ended by itself.
    pub fn reset(&self) -> io::Result<bool> {
        match Socket::open(Some(SOCK_DIAG))?.ask(&request(SOCK_DESTROY, ACK, self.family, u32::MAX, &self.id))
        {
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESTALE)) => Ok(false),
            answer => answer.map(|_| true),
        }
    }
}
