//! Windows has no signals, process groups or file modes. Jobs, console events and inherited rights stand in for them.

use std::env;
use std::fs::{DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Read};
use std::os::windows::io::{AsHandle, AsRawHandle, HandleOrNull, OwnedHandle, RawHandle};
use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::ptr::{null, null_mut};
use std::time::SystemTime;

use tokio::io::AsyncWriteExt;
use tokio::net::windows::named_pipe::ServerOptions;
use tokio::process::Child;
use tokio::sync::oneshot;
use windows_sys::Win32::Foundation::{
    DuplicateHandle, HANDLE_FLAG_INHERIT, SetHandleInformation, WAIT_OBJECT_0,
};
use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, GenerateConsoleCtrlEvent};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, IsProcessInJob, OpenJobObjectW, TerminateJobObject,
};
use windows_sys::Win32::System::Threading::{
    CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW, GetCurrentProcess, INFINITE, OpenProcess,
    PROCESS_QUERY_LIMITED_INFORMATION, PROCESS_SYNCHRONIZE, PROCESS_TERMINATE, TerminateProcess,
    WaitForSingleObject,
};

use super::PipeReader;
use crate::table::{Environment, ProcessRow};

/// The PID of the process that started a command. Its descendants inherit it, but have other parents.
const STARTER_VARIABLE: &str = "SQUALL_STARTER";
const JOB_OBJECT_QUERY: u32 = 4;
const PIPE_BUFFER: usize = 16 << 10;

/// A stand-in for a Unix signal. Each but `CONT` ends a process at once, and a runner's watchdog then undoes its faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(i32);

impl Signal {
    pub const INT: Self = Self(2);
    pub const KILL: Self = Self(9);
    pub const TERM: Self = Self(15);
    pub const CONT: Self = Self(18);

    pub fn as_raw(self) -> i32 {
        self.0
    }

    /// The exit code that a Unix shell would report for this signal.
    fn exit_code(self) -> u32 {
        128 + self.0 as u32
    }
}

/// Whether the process is a command itself, and not something that a command left running.
pub(crate) fn is_command(row: &ProcessRow, environment: &Environment) -> bool {
    environment.has(&format!("{STARTER_VARIABLE}={}", row.parent))
}

pub(crate) fn kill_command(pid: i32) {
    let _ = Handle::open(pid).map(|process| process.signal(Signal::KILL));
}

/// # Safety
///
/// `handle` is null, or open and owned by nothing else.
unsafe fn own(handle: RawHandle) -> io::Result<OwnedHandle> {
    // SAFETY: the caller vouches for it.
    unsafe { HandleOrNull::from_raw_handle(handle) }.try_into().map_err(|_| io::Error::last_os_error())
}

fn check(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// A hold on one process, taken before its identity is checked so that its PID cannot change hands in between.
pub(crate) struct Handle(io::Result<OwnedHandle>);

impl Handle {
    pub(crate) fn open(pid: i32) -> Option<Self> {
        let pid = u32::try_from(pid).ok()?;
        // SAFETY: the call takes no pointers, and returns null or a new handle.
        Some(Self(unsafe { own(OpenProcess(PROCESS_TERMINATE | PROCESS_SYNCHRONIZE, 0, pid)) }))
    }

    /// Sends the signal, and says whether the process was still there.
    pub(crate) fn signal(&self, signal: Signal) -> io::Result<bool> {
        let process = self.0.as_ref().map_err(io::Error::kind)?;
        if signal == Signal::CONT {
            return Ok(true);
        }
        // SAFETY: the handle is open for as long as `self` lives.
        let ended = check(unsafe { TerminateProcess(process.as_raw_handle(), signal.exit_code()) });
        // One that is exiting already refuses to be ended.
        ended.map(|()| true).or_else(|error| if self.exits_within(1_000) { Ok(false) } else { Err(error) })
    }

    /// Blocks until the process exits. Returns false if the exit cannot be waited for.
    pub(crate) fn wait(&self) -> bool {
        self.exits_within(INFINITE)
    }

    fn exits_within(&self, milliseconds: u32) -> bool {
        let Ok(process) = &self.0 else { return false };
        // SAFETY: the handle is open for as long as `self` lives.
        unsafe { WaitForSingleObject(process.as_raw_handle(), milliseconds) == WAIT_OBJECT_0 }
    }
}

/// A command with what it has started: a job.
pub(crate) struct ProcessTree {
    job: OwnedHandle,
    pid: u32,
}

impl ProcessTree {
    fn name(leader: i32, mark: &str) -> Vec<u16> {
        format!("squall-{mark}-{leader}\0").encode_utf16().collect()
    }

    pub(crate) fn of(child: &Child, pid: i32, mark: &str) -> io::Result<Self> {
        let process = child.raw_handle().ok_or(io::ErrorKind::NotFound)?;
        let name = Self::name(pid, mark);
        // SAFETY: the attributes may be null, `name` ends in a zero, and the call returns null or a new handle.
        let job = unsafe { own(CreateJobObjectW(null(), name.as_ptr())) }?;
        let ours = job.as_raw_handle();
        let mut theirs = null_mut();
        // SAFETY: `job` and `child` keep both handles open, and `theirs` outlives the call. Both calls fail for a
        // command that has exited already.
        unsafe {
            AssignProcessToJobObject(ours, process);
            // A job loses its name with its last handle, so the command gets one to hand down.
            DuplicateHandle(GetCurrentProcess(), ours, process, &mut theirs, JOB_OBJECT_QUERY, 1, 0);
        }
        Ok(Self { job, pid: pid as u32 })
    }

    /// Returns a test for membership of a tree, which another process may have started.
    pub(crate) fn find(leader: i32, _session: i32, mark: &str) -> impl Fn(&ProcessRow) -> bool + use<> {
        let name = Self::name(leader, mark);
        // SAFETY: `name` ends in a zero, and the call returns null or a new handle.
        let job = unsafe { own(OpenJobObjectW(JOB_OBJECT_QUERY, 0, name.as_ptr())) };
        move |row| {
            // SAFETY: the call takes no pointers, and returns null or a new handle.
            let process = unsafe { own(OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION, 0, row.pid as u32)) };
            let mut is_member = 0;
            if let (Ok(job), Ok(process)) = (&job, &process) {
                // SAFETY: both handles are open, and `is_member` outlives the call.
                unsafe { IsProcessInJob(process.as_raw_handle(), job.as_raw_handle(), &mut is_member) };
            }
            is_member != 0 || row.pid == leader
        }
    }

    pub(crate) fn interrupt(&self) {
        // SAFETY: the call takes no pointers.
        unsafe { GenerateConsoleCtrlEvent(CTRL_BREAK_EVENT, self.pid) };
    }

    pub(crate) fn kill(&self) {
        // SAFETY: the handle is open for as long as `self` lives.
        unsafe { TerminateJobObject(self.job.as_raw_handle(), Signal::KILL.exit_code()) };
    }
}

/// Keeps the console's Ctrl-C from the command.
pub fn in_own_group(command: &mut Command) -> &mut Command {
    command.creation_flags(CREATE_NEW_PROCESS_GROUP).env(STARTER_VARIABLE, std::process::id().to_string())
}

/// Gives the process a hidden console of its own, and none of our standard streams.
pub fn detach(command: &mut Command) -> &mut Command {
    for stream in [io::stdin().as_raw_handle(), io::stdout().as_raw_handle(), io::stderr().as_raw_handle()] {
        // SAFETY: the call only marks a handle, and fails for one that is not open.
        unsafe { SetHandleInformation(stream, HANDLE_FLAG_INHERIT, 0) };
    }
    command.creation_flags(CREATE_NEW_PROCESS_GROUP | CREATE_NO_WINDOW)
}

/// The same as `detach`: without `fork`, the process stays our child.
pub fn disown(command: &mut Command) -> &mut Command {
    detach(command)
}

/// Does nothing, because no process adopts orphans on Windows.
pub fn stop_adopting_orphans() {}

/// Commands are written for `sh` everywhere. Git for Windows has one, beside the folder that it puts on `PATH`.
pub fn shell() -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&path).map(|folder| folder.join("sh.exe"));
    let with_git = env::split_paths(&path).filter(|folder| folder.join("git.exe").is_file());
    let mut places = on_path.chain(with_git.map(|folder| folder.with_file_name("bin").join("sh.exe")));
    places.find(|place| place.is_file()).unwrap_or("sh.exe".into())
}

/// The signal that ended a process, if one did.
pub fn ending_signal(status: ExitStatus) -> Option<i32> {
    let code = status.code()?;
    (code == windows_sys::Win32::Foundation::STATUS_CONTROL_C_EXIT).then_some(Signal::INT.0)
}

/// Does nothing, because Windows has no limit on open files to raise.
pub fn raise_descriptor_limit() {}

pub fn host_name() -> String {
    sysinfo::System::host_name().unwrap_or("a host".to_owned())
}

/// Another handle on a standard stream, which shares no lock with the first.
pub fn duplicate(stream: impl AsHandle) -> io::Result<File> {
    stream.as_handle().try_clone_to_owned().map(File::from)
}

/// A pipe without a name can only be read by blocking, so a thread does that.
pub fn read_pipe(end: impl AsHandle) -> io::Result<PipeReader> {
    let mut pipe = duplicate(end)?;
    let runtime = tokio::runtime::Handle::current();
    let (reader, mut relay) = tokio::io::duplex(PIPE_BUFFER);
    std::thread::Builder::new().spawn(move || {
        let mut chunk = vec![0; PIPE_BUFFER];
        while let Ok(length @ 1..) = pipe.read(&mut chunk)
            && runtime.block_on(relay.write_all(&chunk[..length])).is_ok()
        {}
    })?;
    Ok(Box::new(reader))
}

/// Where `make_fifo` can make a pipe that belongs to this folder.
pub fn fifo_path(folder: &Path, name: &str) -> PathBuf {
    format!(r"\\.\pipe\{}-{name}", folder.file_name().unwrap_or_default().display()).into()
}

/// Keeps a named pipe from ending before its writer has opened it.
pub struct FifoGuard(#[expect(dead_code, reason = "held only to be closed")] oneshot::Sender<()>);

/// Makes a named pipe that only this user can write to.
pub fn make_fifo(path: &Path) -> io::Result<(PipeReader, FifoGuard)> {
    let mut pipe = ServerOptions::new().first_pipe_instance(true).create(path)?;
    let (reader, mut relay) = tokio::io::duplex(PIPE_BUFFER);
    let (guard, dropped) = oneshot::channel();
    tokio::spawn(async move {
        let is_open = tokio::select! {
            biased;
            connected = pipe.connect() => connected.is_ok(),
            _ = dropped => false,
        };
        if is_open {
            let _ = tokio::io::copy(&mut pipe, &mut relay).await;
        }
    });
    Ok((Box::new(reader), FifoGuard(guard)))
}

pub fn is_executable(path: &Path) -> bool {
    path.is_file()
}

/// A new folder has the rights of the one that it is in, which in a user's profile are that user's alone.
pub fn private_folder() -> DirBuilder {
    DirBuilder::new()
}

/// Makes files with the rights of their folder, which in a user's profile are that user's alone.
pub fn private_file() -> OpenOptions {
    OpenOptions::new()
}

/// Returns `None`, because a temporary file already has the permissions of any new file.
pub fn usual_permissions() -> Option<Permissions> {
    None
}

/// A value that changes when a file does, or when another takes its place:
/// its size, and when it was made and changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileStamp(u64, Option<SystemTime>, Option<SystemTime>);

impl FileStamp {
    pub fn of(file: &std::fs::Metadata) -> Self {
        Self(file.len(), file.created().ok(), file.modified().ok())
    }

    /// Whether this is the file that `earlier` was taken of, and no shorter than it was then.
    pub fn continues(&self, earlier: &Self) -> bool {
        self.1 == earlier.1 && self.0 >= earlier.0
    }
}
