//! Sends TERM to the first process of the container whose PID namespace the agent has joined.
//!
//! Within its own namespace, the kernel passes that process only the signals that it handles, and reports success for
//! the others too. So the runner believes only the restart that follows.

use squall_core::failed;
use squall_os::{ProcessId, Signal, error_text};

use crate::protocol::Confirmation;

/// The name of the mount namespace of a process.
fn mounts_of(process: &str) -> std::io::Result<std::path::PathBuf> {
    std::fs::read_link(format!("/proc/{process}/ns/mnt"))
}

pub(crate) fn first_process() -> Confirmation {
    let cannot =
        |error| failed!("the agent cannot signal the container's first process: {}", error_text(&error));
    // Another container has mounts of its own. Where they are the same, PID 1 is the agent itself.
    if mounts_of("1").ok() == Some(mounts_of("self").map_err(cannot)?) {
        let error = failed!("the agent does not see the container's processes");
        return Err(error.with_help("the container runtime must support `targetContainerName`"));
    }
    match ProcessId::of(1).map_err(cannot)? {
        Some(first) => first.signal(Signal::TERM).map(drop).map_err(cannot),
        None => Err(failed!("the container has no first process")),
    }
}
