//! An HTTP request that would do its work twice if it were repeated, for as long as writes are watched.

use std::cell::{Cell, RefCell};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use http::request::Parts;
use http::{Method, StatusCode};
use hyper::body::Frame;
use regex::bytes::Regex;

use super::reply::is_grpc;
use super::request::name_of;
use crate::call::{PendingChange, Withheld, Write, WriteWatch};
use crate::protocol::Shared;
use crate::rule::{CallAction, CallName};

/// Every gRPC call is a POST, so those that only read are told by their names.
const READING_VERBS: [&str; 9] =
    ["Get", "BatchGet", "List", "Check", "Watch", "Search", "Query", "Find", "Read"];

pub(super) struct RequestWrite {
    watch: Arc<WriteWatch>,
    name: CallName,
    content: RefCell<DefaultHasher>,
    key: Option<u64>,
    has_key_in_body: Cell<bool>,
}

impl RequestWrite {
    /// `head` is called only if writes are watched, and the method is that of a write.
    pub(super) fn of<H: std::borrow::Borrow<Parts>>(
        shared: &Shared,
        method: &Method,
        head: impl FnOnce() -> (H, String),
    ) -> Option<Self> {
        let watch = matches!(*method, Method::POST | Method::PATCH).then(|| shared.writes.load_full())??;
        let (head, target) = head();
        let head = head.borrow();
        let call = head.uri.path().rsplit('/').next().unwrap_or_default();
        if is_grpc(&head.headers) && READING_VERBS.iter().any(|verb| call.starts_with(verb)) {
            return None;
        }
        let key = head.headers.iter().find(|(name, value)| is_key_header(name.as_str()) && !value.is_empty());
        let key = key.map(|(_, key)| watch.hash((head.uri.path(), key)));
        let mut content = watch.hasher();
        (method, target).hash(&mut content);
        Some(Self { watch, name: name_of(head), content: content.into(), key, has_key_in_body: false.into() })
    }

    pub(super) fn read(&self, frame: &Frame<Bytes>) {
        if let Some(data) = frame.data_ref() {
            self.content.borrow_mut().write(data);
            self.has_key_in_body.set(self.has_key_in_body.get() || holds_a_key(data));
        }
    }

    /// Notes the upstream's answer, which is withheld if it is delayed or if one of `changes` drops it.
    pub(super) fn answered(
        &self,
        status: StatusCode,
        is_delayed: bool,
        changes: &[PendingChange],
    ) -> Option<Withheld> {
        let content = self.content.borrow().finish();
        let key = self.key.or(self.has_key_in_body.get().then_some(content));
        let is_lost = changes.iter().any(|change| matches!(change.action, CallAction::LoseResponse));
        let write = Write { watch: self.watch.clone(), name: self.name.clone(), content, key };
        (status.as_u16() < 400).then(|| write.carried_out(is_delayed || is_lost))?.filter(|_| !is_lost)
    }
}

fn is_key_header(name: &str) -> bool {
    name.contains("idempoten") || ["repeatability-request-id", "paypal-request-id"].contains(&name)
}

/// Whether a body has a field such as `idempotency_key`, with a value that is neither empty nor null.
fn holds_a_key(body: &[u8]) -> bool {
    static KEY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i-u)idempoten[\w-]*(?:"\s*:\s*(?:"[^"]|\d)|[=>][\w%])"#)
            .expect("the pattern is constant")
    });
    KEY.is_match(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_in_a_body_needs_a_value() {
        let keys = [
            r#"{"idempotencyKey": "a"}"#,
            "a=1&idempotency_key=7",
            r#"{"idempotency_key": null}"#,
            r#"{"idempotency_key":""}"#,
        ];
        assert_eq!(keys.map(|body| holds_a_key(body.as_bytes())), [true, true, false, false]);
    }
}
