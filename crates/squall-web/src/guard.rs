//! Decides who may ask, and tells browsers what an answer may do.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use squall_core::Error;
use squall_core::words::quote;

use crate::error::ApiError;

const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

/// The paths that hold nothing of any run. The page that asks for the token needs the two files.
const PUBLIC: [&str; 3] = ["/v1/health", "/page.css", "/charts.js"];
/// The headers by which a reverse proxy says that a request came from elsewhere.
const FORWARDING: [&str; 2] = ["x-forwarded-for", "forwarded"];

/// Who may use a server. The default admits everyone, and is only accepted on loopback.
#[derive(Clone, Default)]
pub struct Access {
    pub(crate) token: Option<String>,
    /// The one other origin whose pages may read the API.
    cors_origin: Option<HeaderValue>,
}

impl Access {
    /// Checks the origin. A token that is blank counts as none.
    pub fn new(token: Option<&str>, cors_origin: Option<&str>) -> Result<Self, Error> {
        let cors_origin = cors_origin.map(|origin| {
            let is_origin = origin == "*" || origin.starts_with("http://") || origin.starts_with("https://");
            HeaderValue::from_str(origin.trim_end_matches('/')).ok().filter(|_| is_origin).ok_or_else(|| {
                Error::refused(format!("{} is not an origin", quote(origin)))
                    .with_help("write it as in `http://localhost:3000`")
            })
        });
        let token = token.map(str::trim).filter(|token| !token.is_empty()).map(str::to_owned);
        Ok(Self { token, cors_origin: cors_origin.transpose()? })
    }
}

struct Guard {
    access: Access,
    is_on_loopback: bool,
}

/// Wraps the routes in the access checks and the security headers.
pub(super) fn around(routes: Router, access: Access, is_on_loopback: bool) -> Router {
    routes.layer(middleware::from_fn_with_state(Arc::new(Guard { access, is_on_loopback }), check))
}

async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let is_api = request.uri().path().starts_with("/v1/");
    let wants_page = !is_api && request.method().is_safe();
    let cors = guard.access.cors_origin.clone().filter(|_| is_api);
    let is_preflight = cors.is_some() && request.method() == Method::OPTIONS;
    let mut response = match guard.refusal(&request, is_preflight) {
        Some(error) => {
            tracing::debug!(status = error.status.as_u16(), why = error.message, "refusing a request");
            error.into_response()
        }
        None if is_preflight => StatusCode::NO_CONTENT.into_response(),
        None => next.run(request).await,
    };
    if wants_page {
        response = crate::page::as_page(response);
    }
    let is_stream =
        response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "text/event-stream");
    let asks_for_token = response.status() == StatusCode::UNAUTHORIZED;
    let headers = response.headers_mut();
    let mut set = |name, value| _ = headers.insert(name, HeaderValue::from_static(value));
    set(header::CONTENT_SECURITY_POLICY, CONTENT_POLICY);
    set(header::X_CONTENT_TYPE_OPTIONS, "nosniff");
    set(header::CACHE_CONTROL, "no-store");
    if is_stream {
        // Without this, nginx holds events back until its buffer is full.
        set(HeaderName::from_static("x-accel-buffering"), "no");
    }
    if asks_for_token {
        set(header::WWW_AUTHENTICATE, "Basic realm=\"Squall: the token is the password\"");
    }
    if let Some(origin) = cors {
        set(header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, last-event-id");
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    }
    response
}

impl Guard {
    /// Why the request may not be answered, or `None` if it may.
    fn refusal(&self, request: &Request, is_preflight: bool) -> Option<ApiError> {
        let text = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        let only_reads = request.method().is_safe();
        // Another name that resolves to loopback is how a web page would get in.
        if self.is_on_loopback && !text(header::HOST).is_some_and(names_loopback) {
            return Some(ApiError::new(
                StatusCode::FORBIDDEN,
                "`Host` must be localhost or a loopback address",
            ));
        }
        if !only_reads && request.headers().contains_key(header::ORIGIN) {
            return Some(ApiError::new(StatusCode::FORBIDDEN, "a web page may only read"));
        }
        if is_preflight || PUBLIC.contains(&request.uri().path()) {
            return None;
        }
        let Some(token) = &self.access.token else {
            let is_forwarded = FORWARDING.iter().any(|name| request.headers().contains_key(*name));
            let help = "this request came through a proxy, and the server has no token: \
                        start it again with `SQUALL_STREAM_TOKEN` set";
            return is_forwarded.then(|| ApiError::new(StatusCode::FORBIDDEN, help));
        };
        let given = text(header::AUTHORIZATION).and_then(|value| credential(value, only_reads));
        let is_right = given.is_some_and(|given| constant_time_eq(given.as_bytes(), token.as_bytes()));
        let help =
            "send SQUALL_STREAM_TOKEN's value as a bearer token, or give it to a browser as the password";
        (!is_right).then(|| ApiError::new(StatusCode::UNAUTHORIZED, help))
    }
}

fn names_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}

/// Extracts the token from an `Authorization` header.
/// A browser sends a saved password whichever page asks, so basic authentication counts only for reading.
fn credential(authorization: &str, only_reads: bool) -> Option<String> {
    let (scheme, value) = authorization.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(value.trim().to_owned()),
        "basic" if only_reads => {
            let pair = String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?).ok()?;
            Some(pair.split_once(':')?.1.to_owned())
        }
        _ => None,
    }
}

/// Compares two secrets in a time that does not depend on where they differ.
fn constant_time_eq(one: &[u8], other: &[u8]) -> bool {
    let difference =
        one.iter().zip(other).fold(0, |sum, (one, other)| std::hint::black_box(sum | (one ^ other)));
    one.len() == other.len() && difference == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_needed_and_a_password_or_a_web_page_may_only_read() {
        let guard = Guard { access: Access::new(Some(" hush "), None).unwrap(), is_on_loopback: true };
        let password = format!("Basic {}", BASE64_STANDARD.encode("me:hush"));
        for (method, host, authorization, origin, refusal) in [
            ("POST", "localhost:7070", "Bearer hush", None, None),
            ("GET", "[::1]:7070", &password, Some("http://localhost:3000"), None),
            ("GET", "localhost", "Bearer hus", None, Some(401)),
            ("POST", "localhost", &password, None, Some(401)),
            ("POST", "localhost", "Bearer hush", Some("http://localhost:3000"), Some(403)),
            ("GET", "other.invalid", "Bearer hush", None, Some(403)),
        ] {
            let request = Request::builder()
                .method(method)
                .uri("/v1/runs")
                .header("host", host)
                .header("authorization", authorization);
            let request =
                origin.into_iter().fold(request, |request, origin| request.header("origin", origin));
            let found = guard.refusal(&request.body(Default::default()).unwrap(), false);
            assert_eq!(found.map(|error| error.status.as_u16()), refusal, "{method} {host} {authorization}");
        }
    }
}
