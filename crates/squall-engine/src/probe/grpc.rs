//! The `grpc` probe: one call of `grpc.health.v1.Health/Check`.
//!
//! Each of its two messages has a single field, so they are encoded and decoded here without a protobuf compiler.

use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderValue};
use http_body_util::{BodyExt, Limited};
use reqwest::{Body, Client};
use squall_core::Error;
use squall_core::grpc::Code;
use squall_core::scenario::GrpcCheck;
use url::Url;

use super::{INSPECTED_BYTES, SampleError, sampling_client};
use crate::context::RunContext;

const METHOD: &str = "/grpc.health.v1.Health/Check";
const SERVING: u64 = 1;

pub(super) struct GrpcProbe {
    client: Client,
    url: Url,
    headers: HeaderMap,
    request: Vec<u8>,
}

impl GrpcProbe {
    pub(super) fn new(check: &GrpcCheck, context: &RunContext) -> Result<Self, Error> {
        let ca_file = check.ca_file.as_ref().map(|file| context.folder.join(file.expose()));
        let client = sampling_client(squall_http::http2_client(ca_file.as_deref())?)?;
        let mut url = check.url.expose().clone();
        url.set_path(&[url.path().trim_end_matches('/'), METHOD].concat());
        let mut headers = check.headers.0.clone();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        headers.insert(TE, HeaderValue::from_static("trailers"));
        Ok(Self { client, url, headers, request: encode_request(check.service.expose()) })
    }

    /// Makes one health check. An error never quotes the server's message, which may hold a secret.
    pub(super) async fn attempt(&self) -> Result<(), SampleError> {
        let unhealthy = |why: &str| Err(SampleError::Unhealthy(why.to_owned()));
        let request =
            self.client.post(self.url.clone()).headers(self.headers.clone()).body(self.request.clone());
        let response = request.send().await?;
        let (head, body) = http::Response::<Body>::from(response).into_parts();
        if head.status != 200 {
            return unhealthy(&format!("HTTP status {}", head.status.as_u16()));
        }
        let body = Limited::new(body, INSPECTED_BYTES)
            .collect()
            .await
            .map_err(|error| SampleError::from_error(&*error))?;
        let code = body.trailers().unwrap_or(&head.headers).get("grpc-status");
        match code.and_then(|code| code.to_str().ok()?.parse().ok()) {
            Some(Code::OK) => {}
            Some(code) => return unhealthy(&format!("gRPC status {code}")),
            None => return unhealthy("the answer has no gRPC status"),
        }
        match decode_status(&body.to_bytes()) {
            Some(SERVING) => Ok(()),
            Some(2) => unhealthy("the service is NOT_SERVING"),
            Some(_) => unhealthy("the service's health is UNKNOWN"),
            None => unhealthy("the answer is not that of a health check"),
        }
    }
}

/// Encodes `HealthCheckRequest { string service = 1; }`, preceded by gRPC's compression flag and length.
fn encode_request(service: &str) -> Vec<u8> {
    let mut message = vec![0x0a];
    let mut length = service.len();
    while length >= 0x80 {
        message.push(length as u8 | 0x80);
        length >>= 7;
    }
    message.push(length as u8);
    message.extend_from_slice(service.as_bytes());
    [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat()
}

/// Decodes `HealthCheckResponse { ServingStatus status = 1; }`. Fields that a later version adds are skipped.
fn decode_status(body: &[u8]) -> Option<u64> {
    let (&[0, length @ ..], mut rest) = body.split_first_chunk::<5>()? else { return None };
    if rest.len() != u32::from_be_bytes(length) as usize {
        return None;
    }
    let mut status = 0;
    while !rest.is_empty() {
        let tag = varint(&mut rest)?;
        let skipped = match (tag >> 3, tag & 7) {
            (1, 0) => {
                status = varint(&mut rest)?;
                0
            }
            (_, 0) => varint(&mut rest).and(Some(0))?,
            (_, 1) => 8,
            (_, 2) => usize::try_from(varint(&mut rest)?).ok()?,
            (_, 5) => 4,
            _ => return None,
        };
        rest = rest.get(skipped..)?;
    }
    Some(status)
}

fn varint(rest: &mut &[u8]) -> Option<u64> {
    let last = rest.iter().take(10).position(|byte| byte & 0x80 == 0)?;
    let bytes = rest.split_off(..=last)?;
    Some(bytes.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_gets_a_length_of_two_bytes() {
        assert_eq!(encode_request("db"), b"\0\0\0\0\x04\x0a\x02db");
        assert_eq!(encode_request(&"x".repeat(200))[..8], *b"\0\0\0\0\xcb\x0a\xc8\x01");
    }

    #[test]
    fn only_a_whole_message_gives_a_status() {
        for (body, status) in [
            (&b"\0\0\0\0\x02\x08\x01"[..], Some(SERVING)),
            (b"\0\0\0\0\0", Some(0)),
            (b"\0\0\0\0\x06\x12\x02\x08\x01\x08\x02", Some(2)),
            (b"\0\0\0\0\x03\x08\x01", None),
            (b"\0\0\0\0\x02\x12\x7f", None),
            (b"\0\0\0\0\x02\x08\x81", None),
            (b"\x01\0\0\0\x02\x08\x01", None),
            (b"", None),
        ] {
            assert_eq!(decode_status(body), status, "{body:?}");
        }
    }
}
