//! Processes as Squall needs them: known by more than a PID, and started so that they can be ended whole.
//! Also the set-up that its HTTP clients share, and its certificates.
//!
//! This crate is internal to the `squall` binary and offers no stable Rust API.

mod group;
pub mod http;
mod own;
mod process;
mod shell;
mod survey;
pub mod tls;

use std::time::Duration;

pub use group::{Group, MARK_VARIABLE, Mark, ServiceGroups};
pub use own::{detach, own_binary, own_command};
pub use process::{ProcessId, Signal};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
pub use shell::{Exec, Held, Keep, Running, Shell, describe_exit};
pub use survey::{Callers, Surveyed, pids_on_port, survey, takes_namespace_down};
use tokio::time::{Instant, sleep};

/// Asks until the answer is yes or the time is up, quickly at first. Returns the last answer.
pub async fn wait_until<E>(
    limit: Duration,
    mut condition: impl FnMut() -> Result<bool, E>,
) -> Result<bool, E> {
    let (deadline, mut pause) = (Instant::now() + limit, Duration::from_millis(1));
    while !condition()? {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(25));
    }
    Ok(true)
}

/// A stalled probe and its proxy hold three descriptors a sample, which the usual 1,024 cannot cover.
pub fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(65_536);
    if limit.current.is_some_and(|current| current < wanted) {
        // If this fails, running out of descriptors is reported where it happens.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
}

/// Makes a named pipe that only this user can open.
pub fn make_fifo(path: &std::path::Path) -> std::io::Result<()> {
    Ok(rustix::fs::mkfifoat(rustix::fs::CWD, path, rustix::fs::Mode::RUSR | rustix::fs::Mode::WUSR)?)
}

/// Whether it is a file that this user may run.
pub fn is_executable(path: &std::path::Path) -> bool {
    path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}

/// An error in plain words, without the `(os error 2)`.
pub fn plain(error: &std::io::Error) -> String {
    let text = error.to_string();
    let text = text.split(" (os error").next().unwrap_or_default();
    let mut letters = text.chars();
    match (error.raw_os_error(), letters.next()) {
        (Some(_), Some(first)) => first.to_lowercase().chain(letters).collect(),
        _ => text.to_owned(),
    }
}
