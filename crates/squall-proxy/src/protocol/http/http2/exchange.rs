//! One stream: through the rules, to the upstream, and back.
//!
//! hyper drops the exchange when the client resets its stream, which resets the upstream's. An error in a
//! body resets the other leg's stream with the same code.

use std::future::pending;
use std::rc::Rc;

use http::header::{CONTENT_LENGTH, EXPECT, HOST};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::rt::Executor;

use super::charged::{charged, charged_to_client};
use super::forward::{BROKEN, Substitute, bad_gateway, call_upstream, failure, path_of};
use super::upload::Upload;
use super::{Session, detached, escape};
use crate::call::{CallVerdict, Delays, PendingChange, Withheld};
use crate::limits;
use crate::protocol::http::reply::{OwnResponse, is_grpc};
use crate::protocol::http::request::path_for_rules;
use crate::protocol::http::response::{AnyBody, DelayedBody, Outgoing, apply_changes, whole};
use crate::protocol::http::route::Route;
use crate::protocol::http::write::RequestWrite;
use crate::shortage::Resource;

pub(super) async fn handle(
    session: Rc<Session>,
    request: Request<Incoming>,
) -> Result<Response<AnyBody>, h2::Error> {
    let (request, body) = request.into_parts();
    let is_head = request.method == Method::HEAD;
    let ends_unasked = upload_ends_unasked(&request);
    let head = || (&request, path_of(&request).to_string());
    let is_grpc = is_grpc(&request.headers);
    let quota = &session.route.shared.quota;
    // An upload cannot wait for room, since its bytes are on their way.
    if !body.is_end_stream() && !quota.streams.uploads.may_begin(quota) {
        return Err(h2::Reason::REFUSED_STREAM.into());
    }
    let mut upload =
        Upload::new(body, quota.clone(), RequestWrite::of(&session.route.shared, &request.method, head));
    let mut outcome = exchange(&session, request, &mut upload).await;
    if let Err(Substitute::HangUp { is_reset }) = outcome {
        session.hang_up(is_reset).await;
        if is_grpc {
            // gRPC clients report a 502 as `UNAVAILABLE`, which is what they make of a close too.
            outcome = Err(bad_gateway("the upstream closed the connection without an answer"));
        }
    }
    match outcome {
        Ok(response) => Ok(response),
        Err(Substitute::Reset(reason)) => Err(reason.into()),
        Err(Substitute::HangUp { .. }) => Err(h2::Reason::INTERNAL_ERROR.into()),
        Err(Substitute::Response(reply)) if reply.is_upstream_failure && session.route.is_transparent() => {
            if session.pool.has_used_http1() || session.pool.client.has_unsent() {
                // The other streams have upstream connections of their own, or have their answers already.
                return Err(h2::Reason::INTERNAL_ERROR.into());
            }
            session.pool.broken.cancel();
            pending().await
        }
        Err(Substitute::Response(reply)) => {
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

/// Whether the client ends its upload unprompted. A gRPC stream, or a client that expects a 100, may wait for us.
fn upload_ends_unasked(request: &Parts) -> bool {
    let headers = &request.headers;
    !headers.contains_key(EXPECT) && (headers.contains_key(CONTENT_LENGTH) || !is_grpc(headers))
}

async fn exchange(
    session: &Rc<Session>,
    mut request: Parts,
    upload: &mut Upload,
) -> Result<Response<AnyBody>, Substitute> {
    let Route { destination, preserve_host, shared, .. } = &*session.route;
    if request.method == Method::CONNECT {
        return Err(failure(StatusCode::NOT_IMPLEMENTED, "CONNECT needs HTTP/1.1"));
    }
    // Rules know the authority as `Host`, whatever the version.
    if let Some(host) = request.uri.authority().and_then(|authority| authority.as_str().parse().ok()) {
        request.headers.insert(HOST, host);
    }
    let unescaped = session.has_escapes.get().then(|| {
        escape::keep_out_of_table(&mut request.headers);
        let mut seen = request.clone();
        seen.uri = path_for_rules(&escape::restore(request.uri.path().as_bytes()));
        Box::new(seen)
    });
    let seen = unescaped.as_deref().unwrap_or(&request);
    session.route.count_call(&request.method, || (seen.uri.path(), is_grpc(&request.headers)));
    session.was_used.set(true);
    if session.streams.running.get() >= limits::STREAMS {
        shared.quota.record(Resource::Streams);
    }
    let held = session.held.clone();
    let (changes, delays) = match session.route.apply_rules(seen, pending::<()>()).await {
        CallVerdict::Forward(changes, delays) => (changes, delays),
        CallVerdict::Respond(reply) => {
            return Err(Substitute::Response(Box::new(OwnResponse::of(reply))));
        }
        CallVerdict::Reset | CallVerdict::ClientLeft => return Err(BROKEN),
    };
    drop(held);
    if !preserve_host || !request.headers.contains_key(HOST) {
        request.headers.insert(HOST, destination.host_header.clone());
    }
    if let Some(target) = destination.target_for(path_of(&request).as_str()) {
        request.uri =
            target.parse().map_err(|_| failure(StatusCode::URI_TOO_LONG, "the path is too long"))?;
    }

    let method = request.method.clone();
    let response = match delays {
        None => {
            let response = call_upstream(session, &request, upload).await?;
            note_answer(upload, &response, false, &changes);
            response.map(|body| Box::pin(body.map_err(Into::into)) as AnyBody)
        }
        Some(delays) => Box::pin(call_and_delay(session, request, upload, &delays, &changes)).await?,
    };
    shared.note_http_answer();
    let (mut response, body) = response.into_parts();
    if response.status.is_informational() {
        return Err(bad_gateway("the upstream switched protocols without being asked"));
    }
    let body = if changes.is_empty() { body } else { charged(body, session) };
    let body = match apply_changes(changes, &method, &mut response, body).await {
        Outgoing::Untouched(body) | Outgoing::Changed(body) => body,
        Outgoing::Lost => return Err(BROKEN),
    };
    Ok(Response::from_parts(response, charged_to_client(body, session)))
}

fn note_answer<B>(
    upload: &Upload,
    response: &Response<B>,
    is_delayed: bool,
    changes: &[PendingChange],
) -> Option<Withheld> {
    let write = upload.write()?;
    // A gRPC call that fails at once has its status in the head.
    let has_failed = response.headers().get("grpc-status").is_some_and(|status| status != "0");
    (!has_failed).then(|| write.answered(response.status(), is_delayed, changes))?
}

/// A 502 or a reset stands for the upstream's answer, so it comes as late as that would have.
async fn call_and_delay(
    session: &Rc<Session>,
    head: Parts,
    upload: &mut Upload,
    delays: &Delays,
    changes: &[PendingChange],
) -> Result<Response<AnyBody>, Substitute> {
    let result = detached::call(session, head, upload, delays).await;
    let _held = session.held.clone();
    match result {
        Ok(response) => {
            let withheld = note_answer(upload, &response, true, changes);
            let (head, body) = response.into_parts();
            let body = charged(Box::pin(body), session);
            let body = DelayedBody::hold(body, delays, &session.route.shared.quota).await;
            withheld.into_iter().for_each(Withheld::delivered);
            Ok(Response::from_parts(head, Box::pin(body)))
        }
        Err(substitute) => {
            delays.wait().await;
            Err(substitute)
        }
    }
}
