//! The listening sockets of one proxy.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::{Shutdown, SocketAddr};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Poll;

use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::TcpListener;

use crate::descriptors::Quota;
use crate::limits;

/// One listening socket. Any thread can close it, and the port is free when that call returns.
#[derive(Debug)]
pub(crate) struct Listener {
    pub(crate) address: SocketAddr,
    socket: Mutex<Option<TcpListener>>,
}

impl Listener {
    /// Binds one port on every address that this machine has, IPv4 first, and gives at least one listener.
    pub(crate) fn bind_all(mut addresses: Vec<SocketAddr>) -> io::Result<Vec<Self>> {
        addresses.sort();
        addresses.dedup();
        // A port that the kernel picked for the first address may be taken on the second.
        let mut retries = if addresses.iter().all(|address| address.port() == 0) { 16 } else { 0 };
        loop {
            match Self::bind_each(&addresses) {
                Err(error) if error.kind() == ErrorKind::AddrInUse && retries > 0 => retries -= 1,
                result => return result,
            }
        }
    }

    fn bind_each(addresses: &[SocketAddr]) -> io::Result<Vec<Self>> {
        let mut bound: Vec<Self> = Vec::new();
        let mut first_error = None;
        for mut address in addresses.iter().copied() {
            if let Some(first) = bound.first() {
                address.set_port(first.address.port());
            }
            match Self::bind(address) {
                Ok(listener) => bound.push(listener),
                // Some of our clients would reach the other program.
                Err(error) if error.kind() == ErrorKind::AddrInUse => return Err(error),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        if bound.is_empty() {
            return Err(first_error.unwrap_or_else(|| ErrorKind::AddrNotAvailable.into()));
        }
        Ok(bound)
    }

    fn bind(address: SocketAddr) -> io::Result<Self> {
        // Only Linux refuses one address of a port on which another program listens at all of them.
        #[cfg(not(target_os = "linux"))]
        if std::net::TcpStream::connect_timeout(&address, std::time::Duration::from_millis(50)).is_ok() {
            return Err(ErrorKind::AddrInUse.into());
        }
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        // On Windows this option would let us share a port that is in use.
        #[cfg(not(windows))]
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(limits::ACCEPT_BACKLOG)?;
        let socket = TcpListener::from_std(socket.into())?;
        Ok(Self { address: socket.local_addr()?, socket: Mutex::new(Some(socket)) })
    }

    /// Waits for a client, outlasting any error. The stream belongs to no runtime yet.
    /// After [`Self::close`] this never returns.
    pub(crate) async fn accept(&self, quota: &Quota) -> std::net::TcpStream {
        loop {
            let accepted = poll_fn(|cx| self.lock().as_ref().map_or(Poll::Pending, |s| s.poll_accept(cx)));
            match accepted.await.and_then(|(stream, _)| stream.into_std()) {
                Ok(stream) => return stream,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                // With no descriptor to spare the socket stays readable, so retrying at once would spin.
                Err(error) => {
                    quota.record_error(&error);
                    tokio::time::sleep(limits::ACCEPT_PAUSE).await;
                }
            }
        }
    }

    pub(crate) fn close(&self) {
        if let Some(socket) = self.lock().take() {
            // A child that is being spawned holds a copy for a moment. On Linux this stops that one too.
            let _ = SockRef::from(&socket).shutdown(Shutdown::Both);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Option<TcpListener>> {
        self.socket.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
