//! Copies, compares and removes a file or a whole folder.
//!
//! Each step goes through a folder that is held open, so a symlink that appears meanwhile cannot lead elsewhere.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{
    AtFlags, CWD, Dir, FileType, Mode, OFlags, SeekFrom, Timespec, Timestamps, XattrFlags, getxattr,
    listxattr, mknodat, seek, setxattr, utimensat,
};
use rustix::io::Errno;

use super::lines::is_open_for_writing;
use super::location::Entry;
use crate::linux::disk::folder::Folder;

/// Each level holds a few files open, and takes stack.
const DEEPEST: usize = 200;
/// The kernel's limit for the value of an extended attribute, and for the list of their names.
const LARGEST_ATTRIBUTE: usize = 64 << 10;
/// The most bytes that are copied between two checks.
const CHUNK: u64 = 1 << 20;
const SET_IDS: u32 = 0o6000;

/// Opens an entry for reading, without changing its access time where that is allowed.
fn read(entry: &Entry) -> io::Result<File> {
    let open =
        |flags| rustix::fs::open(entry.handle(), OFlags::RDONLY | OFlags::CLOEXEC | flags, Mode::empty());
    Ok(open(OFlags::NOATIME).or_else(|_| open(OFlags::empty()))?.into())
}

/// Calls `visit` for each entry in a folder. `below` is the folder's path from the top of the tree.
fn for_each_child(
    folder: &Entry,
    below: &Path,
    mut visit: impl FnMut(&OsStr, Entry) -> io::Result<()>,
) -> io::Result<()> {
    if below.components().count() > DEEPEST {
        return Err(io::Error::other(format!("it is more than {DEEPEST} folders deep")));
    }
    let name = |child: rustix::fs::DirEntry| OsStr::from_bytes(child.file_name().to_bytes()).to_owned();
    let mut names: Vec<OsString> =
        Dir::new(read(folder)?)?.map(|child| child.map(name)).collect::<Result<_, _>>()?;
    names.retain(|name| name != "." && name != "..");
    names.sort();
    for name in names {
        let child = match Entry::at(&folder.handle().join(&name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            child => child?,
        };
        if child.mount()? != folder.mount()? {
            return Err(io::Error::other("a filesystem is mounted inside it"));
        }
        visit(&name, child)?;
    }
    Ok(())
}

/// Calls `visit` for an entry and then for everything in it, always in the same order.
fn walk(entry: &Entry, below: &Path, visit: &mut dyn FnMut(&Path, &Entry)) -> io::Result<()> {
    visit(below, entry);
    match entry.metadata.is_dir() {
        true => for_each_child(entry, below, |name, child| walk(&child, &below.join(name), visit)),
        false => Ok(()),
    }
}

/// The bytes that a copy takes, not counting its folders.
pub(crate) fn size(top: &Entry) -> io::Result<u64> {
    let (mut bytes, mut counted) = (0, HashSet::new());
    walk(top, Path::new(""), &mut |_, Entry { metadata, .. }| {
        if metadata.is_file() && (metadata.nlink() == 1 || counted.insert(metadata.ino())) {
            bytes += metadata.len().min(metadata.blocks() * 512);
        }
    })?;
    Ok(bytes)
}

/// A number that changes if anything in the tree is added, removed, renamed or written to.
///
/// A lease stores it, so the hash (FNV-1a) must stay the same in every version.
pub(crate) fn fingerprint(top: &Entry) -> io::Result<u64> {
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    walk(top, Path::new(""), &mut |below, Entry { metadata, .. }| {
        let content = match metadata.is_dir() {
            true => String::new(),
            false => format!("{} {} {}", metadata.len(), metadata.mtime(), metadata.mtime_nsec()),
        };
        for byte in [below.as_os_str().as_bytes(), b"\0", content.as_bytes(), b"\0"].concat() {
            hash = (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
        }
    })?;
    Ok(hash)
}

pub(crate) fn has_a_writer(top: &Entry) -> io::Result<bool> {
    let mut has_one = false;
    walk(top, Path::new(""), &mut |_, entry| has_one = has_one || is_open_for_writing(entry))?;
    Ok(has_one)
}

/// Removes what is at a path, with everything in it.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    let top = Entry::at(path)?;
    if !top.metadata.is_dir() {
        return fs::remove_file(path);
    }
    walk(&top, Path::new(""), &mut |_, entry| {
        if entry.metadata.is_dir() {
            // Only root can empty a read-only folder. If this fails, the removal gives the reason.
            let _ = entry.set_mode(0o700);
        }
    })?;
    fs::remove_dir_all(path)
}

/// Copies an entry to a path that must be free, with its holes, hard links, owner, mode, times and attributes.
///
/// Before each entry and each chunk, `check` gets the bytes about to be written. Its error ends the copy.
pub(crate) fn copy(from: &Entry, to: &Path, check: Check) -> io::Result<()> {
    Copier { check, top: None, linked: HashMap::new() }.copy(from, to, Path::new(""))
}

type Check<'a> = &'a dyn Fn(u64) -> io::Result<()>;

struct Copier<'a> {
    check: Check<'a>,
    /// The top folder of the copy.
    top: Option<Entry>,
    /// For each inode with several names, the path of its first copy from the top.
    linked: HashMap<(u64, u64), PathBuf>,
}

fn inode_of(entry: &Entry) -> (u64, u64) {
    (entry.metadata.dev(), entry.metadata.ino())
}

impl Copier<'_> {
    fn copy(&mut self, from: &Entry, to: &Path, below: &Path) -> io::Result<()> {
        (self.check)(0)?;
        let metadata = &from.metadata;
        if let Some(top) = &self.top {
            if inode_of(top) == inode_of(from) {
                return Err(io::Error::other("a mount leads back into it"));
            }
            let first = self.linked.get(&inode_of(from));
            if let Some((folder, name)) = first.and_then(|first| first.parent().zip(first.file_name())) {
                return fs::hard_link(Folder::below(&top.handle(), folder)?.handle().join(name), to);
            }
        }
        let made = match FileType::from_raw_mode(metadata.mode()) {
            FileType::Directory => {
                DirBuilder::new().mode(0o700).create(to)?;
                let made = Entry::at(to)?;
                if !made.metadata.is_dir() {
                    return Err(io::Error::other("someone else has replaced its copy"));
                }
                if self.top.is_none() {
                    self.top = Some(Entry::at(&made.handle().join("."))?);
                }
                for_each_child(from, below, |name, child| {
                    self.copy(&child, &made.handle().join(name), &below.join(name))
                })?;
                made
            }
            FileType::RegularFile => {
                let file = File::options().write(true).create_new(true).mode(0o600).open(to)?;
                copy_data(&read(from)?, &file, metadata.len(), self.check)?;
                Entry::of(file)?
            }
            FileType::Symlink => {
                std::os::unix::fs::symlink(from.link_target()?, to)?;
                Entry::at(to)?
            }
            special => {
                mknodat(CWD, to, special, Mode::RUSR | Mode::WUSR, metadata.rdev())?;
                Entry::at(to)?
            }
        };
        if !metadata.is_dir() && metadata.nlink() > 1 {
            self.linked.insert(inode_of(from), below.to_owned());
        }
        copy_metadata(from, &made)
    }
}

/// Copies the first `length` bytes, and leaves holes as holes.
fn copy_data(from: &File, mut to: &File, length: u64, check: Check) -> io::Result<()> {
    let mut done = 0;
    while done < length {
        let start = match seek(from, SeekFrom::Data(done)) {
            Err(Errno::NXIO) => break,
            start => start?.min(length),
        };
        done = seek(from, SeekFrom::Hole(start))?.min(length);
        seek(from, SeekFrom::Start(start))?;
        to.seek(io::SeekFrom::Start(start))?;
        for offset in (start..done).step_by(CHUNK as usize) {
            let bytes = CHUNK.min(done - offset);
            check(bytes)?;
            io::copy(&mut from.take(bytes), &mut to)?;
        }
    }
    to.set_len(length)
}

/// Like `mv`, this leaves out an owner, a mode or an attribute that the user or the filesystem cannot give the copy.
fn copy_metadata(from: &Entry, to: &Entry) -> io::Result<()> {
    let allowed = |outcome: io::Result<()>| match outcome.as_ref().err().and_then(Errno::from_io_error) {
        Some(Errno::PERM | Errno::ACCESS | Errno::INVAL | Errno::NOTSUP | Errno::NODATA) => Ok(false),
        _ => outcome.map(|()| true),
    };
    let (metadata, source, copy) = (&from.metadata, from.handle(), to.handle());
    // The owner comes first, because a change of owner clears set-ID bits and capabilities.
    let has_owner = allowed(std::os::unix::fs::chown(&copy, Some(metadata.uid()), Some(metadata.gid())))?;
    let (mut names, mut value) = (vec![0_u8; LARGEST_ATTRIBUTE], vec![0_u8; LARGEST_ATTRIBUTE]);
    let listed = listxattr(&source, &mut names[..]).unwrap_or(0);
    for name in names[..listed].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        let length = getxattr(&source, name, &mut value[..]);
        let set = length.and_then(|length| setxattr(&copy, name, &value[..length], XattrFlags::empty()));
        allowed(set.map_err(io::Error::from))?;
    }
    if !metadata.is_symlink() {
        allowed(to.set_mode(if has_owner { from.mode() } else { from.mode() & !SET_IDS }))?;
    }
    let times = Timestamps {
        last_access: Timespec { tv_sec: metadata.atime(), tv_nsec: metadata.atime_nsec() },
        last_modification: Timespec { tv_sec: metadata.mtime(), tv_nsec: metadata.mtime_nsec() },
    };
    allowed(utimensat(CWD, &copy, &times, AtFlags::empty()).map_err(io::Error::from)).map(drop)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_copy_can_be_ended_within_a_file() {
        let folder = tempfile::tempdir().unwrap();
        let (from, to) = (folder.path().join("from"), folder.path().join("to"));
        fs::write(&from, vec![1; 3 * CHUNK as usize]).unwrap();
        let allowance = Cell::new(CHUNK);
        let check = |bytes| {
            allowance.set(allowance.get().checked_sub(bytes).ok_or(io::ErrorKind::Interrupted)?);
            Ok(())
        };
        assert!(copy(&Entry::at(&from).unwrap(), &to, &check).is_err());
        assert_eq!(to.metadata().unwrap().len(), CHUNK);
    }
}
