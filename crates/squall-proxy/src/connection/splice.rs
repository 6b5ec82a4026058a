//! Moves bytes from socket to socket inside the kernel.
//!
//! A thread's connections share one pipe, which is empty between calls. So an idle connection holds
//! no pipe, and a rule that is armed later finds no bytes out of its reach.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

use bytes::Bytes;
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::net::TcpStream;

use crate::limits;

thread_local! {
    static PIPE: Cell<Option<(File, OwnedFd)>> = const { Cell::new(None) };
}

/// Takes what `from` has and, if `may_pass` then agrees, gives `to` what fits. Returns how much was
/// taken and the part that was not given, or `None` if only an ordinary read can tell what is next.
pub(super) fn transfer(
    from: &TcpStream,
    to: &TcpStream,
    may_pass: impl Fn() -> bool,
) -> io::Result<Option<(usize, Bytes)>> {
    // On an error the pipe is not put back, so no other connection can get what is left in it.
    let Some((mut outlet, inlet)) = PIPE.take().or_else(open) else { return Ok(None) };
    let moved = match splice(from, None, &inlet, None, limits::SPLICE_PIPE, SpliceFlags::NONBLOCK) {
        // The last three are how a sandbox says that it has no `splice`.
        Ok(0) | Err(Errno::AGAIN | Errno::INTR | Errno::NOSYS | Errno::INVAL | Errno::PERM) => None,
        Err(error) => return Err(error.into()),
        Ok(taken) => {
            let give = || splice(&outlet, None, to, None, taken, SpliceFlags::NONBLOCK);
            // A real failure shows again when the caller writes the rest.
            let given = if may_pass() { give().unwrap_or(0) } else { 0 };
            let mut rest = vec![0; taken - given];
            outlet.read_exact(&mut rest)?;
            Some((taken, rest.into()))
        }
    };
    PIPE.set(Some((outlet, inlet)));
    Ok(moved)
}

/// With no descriptor to spare, the caller copies.
fn open() -> Option<(File, OwnedFd)> {
    let (outlet, inlet) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
    // A smaller pipe only means more calls.
    let _ = fcntl_setpipe_size(&inlet, limits::SPLICE_PIPE);
    Some((outlet.into(), inlet))
}
