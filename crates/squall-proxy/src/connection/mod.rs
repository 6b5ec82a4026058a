//! Connection faults: the rules that act on a client's bytes, under any protocol.
//!
//! A protocol gets a [`Client`] and never its socket, so it cannot bypass these rules. It either relays the
//! bytes to another socket unread, or reads and writes them through a [`ClientStream`].
//!
//! Each direction ends on its own, so a half-close is passed on. So is a reset.

mod applied;
mod duplex;
mod flow;
mod queue;
mod relay;
mod screening;
mod shaper;
#[cfg(target_os = "linux")]
mod splice;
mod stream;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use tokio::net::TcpStream;

use self::applied::AppliedRules;
use self::duplex::Duplex;
pub use self::relay::Traffic;
pub(crate) use self::relay::{Meter, Tap};
pub use self::screening::Screening;
pub(crate) use self::screening::screen;
pub(crate) use self::stream::{ClientStream, FaultWatch, OpenUpstream};
use crate::descriptors::Quota;
use crate::rule::RuleList;
use crate::socket;

/// A client's connection, with the rules that apply to it.
pub(crate) struct Client {
    socket: TcpStream,
    rules: AppliedRules,
}

impl Client {
    /// Draws the rules for a new connection. If one of them refuses it, this resets it and gives `None`.
    pub(crate) fn admit(
        socket: TcpStream,
        rules: &Arc<RuleList>,
        was_screened: bool,
        opened: Instant,
    ) -> Option<Self> {
        let Some(rules) = AppliedRules::admit(rules, was_screened, opened) else {
            socket::reset(socket);
            return None;
        };
        Some(Self { socket, rules })
    }

    /// The address that a rule gives this connection in place of its destination.
    pub(crate) fn redirect(&self) -> Option<SocketAddr> {
        self.rules.redirect()
    }

    /// Waits for the client's first bytes, and leaves them unread.
    pub(crate) async fn peek(&self, bytes: &mut [u8]) -> io::Result<usize> {
        self.socket.peek(bytes).await
    }

    pub(crate) fn reset(self) {
        socket::reset(self.socket);
    }

    /// Carries the bytes to `upstream` and back until both have closed. `meters` count them, upstream first.
    pub(crate) fn relay(
        self,
        upstream: TcpStream,
        meters: &[Meter; 2],
        quota: &Quota,
        tap: Option<Tap>,
    ) -> impl Future<Output = ()> {
        relay::run(self.socket, upstream, Duplex::new(self.rules), meters, quota, tap)
    }

    /// Runs `protocol` on the connection, and then passes on whatever the rules still hold.
    pub(crate) fn serve<F: Future<Output = ()>>(
        self,
        quota: Arc<Quota>,
        protocol: impl FnOnce(ClientStream) -> F,
    ) -> impl Future<Output = ()> {
        stream::run(ClientStream::new(self.socket, Duplex::new(self.rules), quota), protocol)
    }
}
