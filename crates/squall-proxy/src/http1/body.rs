//! The bodies that hyper writes: streamed from the other leg, frame by frame, or the proxy's own.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::head::encode_fields;
use super::wire::{Mark, Wire};
use crate::response::{AnyBody, NextFrame};

const LAST_CHUNK: &[u8] = b"0\r\n";

/// A body on its way from one wire to the other.
pub(super) struct Streamed<B = Incoming> {
    source: B,
    /// Whether the receiver's version of HTTP has trailers.
    allows_trailers: bool,
    stage: Stage,
}

enum Stage {
    Data,
    Trailers(Mark),
    /// hyper drops its buffer on an error, so the error waits until the good part has gone out.
    Broken(Mark, hyper::Error),
    Complete,
    Failed,
}

impl<B: Body<Data = Bytes, Error = hyper::Error> + Unpin> Streamed<B> {
    pub(super) fn new(source: B, allows_trailers: bool) -> Self {
        Self { source, allows_trailers, stage: Stage::Data }
    }

    fn poll_frame(&mut self, to: &Wire, cx: &mut Context<'_>) -> NextFrame {
        loop {
            match &self.stage {
                Stage::Data => {}
                Stage::Trailers(mark) | Stage::Broken(mark, _) => {
                    ready!(to.poll_flushed(*mark, cx));
                    if let Stage::Broken(_, error) = std::mem::replace(&mut self.stage, Stage::Failed) {
                        return Poll::Ready(Some(Err(error)));
                    }
                    // The last chunk is out already. hyper adds only the empty line that ends the trailers.
                    to.omit(LAST_CHUNK);
                    self.stage = Stage::Complete;
                    continue;
                }
                Stage::Complete | Stage::Failed => return Poll::Ready(None),
            }
            self.stage = match ready!(Pin::new(&mut self.source).poll_frame(cx)) {
                None => Stage::Complete,
                Some(Err(error)) => Stage::Broken(to.mark(cx), error),
                Some(Ok(frame)) => match frame.into_trailers() {
                    Err(data) => return Poll::Ready(Some(Ok(data))),
                    Ok(trailers) if self.allows_trailers => {
                        let mut ending = LAST_CHUNK.to_vec();
                        encode_fields(&trailers, &mut ending);
                        to.insert(&ending);
                        Stage::Trailers(to.mark(cx))
                    }
                    Ok(_) => Stage::Complete,
                },
            };
        }
    }
}

/// Where an upload that nobody will read leaves its remainder, for the connection to discard.
pub(super) type Unwanted = Rc<Cell<Option<Incoming>>>;

/// The body of a request.
pub(super) struct Upload {
    /// Present until the upload is dropped.
    body: Option<Streamed>,
    to: Option<Wire>,
    unwanted: Unwanted,
}

impl Upload {
    pub(super) fn new(source: Incoming, unwanted: Unwanted) -> Self {
        Self { body: Some(Streamed::new(source, true)), to: None, unwanted }
    }

    /// Must be called before hyper is given the request.
    pub(super) fn aim_at(&mut self, upstream: &Wire) {
        upstream.begin_message();
        self.to = Some(upstream.clone());
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        match &mut *self {
            Self { body: Some(body), to: Some(to), .. } => body.poll_frame(to, cx),
            _ => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(|body| body.source.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(|body| body.source.size_hint()).unwrap_or_default()
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let Some(body) = self.body.take() else { return };
        if !body.source.is_end_stream() && !matches!(body.stage, Stage::Complete) {
            self.unwanted.set(Some(body.source));
        } else if let Some(upstream) = &self.to {
            upstream.end_message();
        }
    }
}

/// The body of a response.
pub(super) enum Download {
    Streamed {
        body: Streamed,
        to: Wire,
    },
    /// By a rule. Its length, if it is known, is in the head.
    Changed {
        body: Streamed<AnyBody>,
        to: Wire,
    },
    Own(Bytes),
    /// Empty without saying so. Told that a body is empty, hyper removes the `Content-Length` of a
    /// 304, and moves that of other responses to the end.
    Absent,
}

impl Body for Download {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        match &mut *self {
            Self::Streamed { body, to } => body.poll_frame(to, cx),
            Self::Changed { body, to } => body.poll_frame(to, cx),
            Self::Own(bytes) if !bytes.is_empty() => {
                Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes)))))
            }
            Self::Own(_) | Self::Absent => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Streamed { body, .. } => body.source.is_end_stream(),
            Self::Own(bytes) => bytes.is_empty(),
            Self::Changed { .. } | Self::Absent => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Streamed { body, .. } => body.source.size_hint(),
            Self::Own(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Changed { .. } | Self::Absent => SizeHint::new(),
        }
    }
}
