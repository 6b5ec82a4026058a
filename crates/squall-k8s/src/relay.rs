//! Tells whose answer came back through the API server's proxy for Services.
//!
//! The API server answers for a Service that it cannot reach with the same statuses as for trouble of its own. So an
//! error counts against the Service only if it is known to be the Service's.

use std::net::SocketAddr;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::response::Parts;
use serde::Deserialize;
use squall_core::cluster::Relayed;
use squall_core::{Error, failed};

/// The header that the API server adds to every answer, including those that it passes on.
const AUDIT_ID: &str = "audit-id";
/// The body with which the API server throttles its callers.
const THROTTLED: &[u8] = b"Too many requests, please try again later.\n";
/// What Go's HTTP client puts before the cause of a broken exchange.
const WRAPPERS: [&str; 3] =
    ["net/http: HTTP/1.x transport connection broken: ", "readLoopPeekFailLocked: ", "http: "];
/// How the API server words the failure of a socket that leads to a pod, and how the load does.
const SOCKET_FAILURES: [(&str, &str); 7] = [
    ("connection refused", "connection refused"),
    ("connection reset by peer", "connection reset"),
    ("broken pipe", "connection reset"),
    ("no route to host", "no route to the pod"),
    ("network is unreachable", "no route to the pod"),
    ("i/o timeout", "the connection timed out"),
    ("connection timed out", "the connection timed out"),
];

/// An error of the API server's own making.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Refusal {
    kind: String,
    api_version: String,
    #[serde(default)]
    message: String,
}

/// `body` is the start of the answer's body. The error leaves out the API server's message, which may quote a query.
pub(crate) fn classify(head: &Parts, body: &[u8]) -> Result<Relayed, Error> {
    let status = head.status.as_u16();
    if status < 400 {
        return Ok(Relayed::Answered(status));
    }
    let refusal = serde_json::from_slice::<Refusal>(body).ok();
    let Some(Refusal { message, .. }) =
        refusal.filter(|body| body.kind == "Status" && body.api_version == "v1")
    else {
        return match head.headers.contains_key(AUDIT_ID) {
            _ if is_throttling(head, body) => Err(failed!("it throttled the requests")),
            true => Ok(Relayed::Answered(status)),
            false => Err(failed!("something in front of it answered {}", head.status)),
        };
    };
    if message.starts_with("no endpoints available for service") {
        return Ok(Relayed::Failed("the Service has no Ready pod"));
    }
    if message.starts_with("no service port") {
        return Err(failed!("it knows no such port of the Service"));
    }
    let cause = message.strip_prefix("error trying to reach service: ");
    match cause.and_then(pod_failure) {
        Some(failure) => Ok(Relayed::Failed(failure)),
        None if status == 404 => Err(failed!("it knows no such Service")),
        None => Err(failed!("it answered {}", head.status)),
    }
}

/// A Service's rate limiter may use the same sentence, so every part of the API server's answer must match.
fn is_throttling(head: &Parts, body: &[u8]) -> bool {
    head.status == 429
        && body == THROTTLED
        && head.headers.contains_key(RETRY_AFTER)
        && head.headers.get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"text/plain"))
}

/// Words the cause of a failed call, if that is a pod's. A tunnel between the API server and the nodes fails with the
/// same system errors, so the whole cause must have the form of a direct exchange with a pod.
fn pod_failure(cause: &str) -> Option<&'static str> {
    let cause = WRAPPERS.iter().fold(cause, |cause, wrapper| cause.strip_prefix(wrapper).unwrap_or(cause));
    if matches!(cause, "EOF" | "unexpected EOF" | "server closed idle connection") {
        return Some("the connection ended without an answer");
    }
    if cause.starts_with("malformed HTTP") {
        return Some("the answer is not valid HTTP/1.1");
    }
    let rest = ["dial tcp ", "read tcp ", "write tcp "].iter().find_map(|call| cause.strip_prefix(call))?;
    let (ends, error) = rest.split_once(": ")?;
    let peer: SocketAddr = ends.rsplit("->").next()?.parse().ok()?;
    let error = error.rsplit(": ").next()?;
    // A pod is dialled by its address, which is never one of the API server's own machine.
    let failure = SOCKET_FAILURES.iter().find(|(words, _)| *words == error && !peer.ip().is_loopback());
    failure.map(|(_, failure)| *failure)
}
