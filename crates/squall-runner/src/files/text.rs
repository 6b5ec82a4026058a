//! Finds files and folders, and reads them as text.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use squall_core::diagnostic::Source;
use squall_core::document::MAX_FILE_BYTES;
use squall_os::FileStamp;

use crate::failure::{Failure, Result};

/// The scenario files of a folder: its `*.chaos.yaml` files, or if it has none, its other YAML files.
pub fn files_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files: Vec<PathBuf> =
        folder.read_dir()?.flatten().map(|entry| entry.path()).filter(|file| file.is_file()).collect();
    files.sort();
    let mut choices = [[".chaos.yaml", ".chaos.yml"], [".yaml", ".yml"]].into_iter().map(|endings| {
        let is_scenario = |file: &&PathBuf| {
            let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            !name.starts_with('.') && endings.iter().any(|ending| name.ends_with(ending))
        };
        files.iter().filter(is_scenario).cloned().collect::<Vec<_>>()
    });
    Ok(choices.find(|scenarios| !scenarios.is_empty()).unwrap_or_default())
}

pub fn read_source(path: &Path) -> Result<Source> {
    let mut bytes = Vec::new();
    let name = path.display().to_string();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| Failure::io("read", path, &error))? > MAX_FILE_BYTES {
        return Err(Failure::error(format!("{name} is too large: the limit is 1 MiB"))
            .help("split it into several files"));
    }
    let text = decode_text(&bytes)
        .ok_or_else(|| Failure::error(format!("{name} is not UTF-8 text")).help("save it as UTF-8"))?;
    Ok(Source { name, text })
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark, as Windows tools save it.
pub fn decode_text(bytes: &[u8]) -> Option<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
        (pairs, []) => {
            char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok()
        }
        _ => None,
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    // The YAML parser would take a NUL for the end of the file.
    text.filter(|text| !text.contains('\0'))
}

pub fn folder_of(file: &Path) -> Result<PathBuf> {
    // A pipe, such as /dev/stdin, has no folder worth running in.
    let folder = file
        .parent()
        .filter(|folder| file.is_file() && !file.starts_with("/dev/stdin") && !folder.as_os_str().is_empty());
    let folder = folder.unwrap_or(Path::new("."));
    folder.canonicalize().map_err(|error| Failure::io("find", folder, &error))
}

/// A stamp that changes when the file does, or `None` unless the path is a regular file.
pub fn stamp_of(path: &Path) -> Option<FileStamp> {
    path.metadata().ok().filter(|about| about.is_file()).map(|about| FileStamp::of(&about))
}

/// The relative path from one absolute folder to a path. Unlike an absolute path, it stays valid in another checkout.
pub fn relative_path(from: &Path, to: &Path) -> PathBuf {
    let shared = from.iter().zip(to).take_while(|(one, other)| one == other).count();
    from.iter().skip(shared).map(|_| "..".as_ref()).chain(to.iter().skip(shared)).collect()
}

/// Whether a path has a YAML extension. `real` must be canonical, so that a symbolic link cannot disguise another file.
pub fn is_yaml(real: &Path) -> bool {
    real.extension()
        .is_some_and(|ending| ["yaml", "yml"].iter().any(|each| ending.eq_ignore_ascii_case(each)))
}
