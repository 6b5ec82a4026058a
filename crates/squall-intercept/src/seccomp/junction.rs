//! The loopback ports to which a program's sockets are connected in place of their destinations.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::sync::Mutex;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::{Domain, Socket, Type};
use squall_core::map::unmapped;

use super::lock;

/// A handshake on loopback is over when `connect` returns, unless the machine is too busy to deliver its packets.
const HANDSHAKE: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };
const BACKLOG: i32 = 128;

/// The ports of one address family.
pub(super) struct Junction {
    /// The lock is held from a `connect` to its `accept`, so that nobody else takes that connection.
    open: Mutex<Socket>,
    /// A socket that is bound and does not listen, so that the kernel refuses whoever connects to it.
    closed: Socket,
}

/// The loopback address that a socket can reach if it can reach `destination`.
pub(super) fn loopback_for(destination: SocketAddr) -> IpAddr {
    if unmapped(destination).is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
}

pub(super) fn bound_to(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

pub(super) fn address_of(socket: &Socket) -> io::Result<SocketAddr> {
    socket.local_addr()?.as_socket().ok_or(ErrorKind::Unsupported.into())
}

/// Sends the SYN and returns, even on a blocking socket.
pub(super) fn start_connecting(socket: &Socket, to: SocketAddr) -> io::Result<()> {
    let to = match (to.ip(), address_of(socket)?) {
        (IpAddr::V4(ip), SocketAddr::V6(_)) => (ip.to_ipv6_mapped(), to.port()).into(),
        _ => to,
    };
    let is_blocking = !socket.nonblocking()?;
    if is_blocking {
        socket.set_nonblocking(true)?;
    }
    let mut started = socket.connect(&to.into());
    // The first call after a failed attempt only makes the socket ready for another.
    if started.as_ref().is_err_and(|error| error.kind() == ErrorKind::ConnectionAborted) {
        started = socket.connect(&to.into());
    }
    if is_blocking {
        socket.set_nonblocking(false)?;
    }
    started.or_else(|error| if error.raw_os_error() == Some(libc::EINPROGRESS) { Ok(()) } else { Err(error) })
}

impl Junction {
    pub(super) fn new(loopback: IpAddr) -> io::Result<Self> {
        let open = bound_to((loopback, 0).into())?;
        open.listen(BACKLOG)?;
        Ok(Self { open: Mutex::new(open), closed: bound_to((loopback, 0).into())? })
    }

    /// Connects the program's socket to Squall, and gives Squall's end.
    pub(super) fn join(&self, program: &Socket) -> io::Result<TcpStream> {
        let listener = lock(&self.open);
        start_connecting(program, address_of(&listener)?)?;
        let expected = unmapped(address_of(program)?);
        loop {
            match listener.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) {
                Ok((client, from)) if from.as_socket() == Some(expected) => return Ok(client.into()),
                // Any process can connect to this port, and gets nothing.
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if poll(&mut [PollFd::new(&*listener, PollFlags::IN)], Some(&HANDSHAKE)) == Ok(0) {
                        return Err(ErrorKind::TimedOut.into());
                    }
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Has the kernel refuse the program's socket, just as a closed port at its destination would.
    pub(super) fn refuse(&self, program: &Socket) -> io::Result<()> {
        start_connecting(program, address_of(&self.closed)?)
    }
}
