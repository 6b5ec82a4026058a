//! One stream: through the rules, to the upstream, and back.
//!
//! hyper drops the exchange when the client resets its stream, which resets the upstream's. An error in a
//! body resets the other leg's stream with the same code.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use h2::Reason;
use http::header::{CONTENT_LENGTH, COOKIE, EXPECT, HOST, TE, TRANSFER_ENCODING};
use http::request::Parts;
use http::uri::{PathAndQuery, Scheme};
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri, Version};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::rt::Executor;

use super::upload::Upload;
use super::upstream::Link;
use super::{Session, errand};
use crate::limits;
use crate::response::{AnyBody, Late, Treated, treat, whole};
use crate::rules::{Delays, Outcome, Reply, is_grpc};
use crate::shortage::Resource;

/// Why the upstream's response is not the one that the client gets.
pub(super) enum Instead {
    Reply(Box<Reply>),
    Reset(Reason),
}

/// What a client sees of a connection that broke, as far as one stream can show it.
pub(super) const BROKEN: Instead = Instead::Reset(Reason::INTERNAL_ERROR);

pub(super) async fn handle(
    session: Rc<Session>,
    request: Request<Incoming>,
) -> Result<Response<AnyBody>, h2::Error> {
    let (request, body) = request.into_parts();
    let is_head = request.method == Method::HEAD;
    let ends_unasked = upload_ends_unasked(&request);
    let mut upload = Upload::new(body);
    match exchange(&session, request, &mut upload).await {
        Ok(response) => Ok(response),
        Err(Instead::Reset(reason)) => Err(reason.into()),
        Err(Instead::Reply(reply)) => {
            // Some clients, such as curl 7.88, fail when an answer or a reset cuts their upload short.
            match (upload.is_end_stream(), ends_unasked) {
                (true, _) => {}
                (false, true) => upload.drain().await,
                (false, false) => session.tasks.execute(upload.drain()),
            }
            let is_bare = is_head || matches!(reply.status.as_u16(), 204 | 205 | 304);
            let mut response = Response::new(whole(if is_bare { Default::default() } else { reply.body }));
            (*response.status_mut(), *response.headers_mut()) = (reply.status, reply.headers);
            Ok(response)
        }
    }
}

/// A gRPC stream, or a client that expects a 100, may wait for us before it sends the rest.
fn upload_ends_unasked(request: &Parts) -> bool {
    let headers = &request.headers;
    !headers.contains_key(EXPECT) && (headers.contains_key(CONTENT_LENGTH) || !is_grpc(headers))
}

async fn exchange(
    session: &Rc<Session>,
    mut request: Parts,
    upload: &mut Upload,
) -> Result<Response<AnyBody>, Instead> {
    let shared = &session.shared;
    if request.method == Method::CONNECT {
        return Err(failure(StatusCode::NOT_IMPLEMENTED, "CONNECT needs HTTP/1.1"));
    }
    // Rules know the authority as `Host`, whatever the version.
    if let Some(host) = request.uri.authority().and_then(|authority| authority.as_str().parse().ok()) {
        request.headers.insert(HOST, host);
    }
    shared.requests.fetch_add(1, Ordering::Relaxed);
    session.was_used.set(true);
    if session.streams.running.get() >= limits::STREAMS {
        shared.room.record(Resource::Streams);
    }
    let held = session.held.clone();
    let (picks, delays) = match shared.rules.apply(&request, std::future::pending::<()>()).await {
        Outcome::Forward(picks, delays) => (picks, delays),
        Outcome::Respond(reply) => return Err(Instead::Reply(Box::new(reply))),
        Outcome::Reset | Outcome::ClientLeft => return Err(BROKEN),
    };
    drop(held);
    if !shared.preserve_host || !request.headers.contains_key(HOST) {
        request.headers.insert(HOST, shared.upstream.host_header.clone());
    }
    if let Some(target) = shared.upstream.target_for(path_of(&request).as_str()) {
        request.uri =
            target.parse().map_err(|_| failure(StatusCode::URI_TOO_LONG, "the path is too long"))?;
    }

    let method = request.method.clone();
    let response = match delays {
        None => call_upstream(session, &request, upload)
            .await?
            .map(|body| Box::pin(body.map_err(Into::into)) as AnyBody),
        Some(delays) => Box::pin(call_and_delay(session, request, upload, &delays)).await?,
    };
    let (mut response, body) = response.into_parts();
    if response.status.is_informational() {
        return Err(bad_gateway("the upstream switched protocols without being asked"));
    }
    let body = match treat(picks, &method, &mut response, body).await {
        Treated::Untouched(body) | Treated::Changed(body) => body,
        Treated::Lost => return Err(BROKEN),
    };
    Ok(Response::from_parts(response, body))
}

/// A 502 or a reset stands for the upstream's answer, so it comes as late as that would have.
async fn call_and_delay(
    session: &Rc<Session>,
    head: Parts,
    upload: &mut Upload,
    delays: &Delays,
) -> Result<Response<AnyBody>, Instead> {
    let result = errand::call(session, head, upload, delays).await;
    let _held = session.held.clone();
    match result.map(Response::into_parts) {
        Ok((head, body)) => {
            Ok(Response::from_parts(head, Box::pin(Late::hold(Box::pin(body), delays).await)))
        }
        Err(instead) => {
            delays.wait().await;
            Err(instead)
        }
    }
}

/// A request moves to another link only if none of its body has been read, and either the upstream never
/// began it, or it is idempotent and crossed the clean close of an idle link.
pub(super) async fn call_upstream(
    session: &Session,
    head: &Parts,
    upload: &mut Upload,
) -> Result<Response<Incoming>, Instead> {
    let mut attempts = 0;
    let mut may_repeat = head.method.is_idempotent();
    loop {
        let link = session.links.get(is_grpc(&head.headers)).await;
        let link = link.map_err(|cause| bad_gateway(&format!("cannot reach the upstream: {cause}")))?;
        let body = upload.lend();
        let sent = Instant::now();
        let (result, is_reused) = match link {
            Link::Http2 { mut sender, is_reused } => {
                let request = as_http2(head.clone(), session.shared.upstream.tls_name.is_some())
                    .ok_or_else(|| failure(StatusCode::BAD_REQUEST, "the host is not valid"))?;
                let result = sender.try_send_request(Request::from_parts(request, body)).await;
                if result.is_ok() {
                    session.links.note_http2_answer();
                }
                // gRPC clients report a 502 as `UNAVAILABLE`, which is what they make of a close too.
                (result, is_reused && !is_grpc(&head.headers))
            }
            Link::Http1 { mut sender, watch, is_reused } => {
                let result =
                    sender.try_send_request(Request::from_parts(as_http1(head.clone(), &body), body)).await;
                match result {
                    Ok(_) => session.links.recycle(sender, watch),
                    Err(_) if is_reused => {}
                    Err(_) => session.links.forget_version(),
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
            return Err(explain(failed.error(), is_reused));
        }
        if is_repeat {
            // The others have been idle for longer still.
            session.links.close_idle();
        }
    }
}

fn path_of(request: &Parts) -> PathAndQuery {
    request.uri.path_and_query().cloned().unwrap_or_else(|| PathAndQuery::from_static("/"))
}

fn as_http2(mut request: Parts, is_https: bool) -> Option<Parts> {
    let host = request.headers.remove(HOST)?;
    let uri = Uri::builder().scheme(if is_https { Scheme::HTTPS } else { Scheme::HTTP });
    request.uri = uri.authority(host.as_bytes()).path_and_query(path_of(&request)).build().ok()?;
    Some(request)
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

fn explain(error: &hyper::Error, maybe_idle_close: bool) -> Instead {
    match from_upstream(error) {
        // The client still has the body, and may safely repeat the request.
        _ if is_turned_away(error) => Instead::Reset(Reason::REFUSED_STREAM),
        Some(cause) if cause.is_reset() => cause.reason().map_or(BROKEN, Instead::Reset),
        _ if error.is_parse() => bad_gateway("the upstream's response is not valid HTTP"),
        // As on HTTP/1.1, a 502 would be an error of our making.
        _ if maybe_idle_close => BROKEN,
        _ => bad_gateway("the upstream closed the connection without an answer"),
    }
}

fn bad_gateway(reason: &str) -> Instead {
    failure(StatusCode::BAD_GATEWAY, reason)
}

fn failure(status: StatusCode, reason: &str) -> Instead {
    Instead::Reply(Box::new(Reply::text(status, format!("squall: {reason}\n"))))
}
