//! What the faults that run other programs share: `exec`, and the plugins.

use std::io;
use std::time::Duration;

use squall_os::{Group, wait_until};

/// How long a command whose runner died may go on before it is killed.
const ORPHAN_WAIT: Duration = Duration::from_secs(2);

/// This process's environment, which an undo record stores so that its command runs as the injecting one did.
pub(crate) fn environment() -> Vec<(String, String)> {
    let variables = std::env::vars_os();
    variables.filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())).collect()
}

/// Waits for an injecting command to exit, or ends it, since it could otherwise put the fault back during the undo.
pub(crate) async fn end_orphan(command: &Group) -> io::Result<()> {
    let has_exited = || command.leader().map_or(Ok(true), |leader| leader.is_alive().map(|alive| !alive));
    if wait_until(ORPHAN_WAIT, has_exited).await? { Ok(()) } else { command.end(Duration::ZERO).await }
}
