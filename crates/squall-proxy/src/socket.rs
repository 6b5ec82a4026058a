//! Opens, tunes and closes the TCP connections on both legs.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use crate::address::Destination;
use crate::{Shortage, limits};

thread_local! {
    /// The buffer that a thread's connections read into, so that an idle one holds none.
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; limits::RELAY_BUFFER].into());
}

/// Tries each address in turn. They share the time limit, so a silent one cannot hide the next.
pub(crate) async fn connect(destination: &Destination) -> io::Result<TcpStream> {
    let addresses = destination.endpoint.resolve().await?;
    let dialer = destination.intercepted.as_ref().and_then(|connection| connection.dialer.as_ref());
    let dial = async |address| match dialer {
        Some(dialer) => TcpStream::from_std(dialer.dial(address).await?),
        None => TcpStream::connect(address).await,
    };
    let deadline = Instant::now() + limits::CONNECT;
    let mut first_error = None;
    for (tried, address) in addresses.iter().enumerate() {
        let untried = u32::try_from(addresses.len() - tried).unwrap_or(u32::MAX);
        let share = deadline.saturating_duration_since(Instant::now()) / untried;
        match timeout(share, dial(*address)).await {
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

/// Turns off batching and turns on keep-alive. That fails only on a dead socket, which the first read reports.
pub(crate) fn tune(stream: &TcpStream) {
    let _ = stream.set_nodelay(true);
    let _ = SockRef::from(stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(limits::KEEPALIVE_AFTER));
}

/// Closes so that the peer sees an error, and not the orderly end of the stream.
pub(crate) fn reset(stream: TcpStream) {
    let _ = stream.set_zero_linger();
}

/// Whether the peer is connected and has sent nothing. This asks the kernel, as the runtime may lag.
pub(crate) fn is_open_and_quiet(stream: &TcpStream) -> bool {
    let peeked = SockRef::from(stream).peek(&mut [MaybeUninit::uninit()]);
    peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

/// Reads once into the thread's buffer, and gives the bytes to `take`. They are empty only at the end.
pub(crate) fn poll_chunk<T>(
    from: &mut (impl AsyncRead + Unpin),
    cx: &mut Context<'_>,
    take: impl FnOnce(&[u8], &mut Context<'_>) -> T,
) -> Poll<io::Result<T>> {
    poll_chunk_up_to(limits::RELAY_BUFFER, from, cx, take)
}

/// Like [`poll_chunk`], for at most `size` bytes.
pub(crate) fn poll_chunk_up_to<T>(
    size: usize,
    from: &mut (impl AsyncRead + Unpin),
    cx: &mut Context<'_>,
    take: impl FnOnce(&[u8], &mut Context<'_>) -> T,
) -> Poll<io::Result<T>> {
    SCRATCH.with_borrow_mut(|scratch| {
        let mut buffer = ReadBuf::new(&mut scratch[..size]);
        ready!(Pin::new(from).poll_read(cx, &mut buffer))?;
        Poll::Ready(Ok(take(buffer.filled(), cx)))
    })
}

/// Closes once the peer has stopped sending. Closing on unread input sends a reset, which can
/// destroy a response that the peer has yet to read.
pub(crate) async fn linger(mut stream: impl AsyncRead + AsyncWrite + Unpin) {
    let _ = stream.shutdown().await;
    let discard = async {
        loop {
            let read = poll_fn(|cx| poll_chunk(&mut stream, cx, |chunk, _| chunk.len()));
            let Ok(Ok(1..)) = timeout(limits::LINGER_SILENCE, read).await else { break };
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
