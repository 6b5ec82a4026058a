//! Traps the socket calls of a process tree with seccomp user notification, which needs no privilege.
//!
//! The filter is installed on one thread of Squall, and every process that this thread starts inherits it. Another
//! thread answers the trapped calls. The program keeps its own socket, with its options and epoll registrations,
//! and Squall connects that socket to itself.

mod connect;
mod filter;
mod gate;
mod junction;
mod keeper;
mod listener;
mod peers;
mod sockets;
mod supervisor;
mod task;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;

use self::keeper::Keeper;
pub use self::keeper::{KEEPER_COMMAND, keep};
use self::listener::Listener;
use self::sockets::Sockets;
use self::supervisor::Supervisor;
use self::task::Task;
use crate::{Router, TrapError};

/// More processes than this are never waiting to be started at once.
const QUEUED_JOBS: usize = 256;

/// How long processes that have been ended may take to be gone.
const LAST_EXIT: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };

type Job = Box<dyn FnOnce() + Send>;

/// Starts processes whose connections go to a router. Once it is dropped, those that still run connect directly.
pub struct Trap {
    /// `None` once the filtered thread has been told to end.
    jobs: Mutex<Option<mpsc::SyncSender<Job>>>,
    listener: Arc<Listener>,
    _waits: DropGuard,
    /// The supervisor's thread ends when this pipe is closed.
    _running: io::PipeWriter,
}

impl Trap {
    /// Tries whether calls can be trapped here, and changes nothing.
    pub fn check() -> Result<(), TrapError> {
        start_filtered_thread(false).map(drop)
    }

    pub fn start(router: Arc<dyn Router>) -> Result<Self, TrapError> {
        let sockets = Sockets::new();
        let (jobs, descriptor) = start_filtered_thread(sockets.are_made_here())?;
        let listener = Arc::new(Listener::new(descriptor)?);
        let keeper = Keeper::start(&listener)?;
        let supervisor = Supervisor::new(listener.clone(), sockets, router)?;
        let waits = supervisor.stopped.clone().drop_guard();
        let (stop, running) = io::pipe()?;
        thread::Builder::new().name("squall-trap".into()).spawn(move || {
            supervisor.run(&stop);
            drop(keeper);
        })?;
        Ok(Self { jobs: Mutex::new(Some(jobs)), listener, _waits: waits, _running: running })
    }

    /// Runs `start` on the filtered thread, so that the processes which it starts are trapped.
    pub async fn spawn<T: Send + 'static>(
        &self,
        start: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let runtime = Handle::current();
        let (tell, started) = oneshot::channel();
        let job = move || {
            let _runtime = runtime.enter();
            drop(tell.send(start()));
        };
        let is_queued = lock(&self.jobs).as_ref().is_some_and(|jobs| jobs.try_send(Box::new(job)).is_ok());
        is_queued.then_some(()).ok_or(io::ErrorKind::WouldBlock)?;
        started.await.map_err(io::Error::other)?
    }

    /// Starts no more processes, and says whether one that was started here, or by such a one, is still running.
    pub async fn close(&self) -> bool {
        lock(&self.jobs).take();
        let listener = self.listener.clone();
        // The kernel hangs up once nothing has the filter any more.
        let waiting = move || {
            poll(&mut [PollFd::new(&listener.descriptor, PollFlags::empty())], Some(&LAST_EXIT)) == Ok(0)
        };
        tokio::task::spawn_blocking(waiting).await.unwrap_or(false)
    }

    /// How many calls a signal has interrupted before Squall could receive them.
    ///
    /// The kernel repeats such a call only if the signal's handler has `SA_RESTART`. Otherwise the program gets
    /// `EINTR`, and may take a socket for connected that is not. Nothing shows which of the two happened.
    pub async fn interrupted_calls(&self) -> u64 {
        // A lost call shows as a gap in the ids, so one more call must follow the program's last.
        let _ = self.spawn(make_a_trapped_call).await;
        self.listener.lost()
    }
}

fn make_a_trapped_call() -> io::Result<()> {
    // SAFETY: all zeros are a valid `sigset_t`, and both sets outlive the calls. `getpeername` fails on the invalid
    // descriptor before it uses a pointer. The mask is put back, so that no later child inherits it.
    unsafe {
        let [mut all, mut before]: [libc::sigset_t; 2] = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
        libc::getpeername(-1, std::ptr::null_mut(), std::ptr::null_mut());
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
    }
    Ok(())
}

/// Starts a thread that has the filter and runs jobs, and gives the descriptor on which trapped calls arrive.
fn start_filtered_thread(traps_new_sockets: bool) -> Result<(mpsc::SyncSender<Job>, OwnedFd), TrapError> {
    // A sandbox that allows seccomp may still forbid reading the memory in which an address is.
    let word = [0u8; 8];
    Task(std::process::id() as i32).read(word.as_ptr() as u64, &mut [0; 8]).map_err(TrapError::Denied)?;
    let (jobs, queue) = mpsc::sync_channel::<Job>(QUEUED_JOBS);
    let (tell, installed) = mpsc::sync_channel(1);
    thread::Builder::new().name("squall-spawn".into()).spawn(move || {
        drop(tell.send(filter::install(traps_new_sockets)));
        queue.into_iter().for_each(|job| job());
    })?;
    Ok((jobs, installed.recv().map_err(io::Error::other)??))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
