//! Reads a recording while it grows.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::PathBuf;

use super::BATCH;
use squall_stream::envelope::{Envelope, MAX_BYTES};

/// The longest line that is read. It is generous because another tool's last event may hold every sample of its run.
const LONGEST_LINE: u64 = 8 * MAX_BYTES as u64;
/// How many bytes identify a recording. They reach past the first event's run id and time.
const HEAD: u64 = 256;

pub(super) struct Tail {
    path: PathBuf,
    offset: u64,
    /// How the file began, which tells when another run has been written over it.
    head: Vec<u8>,
}

pub(super) enum TailRead {
    /// The events that were added. Lines that are not events are left out.
    Events(Vec<Envelope>),
    Nothing,
    /// Another run has been written over the file.
    Replaced,
}

impl Tail {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, offset: 0, head: Vec::new() }
    }

    pub(super) fn read(&mut self) -> io::Result<TailRead> {
        let mut file = File::open(&self.path)?;
        let mut head = Vec::new();
        (&file).take(HEAD).read_to_end(&mut head)?;
        if !head.starts_with(&self.head) || file.metadata()?.len() < self.offset {
            return Ok(TailRead::Replaced);
        }
        self.head = head;
        let from = file.seek(SeekFrom::Start(self.offset))?;
        let mut lines = BufReader::new(file);
        let mut line = Vec::new();
        let mut events = Vec::new();
        while events.len() < BATCH && self.offset - from < MAX_BYTES as u64 {
            line.clear();
            let length = (&mut lines).take(LONGEST_LINE).read_until(b'\n', &mut line)? as u64;
            match Envelope::parse(&line) {
                Ok(event) => events.push(event),
                // The writer may be in the middle of this line.
                Err(_) if !line.ends_with(b"\n") && length < LONGEST_LINE => break,
                Err(_) => {}
            }
            self.offset += length;
        }
        Ok(if self.offset == from { TailRead::Nothing } else { TailRead::Events(events) })
    }
}
