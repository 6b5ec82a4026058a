//! Checks and writes the file of one report.

use std::collections::HashSet;
use std::fs::{self, OpenOptions};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use squall_runner::{Failure, Trust};
use tempfile::NamedTempFile;

use crate::output::CommandResult;

const LONGEST_FILE_STEM: usize = 60;

/// Whether a file that begins like this is the HTML report of a run.
pub(crate) fn is_run_page(head: &str) -> bool {
    let verdicts = ["<title>Held: ", "<title>Violated: ", "<title>Inconclusive: "];
    head.starts_with("<!DOCTYPE html>") && verdicts.iter().any(|title| head.contains(title))
}

/// Whether a file that begins like this is the picture of a dependency map.
pub(crate) fn is_picture(head: &str) -> bool {
    head.starts_with("<svg ") && head.contains("<title>Squall map: ")
}

/// Under `--untrusted`, a file that is to be written must have the `ending`, and be new or an earlier one of its kind.
pub(crate) fn check_untrusted(
    path: &Path,
    ending: &str,
    trust: Trust,
    is_ours: impl FnOnce() -> bool,
) -> CommandResult<()> {
    let problem = match path.symlink_metadata() {
        _ if !trust.is_untrusted() || path == Path::new("/dev/null") => return Ok(()),
        _ if path.extension().is_none_or(|found| found != ending) => format!("does not end in .{ending}"),
        Ok(existing) if !(existing.is_file() && is_ours()) => "exists, and is not a report".to_owned(),
        _ => return Ok(()),
    };
    Err(Failure::refused(format!("{} {problem}", path.display()))
        .help(format!("under --untrusted, name a new .{ending} file or one that Squall wrote")))
}

/// The first bytes of a file as text. It is empty if the file cannot be read.
pub(crate) fn head_of(path: &Path) -> String {
    let mut head = Vec::new();
    let _ = fs::File::open(path).and_then(|file| file.take(16 << 10).read_to_end(&mut head));
    String::from_utf8_lossy(&head).into_owned()
}

/// Checks that each path is writable, and would not replace one of the `inputs` or another of the `paths`.
pub(crate) fn check<'a>(paths: impl IntoIterator<Item = &'a PathBuf>, inputs: &[&Path]) -> CommandResult<()> {
    let mut taken: HashSet<PathBuf> = inputs.iter().map(|input| identity(input)).collect();
    for path in paths {
        check_writable(path).map_err(|error| cannot_write(path, &error))?;
        let is_stream = path.metadata().is_ok_and(|existing| !existing.is_file());
        if !is_stream && !taken.insert(identity(path)) {
            let message = format!("the report {} would replace a scenario or another report", path.display());
            return Err(Failure::refused(message).help("give each its own path"));
        }
    }
    Ok(())
}

/// A scenario's name as a file name that stays inside its folder.
pub(crate) fn file_stem(name: &str) -> String {
    let safe = |c: char| if c.is_alphanumeric() || "-_.".contains(c) { c } else { '-' };
    let stem: String = name.chars().take(LONGEST_FILE_STEM).map(safe).collect();
    Some(stem.trim_matches(['.', '-'])).filter(|stem| !stem.is_empty()).unwrap_or("scenario").to_owned()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A path that is the same for two spellings of one file, whether or not it exists.
pub(super) fn identity(path: &Path) -> PathBuf {
    let in_folder =
        || folder_of(path).canonicalize().map(|folder| folder.join(path.file_name().unwrap_or_default()));
    path.canonicalize().or_else(|_| in_folder()).unwrap_or_else(|_| path.to_owned())
}

/// Whether the path may be replaced by a new file. A device, a pipe or a link is written through instead.
pub(super) fn is_replaceable(path: &Path) -> bool {
    !path.symlink_metadata().is_ok_and(|existing| !existing.is_file())
}

fn check_writable(path: &Path) -> io::Result<()> {
    match path.metadata() {
        Ok(existing) if existing.is_file() || existing.is_dir() => {
            drop(OpenOptions::new().append(true).open(path)?)
        }
        Ok(_) => return Ok(()),
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        Err(_) if path.as_os_str().to_string_lossy().ends_with('/') => {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        Err(_) => _ = folder_of(path).metadata()?,
    }
    if is_replaceable(path) { draft_beside(path).map(drop) } else { Ok(()) }
}

fn draft_beside(path: &Path) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    if let Some(permissions) = squall_os::usual_permissions() {
        builder.permissions(permissions);
    }
    let draft = builder.prefix(".squall").tempfile_in(folder_of(path));
    // The message from `tempfile` would name the temporary file, so only the error's kind is kept.
    draft.map_err(|error| error.kind().into())
}

/// Replaces the file atomically, so that a failure never leaves half a report.
pub(crate) fn write(path: &Path, text: &str) -> CommandResult<()> {
    let written = if is_replaceable(path) {
        draft_beside(path).and_then(|draft| {
            draft.as_file().write_all(text.as_bytes())?;
            draft.persist(path).map(drop).map_err(|failed| failed.error)
        })
    } else {
        fs::write(path, text)
    };
    written.map_err(|error| cannot_write(path, &error))
}

fn cannot_write(path: &Path, error: &io::Error) -> Failure {
    Failure::io("write the report", path, error)
        .help("choose a file in a folder that exists and that you can write to")
}
