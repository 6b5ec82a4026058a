//! Sends the request of one step. Redirects are followed here and not by the client, because a login often sets its
//! cookie on one.

use http::header::LOCATION;
use http::{HeaderMap, HeaderValue, StatusCode};
use reqwest::Client;
use squall_core::scenario::Filled;
use url::Url;

use super::session::Session;
use crate::probe::{SampleError, inspected_body};
use crate::redirect::{MOST_REDIRECTS, RedirectRule, Unfollowed, may_accept, redirected};
use crate::writes::Ticket;

/// The last response to a step.
pub(super) struct Answer {
    pub(super) url: Url,
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) body: Vec<u8>,
    /// Whether an earlier response to the step was a redirect with which the server may have accepted it.
    pub(super) may_be_accepted: bool,
}

/// `write` is the ticket of the sample, if this request sends or acknowledges its write.
pub(super) async fn exchange(
    client: &Client,
    mut request: Filled,
    redirects: &RedirectRule,
    session: &mut Session,
    write: Option<&Ticket<'_>>,
    seen: &mut Option<u16>,
) -> Result<Answer, SampleError> {
    let mut may_be_accepted = false;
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
        write.into_iter().for_each(|ticket| ticket.note_status(status.as_u16()));
        match redirects.next(&request.url, status.as_u16(), location).map_err(without_its_target)? {
            Some(next) => {
                may_be_accepted |= may_accept(status.as_u16());
                request = redirected(request, status.as_u16(), next);
            }
            None => {
                return Ok(Answer {
                    url: request.url,
                    status,
                    headers,
                    body: inspected_body(response).await?,
                    may_be_accepted,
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
