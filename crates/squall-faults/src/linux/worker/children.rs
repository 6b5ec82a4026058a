//! Idle processes that a worker starts, and that cannot outlive it.
//!
//! The kernel kills them when the worker dies. An orderly end kills them first, while the worker can still reap them.
//! As orphans they would stay as zombies under a PID 1 that does not reap, and go on counting against the limit.

use std::ffi::{c_int, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, ptr, thread};

use procfs::process::all_processes;
use rustix::event::pause;
use rustix::process::{Pid, getpid, getppid, set_parent_process_death_signal};
use squall_os::{ProcessId, Signal};

/// The size of a child's stack, in units of 16 bytes, which is also the alignment that a stack needs.
const STACK: usize = 1 << 10;
/// How long a worker that is exiting waits for its children to go.
const EXIT_WAIT: Duration = Duration::from_secs(5);

#[derive(PartialEq)]
enum Stage {
    NoneStarted,
    Starting,
    Ending,
}

static STAGE: Mutex<Stage> = Mutex::new(Stage::NoneStarted);

fn stage() -> MutexGuard<'static, Stage> {
    STAGE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts one child. The kernel kills it when the calling thread ends.
///
/// The child shares this process's memory, so that it costs little more than its entry in the kernel.
pub(crate) fn start() -> io::Result<()> {
    let mut stage = stage();
    match *stage {
        Stage::Ending => return Err(io::Error::other("the worker is exiting")),
        // From now on the kernel reaps each child that ends, even while this process is stopped.
        // SAFETY: ignoring a signal installs no code.
        Stage::NoneStarted => _ = unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) },
        Stage::Starting => {}
    }
    *stage = Stage::Starting;
    let mut stack = Vec::<u128>::with_capacity(STACK);
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_FS | libc::CLONE_FILES | libc::SIGCHLD;
    let parent = ptr::without_provenance_mut(getpid().as_raw_pid().unsigned_abs() as usize);
    // SAFETY: the stack is the child's alone, and is never freed once the child exists. `idle` touches no other memory.
    if unsafe { libc::clone(idle, top.cast(), flags, parent) } == -1 {
        return Err(io::Error::last_os_error());
    }
    std::mem::forget(stack);
    Ok(())
}

/// The whole life of a child. It makes only raw system calls, since it has no thread-local storage of its own.
extern "C" fn idle(parent: *mut c_void) -> c_int {
    let is_bound = set_parent_process_death_signal(Some(Signal::KILL)).is_ok();
    // The parent may have died before that took effect.
    while is_bound && Pid::as_raw(getppid()) == parent.addr() as i32 {
        pause();
    }
    0
}

/// The children that a worker has now.
pub(crate) fn of(worker: &ProcessId) -> io::Result<Vec<ProcessId>> {
    let stats = all_processes().map_err(io::Error::other)?.filter_map(|process| process.ok()?.stat().ok());
    let children = stats
        .filter(|stat| stat.ppid == worker.pid)
        .filter_map(|stat| ProcessId::of(stat.pid).ok()?.filter(|child| child.start_time == stat.starttime));
    let children = children.collect();
    // Checked afterwards, so that the PID cannot have changed hands in between.
    Ok(if worker.is_alive()? { children } else { Vec::new() })
}

/// Ends this process's children, and lets it start no more.
pub(super) fn end_own() {
    if std::mem::replace(&mut *stage(), Stage::Ending) == Stage::NoneStarted {
        return;
    }
    let began = Instant::now();
    while let Ok(children) = ProcessId::own().and_then(|own| of(&own))
        && !children.is_empty()
        && began.elapsed() < EXIT_WAIT
    {
        // One that is missed is killed by the kernel when we exit.
        children.iter().for_each(|child| _ = child.signal(Signal::KILL));
        thread::sleep(Duration::from_millis(5));
    }
}
