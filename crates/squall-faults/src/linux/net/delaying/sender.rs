//! Sends copies of packets through raw sockets, which takes `CAP_NET_RAW`.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::AsRawFd;

use rustix::net::sockopt::set_socket_send_buffer_size_force;
use socket2::{Domain, Protocol, SockAddr, Socket, Type};

use super::{RESCUED, sent_on};
use crate::linux::net::filter::{Flow, LOOPBACK};
use crate::linux::net::headers::Headers;
use crate::linux::net::namespace::NetNamespace;
use crate::linux::net::nft::{Cmp, Family, Hook, Meta, Rule, Ruleset, Tables};
use crate::linux::net::queue::{Packet, SOCKET_BUFFER};

/// The priority of a hook that comes before connection tracking.
const BEFORE_CONNTRACK: i32 = -300;

/// What decides a packet's route, besides its destination.
#[derive(Clone, Copy, PartialEq)]
struct Route {
    source: IpAddr,
    /// The index of the interface to leave by, or 0 for any.
    interface: u32,
    mark: u32,
    priority: u32,
}

struct RawSocket {
    socket: Socket,
    /// The route that the socket is set up for.
    route: Option<Route>,
}

pub(super) struct Sender {
    v4: RawSocket,
    /// `None` on a kernel without IPv6.
    v6: Option<RawSocket>,
    rank: u16,
    own_addresses: Vec<IpAddr>,
    /// An incoming packet has been tracked and translated once, and its copy would count as another connection.
    /// `None` on a kernel whose nftables knows nothing of connection tracking.
    _untracked: Option<Tables>,
}

fn address(ip: IpAddr, interface: u32) -> SockAddr {
    match ip {
        IpAddr::V4(_) => SocketAddr::new(ip, 0).into(),
        IpAddr::V6(ip) => SocketAddrV6::new(ip, 0, 0, interface).into(),
    }
}

impl RawSocket {
    fn open(domain: Domain) -> io::Result<Self> {
        let socket = Socket::new(domain, Type::RAW.nonblocking(), Some(Protocol::from(libc::IPPROTO_RAW)))?;
        // The original may come from a transparent socket, whose address is not one of the namespace's.
        match domain {
            Domain::IPV4 => socket.set_ip_transparent_v4(true)?,
            _ => socket.set_ip_transparent_v6(true)?,
        }
        socket.set_broadcast(true)?;
        // With less room, a burst may be lost, and is counted as such.
        let _ = set_socket_send_buffer_size_force(&socket, SOCKET_BUFFER)
            .or_else(|_| socket.set_send_buffer_size(SOCKET_BUFFER));
        Ok(Self { socket, route: None })
    }

    /// Chooses the interface without binding to it, so that address translation may still lead a packet to another.
    fn prefer_interface(&self, route: Route) -> io::Result<()> {
        let (level, option) = match route.source {
            IpAddr::V4(_) => (libc::IPPROTO_IP, libc::IP_UNICAST_IF),
            IpAddr::V6(_) => (libc::IPPROTO_IPV6, libc::IPV6_UNICAST_IF),
        };
        let index = route.interface.to_be_bytes();
        // SAFETY: the kernel only reads `index`, which outlives the call and has the length that is given.
        let status = unsafe {
            libc::setsockopt(
                self.socket.as_raw_fd(),
                level,
                option,
                index.as_ptr().cast(),
                index.len() as libc::socklen_t,
            )
        };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    fn send(&mut self, bytes: &[u8], route: Route, to: &SockAddr) -> io::Result<()> {
        if self.route != Some(route) {
            self.route = None;
            // Binding to a link-local address also binds to its interface, which must be undone before another is
            // preferred. This call does that for either IP version.
            self.socket.bind_device_by_index_v4(None)?;
            self.prefer_interface(route)?;
            self.socket.bind(&address(route.source, route.interface))?;
            self.socket.set_mark(route.mark)?;
            self.socket.set_priority(route.priority)?;
            self.route = Some(route);
        }
        self.socket.send_to(bytes, to).map(drop)
    }
}

impl Sender {
    pub(super) fn open(netns: &NetNamespace, rank: u16) -> io::Result<Self> {
        let (v4, v6) =
            netns.enter(|| Ok((RawSocket::open(Domain::IPV4)?, RawSocket::open(Domain::IPV6).ok())))?;
        let mut ruleset = Ruleset::new();
        let rule = Rule::default().meta(Meta::Priority, Cmp::Equal, RESCUED).do_not_track();
        ruleset.chain(Family::Inet, "untracked", Some(Hook::Output(BEFORE_CONNTRACK)), [rule]);
        Ok(Self { v4, v6, rank, own_addresses: netns.addresses()?, _untracked: ruleset.install(netns).ok() })
    }

    /// Sends a packet on its way. An outgoing one leaves as the original would have, and an incoming one comes in
    /// through loopback.
    pub(super) fn send(&mut self, packet: &Packet, headers: Headers) -> io::Result<()> {
        let (from, to) = (headers.source.ip(), headers.destination.ip());
        let route = match packet.flow {
            Flow::Out => Route {
                source: from,
                interface: if packet.interface == LOOPBACK { 0 } else { packet.interface },
                mark: packet.mark,
                priority: sent_on(self.rank),
            },
            // The copy of a broadcast would leave the machine.
            Flow::In if !to.is_loopback() && !self.own_addresses.contains(&to) => {
                return Err(io::ErrorKind::AddrNotAvailable.into());
            }
            Flow::In => Route {
                source: if to.is_ipv4() {
                    Ipv4Addr::UNSPECIFIED.into()
                } else {
                    Ipv6Addr::UNSPECIFIED.into()
                },
                interface: 0,
                mark: packet.mark,
                priority: RESCUED,
            },
        };
        let socket = if to.is_ipv4() { Some(&mut self.v4) } else { self.v6.as_mut() };
        socket.ok_or(io::ErrorKind::Unsupported)?.send(&packet.bytes, route, &address(to, packet.interface))
    }
}
