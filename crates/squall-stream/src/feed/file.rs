//! Writes a stream to a file, or to a named pipe.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::fs;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::task::JoinHandle;

use super::queue::Queue;
use crate::envelope::{Envelope, Outlet};

type Writer = Box<dyn AsyncWrite + Send + Unpin>;

#[derive(Clone, Debug)]
pub enum Place {
    File(PathBuf),
    /// As `RUNID.ndjson`.
    Folder(PathBuf),
}

pub struct FileSink {
    name: String,
    queue: Arc<Queue>,
    task: JoinHandle<()>,
}

impl FileSink {
    /// Needs a Tokio runtime. The file is made, or emptied, when the first event comes.
    pub fn new(place: Place) -> Self {
        let (Place::File(path) | Place::Folder(path)) = &place;
        let name = path.display().to_string();
        let queue = Arc::new(Queue::default());
        Self { name, task: tokio::spawn(write(place, queue.clone())), queue }
    }

    /// Writes what is left, for `limit` at most. The warnings are empty if nothing was lost.
    pub async fn finish(&self, limit: Duration) -> Vec<String> {
        let warnings = self.queue.finish(&self.name, limit).await;
        self.task.abort();
        warnings
    }
}

impl Drop for FileSink {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Outlet for FileSink {
    fn offer(&self, envelope: &Envelope) {
        self.queue.offer(envelope);
    }
}

async fn write(place: Place, queue: Arc<Queue>) {
    let mut opened = None;
    loop {
        queue.until(|state| state.waiting() > 0).await;
        let Some(batch) = queue.take() else { continue };
        let path = match &place {
            Place::File(path) => path.clone(),
            Place::Folder(folder) => folder.join(format!("{}.ndjson", batch.run_id)),
        };
        let writer = match opened.take() {
            Some(writer) => writer,
            None => open(&path, &queue).await.map_err(|error| squall_os::error_text(&error)),
        };
        // After one failure nothing more is written, since it could follow half a line.
        let writer = match writer {
            Ok(writer) => append(writer, &batch.text).await.map_err(|error| squall_os::error_text(&error)),
            failed => failed,
        };
        queue.settle(opened.insert(writer).as_ref().map(|_| ()).map_err(String::clone));
    }
}

async fn append(mut writer: Writer, text: &str) -> io::Result<Writer> {
    writer.write_all(text.as_bytes()).await?;
    writer.flush().await?;
    Ok(writer)
}

#[cfg_attr(windows, expect(unused_variables, reason = "only a pipe has a reader to wait for"))]
async fn open(path: &Path, queue: &Queue) -> io::Result<Writer> {
    #[cfg(unix)]
    if fs::metadata(path).await.is_ok_and(|about| std::os::unix::fs::FileTypeExt::is_fifo(&about.file_type()))
    {
        return open_pipe(path, queue).await;
    }
    fs::create_dir_all(path.parent().unwrap_or(path)).await?;
    Ok(Box::new(fs::File::create(path).await?))
}

#[cfg(unix)]
async fn open_pipe(path: &Path, queue: &Queue) -> io::Result<Writer> {
    const SEEK_READER_EVERY: Duration = Duration::from_millis(50);
    /// ENXIO.
    const NO_READER: i32 = 6;
    loop {
        match tokio::net::unix::pipe::OpenOptions::new().open_sender(path) {
            Err(error) if error.raw_os_error() == Some(NO_READER) => {
                queue.note_trouble("nobody reads it".to_owned());
                tokio::time::sleep(SEEK_READER_EVERY).await;
            }
            opened => return Ok(Box::new(opened?)),
        }
    }
}
