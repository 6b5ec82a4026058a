//! Runs as files of events: those in a folder, which can also take in new ones, or a fixed list.

mod ingest;

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

pub(crate) use self::ingest::IngestError;
use super::tail::{Tail, TailRead};
use super::{Batch, Cursor, RunSource, RunSummary, StreamStatus};
use squall_core::Error;
use squall_stream::envelope::{Envelope, STARTED};
use squall_stream::lock;

const EXTENSION: &str = "ndjson";
const MAX_FILES: usize = 10_000;
/// How many heartbeats a run may miss before it counts as silent. That allows for a push and a few retries.
const MISSED_HEARTBEATS: f64 = 6.0;

/// Runs that are stored as files with one event on each line.
pub struct Recordings {
    location: Location,
    /// A run that has no end and no heartbeat, and whose file has been idle for this long, has broken off.
    stale_after: Duration,
    index: Mutex<Index>,
}

enum Location {
    Folder(PathBuf),
    Files(Vec<PathBuf>),
}

type Index = HashMap<PathBuf, IndexEntry>;

/// What has been read of one file so far.
struct IndexEntry {
    tail: Tail,
    stamp: Stamp,
    /// `None` while the file holds no event.
    summary: Option<RunSummary>,
    seen: SeqSet,
    longest_silence: Option<Duration>,
}

/// A file's time and length when it was last read.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    modified: SystemTime,
    length: u64,
}

/// A set of event numbers, kept as the first and the last of each unbroken range.
#[derive(Clone, Default)]
struct SeqSet(BTreeMap<u64, u64>);

impl SeqSet {
    fn contains(&self, seq: u64) -> bool {
        self.0.range(..=seq).next_back().is_some_and(|(_, last)| seq <= *last)
    }

    fn insert(&mut self, seq: u64) {
        match self.0.range_mut(..=seq).next_back() {
            Some((_, last)) if seq - 1 <= *last => *last = seq.max(*last),
            _ => _ = self.0.insert(seq, seq),
        }
    }
}

impl Recordings {
    /// The recordings in a folder, which need not exist yet.
    pub fn in_folder(folder: PathBuf, stale_after: Duration) -> Self {
        Self { location: Location::Folder(folder), stale_after, index: Mutex::default() }
    }

    /// A fixed list of recordings, which nobody writes to any more.
    pub fn of_files(files: Vec<PathBuf>) -> Self {
        Self { location: Location::Files(files), stale_after: Duration::ZERO, index: Mutex::default() }
    }

    fn can_grow(&self) -> bool {
        matches!(self.location, Location::Folder(_))
    }

    /// Reads what has been added to the files since the last call.
    fn refreshed(&self) -> Result<MutexGuard<'_, Index>, Error> {
        let mut index = lock(&self.index);
        let files = match &self.location {
            Location::Files(files) => files.clone(),
            Location::Folder(folder) => files_in(folder).map_err(|error| {
                squall_core::failed!("cannot read {}: {}", folder.display(), squall_os::error_text(&error))
            })?,
        };
        // A file that cannot be read is no run.
        let current = files.into_iter().filter_map(|path| {
            let entry = IndexEntry::of(&path, index.remove(&path)).ok()?;
            Some((path, entry))
        });
        *index = current.collect();
        Ok(index)
    }
}

fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?.flatten(),
    };
    let files =
        entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file())).map(|entry| entry.path());
    Ok(files
        .filter(|path| path.extension().is_some_and(|extension| extension == EXTENSION))
        .take(MAX_FILES)
        .collect())
}

/// Finds the newest file that holds the run with this id.
fn find<'a>(index: &'a Index, id: &str) -> Option<(&'a PathBuf, &'a IndexEntry)> {
    let holds_it = |entry: &IndexEntry| entry.summary.as_ref().is_some_and(|summary| summary.run_id == id);
    index
        .iter()
        .filter(|(_, entry)| holds_it(entry))
        .max_by_key(|(path, entry)| (entry.stamp.modified, *path))
}

fn is_idle(modified: SystemTime, stale_after: Duration) -> bool {
    modified.elapsed().is_ok_and(|idle| idle >= stale_after)
}

/// How long a living run's file can be idle, if this event starts a run that has a heartbeat.
fn longest_silence(event: &Envelope) -> Option<Duration> {
    let heartbeat_s = event.data["heartbeatS"].as_f64().filter(|_| event.kind == STARTED)?;
    Duration::try_from_secs_f64(heartbeat_s * MISSED_HEARTBEATS).ok()
}

impl IndexEntry {
    fn of(path: &Path, earlier: Option<Self>) -> io::Result<Self> {
        let about = fs::metadata(path)?;
        let stamp = Stamp { modified: about.modified()?, length: about.len() };
        let fresh = || Self {
            tail: Tail::new(path.to_owned()),
            stamp,
            summary: None,
            seen: SeqSet::default(),
            longest_silence: None,
        };
        let mut entry = match earlier {
            Some(earlier) if earlier.stamp == stamp => return Ok(earlier),
            Some(earlier) => Self { stamp, ..earlier },
            None => fresh(),
        };
        loop {
            match entry.tail.read()? {
                TailRead::Replaced => entry = fresh(),
                TailRead::Events(events) if !events.is_empty() || entry.summary.is_some() => {
                    for event in events {
                        let summary = entry.summary.get_or_insert_with(|| RunSummary::new(&event));
                        if event.run_id == summary.run_id && summary.status == StreamStatus::Running {
                            summary.note(&event);
                            entry.seen.insert(event.seq);
                            entry.longest_silence = entry.longest_silence.or(longest_silence(&event));
                        }
                    }
                }
                // A file that does not begin as a recording is not read to its end.
                TailRead::Events(_) | TailRead::Nothing => return Ok(entry),
            }
        }
    }
}

impl RunSource for Recordings {
    fn list(&self) -> Result<Vec<RunSummary>, Error> {
        let index = self.refreshed()?;
        let mut oldest_first: Vec<_> = index.iter().collect();
        oldest_first.sort_by_key(|(path, entry)| (entry.stamp.modified, *path));
        let summaries = oldest_first.into_iter().filter_map(|(_, entry)| {
            let summary = entry.summary.clone()?;
            let limit = entry.longest_silence.filter(|_| self.can_grow()).unwrap_or(self.stale_after);
            let is_stale = summary.status == StreamStatus::Running && is_idle(entry.stamp.modified, limit);
            let is_silent = is_stale && entry.longest_silence.is_some() && self.can_grow();
            let summary = if is_stale { RunSummary { is_silent, ..summary.incomplete() } } else { summary };
            Some((summary.run_id.clone(), summary))
        });
        Ok(summaries.collect::<HashMap<_, _>>().into_values().collect())
    }

    fn open(&self, id: &str) -> Option<Box<dyn Cursor>> {
        let path = find(&*self.refreshed().ok()?, id)?.0.clone();
        Some(Box::new(Reader {
            id: id.to_owned(),
            tail: Tail::new(path.clone()),
            path,
            stale_after: self.stale_after,
            can_grow: self.can_grow(),
            longest_silence: None,
            silent_since: None,
        }))
    }
}

struct Reader {
    id: String,
    tail: Tail,
    path: PathBuf,
    stale_after: Duration,
    can_grow: bool,
    longest_silence: Option<Duration>,
    silent_since: Option<SystemTime>,
}

impl Cursor for Reader {
    fn read(&mut self) -> Batch {
        // This is asked before the read, so that the last lines of a file that then turns stale are not missed.
        let modified = fs::metadata(&self.path).and_then(|about| about.modified()).ok();
        let idle_since = |limit| modified.filter(|modified| is_idle(*modified, limit));
        let silent_since = self.longest_silence.and_then(idle_since);
        let is_stale = idle_since(self.stale_after.max(self.longest_silence.unwrap_or_default())).is_some();
        self.silent_since = None;
        match self.tail.read() {
            Ok(TailRead::Events(mut events)) => {
                events.retain(|event| event.run_id == self.id);
                let promised = events.iter().find_map(longest_silence).filter(|_| self.can_grow);
                self.longest_silence = self.longest_silence.or(promised);
                Batch::Events(events)
            }
            Ok(TailRead::Nothing) => {
                self.silent_since = silent_since;
                if is_stale { Batch::Incomplete } else { Batch::Waiting }
            }
            _ => Batch::Incomplete,
        }
    }

    fn silent_since(&self) -> Option<jiff::Timestamp> {
        self.silent_since?.try_into().ok()
    }
}
