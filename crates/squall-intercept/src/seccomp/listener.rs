//! Receives trapped calls from the kernel, and answers them.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libc::{seccomp_data, seccomp_notif, seccomp_notif_addfd, seccomp_notif_resp};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;

/// Has the kernel switch straight between the caller and the thread that answers, on one CPU.
const SYNC_WAKE_UP: libc::c_ulong = 1;

pub(super) struct Listener {
    pub(super) descriptor: OwnedFd,
    /// Holds the id of the latest call, from which the keeper finds those that Squall left unanswered.
    pub(super) bookmark: File,
    latest: AtomicU64,
    lost: AtomicU64,
}

/// A system call whose thread is waiting. If it is dropped unanswered, the kernel carries it out as it was made.
pub(super) struct Call {
    listener: Arc<Listener>,
    id: u64,
    pub(super) thread: i32,
    pub(super) data: seccomp_data,
    is_answered: bool,
}

impl Listener {
    pub(super) fn new(descriptor: OwnedFd) -> io::Result<Self> {
        // Kernels before 6.6 refuse this, which makes calls slower and easier for a signal to interrupt.
        // SAFETY: this request takes its flags by value.
        unsafe { libc::ioctl(descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        let bookmark = memfd_create("squall-trap", MemfdFlags::CLOEXEC)?.into();
        Ok(Self { descriptor, bookmark, latest: AtomicU64::new(0), lost: AtomicU64::new(0) })
    }

    /// Takes the next call, once the descriptor is readable. Gives `None` if a signal has withdrawn it since.
    pub(super) fn receive(self: &Arc<Self>) -> Option<Call> {
        let seccomp_notif { id, pid, data, .. } = receive(self.descriptor.as_fd())?;
        let _ = self.bookmark.write_at(&id.to_ne_bytes(), 0);
        // The kernel numbers calls in sequence, from a random start.
        if let before @ 1.. = self.latest.swap(id, Relaxed) {
            self.lost.fetch_add(id.wrapping_sub(before).saturating_sub(1), Relaxed);
        }
        Some(Call { listener: self.clone(), id, thread: pid as i32, data, is_answered: false })
    }

    /// How many calls were withdrawn between the first and the latest that were received.
    pub(super) fn lost(&self) -> u64 {
        self.lost.load(Relaxed)
    }
}

impl Call {
    /// The first argument, which is a descriptor in most of the trapped calls.
    pub(super) fn descriptor(&self) -> i32 {
        self.data.args[0] as i32
    }

    /// Whether the thread still waits. If it does, its id has not passed to another since the call was made.
    pub(super) fn is_waiting(&self) -> bool {
        // SAFETY: the request reads one id, which outlives it.
        unsafe {
            libc::ioctl(self.listener.descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &self.id)
                == 0
        }
    }

    /// Ends the call with 0 or with an error, without carrying it out.
    pub(super) fn finish(mut self, result: Result<(), Errno>) {
        let error = result.map_or_else(|errno| -errno.raw_os_error(), |()| 0);
        send(self.listener.descriptor.as_fd(), seccomp_notif_resp { id: self.id, val: 0, error, flags: 0 });
        self.is_answered = true;
    }

    /// Ends the call by giving the program a copy of `file` as a new descriptor, and gives that descriptor's number.
    pub(super) fn finish_with(mut self, file: BorrowedFd<'_>, closes_on_exec: bool) -> Option<i32> {
        let request = seccomp_notif_addfd {
            id: self.id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: file.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: the request reads one `seccomp_notif_addfd`, which outlives it.
        let added = unsafe {
            libc::ioctl(self.listener.descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &request)
        };
        self.is_answered = added >= 0;
        self.is_answered.then_some(added)
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if !self.is_answered {
            let_through(self.listener.descriptor.as_fd(), self.id);
        }
    }
}

pub(super) fn receive(listener: BorrowedFd<'_>) -> Option<seccomp_notif> {
    // SAFETY: all zeros are a valid `seccomp_notif`, as the kernel demands, and the request writes only that value.
    unsafe {
        let mut call: seccomp_notif = std::mem::zeroed();
        (libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) == 0).then_some(call)
    }
}

/// Has the kernel carry out a call as it was made.
pub(super) fn let_through(listener: BorrowedFd<'_>, id: u64) {
    let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
    send(listener, seccomp_notif_resp { id, val: 0, error: 0, flags });
}

/// Any error but an interruption means that nobody waits for the answer.
fn send(listener: BorrowedFd<'_>, answer: seccomp_notif_resp) {
    // SAFETY: the request reads one `seccomp_notif_resp`, which outlives it.
    while unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) } != 0
        && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
    {}
}
