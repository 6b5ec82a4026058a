//! Where a run's stream is written, and whether it may be.

use std::path::{Path, PathBuf};

use squall_stream::feed::{Place, RECORDINGS, is_recording};

use crate::failure::{CommandResult, Failure};
use crate::reports;

/// `suffix` sets the run apart from the others of its call.
pub(super) fn place(given: &Path, run_id: Option<&str>, suffix: &str) -> Place {
    if given.as_os_str() == "auto" {
        let named = |id| Place::File(Path::new(RECORDINGS).join(format!("{id}.ndjson")));
        return run_id.map_or_else(|| Place::Folder(RECORDINGS.into()), named);
    }
    // A pipe or a device takes one run after another, and loses none.
    if suffix.is_empty() || given.metadata().is_ok_and(|about| !about.is_file()) {
        return Place::File(given.to_owned());
    }
    let mut name = given.file_stem().unwrap_or_default().to_owned();
    name.push(suffix);
    if let Some(extension) = given.extension() {
        name.push(".");
        name.push(extension);
    }
    Place::File(given.with_file_name(name))
}

pub(super) fn check(path: &Path, others: &[&Path]) -> CommandResult<()> {
    let refuse = |why: &str| {
        let message = format!("cannot stream to {}: {why}", path.display());
        Err(Failure::refused(message).help("choose another path for --stream-file, or `auto`"))
    };
    let own = resolved(path);
    if others.iter().any(|other| other.file_name() == own.file_name() && resolved(other) == own) {
        return refuse("it is also a scenario or a report of this run");
    }
    reports::check_untrusted(&own, "ndjson", || is_recording(&own))
}

/// What the path will lead to once its folders have been made, as `new/../file` does.
fn resolved(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for part in &std::path::absolute(path).unwrap_or_else(|_| path.to_owned()) {
        if part == ".." {
            resolved.pop();
        } else {
            resolved.push(part);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    resolved
}
