//! What Unix and Windows each do in their own way. Both files offer the same names.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub use unix::*;
#[cfg(windows)]
pub use windows::*;

/// The reading end of a pipe.
pub type PipeReader = Box<dyn tokio::io::AsyncRead + Send + Unpin>;
