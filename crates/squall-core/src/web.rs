//! HTTP values in a scenario. They are validated when read, so that they cannot fail later or inject headers.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Deserializer};

use crate::diagnostic::Invalid;
use crate::secrets::Text;
use crate::words::quote;

/// An HTTP method, written in any letter case.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Method(pub http::Method);

crate::parsed_from_text!(Method, { "type": "string", "x-value": "method" });

impl FromStr for Method {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.trim().to_ascii_uppercase().parse().map(Self).map_err(|_| {
            Invalid::new(
                format!("{} is not an HTTP method", quote(text)),
                "write one word, such as `GET` or `POST`",
            )
        })
    }
}

/// Header names with their values.
#[derive(Clone, Default)]
pub struct Headers(pub http::HeaderMap);

impl Headers {
    /// The headers as pairs, with names in lower case. The values may be secrets, so never print them.
    pub fn expose(&self) -> Vec<(String, String)> {
        let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        self.0.iter().map(|(name, value)| (name.to_string(), text(value))).collect()
    }
}

crate::schema_of!(Headers, {
    "type": "object", "additionalProperties": { "type": ["string", "number", "boolean"] }, "x-value": "map"
});

impl<'de> Deserialize<'de> for Headers {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut headers = http::HeaderMap::new();
        for (name, value) in BTreeMap::<String, Text>::deserialize(from)? {
            let invalid = |problem: &str, help: &str| {
                serde::de::Error::custom(Invalid::new(format!("header {} {problem}", quote(&name)), help))
            };
            let parsed_name = http::HeaderName::from_str(&name)
                .map_err(|_| invalid("has a name that HTTP does not allow", "use letters, digits and `-`"))?;
            let parsed_value =
                http::HeaderValue::from_bytes(value.expose().trim().as_bytes()).map_err(|_| {
                    invalid("has a line break or control character in its value", "keep it on one line")
                })?;
            headers
                .try_append(parsed_name, parsed_value)
                .map_err(|_| invalid("is one too many", "send fewer"))?;
        }
        Ok(Self(headers))
    }
}

/// What a request does when it is answered with a redirect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Redirects {
    /// The request expects a 3xx status, so the redirect itself is the answer to judge.
    Expected,
    /// The request follows a redirect to the same path. Any other is a failure, because it may lead to an error page.
    ToTheSamePath,
    /// The request has `followRedirects: true`, and follows any redirect that policy allows.
    Anywhere,
}

impl Redirects {
    pub fn is_redirect(status: u16) -> bool {
        matches!(status, 301..=303 | 307 | 308)
    }

    pub(crate) fn new(follow_redirects: bool, expected: &[StatusPattern]) -> Self {
        if expected.iter().any(|pattern| (300..400).any(|status| pattern.accepts(status))) {
            Self::Expected
        } else if follow_redirects {
            Self::Anywhere
        } else {
            Self::ToTheSamePath
        }
    }
}

/// One status, such as `204`, or a class of them, such as `2xx`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatusPattern {
    Exactly(u16),
    Class(u16),
}

impl StatusPattern {
    pub fn accepts(self, status: u16) -> bool {
        match self {
            Self::Exactly(expected) => status == expected,
            Self::Class(class) => status / 100 == class,
        }
    }
}

crate::parsed_from_text!(StatusPattern, {
    "type": ["integer", "string"], "minimum": 100, "maximum": 599, "x-value": "status"
});

impl FromStr for StatusPattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let lower = text.trim().to_ascii_lowercase();
        let pattern = match lower.strip_suffix("xx") {
            Some(class) => class.parse().ok().filter(|class| (1..=5).contains(class)).map(Self::Class),
            None => lower.parse().ok().filter(|status| (100..=599).contains(status)).map(Self::Exactly),
        };
        pattern.ok_or_else(|| {
            let help = "write a status such as `204`, a class such as `2xx`, or a list of them";
            Invalid::new(format!("{} is not an HTTP status", quote(text)), help)
        })
    }
}

impl std::fmt::Display for StatusPattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exactly(status) => write!(f, "{status}"),
            Self::Class(class) => write!(f, "{class}xx"),
        }
    }
}
