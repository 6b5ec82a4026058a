//! The little of gRPC that rules need: telling a call, and failing one.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};

use super::Reply;
use crate::RuleError;

const MEDIA_TYPE: &str = "application/grpc";

/// gRPC-Web has another media type, and is ordinary HTTP to us.
pub(crate) fn is_grpc(request: &HeaderMap) -> bool {
    let rest =
        request.get(CONTENT_TYPE).and_then(|value| value.as_bytes().strip_prefix(MEDIA_TYPE.as_bytes()));
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

/// A call that fails before its first message has its status in the head, and nothing after that.
pub(super) fn status(code: u8, message: &str) -> Result<Reply, RuleError> {
    let escape = |byte: u8| match byte {
        b'!'..=b'~' if byte != b'%' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    let message = message.bytes().map(escape).collect::<String>().parse();
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
    headers.insert("grpc-status", u16::from(code).into());
    headers.insert("grpc-message", message.map_err(|_| RuleError::HeaderValue("grpc-message".into()))?);
    Ok(Reply { status: StatusCode::OK, headers, body: Bytes::new() })
}
