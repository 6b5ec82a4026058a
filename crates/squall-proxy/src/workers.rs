//! The threads that carry all traffic, shared by every proxy of the process.
//!
//! Each runs its own single-threaded runtime and keeps a connection for its whole life, so the data
//! path needs no locks of its own. They start with the first proxy and then stay, asleep when idle.

use std::io;
use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};

use tokio::runtime::{Builder, Handle, LocalOptions, LocalRuntime};

use crate::{limits, timer};

#[derive(Debug)]
pub(crate) struct Workers {
    runtimes: Vec<Handle>,
    turn: AtomicUsize,
}

impl Workers {
    pub(crate) fn shared() -> io::Result<Arc<Self>> {
        static SHARED: Mutex<Option<Arc<Workers>>> = Mutex::new(None);
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        match &*shared {
            Some(workers) => Ok(workers.clone()),
            None => Ok(shared.insert(Arc::new(Self::start()?)).clone()),
        }
    }

    fn start() -> io::Result<Self> {
        let wanted = std::thread::available_parallelism().map_or(1, NonZero::get).min(limits::WORKERS);
        // One worker is needed; the others only add speed.
        let mut runtimes = vec![start_thread(0)?];
        runtimes.extend((1..wanted).map_while(|index| start_thread(index).ok()));
        Ok(Self { runtimes, turn: AtomicUsize::new(0) })
    }

    /// The worker whose turn it is.
    pub(crate) fn next(&self) -> &Handle {
        &self.runtimes[self.turn.fetch_add(1, Ordering::Relaxed) % self.runtimes.len()]
    }

    /// Builds a future on the next worker and runs it there, so it need not be `Send`.
    pub(crate) fn spawn<F: Future<Output = ()> + 'static>(&self, build: impl FnOnce() -> F + Send + 'static) {
        self.next().spawn(async move {
            tokio::task::spawn_local(build());
        });
    }
}

fn start_thread(index: usize) -> io::Result<Handle> {
    let (report, started) = mpsc::sync_channel(1);
    std::thread::Builder::new().name(format!("squall-proxy-{index}")).spawn(move || match runtime() {
        Ok(runtime) => {
            let _ = report.send(Ok(runtime.handle().clone()));
            runtime.block_on(std::future::pending::<()>());
        }
        Err(error) => drop(report.send(Err(error))),
    })?;
    started.recv().map_err(io::Error::other)?
}

/// One of the threads that carry traffic, for work on a connection's way to a proxy. That work must not block.
pub fn worker() -> io::Result<Handle> {
    Ok(Workers::shared()?.next().clone())
}

/// A runtime for the calling thread, with the timer that [`crate::sleep_until`] needs.
pub fn runtime() -> io::Result<LocalRuntime> {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(limits::RESOLVER_THREADS)
        .build_local(LocalOptions::default())?;
    runtime.block_on(async { timer::install() })?;
    Ok(runtime)
}
