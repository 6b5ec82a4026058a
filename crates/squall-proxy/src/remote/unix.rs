//! Connections between Squall's processes, over a Unix socket.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixStream};

/// A socket's path may have only about 100 bytes, so on Linux it is named through its open folder.
fn short_path(path: &Path) -> io::Result<(File, PathBuf)> {
    let folder = File::open(path.parent().unwrap_or(Path::new(".")))?;
    let through_folder = Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd()))
        .join(path.file_name().unwrap_or_default());
    Ok((folder, if cfg!(target_os = "linux") { through_folder } else { path.to_owned() }))
}

pub(super) struct Listener(UnixListener);

impl Listener {
    pub(super) fn bind(path: &Path) -> io::Result<Self> {
        let (_folder, path) = short_path(path)?;
        UnixListener::bind(path).map(Self)
    }

    pub(super) async fn accept(&mut self) -> io::Result<UnixStream> {
        Ok(self.0.accept().await?.0)
    }
}

pub(super) async fn connect(path: &Path) -> io::Result<UnixStream> {
    let (_folder, path) = short_path(path)?;
    UnixStream::connect(path).await
}
