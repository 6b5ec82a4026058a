//! A response's body that counts against its proxy's memory for as long as any of it waits for the client.

use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, SizeHint};

use super::Session;
use super::pipe::Activity;
use crate::limits;
use crate::memory::{Account, Charge};
use crate::protocol::http::response::{AnyBody, BodyError, NextFrame};

/// The bytes charged for each frame's bookkeeping, so that a flood of single bytes is bounded too.
const OVERHEAD: usize = 192;

struct ChargedBody {
    body: AnyBody,
    account: Arc<Account>,
    /// What may be piling up unread. There is none while the body's reader waits for more.
    unread: Option<Charge>,
    client: Rc<Activity>,
    /// The marker of the session's backlog, if the frames go straight to the client.
    backlog: Weak<()>,
}

/// The bytes of one frame, which may wait for a slow client long after their body has ended.
struct ChargedBytes {
    bytes: Bytes,
    _charge: Charge,
    _unsent: Arc<()>,
    _backlog: Option<Arc<()>>,
}

/// Wraps a body whose reader may be slower than its source.
pub(super) fn charged(body: AnyBody, session: &Session) -> AnyBody {
    wrap(body, session, Weak::new())
}

/// Wraps a body whose reader is the client. It is given up if the client leaves it unread while memory is short.
pub(super) fn charged_to_client(body: AnyBody, session: &Session) -> AnyBody {
    session.backlog.add(wrap(body, session, Arc::downgrade(&session.backlog.frames)))
}

fn wrap(body: AnyBody, session: &Session, backlog: Weak<()>) -> AnyBody {
    let account = session.route.shared.quota.streams.responses.clone();
    let unread = Some(account.charge(window_of(&body)));
    Box::pin(ChargedBody { body, account, unread, client: session.pool.client.clone(), backlog })
}

/// How much of a body can arrive while nobody reads it.
pub(super) fn window_of(body: &impl Body) -> usize {
    let left = if body.is_end_stream() { Some(0) } else { body.size_hint().exact() };
    left.unwrap_or(u64::MAX).min(limits::STREAM_WINDOW.into()) as usize
}

impl AsRef<[u8]> for ChargedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Body for ChargedBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        let next = self.body.as_mut().poll_frame(cx);
        self.unread =
            matches!(next, Poll::Ready(Some(Ok(_)))).then(|| self.account.charge(window_of(&self.body)));
        let charge = |bytes: Bytes| {
            let charge = self.account.charge(bytes.len() + OVERHEAD);
            Bytes::from_owner(ChargedBytes {
                bytes,
                _charge: charge,
                _unsent: self.client.unsent_frames.clone(),
                _backlog: self.backlog.upgrade(),
            })
        };
        next.map_ok(|frame| frame.map_data(charge))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
