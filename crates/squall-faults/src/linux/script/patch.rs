//! Code that is added to a script, and the hidden folder beside the script that belongs to it.
//!
//! A shell reads its script as it goes, so the script is never written to, only replaced. The code acts only once it has
//! counted the call in the hidden folder. Removing the counters therefore ends the fault even in a shell that has
//! already read the function. The rest of the folder stays until the code is gone, since the undo finds the script by it.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};

use rustix::fs::{XattrFlags, fsetxattr, getxattr, listxattr};
use serde::{Deserialize, Serialize};

use super::code::{Addition, CALLS, FAILURES, LIVE, MESSAGE};
use super::source::find;
use crate::linux::file::lines::is_open_for_writing;
use crate::linux::file::location::{Entry, Identity, Location};

/// The limit on a script that is to be patched. The undo has none, since the script may have grown.
const LONGEST_SCRIPT: usize = 4 << 20;
/// The mask that keeps every bit of a mode.
const WHOLE_MODE: u32 = 0o7777;
/// How much of a file is searched at a time.
const BLOCK: u64 = 64 << 10;
/// The kernel's limit on an extended attribute, and on the list of their names.
const LONGEST_ATTRIBUTE: usize = 64 << 10;
/// How often the removal of a folder is tried. A script that runs as root can put a file back meanwhile.
const TRIES: usize = 100;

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
    pub(super) fn to_patch(location: &Location) -> io::Result<Self> {
        let script = Self::read(location.entry()?.ok_or(ErrorKind::NotFound)?, LONGEST_SCRIPT + 1)?;
        if script.text.len() > LONGEST_SCRIPT {
            return Err(io::Error::other("it is larger than 4MB"));
        }
        Ok(script)
    }

    /// Reads no more than the first `most` bytes.
    fn read(entry: Entry, most: usize) -> io::Result<Self> {
        let mut text = Vec::new();
        entry.open(File::options().read(true))?.take(most as u64).read_to_end(&mut text)?;
        Ok(Self { entry, text })
    }

    /// The file at `location`, if it has exactly this text.
    fn with_text(location: &Location, text: &[u8]) -> io::Result<Option<Self>> {
        let script = location.entry()?.map(|entry| Self::read(entry, text.len() + 1)).transpose()?;
        Ok(script.filter(|script| script.text == text))
    }

    /// The script's owner, group and mode.
    fn access(&self) -> (u32, u32, u32) {
        (self.entry.metadata.uid(), self.entry.metadata.gid(), self.entry.mode())
    }

    /// Writes a new file that differs from the script only in its text, and in the bits of its mode that `mask` lacks.
    fn copy_with(&self, text: &[u8], to: &Location, mask: u32) -> io::Result<()> {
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
        file.set_permissions(Permissions::from_mode(mode & mask))?;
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
        if Self::with_text(location, &self.text)?.is_none_or(|now| is_open_for_writing(&now.entry)) {
            return Err(io::Error::other("someone else is writing to it"));
        }
        by.with_path(|from| location.with_path(|to| fs::rename(from, to)))
    }
}

impl Patch {
    pub(super) fn new(script: &Location, addition: &Addition) -> io::Result<Self> {
        let folder = script.hidden()?.name;
        Ok(Self { code: addition.code(&script.folder, &folder), folder })
    }

    fn folder(&self, script: &Location) -> Location {
        Location { name: self.folder.clone(), ..script.clone() }
    }

    /// Replaces the script with a copy that has the code at `offset`.
    pub(super) fn put_in(
        &self,
        location: &Location,
        script: &Script,
        offset: usize,
        message: Option<&str>,
    ) -> io::Result<()> {
        let folder = self.folder(location);
        let live = folder.child(LIVE);
        make_folder(&folder)?;
        make_folder(&live)?;
        // Whoever runs the script must be able to count a call.
        for name in [CALLS, FAILURES] {
            create(&live.child(name), 0o622)?;
        }
        if let Some(message) = message {
            // It may be a secret, so only those who can read the script can read it.
            script.copy_with(format!("{message}\n").as_bytes(), &live.child(MESSAGE), 0o444)?;
        }
        let draft = folder.child(DRAFT);
        let (before, after) = script.text.split_at(offset);
        script.copy_with(&[before, self.code.as_bytes(), after].concat(), &draft, WHOLE_MODE)?;
        // Without hard links the undo writes a copy, and does not follow a rename.
        for (from, name) in [(location, ORIGINAL), (&draft, CHANGED)] {
            let _ = from.with_path(|from| folder.child(name).with_path(|to| fs::hard_link(from, to)));
        }
        for made in [live, folder] {
            made.entry()?
                .filter(|entry| entry.metadata.is_dir())
                .ok_or(ErrorKind::NotFound)?
                .set_mode(0o711)?;
        }
        script.replace(location, &draft)
    }

    /// The calls so far. `None` if the script no longer has the code, or the code can no longer count.
    pub(super) fn tally(&self, location: &Location) -> io::Result<Option<Tally>> {
        let is_in_place = holding(location, &self.code)?.is_some();
        let live = self.folder(location).child(LIVE);
        let length = |name| Ok::<_, io::Error>(live.child(name).entry()?.map(|entry| entry.metadata.len()));
        let counts = length(CALLS)?.zip(length(FAILURES)?).filter(|_| is_in_place);
        Ok(counts.map(|(calls, failures)| Tally { calls, failures }))
    }

    /// The identity of the changed script, if it was ever made.
    pub(crate) fn identity(&self, location: &Location) -> Option<Identity> {
        Some(self.folder(location).child(CHANGED).entry().ok()??.identity())
    }

    /// Ends the fault. Then takes the code out of the script, and out of the file that the script was renamed to.
    pub(crate) fn take_out(&self, location: &Location, renamed: Option<&Location>) -> io::Result<()> {
        let folder = self.folder(location);
        let ended = remove_folder(&folder.child(LIVE));
        let cleaned = self.clean(location);
        ended.and(cleaned).and(renamed.map_or(Ok(()), |renamed| self.clean(renamed)))?;
        remove_file(&folder.child(DRAFT))?;
        if holding(&folder.child(CHANGED), &self.folder)?.is_some_and(|changed| changed.metadata.nlink() > 1)
        {
            return Err(io::Error::other(
                "someone else has moved or linked it elsewhere, where it still has the added code; that no longer acts",
            ));
        }
        remove_folder(&folder)
    }

    fn clean(&self, location: &Location) -> io::Result<()> {
        let Some(entry) = holding(location, &self.folder)? else { return Ok(()) };
        let script = Script::read(entry, usize::MAX)?;
        let mut text = script.text.clone();
        while let Some(start) = find(&text, &self.code) {
            text.drain(start..start + self.code.len());
        }
        if find(&text, &self.folder).is_some() {
            return Err(io::Error::other(
                "someone else has edited the added code, so it is kept; it no longer acts",
            ));
        }
        let folder = self.folder(location);
        let original = folder.child(ORIGINAL);
        if Script::with_text(&original, &text)?.is_some_and(|was| was.access() == script.access()) {
            return script.replace(location, &original);
        }
        // Someone may have removed the folder, and an earlier try may have left a draft in it.
        if folder.entry()?.is_none() {
            make_folder(&folder)?;
        }
        let draft = folder.child(DRAFT);
        remove_file(&draft)?;
        script.copy_with(&text, &draft, WHOLE_MODE)?;
        script.replace(location, &draft)
    }
}

/// The entry at `location`, if it is a file that has `part` in it. The file may be of any size.
fn holding(location: &Location, part: &str) -> io::Result<Option<Entry>> {
    let Some(entry) = location.entry()?.filter(|entry| entry.metadata.is_file()) else { return Ok(None) };
    let file = entry.open(File::options().read(true))?;
    let mut window = Vec::new();
    while (&file).take(BLOCK).read_to_end(&mut window)? > 0 {
        if find(&window, part).is_some() {
            return Ok(Some(entry));
        }
        window.drain(..window.len().saturating_sub(part.len()));
    }
    Ok(None)
}

fn make_folder(folder: &Location) -> io::Result<()> {
    folder.with_path(|path| DirBuilder::new().mode(0o700).create(path))
}

fn remove_folder(folder: &Location) -> io::Result<()> {
    let remove = || folder.entry()?.map_or(Ok(()), |_| folder.with_path(|path| fs::remove_dir_all(path)));
    (0..TRIES).find_map(|_| remove().ok()).map_or_else(remove, Ok)
}

fn remove_file(file: &Location) -> io::Result<()> {
    file.entry()?.map_or(Ok(()), |entry| file.remove(&entry))
}

/// Creates a file with exactly this mode, whatever the umask is.
fn create(location: &Location, mode: u32) -> io::Result<File> {
    let file =
        location.with_path(|path| File::options().write(true).create_new(true).mode(mode).open(path))?;
    file.set_permissions(Permissions::from_mode(mode))?;
    Ok(file)
}
