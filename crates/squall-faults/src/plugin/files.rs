//! Where a plugin's files are, and whether they can be trusted.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use squall_core::words::{alternatives, quote};
use squall_os::{error_text, is_executable};

pub(super) struct SpecFile {
    pub(super) path: PathBuf,
    /// The plugin's own folder, or that of all plugins.
    folder: PathBuf,
}

/// In the order of their names, which settles a clash.
pub(super) fn specs(root: &Path, problems: &mut Vec<String>) -> Vec<SpecFile> {
    let mut list = |folder: &Path| {
        let mut paths: Vec<PathBuf> = match folder.read_dir() {
            Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Vec::new()
            }
            Err(error) => {
                problems.push(format!(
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

/// A plugin may bring scenarios with it.
fn is_spec(path: &Path) -> bool {
    let name = path.to_string_lossy();
    (name.ends_with(".yaml") || name.ends_with(".yml")) && !name.ends_with(".chaos.yaml")
}

impl SpecFile {
    /// The first of the names that it may have which is there, in `bin` or beside the spec.
    pub(super) fn executor(&self, programs: &[String], target: &str) -> Result<PathBuf, String> {
        if let Some(path) = programs.iter().find(|program| program.contains('/')) {
            return Err(format!("the program {} is a path\nhelp: write its name alone", quote(path)));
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
            format!(
                "there is no executor {} in {} or its `bin`\nhelp: name it under `programs`",
                alternatives(names.iter().copied()),
                self.folder.display()
            )
        })?;
        check_private(&self.folder)?;
        check_executor(&found)
    }
}

/// Its real path, if it can be run and only we can change it.
pub(super) fn check_executor(path: &Path) -> Result<PathBuf, String> {
    let real = check_private(path)?;
    if !is_executable(&real) {
        return Err(format!("{} is not executable\nhelp: `chmod +x` makes it so", path.display()));
    }
    Ok(real)
}

/// Whoever can change a plugin's file, or its folder, can run anything with our rights.
#[cfg(unix)]
pub(super) fn check_private(path: &Path) -> Result<PathBuf, String> {
    use std::os::unix::fs::MetadataExt;
    const WRITABLE_BY_OTHERS: u32 = 0o022;
    const STICKY: u32 = 0o1000;

    let cannot_read = |error| format!("cannot read {}: {}", path.display(), error_text(&error));
    let real = path.canonicalize().map_err(cannot_read)?;
    for place in real.ancestors().take(2) {
        let about = place.metadata().map_err(cannot_read)?;
        if ![0, rustix::process::geteuid().as_raw()].contains(&about.uid()) {
            return Err(format!(
                "{} belongs to another user\nhelp: make it yours or root's",
                place.display()
            ));
        }
        let guards_its_files = about.is_dir() && about.mode() & STICKY != 0;
        if about.mode() & WRITABLE_BY_OTHERS != 0 && !guards_its_files {
            return Err(format!("others can write to {}\nhelp: `chmod go-w` stops that", place.display()));
        }
    }
    Ok(real)
}

#[cfg(windows)]
pub(super) fn check_private(_: &Path) -> Result<PathBuf, String> {
    Err("plugins need Linux or macOS, where Squall can tell who may change their files".to_owned())
}
