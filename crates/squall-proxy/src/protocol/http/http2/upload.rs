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

use super::escape;
use crate::limits;
use crate::memory::Reservation;
use crate::protocol::http::write::RequestWrite;

pub(super) struct Upload(Rc<Slot>);

struct Slot {
    /// The body, or `None` once it has been taken back.
    body: RefCell<Option<Incoming>>,
    /// The memory for what the client may send unasked, until it has sent all.
    room: Cell<Option<Reservation>>,
    is_begun: Cell<bool>,
    /// Keeps the upstream connections open for as long as anyone holds the body.
    detached: Option<TaskTrackerToken>,
    write: Option<Rc<RequestWrite>>,
}

impl Upload {
    pub(super) fn new(body: Incoming, room: Reservation, write: Option<RequestWrite>) -> Self {
        let (body, write) = (RefCell::new(Some(body)), write.map(Rc::new));
        Self(Rc::new(Slot {
            body,
            room: Cell::new(Some(room)),
            is_begun: Cell::new(false),
            detached: None,
            write,
        }))
    }

    /// Moves the body out for a detached call, and leaves nothing to read here.
    pub(super) fn take(&mut self, detached: TaskTrackerToken) -> Self {
        Self(self.moved(Some(detached)))
    }

    /// Lends the body. Whoever borrowed it before can read no more of it.
    pub(super) fn lend(&mut self) -> Self {
        if Rc::strong_count(&self.0) > 1 {
            self.0 = self.moved(self.0.detached.clone());
        }
        Self(self.0.clone())
    }

    fn moved(&self, detached: Option<TaskTrackerToken>) -> Rc<Slot> {
        let Slot { body, room, is_begun, write, .. } = &*self.0;
        Rc::new(Slot {
            body: RefCell::new(body.take()),
            room: Cell::new(room.take()),
            is_begun: is_begun.clone(),
            detached,
            write: write.clone(),
        })
    }

    pub(super) fn write(&self) -> Option<&RequestWrite> {
        self.0.write.as_deref()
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
        let mut frame = ready!(Pin::new(&mut *body).poll_frame(cx));
        if frame.is_none() || body.is_end_stream() {
            self.0.room.take();
        }
        frame.iter_mut().flatten().filter_map(Frame::trailers_mut).for_each(escape::keep_out_of_table);
        self.0.is_begun.set(true);
        if let (Some(write), Some(Ok(frame))) = (self.write(), &frame) {
            write.read(frame);
        }
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }

    fn is_end_stream(&self) -> bool {
        self.0.body.borrow().as_ref().is_some_and(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.0.body.borrow().as_ref().map(Body::size_hint).unwrap_or_default()
    }
}
