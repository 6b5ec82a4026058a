//! Serves one HTTP/2 client connection.
//!
//! Its streams and its upstream connections are tasks on the same thread, and all end with it.

mod exchange;
mod pipe;
mod upload;
mod upstream;

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use hyper::rt::Executor;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio_util::sync::CancellationToken;

use self::pipe::Pipe;
use self::upstream::Links;
use crate::proxy::Shared;
use crate::stream::Stream;
use crate::{limits, socket};

/// What the streams of one client connection share.
struct Session {
    shared: Arc<Shared>,
    links: Links,
    tasks: Tasks,
    /// Cloned for each request that is with the rules, during which silence is our doing.
    held: Rc<()>,
}

/// Runs tasks until the token is cancelled.
#[derive(Clone, Default)]
struct Tasks(CancellationToken);

impl<F: Future + 'static> Executor<F> for Tasks {
    fn execute(&self, task: F) {
        tokio::task::spawn_local(self.0.clone().run_until_cancelled_owned(task));
    }
}

/// `already_read` is what was taken from `client` to tell its version.
pub(crate) async fn serve(client: Stream, already_read: Bytes, shared: Arc<Shared>) {
    let tasks = Tasks::default();
    let _ends_tasks = tasks.0.clone().drop_guard();
    let links = Links::new(shared.clone(), tasks.clone());
    let session = Rc::new(Session { shared, links, tasks: tasks.clone(), held: Rc::default() });
    let active = Rc::new(Cell::new(false));
    let server = Builder::new(tasks)
        .auto_date_header(false)
        .max_concurrent_streams(limits::STREAMS)
        .max_pending_accept_reset_streams(limits::STREAMS as usize)
        .initial_stream_window_size(limits::STREAM_WINDOW)
        .initial_connection_window_size(limits::CONNECTION_WINDOW)
        .max_send_buf_size(limits::HTTP_BUFFER)
        .max_header_list_size(limits::HEAD_SIZE as u32)
        .serve_connection(
            TokioIo::new(Pipe::from_client(client, already_read, active.clone())),
            service_fn(|request| exchange::handle(session.clone(), request)),
        );
    let mut server = pin!(server);
    let is_silent = || !active.take() && Rc::strong_count(&session.held) == 1;
    tokio::select! {
        biased;
        _ = server.as_mut() => {}
        () = socket::silence(|| is_silent().then_some(limits::HTTP_SILENCE)) => {}
        () = session.shared.draining.child_token().cancelled_owned() => {
            server.as_mut().graceful_shutdown();
            // The shutdown's grace limits this.
            let _ = server.await;
        }
    }
}
