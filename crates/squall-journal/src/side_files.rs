//! Notices when SQLite's `-shm` or `-wal` file is damaged under an open connection.
//!
//! SQLite trusts both. It maps the first into memory, where a truncation ends the process with SIGBUS,
//! and it copies pages from the second into the database without checking them again.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use squall_os::FileStamp;

use crate::FILE;
use crate::error::{Attempt, Cause};

/// The first bytes of a write-ahead log. The byte after these gives the byte order.
const LOG_MAGIC: [u8; 3] = [0x37, 0x7f, 0x06];

/// The `-shm` and `-wal` files as they were when the journal was opened. The default checks nothing.
#[derive(Clone, Default)]
pub(crate) struct SideFiles {
    index: Option<(PathBuf, FileStamp)>,
    /// The path of the `-wal` file. `None` if it had no header, as after a power cut; SQLite then starts it afresh.
    log: Option<PathBuf>,
}

impl SideFiles {
    pub(crate) fn note(folder: &Path) -> Self {
        let [index, log] = ["shm", "wal"].map(|ending| folder.join(format!("{FILE}-{ending}")));
        Self { index: stamp(&index).map(|stamp| (index, stamp)), log: (!lacks_header(&log)).then_some(log) }
    }

    pub(crate) fn check(&self) -> Attempt<()> {
        let damaged = |how: &str| Err(Cause::Damaged(format!("its {how} while it was in use")));
        match (&self.index, &self.log) {
            (Some((index, then)), _) if !stamp(index).is_some_and(|now| now.continues(then)) => {
                damaged("-shm file was truncated or removed")
            }
            (_, Some(log)) if lacks_header(log) => damaged("-wal file was truncated or overwritten"),
            _ => Ok(()),
        }
    }
}

/// Takes a file's stamp without opening it, because closing it would drop SQLite's locks on it.
fn stamp(path: &Path) -> Option<FileStamp> {
    fs::metadata(path).ok().as_ref().map(FileStamp::of)
}

/// Whether a write-ahead log begins with something other than its header. An empty log needs no header.
fn lacks_header(log: &Path) -> bool {
    let mut start = [0; LOG_MAGIC.len()];
    File::open(log).and_then(|mut log| log.read_exact(&mut start)).is_ok() && start != LOG_MAGIC
}
