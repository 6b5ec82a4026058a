//! Requests' bodies and answers, as Toxiproxy reads and writes them.

use serde_json::{Map, Value, json};

/// The answer to one request.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// The media type, or `None` if there is no body.
    pub content_type: Option<&'static str>,
    pub body: String,
}

impl Reply {
    pub(super) const EMPTY: Self = Self { status: 204, content_type: None, body: String::new() };

    pub(super) fn json(status: u16, body: &Value) -> Self {
        Self { status, content_type: Some("application/json"), body: body.to_string() }
    }

    pub(super) fn text(status: u16, text: &str) -> Self {
        Self { status, content_type: Some("text/plain; charset=utf-8"), body: format!("{text}\n") }
    }

    /// An error in the form that clients parse.
    pub fn error(status: u16, message: impl Into<String>) -> Self {
        Self::text(status, &Error::new(status, message).to_json().to_string())
    }
}

#[derive(Debug)]
pub(super) struct Error {
    pub(super) status: u16,
    /// What went wrong, without the words that say that it was in the body.
    pub(super) reason: String,
    pub(super) is_in_body: bool,
}

impl Error {
    pub(super) fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, reason: message.into(), is_in_body: false }
    }

    pub(super) fn bad_body(detail: impl std::fmt::Display) -> Self {
        Self { is_in_body: true, ..Self::new(400, detail.to_string()) }
    }

    /// The error as the API words it.
    pub(super) fn message(&self) -> String {
        format!("{}{}", if self.is_in_body { "bad request body: " } else { "" }, self.reason)
    }

    pub(super) fn to_json(&self) -> Value {
        json!({ "error": self.message(), "status": self.status })
    }
}

pub(super) fn parse(body: &[u8]) -> Result<Value, Error> {
    serde_json::from_slice(body).map_err(Error::bad_body)
}

/// Reads the list that `/populate` and the config file hold.
pub(super) fn parse_proxies(body: &[u8]) -> Result<Vec<Value>, Error> {
    match parse(body)? {
        Value::Array(listed) => Ok(listed),
        Value::Null => Ok(Vec::new()),
        _ => Err(Error::bad_body("expected an array of proxies")),
    }
}

/// A JSON object, read as Go reads one: keys match in any case, and `null` is the same as absent.
#[derive(Default)]
pub(super) struct Fields(Map<String, Value>);

impl Fields {
    pub(super) fn parse(body: &[u8]) -> Result<Self, Error> {
        Self::of(parse(body)?, "the body")
    }

    pub(super) fn of(value: Value, what: &str) -> Result<Self, Error> {
        match value {
            Value::Object(fields) => Ok(Self(fields)),
            Value::Null => Ok(Self::default()),
            _ => Err(Error::bad_body(format_args!("{what} must be an object"))),
        }
    }

    /// Reads the value of `key`, if it has one. `expected` completes "KEY must be…", for when `read` gives nothing.
    pub(super) fn get<'a, T>(
        &'a self,
        key: &str,
        expected: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let found = self.0.iter().rfind(|(name, value)| name.eq_ignore_ascii_case(key) && !value.is_null());
        let wrong = || Error::bad_body(format_args!("{key} must be {expected}"));
        found.map(|(_, value)| read(value).ok_or_else(wrong)).transpose()
    }

    pub(super) fn text(&self, key: &str) -> Result<Option<&str>, Error> {
        self.get(key, "a string", Value::as_str)
    }

    pub(super) fn object(&self, key: &str) -> Result<Self, Error> {
        Ok(Self(self.get(key, "an object", Value::as_object)?.cloned().unwrap_or_default()))
    }
}
