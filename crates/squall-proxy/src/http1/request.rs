//! The head of a client's request, and the few changes that it needs on its way through.

use std::mem::MaybeUninit;
use std::ops::Range;

use http::request::Parts;
use http::{Method, Uri, Version};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::body::Stage;
use super::fields::{CONTENT_LENGTH, Edit, Fields, HOST, Places, UPGRADE, is, place, write_line};
use super::response::{version_of, version_text};
use super::wire::{Parsed, Unreadable, Wire};
use crate::address::Upstream;
use crate::limits;

const NOT_IN_A_URI: &AsciiSet = &CONTROLS.add(b'"').add(b'<').add(b'>').add(b'`').add(b'{').add(b'}');

pub(super) struct Request {
    pub(super) method: Method,
    pub(super) version: Version,
    target: Range<usize>,
    fields: Fields,
    pub(super) body: Stage,
}

impl Request {
    /// Reads a head, and leaves the wire at the start of its body.
    pub(super) async fn read(client: &Wire) -> Result<Self, Unreadable> {
        let (text, (method, target, version, places)) = client.lines(parse).await?;
        let fields = Fields::new(text, places);
        // Whatever could let the upstream see another end of the body than we do is refused.
        let body = match fields.is_chunked() {
            None => Stage::sized(fields.length()?.unwrap_or(0)),
            Some(true) if version == Version::HTTP_11 && !fields.has(CONTENT_LENGTH) => Stage::CHUNKED,
            Some(_) => return Err(Unreadable::Malformed),
        };
        client.body.set(body);
        Ok(Self { method, version, target, fields, body })
    }

    pub(super) fn announces_close(&self) -> bool {
        self.fields.announces_close(self.version)
    }

    pub(super) fn expects_continue(&self) -> bool {
        self.body != Stage::Done && self.fields.has("expect")
    }

    /// Whether it asks to leave HTTP in a way that we pass on. After `h2c`, rules would see no requests.
    pub(super) fn offers_tunnel(&self) -> bool {
        self.method == Method::CONNECT
            || (self.version == Version::HTTP_11
                && self.fields.has(UPGRADE)
                && !self.fields.has_token(UPGRADE, "h2c"))
    }

    fn target(&self) -> &str {
        str::from_utf8(&self.fields.text()[self.target.clone()]).unwrap_or_default()
    }

    /// Servers accept characters that a `Uri` does not. Rules see those escaped.
    fn path(&self) -> Uri {
        let path = self.target().split('?').next().unwrap_or_default();
        let escaped = || utf8_percent_encode(path, NOT_IN_A_URI).to_string().parse();
        path.parse().or_else(|_| escaped()).unwrap_or_default()
    }

    /// As rules see it.
    pub(super) fn to_parts(&self) -> Parts {
        let (mut parts, ()) = http::Request::new(()).into_parts();
        (parts.method, parts.uri, parts.version) = (self.method.clone(), self.path(), self.version);
        parts.headers = self.fields.to_map();
        parts
    }

    /// The head as the upstream gets it.
    pub(super) fn pass_on(&self, upstream: &Upstream, preserve_host: bool) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.fields.text().len() + limits::HEAD_SLACK);
        let moved = upstream.target_for(self.target());
        let target = moved.as_deref().unwrap_or(self.target()).as_bytes();
        for part in [self.method.as_str().as_bytes(), b" ", target, b" ", version_text(self.version), b"\r\n"]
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

fn parse(text: &[u8]) -> Parsed<(Method, Range<usize>, Version, Places)> {
    let mut lines = [const { MaybeUninit::uninit() }; limits::HEAD_FIELDS];
    let mut head = httparse::Request::new(&mut []);
    let httparse::Status::Complete(length) = head.parse_with_uninit_headers(text, &mut lines)? else {
        return Ok(None);
    };
    let method = head.method.unwrap_or_default().parse().map_err(|_| Unreadable::Malformed)?;
    let target = place(text, head.path.unwrap_or_default().as_bytes());
    Ok(Some((length, (method, target, version_of(head.version), Places::new(text, head.headers)))))
}
