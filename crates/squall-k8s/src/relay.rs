//! Tells whose answer came back through the API server's proxy for Services.
//!
//! The API server answers for a Service that it cannot reach with the same statuses as for trouble of its own. So an
//! error counts against the Service only if it is known to be the Service's.

use http::response::Parts;
use serde::Deserialize;
use squall_core::cluster::Relayed;
use squall_core::{Error, failed};

/// The header that the API server adds to every answer, including those that it passes on.
const AUDIT_ID: &str = "audit-id";
/// The body with which the API server throttles its callers.
const THROTTLED: &[u8] = b"Too many requests, please try again later.";
/// How the API server words the failures of a pod, and how the load does.
const POD_FAILURES: [(&str, &str); 7] = [
    ("connection refused", "connection refused"),
    ("connection reset", "connection reset"),
    ("broken pipe", "connection reset"),
    ("EOF", "the connection ended without an answer"),
    ("server closed idle connection", "the connection ended without an answer"),
    ("no route to host", "no route to the pod"),
    ("malformed HTTP", "the answer is not valid HTTP/1.1"),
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
            _ if status == 429 && body.starts_with(THROTTLED) => Err(failed!("it throttled the requests")),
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
    let cause = message.strip_prefix("error trying to reach service").unwrap_or_default();
    match POD_FAILURES.iter().find(|(words, _)| cause.contains(words)) {
        Some((_, failure)) => Ok(Relayed::Failed(failure)),
        None if status == 404 => Err(failed!("it knows no such Service")),
        None => Err(failed!("it answered {}", head.status)),
    }
}
