//! Copies bytes both ways between two sockets, for upgraded HTTP connections.
//!
//! Each direction ends on its own, so a half-close is passed on. So is a reset.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};

use crate::{limits, socket};

/// One side of a relay.
pub(crate) struct Peer {
    pub(crate) stream: TcpStream,
    /// Bytes taken from `stream` that the other side has yet to get.
    pub(crate) already_read: Bytes,
}

impl From<TcpStream> for Peer {
    fn from(stream: TcpStream) -> Self {
        Self { stream, already_read: Bytes::new() }
    }
}

#[derive(Default)]
struct Progress {
    moved: Cell<bool>,
    half_closed: Cell<bool>,
    write_failed: Cell<bool>,
}

pub(crate) async fn run(mut client: Peer, mut upstream: Peer) {
    let progress = Progress::default();
    let (from_client, to_client) = client.stream.split();
    let (from_upstream, to_upstream) = upstream.stream.split();
    let both_ways = async {
        tokio::try_join!(
            pump(client.already_read, from_client, to_upstream, &progress),
            pump(upstream.already_read, from_upstream, to_client, &progress),
        )
    };
    let silence = socket::silence(|| {
        (!progress.moved.take() && progress.half_closed.get()).then_some(limits::HALF_CLOSED_SILENCE)
    });
    let ended_in_order = tokio::select! {
        biased;
        result = both_ways => result.is_ok() && !progress.write_failed.get(),
        () = silence => false,
    };
    if !ended_in_order {
        socket::reset(client.stream);
        socket::reset(upstream.stream);
    }
}

/// Carries one direction. Only a failed read is an error: after a failed write, the other direction
/// may still hold the receiver's last words.
async fn pump(
    mut unsent: Bytes,
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    progress: &Progress,
) -> io::Result<()> {
    loop {
        if to.write_all(&std::mem::take(&mut unsent)).await.is_err() {
            progress.write_failed.set(true);
            break;
        }
        match poll_fn(|cx| poll_copy(&mut from, &to, cx)).await? {
            Some(rest) => unsent = rest,
            None => {
                let _ = to.shutdown().await;
                break;
            }
        }
        progress.moved.set(true);
    }
    progress.half_closed.set(true);
    Ok(())
}

/// Reads once and writes what fits. Gives the rest, or `None` at the end of the stream.
fn poll_copy(
    from: &mut ReadHalf<'_>,
    to: &WriteHalf<'_>,
    cx: &mut Context<'_>,
) -> Poll<io::Result<Option<Bytes>>> {
    socket::with_scratch(|scratch| {
        let mut buffer = ReadBuf::new(scratch);
        ready!(Pin::new(from).poll_read(cx, &mut buffer))?;
        let chunk = buffer.filled();
        if chunk.is_empty() {
            return Poll::Ready(Ok(None));
        }
        // A real failure shows again when the caller writes the rest.
        let written = to.try_write(chunk).unwrap_or(0);
        Poll::Ready(Ok(Some(Bytes::copy_from_slice(&chunk[written..]))))
    })
}
