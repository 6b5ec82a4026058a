//! Opens, tunes and closes the TCP connections on both legs.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use crate::address::Endpoint;
use crate::{Shortage, limits};

thread_local! {
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; limits::RELAY_BUFFER].into());
}

/// Lends the buffer that a thread's connections read into, so that an idle one holds none.
pub(crate) fn with_scratch<T>(read: impl FnOnce(&mut [u8]) -> T) -> T {
    SCRATCH.with_borrow_mut(|scratch| read(scratch))
}

/// Tries each address in turn. They share the time limit, so a silent one cannot hide the next.
pub(crate) async fn connect(endpoint: &Endpoint) -> io::Result<TcpStream> {
    let addresses = endpoint.resolve().await?;
    let deadline = Instant::now() + limits::CONNECT;
    let mut first_error = None;
    for (tried, address) in addresses.iter().enumerate() {
        let untried = u32::try_from(addresses.len() - tried).unwrap_or(u32::MAX);
        let share = deadline.saturating_duration_since(Instant::now()) / untried;
        match timeout(share, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => {
                tune(&stream);
                return Ok(stream);
            }
            // The address that could not be tried may be the one at which the upstream listens.
            Ok(Err(error)) if Shortage::of(&error).is_some() => first_error = Some(error),
            Ok(Err(error)) => first_error = first_error.or(Some(error)),
            Err(_elapsed) => {}
        }
    }
    Err(first_error.unwrap_or_else(|| ErrorKind::TimedOut.into()))
}

/// These options fail only on a dead socket, which the first read reports.
pub(crate) fn tune(stream: &TcpStream) {
    let _ = stream.set_nodelay(true);
    let _ = SockRef::from(stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(limits::KEEPALIVE_AFTER));
}

/// Closes so that the peer sees an error, and not the orderly end of the stream.
pub(crate) fn reset(stream: TcpStream) {
    let _ = stream.set_zero_linger();
}

/// Closes once the peer has stopped sending. Closing on unread input sends a reset, which can
/// destroy a response that the peer has yet to read.
pub(crate) async fn linger(mut stream: TcpStream) {
    let _ = stream.shutdown().await;
    let discard = async {
        while let Ok(Ok(())) = timeout(limits::LINGER_SILENCE, stream.readable()).await {
            match stream.try_read(&mut [0; 16 * 1024]) {
                Ok(1..) => tokio::task::coop::consume_budget().await,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => break,
            }
        }
    };
    let _ = timeout(limits::LINGER, discard).await;
}

/// Ends when a connection has been silent for too long.
///
/// `allowance` gives the silence that is allowed now, or `None` if there was life since it was last
/// called. Asking once a minute keeps timers off the path of each request.
pub(crate) async fn silence(mut allowance: impl FnMut() -> Option<Duration>) {
    const TICK: Duration = Duration::from_secs(60);
    let mut silent_for = Duration::ZERO;
    loop {
        sleep(TICK).await;
        match allowance() {
            None => silent_for = Duration::ZERO,
            Some(allowed) if silent_for + TICK >= allowed => return,
            Some(_) => silent_for += TICK,
        }
    }
}
