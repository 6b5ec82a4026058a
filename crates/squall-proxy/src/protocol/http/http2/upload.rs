//! A request's body, which is only lent to an upstream: the exchange can take it back, to try again or to drain it.

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::Reason;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::limits;

pub(super) struct Upload(Rc<Slot>);

struct Slot {
    /// The body, or `None` once it has been taken back.
    body: RefCell<Option<Incoming>>,
    is_begun: Cell<bool>,
    /// Keeps the upstream connections open for as long as anyone holds the body.
    detached: Option<TaskTrackerToken>,
}

impl Upload {
    pub(super) fn new(body: Incoming) -> Self {
        Self(Rc::new(Slot { body: RefCell::new(Some(body)), is_begun: Cell::new(false), detached: None }))
    }

    /// Moves the body out for a detached call, and leaves nothing to read here.
    pub(super) fn take(&mut self, detached: TaskTrackerToken) -> Self {
        let body = RefCell::new(self.0.body.take());
        Self(Rc::new(Slot { body, is_begun: self.0.is_begun.clone(), detached: Some(detached) }))
    }

    /// Lends the body. Whoever borrowed it before can read no more of it.
    pub(super) fn lend(&mut self) -> Self {
        if Rc::strong_count(&self.0) > 1 {
            let body = RefCell::new(self.0.body.take());
            self.0 =
                Rc::new(Slot { body, is_begun: self.0.is_begun.clone(), detached: self.0.detached.clone() });
        }
        Self(self.0.clone())
    }

    pub(super) fn is_unread(&self) -> bool {
        !self.0.is_begun.get()
    }

    /// Discards the rest, within limits. A stream that is dropped with its upload open is reset.
    pub(super) async fn drain(mut self) {
        let mut rest = Limited::new(self.lend(), limits::DRAIN_SIZE);
        let reading = async { while let Some(Ok(_)) = rest.frame().await {} };
        let _ = tokio::time::timeout(limits::DRAIN_TIME, reading).await;
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Box<dyn Error + Send + Sync>;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let mut slot = self.0.body.borrow_mut();
        let Some(body) = slot.as_mut() else {
            return Poll::Ready(Some(Err(h2::Error::from(Reason::CANCEL).into())));
        };
        let frame = ready!(Pin::new(body).poll_frame(cx));
        self.0.is_begun.set(true);
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }

    fn is_end_stream(&self) -> bool {
        self.0.body.borrow().as_ref().is_some_and(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.0.body.borrow().as_ref().map(Body::size_hint).unwrap_or_default()
    }
}
