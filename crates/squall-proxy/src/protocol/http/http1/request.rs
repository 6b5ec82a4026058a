//! The head of a client's request, and the few changes that it needs on its way through.

use std::borrow::Cow;
use std::mem::MaybeUninit;
use std::ops::Range;

use http::request::Parts;
use http::{Method, Uri, Version};
use percent_encoding::{CONTROLS, percent_encode};

use super::buffered::BodyState;
use super::buffered::{BufferedStream, Parsed, ReadError};
use super::fields::{
    CONTENT_LENGTH, Edit, FieldRanges, Fields, HOST, UPGRADE, is, leniently, place, version_of, version_text,
    write_line,
};
use crate::address::Destination;
use crate::limits;
use crate::protocol::http::request::path_for_rules;

pub(super) struct Request {
    pub(super) method: Method,
    pub(super) version: Version,
    target: Range<usize>,
    fields: Fields,
    pub(super) body: BodyState,
}

impl Request {
    /// Reads a head, and leaves the stream at the start of its body.
    pub(super) async fn read(client: &BufferedStream) -> Result<Self, ReadError> {
        let (text, (method, target, version, ranges)) = client.lines(|text| leniently(text, parse)).await?;
        let fields = Fields::new(text, ranges);
        // Whatever could let the upstream see another end of the body than we do is refused.
        let body = match fields.is_chunked() {
            None => BodyState::sized(fields.length()?.unwrap_or(0)),
            Some(true) if version == Version::HTTP_11 && !fields.has(CONTENT_LENGTH) => BodyState::CHUNKED,
            Some(_) => return Err(ReadError::Malformed),
        };
        client.body.set(body);
        Ok(Self { method, version, target, fields, body })
    }

    pub(super) fn announces_close(&self) -> bool {
        self.fields.announces_close(self.version)
    }

    pub(super) fn expects_continue(&self) -> bool {
        self.body != BodyState::Done && self.fields.has("expect")
    }

    /// Whether the request asks to leave HTTP in a way that we pass on. After `h2c`, rules would see no requests.
    pub(super) fn offers_tunnel(&self) -> bool {
        self.method == Method::CONNECT
            || (self.version == Version::HTTP_11
                && self.fields.has(UPGRADE)
                && !self.fields.has_token(UPGRADE, "h2c"))
    }

    fn raw_target(&self) -> &[u8] {
        &self.fields.text()[self.target.clone()]
    }

    /// The target as text. If it is not UTF-8, its other bytes are percent-encoded.
    pub(super) fn target(&self) -> Cow<'_, str> {
        let target = self.raw_target();
        str::from_utf8(target).map_or_else(|_| percent_encode(target, CONTROLS).into(), Cow::Borrowed)
    }

    fn path(&self) -> Uri {
        path_for_rules(self.raw_target().split(|byte| *byte == b'?').next().unwrap_or_default())
    }

    /// The head as rules see it.
    pub(super) fn to_parts(&self) -> Parts {
        let (mut parts, ()) = http::Request::new(()).into_parts();
        (parts.method, parts.uri, parts.version) = (self.method.clone(), self.path(), self.version);
        parts.headers = self.fields.to_map();
        parts
    }

    /// The head as the upstream gets it.
    pub(super) fn pass_on(&self, upstream: &Destination, preserve_host: bool) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.fields.text().len() + limits::HEAD_SLACK);
        // Only the start of a target is changed, so whatever follows a byte that is not UTF-8 stays as it is.
        let start = self.raw_target().utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let moved = upstream.target_for(start);
        let (target, rest) =
            (moved.as_deref().unwrap_or(start).as_bytes(), &self.raw_target()[start.len()..]);
        for part in
            [self.method.as_str().as_bytes(), b" ", target, rest, b" ", version_text(self.version), b"\r\n"]
        {
            out.extend_from_slice(part);
        }
        let mut host = (!preserve_host).then_some(upstream.host_header.as_bytes());
        self.fields.pass_on(&mut out, self.offers_tunnel(), |name| {
            if preserve_host || !is(name, HOST) {
                Edit::Keep
            } else {
                host.take().map_or(Edit::Remove, Edit::Set)
            }
        });
        if let Some(host) = host {
            write_line(&mut out, b"Host", host);
        }
        out.extend_from_slice(b"\r\n");
        out
    }
}

fn parse(text: &[u8]) -> Parsed<(Method, Range<usize>, Version, FieldRanges)> {
    let mut lines = [const { MaybeUninit::uninit() }; limits::HEAD_FIELDS];
    let mut head = httparse::Request::new(&mut []);
    let httparse::Status::Complete(length) = head.parse_with_uninit_headers(text, &mut lines)? else {
        return Ok(None);
    };
    let method = head.method.unwrap_or_default().parse().map_err(|_| ReadError::Malformed)?;
    let target = place(text, head.path.unwrap_or_default().as_bytes());
    Ok(Some((length, (method, target, version_of(head.version), FieldRanges::new(text, head.headers)))))
}
