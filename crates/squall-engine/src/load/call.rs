//! One of the load's requests, serialised once and sent many times. All ids have one length, so each is written over
//! the one with which the request was serialised.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use http::header::{ACCEPT, HOST, USER_AGENT};
use http::{HeaderValue, Method};
use squall_core::Error;
use squall_core::policy::Grants;
use squall_core::scenario::{Filled, HttpCheck, Variables};
use squall_core::writes::SampleId;
use squall_http::tls;
use squall_proxy::{CallError, HttpOrigin, ResponseSummary, Shortage};
use url::{Position, Url};

use super::lines::Lines;
use crate::probe::{SampleError, sampling_client};
use crate::redirect::{RedirectRule, Unfollowed, redirected};
use crate::writes::{Book, Ticket};

/// The outcome of sending one request.
pub(super) enum Made {
    /// The request ended. `failure` says why it failed, if it did.
    Ended { status: Option<u16>, failure: Option<Cow<'static, str>> },
    /// The request met an idle connection that was being closed, which says nothing about the service.
    Void,
    /// Squall could not send the request because it hit a resource limit of its own.
    Hindered(Shortage),
    /// The request failed on its way to the service. The reason completes the sentence "Squall itself…".
    Trouble(String),
}

impl Made {
    /// A shortage is Squall's own, and every other error is the request's failure.
    pub(super) fn of_error(status: Option<u16>, error: SampleError) -> Self {
        match error {
            SampleError::Shortage(shortage) => Self::Hindered(shortage),
            failure => Self::failed(status, failure),
        }
    }

    /// A request that was answered with `status`.
    pub(super) fn judged(check: &HttpCheck, status: u16) -> Self {
        let failure = (!check.accepts(status)).then(|| format!("status {status}").into());
        Self::Ended { status: Some(status), failure }
    }

    pub(super) fn failed(status: Option<u16>, why: impl ToString) -> Self {
        Self::Ended { status, failure: Some(why.to_string().into()) }
    }
}

pub(super) struct Call {
    check: HttpCheck,
    bytes: Vec<u8>,
    /// Where `bytes` holds the sample's id.
    id_offsets: Vec<usize>,
    book: Arc<Book>,
    redirects: RedirectRule,
    ca_file: Option<PathBuf>,
    /// The client that follows redirects. It is created on first use, since few loads need it and it is slow to set up.
    follower: OnceCell<Result<reqwest::Client, Error>>,
    /// The index of the call's origin among the load's origins.
    origin: usize,
}

/// The distinct origins (scheme, host and port) of the load's calls.
#[derive(Default)]
pub(super) struct Origins(Vec<(String, HttpOrigin)>);

impl Origins {
    fn index_of(&mut self, url: &Url, ca_file: Option<&Path>) -> Result<usize, Error> {
        let name = url.origin().ascii_serialization();
        if let Some(known) = self.0.iter().position(|(known, _)| *known == name) {
            return Ok(known);
        }
        let verifier = (url.scheme() == "https").then(|| tls::client(ca_file)).transpose()?;
        let callee = HttpOrigin::new(&name, verifier).map_err(Error::failed)?;
        self.0.push((name, callee));
        Ok(self.0.len() - 1)
    }

    /// Makes the calls to the origin of `url` dial `address`, and trust the PEM text `certificates` as well.
    pub(super) fn pin(&mut self, url: &Url, address: SocketAddr, certificates: &str) -> Result<(), Error> {
        let name = url.origin().ascii_serialization();
        if self.0.iter().all(|(known, _)| *known != name) {
            let verifier =
                (url.scheme() == "https").then(|| tls::client_also_trusting(certificates)).transpose()?;
            let callee = HttpOrigin::new(&name, verifier).map_err(Error::failed)?;
            self.0.push((name, callee.at(address)));
        }
        Ok(())
    }

    pub(super) fn into_callees(self) -> Vec<HttpOrigin> {
        self.0.into_iter().map(|(_, callee)| callee).collect()
    }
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
    pub(super) fn new(
        check: &HttpCheck,
        book: Arc<Book>,
        origins: &mut Origins,
        folder: &Path,
        grants: &Grants,
    ) -> Result<Self, Error> {
        let ca_file = check.ca_file.as_ref().map(|file| folder.join(file.expose()));
        let id = book.series().id(0);
        let Filled { url, method, headers, body } = check.fill(id, &Variables::new())?;
        let origin = origins.index_of(&url, ca_file.as_deref())?;
        // As for a probe, this turns a user and password in the URL into a header.
        let client = squall_http::client_without_tls()?.build().map_err(Error::failed)?;
        let built = client.request(method, url).headers(headers).build();
        let bytes = write_out(built.map_err(|error| Error::failed(error.without_url()))?, body.as_deref())?;
        let id = id.as_str().as_bytes();
        Ok(Self {
            check: check.clone(),
            id_offsets: (0..bytes.len()).filter(|at| bytes[*at..].starts_with(id)).collect(),
            bytes,
            book,
            redirects: RedirectRule { redirects: check.redirects, grants: grants.clone() },
            ca_file,
            follower: OnceCell::new(),
            origin,
        })
    }

    /// `lines` holds the connection pool of each origin.
    pub(super) async fn make(&self, lines: &[Lines]) -> Made {
        let ticket = (!self.id_offsets.is_empty()).then(|| self.book.open());
        ticket.iter().for_each(Ticket::note_sent);
        let made = self.send(&lines[self.origin], ticket.as_ref()).await;
        if let (Some(ticket), Made::Ended { status: Some(status), failure: None }) = (ticket, &made) {
            ticket.note_passed(*status);
        }
        made
    }

    fn bytes_with(&self, id: SampleId) -> Vec<u8> {
        let (mut bytes, id) = (self.bytes.clone(), id.as_str().as_bytes());
        self.id_offsets.iter().for_each(|at| bytes[*at..*at + id.len()].copy_from_slice(id));
        bytes
    }

    async fn send(&self, lines: &Lines, ticket: Option<&Ticket<'_>>) -> Made {
        let own = ticket.map(|ticket| self.bytes_with(ticket.id()));
        let bytes = own.as_deref().unwrap_or(&self.bytes);
        let ResponseSummary { status, location } = match lines.call(bytes, &self.check.method.0).await {
            Some(Ok(answered)) => answered,
            Some(Err(CallError::Shortage(shortage))) => return Made::Hindered(shortage),
            Some(Err(error)) => return Made::failed(None, error),
            None => return Made::Void,
        };
        ticket.into_iter().for_each(|ticket| ticket.note_status(status));
        let Some(location) = location else { return Made::judged(&self.check, status) };
        match Box::pin(self.follow(ticket, status, location)).await {
            Ok((status, None)) => Made::judged(&self.check, status),
            Ok((status, Some(unfollowed))) => Made::failed(Some(status), unfollowed),
            Err(error) => Made::of_error(None, error),
        }
    }

    /// Follows a redirect as a browser does. Gives the last status, and why it was not followed if it is a redirect.
    async fn follow(
        &self,
        ticket: Option<&Ticket<'_>>,
        status: u16,
        location: HeaderValue,
    ) -> Result<(u16, Option<Unfollowed>), SampleError> {
        // A request that sends no id is the same whichever it is given.
        let sent = self.check.fill(ticket.map_or(self.book.series().id(0), Ticket::id), &Variables::new())?;
        let request = match self.redirects.next(&sent.url, status, Some(location.as_bytes())) {
            Ok(Some(next)) => redirected(sent, status, next),
            stopped => return Ok((status, stopped.err())),
        };
        let client =
            self.follower.get_or_init(|| sampling_client(squall_http::client(self.ca_file.as_deref())?));
        let client = client.as_ref().map_err(|why| SampleError::CannotRun(why.to_string()))?;
        let on_status = |status| ticket.into_iter().for_each(|ticket| ticket.note_status(status));
        let (mut response, unfollowed) = self.redirects.send(client, request, on_status).await?;
        while response.chunk().await?.is_some() {}
        Ok((response.status().as_u16(), unfollowed))
    }
}
