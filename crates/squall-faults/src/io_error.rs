//! Turns the errors of system calls into Squall's own.

use std::fmt::Display;
use std::io;

use squall_core::{Error, failed};
use squall_os::error_text;

/// The system's own words for an I/O error, where the caller supplies the context.
pub(crate) fn io_failure(error: io::Error) -> Error {
    Error::failed(error_text(&error))
}

/// Turns an I/O error into the message "cannot WHAT: WHY".
pub(crate) fn cannot<E: Into<io::Error>>(what: impl Display) -> impl Fn(E) -> Error {
    move |error| failed!("cannot {what}: {}", error_text(&error.into()))
}

/// Runs file operations on a thread of their own, since a network filesystem can hang.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(Error::failed(error)))
}
