//! Adds pushed events to their recordings, each event once.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;

use super::{ENDING, Index, MOST_FILES, Place, Recordings, Seen, find};
use crate::envelope::Envelope;
use crate::runs::Status;

const LARGEST_FILE: u64 = 256 << 20;

/// The field names are a public format.
#[derive(Default, Serialize)]
pub(crate) struct Receipt {
    accepted: usize,
    duplicates: usize,
    /// Those that came after their run's end.
    ignored: usize,
    #[serde(skip)]
    pub(crate) new: Vec<Envelope>,
}

pub(crate) enum Refusal {
    /// Trying again will not help.
    NoRoom(String),
    Failed(String),
}

/// What a batch adds to one run.
struct Addition {
    path: PathBuf,
    is_new: bool,
    length: u64,
    seen: Seen,
    started_at: Option<Timestamp>,
    has_ended: bool,
    lines: String,
}

impl Recordings {
    pub(crate) fn ingest(&self, events: Vec<Envelope>) -> Result<Receipt, Refusal> {
        let Place::Folder(folder) = &self.place else {
            return Err(Refusal::NoRoom("this server keeps no recordings".to_owned()));
        };
        // The lock is held until the files are written, so that a batch and its retry cannot both be new.
        let index = self.refreshed().map_err(Refusal::Failed)?;
        let mut additions = BTreeMap::new();
        let mut receipt = Receipt::default();
        for event in events {
            let to = additions.entry(event.run_id.clone());
            let to = to.or_insert_with(|| Addition::to(&index, folder, &event.run_id));
            if event.seq == 1 && to.seen.contains(1) && to.started_at.is_some_and(|then| then != event.ts) {
                return Err(Refusal::NoRoom(format!("another run has the id {}", event.run_id)));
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
        if index.len() + additions.values().filter(|addition| addition.is_new).count() > MOST_FILES {
            return Err(Refusal::NoRoom(format!("the folder holds {MOST_FILES} recordings; remove some")));
        }
        additions.iter().try_for_each(|(id, addition)| addition.check(id))?;
        for (id, addition) in additions {
            let written = fs::create_dir_all(folder).and_then(|()| addition.write());
            written.map_err(|error| {
                Refusal::Failed(format!("cannot record {id}: {}", squall_os::error_text(&error)))
            })?;
        }
        Ok(receipt)
    }
}

impl Addition {
    fn to(index: &Index, folder: &Path, id: &str) -> Self {
        let own = folder.join(format!("{id}.{ENDING}"));
        // An empty file is what a full disk leaves.
        let empty = index.get_key_value(&own).filter(|(_, indexed)| indexed.stamp.1 == 0);
        let known = find(index, id).or(empty);
        let indexed = known.map(|(_, indexed)| indexed);
        let summary = indexed.and_then(|indexed| indexed.summary.as_ref());
        Self {
            path: known.map_or(own, |(path, _)| path.clone()),
            is_new: known.is_none(),
            length: indexed.map_or(0, |indexed| indexed.stamp.1),
            seen: indexed.map(|indexed| indexed.seen.clone()).unwrap_or_default(),
            started_at: summary.map(|summary| summary.started_at),
            has_ended: summary.is_some_and(|summary| summary.status != Status::Running),
            lines: String::new(),
        }
    }

    fn check(&self, id: &str) -> Result<(), Refusal> {
        if self.is_new && self.path.symlink_metadata().is_ok() {
            return Err(Refusal::NoRoom(format!("{id}.{ENDING} holds something else; use another run id")));
        }
        if self.length + self.lines.len() as u64 > LARGEST_FILE {
            return Err(Refusal::NoRoom(format!("{id} would be over 256 MiB; stream it without samples")));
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
