//! What interception asks of its user, and what it reports.

use std::any::Any;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use squall_core::map::{Blind, Process};
use squall_proxy::Screening;

/// Decides what becomes of each connection. The program waits while these methods run, so none may block.
pub trait Router: Send + Sync {
    /// Whether connections to this address are to be taken. The others go straight to their destination.
    fn wants(&self, destination: SocketAddr) -> bool;

    /// Decides on one attempt to connect. `None` means that only the first bytes can tell whose connection it is.
    fn screen(&self, destination: SocketAddr) -> Option<Screening>;

    fn take(self: Arc<Self>, connection: Connection);

    fn note(&self, process: Process, sighting: Sighting);
}

/// A program's connection, cut in two. The router is to carry the bytes between the halves.
pub struct Connection {
    pub caller: Process,
    pub destination: SocketAddr,
    /// The end that leads to the program.
    pub client: TcpStream,
    /// The end that leads to the destination.
    pub upstream: TcpStream,
    pub was_screened: bool,
    /// For as long as this is kept, the program is told that its peer is the destination.
    pub disguise: Option<Box<dyn Any + Send + Sync>>,
}

/// Something that a program did, other than make a connection that was taken.
pub enum Sighting {
    /// `is_port_random` says that the program left the choice of the port to the kernel.
    Listens { address: SocketAddr, is_port_random: bool },
    /// The destination itself refused an attempt to connect, or gave no answer.
    CannotConnect(SocketAddr),
    /// A UDP socket was bound, or, with `traffic`, was given a peer.
    Udp { socket: u64, traffic: Option<Blind> },
    /// Other traffic that does not pass through Squall.
    Blind(Blind),
    /// Squall ran into an error of its own, and let the connection go straight to its destination.
    Missed(SocketAddr, io::Error),
}
