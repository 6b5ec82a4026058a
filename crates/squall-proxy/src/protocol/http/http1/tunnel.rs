//! Carries a connection that has left HTTP, such as a WebSocket.
//!
//! Each direction ends on its own, so a half-close is passed on. So is a reset.

use std::future::poll_fn;

use super::buffered::{BufferedStream, End};
use crate::{limits, socket};

pub(super) async fn run(client: &BufferedStream, upstream: &BufferedStream) {
    let silence = socket::silence(|| {
        let has_moved = client.take_activity() | upstream.take_activity();
        (!has_moved && client.end().or(upstream.end()).is_some()).then_some(limits::HALF_CLOSED_SILENCE)
    });
    let ended_in_order = tokio::select! {
        biased;
        result = async { tokio::try_join!(pump(client, upstream), pump(upstream, client)) } => {
            result == Ok((true, true))
        }
        () = silence => false,
    };
    if !ended_in_order {
        client.abort();
        upstream.abort();
    }
}

/// Carries one direction, and tells whether everything was delivered. Only the sender's reset is an error:
/// after a failed write, the other direction may still hold what the receiver sent last.
async fn pump(from: &BufferedStream, to: &BufferedStream) -> Result<bool, End> {
    while let Some(rest) = poll_fn(|cx| from.poll_forward(to, cx)).await {
        if to.send(&rest).await.is_err() {
            return Ok(false);
        }
    }
    if from.end() == Some(End::Reset) {
        return Err(End::Reset);
    }
    to.half_close().await;
    Ok(true)
}
