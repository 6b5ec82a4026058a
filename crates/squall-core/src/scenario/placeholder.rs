//! Fills `${sample:id}` and `${var:NAME}` into a request.
//!
//! A captured value comes from the system under test. It is escaped for the place in which it stands, and is never read
//! for placeholders again. Only a URL's path and query are filled, so no value can change where a request goes.

use std::borrow::Cow;
use std::collections::BTreeMap;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value as Json;
use url::Url;

use super::HttpCheck;
use crate::diagnostic::Invalid;
use crate::words::quote;
use crate::writes::SampleId;
use crate::{Error, failed};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The values that a flow has captured, by name. They are secrets.
pub type Variables = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Piece<'a> {
    Text(&'a str),
    SampleId,
    Variable(&'a str),
    /// The beginning of a placeholder that is misspelt or not closed.
    Malformed(&'a str),
}

impl Piece<'_> {
    pub(super) fn is_placeholder(&self) -> bool {
        !matches!(self, Self::Text(_))
    }

    pub(super) fn malformed() -> Invalid {
        let help = "write `${sample:id}`, or `${var:NAME}` with a name of letters, digits, `_` and `-`";
        Invalid::new("this placeholder is malformed", help)
    }
}

pub(super) fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

/// Splits text at its placeholders. Any other `${…}` is plain text.
pub(super) fn pieces(mut rest: &str) -> impl Iterator<Item = Piece<'_>> {
    let opens = |text: &str| text.starts_with("${var:") || text.starts_with("${sample:");
    std::iter::from_fn(move || {
        let start = rest.match_indices("${").map(|(at, _)| at).find(|at| opens(&rest[*at..]));
        let length = match start {
            _ if rest.is_empty() => return None,
            Some(0) => rest.find('}').map_or(rest.len(), |end| end + 1),
            start => start.unwrap_or(rest.len()),
        };
        let (piece, after) = rest.split_at(length);
        rest = after;
        let name = piece.strip_prefix("${var:").and_then(|name| name.strip_suffix('}'));
        Some(match name.filter(|name| is_variable_name(name)) {
            Some(name) => Piece::Variable(name),
            None if piece == "${sample:id}" => Piece::SampleId,
            None if start == Some(0) => Piece::Malformed(piece),
            None => Piece::Text(piece),
        })
    })
}

/// How a captured value is written in one part of a request.
#[derive(Clone, Copy, PartialEq)]
enum Escape {
    Path,
    Form,
    Json,
    Xml,
    Verbatim,
}

impl Escape {
    fn of_body(headers: &HeaderMap, body: &str) -> Self {
        let declared = headers.get(CONTENT_TYPE).map(|value| String::from_utf8_lossy(value.as_bytes()));
        match declared.map(|declared| declared.to_ascii_lowercase()) {
            Some(declared) if declared.contains("json") => Self::Json,
            Some(declared) if declared.contains("x-www-form-urlencoded") => Self::Form,
            Some(declared) if declared.contains("xml") => Self::Xml,
            _ if body.trim_start().starts_with(['{', '[']) => Self::Json,
            _ => Self::Verbatim,
        }
    }

    fn apply(self, value: &str, is_in_a_string: bool) -> Cow<'_, str> {
        match self {
            Self::Path | Self::Form => utf8_percent_encode(value, RESERVED).into(),
            Self::Json => {
                let quoted = Json::from(value).to_string();
                match serde_json::from_str(value) {
                    _ if is_in_a_string => quoted[1..quoted.len() - 1].to_owned().into(),
                    Ok(Json::Number(_) | Json::Bool(_)) => value.into(),
                    _ => quoted.into(),
                }
            }
            Self::Xml => {
                let entity = |c: char| {
                    if "<>&\"'".contains(c) { format!("&#{};", u32::from(c)) } else { c.to_string() }
                };
                value.chars().map(entity).collect::<String>().into()
            }
            Self::Verbatim => value.into(),
        }
    }
}

/// The forms in which a service may log a captured value or a cookie: as a request carries it, or decoded.
pub fn spellings(value: &str) -> impl Iterator<Item = Cow<'_, str>> {
    let escaped =
        [Escape::Verbatim, Escape::Form, Escape::Json, Escape::Xml].map(|escape| escape.apply(value, true));
    escaped.into_iter().chain([percent_decode_str(value).decode_utf8_lossy()])
}

/// A request with its placeholders filled in. It may hold secrets, so never print it.
pub struct Filled {
    pub url: Url,
    pub method: http::Method,
    /// A header that holds a captured value is marked as sensitive.
    pub headers: HeaderMap,
    pub body: Option<String>,
}

impl HttpCheck {
    /// The request of one sample. The error names a value that cannot be sent, and never quotes it.
    pub fn fill(&self, id: SampleId, variables: &Variables) -> Result<Filled, Error> {
        let fill = |text: &str, escape| fill(text, escape, id, variables);
        let mut url = self.url.expose().clone();
        let path = self.path();
        if pieces(&path).any(|piece| piece.is_placeholder()) {
            url.set_path(&fill(&path, Escape::Path)?);
        }
        url.set_query(
            self.url.expose().query().map(|query| fill(query, Escape::Form)).transpose()?.as_deref(),
        );
        let mut headers = self.headers.0.clone();
        for (name, value) in &mut headers {
            let written = String::from_utf8_lossy(value.as_bytes()).into_owned();
            *value = HeaderValue::from_bytes(fill(&written, Escape::Verbatim)?.as_bytes()).map_err(|_| {
                failed!("a captured value has a control character, and cannot be sent in the header `{name}`")
            })?;
            value.set_sensitive(pieces(&written).any(|piece| matches!(piece, Piece::Variable(_))));
        }
        let body =
            self.body.as_ref().map(|body| fill(body.expose(), Escape::of_body(&headers, body.expose())));
        Ok(Filled { url, method: self.method.0.clone(), body: body.transpose()?, headers })
    }

    /// Whether the URL, a header or the body holds `${sample:id}`.
    pub fn sends_the_id(&self) -> bool {
        let headers = self.headers.expose().into_iter().map(|(_, value)| value);
        let query = self.url.expose().query().map(str::to_owned);
        let body = self.body.as_ref().map(|body| body.expose().to_owned());
        let mut parts = headers.chain([self.path()]).chain(query).chain(body);
        parts.any(|part| pieces(&part).any(|piece| piece == Piece::SampleId))
    }

    /// The URL's path with its placeholders as they were written. Parsing the URL has escaped their braces.
    fn path(&self) -> String {
        let mut parts = self.url.expose().path().split("$%7B");
        let first = parts.next().unwrap_or_default().to_owned();
        parts.fold(first, |path, part| match part.starts_with("var:") || part.starts_with("sample:") {
            true => format!("{path}${{{}", part.replacen("%7D", "}", 1)),
            false => format!("{path}$%7B{part}"),
        })
    }
}

fn fill(text: &str, escape: Escape, id: SampleId, variables: &Variables) -> Result<String, Error> {
    let mut filled = String::with_capacity(text.len());
    let (mut is_in_a_string, mut is_escaped) = (false, false);
    for piece in pieces(text) {
        match piece {
            Piece::Text(text) | Piece::Malformed(text) => {
                for byte in text.bytes().filter(|_| escape == Escape::Json) {
                    is_in_a_string ^= byte == b'"' && !is_escaped;
                    is_escaped = byte == b'\\' && !is_escaped;
                }
                filled.push_str(text);
            }
            Piece::SampleId => filled.push_str(&escape.apply(id.as_str(), is_in_a_string)),
            Piece::Variable(name) => {
                let value = variables.get(name).ok_or_else(|| failed!("{} was not captured", quote(name)))?;
                // No escaping keeps a segment of dots from leading to another path.
                if escape == Escape::Path && matches!(value.as_str(), "." | "..") {
                    return Err(failed!("the value of {} would lead out of the URL's path", quote(name)));
                }
                filled.push_str(&escape.apply(value, is_in_a_string));
            }
        }
    }
    Ok(filled)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::WebUrl;
    use crate::web::{Headers, Redirects};
    use crate::writes::IdSeries;

    const ID: &str = "sq0000000000010000000002";

    fn filled(url: &str, header: (&'static str, &str), body: &str, value: &str) -> Result<Filled, Error> {
        let headers = [(http::HeaderName::from_static(header.0), header.1.parse().unwrap())];
        let check = HttpCheck {
            url: WebUrl::parse(&url.into()).unwrap(),
            method: Default::default(),
            headers: Headers(headers.into_iter().collect()),
            body: Some(body.into()),
            ca_file: None,
            statuses: Vec::new(),
            redirects: Redirects::ToTheSamePath,
            body_rules: Default::default(),
            json_rules: Vec::new(),
        };
        check.fill(IdSeries::new(1).id(2), &[("v".to_owned(), value.to_owned())].into())
    }

    fn body(content_type: &str, body: &str, value: &str) -> String {
        filled("http://a/", ("content-type", content_type), body, value).unwrap().body.unwrap()
    }

    #[test]
    fn a_value_stays_one_segment_or_one_parameter_of_the_same_host() {
        let url = "http://a:1/${var:v}/${sample:id}?q=${var:v}&r=${other}";
        let sent = filled(url, ("x", "y"), "", "/@b/../?&#").unwrap().url;
        let value = "%2F%40b%2F..%2F%3F%26%23";
        assert_eq!(sent.as_str(), format!("http://a:1/{value}/{ID}?q={value}&r=${{other}}"));
        assert!(filled(url, ("x", "y"), "", "..").is_err());
    }

    #[test]
    fn a_value_stays_one_value_in_each_kind_of_body() {
        let value = "a\", \"b\": \"\\\n${sample:id}";
        let json =
            body("text/plain", r#"{"q\"": "<${var:v}>", "bare": ${var:v}, "id": "${sample:id}"}"#, value);
        let expected = serde_json::json!({"q\"": format!("<{value}>"), "bare": value, "id": ID});
        assert_eq!(serde_json::from_str::<Json>(&json).unwrap(), expected);
        assert_eq!(body("application/json", "[${var:v}]", "17"), "[17]");
        assert_eq!(body("application/json", "[${var:v}]", "1,2"), r#"["1,2"]"#);
        assert_eq!(body("application/x-www-form-urlencoded", "a=${var:v}", "1&b=2 +"), "a=1%26b%3D2%20%2B");
        assert_eq!(body("text/xml", "<a>${var:v}</a>", "</a>"), "<a>&#60;/a&#62;</a>");
    }

    #[test]
    fn a_value_cannot_add_a_header_and_the_error_does_not_quote_it() {
        let error = filled("http://a/", ("x", "${var:v}"), "", "hunter2\r\nx: y").err().unwrap().to_string();
        assert!(error.contains("header `x`") && !error.contains("hunter2"), "{error}");
    }
}
