//! Decides who may ask, and tells browsers what an answer may do.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::problem::Problem;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

#[derive(Clone, Default)]
pub struct Access {
    pub token: Option<String>,
    /// The one other origin whose pages may read the API.
    pub cors_origin: Option<HeaderValue>,
}

struct Guard {
    access: Access,
    is_on_loopback: bool,
}

pub(super) fn around(routes: Router, access: Access, is_on_loopback: bool) -> Router {
    routes.layer(middleware::from_fn_with_state(Arc::new(Guard { access, is_on_loopback }), check))
}

async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let cors = guard.access.cors_origin.clone().filter(|_| request.uri().path().starts_with("/v1/"));
    let is_preflight = cors.is_some() && request.method() == Method::OPTIONS;
    let mut response = match guard.objection(&request, is_preflight) {
        Some(problem) => problem.into_response(),
        None if is_preflight => StatusCode::NO_CONTENT.into_response(),
        None => next.run(request).await,
    };
    let asks_for_token = response.status() == StatusCode::UNAUTHORIZED;
    let headers = response.headers_mut();
    let mut set = |name, value| _ = headers.insert(name, HeaderValue::from_static(value));
    set(header::CONTENT_SECURITY_POLICY, POLICY);
    set(header::X_CONTENT_TYPE_OPTIONS, "nosniff");
    set(header::CACHE_CONTROL, "no-store");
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
    fn objection(&self, request: &Request, is_preflight: bool) -> Option<Problem> {
        let text = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        let only_reads = request.method().is_safe();
        // Another name that resolves to loopback is how a web page would get in.
        if self.is_on_loopback && !text(header::HOST).is_some_and(names_loopback) {
            return Some(Problem::new(
                StatusCode::FORBIDDEN,
                "`Host` must be localhost or a loopback address",
            ));
        }
        if !only_reads && request.headers().contains_key(header::ORIGIN) {
            return Some(Problem::new(StatusCode::FORBIDDEN, "a web page may only read"));
        }
        let token =
            self.access.token.as_ref().filter(|_| !is_preflight && request.uri().path() != "/v1/health")?;
        let given = text(header::AUTHORIZATION).and_then(|value| credential(value, only_reads));
        let is_right = given.is_some_and(|given| is_same(given.as_bytes(), token.as_bytes()));
        let help =
            "send SQUALL_STREAM_TOKEN's value as a bearer token, or give it to a browser as the password";
        (!is_right).then(|| Problem::new(StatusCode::UNAUTHORIZED, help))
    }
}

fn names_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}

/// A browser repeats a password by itself, whichever page asks, so a password is good for reading only.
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

/// Takes as long wherever the two differ.
fn is_same(one: &[u8], other: &[u8]) -> bool {
    let difference =
        one.iter().zip(other).fold(0, |sum, (one, other)| std::hint::black_box(sum | (one ^ other)));
    one.len() == other.len() && difference == 0
}
