//! One request: through the rules, to the upstream, and back.

use std::cell::Cell;
use std::future::pending;
use std::pin::pin;
use std::rc::Rc;

use bytes::Bytes;
use http::{StatusCode, Version};
use http_body_util::BodyExt;
use hyper::body::Body;

use super::body::{self, FailedSide, Reader};
use super::buffered::BodyState;
use super::buffered::{BufferedStream, End, ReadError};
use super::request::Request;
use super::response::{self, Framing, OutgoingHead, Response};
use super::{Next, Session};
use crate::call::{CallVerdict, Delays, PendingChange};
use crate::error::ConnectError;
use crate::limits;
use crate::protocol::http::reply::OwnResponse;
use crate::protocol::http::response::{AnyBody, BodyError, DelayedBody, Outgoing, apply_changes};
use crate::protocol::http::tls::Alpn;
use crate::protocol::http::write::RequestWrite;

/// An answer of the proxy's own, in place of the upstream's.
type Substitute = Box<OwnResponse>;

/// A request that is on its way to the upstream.
struct Exchange<'a> {
    session: &'a Session,
    request: &'a Request,
    upstream: Rc<BufferedStream>,
    /// The client has part of a response, so we can no longer give one of our own.
    is_answering: Cell<bool>,
    /// The waits that come before its answer.
    delays: Option<&'a Delays>,
    /// The head of the upstream's final response has been read.
    has_response: Cell<bool>,
    write: Option<Box<RequestWrite>>,
}

/// Serves one request. `kept_upstream` holds the upstream connection while that can carry another, or a tunnel.
pub(super) async fn handle(
    session: &Session,
    request: &Request,
    kept_upstream: &mut Option<Rc<BufferedStream>>,
) -> Next {
    let target = request.target();
    session.route.count_call(&request.method, || (target.split('?').next().unwrap_or_default(), false));
    let mut changes = Vec::new();
    let mut delays = None;
    if !session.route.shared.control.rules.on_calls.is_empty() {
        // Boxed, as are the other rare steps, so that a connection does not carry their state.
        match watching(kept_upstream, Box::pin(apply_rules(session, request))).await {
            CallVerdict::Forward(chosen, due) => (changes, delays) = (chosen, due),
            CallVerdict::Respond(reply) => {
                let answering = async { answer(session, request, &OwnResponse::of(reply)).await };
                return watching(kept_upstream, Box::pin(answering)).await;
            }
            CallVerdict::ClientLeft => return Next::Close,
            CallVerdict::Reset => {
                session.client.abort();
                return Next::Close;
            }
        }
    }
    match forward(session, request, changes, delays.as_ref(), kept_upstream).await {
        Ok(next) => next,
        Err(reply) => Box::pin(fail(session, request, &reply, delays)).await,
    }
}

/// Waits for `step`, and meanwhile drops the idle connection that is kept if the server closes it or sends anything.
pub(super) fn watching<F: Future + Unpin>(
    kept_upstream: &mut Option<Rc<BufferedStream>>,
    mut step: F,
) -> impl Future<Output = F::Output> {
    std::future::poll_fn(move |cx| {
        let progress = std::pin::Pin::new(&mut step).poll(cx);
        if progress.is_pending() {
            kept_upstream.take_if(|idle| idle.poll_input(cx).is_ready());
        }
        progress
    })
}

/// Gives the proxy's own answer. A 502 stands for the upstream's answer, so it comes as late as that would have.
async fn fail(session: &Session, request: &Request, reply: &OwnResponse, delays: Option<Delays>) -> Next {
    if let Some(delays) = delays.filter(|_| reply.is_upstream_failure) {
        tokio::select! {
            biased;
            _ = session.client.ended(&session.route.shared.quota) => return Next::Close,
            () = session.holding(delays.wait()) => {}
        }
    }
    if reply.is_upstream_failure && session.route.is_transparent() {
        return Next::Close;
    }
    answer(session, request, reply).await
}

async fn apply_rules(session: &Session, request: &Request) -> CallVerdict {
    let client_left = session.client.ended(&session.route.shared.quota);
    session.holding(session.route.apply_rules(&request.to_parts(), client_left)).await
}

/// Answers without waiting for the upload, and then reads that, so that the connection can go on.
async fn answer(session: &Session, request: &Request, reply: &OwnResponse) -> Next {
    // After `Expect` the body may or may not follow, so there is no telling where the next request starts.
    let is_last = request.announces_close()
        || request.expects_continue()
        || request.version == Version::HTTP_10
        || session.draining.is_cancelled();
    let text = response::own(reply, &request.method, request.version, is_last);
    let upload = async { !is_last && Reader::new(&session.client).discard().await };
    match tokio::join!(session.client.send(&text), upload) {
        (Ok(()), true) => Next::Request,
        _ => Next::Close,
    }
}

/// Sends the request at most once.
async fn forward(
    session: &Session,
    request: &Request,
    changes: Vec<PendingChange>,
    delays: Option<&Delays>,
    kept_upstream: &mut Option<Rc<BufferedStream>>,
) -> Result<Next, Substitute> {
    let upstream = match kept_upstream.take().filter(|idle| idle.is_open_and_quiet()) {
        Some(idle) => idle,
        None => Box::pin(connect(session)).await?,
    };
    let (is_answering, has_response) = Default::default();
    let head = || (request.to_parts(), request.target().into_owned());
    let write = RequestWrite::of(&session.route.shared, &request.method, head).map(Box::new);
    let exchange = Exchange { session, request, upstream, is_answering, delays, has_response, write };
    let (next, is_in_step) = exchange.run(changes).await?;
    if let Some(delays) = delays.filter(|_| next == Next::Close && exchange.is_delayed()) {
        Box::pin(exchange.let_upstream_finish(delays)).await;
    }
    *kept_upstream = is_in_step.then_some(exchange.upstream);
    Ok(next)
}

async fn connect(session: &Session) -> Result<Rc<BufferedStream>, Substitute> {
    match session.route.connect(Alpn::Http1).await {
        Ok((stream, guard)) => Ok(Rc::new(BufferedStream::to_upstream(stream, guard))),
        Err(cause) => Err(unreachable(&cause)),
    }
}

impl Exchange<'_> {
    /// Moves the request and the response at once. Also tells whether the upstream is left between two messages.
    async fn run(&self, changes: Vec<PendingChange>) -> Result<(Next, bool), Substitute> {
        let mut upload = pin!(self.upload());
        let mut download = pin!(self.download(changes));
        let mut uploaded = None;
        let is_half_closed = Cell::new(false);
        let client_fails = async {
            if *uploaded.insert(upload.as_mut().await) != Some(FailedSide::Sender) {
                self.pass_on_half_close(&is_half_closed).await;
            }
        };
        let mut next = tokio::select! {
            biased;
            () = client_fails => {
                let is_owed_a_reason = uploaded == Some(Some(FailedSide::Sender)) && !self.is_answering.get();
                let reason = "the request body is malformed or cut short";
                if is_owed_a_reason {
                    return Err(failure(StatusCode::BAD_REQUEST, reason));
                }
                return Ok((Next::Close, false));
            }
            next = &mut download => next?,
        };
        let is_downloaded = self.upstream.body.get() == BodyState::Done;
        if uploaded.is_none() && self.is_answering.get() && self.session.client.end() != Some(End::Reset) {
            // The answer came early, and the upstream may still want the rest.
            tokio::select! {
                biased;
                broken = upload => uploaded = Some(broken),
                () = Box::pin(self.pass_on_upstreams_end(&mut next)) => {}
            }
        }
        Ok(match uploaded {
            Some(None) => (next, next == Next::Tunnel || (is_downloaded && !is_half_closed.get())),
            Some(Some(FailedSide::Receiver)) if next == Next::Request => (next, false),
            _ => (Next::Close, false),
        })
    }

    fn is_delayed(&self) -> bool {
        self.delays.is_some_and(|delays| !delays.are_released())
    }

    /// Reads and discards the answer for a client that has left. A slow dependency does the work whether or not its caller waits,
    /// and an upstream may give up when its connection closes. The body is read only while the fault lasts.
    async fn let_upstream_finish(&self, delays: &Delays) {
        let client = &self.session.client;
        let has_left = client.end().is_some() || !client.is_open_and_quiet();
        // An upstream cannot finish a request that its caller never completed.
        if !has_left || client.body.get() != BodyState::Done {
            return;
        }
        let method = &self.request.method;
        let reading = async {
            while !self.has_response.get() {
                let Ok(response) = Response::read(&self.upstream, method).await else { return };
                self.has_response.set(!response.status.is_informational() || response.switches(method));
            }
            tokio::select! {
                biased;
                () = delays.released() => {}
                _ = async { Reader::new(&self.upstream).discard().await } => {}
            }
        };
        let _ = tokio::time::timeout(limits::DETACHED_CALL, reading).await;
    }

    async fn upload(&self) -> Option<FailedSide> {
        let route = &self.session.route;
        let client = &self.session.client;
        let head = self.request.pass_on(&route.destination, route.preserve_host);
        let chunked = self.request.body == BodyState::CHUNKED;
        let body = Reader::new(client).map_frame(|frame| {
            self.write.iter().for_each(|write| write.read(&frame));
            frame
        });
        let broken = body::send(head, body, chunked, &self.upstream).await.err()?;
        // An upstream may refuse an upload and hang up. The client may not read that answer until it has sent all.
        let is_read = broken == FailedSide::Receiver && Reader::new(client).discard().await;
        Some(if is_read { FailedSide::Receiver } else { FailedSide::Sender })
    }

    /// Returns if the client resets. One that only stops sending may have left, or may still want its
    /// answer. The upstream gets to see the same thing, and decides what it means. During a delay it
    /// counts as leaving, and the upstream is not told.
    async fn pass_on_half_close(&self, is_half_closed: &Cell<bool>) {
        let client = &self.session.client;
        if client.ended(&self.session.route.shared.quota).await == End::Reset || self.is_delayed() {
            return;
        }
        if client.input_is_blank() {
            is_half_closed.set(true);
            self.upstream.half_close().await;
        }
        pending().await
    }

    /// Returns if the upstream resets. One that only stops sending may still be reading.
    async fn pass_on_upstreams_end(&self, next: &mut Next) {
        // A rule may have left part of the answer unread.
        Reader::new(&self.upstream).discard().await;
        if self.upstream.ended(&self.session.route.shared.quota).await == End::Closed {
            *next = Next::Close;
            self.session.client.half_close().await;
            pending().await
        }
    }

    async fn download(&self, mut changes: Vec<PendingChange>) -> Result<Next, Substitute> {
        let request = self.request;
        let Some(response) = self.final_response().await? else { return Ok(Next::Close) };
        self.has_response.set(true);
        self.session.route.shared.note_http_answer();
        let withheld = self
            .write
            .as_ref()
            .and_then(|write| write.answered(response.status, self.delays.is_some(), &changes));
        let withheld = withheld.map(Box::new);
        let switches = response.switches(&request.method);
        if switches && !request.offers_tunnel() {
            return Err(bad_gateway("the upstream switched protocols without being asked"));
        }
        let is_draining = !switches && self.session.draining.is_cancelled();
        let source = Reader::new(&self.upstream);
        let next = if changes.is_empty() && self.delays.is_none() {
            self.deliver(response.pass_on(request, None, is_draining), source).await
        } else {
            let treated = Box::pin(async {
                let source: AnyBody = match self.delays {
                    Some(delays) => {
                        let held =
                            DelayedBody::hold(Box::pin(source), delays, &self.session.route.shared.quota);
                        Box::pin(self.session.holding(held).await)
                    }
                    None => Box::pin(source),
                };
                if self.session.client.end().is_some() {
                    changes.iter_mut().for_each(PendingChange::stop_counting);
                } else if let Some(withheld) = withheld {
                    withheld.delivered();
                }
                let mut parts = response.to_parts();
                let (changed, source) =
                    match apply_changes(changes, &request.method, &mut parts, source).await {
                        Outgoing::Untouched(source) => (None, source),
                        Outgoing::Changed(source) => (Some(&parts.headers), source),
                        Outgoing::Lost => return None,
                    };
                self.deliver(response.pass_on(request, changed, is_draining), source).await
            });
            treated.await
        };
        Ok(next.map_or(Next::Close, |next| if switches { Next::Tunnel } else { next }))
    }

    /// Sends a response to the client. Gives `None` if it did not pass whole.
    async fn deliver(
        &self,
        answer: OutgoingHead,
        body: impl Body<Data = Bytes, Error = BodyError> + Unpin,
    ) -> Option<Next> {
        let client = &self.session.client;
        self.is_answering.set(true);
        if body::send(answer.head, body, answer.framing == Framing::Chunks, client).await.is_err() {
            // An orderly close would tell the client that it has the whole body.
            if answer.framing == Framing::Close || self.upstream.end() == Some(End::Reset) {
                client.abort();
            }
            return None;
        }
        Some(if answer.is_last || self.request.announces_close() { Next::Close } else { Next::Request })
    }

    /// Passes on the 1xx responses before it. Gives `None` if the client's connection is to end with no answer.
    async fn final_response(&self) -> Result<Option<Response>, Substitute> {
        loop {
            let response = match Response::read(&self.upstream, &self.request.method).await {
                Ok(response) => response,
                Err(ReadError::Ended) if self.upstream.refused_certificate.get() => {
                    return Err(unreachable(&ConnectError::ClientCertificate));
                }
                Err(ReadError::Ended) => {
                    Box::pin(self.hang_up_too()).await;
                    return Ok(None);
                }
                Err(ReadError::TooLarge) => {
                    return Err(bad_gateway("the head of the upstream's response is too large"));
                }
                Err(ReadError::Malformed) => {
                    return Err(bad_gateway("the upstream's response is not valid HTTP/1.1"));
                }
            };
            if !response.status.is_informational() || response.switches(&self.request.method) {
                if response.announces_close() && !response.switches(&self.request.method) {
                    self.upstream.note_server_is_closing();
                }
                return Ok(Some(response));
            }
            if self.request.version == Version::HTTP_11 {
                self.is_answering.set(true);
                let head = response.pass_on(self.request, None, false).head;
                if self.session.client.send(&head).await.is_err() {
                    return Ok(None);
                }
                self.is_answering.set(false);
            }
        }
    }

    /// Shows the client what the upstream did: any start of a head, and then a close or a reset. Clients know what
    /// they may retry after that, and a 502 would be an error of our making.
    async fn hang_up_too(&self) {
        if let Some(delays) = self.delays {
            self.session.holding(delays.wait()).await;
        }
        let client = &self.session.client;
        let _ = client.send(&self.upstream.take_input()).await;
        if self.upstream.end() == Some(End::Reset) {
            client.abort();
        }
    }
}

fn unreachable(cause: &ConnectError) -> Substitute {
    bad_gateway(&format!("cannot reach the upstream: {cause}"))
}

fn bad_gateway(reason: &str) -> Substitute {
    failure(StatusCode::BAD_GATEWAY, reason)
}

pub(super) fn failure(status: StatusCode, reason: &str) -> Substitute {
    Box::new(OwnResponse::failure(status, reason))
}
