//! The upstream connections of one HTTP/2 client: one of HTTP/2 or, failing that, one of HTTP/1.1 for each
//! request under way.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::rc::Rc;

use hyper::client::conn::{http1, http2};
use hyper::rt::Executor;
use hyper_util::rt::TokioIo;
use tokio::sync::{Mutex, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Tasks;
use super::pipe::{Activity, Pipe, SocketWatch};
use super::upload::Upload;
use crate::error::ConnectError;
use crate::limits;
use crate::protocol::http::route::Route;
use crate::protocol::http::stream::Stream;
use crate::protocol::http::tls::Alpn;

pub(super) enum UpstreamSender {
    /// An HTTP/2 connection, which `is_reused` if the last thing that happened on it was an answer.
    Http2 {
        sender: http2::SendRequest<Upload>,
        is_reused: bool,
    },
    Http1 {
        sender: http1::SendRequest<Upload>,
        watch: SocketWatch,
        is_reused: bool,
    },
}

type Idle = (http1::SendRequest<Upload>, SocketWatch);

pub(super) struct UpstreamPool {
    route: Rc<Route>,
    tasks: Tasks,
    /// The HTTP/2 connection. It is locked while it is being opened, so that streams share it.
    http2: Mutex<Option<http2::SendRequest<Upload>>>,
    lacks_http2: Cell<bool>,
    /// The HTTP/2 connection has given an answer since it was last given a request.
    has_answered: Cell<bool>,
    idle: Rc<RefCell<Vec<Idle>>>,
    has_used_http1: Cell<bool>,
    has_escapes: Rc<Cell<bool>>,
    /// What has happened on the client's connection.
    pub(super) client: Rc<Activity>,
    /// These tell the session to end because the upstream's HTTP/2 connection broke, or ended in order.
    pub(super) broken: CancellationToken,
    pub(super) closed: CancellationToken,
}

impl UpstreamPool {
    pub(super) fn new(route: Rc<Route>, tasks: Tasks, has_escapes: Rc<Cell<bool>>) -> Self {
        let (http2, lacks_http2, has_answered, idle, has_used_http1, broken, closed) = Default::default();
        Self {
            route,
            tasks,
            http2,
            lacks_http2,
            has_answered,
            idle,
            has_used_http1,
            has_escapes,
            client: Rc::default(),
            broken,
            closed,
        }
    }

    pub(super) fn has_used_http1(&self) -> bool {
        self.has_used_http1.get()
    }

    /// Gives a connection for one request, and opens one if none can be reused.
    pub(super) async fn get(&self, needs_http2: bool) -> Result<UpstreamSender, ConnectError> {
        // Streams take turns to try, so a silent upstream would otherwise cost each the wait of all before it.
        let found = timeout(limits::UPSTREAM_TURN, self.get_http2(needs_http2)).await;
        match found.map_err(|_| io::Error::from(ErrorKind::TimedOut))?? {
            Some(sender) => Ok(UpstreamSender::Http2 { sender, is_reused: self.has_answered.take() }),
            None if needs_http2 => Err(ConnectError::NotHttp2),
            None => self.get_http1().await,
        }
    }

    /// Keeps an HTTP/1.1 connection for another request, once its response has been read.
    pub(super) fn recycle(&self, mut sender: http1::SendRequest<Upload>, watch: SocketWatch) {
        let idle = self.idle.clone();
        self.tasks.execute(async move {
            if sender.ready().await.is_ok() && idle.borrow().len() < limits::IDLE_UPSTREAMS {
                idle.borrow_mut().push((sender, watch));
            }
        });
    }

    pub(super) fn note_http2_answer(&self) {
        self.has_answered.set(true);
    }

    /// Closes the HTTP/1.1 connections that carry no request.
    pub(super) fn close_idle(&self) {
        self.idle.borrow_mut().clear();
    }

    /// Closes the HTTP/2 connection once its streams have ended.
    pub(super) fn close_http2(&self) {
        if let Ok(mut connection) = self.http2.try_lock() {
            *connection = None;
        }
    }

    /// Makes the next request try HTTP/2 again, since an upstream that was only restarting seems to lack it.
    pub(super) fn forget_version(&self) {
        self.lacks_http2.set(false);
    }

    async fn get_http2(&self, insists: bool) -> Result<Option<http2::SendRequest<Upload>>, ConnectError> {
        let mut connection = self.http2.lock().await;
        connection.take_if(|sender| sender.is_closed());
        if connection.is_none() && (insists || !self.lacks_http2.get()) {
            *connection = self.open_http2().await?;
            self.lacks_http2.set(connection.is_none());
            self.has_answered.set(false);
        }
        Ok(connection.clone())
    }

    /// Opens an HTTP/2 connection. Gives `None` if the upstream turns out not to speak it. No request has been sent by then.
    async fn open_http2(&self) -> Result<Option<http2::SendRequest<Upload>>, ConnectError> {
        let (stream, guard) = self.route.connect(Alpn::Both).await?;
        if matches!(stream, Stream::Tls(_)) && !stream.has_agreed_on_http2() {
            return Ok(None);
        }
        let (pipe, first_byte) =
            Pipe::to_upstream(stream, guard, self.route.shared.quota.clone(), self.has_escapes.clone());
        let attempt = self.tasks.child();
        let abandons = attempt.end.clone().drop_guard();
        let opening = async {
            let (sender, connection) = http2::Builder::new(attempt.clone())
                .initial_stream_window_size(limits::STREAM_WINDOW)
                .initial_connection_window_size(limits::CONNECTION_WINDOW)
                .max_concurrent_reset_streams(limits::STREAMS as usize)
                .max_send_buf_size(limits::STREAM_SEND_BUFFER)
                .max_header_list_size(limits::HEAD_SIZE as u32)
                .handshake(TokioIo::new(pipe))
                .await
                .ok()?;
            let (report, outcome) = oneshot::channel();
            attempt.execute(async move { report.send(connection.await.is_ok()) });
            // HTTP/2 opens with the length of a short frame. An HTTP/1 server answers in text, or hangs up.
            match first_byte.await.ok()? {
                Ok(0) => {}
                Ok(_) => return None,
                Err(refusal) => return Some(Err(refusal)),
            }
            if self.route.is_transparent() {
                let (broken, closed, client) =
                    (self.broken.clone(), self.closed.clone(), self.client.clone());
                attempt.execute(async move {
                    let is_orderly = outcome.await == Ok(true) || client.has_unsent();
                    if is_orderly { closed } else { broken }.cancel();
                });
            }
            Some(Ok(sender))
        };
        let sender =
            timeout(limits::HANDSHAKE, opening).await.map_err(|_| ConnectError::Silent)?.transpose()?;
        if sender.is_some() {
            abandons.disarm();
        }
        Ok(sender)
    }

    async fn get_http1(&self) -> Result<UpstreamSender, ConnectError> {
        self.has_used_http1.set(true);
        let is_usable = |(sender, watch): &Idle| sender.is_ready() && watch.is_open_and_quiet();
        if let Some((sender, watch)) = std::iter::from_fn(|| self.idle.borrow_mut().pop()).find(is_usable) {
            return Ok(UpstreamSender::Http1 { sender, watch, is_reused: true });
        }
        let (stream, guard) = self.route.connect(Alpn::Http1).await?;
        let (pipe, watch) = Pipe::watched(stream, guard, self.route.shared.quota.clone());
        let (sender, connection) = http1::Builder::new()
            .title_case_headers(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .max_header_size(limits::HEAD_SIZE)
            .max_buf_size(limits::HTTP_BUFFER)
            .handshake(TokioIo::new(pipe))
            .await
            .map_err(io::Error::other)?;
        self.tasks.execute(connection);
        Ok(UpstreamSender::Http1 { sender, watch, is_reused: false })
    }
}
