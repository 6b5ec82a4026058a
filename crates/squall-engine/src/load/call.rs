//! One of the load's requests, written out once and sent many times.

use std::borrow::Cow;
use std::cell::RefCell;
use std::path::Path;

use http::header::{ACCEPT, HOST, USER_AGENT};
use http::{HeaderValue, Method};
use squall_core::scenario::LoadRequest;
use squall_os::{http as web, tls};
use squall_proxy::{Callee, Line};
use url::Position;

/// The answer's status, or why there is none.
type Made = Result<u16, Cow<'static, str>>;

pub(super) struct Call {
    request: LoadRequest,
    method: Method,
    bytes: Vec<u8>,
    /// Its place among the callees.
    pub(super) callee: usize,
}

/// The calls, and one callee for each origin among them.
pub(super) fn prepare(
    requests: &[LoadRequest],
    ca_file: Option<&Path>,
) -> Result<(Vec<Call>, Vec<Callee>), String> {
    let (mut origins, mut callees, mut calls) = (Vec::new(), Vec::new(), Vec::new());
    let client = web::client_without_tls()?.build().map_err(|error| error.to_string())?;
    for request in requests {
        let url = request.url.expose();
        let origin = url.origin().ascii_serialization();
        let callee = origins.iter().position(|known| *known == origin).unwrap_or(origins.len());
        if callee == origins.len() {
            let verifier = (url.scheme() == "https").then(|| tls::client(ca_file)).transpose()?;
            callees.push(Callee::new(&origin, verifier)?);
            origins.push(origin);
        }
        let method = request.method.clone().unwrap_or_default().0;
        // As for a probe, this turns a user and password in the URL into a header.
        let built = client
            .request(method.clone(), url.clone())
            .headers(request.headers.clone().unwrap_or_default().0);
        let built = built.build().map_err(|error| error.without_url().to_string())?;
        let bytes = write_out(built, request.body.as_ref().map(|body| body.expose()))?;
        calls.push(Call { request: request.clone(), method, bytes, callee });
    }
    Ok((calls, callees))
}

fn write_out(mut request: reqwest::Request, body: Option<&str>) -> Result<Vec<u8>, String> {
    let url = request.url();
    let host = HeaderValue::from_str(&url[Position::BeforeHost..Position::AfterPort])
        .map_err(|error| error.to_string())?;
    let target = &url[Position::BeforePath..Position::AfterQuery];
    let mut bytes = format!("{} {target} HTTP/1.1\r\n", request.method()).into_bytes();
    let expects_body = [Method::POST, Method::PUT, Method::PATCH].contains(request.method());
    let headers = request.headers_mut();
    headers.entry(HOST).or_insert(host);
    headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(web::USER_AGENT));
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

    /// `idle` holds the callee's spare lines. The last one used is the first to be used again, so that few stay open.
    pub(super) async fn make(&self, callee: &Callee, idle: &RefCell<Vec<Line>>) -> Made {
        let spare = std::iter::from_fn(|| idle.borrow_mut().pop()).find(Line::is_open);
        let line = match spare {
            Some(line) => line,
            None => Box::pin(callee.connect()).await?,
        };
        let (status, line) = line.call(&self.bytes, &self.method).await?;
        idle.borrow_mut().extend(line);
        Ok(status)
    }

    pub(super) fn failure(&self, made: Made) -> Option<Cow<'static, str>> {
        match made {
            Ok(status) => (!self.request.accepts(status)).then(|| format!("status {status}").into()),
            Err(reason) => Some(reason),
        }
    }
}
