//! Processes as Squall needs them: known by more than a PID, and started so that they can be ended whole.
//!
//! This crate is internal to the `squall` binary and offers no stable Rust API.

mod browser;
mod environment;
mod error;
mod folder_lock;
mod group;
pub mod json_lines;
#[cfg(target_os = "linux")]
mod listing;
mod own;
mod platform;
mod process;
mod shell;
mod table;

use std::time::Duration;

pub use browser::open_browser;
pub use environment::{os_variable, variable};
pub use error::ProcessError;
pub use folder_lock::FolderLock;
pub use group::{Group, MARK_VARIABLE, Mark, ServiceGroups};
#[cfg(target_os = "linux")]
pub use listing::{ProcessInfo, list_processes, pids_on_port, pids_on_ports};
pub use own::{own_binary, own_command, take_own_name, takes_namespace_down};
pub use platform::*;
pub use process::{Callers, ProcessId};
pub use shell::{Exec, Held, Keep, Running, Shell, describe_exit};
use tokio::time::{Instant, sleep};

/// Polls `condition`, quickly at first, until it is true or `limit` has passed. Returns its last value.
pub async fn wait_until<E>(
    limit: Duration,
    mut condition: impl FnMut() -> Result<bool, E>,
) -> Result<bool, E> {
    let deadline = Instant::now() + limit;
    let mut pause = Duration::from_millis(1);
    while !condition()? {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(25));
    }
    Ok(true)
}

/// An error in plain words, without the `(os error 2)`.
pub fn error_text(error: &std::io::Error) -> String {
    let text = error.to_string();
    let text = text.split(" (os error").next().unwrap_or_default();
    let mut letters = text.chars();
    match (error.raw_os_error(), letters.next()) {
        (Some(_), Some(first)) => first.to_lowercase().chain(letters).collect(),
        _ => text.to_owned(),
    }
}
