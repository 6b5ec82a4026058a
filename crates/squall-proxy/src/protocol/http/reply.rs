//! The responses that the proxy gives by itself, for a rule or for a failure.

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use crate::error::RuleError;
use crate::limits;
use crate::rule::Reply;

const GRPC_MEDIA_TYPE: &str = "application/grpc";

/// An answer that the proxy gives by itself.
#[derive(Clone, Debug)]
pub(super) struct OwnResponse {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
    /// The answer stands for one that the upstream failed to give.
    pub(super) is_upstream_failure: bool,
}

impl OwnResponse {
    fn text(status: StatusCode, body: String) -> Self {
        let plain = HeaderValue::from_static("text/plain; charset=utf-8");
        Self {
            status,
            headers: HeaderMap::from_iter([(CONTENT_TYPE, plain)]),
            body: body.into(),
            is_upstream_failure: false,
        }
    }

    /// An answer that explains why the proxy could not forward a request.
    pub(super) fn failure(status: StatusCode, reason: &str) -> Self {
        tracing::debug!(%status, reason, "the proxy answers a request itself");
        let is_upstream_failure = status == StatusCode::BAD_GATEWAY;
        Self { is_upstream_failure, ..Self::text(status, format!("squall: {reason}\n")) }
    }

    /// The answer of a rule, which was checked when the rule was armed.
    pub(super) fn of(reply: Reply) -> Self {
        Self::checked(reply)
            .unwrap_or_else(|error| Self::failure(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()))
    }

    pub(super) fn checked(reply: Reply) -> Result<Self, RuleError> {
        match reply {
            Reply::Http { code, body, headers } => Self::http(code, body, &headers),
            Reply::Grpc { code, message } => grpc_status(code, &message),
        }
    }

    fn http(code: u16, body: String, headers: &[(String, String)]) -> Result<Self, RuleError> {
        let status = StatusCode::from_u16(code).ok().filter(|_| (200..=599).contains(&code));
        let mut reply = Self::text(status.ok_or(RuleError::Status(code))?, body);
        if headers.len() > limits::HEAD_FIELDS {
            return Err(RuleError::TooManyHeaders(limits::HEAD_FIELDS));
        }
        let mut given = HeaderMap::new();
        for header in headers {
            let (name, value) = parse_header(header)?;
            if name == CONTENT_LENGTH || name == TRANSFER_ENCODING {
                return Err(RuleError::FramingHeader(header.0.clone()));
            }
            given.append(name, value);
        }
        // This replaces the default `Content-Type` if one is given.
        reply.headers.extend(given);
        Ok(reply)
    }
}

pub(super) fn parse_header((name, value): &(String, String)) -> Result<(HeaderName, HeaderValue), RuleError> {
    Ok((
        name.parse().map_err(|_| RuleError::HeaderName(name.clone()))?,
        value.parse().map_err(|_| RuleError::HeaderValue(name.clone()))?,
    ))
}

/// Whether a request is a gRPC call. gRPC-Web has another media type, and counts as ordinary HTTP.
pub(super) fn is_grpc(request: &HeaderMap) -> bool {
    let rest =
        request.get(CONTENT_TYPE).and_then(|value| value.as_bytes().strip_prefix(GRPC_MEDIA_TYPE.as_bytes()));
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

/// The response to a gRPC call that fails before its first message, which has its status in the head.
fn grpc_status(code: u8, message: &str) -> Result<OwnResponse, RuleError> {
    let escape = |byte: u8| match byte {
        b'!'..=b'~' if byte != b'%' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    let message = message.bytes().map(escape).collect::<String>().parse();
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(GRPC_MEDIA_TYPE));
    headers.insert("grpc-status", u16::from(code).into());
    headers.insert("grpc-message", message.map_err(|_| RuleError::HeaderValue("grpc-message".into()))?);
    Ok(OwnResponse { status: StatusCode::OK, headers, body: Bytes::new(), is_upstream_failure: false })
}
