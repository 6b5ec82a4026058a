//! Serves one HTTP/2 client connection.
//!
//! Its streams and its upstream connections are tasks on the same thread, and all end with it. Only a
//! delayed request that the upstream is still working on keeps its upstream connection for longer.

mod backlog;
mod charged;
mod detached;
mod escape;
mod exchange;
mod forward;
mod heads;
mod hpack;
mod intake;
mod pipe;
mod rewriter;
mod upload;
mod upstream;

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use bytes::Bytes;
use hyper::rt::Executor;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::backlog::Backlog;
use self::pipe::Pipe;
use self::upstream::UpstreamPool;
use crate::descriptors::ReclaimListener;
use crate::protocol::http::route::Route;
use crate::protocol::http::stream::Stream;
use crate::shortage::Resource;
use crate::{limits, socket};

/// What the streams of one client connection share.
struct Session {
    route: Rc<Route>,
    pool: UpstreamPool,
    /// The tasks of the upstream connections, which may outlast the client's streams.
    tasks: Tasks,
    /// One task for each stream of the client.
    streams: Tasks,
    backlog: Backlog,
    /// Delayed requests that the upstream has yet to finish.
    detached: TaskTracker,
    /// A marker that is cloned for each request that is with the rules, during which silence is our doing.
    held: Rc<()>,
    /// A request has come since descriptors were last reclaimed.
    was_used: Cell<bool>,
    /// A marker that is cloned for each stream whose upstream has just hung up.
    hung_up: Rc<()>,
    /// A head from the client has needed [`escape`], so any later one may hold escapes too.
    has_escapes: Rc<Cell<bool>>,
}

/// Runs tasks until the token is cancelled.
#[derive(Clone, Default)]
struct Tasks {
    end: CancellationToken,
    running: Rc<Cell<u32>>,
}

impl Tasks {
    fn child(&self) -> Self {
        Self { end: self.end.child_token(), running: Rc::default() }
    }
}

impl<F: Future + 'static> Executor<F> for Tasks {
    fn execute(&self, task: F) {
        let Self { end, running } = self.clone();
        running.set(running.get() + 1);
        tokio::task::spawn_local(async move {
            end.run_until_cancelled(task).await;
            running.set(running.get() - 1);
        });
    }
}

/// Serves the client. `already_read` is what was taken from `client` to tell its version.
pub(super) async fn serve(client: Stream, already_read: Bytes, route: Rc<Route>) {
    let tasks = Tasks::default();
    let _ends_tasks = tasks.end.clone().drop_guard();
    let has_escapes = Rc::<Cell<bool>>::default();
    let pool = UpstreamPool::new(route.clone(), tasks.clone(), has_escapes.clone());
    let streams = tasks.child();
    let (backlog, detached, held, was_used, hung_up) = Default::default();
    let session = Rc::new(Session {
        route,
        pool,
        tasks,
        streams,
        backlog,
        detached,
        held,
        was_used,
        hung_up,
        has_escapes,
    });
    tokio::select! {
        biased;
        () = serve_streams(client, already_read, &session) => {}
        () = session.backlog.relieve(&session.route.shared.quota.streams.responses) => {}
    }
    session.streams.end.cancel();
    session.detached.close();
    let _ = timeout(limits::DETACHED_CALL, session.detached.wait()).await;
}

async fn serve_streams(client: Stream, already_read: Bytes, session: &Rc<Session>) {
    let activity = &session.pool.client;
    let server = Builder::new(session.streams.clone())
        .auto_date_header(false)
        .max_concurrent_streams(limits::STREAMS)
        .max_pending_accept_reset_streams(limits::STREAMS as usize)
        .initial_stream_window_size(limits::STREAM_WINDOW)
        .initial_connection_window_size(limits::CONNECTION_WINDOW)
        .max_send_buf_size(limits::STREAM_SEND_BUFFER)
        .max_header_list_size(limits::HEAD_SIZE as u32)
        .serve_connection(
            TokioIo::new(Pipe::from_client(
                client,
                &already_read,
                activity.clone(),
                session.has_escapes.clone(),
            )),
            service_fn(|request| exchange::handle(session.clone(), request)),
        );
    let mut server = pin!(server);
    let is_silent =
        || !activity.has_moved.take() && Rc::strong_count(&session.held) == 1 && !session.route.faults.take();
    let mut reclaim = ReclaimListener::default();
    let mut was_sent_away = false;
    let serving = poll_fn(|cx| {
        if reclaim.poll_request(cx) && session.reclaim_descriptors(&mut reclaim) {
            // A client that ignores the GOAWAY is closed when its turn comes again.
            if std::mem::replace(&mut was_sent_away, true) {
                return Poll::Ready(());
            }
            server.as_mut().graceful_shutdown();
            reclaim.note_use();
        }
        server.as_mut().poll(cx).map(drop)
    });
    tokio::select! {
        biased;
        () = session.pool.broken.cancelled() => return,
        () = serving => return,
        () = session.pool.closed.cancelled() => {}
        () = socket::silence(|| is_silent().then_some(limits::HTTP_SILENCE)) => return,
        () = session.route.faults.half_closed_silence(|| activity.is_half_closed.get()) => return,
        () = session.route.shared.draining.child_token().cancelled_owned() => {}
    }
    server.as_mut().graceful_shutdown();
    // The shutdown's grace limits this, or else the client's silence does.
    tokio::select! {
        _ = server => {}
        () = session.pool.broken.cancelled() => {}
        () = socket::silence(|| is_silent().then_some(limits::HTTP_SILENCE)) => {}
    }
}

impl Session {
    /// Ends the client's connection as its upstream's has ended, and then never returns. It returns instead if that
    /// would take a stream along that can still be answered, or cut off an answer.
    async fn hang_up(&self, is_reset: bool) {
        let _counted = self.hung_up.clone();
        // The other streams of that upstream connection get their turn to come here.
        tokio::task::yield_now().await;
        let have_all_hung_up = Rc::strong_count(&self.hung_up) > self.streams.running.get() as usize;
        if (have_all_hung_up || self.route.is_transparent()) && !self.pool.client.has_unsent() {
            if is_reset {
                self.route.faults.abort();
            }
            self.pool.broken.cancel();
            pending().await
        }
    }

    /// Closes idle upstream connections, and says whether the client has to go too.
    fn reclaim_descriptors(&self, reclaim: &mut ReclaimListener) -> bool {
        self.pool.close_idle();
        if self.was_used.take() || self.streams.running.get() > 0 {
            reclaim.note_use();
            return false;
        }
        self.pool.close_http2();
        let must_close = reclaim.must_close(limits::IDLE_GRACE);
        if must_close {
            self.route.shared.quota.record(Resource::descriptors());
        }
        must_close
    }
}
