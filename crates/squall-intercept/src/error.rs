//! Why connections cannot be trapped here.

use std::io;

use squall_os::error_text;

#[derive(Debug, thiserror::Error)]
pub enum TrapError {
    #[error("seccomp needs Linux on x86-64 or arm64")]
    Platform,
    #[error("the kernel is older than Linux 5.19, or has no seccomp")]
    OldKernel,
    #[error("another program already traps this one's system calls")]
    Occupied,
    #[error("seccomp is not allowed here: {}", error_text(.0))]
    Denied(io::Error),
    /// This says nothing about whether seccomp works here.
    #[error("{}", error_text(.0))]
    Io(#[from] io::Error),
}
