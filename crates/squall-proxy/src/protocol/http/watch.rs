//! Finds the requests in a copy of what an HTTP client sends. The traffic itself is neither held nor changed.
//!
//! At anything that it does not understand, such as the frames of a WebSocket, it stops looking.

use std::sync::Arc;

use loona_hpack::Decoder;

use super::frame::{CONTINUATION, END_HEADERS, FRAME_HEAD, HEADERS, HTTP2_PREFACE, fragment_of};
use crate::connection::Tap;
use crate::intercepted::Observer;
use crate::limits;

pub(crate) fn watch(observer: Arc<dyn Observer>) -> Tap {
    let mut watch = Some(Watch { observer, next: Next::Head, skip: 0, unread: Vec::new() });
    Box::new(move |bytes| drop(watch.take_if(|watch| watch.read(bytes).is_none())))
}

struct Watch {
    observer: Arc<dyn Observer>,
    next: Next,
    /// How many bytes of a body are to be passed over before `next`.
    skip: u64,
    /// The start of a head or frame whose end has yet to come.
    unread: Vec<u8>,
}

enum Next {
    Head,
    ChunkSize,
    Trailer,
    /// An HTTP/2 frame. `block` holds the part of a header block that has come so far.
    Frame {
        decoder: Box<Decoder<'static>>,
        block: Vec<u8>,
    },
}

impl Watch {
    /// Gives `None` once the stream can no longer be followed.
    fn read(&mut self, bytes: &[u8]) -> Option<()> {
        let mut unread = std::mem::take(&mut self.unread);
        let mut rest = if unread.is_empty() {
            bytes
        } else {
            unread.extend_from_slice(bytes);
            &unread
        };
        loop {
            let skipped = usize::try_from(self.skip).map_or(rest.len(), |skip| skip.min(rest.len()));
            self.skip -= skipped as u64;
            rest = &rest[skipped..];
            match if rest.is_empty() { 0 } else { self.step(rest)? } {
                0 => break,
                used => rest = &rest[used..],
            }
        }
        self.unread = rest.to_vec();
        (rest.len() <= limits::HEAD_SIZE).then_some(())
    }

    /// Reads one head, line or frame. Gives how many bytes that took, or 0 if more must come first.
    fn step(&mut self, bytes: &[u8]) -> Option<usize> {
        match &mut self.next {
            Next::Head if bytes.starts_with(HTTP2_PREFACE) => {
                let mut decoder = Box::new(Decoder::new());
                decoder.set_max_allowed_table_size(limits::HEAD_SIZE);
                self.next = Next::Frame { decoder, block: Vec::new() };
                Some(HTTP2_PREFACE.len())
            }
            Next::Head if HTTP2_PREFACE.starts_with(bytes) => Some(0),
            Next::Head => self.head(bytes),
            Next::ChunkSize => {
                let httparse::Status::Complete((used, size)) = httparse::parse_chunk_size(bytes).ok()? else {
                    return Some(0);
                };
                match size {
                    0 => self.next = Next::Trailer,
                    size => self.skip = size.saturating_add(2),
                }
                Some(used)
            }
            Next::Trailer => {
                let Some(end) = bytes.iter().position(|byte| *byte == b'\n') else { return Some(0) };
                if end <= 1 {
                    self.next = Next::Head;
                }
                Some(end + 1)
            }
            Next::Frame { decoder, block } => {
                let Some(&[high, middle, low, kind, flags, ..]) = bytes.first_chunk::<FRAME_HEAD>() else {
                    return Some(0);
                };
                let length = u32::from_be_bytes([0, high, middle, low]) as usize;
                if !matches!(kind, HEADERS | CONTINUATION) {
                    self.skip = length as u64;
                    return Some(FRAME_HEAD);
                }
                let Some(payload) = bytes.get(FRAME_HEAD..FRAME_HEAD + length) else { return Some(0) };
                block.extend(if kind == HEADERS { fragment_of(payload, flags)? } else { payload });
                if flags & END_HEADERS != 0 {
                    read_header_block(decoder, &std::mem::take(block), &*self.observer)?;
                }
                (block.len() <= limits::HEAD_SIZE).then_some(FRAME_HEAD + length)
            }
        }
    }

    fn head(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut fields = [httparse::EMPTY_HEADER; limits::HEAD_FIELDS];
        let mut request = httparse::Request::new(&mut fields);
        let httparse::Status::Complete(used) = request.parse(bytes).ok()? else { return Some(0) };
        self.observer.request(request.method?, request.path?.split('?').next()?, false);
        let field = |name: &str| request.headers.iter().find(|field| field.name.eq_ignore_ascii_case(name));
        if field("transfer-encoding").is_some() {
            self.next = Next::ChunkSize;
        } else if let Some(length) = field("content-length") {
            self.skip = str::from_utf8(length.value).ok()?.trim().parse().ok()?;
        }
        Some(used)
    }
}

fn read_header_block(decoder: &mut Decoder<'_>, block: &[u8], observer: &dyn Observer) -> Option<()> {
    let (mut method, mut path, mut is_grpc) = (String::new(), String::new(), false);
    let decoded = decoder.decode_with_cb(block, |name, value| match &*name {
        b":method" => method = String::from_utf8_lossy(&value).into_owned(),
        b":path" => path = String::from_utf8_lossy(&value).into_owned(),
        b"content-type" => is_grpc = value.starts_with(b"application/grpc"),
        _ => {}
    });
    decoded.ok()?;
    // A block without a method holds trailers.
    if !method.is_empty() {
        observer.request(&method, path.split('?').next()?, is_grpc);
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;
    use crate::protocol::http::frame::{PADDED, PRIORITY};

    #[derive(Debug, Default)]
    struct Seen(Mutex<Vec<String>>);

    impl Observer for Seen {
        fn request(&self, method: &str, path: &str, is_grpc: bool) {
            self.0.lock().unwrap().push(format!("{method} {path} {is_grpc}"));
        }

        fn cannot_encrypt(&self, _: &dyn std::fmt::Display) {}
    }

    /// Checks the requests that are found, for each size of the pieces in which the stream arrives.
    fn assert_finds(stream: &[u8], expected: &[&str]) {
        for size in 1..=stream.len() {
            let seen = Arc::new(Seen::default());
            stream.chunks(size).for_each(&mut watch(seen.clone()));
            assert_eq!(*seen.0.lock().unwrap(), expected, "in pieces of {size}");
        }
    }

    #[test]
    fn a_body_that_looks_like_a_request_is_not_one() {
        let stream = "POST /a?token=1 HTTP/1.1\r\nContent-Length: 19\r\n\r\nGET /x HTTP/1.1\r\n\r\n\
                      PUT /b HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n\
                      13\r\nGET /y HTTP/1.1\r\n\r\n\r\n0\r\nSum: 1\r\n\r\n\
                      GET /c HTTP/1.1\r\n\r\n\x01\x02GET /after-an-upgrade HTTP/1.1\r\n\r\n";
        assert_finds(stream.as_bytes(), &["POST /a false", "PUT /b false", "GET /c false"]);
    }

    #[test]
    fn http2_requests_are_found_across_frames_and_through_the_header_table() {
        let frame = |kind: u8, flags: u8, payload: &[u8]| {
            [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, 1], payload].concat()
        };
        let mut encoder = loona_hpack::Encoder::new();
        let fields: [(&[u8], &[u8]); 3] =
            [(b":method", b"POST"), (b":path", b"/shop.Pay/Charge"), (b"content-type", b"application/grpc")];
        let [first, second] = [(); 2].map(|()| encoder.encode(fields));
        let trailers = encoder.encode([(b"sum".as_slice(), b"1".as_slice())]);
        let stream = [
            HTTP2_PREFACE.to_vec(),
            frame(4, 0, &[]),
            frame(HEADERS, PADDED | PRIORITY, &[&[2, 0, 0, 0, 0, 9], &first[..4], &[0, 0]].concat()),
            frame(CONTINUATION, END_HEADERS, &first[4..]),
            frame(0, 0, b"a message"),
            frame(HEADERS, END_HEADERS, &trailers),
            frame(HEADERS, END_HEADERS, &second),
        ];
        assert_finds(&stream.concat(), &["POST /shop.Pay/Charge true"; 2]);
    }
}
