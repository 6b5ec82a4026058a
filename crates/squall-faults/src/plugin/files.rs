//! Where a plugin's files are, and whether they can be trusted.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use squall_core::words::{alternatives, quote};
use squall_core::{Error, failed};
use squall_os::{error_text, is_executable};

pub(super) struct SpecFile {
    pub(super) path: PathBuf,
    /// The plugin's own folder, or that of all plugins.
    folder: PathBuf,
}

/// The spec files under `root`, in the order of their names, which decides a clash between kinds.
pub(super) fn specs(root: &Path, problems: &mut Vec<Error>) -> Vec<SpecFile> {
    let mut list = |folder: &Path| {
        let mut paths: Vec<PathBuf> = match folder.read_dir() {
            Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Vec::new()
            }
            Err(error) => {
                problems.push(failed!(
                    "cannot read the plugins in {}: {}",
                    folder.display(),
                    error_text(&error)
                ));
                Vec::new()
            }
        };
        paths.retain(|path| path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b".")));
        paths.sort();
        paths
    };
    let mut specs = Vec::new();
    for entry in list(root) {
        let (folder, paths) = if !entry.is_dir() {
            (root.to_owned(), vec![entry])
        } else if entry.ends_with("yaml") {
            (root.to_owned(), list(&entry))
        } else {
            (entry.clone(), [list(&entry), list(&entry.join("yaml"))].concat())
        };
        let found = paths.into_iter().filter(|path| is_spec(path));
        specs.extend(found.map(|path| SpecFile { path, folder: folder.clone() }));
    }
    specs
}

/// Whether a file is a spec, and not one of the scenarios that a plugin may bring.
fn is_spec(path: &Path) -> bool {
    let name = path.to_string_lossy();
    (name.ends_with(".yaml") || name.ends_with(".yml")) && !name.ends_with(".chaos.yaml")
}

impl SpecFile {
    /// Finds the executor: the first of its possible names that exists in `bin` or beside the spec.
    pub(super) fn executor(&self, programs: &[String], target: &str) -> Result<PathBuf, Error> {
        if let Some(path) = programs.iter().find(|program| program.contains('/')) {
            return Err(failed!("the program {} is a path", quote(path)).with_help("write its name alone"));
        }
        let stem = self.path.file_stem().unwrap_or_default().to_string_lossy();
        let family = stem.split_once("-spec").and_then(|(before, _)| before.rsplit('-').next());
        let family = family.map(|family| format!("chaos_{family}"));
        let mut names: Vec<&str> = programs.iter().map(String::as_str).collect();
        if names.is_empty() {
            names.extend([&*stem, target]);
            names.dedup();
        }
        names.extend(family.as_deref());
        let mut places =
            names.iter().flat_map(|name| [self.folder.join("bin").join(name), self.folder.join(name)]);
        let found = places.find(|place| place.is_file()).ok_or_else(|| {
            failed!(
                "there is no executor {} in {} or its `bin`",
                alternatives(names.iter().copied()),
                self.folder.display()
            )
            .with_help("name it under `programs`")
        })?;
        check_private(&self.folder)?;
        check_executor(&found)
    }
}

/// The executor's real path, if it is executable and only this user or root can change it.
pub(super) fn check_executor(path: &Path) -> Result<PathBuf, Error> {
    let real = check_private(path)?;
    if !is_executable(&real) {
        return Err(failed!("{} is not executable", path.display()).with_help("`chmod +x` makes it so"));
    }
    Ok(real)
}

/// Checks that only this user or root can change a file and its folder, since a plugin runs with Squall's rights.
#[cfg(unix)]
pub(super) fn check_private(path: &Path) -> Result<PathBuf, Error> {
    use std::os::unix::fs::MetadataExt;
    const WRITABLE_BY_OTHERS: u32 = 0o022;
    const STICKY: u32 = 0o1000;

    let cannot_read = |error| failed!("cannot read {}: {}", path.display(), error_text(&error));
    let real = path.canonicalize().map_err(cannot_read)?;
    for place in real.ancestors().take(2) {
        let about = place.metadata().map_err(cannot_read)?;
        if ![0, rustix::process::geteuid().as_raw()].contains(&about.uid()) {
            return Err(
                failed!("{} belongs to another user", place.display()).with_help("make it yours or root's")
            );
        }
        let guards_its_files = about.is_dir() && about.mode() & STICKY != 0;
        if about.mode() & WRITABLE_BY_OTHERS != 0 && !guards_its_files {
            return Err(
                failed!("others can write to {}", place.display()).with_help("`chmod go-w` stops that")
            );
        }
    }
    Ok(real)
}

#[cfg(windows)]
pub(super) fn check_private(_: &Path) -> Result<PathBuf, Error> {
    Err(failed!("plugins need Linux or macOS, where Squall can tell who may change their files"))
}
