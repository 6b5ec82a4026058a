//! Adds pushed events to their recordings, each event once.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;
use squall_core::{Error, failed};

use super::{EXTENSION, Index, Location, MAX_FILES, Recordings, SeqSet, find};
use crate::store::StreamStatus;
use squall_stream::envelope::Envelope;

const LARGEST_FILE: u64 = 256 << 20;

/// The answer to a push, which counts its events. The field names are a public format.
#[derive(Default, Serialize)]
pub(crate) struct Receipt {
    accepted: usize,
    duplicates: usize,
    /// The events that came after their run's end.
    ignored: usize,
    #[serde(skip)]
    pub(crate) new: Vec<Envelope>,
}

pub(crate) enum IngestError {
    /// The batch clashes with another run or with a limit, so trying again will not help.
    Conflict(String),
    /// The files could not be read or written.
    Failed(Error),
}

/// What a batch adds to one run.
struct Addition {
    path: PathBuf,
    is_new: bool,
    length: u64,
    seen: SeqSet,
    started_at: Option<Timestamp>,
    has_ended: bool,
    lines: String,
}

impl Recordings {
    /// Appends the events that their recordings do not have yet.
    pub(crate) fn ingest(&self, events: Vec<Envelope>) -> Result<Receipt, IngestError> {
        let Location::Folder(folder) = &self.location else {
            return Err(IngestError::Conflict("this server keeps no recordings".to_owned()));
        };
        // The lock is held until the files are written, so that a batch and its retry cannot both be new.
        let index = self.refreshed().map_err(IngestError::Failed)?;
        let mut additions = BTreeMap::new();
        let mut receipt = Receipt::default();
        for event in events {
            let to = additions.entry(event.run_id.clone());
            let to = to.or_insert_with(|| Addition::to(&index, folder, &event.run_id));
            if event.seq == 1 && to.seen.contains(1) && to.started_at.is_some_and(|then| then != event.ts) {
                return Err(IngestError::Conflict(format!("another run has the id {}", event.run_id)));
            }
            if to.seen.contains(event.seq) {
                receipt.duplicates += 1;
            } else if to.has_ended {
                receipt.ignored += 1;
            } else {
                to.seen.insert(event.seq);
                to.has_ended = event.is_last();
                to.lines += &(event.to_line() + "\n");
                receipt.accepted += 1;
                receipt.new.push(event);
            }
        }
        additions.retain(|_, addition| !addition.lines.is_empty());
        if index.len() + additions.values().filter(|addition| addition.is_new).count() > MAX_FILES {
            return Err(IngestError::Conflict(format!(
                "the folder holds {MAX_FILES} recordings; remove some"
            )));
        }
        additions.iter().try_for_each(|(id, addition)| addition.check(id))?;
        for (id, addition) in additions {
            let written = fs::create_dir_all(folder).and_then(|()| addition.write());
            written.map_err(|error| {
                IngestError::Failed(failed!("cannot record {id}: {}", squall_os::error_text(&error)))
            })?;
        }
        Ok(receipt)
    }
}

impl Addition {
    fn to(index: &Index, folder: &Path, id: &str) -> Self {
        let own = folder.join(format!("{id}.{EXTENSION}"));
        // An empty file is what a full disk leaves.
        let empty = index.get_key_value(&own).filter(|(_, entry)| entry.stamp.length == 0);
        let known = find(index, id).or(empty);
        let entry = known.map(|(_, entry)| entry);
        let summary = entry.and_then(|entry| entry.summary.as_ref());
        Self {
            path: known.map_or(own, |(path, _)| path.clone()),
            is_new: known.is_none(),
            length: entry.map_or(0, |entry| entry.stamp.length),
            seen: entry.map(|entry| entry.seen.clone()).unwrap_or_default(),
            started_at: summary.map(|summary| summary.started_at),
            has_ended: summary.is_some_and(|summary| summary.status != StreamStatus::Running),
            lines: String::new(),
        }
    }

    fn check(&self, id: &str) -> Result<(), IngestError> {
        if self.is_new && self.path.symlink_metadata().is_ok() {
            return Err(IngestError::Conflict(format!(
                "{id}.{EXTENSION} holds something else; use another run id"
            )));
        }
        if self.length + self.lines.len() as u64 > LARGEST_FILE {
            return Err(IngestError::Conflict(format!(
                "{id} would be over 256 MiB; push it with --stream-push alone, which sends no samples"
            )));
        }
        Ok(())
    }

    fn write(&self) -> io::Result<()> {
        let mut file = OpenOptions::new().read(true).append(true).create_new(self.is_new).open(&self.path)?;
        let mut last = [b'\n'];
        if self.length > 0 {
            file.seek(SeekFrom::End(-1))?;
            file.read_exact(&mut last)?;
        }
        // A line that was broken off must not spoil the next.
        let gap = if last == [b'\n'] { "" } else { "\n" };
        file.write_all(format!("{gap}{}", self.lines).as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    use squall_stream::envelope::{FAILED, STARTED, WARNING};

    use crate::store::RunSource;

    fn event(seq: u64, kind: &str) -> Envelope {
        let event = serde_json::json!({
            "schema": squall_compat::stream::SCHEMA, "runId": "r", "seq": seq, "ts": "2026-01-01T00:00:00Z", "type": kind, "data": {},
        });
        serde_json::from_value(event).unwrap()
    }

    #[test]
    fn each_event_is_recorded_once_and_none_after_the_end() {
        let folder = tempfile::tempdir().unwrap();
        // Each batch goes to a new store, which knows only what is in the file.
        let store = || Recordings::in_folder(folder.path().to_owned(), Duration::MAX);
        let counts =
            |events| store().ingest(events).ok().map(|got| [got.accepted, got.duplicates, got.ignored]);
        assert_eq!(counts(vec![event(1, STARTED), event(3, WARNING)]), Some([2, 0, 0]));
        assert_eq!(counts(vec![event(1, STARTED), event(2, WARNING), event(3, WARNING)]), Some([1, 2, 0]));
        assert_eq!(counts(vec![event(4, FAILED), event(5, WARNING)]), Some([1, 0, 1]));
        let runs = store().list().unwrap();
        assert_eq!((runs.len(), runs[0].status, runs[0].events), (1, StreamStatus::Errored, Some(4)));

        let other_run = Envelope { ts: Timestamp::UNIX_EPOCH, ..event(1, STARTED) };
        assert!(matches!(store().ingest(vec![other_run]), Err(IngestError::Conflict(_))));
    }
}
