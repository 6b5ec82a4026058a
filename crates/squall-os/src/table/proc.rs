//! Linux's processes, read from `/proc`.

use std::ffi::CString;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use procfs::ProcError;
use procfs::process::{Process, Stat, StatFlags};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;

use super::{PidScope, ProcessRow};
use crate::error::ProcessError;

const LARGEST_ENVIRONMENT: u64 = 4 << 20;
/// The descriptor that holds a command's label. It is above those that shells and programs expect to be free.
const LABEL_DESCRIPTOR: i32 = 187;

pub(crate) fn scope() -> io::Result<PidScope> {
    // In a PID namespace that kept its parent's /proc, every PID there would name another process.
    if std::fs::read_link("/proc/self")?.to_str() != Some(&std::process::id().to_string()) {
        return Err(ProcessError::ForeignProcfs.into());
    }
    let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned();
    Ok(PidScope { boot_id, pid_namespace: std::fs::metadata("/proc/self/ns/pid")?.ino() })
}

impl From<&Stat> for ProcessRow {
    fn from(stat: &Stat) -> Self {
        Self {
            pid: stat.pid,
            parent: stat.ppid,
            group: stat.pgrp,
            session: stat.session,
            start_time: stat.starttime,
            is_running: is_running(stat),
            is_stopped: matches!(stat.state, 'T' | 't'),
            // Children that have ended count too, or a script that runs many short programs would look idle.
            cpu: std::time::Duration::from_millis(
                (stat.utime + stat.stime).saturating_add_signed(stat.cutime + stat.cstime) * 1000
                    / procfs::ticks_per_second(),
            ),
        }
    }
}

pub(crate) fn row_of(pid: i32) -> io::Result<Option<ProcessRow>> {
    Ok(stat_of(pid)?.as_ref().map(ProcessRow::from))
}

/// Whether SIGKILL is on its way to the process, or its first thread has begun to exit.
pub(crate) fn is_exiting(pid: i32) -> bool {
    let Ok(process) = Process::new(pid) else { return false };
    let sigkill = 1 << (libc::SIGKILL - 1);
    process.status().is_ok_and(|status| (status.sigpnd | status.shdpnd) & sigkill != 0)
        || process.stat().is_ok_and(|stat| stat.flags & StatFlags::PF_EXITING.bits() != 0)
}

/// Every process that is running.
pub(crate) fn all() -> io::Result<impl Iterator<Item = (ProcessRow, Environment)>> {
    Ok(running()?.map(|(process, stat)| (ProcessRow::from(&stat), Environment(process))))
}

/// A process's environment, which is read only when it is asked about.
pub(crate) struct Environment(Process);

impl Environment {
    /// Whether the environment holds `wanted`, which is `NAME=VALUE`.
    pub(crate) fn has(&self, wanted: &str) -> bool {
        let mut environment = Vec::new();
        let file = self.0.open_relative("environ");
        let read = file.map(|file| file.take(LARGEST_ENVIRONMENT).read_to_end(&mut environment));
        read.is_ok() && environment.split(|byte| *byte == 0).any(|variable| variable == wanted.as_bytes())
    }

    pub(crate) fn has_label(&self, label: &str) -> bool {
        let file = std::fs::read_link(format!("/proc/{}/fd/{LABEL_DESCRIPTOR}", self.0.pid));
        file.is_ok_and(|file| file.to_str() == Some(&format!("/memfd:{label} (deleted)")))
    }
}

/// Gives the command an empty open file of that name. A daemon that overwrites its environment still has it.
pub(crate) fn label(command: &mut Command, label: &str) -> io::Result<()> {
    let name = CString::new(label)?;
    let before_exec = move || {
        // If this fails, the command can still be found by the mark in its environment.
        if let Ok(file) = memfd_create(name.as_c_str(), MemfdFlags::CLOEXEC) {
            // SAFETY: the call takes no pointers. What it may replace belongs to this child alone, which is about to exec.
            unsafe { libc::dup2(file.as_raw_fd(), LABEL_DESCRIPTOR) };
        }
        Ok(())
    };
    // SAFETY: the closure only makes system calls and allocates nothing, as is required between fork and exec.
    unsafe { command.pre_exec(before_exec) };
    Ok(())
}

/// Whether the process has not exited. A zombie still runs if only the first of its threads has ended.
fn is_running(stat: &Stat) -> bool {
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

pub(crate) fn running() -> io::Result<impl Iterator<Item = (Process, Stat)>> {
    let processes = procfs::process::all_processes().map_err(io::Error::other)?.flatten();
    Ok(processes.filter_map(|process| process.stat().ok().filter(is_running).map(|stat| (process, stat))))
}
