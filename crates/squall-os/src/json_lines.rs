//! JSON over a pipe or a socket, one message to a line. Squall's processes talk to each other in this way.
//!
//! A line's length is bounded, so a peer cannot make the reader hold more than it chose to. Time limits are the
//! caller's to set, and a `receive` that times out loses nothing.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const CHUNK: usize = 4 << 10;

/// Why no message was received. After `TooLong` and `Malformed`, the next line can still be read.
#[derive(Debug, thiserror::Error)]
pub enum ReceiveError {
    /// The peer closed its end, possibly in the middle of a line.
    #[error("unexpected end of file")]
    Closed,
    #[error("a line is longer than {limit} bytes")]
    TooLong { limit: usize },
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<ReceiveError> for io::Error {
    fn from(error: ReceiveError) -> Self {
        match error {
            ReceiveError::Closed => io::ErrorKind::UnexpectedEof.into(),
            ReceiveError::Io(error) => error,
            unreadable => Self::new(io::ErrorKind::InvalidData, unreadable),
        }
    }
}

/// A message as a line with its newline, for a caller that keeps its own queue of bytes.
pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

/// Writes one message and flushes it. A call that is cancelled may leave part of a line behind.
pub async fn send(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    to.write_all(&encode(message)?).await?;
    to.flush().await
}

/// The blocking form of [`send`].
pub fn send_blocking(to: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    to.write_all(&encode(message)?)?;
    to.flush()
}

/// Reads messages from an async or a blocking source. It buffers, so the source need not.
pub struct Reader<R> {
    source: R,
    limit: usize,
    /// The bytes that have been read, and not yet returned as a message.
    buffer: Vec<u8>,
    /// How much of `buffer` is known to hold no newline.
    searched: usize,
    /// Whether `buffer` begins inside a line that was already reported as too long.
    is_skipping: bool,
}

impl<R> Reader<R> {
    /// `limit` is the length of the longest line that is accepted, in bytes and without its newline.
    pub fn new(source: R, limit: usize) -> Self {
        Self { source, limit, buffer: Vec::new(), searched: 0, is_skipping: false }
    }

    /// The source, for writing to a stream that goes both ways.
    pub fn get_mut(&mut self) -> &mut R {
        &mut self.source
    }

    /// Takes the next line out of the buffer. `None` means that more must be read first.
    fn take_buffered<T: DeserializeOwned>(&mut self) -> Option<Result<T, ReceiveError>> {
        loop {
            let newline = self.buffer[self.searched..].iter().position(|byte| *byte == b'\n');
            let length = newline.map_or(self.buffer.len(), |place| self.searched + place);
            let message = if self.is_skipping {
                None
            } else if length > self.limit {
                Some(Err(ReceiveError::TooLong { limit: self.limit }))
            } else if newline.is_some() {
                Some(serde_json::from_slice(&self.buffer[..length]).map_err(ReceiveError::from))
            } else {
                self.searched = length;
                return None;
            };
            self.buffer.drain(..length + usize::from(newline.is_some()));
            self.searched = 0;
            self.is_skipping = newline.is_none();
            if message.is_some() || self.is_skipping {
                return message;
            }
        }
    }

    /// Takes what is left when the source has ended. A message that lacks only its newline still counts.
    fn take_last<T: DeserializeOwned>(&mut self) -> Result<T, ReceiveError> {
        self.searched = 0;
        serde_json::from_slice(&std::mem::take(&mut self.buffer)).map_err(|_| ReceiveError::Closed)
    }
}

impl<R: AsyncRead + Unpin> Reader<R> {
    /// Waits for the next message. It is safe to cancel.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, ReceiveError> {
        loop {
            if let Some(message) = self.take_buffered() {
                return message;
            }
            self.buffer.reserve(CHUNK);
            if self.source.read_buf(&mut self.buffer).await? == 0 {
                return self.take_last();
            }
        }
    }
}

impl<R: Read> Reader<R> {
    /// The blocking form of [`Self::receive`].
    pub fn receive_blocking<T: DeserializeOwned>(&mut self) -> Result<T, ReceiveError> {
        let mut chunk = [0; CHUNK];
        loop {
            if let Some(message) = self.take_buffered() {
                return message;
            }
            match self.source.read(&mut chunk) {
                Ok(0) => return self.take_last(),
                Ok(length) => self.buffer.extend_from_slice(&chunk[..length]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Every result up to the source's end, as a message or the name of an error.
    fn read_all(source: impl Read, limit: usize) -> Vec<String> {
        let mut reader = Reader::new(source, limit);
        let next = || match reader.receive_blocking() {
            Ok(text) => Some(text),
            Err(ReceiveError::Closed) => None,
            Err(ReceiveError::TooLong { .. }) => Some("too long".to_owned()),
            Err(ReceiveError::Malformed(_)) => Some("malformed".to_owned()),
            Err(ReceiveError::Io(error)) => panic!("{error}"),
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn a_message_is_one_line_whatever_it_holds() {
        let mut wire = Vec::new();
        send_blocking(&mut wire, &"two\nlines").unwrap();
        send_blocking(&mut wire, &"next").unwrap();
        assert_eq!(wire, b"\"two\\nlines\"\n\"next\"\n");
        assert_eq!(read_all(&wire[..], 64), ["two\nlines", "next"]);
    }

    #[test]
    fn reading_goes_on_after_a_line_that_is_malformed_or_too_long() {
        let huge = "x".repeat(3 * CHUNK);
        let wire = format!("\"1234\"\n\"12345\"\n{{\n\"{huge}\"\n\"end\"\n");
        assert_eq!(read_all(wire.as_bytes(), 6), ["1234", "too long", "malformed", "too long", "end"]);
    }

    #[test]
    fn a_line_without_an_end_is_refused_and_not_kept() {
        let mut reader = Reader::new(io::repeat(b' ').take(100 * CHUNK as u64), 10);
        assert!(matches!(reader.receive_blocking::<u8>(), Err(ReceiveError::TooLong { limit: 10 })));
        assert!(matches!(reader.receive_blocking::<u8>(), Err(ReceiveError::Closed)));
        assert!(reader.buffer.capacity() <= 2 * CHUNK);
    }

    #[test]
    fn a_last_line_counts_only_if_its_message_is_whole() {
        assert_eq!(read_all(&b"\"a\"\n\"b\""[..], 64), ["a", "b"]);
        assert_eq!(read_all(&b"\"a\"\n\"b"[..], 64), ["a"]);
    }

    #[tokio::test]
    async fn a_receive_that_is_cancelled_loses_nothing() {
        let (mut near, far) = tokio::io::duplex(64);
        let mut reader = Reader::new(far, 64);
        near.write_all(b"[1,").await.unwrap();
        let waited = tokio::time::timeout(Duration::from_millis(5), reader.receive::<Vec<u8>>()).await;
        assert!(waited.is_err());
        near.write_all(b"2]\n").await.unwrap();
        send(&mut near, &[3]).await.unwrap();
        drop(near);
        assert_eq!(reader.receive::<Vec<u8>>().await.unwrap(), [1, 2]);
        assert_eq!(reader.receive::<Vec<u8>>().await.unwrap(), [3]);
        let end = io::Error::from(reader.receive::<Vec<u8>>().await.unwrap_err());
        assert_eq!(end.kind(), io::ErrorKind::UnexpectedEof);
    }
}
