//! One of the load's requests, serialised once and sent many times.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::path::PathBuf;

use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, COOKIE, HOST, USER_AGENT};
use http::{HeaderValue, Method};
use squall_core::Error;
use squall_core::scenario::{LoadRequest, Traffic};
use squall_http::tls;
use squall_proxy::{CallError, HttpOrigin, ResponseSummary, Shortage};
use url::{Position, Url};

use super::lines::Lines;
use crate::context::RunContext;
use crate::probe::{SampleError, sampling_client};
use crate::redirect::{RedirectRule, Unfollowed};

/// The outcome of sending one request.
pub(super) enum Made {
    /// The request ended. `failure` says why it failed, if it did.
    Ended { status: Option<u16>, failure: Option<Cow<'static, str>> },
    /// The request met an idle connection that was being closed, which says nothing about the service.
    Void,
    /// Squall could not send the request because it hit a resource limit of its own.
    Hindered(Shortage),
}

impl Made {
    fn failed(status: Option<u16>, why: impl ToString) -> Self {
        Self::Ended { status, failure: Some(why.to_string().into()) }
    }
}

pub(super) struct Call {
    request: LoadRequest,
    method: Method,
    bytes: Vec<u8>,
    redirects: RedirectRule,
    ca_file: Option<PathBuf>,
    /// The client that follows redirects. It is created on first use, since few loads need it and it is slow to set up.
    follower: OnceCell<Result<reqwest::Client, Error>>,
    /// The index of the call's origin (scheme, host and port) among the load's origins.
    pub(super) origin: usize,
}

/// Prepares the load's calls, and one `HttpOrigin` for each distinct origin.
pub(super) fn prepare(
    traffic: &Traffic,
    context: &RunContext,
) -> Result<(Vec<Call>, Vec<HttpOrigin>), Error> {
    let ca_file = traffic.ca_file.as_ref().map(|file| context.folder.join(file.expose()));
    let mut names = Vec::new();
    let mut origins = Vec::new();
    let mut calls = Vec::new();
    let client = squall_http::client_without_tls()?.build().map_err(Error::failed)?;
    for request in &traffic.requests {
        let url = request.url.expose();
        let name = url.origin().ascii_serialization();
        let origin = names.iter().position(|known| *known == name).unwrap_or(names.len());
        if origin == names.len() {
            let verifier = (url.scheme() == "https").then(|| tls::client(ca_file.as_deref())).transpose()?;
            origins.push(HttpOrigin::new(&name, verifier).map_err(Error::failed)?);
            names.push(name);
        }
        let method = request.method.clone().unwrap_or_default().0;
        // As for a probe, this turns a user and password in the URL into a header.
        let built = client
            .request(method.clone(), url.clone())
            .headers(request.headers.clone().unwrap_or_default().0);
        let built = built.build().map_err(|error| Error::failed(error.without_url()))?;
        calls.push(Call {
            bytes: write_out(built, request.body.as_ref().map(|body| body.expose()))?,
            redirects: RedirectRule { redirects: request.redirects(), grants: context.grants.clone() },
            ca_file: ca_file.clone(),
            follower: OnceCell::new(),
            request: request.clone(),
            method,
            origin,
        });
    }
    Ok((calls, origins))
}

fn write_out(mut request: reqwest::Request, body: Option<&str>) -> Result<Vec<u8>, Error> {
    let url = request.url();
    let host =
        HeaderValue::from_str(&url[Position::BeforeHost..Position::AfterPort]).map_err(Error::failed)?;
    let target = &url[Position::BeforePath..Position::AfterQuery];
    let mut bytes = format!("{} {target} HTTP/1.1\r\n", request.method()).into_bytes();
    let expects_body = [Method::POST, Method::PUT, Method::PATCH].contains(request.method());
    let headers = request.headers_mut();
    headers.entry(HOST).or_insert(host);
    headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(squall_http::USER_AGENT));
    headers.entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
    for (name, value) in &*headers {
        bytes.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    let body = body.unwrap_or_default();
    if expects_body || !body.is_empty() {
        bytes.extend(format!("content-length: {}\r\n", body.len()).bytes());
    }
    bytes.extend([b"\r\n", body.as_bytes()].concat());
    Ok(bytes)
}

impl Call {
    pub(super) fn weight(&self) -> u32 {
        self.request.weight.unwrap_or(1)
    }

    pub(super) async fn make(&self, lines: &Lines) -> Made {
        let ResponseSummary { status, location } = match lines.call(&self.bytes, &self.method).await {
            Some(Ok(answered)) => answered,
            Some(Err(CallError::Shortage(shortage))) => return Made::Hindered(shortage),
            Some(Err(error)) => return Made::failed(None, error),
            None => return Made::Void,
        };
        match self.redirects.next(
            self.request.url.expose(),
            status,
            location.as_ref().map(HeaderValue::as_bytes),
        ) {
            Ok(None) => self.judge(status),
            Err(unfollowed) => Made::failed(Some(status), unfollowed),
            Ok(Some(next)) => match Box::pin(self.follow(status, next)).await {
                Ok((status, None)) => self.judge(status),
                Ok((status, Some(unfollowed))) => Made::failed(Some(status), unfollowed),
                Err(SampleError::Shortage(shortage)) => Made::Hindered(shortage),
                Err(failure) => Made::failed(None, failure),
            },
        }
    }

    fn judge(&self, status: u16) -> Made {
        let failure = (!self.request.accepts(status)).then(|| format!("status {status}").into());
        Made::Ended { status: Some(status), failure }
    }

    /// Follows a redirect as a browser does. Gives the last status, and why it was not followed if it is a redirect.
    async fn follow(&self, status: u16, next: Url) -> Result<(u16, Option<Unfollowed>), SampleError> {
        let client = self.follower.get_or_init(|| {
            sampling_client(squall_http::client(self.ca_file.as_deref())?.redirect(self.redirects.policy()))
        });
        let client = client.as_ref().map_err(|why| SampleError::CannotRun(why.to_string()))?;
        let mut headers = self.request.headers.clone().unwrap_or_default().0;
        if next.origin() != self.request.url.expose().origin() {
            [AUTHORIZATION, COOKIE, HOST].iter().for_each(|name| _ = headers.remove(name));
        }
        let becomes_get =
            (status == 303 && self.method != Method::HEAD) || (status < 303 && self.method == Method::POST);
        let request = if becomes_get {
            headers.remove(CONTENT_TYPE);
            client.get(next)
        } else {
            let body = self.request.body.as_ref().map(|body| body.expose().to_owned());
            client.request(self.method.clone(), next).body(body.unwrap_or_default())
        };
        let mut response = request.headers(headers).send().await?;
        while response.chunk().await?.is_some() {}
        Ok((response.status().as_u16(), self.redirects.check_last(&response).err()))
    }
}
