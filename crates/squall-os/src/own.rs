//! Starts further copies of this program: workers, the watchdog, and what outlives a command.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::MARK_VARIABLE;

/// This program's file, even if it has been replaced or removed since it started.
pub fn own_binary() -> PathBuf {
    let still_open = || format!("/proc/{}/exe", std::process::id()).into();
    std::env::current_exe().ok().filter(|path| path.exists()).unwrap_or_else(still_open)
}

/// One of this program's subcommands, with pipes for its stdin and stdout and no stderr.
pub fn own_command(subcommand: &str) -> Command {
    let mut command = Command::new(own_binary());
    // It keeps no filesystem busy, and is not swept up with a service that happened to start it.
    command.arg(subcommand).current_dir("/").env_remove(MARK_VARIABLE);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    command
}

/// Gives the process its own session, and none of the descriptors that our caller left open.
pub fn detach(command: &mut Command) -> &mut Command {
    let before_exec = || {
        rustix::process::setsid()?;
        // SAFETY: the call takes no pointers, and only marks descriptors. An old kernel refuses it, which is harmless.
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
        Ok(())
    };
    // SAFETY: the closure makes two system calls and allocates nothing, as is required between fork and exec.
    unsafe { command.pre_exec(before_exec) }
}
