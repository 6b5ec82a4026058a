//! A body on its way from one wire to the other. It is unframed and framed anew, so both legs agree on its end.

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

use super::fields::{Fields, Places, write_map};
use super::wire::{End, Parsed, Unreadable, Wire};
use crate::limits;
use crate::response::{BodyError, NextFrame};

/// What comes next in a body.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Stage {
    #[default]
    Done,
    /// This many more bytes.
    Sized(u64),
    UntilClose,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers,
}

impl Stage {
    pub(super) const CHUNKED: Self = Self::ChunkSize;

    pub(super) fn sized(length: u64) -> Self {
        if length == 0 { Self::Done } else { Self::Sized(length) }
    }
}

/// The stage that was reached, and what was read on the way.
type Step = (Stage, Option<Frame<Bytes>>);

/// Reads the body that is due on a wire. The wire keeps the stage, so a reader can be dropped midway.
pub(super) struct Reader {
    wire: Rc<Wire>,
    has_tried: bool,
}

impl Reader {
    pub(super) fn new(wire: &Rc<Wire>) -> Self {
        Self { wire: wire.clone(), has_tried: false }
    }

    /// Reads the rest for nobody, and tells whether it was well formed.
    pub(super) async fn discard(mut self) -> bool {
        while let Some(Ok(_)) = self.frame().await {}
        self.is_end_stream()
    }

    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Result<Step, Unreadable>> {
        let wire = &self.wire;
        let has_tried = &mut self.has_tried;
        let mut take = |left: u64| {
            wire.poll_take(left, cx).map(|data| match data.len() as u64 {
                0 => Err(Unreadable::Ended),
                taken => Ok((left - taken, Some(Frame::data(data)))),
            })
        };
        Poll::Ready(Ok(match wire.body.get() {
            Stage::Done => (Stage::Done, None),
            Stage::Sized(left) => {
                let (left, data) = ready!(take(left))?;
                (Stage::sized(left), data)
            }
            Stage::Chunk(left) => match ready!(take(left))? {
                (0, data) => (Stage::ChunkEnd, data),
                (left, data) => (Stage::Chunk(left), data),
            },
            Stage::UntilClose => match ready!(take(u64::MAX)) {
                Err(_) if wire.end() == Some(End::Closed) => (Stage::Done, None),
                taken => (Stage::UntilClose, taken?.1),
            },
            Stage::ChunkSize => match ready!(wire.poll_lines(cx, has_tried, parse_chunk_size))? {
                (_, 0) => (Stage::Trailers, None),
                (_, size) => (Stage::Chunk(size), None),
            },
            Stage::ChunkEnd => {
                ready!(wire.poll_lines(cx, has_tried, parse_chunk_end))?;
                (Stage::ChunkSize, None)
            }
            Stage::Trailers => {
                let (text, places) = ready!(wire.poll_lines(cx, has_tried, parse_trailers))?;
                let trailers = Fields::new(text, places).to_map();
                (Stage::Done, (!trailers.is_empty()).then(|| Frame::trailers(trailers)))
            }
        }))
    }
}

impl Body for Reader {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        while !self.is_end_stream() {
            let (stage, frame) = ready!(self.poll_step(cx))?;
            self.wire.body.set(stage);
            self.has_tried = false;
            if let Some(frame) = frame {
                return Poll::Ready(Some(Ok(frame)));
            }
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.wire.body.get() == Stage::Done
    }

    fn size_hint(&self) -> SizeHint {
        match self.wire.body.get() {
            Stage::Done => SizeHint::with_exact(0),
            Stage::Sized(left) => SizeHint::with_exact(left),
            _ => SizeHint::new(),
        }
    }
}

fn parse_chunk_size(text: &[u8]) -> Parsed<u64> {
    match httparse::parse_chunk_size(text) {
        // httparse takes an empty line for the last chunk.
        Ok(Status::Complete(found)) if text[0].is_ascii_hexdigit() => Ok(Some(found)),
        Ok(Status::Partial) => Ok(None),
        _ => Err(Unreadable::Malformed),
    }
}

fn parse_chunk_end(text: &[u8]) -> Parsed<()> {
    match text {
        [b'\r', b'\n', ..] => Ok(Some((2, ()))),
        [b'\r'] => Ok(None),
        _ => Err(Unreadable::Malformed),
    }
}

fn parse_trailers(text: &[u8]) -> Parsed<Places> {
    Ok(match httparse::parse_headers(text, &mut [httparse::EMPTY_HEADER; limits::HEAD_FIELDS])? {
        Status::Complete((length, lines)) => Some((length, Places::new(text, lines))),
        Status::Partial => None,
    })
}

/// Which side kept a message from passing whole.
#[derive(PartialEq)]
pub(super) enum Broken {
    Sender,
    Receiver,
}

/// Sends the head in `out`, and then the body. What is ready at once shares a write, and nothing waits for more.
pub(super) async fn send(
    mut out: Vec<u8>,
    mut body: impl Body<Data = Bytes, Error = BodyError> + Unpin,
    chunked: bool,
    to: &Wire,
) -> Result<(), Broken> {
    let mut trailers = HeaderMap::new();
    loop {
        let outcome = poll_fn(|cx| {
            while out.len() < limits::RELAY_BUFFER {
                match Pin::new(&mut body).poll_frame(cx) {
                    Poll::Pending if out.is_empty() => return Poll::Pending,
                    Poll::Pending => break,
                    Poll::Ready(None) => return Poll::Ready(Some(Ok(()))),
                    Poll::Ready(Some(Err(_))) => return Poll::Ready(Some(Err(Broken::Sender))),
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
        to.send(&std::mem::take(&mut out)).await.map_err(|_| Broken::Receiver)?;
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
