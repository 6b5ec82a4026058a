//! Sends a process one signal, and finds out whether the process took it.
//!
//! The kernel drops a signal that is ignored, and keeps one pending until a thread takes it. So a signal was taken if it
//! was not one to be dropped, and is no longer pending.

use std::io;

use procfs::process::{Process, Status, Task};
use squall_os::{ProcessId, Signal};

use crate::params::signal::AnySignal;

/// The signals that do nothing to a process without a handler.
const HARMLESS: [&str; 4] = ["CHLD", "CONT", "URG", "WINCH"];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fate {
    Taken,
    Ignored,
    /// The process blocks the signal and has not read it, or does not run.
    Pending,
}

/// A signal that has been sent.
pub(crate) struct Delivery {
    process: ProcessId,
    signal: AnySignal,
    is_ignored: bool,
}

impl Delivery {
    /// Sends the signal. `None` if the process has exited.
    pub(crate) fn send(process: &ProcessId, signal: AnySignal) -> io::Result<Option<Self>> {
        let is_heeded = is_heeded(process, signal);
        // While a thread is in `sigwait`, its mask does not show the signals that it waits for. It wakes only for those.
        let waiters: Vec<_> = threads(process)
            .filter(is_in_sigwait)
            .filter_map(|thread| Some((switches_if_asleep(&thread)?, thread)))
            .collect();
        // SAFETY: `AnySignal` is a valid signal. It goes only to other programs, so it cannot disturb a signal that the
        // C library uses in this one.
        if !process.signal(unsafe { Signal::from_raw_unchecked(signal.number()) })? {
            return Ok(None);
        }
        let has_woken = waiters.iter().any(|(before, thread)| switches_if_asleep(thread) != Some(*before));
        Ok(Some(Self { process: process.clone(), signal, is_ignored: !is_heeded && !has_woken }))
    }

    /// What has become of the signal so far.
    pub(crate) fn fate(&self) -> Fate {
        let is_pending = status(&self.process).is_none_or(|status| self.signal.is_in(status.shdpnd));
        match self.signal.name() {
            _ if self.is_ignored => Fate::Ignored,
            _ if self.process.is_doomed() => Fate::Taken,
            // The first process of a PID namespace survives SIGKILL from inside it.
            Some("KILL") if !is_pending => Fate::Ignored,
            _ if is_pending => Fate::Pending,
            _ => Fate::Taken,
        }
    }
}

fn status(process: &ProcessId) -> Option<Status> {
    Process::new(process.pid).and_then(|process| process.status()).ok()
}

fn threads(process: &ProcessId) -> impl Iterator<Item = Task> {
    Process::new(process.pid).and_then(|process| process.tasks()).into_iter().flatten().flatten()
}

/// Whether the process's masks show that the signal would not be dropped.
fn is_heeded(process: &ProcessId, signal: AnySignal) -> bool {
    let Some(status) = status(process) else { return false };
    let is_init = status.nspid.is_some_and(|pids| pids.last() == Some(&1));
    let blocks = |thread: Task| thread.status().ok().is_none_or(|status| signal.is_in(status.sigblk));
    match signal.name().unwrap_or_default() {
        "KILL" => true,
        "CONT" if process.is_stopped().unwrap_or(false) => true,
        _ if signal.is_in(status.sigcgt) => true,
        _ if signal.is_in(status.sigign) => false,
        // A process that blocks a signal in every thread may read it from a `signalfd`.
        name if is_init || HARMLESS.contains(&name) => threads(process).all(blocks),
        _ => true,
    }
}

fn is_in_sigwait(thread: &Task) -> bool {
    let read = |file| std::fs::read_to_string(format!("/proc/{}/task/{}/{file}", thread.pid, thread.tid));
    // Some kernels leave `wchan` empty, and `syscall` takes the right to trace the process.
    read("wchan").is_ok_and(|function| function.contains("sigtimedwait"))
        || read("syscall").is_ok_and(|call| call.starts_with(&format!("{} ", libc::SYS_rt_sigtimedwait)))
}

/// How often a thread has left the CPU. `None` if it is not asleep.
fn switches_if_asleep(thread: &Task) -> Option<u64> {
    let status = thread.status().ok().filter(|status| status.state.starts_with('S'))?;
    Some(status.voluntary_ctxt_switches? + status.nonvoluntary_ctxt_switches?)
}
