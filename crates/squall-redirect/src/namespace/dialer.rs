//! Connects from inside a namespace, in such a way that the redirect there lets the connection pass.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use socket2::SockRef;
use squall_proxy::{Dialer, Dialling};
use tokio::net::{TcpSocket, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

#[derive(Clone, Debug)]
pub(super) struct MarkedDialer {
    /// The runtime of the thread that lives in the namespace.
    runtime: Handle,
    mark: u32,
}

impl MarkedDialer {
    /// Call this on the namespace's thread.
    pub(super) fn new(mark: u32) -> Arc<Self> {
        Arc::new(Self { runtime: Handle::current(), mark })
    }

    /// Call this on the namespace's thread, since a socket belongs to the namespace in which it is made.
    pub(super) async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        SockRef::from(&socket).set_mark(self.mark)?;
        socket.connect(address).await
    }
}

impl Dialer for MarkedDialer {
    fn dial(&self, address: SocketAddr) -> Dialling {
        let (dialer, (mut answer, dialled)) = (self.clone(), oneshot::channel());
        self.runtime.spawn(async move {
            tokio::select! {
                connected = dialer.connect(address) => drop(answer.send(connected.and_then(TcpStream::into_std))),
                () = answer.closed() => {}
            }
        });
        Box::pin(async { dialled.await.unwrap_or_else(|_| Err(io::ErrorKind::NetworkDown.into())) })
    }
}
