//! Writes a stream to a file, or to a named pipe.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use squall_core::Error;
use tokio::fs;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::task::JoinHandle;

use super::StreamSink;
use super::queue::Queue;
use crate::envelope::Envelope;

type Writer = Box<dyn AsyncWrite + Send + Unpin>;

/// Where a [`FileSink`] writes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum FileTarget {
    File(PathBuf),
    /// A folder, in which the file is named `RUNID.ndjson`.
    Folder(PathBuf),
}

pub(crate) struct FileSink {
    name: String,
    queue: Arc<Queue>,
    task: JoinHandle<()>,
}

impl FileSink {
    /// Starts the sink, which needs a Tokio runtime. The file is made or emptied when the first event comes.
    pub(crate) fn new(target: FileTarget) -> Self {
        let (FileTarget::File(path) | FileTarget::Folder(path)) = &target;
        let name = path.display().to_string();
        let queue = Arc::new(Queue::default());
        Self { name, task: tokio::spawn(write(target, queue.clone())), queue }
    }

    /// Writes the queued events for up to `limit`, and returns a warning for each way in which events were lost.
    pub(crate) async fn finish(&self, limit: Duration) -> Vec<String> {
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

impl StreamSink for FileSink {
    fn offer(&self, envelope: &Envelope) {
        self.queue.offer(envelope);
    }
}

async fn write(target: FileTarget, queue: Arc<Queue>) {
    let to_error = |error: io::Error| Error::failed(squall_os::error_text(&error));
    let mut opened = None;
    loop {
        queue.until(|state| state.waiting() > 0).await;
        let Some(batch) = queue.take() else { continue };
        let path = match &target {
            FileTarget::File(path) => path.clone(),
            FileTarget::Folder(folder) => folder.join(format!("{}.ndjson", batch.run_id)),
        };
        let writer = match opened.take() {
            Some(writer) => writer,
            None => open(&path, &queue).await.map_err(to_error),
        };
        // After one failure nothing more is written, since it could follow half a line.
        let writer = match writer {
            Ok(writer) => append(writer, &batch.text).await.map_err(to_error),
            Err(error) => Err(error),
        };
        queue.complete(opened.insert(writer).as_ref().map(|_| ()).map_err(Error::clone));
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
    /// `ENXIO`, with which opening a pipe fails while it has no reader.
    const NO_READER: i32 = 6;
    loop {
        match tokio::net::unix::pipe::OpenOptions::new().open_sender(path) {
            Err(error) if error.raw_os_error() == Some(NO_READER) => {
                queue.note_delay(Error::failed("nobody reads it"));
                tokio::time::sleep(SEEK_READER_EVERY).await;
            }
            opened => return Ok(Box::new(opened?)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::envelope::{POINT, SAMPLE, WARNING};

    /// The test has one thread, so the sink takes nothing until the test waits for it.
    #[tokio::test]
    async fn a_full_queue_drops_samples_then_points_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        let kinds = [SAMPLE, POINT, WARNING];
        for (each, kept) in
            [(4_000, [2_000, 4_000, 4_000]), (6_000, [0, 4_000, 6_000]), (11_000, [0, 0, 11_000])]
        {
            let sink = FileSink::new(FileTarget::File(path.clone()));
            for seq in 0..3 * each {
                sink.offer(&Envelope::example(seq as u64 + 1, kinds[seq % 3], serde_json::json!({})));
            }
            let warnings = sink.finish(Duration::from_secs(60)).await;
            let text = std::fs::read_to_string(&path).unwrap();
            let events: Vec<_> = text.lines().map(|line| Envelope::parse(line.as_bytes()).unwrap()).collect();
            assert_eq!(kinds.map(|kind| events.iter().filter(|event| event.kind == kind).count()), kept);
            assert!(events.is_sorted_by_key(|event| event.seq));
            let lacks = format!("lacks {} samples and {} points", each - kept[0], each - kept[1]);
            assert_eq!(warnings, [format!("{} fell behind, so its stream {lacks}", path.display())]);
        }
    }
}
