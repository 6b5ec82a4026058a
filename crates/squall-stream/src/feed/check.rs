//! Checks a recorded stream.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use serde::Serialize;
use squall_core::words::quote;

use super::format::check_data;
use crate::envelope::{Envelope, MAX_BYTES, STARTED};

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Checked {
    pub run_id: String,
    pub events: u64,
    /// It has its last event.
    pub complete: bool,
}

/// The error is the first problem, with its line.
pub fn check(mut stream: impl BufRead) -> Result<Checked, String> {
    let mut checked = Checked::default();
    for number in 1u64.. {
        let at_line = |why: String| format!("line {number}: {why}");
        match read_line(&mut stream).map_err(at_line)? {
            None => break,
            Some(line) if line.trim_ascii().is_empty() => {}
            Some(line) => Envelope::parse(&line).and_then(|event| checked.add(event)).map_err(at_line)?,
        }
    }
    if checked.events == 0 { Err("it has no events".to_owned()) } else { Ok(checked) }
}

/// Whether it is a plain file, and no link, that begins with an event.
pub fn is_recording(path: &Path) -> bool {
    let first_line = || read_line(&mut BufReader::new(File::open(path).ok()?)).ok()?;
    fs::symlink_metadata(path).is_ok_and(|about| about.is_file())
        && first_line().is_some_and(|line| Envelope::parse(&line).is_ok())
}

fn read_line(stream: &mut impl BufRead) -> Result<Option<Vec<u8>>, String> {
    let mut line = Vec::new();
    match stream.take(MAX_BYTES as u64 + 1).read_until(b'\n', &mut line) {
        Ok(length) if length > MAX_BYTES => Err("it is longer than 8 MiB".to_owned()),
        Ok(length) => Ok((length > 0).then_some(line)),
        Err(error) => Err(squall_os::error_text(&error)),
    }
}

impl Checked {
    fn add(&mut self, event: Envelope) -> Result<(), String> {
        let due = self.events + 1;
        if self.complete {
            return Err("an event follows the end of the run".to_owned());
        }
        if (due == 1) != (event.kind == STARTED) {
            return Err(format!("`{STARTED}` must be the first event, and no other"));
        }
        if due > 1 && event.run_id != self.run_id {
            return Err(format!("it is of run {}, not {}", quote(&event.run_id), quote(&self.run_id)));
        }
        if event.seq != due {
            return Err(format!("`seq` is {}, where {due} is due", event.seq));
        }
        check_data(&event.kind, &event.data)?;
        *self = Self { complete: event.is_last(), run_id: event.run_id, events: due };
        Ok(())
    }
}
