//! Starts further copies of this program: workers, the watchdog, and what outlives a command.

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

/// Names this process `squall` whatever its file is called, so that faults know to spare it. Call it on the main thread.
pub fn take_own_name() {
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::set_name(c"squall");
}

/// Whether every other process in this PID namespace is killed when this one exits.
pub fn takes_namespace_down() -> bool {
    const WRAPPERS: [&str; 5] = ["tini", "tini-static", "docker-init", "dumb-init", "catatonit"];
    let own = std::process::id() as i32;
    let is_wrapped = || {
        crate::table::row_of(own).ok().flatten().is_some_and(|row| row.parent == 1)
            && std::fs::read_to_string("/proc/1/comm").is_ok_and(|init| WRAPPERS.contains(&init.trim_end()))
    };
    own == 1 || is_wrapped()
}
