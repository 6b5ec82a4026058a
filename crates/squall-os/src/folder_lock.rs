//! Numbered locks on a folder itself, which stay in force whatever is deleted inside it.
//!
//! Each is a read lock on one byte of the folder, and the kernel releases it when its holder dies.
//! They are only taken on Linux. Elsewhere, and on a filesystem that refuses them, none is ever held.

use std::fs::File;
use std::path::Path;

/// A lock that is held until it is dropped or its process dies.
pub struct FolderLock(#[expect(dead_code, reason = "held only to be closed")] File);

#[cfg(target_os = "linux")]
impl FolderLock {
    pub fn take(folder: &Path, number: i64) -> Option<Self> {
        Self::fcntl(folder, number, libc::F_OFD_SETLK, libc::F_RDLCK).map(|(folder, _)| Self(folder))
    }

    pub fn is_held(folder: &Path, number: i64) -> bool {
        Self::fcntl(folder, number, libc::F_OFD_GETLK, libc::F_WRLCK)
            .is_some_and(|(_, conflict)| conflict != libc::F_UNLCK)
    }

    /// Makes a lock request. Returns the open folder, and the kind of lock that the kernel answered with.
    fn fcntl(folder: &Path, number: i64, request: i32, kind: i32) -> Option<(File, i32)> {
        use std::os::fd::AsRawFd;

        let folder = File::open(folder).ok()?;
        // SAFETY: the structure holds only integers, so all zeros are a valid value.
        let mut lock: libc::flock = unsafe { std::mem::zeroed() };
        lock.l_type = kind as _;
        lock.l_start = number as _;
        lock.l_len = 1;
        // SAFETY: the descriptor is open, and `lock` is the structure that both requests take, and outlives the call.
        let status = unsafe { libc::fcntl(folder.as_raw_fd(), request, &raw mut lock) };
        (status == 0).then_some((folder, lock.l_type.into()))
    }
}

#[cfg(not(target_os = "linux"))]
impl FolderLock {
    pub fn take(_folder: &Path, _number: i64) -> Option<Self> {
        None
    }

    pub fn is_held(_folder: &Path, _number: i64) -> bool {
        false
    }
}
