//! A request's body, which is only lent to an upstream: the exchange can take it back, to try again or to drain it.

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use h2::Reason;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::charged::window_of;
use super::escape;
use crate::descriptors::Quota;
use crate::limits;
use crate::memory::Charge;
use crate::protocol::http::write::RequestWrite;

pub(super) struct Upload(Rc<Slot>);

struct Slot {
    /// The body, or `None` once it has been taken back.
    body: RefCell<Option<Incoming>>,
    /// The memory for what the client may send unasked, until it has sent all. An idle stream has none.
    room: Cell<Option<Charge>>,
    quota: Arc<Quota>,
    is_begun: Cell<bool>,
    /// Keeps the upstream connections open for as long as anyone holds the body.
    detached: Option<TaskTrackerToken>,
    write: Option<Rc<RequestWrite>>,
}

impl Upload {
    pub(super) fn new(body: Incoming, quota: Arc<Quota>, write: Option<RequestWrite>) -> Self {
        let room = quota.streams.uploads.charge(window_of(&body));
        let (body, write) = (RefCell::new(Some(body)), write.map(Rc::new));
        Self(Rc::new(Slot {
            body,
            room: Cell::new(Some(room)),
            quota,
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
        let Slot { body, room, quota, is_begun, write, .. } = &*self.0;
        Rc::new(Slot {
            body: RefCell::new(body.take()),
            room: Cell::new(room.take()),
            quota: quota.clone(),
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
        let Slot { room, quota, .. } = &*self.0;
        let Poll::Ready(mut frame) = Pin::new(&mut *body).poll_frame(cx) else {
            // The rest of an announced length is on its way, where a stream may be silent for hours.
            if body.size_hint().exact().is_none() {
                room.take();
            }
            return Poll::Pending;
        };
        self.0.is_begun.set(true);
        let was_idle = room.take().is_none();
        if matches!(frame, Some(Ok(_))) && !body.is_end_stream() {
            if was_idle && !quota.streams.uploads.may_resume(quota) {
                return Poll::Ready(Some(Err(h2::Error::from(Reason::ENHANCE_YOUR_CALM).into())));
            }
            room.set(Some(quota.streams.uploads.charge(window_of(&*body))));
        }
        frame.iter_mut().flatten().filter_map(Frame::trailers_mut).for_each(escape::keep_out_of_table);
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
