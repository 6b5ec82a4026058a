//! Carries out the rules that act on a response. Each wraps the body that the rule before it left.
//!
//! A rule that has been released leaves responses alone, those under way included.

mod corrupt;
mod late;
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
pub(crate) use self::late::Late;
use self::pace::Paced;
use self::truncate::Truncated;
use crate::limits;
use crate::rules::{Change, Pick};

pub(crate) type BodyError = Box<dyn std::error::Error + Send + Sync>;
pub(crate) type AnyBody = Pin<Box<dyn Body<Data = Bytes, Error = BodyError>>>;
pub(crate) type NextFrame = Poll<Option<Result<Frame<Bytes>, BodyError>>>;

pub(crate) enum Treated<B> {
    Untouched(B),
    Changed(AnyBody),
    /// The client gets no answer.
    Lost,
}

pub(crate) fn whole(bytes: Bytes) -> AnyBody {
    Box::pin(Full::new(bytes).map_err(|never| match never {}))
}

/// `picks` are the rules that chose the request, in the order in which they were armed.
pub(crate) async fn treat<B: Body<Data = Bytes, Error = BodyError> + Unpin + 'static>(
    mut picks: Vec<Pick>,
    method: &Method,
    head: &mut Parts,
    body: B,
) -> Treated<B> {
    picks.retain(|pick| !pick.is_released());
    if let Some(loser) = picks.iter_mut().find(|pick| matches!(pick.change, Change::Lose)) {
        loser.book(|_| {});
        discard(body).await;
        return Treated::Lost;
    }
    if picks.is_empty() || !may_have_body(method, head.status) {
        return Treated::Untouched(body);
    }
    // The client sees nothing of what was done to a body that is then replaced.
    picks.drain(..picks.iter().rposition(|pick| matches!(pick.change, Change::Replace(_))).unwrap_or(0));
    let mut length = body.size_hint().exact();
    let mut body: AnyBody = Box::pin(body);
    for mut pick in picks {
        body = match pick.change.clone() {
            Change::Replace(text) => {
                pick.book(|stats| stats.bytes_changed += text.len() as u64);
                for outdated in [CONTENT_ENCODING, TRANSFER_ENCODING, TRAILER] {
                    head.headers.remove(outdated);
                }
                length = Some(text.len() as u64);
                head.headers.insert(CONTENT_LENGTH, text.len().into());
                whole(text)
            }
            Change::Truncate(size) => match length {
                Some(full) if full <= size => body,
                Some(full) => {
                    pick.book(|stats| stats.bytes_changed += full - size);
                    length = Some(size);
                    head.headers.insert(CONTENT_LENGTH, size.into());
                    Box::pin(Truncated::announced(body, size))
                }
                None => Box::pin(Truncated::if_longer(body, size, pick)),
            },
            Change::Corrupt(share) => Box::pin(Corrupted::new(body, share, pick)),
            Change::Pace(rate) => Box::pin(Paced::new(body, rate, pick)),
            Change::Lose => body,
        };
    }
    Treated::Changed(body)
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
