//! Carries a connection that has left HTTP, such as a WebSocket.

use std::cell::Cell;
use std::io;

use bytes::Bytes;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use crate::room::Permit;
use crate::stream::Stream;
use crate::{limits, relay, socket};

/// A connection that carries no more HTTP/1.
pub(super) struct Released {
    pub(super) stream: Stream,
    /// Bytes taken from `stream` that nobody has used.
    pub(super) already_read: Bytes,
    pub(super) permit: Option<Permit>,
}

pub(super) async fn run(client: Released, mut upstream: Released) {
    let _permit = upstream.permit.take();
    if let (Stream::Plain(_), Stream::Plain(_)) = (&client.stream, &upstream.stream) {
        let peer =
            |end: Released| relay::Peer { stream: end.stream.into_tcp(), already_read: end.already_read };
        return relay::run(peer(client), peer(upstream)).await;
    }
    Box::pin(run_with_tls(client, upstream)).await;
}

/// Like the relay, this passes on half-closes and resets.
async fn run_with_tls(mut client: Released, mut upstream: Released) {
    let moved = Cell::new(false);
    let half_closed = Cell::new(false);
    let (from_client, to_client) = tokio::io::split(&mut client.stream);
    let (from_upstream, to_upstream) = tokio::io::split(&mut upstream.stream);
    let both_ways = async {
        tokio::try_join!(
            pump(client.already_read.as_ref().chain(from_client), to_upstream, &moved, &half_closed),
            pump(upstream.already_read.as_ref().chain(from_upstream), to_client, &moved, &half_closed),
        )
    };
    let silence =
        socket::silence(|| (!moved.take() && half_closed.get()).then_some(limits::HALF_CLOSED_SILENCE));
    let ended_in_order = tokio::select! {
        result = both_ways => matches!(result, Ok((true, true))),
        () = silence => false,
    };
    if !ended_in_order {
        socket::reset(client.stream.into_tcp());
        socket::reset(upstream.stream.into_tcp());
    }
}

/// Tells whether all was delivered. A failed write is no error, since the receiver's last words may
/// still be on their way in the other direction.
async fn pump(
    from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    moved: &Cell<bool>,
    half_closed: &Cell<bool>,
) -> io::Result<bool> {
    let mut from = BufReader::with_capacity(limits::TLS_RECORD, from);
    let is_delivered = loop {
        let chunk = from.fill_buf().await?;
        let size = chunk.len();
        if size == 0 {
            let _ = to.shutdown().await;
            break true;
        }
        if to.write_all(chunk).await.is_err() || to.flush().await.is_err() {
            break false;
        }
        from.consume(size);
        moved.set(true);
    };
    half_closed.set(true);
    Ok(is_delivered)
}
