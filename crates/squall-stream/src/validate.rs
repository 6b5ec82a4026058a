//! Checks a recorded stream.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use serde::Serialize;
use squall_core::words::quote;
use squall_core::{Error, failed};
use squall_os::error_text;

use crate::envelope::{Envelope, MAX_BYTES, STARTED};
use crate::schema::check_data;

/// What is known of a stream that has no problem. The field names are a public format.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ValidStream {
    pub run_id: String,
    pub events: u64,
    /// Whether the stream has the event that ends its run.
    pub complete: bool,
}

/// Checks a recording. The error is its first problem, with the number of the line.
pub fn validate_file(path: &Path) -> Result<ValidStream, Error> {
    let file = File::open(path).map_err(|error| Error::failed(error_text(&error)))?;
    validate(BufReader::new(file))
}

fn validate(mut stream: impl BufRead) -> Result<ValidStream, Error> {
    let mut valid = ValidStream::default();
    for number in 1u64.. {
        let at_line = |error: Error| error.context(format!("line {number}"));
        match read_line(&mut stream).map_err(at_line)? {
            None => break,
            Some(line) if line.trim_ascii().is_empty() => {}
            Some(line) => Envelope::parse(&line).and_then(|event| valid.add(event)).map_err(at_line)?,
        }
    }
    if valid.events == 0 { Err(failed!("it has no events")) } else { Ok(valid) }
}

/// Whether `path` is a regular file, and not a link, that begins with an event.
pub fn is_recording(path: &Path) -> bool {
    let first_line = || read_line(&mut BufReader::new(File::open(path).ok()?)).ok()?;
    fs::symlink_metadata(path).is_ok_and(|about| about.is_file())
        && first_line().is_some_and(|line| Envelope::parse(&line).is_ok())
}

fn read_line(stream: &mut impl BufRead) -> Result<Option<Vec<u8>>, Error> {
    let mut line = Vec::new();
    match stream.take(MAX_BYTES as u64 + 1).read_until(b'\n', &mut line) {
        Ok(length) if length > MAX_BYTES => Err(failed!("it is longer than 8 MiB")),
        Ok(length) => Ok((length > 0).then_some(line)),
        Err(error) => Err(Error::failed(error_text(&error))),
    }
}

impl ValidStream {
    fn add(&mut self, event: Envelope) -> Result<(), Error> {
        let due = self.events + 1;
        if self.complete {
            return Err(failed!("an event follows the end of the run"));
        }
        if (due == 1) != (event.kind == STARTED) {
            return Err(failed!("`{STARTED}` must be the first event, and no other"));
        }
        if due > 1 && event.run_id != self.run_id {
            return Err(failed!("it is of run {}, not {}", quote(&event.run_id), quote(&self.run_id)));
        }
        if event.seq != due {
            return Err(failed!("`seq` is {}, where {due} is due", event.seq));
        }
        check_data(&event.kind, &event.data)?;
        *self = Self { complete: event.is_last(), run_id: event.run_id, events: due };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::envelope::FAILED;

    fn validate_events(events: &[(u64, &str)]) -> Result<(u64, bool), Error> {
        let data = serde_json::json!({ "name": "a", "faults": [], "hypotheses": [], "reason": "b" });
        let lines =
            events.iter().map(|(seq, kind)| Envelope::example(*seq, kind, data.clone()).to_line() + "\n");
        let valid = validate(lines.collect::<String>().as_bytes())?;
        Ok((valid.events, valid.complete))
    }

    #[test]
    fn a_stream_starts_once_counts_without_gaps_and_stops_at_its_end() {
        assert_eq!(validate_events(&[(1, STARTED), (2, "new")]), Ok((2, false)));
        assert_eq!(validate_events(&[(1, STARTED), (2, FAILED)]), Ok((2, true)));
        for (events, problem) in [
            (&[][..], "it has no events"),
            (&[(1, STARTED), (2, STARTED)], "line 2: `run.started` must be the first event, and no other"),
            (&[(1, STARTED), (3, "new")], "line 2: `seq` is 3, where 2 is due"),
            (&[(1, STARTED), (2, FAILED), (3, "new")], "line 3: an event follows the end of the run"),
        ] {
            assert_eq!(validate_events(events).unwrap_err().message, problem);
        }
    }
}
