//! A body on its way from one stream to the other. It is unframed and framed anew, so both legs agree on its end.

use std::future::poll_fn;
use std::io::Write;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::BodyExt;
use httparse::Status;
use hyper::body::{Body, Frame, SizeHint};

use super::buffered::{BodyState, BufferedStream, End, Parsed, ReadError};
use super::fields::{FieldRanges, Fields, write_map};
use crate::limits;
use crate::protocol::http::response::{BodyError, NextFrame};

/// The state that was reached, and what was read on the way.
type Step = (BodyState, Option<Frame<Bytes>>);

/// Reads the body that is due on a stream. The stream keeps the state, so a reader can be dropped midway.
pub(super) struct Reader {
    stream: Rc<BufferedStream>,
    has_tried: bool,
}

impl Reader {
    pub(super) fn new(stream: &Rc<BufferedStream>) -> Self {
        Self { stream: stream.clone(), has_tried: false }
    }

    /// Reads and discards the rest, and tells whether it was well formed.
    pub(super) async fn discard(mut self) -> bool {
        while let Some(Ok(_)) = self.frame().await {}
        self.is_end_stream()
    }

    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Result<Step, ReadError>> {
        let stream = &self.stream;
        let has_tried = &mut self.has_tried;
        let mut take = |left: u64| {
            stream.poll_take(left, cx).map(|data| match data.len() as u64 {
                0 => Err(ReadError::Ended),
                taken => Ok((left - taken, Some(Frame::data(data)))),
            })
        };
        Poll::Ready(Ok(match stream.body.get() {
            BodyState::Done => (BodyState::Done, None),
            BodyState::Sized(left) => {
                let (left, data) = ready!(take(left))?;
                (BodyState::sized(left), data)
            }
            BodyState::Chunk(left) => match ready!(take(left))? {
                (0, data) => (BodyState::ChunkEnd, data),
                (left, data) => (BodyState::Chunk(left), data),
            },
            BodyState::UntilClose => match ready!(take(u64::MAX)) {
                Err(_) if stream.end() == Some(End::Closed) => (BodyState::Done, None),
                taken => (BodyState::UntilClose, taken?.1),
            },
            BodyState::ChunkSize => match ready!(stream.poll_lines(cx, has_tried, parse_chunk_size))? {
                (_, 0) => (BodyState::Trailers, None),
                (_, size) => (BodyState::Chunk(size), None),
            },
            BodyState::ChunkEnd => {
                ready!(stream.poll_lines(cx, has_tried, parse_chunk_end))?;
                (BodyState::ChunkSize, None)
            }
            BodyState::Trailers => {
                let (text, ranges) = ready!(stream.poll_lines(cx, has_tried, parse_trailers))?;
                let trailers = Fields::new(text, ranges).to_map();
                (BodyState::Done, (!trailers.is_empty()).then(|| Frame::trailers(trailers)))
            }
        }))
    }
}

impl Body for Reader {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        while !self.is_end_stream() {
            let (state, frame) = ready!(self.poll_step(cx))?;
            self.stream.body.set(state);
            self.has_tried = false;
            if let Some(frame) = frame {
                return Poll::Ready(Some(Ok(frame)));
            }
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.stream.body.get() == BodyState::Done
    }

    fn size_hint(&self) -> SizeHint {
        match self.stream.body.get() {
            BodyState::Done => SizeHint::with_exact(0),
            BodyState::Sized(left) => SizeHint::with_exact(left),
            _ => SizeHint::new(),
        }
    }
}

fn parse_chunk_size(text: &[u8]) -> Parsed<u64> {
    match httparse::parse_chunk_size(text) {
        // httparse takes an empty line for the last chunk.
        Ok(Status::Complete(found)) if text[0].is_ascii_hexdigit() => Ok(Some(found)),
        Ok(Status::Partial) => Ok(None),
        _ => Err(ReadError::Malformed),
    }
}

fn parse_chunk_end(text: &[u8]) -> Parsed<()> {
    match text {
        [b'\r', b'\n', ..] => Ok(Some((2, ()))),
        [b'\r'] => Ok(None),
        _ => Err(ReadError::Malformed),
    }
}

fn parse_trailers(text: &[u8]) -> Parsed<FieldRanges> {
    Ok(match httparse::parse_headers(text, &mut [httparse::EMPTY_HEADER; limits::HEAD_FIELDS])? {
        Status::Complete((length, lines)) => Some((length, FieldRanges::new(text, lines))),
        Status::Partial => None,
    })
}

/// Which side kept a message from passing whole.
#[derive(PartialEq)]
pub(super) enum FailedSide {
    Sender,
    Receiver,
}

/// Sends the head in `out`, and then the body. What is ready at once shares a write, and nothing waits for more.
pub(super) async fn send(
    mut out: Vec<u8>,
    mut body: impl Body<Data = Bytes, Error = BodyError> + Unpin,
    chunked: bool,
    to: &BufferedStream,
) -> Result<(), FailedSide> {
    let mut trailers = HeaderMap::new();
    loop {
        let outcome = poll_fn(|cx| {
            while out.len() < limits::RELAY_BUFFER {
                match Pin::new(&mut body).poll_frame(cx) {
                    Poll::Pending if out.is_empty() => return Poll::Pending,
                    Poll::Pending => break,
                    Poll::Ready(None) => return Poll::Ready(Some(Ok(()))),
                    Poll::Ready(Some(Err(_))) => return Poll::Ready(Some(Err(FailedSide::Sender))),
                    Poll::Ready(Some(Ok(frame))) => match frame.into_data() {
                        Ok(data) => write_data(&mut out, &data, chunked),
                        Err(frame) => trailers = frame.into_trailers().unwrap_or_default(),
                    },
                }
            }
            Poll::Ready(None)
        })
        .await;
        if chunked && outcome == Some(Ok(())) {
            out.extend_from_slice(b"0\r\n");
            write_map(&mut out, &trailers);
            out.extend_from_slice(b"\r\n");
        }
        // Taken, so that a stream holds no buffer between its events.
        to.send(&std::mem::take(&mut out)).await.map_err(|_| FailedSide::Receiver)?;
        if let Some(outcome) = outcome {
            return outcome;
        }
    }
}

fn write_data(out: &mut Vec<u8>, data: &[u8], chunked: bool) {
    // An empty chunk would end the body.
    let is_framed = chunked && !data.is_empty();
    if is_framed {
        let _ = write!(out, "{:X}\r\n", data.len());
    }
    out.extend_from_slice(data);
    if is_framed {
        out.extend_from_slice(b"\r\n");
    }
}
