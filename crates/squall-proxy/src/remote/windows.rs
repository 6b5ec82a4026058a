//! Connections between Squall's processes, over a named pipe. Only its owner may write to one.

use std::io;
use std::path::Path;
use std::time::Instant;

use tokio::net::windows::named_pipe::{ClientOptions, NamedPipeClient, NamedPipeServer, ServerOptions};

use super::ANSWER_LIMIT;
use crate::limits::ACCEPT_PAUSE;

const ERROR_PIPE_BUSY: i32 = 231;

fn pipe_name(path: &Path) -> String {
    format!(r"\\.\pipe\{}", path.to_string_lossy().replace(['\\', '/', '?', ':'], "-"))
}

pub(super) struct Listener {
    name: String,
    /// Each caller takes one instance of the pipe.
    waiting: NamedPipeServer,
}

impl Listener {
    pub(super) fn bind(path: &Path) -> io::Result<Self> {
        let name = pipe_name(path);
        Ok(Self { waiting: ServerOptions::new().first_pipe_instance(true).create(&name)?, name })
    }

    pub(super) async fn accept(&mut self) -> io::Result<NamedPipeServer> {
        let connected = self.waiting.connect().await;
        let taken = std::mem::replace(&mut self.waiting, ServerOptions::new().create(&self.name)?);
        connected.map(|()| taken)
    }
}

pub(super) async fn connect(path: &Path) -> io::Result<NamedPipeClient> {
    let deadline = Instant::now() + ANSWER_LIMIT;
    loop {
        match ClientOptions::new().open(pipe_name(path)) {
            Err(error) if error.raw_os_error() == Some(ERROR_PIPE_BUSY) && Instant::now() < deadline => {
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
            opened => return opened,
        }
    }
}
