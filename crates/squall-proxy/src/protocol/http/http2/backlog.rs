//! The responses that wait for one client, which are given up when nothing else would free any memory.
//!
//! A client may leave its later streams unread until an earlier one ends. If those fill the share, the rest of the
//! earlier one is never read from the upstream, and every HTTP/2 client of the proxy would wait for ever.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use h2::Reason;
use hyper::body::{Body, SizeHint};

use crate::limits;
use crate::memory::Account;
use crate::protocol::http::response::{AnyBody, BodyError, NextFrame};

#[derive(Default)]
pub(super) struct Backlog {
    /// The responses under way, oldest first.
    responses: RefCell<Vec<Weak<RefCell<Slot>>>>,
    /// A marker that is cloned for each frame that waits for the client.
    pub(super) frames: Arc<()>,
}

struct Slot {
    /// The body, or `None` once it has been given up.
    body: Option<AnyBody>,
    /// The body gave a frame when it was last asked, so it is the client's turn to make room for more.
    awaits_client: bool,
}

/// A body that can be dropped while hyper holds it. hyper then resets the stream when it next asks for a frame.
struct RevocableBody(Rc<RefCell<Slot>>);

impl Backlog {
    pub(super) fn add(&self, body: AnyBody) -> AnyBody {
        let slot = Rc::new(RefCell::new(Slot { body: Some(body), awaits_client: false }));
        let mut responses = self.responses.borrow_mut();
        if responses.len() == responses.capacity() {
            responses.retain(|response| response.strong_count() > 0);
        }
        responses.push(Rc::downgrade(&slot));
        Box::pin(RevocableBody(slot))
    }

    /// Gives up streams whenever `account` stalls. Returns if only closing the client can free what it holds.
    pub(super) async fn relieve(&self, account: &Account) {
        let mut stalls = account.stalls();
        while stalls.changed().await.is_ok() {
            let is_overdue = *stalls.borrow_and_update() >= limits::STALLED_CLIENTS;
            // A frame that hyper has taken cannot be taken back.
            if !account.has_room() && !self.give_up_newer_half() && is_overdue && self.has_frames() {
                return;
            }
        }
    }

    fn has_frames(&self) -> bool {
        Arc::strong_count(&self.frames) > 1
    }

    /// Drops the newer half of the bodies that the client does not read, and says whether there were any to drop.
    fn give_up_newer_half(&self) -> bool {
        let mut unread: Vec<_> = self.responses.borrow().iter().filter_map(Weak::upgrade).collect();
        unread.retain(|slot| {
            let Slot { body, awaits_client } = &*slot.borrow();
            *awaits_client && body.as_ref().is_some_and(|body| !body.is_end_stream())
        });
        let newer = &unread[unread.len().div_ceil(2)..];
        newer.iter().for_each(|slot| slot.borrow_mut().body = None);
        !newer.is_empty()
    }
}

impl Body for RevocableBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        let Slot { body, awaits_client } = &mut *self.0.borrow_mut();
        let Some(body) = body else {
            return Poll::Ready(Some(Err(h2::Error::from(Reason::ENHANCE_YOUR_CALM).into())));
        };
        let next = body.as_mut().poll_frame(cx);
        *awaits_client = next.is_ready();
        next
    }

    fn is_end_stream(&self) -> bool {
        self.0.borrow().body.as_ref().is_some_and(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.0.borrow().body.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}
