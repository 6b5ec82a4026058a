//! The process that lets trapped calls through once Squall no longer answers them.
//!
//! A filter cannot be removed. If nobody held its listener, every `connect` of a program that outlives Squall would
//! fail with `ENOSYS`. The keeper ends by itself when the last such program has.

use std::io::{self, PipeWriter};
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, poll};
use squall_os::{disown, own_command};

use super::listener::{Listener, let_through, receive};

/// The hidden subcommand that calls [`keep`].
pub const KEEPER_COMMAND: &str = "keeper";
/// How far from the bookmark an unanswered call is looked for. A call is answered within milliseconds.
const REACH: u64 = 4096;

/// Dropping this, or the death of Squall, closes the keeper's stdin and so sets it to work.
pub(super) struct Keeper {
    _stdin: PipeWriter,
}

impl Keeper {
    /// Starts the keeper, with the listener as its stdout and the bookmark as its stderr.
    pub(super) fn start(listener: &Listener) -> io::Result<Self> {
        let (stdin, writer) = io::pipe()?;
        let mut command = own_command(KEEPER_COMMAND);
        disown(&mut command).env_clear().stdin(stdin);
        let mut child = command
            .stdout(listener.descriptor.try_clone()?)
            .stderr(listener.bookmark.try_clone()?)
            .spawn()?;
        // The child is the keeper itself if Squall is PID 1, so the wait needs a thread of its own.
        std::thread::Builder::new().spawn(move || child.wait())?;
        Ok(Self { _stdin: writer })
    }
}

/// Does all that the keeper's process does.
pub fn keep() {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
        // A signal that is sent to every Squall process must leave this one.
        // SAFETY: ignoring a signal installs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    let stdout = io::stdout();
    let listener = stdout.as_fd();
    // A call that Squall had received is not delivered again, and its thread would wait for ever.
    let mut bookmark = [0; 8];
    if rustix::io::pread(io::stderr(), &mut bookmark, 0) == Ok(bookmark.len()) {
        let first = u64::from_ne_bytes(bookmark).wrapping_sub(REACH);
        (0..2 * REACH).for_each(|step| let_through(listener, first.wrapping_add(step)));
    }
    loop {
        let mut waiting = [PollFd::new(&listener, PollFlags::IN)];
        let _ = poll(&mut waiting, None);
        if waiting[0].revents().intersects(PollFlags::HUP | PollFlags::NVAL) {
            return;
        }
        if waiting[0].revents().contains(PollFlags::IN)
            && let Some(call) = receive(listener)
        {
            let_through(listener, call.id);
        }
    }
}
