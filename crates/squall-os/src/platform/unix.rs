//! Signals, process groups, pipes and file modes on Linux and macOS.

use std::fs::{DirBuilder, File, OpenOptions, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use rustix::fs::{Access, access};
use rustix::io::Errno;
pub use rustix::process::Signal;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, kill_process, kill_process_group, setrlimit};
use tokio::net::unix::pipe;
use tokio::process::Child;

use super::PipeReader;
use crate::table::{Environment, ProcessRow};

pub(crate) fn as_pid(pid: i32) -> Option<Pid> {
    Pid::from_raw(pid.max(0))
}

/// Whether the process is a command itself. One that a command left running leads no group, or has its own session.
pub(crate) fn is_command(row: &ProcessRow, _: &Environment) -> bool {
    row.group == row.pid && row.session != row.pid
}

pub(crate) fn kill_command(leader: i32) {
    // An empty group is the usual case, and no error.
    let _ = as_pid(leader).map(|leader| kill_process_group(leader, Signal::KILL));
}

/// A hold on one process, taken before its identity is checked so that its PID cannot change hands in between.
pub(crate) struct Handle {
    pid: Pid,
    /// Old kernels and some seccomp profiles have no pidfd.
    #[cfg(target_os = "linux")]
    pidfd: Option<std::os::fd::OwnedFd>,
}

impl Handle {
    pub(crate) fn open(pid: i32) -> Option<Self> {
        as_pid(pid).map(|pid| Self {
            pid,
            #[cfg(target_os = "linux")]
            pidfd: rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty()).ok(),
        })
    }

    /// Sends the signal, and says whether the process was still there.
    pub(crate) fn signal(&self, signal: Signal) -> io::Result<bool> {
        match self.send(signal) {
            Err(Errno::SRCH) => Ok(false),
            sent => Ok(sent.map(|()| true)?),
        }
    }

    fn send(&self, signal: Signal) -> rustix::io::Result<()> {
        #[cfg(target_os = "linux")]
        if let Some(pidfd) = &self.pidfd {
            return rustix::process::pidfd_send_signal(pidfd, signal);
        }
        kill_process(self.pid, signal)
    }

    /// Blocks until the process exits. Returns false if the exit cannot be waited for.
    pub(crate) fn wait(&self) -> bool {
        #[cfg(target_os = "linux")]
        if let Some(pidfd) = &self.pidfd {
            use rustix::event::{PollFd, PollFlags, poll};
            return poll(&mut [PollFd::new(pidfd, PollFlags::IN)], None).is_ok();
        }
        false
    }
}

/// A command with what it has started: its process group.
pub(crate) struct ProcessTree(i32);

impl ProcessTree {
    pub(crate) fn of(_: &Child, pid: i32, _mark: &str) -> io::Result<Self> {
        Ok(Self(pid))
    }

    /// Returns a test for membership of a tree, which another process may have started.
    pub(crate) fn find(leader: i32, session: i32, _mark: &str) -> impl Fn(&ProcessRow) -> bool + use<> {
        move |row| row.group == leader && row.session == session
    }

    pub(crate) fn interrupt(&self) {
        let _ = as_pid(self.0).map(|leader| kill_process_group(leader, Signal::INT));
    }

    pub(crate) fn kill(&self) {
        kill_command(self.0);
    }
}

/// Keeps the terminal's Ctrl-C from the command.
pub fn in_own_group(command: &mut Command) -> &mut Command {
    command.process_group(0)
}

/// Gives the process its own session, and none of the descriptors that our caller left open.
pub fn detach(command: &mut Command) -> &mut Command {
    let before_exec = || {
        rustix::process::setsid()?;
        #[cfg(target_os = "linux")]
        // SAFETY: the call takes no pointers, and only marks descriptors. An old kernel refuses it, which is harmless.
        unsafe {
            libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC)
        };
        #[cfg(not(target_os = "linux"))]
        for descriptor in 3..1024 {
            // SAFETY: the call takes no pointers, and only marks a descriptor. It fails for one that is not open.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
        Ok(())
    };
    // SAFETY: the closure only makes system calls and allocates nothing, as is required between fork and exec.
    unsafe { command.pre_exec(before_exec) }
}

/// Like `detach`, and the process is not our descendant either, so a kill that follows parent PIDs misses it.
///
/// The child that `spawn` returns is only a go-between, which exits at once. The pipes lead to the real process.
pub fn disown(command: &mut Command) -> &mut Command {
    // Orphans come back to PID 1, which would then have a child that nobody waits for.
    if std::process::id() == 1 {
        return detach(command);
    }
    let before_exec = || {
        let go_between = rustix::process::getpid();
        // SAFETY: this process was itself just forked, so it has one thread, and both copies only make system calls.
        match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()),
            0 => {}
            // SAFETY: the call takes no pointers, and runs none of the exit handlers that were copied from the parent.
            _ => unsafe { libc::_exit(0) },
        }
        // The program starts only once it has been handed to another parent.
        while rustix::process::getppid() == Some(go_between) {
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok(())
    };
    // SAFETY: the closure only makes system calls and allocates nothing, as is required between fork and exec.
    detach(unsafe { command.pre_exec(before_exec) })
}

/// Gives up the role of child subreaper, which a program inherits through `exec`. It would undo `disown`.
pub fn stop_adopting_orphans() {
    // A kernel that refuses the call has no subreapers.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(None);
}

/// Whether this process ignores the signal, as `nohup` has it ignore SIGHUP.
pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros are a valid `sigaction`. With no new action, the call only writes the present one to it.
    unsafe {
        let mut present: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal.as_raw(), std::ptr::null(), &mut present) == 0
            && present.sa_sigaction == libc::SIG_IGN
    }
}

pub fn shell() -> PathBuf {
    "/bin/sh".into()
}

/// The signal that ended a process, if one did.
pub fn ending_signal(status: ExitStatus) -> Option<i32> {
    status.signal()
}

/// Raises the limit on open files. A stalled probe and its proxy hold three for each sample, so 1,024 are too few.
pub fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    // macOS refuses more than its `OPEN_MAX`, whatever the hard limit says.
    let most = if cfg!(target_os = "macos") { 10_240 } else { 65_536 };
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(most);
    if limit.current.is_some_and(|current| current < wanted) {
        // If this fails, running out of descriptors is reported where it happens.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Another handle on a standard stream, which shares no lock with the first.
pub fn duplicate(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

/// Makes an asynchronous reader of `end`, which must be a pipe.
pub fn read_pipe(end: impl AsFd) -> io::Result<PipeReader> {
    Ok(Box::new(pipe::Receiver::from_file(duplicate(end)?)?))
}

/// Where `make_fifo` can make a pipe that belongs to this folder.
pub fn fifo_path(folder: &Path, name: &str) -> PathBuf {
    folder.join(name)
}

/// Keeps a named pipe from ending before its writer has opened it.
pub struct FifoGuard(#[expect(dead_code, reason = "held only to be closed")] pipe::Sender);

/// Makes a named pipe that only this user can open.
pub fn make_fifo(path: &Path) -> io::Result<(PipeReader, FifoGuard)> {
    let name = std::ffi::CString::new(path.as_os_str().as_encoded_bytes())?;
    // SAFETY: `name` ends in a zero byte, and outlives the call.
    if unsafe { libc::mkfifo(name.as_ptr(), 0o600) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let options = pipe::OpenOptions::new();
    Ok((Box::new(options.open_receiver(path)?), FifoGuard(options.open_sender(path)?)))
}

/// Whether `path` is a file that this user may run.
pub fn is_executable(path: &Path) -> bool {
    path.is_file() && access(path, Access::EXEC_OK).is_ok()
}

/// Makes folders for their owner alone.
pub fn private_folder() -> DirBuilder {
    let mut builder = DirBuilder::new();
    builder.mode(0o700);
    builder
}

/// Makes files for their owner alone.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600);
    options
}

/// The permissions to ask for so that a temporary file ends up with those of any new file.
pub fn usual_permissions() -> Option<Permissions> {
    Some(Permissions::from_mode(0o666))
}

/// A value that changes when a file does, or when another takes its place:
/// its device, inode, size and time of change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileStamp(u64, u64, u64, i64, i64);

impl FileStamp {
    pub fn of(file: &std::fs::Metadata) -> Self {
        Self(file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec())
    }

    /// Whether this is the file that `earlier` was taken of, and no shorter than it was then.
    pub fn continues(&self, earlier: &Self) -> bool {
        (self.0, self.1) == (earlier.0, earlier.1) && self.2 >= earlier.2
    }
}
