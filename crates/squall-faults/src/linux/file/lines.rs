//! Lines that were appended to a file which others may be writing too.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use squall_core::fault::Injection;

use super::location::{Entry, Identity};

/// The most bytes that others may have written between Squall's look at the file and its own write.
const FARTHEST: usize = 16 << 20;
/// The most of other people's lines that is moved up to close the gap.
const MOST_MOVED: u64 = 1 << 20;
const TRIES: usize = 8;
const PAUSE: Duration = Duration::from_millis(3);
/// The `fcntl` command that chooses the signal for a broken lease. The `libc` crate lacks it for some targets.
const F_SETSIG: libc::c_int = 10;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Lines {
    pub(crate) identity: Identity,
    /// The file's length just before the lines were appended.
    pub(crate) from: u64,
    pub(crate) text: String,
}

impl Lines {
    /// Appends the lines, and returns the offset at which they were read back, if they were.
    pub(crate) fn append(&self, entry: &Entry) -> io::Result<Option<u64>> {
        let mut file = entry.open(File::options().read(true).append(true))?;
        file.write_all(self.text.as_bytes())?;
        let start = file.stream_position()?.saturating_sub(self.text.len() as u64);
        let found = read(&file, start, self.text.len())?;
        Ok((found == self.text.as_bytes()).then_some(start))
    }

    pub(crate) fn take_out(&self, entry: &Entry, injection: Injection) -> io::Result<()> {
        if !entry.metadata.is_file() || entry.metadata.len() <= self.from {
            return Ok(());
        }
        // Looked at first, because a file that refused the lines would refuse this too.
        let Some((start, _)) = self.find(&entry.open(File::options().read(true))?, injection)? else {
            return Ok(());
        };
        if !entry.is(self.identity) {
            return Err(io::Error::other(
                "someone else has replaced it with a copy that has the lines, so it is kept",
            ));
        }
        // Elsewhere, lines that read like ours may be someone else's.
        if start != self.from && injection != Injection::BrokenOff {
            return Err(io::Error::other(
                "someone else has rewritten it, and it has such lines elsewhere, so it is kept",
            ));
        }
        let file = entry.open(File::options().read(true).write(true))?;
        let is_alone = keep_others_out(&file);
        let Some((start, ours)) = self.find(&file, injection)? else { return Ok(()) };
        let end = start + ours.len() as u64;
        if is_alone && file.metadata()?.len().saturating_sub(end) <= MOST_MOVED {
            let theirs = read(&file, end, MOST_MOVED as usize)?;
            // Ours go last, where another try finds them if we are killed before the cut.
            file.write_all_at(&[&theirs, ours].concat(), start)?;
            file.set_len(start + theirs.len() as u64)?;
        } else {
            tracing::debug!(is_alone, "blanking appended lines instead of cutting them out");
            // Cutting could lose what is being written, and overwriting cannot.
            let blank: Vec<u8> = ours.iter().map(|byte| if *byte == b'\n' { b'\n' } else { b' ' }).collect();
            file.write_all_at(&blank, start)?;
        }
        file.sync_data()
    }

    /// The offset of the lines in the file, and as much of their text as was written.
    fn find(&self, file: &File, injection: Injection) -> io::Result<Option<(u64, &[u8])>> {
        let text = self.text.as_bytes();
        let first = read(file, self.from, text.len())?;
        let was_cut_short =
            injection == Injection::BrokenOff && !first.is_empty() && text.starts_with(&first);
        if first == text || was_cut_short {
            return Ok(Some((self.from, &text[..first.len()])));
        }
        let later = read(file, self.from, FARTHEST + text.len())?;
        let place = (1..later.len()).find(|at| later[at - 1] == b'\n' && later[*at..].starts_with(text));
        Ok(place.map(|at| (self.from + at as u64, text)))
    }
}

fn read(mut file: &File, start: u64, most: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(start))?;
    file.take(most as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Takes a write lease, which works only if nobody else has the file open. Whoever opens it then waits until it is
/// closed.
fn keep_others_out(file: &File) -> bool {
    take_lease(file, libc::F_WRLCK).is_ok()
}

/// Whether someone has the file open for writing. False if that cannot be told.
pub(crate) fn is_open_for_writing(entry: &Entry) -> bool {
    let leased = entry.open(File::options().read(true)).and_then(|file| take_lease(&file, libc::F_RDLCK));
    leased.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

fn take_lease(file: &File, kind: libc::c_int) -> io::Result<()> {
    let fd = file.as_raw_fd();
    let mut refusal = io::ErrorKind::Other.into();
    for _ in 0..TRIES {
        // The kernel announces a waiter with a signal: SIGURG is ignored, where SIGIO would end us.
        // SAFETY: both calls take plain integers, and the descriptor is open.
        if unsafe {
            libc::fcntl(fd, F_SETSIG, libc::SIGURG) == 0 && libc::fcntl(fd, libc::F_SETLEASE, kind) == 0
        } {
            return Ok(());
        }
        refusal = io::Error::last_os_error();
        std::thread::sleep(PAUSE);
    }
    Err(refusal)
}
