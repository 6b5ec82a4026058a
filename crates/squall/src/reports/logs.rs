//! Writes the whole logs of a run or a search into a folder beside its report.
//!
//! Logs go only into a folder that this very call has made, and only into new files. So they are never written through
//! a link or over someone's file, and that holds for an untrusted caller too.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use squall_core::event::{Event, Sink};
use squall_core::output::{Capture, Source};
use squall_core::words::printable;

use super::file::{file_stem, head_of, is_replaceable};
use crate::output;

/// How every log begins, by which a later run knows that it may remove the file.
const HEADING: &str = "# Squall kept this output of ";

/// A sink that keeps a run's captures until the run is over.
#[derive(Default)]
pub(crate) struct Logs(pub(crate) Vec<Capture>);

impl Sink for Logs {
    fn event(&mut self, _: &Event) {}

    fn logs(&mut self, logs: &[Capture]) {
        self.0 = logs.to_vec();
    }
}

/// The folder of the logs: `NAME.logs` beside the first of the reports that is not a device, a pipe or a link.
fn folder_beside(reports: [&Path; 2]) -> Option<PathBuf> {
    reports.into_iter().find(|report| is_replaceable(report)).map(|report| report.with_extension("logs"))
}

/// Removes the logs that an earlier call left beside these reports, and their folder if nothing else is in it.
pub(super) fn remove_stale(reports: [&Path; 2]) {
    let Some(folder) = folder_beside(reports).filter(|folder| !folder.is_symlink()) else { return };
    for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_named_so =
            name.ends_with(".log") && Source::ALL.iter().any(|source| name.starts_with(source.noun()));
        // A full disk may have left a log without even its heading.
        let is_ours = |file: fs::Metadata| {
            file.is_file() && (file.len() == 0 || head_of(&entry.path()).starts_with(HEADING))
        };
        if is_named_so && entry.metadata().is_ok_and(is_ours) {
            let _ = fs::remove_file(entry.path());
        }
    }
    let _ = fs::remove_dir(folder);
}

/// Writes the logs that are not empty, and returns a line that says where they are. A failure is only a warning, since
/// the verdict stands without them.
pub(super) fn write(reports: [&Path; 2], logs: &[Capture]) -> Option<String> {
    let folder = folder_beside(reports)?;
    let mut texts =
        logs.iter().map(|log| (log, log.whole_log())).filter(|(_, text)| !text.is_empty()).peekable();
    texts.peek()?;
    remove_stale(reports);
    let shown = printable(&folder.display().to_string());
    let why = match write_into(&folder, texts) {
        Ok(()) => return Some(format!("whole logs: {shown}")),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            "it is a link or a file, or holds files that Squall did not write; move it away".to_owned()
        }
        Err(error) => squall_os::error_text(&error),
    };
    output::warning(&format!("cannot write the logs to {shown}: {why}"));
    None
}

fn write_into<'a>(folder: &Path, texts: impl Iterator<Item = (&'a Capture, String)>) -> io::Result<()> {
    squall_os::private_folder().create(folder)?;
    let mut taken = HashSet::new();
    for (log, text) in texts {
        let noun = log.source().noun();
        let base =
            if log.name().is_empty() { noun.to_owned() } else { format!("{noun}-{}", file_stem(log.name())) };
        let mut stems = [base.clone()].into_iter().chain((2..).map(|number| format!("{base}-{number}")));
        let stem = stems.find(|stem| taken.insert(stem.to_lowercase())).unwrap_or_default();
        let mut file =
            squall_os::private_file().write(true).create_new(true).open(folder.join(stem + ".log"))?;
        let source = log.source().describe(log.name());
        file.write_all(
            format!("{HEADING}{source}, with the secrets that it knows masked.\n{text}").as_bytes(),
        )?;
    }
    Ok(())
}
