//! Carries a request whose answer is to be delayed, and sees it through even if its caller leaves.
//!
//! A slow dependency does the work whether or not anyone waits for it. So the call runs on a task of
//! its own, which outlives the caller's stream and the caller's connection.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::Response;
use http::request::Parts;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming, SizeHint};
use hyper::rt::Executor;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::Session;
use super::forward::{BROKEN, Substitute, call_upstream};
use super::upload::Upload;
use crate::call::Delays;
use crate::limits;
use crate::protocol::http::response::{BodyError, NextFrame};

pub(super) async fn call(
    session: &Rc<Session>,
    head: Parts,
    upload: &mut Upload,
    delays: &Delays,
) -> Result<Response<DetachedBody>, Substitute> {
    let (mut report, answer) = oneshot::channel();
    let for_task = session.clone();
    let delays = delays.clone();
    let mut taken = upload.take(session.detached.token());
    session.tasks.execute(session.detached.track_future(async move {
        let abandoned = async {
            report.closed().await;
            if !delays.are_released() {
                sleep(limits::DETACHED_CALL).await;
            }
        };
        let result = tokio::select! {
            result = call_upstream(&for_task, &head, &mut taken) => result,
            () = abandoned => return,
        };
        let finishing = |body| DetachedBody { body: Some(body), session: for_task, delays };
        let _ = report.send((result.map(|response| response.map(finishing)), taken));
    }));
    let (result, taken) = answer.await.map_err(|_| BROKEN)?;
    *upload = taken;
    result
}

/// A response's body that is read on after it is dropped, for as long as its delay stands.
pub(super) struct DetachedBody {
    /// The body, or `None` once it has ended.
    body: Option<Incoming>,
    session: Rc<Session>,
    delays: Delays,
}

impl Body for DetachedBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let next = Pin::new(body).poll_frame(cx);
        if matches!(next, Poll::Ready(None | Some(Err(_)))) {
            self.body = None;
        }
        next.map_err(Into::into)
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}

impl Drop for DetachedBody {
    fn drop(&mut self) {
        let unfinished = self.body.take().filter(|body| !body.is_end_stream() && !self.delays.are_released());
        let Some(mut body) = unfinished else { return };
        let delays = self.delays.clone();
        let reading = async move {
            tokio::select! {
                biased;
                () = delays.released() => {}
                () = async { while let Some(Ok(_)) = body.frame().await {} } => {}
            }
        };
        self.session
            .tasks
            .execute(self.session.detached.track_future(timeout(limits::DETACHED_CALL, reading)));
    }
}
