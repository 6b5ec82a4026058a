//! A port that gives no answer to a SYN until it is opened, so that a program sees its `connect` still in progress.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use squall_core::map::unmapped;
use tokio::net::TcpSocket;
use tokio::time::timeout;

use super::junction::{address_of, bound_to, start_connecting};

const HANDSHAKE: Duration = Duration::from_secs(2);

/// A listener whose queue is full. Once it is dropped, the program is refused at its next SYN.
pub(super) struct Gate {
    listener: Socket,
    program: SocketAddr,
}

impl Gate {
    /// Has the program's socket begin to connect to a new gate.
    pub(super) fn hold(program: &Socket, loopback: IpAddr) -> io::Result<Self> {
        let listener = bound_to((loopback, 0).into())?;
        listener.listen(0)?;
        listener.set_reuse_port(true)?;
        let address = address_of(&listener)?;
        // The queue has room for one connection, which stays in it after it is closed.
        drop(TcpStream::connect_timeout(&address, HANDSHAKE)?);
        start_connecting(program, address)?;
        Ok(Self { listener, program: unmapped(address_of(program)?) })
    }

    /// Completes the connection at once, and gives Squall's end.
    ///
    /// It connects from the gate's port to the program's, which TCP takes for both sides opening at the same time.
    pub(super) async fn open(self) -> io::Result<TcpStream> {
        let address = address_of(&self.listener)?;
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_reuse_port(true)?;
        socket.bind(&address.into())?;
        timeout(HANDSHAKE, TcpSocket::from_std_stream(socket.into()).connect(self.program)).await??.into_std()
    }
}
