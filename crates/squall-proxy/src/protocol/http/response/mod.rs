//! Carries out the rules that act on a response. Each wraps the body that the rule before it left.
//!
//! A rule that has been released leaves responses alone, those under way included.

mod corrupt;
mod delay;
mod pace;
mod truncate;

use std::pin::Pin;
use std::task::Poll;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, TRAILER, TRANSFER_ENCODING};
use http::response::Parts;
use http::{Method, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Frame};

use self::corrupt::Corrupted;
pub(crate) use self::delay::DelayedBody;
use self::pace::Paced;
use self::truncate::Truncated;
use crate::call::PendingChange;
use crate::limits;
use crate::rule::CallAction;

pub(crate) type BodyError = Box<dyn std::error::Error + Send + Sync>;
pub(crate) type AnyBody = Pin<Box<dyn Body<Data = Bytes, Error = BodyError>>>;
pub(crate) type NextFrame = Poll<Option<Result<Frame<Bytes>, BodyError>>>;

/// The body that the client gets.
pub(crate) enum Outgoing<B> {
    Untouched(B),
    Changed(AnyBody),
    /// The client gets no answer.
    Lost,
}

pub(crate) fn whole(bytes: Bytes) -> AnyBody {
    Box::pin(Full::new(bytes).map_err(|never| match never {}))
}

/// Makes the `changes` to a response, in the order in which their rules were armed.
pub(crate) async fn apply_changes<B: Body<Data = Bytes, Error = BodyError> + Unpin + 'static>(
    mut changes: Vec<PendingChange>,
    method: &Method,
    head: &mut Parts,
    body: B,
) -> Outgoing<B> {
    changes.retain(|change| !change.is_released());
    if let Some(losing) = changes.iter_mut().find(|change| matches!(change.action, CallAction::LoseResponse))
    {
        losing.record_change(|_| {});
        discard(body).await;
        return Outgoing::Lost;
    }
    if changes.is_empty() || !may_have_body(method, head.status) {
        return Outgoing::Untouched(body);
    }
    // The client sees nothing of what was done to a body that is then replaced.
    changes.drain(
        ..changes
            .iter()
            .rposition(|change| matches!(change.action, CallAction::ReplaceBody { .. }))
            .unwrap_or(0),
    );
    let mut length = body.size_hint().exact();
    let mut body: AnyBody = Box::pin(body);
    for mut change in changes {
        body = match change.action.clone() {
            CallAction::ReplaceBody { text } => {
                change.record_change(|stats| stats.bytes_changed += text.len() as u64);
                for outdated in [CONTENT_ENCODING, TRANSFER_ENCODING, TRAILER] {
                    head.headers.remove(outdated);
                }
                length = Some(text.len() as u64);
                head.headers.insert(CONTENT_LENGTH, text.len().into());
                whole(text.into())
            }
            CallAction::TruncateBody { size } => match length {
                Some(full) if full <= size => body,
                Some(full) => {
                    change.record_change(|stats| stats.bytes_changed += full - size);
                    length = Some(size);
                    head.headers.insert(CONTENT_LENGTH, size.into());
                    Box::pin(Truncated::announced(body, size))
                }
                None => Box::pin(Truncated::if_longer(body, size, change)),
            },
            CallAction::CorruptBody { percent } => Box::pin(Corrupted::new(body, percent, change)),
            CallAction::Throttle { rate } => Box::pin(Paced::new(body, rate, change)),
            _ => body,
        };
    }
    Outgoing::Changed(body)
}

fn may_have_body(method: &Method, status: StatusCode) -> bool {
    let is_bare = matches!(status.as_u16(), ..200 | 204 | 205 | 304);
    !is_bare && method != Method::HEAD && method != Method::CONNECT
}

/// Reads to the end, because an upstream may give up its work when its caller leaves.
async fn discard(mut body: impl Body + Unpin) {
    let reading = async { while let Some(Ok(_)) = body.frame().await {} };
    let _ = tokio::time::timeout(limits::LOST_RESPONSE, reading).await;
}
