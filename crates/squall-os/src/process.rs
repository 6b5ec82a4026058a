//! One process, identified so that a reused PID or a reboot cannot be mistaken for it.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;
use std::time::Duration;

use procfs::ProcError;
use procfs::process::{Process, Stat};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
pub use rustix::process::Signal;
use rustix::process::{Pid, PidfdFlags, kill_process, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProcessId {
    pub pid: i32,
    /// In clock ticks since boot.
    pub start_time: u64,
    #[serde(flatten)]
    view: View,
}

/// The boot and the PID namespace in which a PID has its meaning.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct View {
    boot_id: String,
    pid_namespace: u64,
}

impl View {
    fn ours() -> io::Result<&'static Self> {
        static OURS: OnceLock<View> = OnceLock::new();
        if let Some(view) = OURS.get() {
            return Ok(view);
        }
        // In a PID namespace that kept its parent's /proc, every PID there would name another process.
        if std::fs::read_link("/proc/self")?.to_str() != Some(&std::process::id().to_string()) {
            return Err(io::Error::other("/proc belongs to another PID namespace"));
        }
        let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned();
        let pid_namespace = std::fs::metadata("/proc/self/ns/pid")?.ino();
        Ok(OURS.get_or_init(|| Self { boot_id, pid_namespace }))
    }
}

impl ProcessId {
    /// `None` if there is no such process.
    pub fn of(pid: i32) -> io::Result<Option<Self>> {
        stat_of(pid)?.as_ref().map(Self::from_stat).transpose()
    }

    pub fn own() -> io::Result<Self> {
        Self::of(std::process::id() as i32)?.ok_or(io::ErrorKind::NotFound.into())
    }

    pub(crate) fn from_stat(stat: &Stat) -> io::Result<Self> {
        Ok(Self { pid: stat.pid, start_time: stat.starttime, view: View::ours()?.clone() })
    }

    /// False after a reboot. An error in another PID namespace, from where nothing can be told.
    pub(crate) fn is_of_this_boot(&self) -> io::Result<bool> {
        let ours = View::ours()?;
        if self.view.boot_id == ours.boot_id && self.view.pid_namespace != ours.pid_namespace {
            return Err(io::Error::other(
                "it was recorded in another PID namespace, and cannot be reached from this one",
            ));
        }
        Ok(self.view.boot_id == ours.boot_id)
    }

    /// Its state, unless it has exited or its PID now belongs to another.
    pub(crate) fn stat(&self) -> io::Result<Option<Stat>> {
        if !self.is_of_this_boot()? {
            return Ok(None);
        }
        Ok(stat_of(self.pid)?.filter(|stat| stat.starttime == self.start_time && is_running(stat)))
    }

    pub fn is_alive(&self) -> io::Result<bool> {
        Ok(self.stat()?.is_some())
    }

    /// Blocks the thread for as long as the process is seen to live.
    pub fn wait_for_exit(&self) {
        let handle = Pid::from_raw(self.pid.max(0)).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        while self.is_alive().unwrap_or(false) {
            let woke = handle
                .as_ref()
                .is_some_and(|handle| poll(&mut [PollFd::new(handle, PollFlags::IN)], None).is_ok());
            // Without a pidfd, all that is left is to keep asking.
            std::thread::sleep(Duration::from_millis(if woke { 1 } else { 25 }));
        }
    }

    pub fn is_stopped(&self) -> io::Result<bool> {
        Ok(self.stat()?.is_some_and(|stat| matches!(stat.state, 'T' | 't')))
    }

    /// Whether it has a terminal that another process group is using.
    pub fn is_background_job(&self) -> bool {
        self.stat().ok().flatten().is_some_and(|stat| stat.tty_nr != 0 && stat.tpgid != stat.pgrp)
    }

    pub fn may_be_signalled(&self) -> bool {
        Pid::from_raw(self.pid.max(0))
            .is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(Errno::PERM))
    }

    /// Signals this very process, and says whether it was still there.
    pub fn signal(&self, signal: Signal) -> io::Result<bool> {
        let Some(pid) = Pid::from_raw(self.pid.max(0)) else { return Ok(false) };
        // Opened before the identity is checked, so the PID cannot change hands in between.
        let handle = pidfd_open(pid, PidfdFlags::empty());
        if !self.is_alive()? {
            return Ok(false);
        }
        let sent = match handle {
            Ok(handle) => pidfd_send_signal(handle, signal),
            // Old kernels and some seccomp profiles have no pidfd.
            Err(_) => kill_process(pid, signal),
        };
        match sent {
            Err(Errno::SRCH) => Ok(false),
            sent => Ok(sent.map(|()| true)?),
        }
    }
}

/// A zombie has exited, unless it is only the first of several threads.
pub(crate) fn is_running(stat: &Stat) -> bool {
    !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1
}

pub(crate) fn stat_of(pid: i32) -> io::Result<Option<Stat>> {
    match Process::new(pid).and_then(|process| process.stat()) {
        Ok(stat) => Ok(Some(stat)),
        Err(ProcError::NotFound(_) | ProcError::Incomplete(_)) => Ok(None),
        Err(ProcError::Io(error, _)) if error.raw_os_error() == Some(Errno::SRCH.raw_os_error()) => Ok(None),
        Err(error) => Err(io::Error::other(error)),
    }
}

/// Every process that is running, with its state.
pub(crate) fn all() -> io::Result<impl Iterator<Item = (Process, Stat)>> {
    let processes = procfs::process::all_processes().map_err(io::Error::other)?.flatten();
    Ok(processes.filter_map(|process| process.stat().ok().filter(is_running).map(|stat| (process, stat))))
}
