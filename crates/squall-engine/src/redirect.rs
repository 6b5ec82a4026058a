//! Which redirects a probe or the load follows. A redirect to another path may lead to an error page that answers 200.

use http::header::{
    AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, HOST, LOCATION, PROXY_AUTHORIZATION,
};
use http::{HeaderValue, Method};
use reqwest::redirect::Policy;
use reqwest::{Client, Response};
use squall_core::address::WebUrl;
use squall_core::policy::{Grants, Need};
use squall_core::scenario::Filled;
use squall_core::web::Redirects;
use url::{Position, Url};

pub(crate) const MOST_REDIRECTS: usize = 10;
/// The most characters kept of a redirect's target. The server chooses it, and it is stored with each failed sample.
const LONGEST_TARGET: usize = 120;

/// Why a redirect is not followed. Each makes its request a failure.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unfollowed {
    #[error("more than {MOST_REDIRECTS} redirects")]
    TooMany,
    #[error("redirected to a URL that is not HTTP")]
    NotHttp,
    #[error(
        "redirected to {target}, which is another page; if that is right, add `followRedirects: true`{}",
        refusal.as_ref().map(|refusal| format!(". Besides, {refusal}")).unwrap_or_default()
    )]
    AnotherPage { target: String, refusal: Option<String> },
    #[error("redirected to {target}, but {refusal}")]
    NotAllowed { target: String, refusal: String },
}

#[derive(Clone)]
pub(crate) struct RedirectRule {
    pub(crate) redirects: Redirects,
    pub(crate) grants: Grants,
}

impl RedirectRule {
    /// Makes a client stop at the first redirect that is not to be followed.
    pub(crate) fn policy(&self) -> Policy {
        let rule = self.clone();
        Policy::custom(move |attempt| {
            let is_followed = rule.redirects != Redirects::Expected
                && attempt.previous().len() <= MOST_REDIRECTS
                && attempt.previous().last().is_some_and(|from| rule.check(from, attempt.url()).is_ok());
            if is_followed { attempt.follow() } else { attempt.stop() }
        })
    }

    /// Sends a request with a client that follows no redirects, and follows those that this rule allows. Gives the last
    /// response, and why it was not followed if it is a redirect. `on_status` hears the status of every response.
    pub(crate) async fn send(
        &self,
        client: &Client,
        mut request: Filled,
        on_status: impl Fn(u16),
    ) -> reqwest::Result<(Response, Option<Unfollowed>)> {
        let mut followed = 0;
        loop {
            let mut builder = client.request(request.method.clone(), request.url).headers(request.headers);
            if let Some(body) = &request.body {
                builder = builder.body(body.clone());
            }
            // Building turns a user and password in the URL into a header, which the next request must keep.
            let built = builder.build()?;
            (request.url, request.headers) = (built.url().clone(), built.headers().clone());
            let response = client.execute(built).await?;
            let status = response.status().as_u16();
            let location = response.headers().get(LOCATION).map(HeaderValue::as_bytes);
            on_status(status);
            match self.next(&request.url, status, location) {
                Ok(Some(_)) if followed == MOST_REDIRECTS => {
                    return Ok((response, Some(Unfollowed::TooMany)));
                }
                Ok(Some(next)) => request = redirected(request, status, next),
                stopped => return Ok((response, stopped.err())),
            }
            followed += 1;
        }
    }

    /// The URL to which a response redirects, or `None` if the response itself is the one to judge.
    pub(crate) fn next(
        &self,
        from: &Url,
        status: u16,
        location: Option<&[u8]>,
    ) -> Result<Option<Url>, Unfollowed> {
        let is_redirect = Redirects::is_redirect(status) && self.redirects != Redirects::Expected;
        let Some(location) = location.filter(|_| is_redirect) else { return Ok(None) };
        let to = from.join(&String::from_utf8_lossy(location)).map_err(|_| Unfollowed::NotHttp)?;
        self.check(from, &to).map(|()| Some(to))
    }

    fn check(&self, from: &Url, to: &Url) -> Result<(), Unfollowed> {
        let next = WebUrl::from_url(to.clone(), String::new()).ok_or(Unfollowed::NotHttp)?;
        let refusal =
            self.grants.check(&Need::for_address(next.address())).err().map(|refusal| refusal.message);
        // Credentials and a query may be secret.
        let target = format!("{}://{}", to.scheme(), &to[Position::BeforeHost..Position::AfterPath]);
        let target = target.chars().take(LONGEST_TARGET).collect();
        let is_same_path = from.path().trim_end_matches('/') == to.path().trim_end_matches('/');
        if !is_same_path && self.redirects != Redirects::Anywhere {
            return Err(Unfollowed::AnotherPage { target, refusal });
        }
        refusal.map_or(Ok(()), |refusal| Err(Unfollowed::NotAllowed { target, refusal }))
    }
}

/// Whether a redirect may be the answer to a write that was carried out. The others ask for the write to be sent elsewhere.
pub(crate) fn may_accept(status: u16) -> bool {
    matches!(status, 302 | 303)
}

/// The request that a browser would make next. Credentials and captured values in headers stay with their origin.
pub(crate) fn redirected(
    Filled { url, mut method, mut headers, mut body }: Filled,
    status: u16,
    next: Url,
) -> Filled {
    if next.origin() != url.origin() {
        let is_private = |name, value: &HeaderValue| {
            value.is_sensitive() || [AUTHORIZATION, COOKIE, HOST, PROXY_AUTHORIZATION].contains(name)
        };
        let kept = headers.iter().filter(|(name, value)| !is_private(*name, value));
        headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
    }
    if (status == 303 && method != Method::HEAD) || (status < 303 && method == Method::POST) {
        (method, body) = (Method::GET, None);
        [CONTENT_TYPE, CONTENT_LENGTH].iter().for_each(|name| _ = headers.remove(name));
    }
    Filled { url: next, method, headers, body }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(redirects: Redirects, location: &str) -> Result<Option<Url>, Unfollowed> {
        let from = Url::parse("http://127.0.0.1:8080/cart?user=1").unwrap();
        RedirectRule { redirects, grants: Grants::default() }.next(&from, 302, Some(location.as_bytes()))
    }

    #[test]
    fn a_trailing_slash_a_query_or_another_scheme_is_the_same_path() {
        for location in ["/cart/", "cart?user=2", "https://127.0.0.1:8443/cart"] {
            assert!(matches!(next(Redirects::ToTheSamePath, location), Ok(Some(_))), "{location}");
        }
    }

    #[test]
    fn another_path_is_named_without_its_secrets_unless_it_is_followed_or_expected() {
        let location = "http://me:secret@127.0.0.1:8080/login?token=secret";
        let message = next(Redirects::ToTheSamePath, location).unwrap_err().to_string();
        assert!(message.contains("http://127.0.0.1:8080/login,") && !message.contains("secret"), "{message}");
        assert_eq!(next(Redirects::Anywhere, location).unwrap().unwrap().path(), "/login");
        assert_eq!(next(Redirects::Expected, location).unwrap(), None);
    }
}
