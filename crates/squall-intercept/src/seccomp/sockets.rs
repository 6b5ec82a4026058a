//! Gets hold of a program's own socket.
//!
//! `pidfd_getfd` copies it when it is needed. Docker's default profile denies that call, so there Squall makes each
//! TCP socket for the program, and keeps a copy until the socket connects or listens.

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Mutex;

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};
use socket2::{Protocol, Socket};

use super::listener::Call;
use super::lock;
use super::task::Task;

pub(super) enum Sockets {
    Copied,
    /// The sockets that Squall has made and still holds, by inode.
    Made(Mutex<HashMap<u64, Held>>),
}

pub(super) struct Held {
    socket: Socket,
    pid: i32,
    descriptor: i32,
}

/// Squall's copy of one of a program's TCP sockets.
///
/// It must be dropped soon. While it lives, the program's `close` neither frees the port nor leaves its epoll sets.
pub(super) struct Borrowed {
    pub(super) socket: Socket,
    pub(super) id: u64,
}

impl Sockets {
    pub(super) fn new() -> Self {
        let own = pidfd_open(getpid(), PidfdFlags::empty());
        match own.and_then(|own| pidfd_getfd(&own, own.as_raw_fd(), PidfdGetfdFlags::empty())) {
            Ok(_) => Self::Copied,
            Err(_) => Self::Made(Mutex::default()),
        }
    }

    pub(super) fn are_made_here(&self) -> bool {
        matches!(self, Self::Made(_))
    }

    /// Answers a call of `socket`. If that fails, the kernel makes the socket or gives the program its own error.
    pub(super) fn make(&self, call: Call) -> Option<()> {
        let Self::Made(held) = self else { return None };
        let task = Some(Task(call.thread)).filter(|task| task.shares_network())?;
        let [family, kind, protocol, ..] = call.data.args.map(|argument| argument as i32);
        let socket = Socket::new(family.into(), kind.into(), Some(protocol.into())).ok()?;
        let id = rustix::fs::fstat(&socket).ok()?.st_ino;
        let pid = task.process().pid;
        let descriptor = call.finish_with(socket.as_fd(), kind & libc::SOCK_CLOEXEC != 0)?;
        lock(held).insert(id, Held { socket, pid, descriptor });
        Some(())
    }

    /// The TCP socket behind a descriptor of process `pid`. `None` if it is anything else, or out of reach.
    pub(super) fn borrow(&self, task: Task, pid: i32, descriptor: i32) -> Option<Borrowed> {
        let id = task.socket_id(descriptor)?;
        let socket = match self {
            Self::Made(held) => lock(held).remove(&id)?.socket,
            Self::Copied => {
                let process = pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
                let copy = pidfd_getfd(process, descriptor, PidfdGetfdFlags::empty()).ok()?;
                // A thread may have a table of descriptors of its own.
                Some(copy).filter(|copy| rustix::fs::fstat(copy).is_ok_and(|file| file.st_ino == id))?.into()
            }
        };
        let is_tcp = matches!(socket.protocol(), Ok(Some(Protocol::TCP | Protocol::MPTCP)));
        is_tcp.then_some(Borrowed { socket, id })
    }

    /// Takes back a socket with which the program may try to connect again.
    pub(super) fn give_back(&self, Borrowed { socket, id }: Borrowed, pid: i32, descriptor: i32) {
        if let Self::Made(held) = self {
            lock(held).insert(id, Held { socket, pid, descriptor });
        }
    }

    /// Closes the copies of the sockets that their programs have closed. Says whether any copy is left.
    pub(super) fn sweep(&self) -> bool {
        let Self::Made(held) = self else { return false };
        let mut held = lock(held);
        held.retain(|id, copy| Task(copy.pid).socket_id(copy.descriptor) == Some(*id));
        !held.is_empty()
    }
}
