//! Sends the request of one step. Redirects are followed here and not by the client, because a login often sets its
//! cookie on one.

use http::header::LOCATION;
use http::{HeaderMap, HeaderValue, StatusCode};
use reqwest::Client;
use squall_core::scenario::Filled;
use url::Url;

use super::session::Session;
use crate::probe::{SampleError, inspected_body};
use crate::redirect::{MOST_REDIRECTS, RedirectRule, Unfollowed, redirected};

/// The last response to a step.
pub(super) struct Answer {
    pub(super) url: Url,
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) body: Vec<u8>,
}

pub(super) async fn exchange(
    client: &Client,
    mut request: Filled,
    redirects: &RedirectRule,
    session: &mut Session,
    seen: &mut Option<u16>,
) -> Result<Answer, SampleError> {
    for _ in 0..=MOST_REDIRECTS {
        let mut headers = request.headers.clone();
        session.add_cookies(&request.url, &mut headers);
        let mut builder = client.request(request.method.clone(), request.url.clone()).headers(headers);
        if let Some(body) = &request.body {
            builder = builder.body(body.clone());
        }
        let mut response = builder.send().await?;
        let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
        *seen = Some(status.as_u16());
        session.keep_cookies(&request.url, &headers);
        let location = headers.get(LOCATION).map(HeaderValue::as_bytes);
        match redirects.next(&request.url, status.as_u16(), location).map_err(without_its_target)? {
            Some(next) => request = redirected(request, status.as_u16(), next),
            None => {
                return Ok(Answer {
                    url: request.url,
                    status,
                    headers,
                    body: inspected_body(response).await?,
                });
            }
        }
    }
    Err(without_its_target(Unfollowed::TooMany))
}

/// Says why a redirect is not followed. Its target is left out, since that may hold a captured value or a session's id.
fn without_its_target(why: Unfollowed) -> SampleError {
    SampleError::Unhealthy(match why {
        Unfollowed::AnotherPage { .. } => {
            "redirected to another page; if that is right, add `followRedirects: true`, or expect a 3xx status".to_owned()
        }
        Unfollowed::NotAllowed { .. } => "redirected to a host that needs `--allow-target`".to_owned(),
        Unfollowed::TooMany | Unfollowed::NotHttp => why.to_string(),
    })
}
