//! Sends one stream's request to the upstream, and sends it again where that is safe.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::time::Instant;

use h2::Reason;
use http::header::{CONTENT_LENGTH, COOKIE, HOST, TE, TRAILER, TRANSFER_ENCODING};
use http::request::Parts;
use http::uri::{PathAndQuery, Scheme};
use http::{HeaderValue, Request, Response, StatusCode, Uri, Version};
use hyper::body::{Body, Incoming};

use super::upload::Upload;
use super::upstream::UpstreamSender;
use super::{Session, escape};
use crate::error::ConnectError;
use crate::limits;
use crate::protocol::http::reply::{OwnResponse, is_grpc};
use crate::protocol::http::tls::refuses_certificate;

/// What the client gets in place of the upstream's response.
pub(super) enum Substitute {
    Response(Box<OwnResponse>),
    Reset(Reason),
    /// The upstream's HTTP/2 connection ended, and took every stream on it along.
    HangUp {
        is_reset: bool,
    },
}

/// What a client sees of a connection that broke, as far as one stream can show it.
pub(super) const BROKEN: Substitute = Substitute::Reset(Reason::INTERNAL_ERROR);

/// A request moves to another connection only if none of its body has been read, and either the upstream never
/// began it, or it is idempotent and crossed the clean close of an idle connection.
pub(super) async fn call_upstream(
    session: &Session,
    head: &Parts,
    upload: &mut Upload,
) -> Result<Response<Incoming>, Substitute> {
    let mut attempts = 0;
    let mut may_repeat = head.method.is_idempotent();
    loop {
        let connection = session.pool.get(is_grpc(&head.headers)).await;
        let connection = connection.map_err(|cause| unreachable(&cause))?;
        let body = upload.lend();
        let sent = Instant::now();
        let is_http2 = matches!(connection, UpstreamSender::Http2 { .. });
        let (result, is_reused) = match connection {
            UpstreamSender::Http2 { mut sender, is_reused } => {
                let request = as_http2(head.clone(), session.route.destination.tls_name.is_some());
                let result = sender.try_send_request(Request::from_parts(request, body)).await;
                if result.is_ok() {
                    session.pool.note_http2_answer();
                }
                // A gRPC client has its own rules for repeating a call.
                (result, is_reused && !is_grpc(&head.headers))
            }
            UpstreamSender::Http1 { mut sender, watch, is_reused } => {
                // Trailers may be the first to need an escape, long after the head has gone.
                if session.has_escapes.get() || head.headers.contains_key(TRAILER) {
                    watch.restore_next_request();
                }
                let result =
                    sender.try_send_request(Request::from_parts(as_http1(head.clone(), &body), body)).await;
                match result {
                    Ok(_) => session.pool.recycle(sender, watch),
                    Err(_) if is_reused => {}
                    Err(_) => session.pool.forget_version(),
                }
                (result, is_reused)
            }
        };
        let mut failed = match result {
            Ok(response) => return Ok(response),
            Err(failed) => failed,
        };
        attempts += 1;
        let is_unseen = failed.take_message().is_some() || is_turned_away(failed.error());
        let is_repeat = !is_unseen
            && is_reused
            && is_clean_close(failed.error())
            && sent.elapsed() < limits::IDLE_CLOSE_RACE
            && std::mem::take(&mut may_repeat);
        if !(is_unseen || is_repeat) || !upload.is_unread() || attempts == limits::STREAM_ATTEMPTS {
            return Err(explain(failed.error(), is_http2));
        }
        if is_repeat {
            // The others have been idle for longer still.
            session.pool.close_idle();
        }
    }
}

pub(super) fn path_of(request: &Parts) -> PathAndQuery {
    request.uri.path_and_query().cloned().unwrap_or_else(|| PathAndQuery::from_static("/"))
}

fn as_http2(mut request: Parts, is_https: bool) -> Parts {
    let uri = Uri::builder().scheme(if is_https { Scheme::HTTPS } else { Scheme::HTTP });
    let host = request.headers.get(HOST).filter(|host| !escape::has_escapes(host.as_bytes()));
    match host.and_then(|host| uri.authority(host.as_bytes()).path_and_query(path_of(&request)).build().ok())
    {
        Some(uri) => {
            request.uri = uri;
            request.headers.remove(HOST);
        }
        // A host that no URI can hold stays in its header. h2 allows that only for a request that came as HTTP/1.1.
        None => (request.uri, request.version) = (path_of(&request).into(), Version::HTTP_11),
    }
    request
}

fn as_http1(mut request: Parts, body: &Upload) -> Parts {
    (request.uri, request.version) = (path_of(&request).into(), Version::HTTP_11);
    request.headers.remove(TE);
    // hyper would take a GET of unknown length to have no body.
    if !body.is_end_stream() && !request.headers.contains_key(CONTENT_LENGTH) {
        request.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    // HTTP/2 may split cookies over several fields, and HTTP/1.1 must not.
    let crumbs: Vec<_> = request.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if crumbs.len() > 1
        && let Ok(cookies) = HeaderValue::from_bytes(&crumbs.join(&b"; "[..]))
    {
        request.headers.insert(COOKIE, cookies);
    }
    request
}

fn from_upstream(error: &hyper::Error) -> Option<&h2::Error> {
    error.source()?.downcast_ref::<h2::Error>().filter(|cause| cause.is_remote())
}

/// Only streams beyond the last that a GOAWAY accepts end this way, so the upstream never began them.
fn is_turned_away(error: &hyper::Error) -> bool {
    from_upstream(error).is_some_and(|cause| cause.is_go_away() && cause.reason() == Some(Reason::NO_ERROR))
}

/// Whether the upstream closed the connection in order, and said nothing about the request.
/// A reset may be a fault or a crash, which a repeat would hide.
fn is_clean_close(error: &hyper::Error) -> bool {
    let is_abrupt = |cause: &(dyn Error + 'static)| match cause.downcast_ref::<io::Error>() {
        // h2 reports the end of its input as a broken pipe.
        Some(cause) => !matches!(cause.kind(), ErrorKind::BrokenPipe | ErrorKind::UnexpectedEof),
        None => cause.is::<h2::Error>(),
    };
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    !error.is_parse() && !error.is_user() && !causes.any(is_abrupt)
}

fn explain(error: &hyper::Error, is_http2: bool) -> Substitute {
    let causes = || std::iter::successors(error.source(), |&cause| cause.source());
    let is_garbled =
        error.is_parse() || causes().filter_map(|cause| cause.downcast_ref()).any(h2::Error::is_library);
    let io_error = causes().find_map(|cause| cause.downcast_ref::<io::Error>());
    match from_upstream(error) {
        // The client still has the body, and may safely repeat the request.
        _ if is_turned_away(error) => Substitute::Reset(Reason::REFUSED_STREAM),
        Some(cause) if cause.is_reset() => cause.reason().map_or(BROKEN, Substitute::Reset),
        _ if is_garbled => bad_gateway("the upstream's response is not valid HTTP"),
        _ if io_error.is_some_and(refuses_certificate) => unreachable(&ConnectError::ClientCertificate),
        // As on HTTP/1.1, a 502 would be an error of our making.
        _ if is_http2 && !error.is_user() => Substitute::HangUp {
            is_reset: io_error.is_some_and(|cause| cause.kind() == ErrorKind::ConnectionReset),
        },
        // The client's other streams have upstream connections of their own.
        _ => BROKEN,
    }
}

fn unreachable(cause: &ConnectError) -> Substitute {
    bad_gateway(&format!("cannot reach the upstream: {cause}"))
}

pub(super) fn bad_gateway(reason: &str) -> Substitute {
    failure(StatusCode::BAD_GATEWAY, reason)
}

pub(super) fn failure(status: StatusCode, reason: &str) -> Substitute {
    Substitute::Response(Box::new(OwnResponse::failure(status, reason)))
}
