//! One request: through the rules, to the upstream, and back.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use hyper::body::{Body, Incoming};

use super::body::{Download, Streamed, Upload};
use super::link::Link;
use super::{Session, Tunnel, head};
use crate::response::{Treated, treat};
use crate::rules::{Outcome, Pick, Reply};
use crate::tls::Offer;

/// Makes hyper close the client's connection without an answer.
#[derive(Debug, thiserror::Error)]
#[error("the connection ends without an answer")]
pub(super) struct HangUp;

/// Why the upstream's response is not the one that the client gets.
enum Instead {
    Reply(Box<Reply>),
    HangUp,
}

/// What we must remember of a request once it has been sent on.
struct Asked {
    version: Version,
    method: Method,
    expects_continue: bool,
}

pub(super) async fn handle(
    session: Rc<Session>,
    request: Request<Incoming>,
) -> Result<Response<Download>, HangUp> {
    let (request, body) = request.into_parts();
    let asked = Asked {
        version: request.version,
        method: request.method.clone(),
        expects_continue: request.headers.contains_key(EXPECT) && !body.is_end_stream(),
    };
    if asked.expects_continue {
        // hyper says this as soon as the body is read, but only the upstream may say it.
        session.client.flushed().await;
        session.client.omit(b"HTTP/1.1 100 Continue\r\n\r\n");
    }
    let client_closes = head::announces_close(request.version, &request.headers);
    let upload = Upload::new(body, session.unwanted.clone());

    let result = match apply_rules(&session, &request).await {
        Ok(picks) => forward(&session, request, upload, &asked, picks).await,
        Err(instead) => Err(instead),
    };
    if session.client.inserted_len() > 0 {
        session.client.flushed().await;
    }
    let response = match result {
        Ok(response) => response,
        Err(Instead::Reply(reply)) => own_response(*reply, &asked),
        Err(Instead::HangUp) => return Err(HangUp),
    };
    if client_closes || head::announces_close(response.version(), response.headers()) {
        session.last_response.set(true);
    }
    Ok(response)
}

async fn apply_rules(session: &Session, request: &Parts) -> Result<Vec<Pick>, Instead> {
    let rules = &session.shared.rules;
    if rules.is_empty() {
        return Ok(Vec::new());
    }
    session.held.set(true);
    // Boxed, so that requests pay for the state of a wait only while a rule is armed.
    let outcome = Box::pin(rules.apply(request, poll_fn(|cx| session.client.poll_end(cx)))).await;
    session.held.set(false);
    match outcome {
        Outcome::Forward(picks) => Ok(picks),
        Outcome::Reset => {
            session.client.abort();
            Err(Instead::HangUp)
        }
        Outcome::Respond(reply) => Err(Instead::Reply(Box::new(reply))),
        Outcome::ClientLeft => Err(Instead::HangUp),
    }
}

async fn forward(
    session: &Session,
    mut request: Parts,
    upload: Upload,
    asked: &Asked,
    picks: Vec<Pick>,
) -> Result<Response<Download>, Instead> {
    let offers_tunnel = head::offers_tunnel(&request);
    if !offers_tunnel {
        head::strip_upgrade(&mut request.headers);
    }
    head::strip_hop_by_hop(&mut request.headers, offers_tunnel);
    head::redirect(&mut request, &session.shared.upstream, session.shared.preserve_host)
        .map_err(|_| failure(StatusCode::URI_TOO_LONG, "the path is too long"))?;
    let mut request = Request::from_parts(request, upload);
    if asked.version == Version::HTTP_11 {
        session.interim.collect_for(&mut request);
    }

    session.tunnel.set(if offers_tunnel { Tunnel::Offered } else { Tunnel::None });
    let result = call_upstream(session, request).await;
    session.tunnel.set(Tunnel::None);
    let (mut response, body) = result?.into_parts();

    let switches = response.status == StatusCode::SWITCHING_PROTOCOLS
        || (asked.method == Method::CONNECT && response.status.is_success());
    if switches {
        if !offers_tunnel {
            session.link.take();
            return Err(bad_gateway("the upstream switched protocols without being asked"));
        }
        session.tunnel.set(Tunnel::Agreed);
    }
    if let Some(link) = session.link.borrow_mut().as_mut() {
        link.note_response(response.version);
    }
    // On any other status, `Upgrade` is an advertisement that a 426 cannot do without.
    head::strip_hop_by_hop(&mut response.headers, true);
    if asked.version == Version::HTTP_10 {
        response.version = Version::HTTP_10;
    }
    let allows_trailers = response.version == Version::HTTP_11;
    let treated = if picks.is_empty() {
        Treated::Untouched(body)
    } else {
        Box::pin(treat(picks, &asked.method, &mut response, body)).await
    };
    let states_length = || {
        let length = response.headers.get(CONTENT_LENGTH);
        length.is_some_and(|length| length.to_str().is_ok_and(|text| text.parse::<u64>().is_ok()))
    };
    let to = session.client.clone();
    let body = match treated {
        Treated::Untouched(body) if body.is_end_stream() && !switches && states_length() => Download::Absent,
        Treated::Untouched(body) => Download::Streamed { body: Streamed::new(body, allows_trailers), to },
        Treated::Changed(body) => Download::Changed { body: Streamed::new(body, allows_trailers), to },
        Treated::Lost => return Err(Instead::HangUp),
    };
    Ok(Response::from_parts(response, body))
}

/// Sends the request at most once. Only an unwritten request moves from an old link to a new one.
async fn call_upstream(
    session: &Session,
    mut request: Request<Upload>,
) -> Result<Response<Incoming>, Instead> {
    let version = request.version();
    let mut reusing = poll_fn(|cx| match session.link.borrow_mut().as_mut() {
        Some(link) => link.poll_reusable(version, cx),
        None => Poll::Ready(false),
    })
    .await;
    loop {
        let mut link = match session.link.take().filter(|_| reusing) {
            Some(link) => link,
            None => Box::pin(connect(session)).await?,
        };
        let wire = link.wire().clone();
        let mut response = pin!(link.send(request));
        session.link.replace(Some(link));
        let result = poll_fn(|cx| {
            // A new link has never been polled, so nothing else would wake it.
            session.drive_link(cx);
            session.interim.pass_to(&session.client);
            response.as_mut().poll(cx)
        });
        let mut failed = match result.await {
            Ok(response) => return Ok(response),
            Err(failed) => failed,
        };
        match failed.take_message() {
            Some(unwritten) if reusing => (request, reusing) = (unwritten, false),
            _ => return Err(explain(failed.error(), reusing && !wire.take_activity())),
        }
    }
}

async fn connect(session: &Session) -> Result<Box<Link>, Instead> {
    let unreachable = |cause: String| bad_gateway(&format!("cannot reach the upstream: {cause}"));
    let stream =
        session.shared.legs.connect(&session.shared.upstream, Offer::Http1).await.map_err(unreachable)?;
    Link::new(stream).await.map(Box::new).map_err(|error| unreachable(error.to_string()))
}

/// `maybe_idle_close`: the upstream may have closed an idle connection just as the request went out.
fn explain(error: &hyper::Error, maybe_idle_close: bool) -> Instead {
    if error.is_user() {
        failure(StatusCode::BAD_REQUEST, "the request body is malformed or cut short")
    } else if maybe_idle_close {
        // Clients know this race and what they may retry. A 502 would be an error of our making.
        Instead::HangUp
    } else if error.is_parse_too_large() {
        bad_gateway("the head of the upstream's response is too large")
    } else if error.is_parse() {
        bad_gateway("the upstream's response is not valid HTTP/1.1")
    } else {
        bad_gateway("the upstream closed the connection without an answer")
    }
}

fn bad_gateway(reason: &str) -> Instead {
    failure(StatusCode::BAD_GATEWAY, reason)
}

fn failure(status: StatusCode, reason: &str) -> Instead {
    Instead::Reply(Box::new(Reply::text(status, format!("squall: {reason}\n"))))
}

fn own_response(reply: Reply, asked: &Asked) -> Response<Download> {
    let mut response = Response::new(Download::Own(reply.body));
    *response.status_mut() = reply.status;
    *response.headers_mut() = reply.headers;
    if asked.expects_continue {
        // The body may or may not follow, so there is no telling where the next request starts.
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}
