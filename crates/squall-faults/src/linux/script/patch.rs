//! Code that is added to a script, and the hidden folder beside the script that belongs to it.
//!
//! A shell reads its script as it goes, so the script is never written to, only replaced. The code acts only once it has
//! counted the call in the hidden folder. Removing that folder therefore ends the fault even in a shell that has
//! already read the function.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};

use rustix::fs::{XattrFlags, fsetxattr, getxattr, listxattr};
use serde::{Deserialize, Serialize};
use squall_core::words::shell_word;

use super::source::find;
use crate::linux::file::lines::is_open_for_writing;
use crate::linux::file::location::{Entry, Identity, Location};

const LONGEST_SCRIPT: u64 = 4 << 20;
/// The kernel's limit on an extended attribute, and on the list of their names.
const LONGEST_ATTRIBUTE: usize = 64 << 10;
/// How often the removal of the hidden folder is tried. A script that runs as root can put a file back meanwhile.
const TRIES: usize = 100;

/// The file that grows by a byte for each call.
const CALLS: &str = "calls";
/// The file that grows by a byte for each call in which the added commands failed.
const FAILURES: &str = "failures";
/// A hard link to the script as it was.
const ORIGINAL: &str = "original";
/// A hard link to the changed script, by which it is known after a rename.
const CHANGED: &str = "changed";
/// The next version of the script, until it is complete.
const DRAFT: &str = "draft";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Patch {
    /// The name of the hidden folder.
    pub(crate) folder: String,
    code: String,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) calls: u64,
    pub(super) failures: u64,
}

pub(super) struct Script {
    entry: Entry,
    pub(super) text: Vec<u8>,
}

impl Script {
    pub(super) fn read(location: &Location) -> io::Result<Option<Self>> {
        let Some(entry) = location.entry()? else { return Ok(None) };
        let mut text = Vec::new();
        entry.open(File::options().read(true))?.take(LONGEST_SCRIPT + 1).read_to_end(&mut text)?;
        if text.len() as u64 > LONGEST_SCRIPT {
            return Err(io::Error::other("it is larger than 4MB"));
        }
        Ok(Some(Self { entry, text }))
    }

    /// The script's owner, group and mode.
    fn access(&self) -> (u32, u32, u32) {
        (self.entry.metadata.uid(), self.entry.metadata.gid(), self.entry.mode())
    }

    /// Writes a new file that differs from the script only in its text.
    fn copy_with(&self, text: &[u8], to: &Location) -> io::Result<()> {
        let mut file = create(to, 0o600)?;
        file.write_all(text)?;
        let (uid, gid, mode) = self.access();
        let made = file.metadata()?;
        if (made.uid(), made.gid()) != (uid, gid) {
            fchown(&file, Some(uid), Some(gid)).map_err(|_| {
                io::Error::other("a copy cannot be given its owner and group; run Squall as root")
            })?;
        }
        self.copy_attributes(&file);
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()
    }

    /// Copies the extended attributes, such as an ACL or an SELinux label, as far as the filesystem allows.
    fn copy_attributes(&self, to: &File) {
        let from = self.entry.handle();
        let (mut names, mut value) = (vec![0u8; LONGEST_ATTRIBUTE], vec![0u8; LONGEST_ATTRIBUTE]);
        let listed = listxattr(&from, &mut names[..]).unwrap_or(0);
        // An overlay's own attributes describe one inode.
        let names =
            names[..listed].split(|byte| *byte == 0).filter(|name| !name.starts_with(b"trusted.overlay."));
        for name in names {
            if let Ok(length) = getxattr(&from, name, &mut value[..]) {
                let _ = fsetxattr(to, name, &value[..length], XattrFlags::empty());
            }
        }
    }

    /// Renames `by` over the script, unless someone has changed the script since it was read.
    fn replace(&self, location: &Location, by: &Location) -> io::Result<()> {
        if Self::read(location)?.is_none_or(|now| now.text != self.text || is_open_for_writing(&now.entry)) {
            return Err(io::Error::other("someone else is writing to it"));
        }
        by.with_path(|from| location.with_path(|to| fs::rename(from, to)))
    }
}

impl Patch {
    /// The code adds no line of its own, and leaves `$?` as it was, which a function often begins by reading.
    pub(super) fn new(script: &Location, commands: &str) -> io::Result<Self> {
        let folder = script.hidden()?;
        let count_in = |name: &str| {
            let file = shell_word(&folder.path().join(name).to_string_lossy());
            format!("{{ command echo >>{file}; }} 2>/dev/null")
        };
        let (count_call, count_failure) = (count_in(CALLS), count_in(FAILURES));
        let code = format!(
            " squall_status=$?; if {count_call}; then {{ {commands}; }} || {count_failure} || :; fi; \
             (exit \"$squall_status\") && :;"
        );
        Ok(Self { folder: folder.name, code })
    }

    fn folder(&self, script: &Location) -> Location {
        Location { name: self.folder.clone(), ..script.clone() }
    }

    /// Replaces the script with a copy that has the code at `offset`.
    pub(super) fn put_in(&self, location: &Location, script: &Script, offset: usize) -> io::Result<()> {
        let folder = self.folder(location);
        folder.with_path(|path| DirBuilder::new().mode(0o700).create(path))?;
        // Whoever runs the script must be able to count a call.
        for name in [CALLS, FAILURES] {
            create(&folder.child(name), 0o622)?;
        }
        let draft = folder.child(DRAFT);
        let (before, after) = script.text.split_at(offset);
        script.copy_with(&[before, self.code.as_bytes(), after].concat(), &draft)?;
        // Without hard links the undo writes a copy, and does not follow a rename.
        for (from, name) in [(location, ORIGINAL), (&draft, CHANGED)] {
            let _ = from.with_path(|from| folder.child(name).with_path(|to| fs::hard_link(from, to)));
        }
        folder
            .entry()?
            .filter(|entry| entry.metadata.is_dir())
            .ok_or(ErrorKind::NotFound)?
            .set_mode(0o711)?;
        script.replace(location, &draft)
    }

    /// The calls so far. `None` if the script no longer has the code, or the code can no longer count.
    pub(super) fn tally(&self, location: &Location) -> io::Result<Option<Tally>> {
        let is_in_place =
            Script::read(location)?.is_some_and(|script| find(&script.text, &self.code).is_some());
        let length = |name| {
            Ok::<_, io::Error>(self.folder(location).child(name).entry()?.map(|entry| entry.metadata.len()))
        };
        let counts = length(CALLS)?.zip(length(FAILURES)?).filter(|_| is_in_place);
        Ok(counts.map(|(calls, failures)| Tally { calls, failures }))
    }

    /// The identity of the changed script, if it was ever made.
    pub(crate) fn identity(&self, location: &Location) -> Option<Identity> {
        Some(self.folder(location).child(CHANGED).entry().ok()??.identity())
    }

    /// Takes the code out of the script, and out of the file that the script was renamed to. Then ends the fault.
    pub(crate) fn take_out(&self, location: &Location, renamed: Option<&Location>) -> io::Result<()> {
        let cleaned = [location].into_iter().chain(renamed).try_for_each(|script| self.clean(script));
        // The folder goes even if the code stays, since the code does nothing without it.
        let folder = self.folder(location);
        let remove = || match folder.entry()? {
            Some(_) => folder.with_path(|path| fs::remove_dir_all(path)),
            None => Ok(()),
        };
        cleaned.and((0..TRIES).find_map(|_| remove().ok()).map_or_else(remove, Ok))
    }

    fn clean(&self, location: &Location) -> io::Result<()> {
        if !location.entry()?.is_some_and(|entry| entry.metadata.is_file()) {
            return Ok(());
        }
        let Some(script) = Script::read(location)? else { return Ok(()) };
        let mut text = script.text.clone();
        while let Some(start) = find(&text, &self.code) {
            text.drain(start..start + self.code.len());
        }
        if find(&text, &self.folder).is_some() {
            return Err(io::Error::other(
                "someone else has edited the added code, so it is kept; it no longer acts",
            ));
        }
        if text == script.text {
            return Ok(());
        }
        let folder = self.folder(location);
        let original = folder.child(ORIGINAL);
        if Script::read(&original)?.is_some_and(|was| was.text == text && was.access() == script.access()) {
            return script.replace(location, &original);
        }
        // An earlier try may have removed the folder, or left a draft in it.
        if folder.entry()?.is_none() {
            folder.with_path(|path| DirBuilder::new().mode(0o700).create(path))?;
        }
        let draft = folder.child(DRAFT);
        draft.entry()?.map_or(Ok(()), |entry| draft.remove(&entry))?;
        script.copy_with(&text, &draft)?;
        script.replace(location, &draft)
    }
}

/// Creates a file with exactly this mode, whatever the umask is.
fn create(location: &Location, mode: u32) -> io::Result<File> {
    let file =
        location.with_path(|path| File::options().write(true).create_new(true).mode(mode).open(path))?;
    file.set_permissions(Permissions::from_mode(mode))?;
    Ok(file)
}
