//! Runs as files of events: those in a folder, which can also take in new ones, or a fixed list.

mod ingest;

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

pub(crate) use self::ingest::Refusal;
use super::tail::{Found, Tail};
use super::{Batch, Cursor, Source, Status, Summary, lock};

const ENDING: &str = "ndjson";
const MOST_FILES: usize = 10_000;

pub struct Recordings {
    place: Place,
    /// A run that has not ended, and whose file has been idle for this long, has broken off.
    stale: Duration,
    index: Mutex<Index>,
}

enum Place {
    Folder(PathBuf),
    Files(Vec<PathBuf>),
}

type Index = HashMap<PathBuf, Indexed>;

struct Indexed {
    tail: Tail,
    /// The file's time and length when it was last read.
    stamp: (SystemTime, u64),
    /// `None` while it holds no event.
    summary: Option<Summary>,
    seen: Seen,
}

/// Event numbers, as the first and last of each unbroken stretch.
#[derive(Clone, Default)]
struct Seen(BTreeMap<u64, u64>);

impl Seen {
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
    /// The folder need not be there yet.
    pub fn in_folder(folder: PathBuf, stale: Duration) -> Self {
        Self { place: Place::Folder(folder), stale, index: Mutex::default() }
    }

    /// Files that nobody writes to any more.
    pub fn of_files(files: Vec<PathBuf>) -> Self {
        Self { place: Place::Files(files), stale: Duration::ZERO, index: Mutex::default() }
    }

    /// Reads what has been added to the files since the last call.
    fn refreshed(&self) -> Result<MutexGuard<'_, Index>, String> {
        let mut index = lock(&self.index);
        let files = match &self.place {
            Place::Files(files) => files.clone(),
            Place::Folder(folder) => files_in(folder).map_err(|error| {
                format!("cannot read {}: {}", folder.display(), squall_os::error_text(&error))
            })?,
        };
        // A file that cannot be read is no run.
        let current = files.into_iter().filter_map(|path| {
            let indexed = Indexed::of(&path, index.remove(&path)).ok()?;
            Some((path, indexed))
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
        .filter(|path| path.extension().is_some_and(|ending| ending == ENDING))
        .take(MOST_FILES)
        .collect())
}

/// The newest file that holds a run.
fn find<'a>(index: &'a Index, id: &str) -> Option<(&'a PathBuf, &'a Indexed)> {
    let holds_it = |indexed: &Indexed| indexed.summary.as_ref().is_some_and(|summary| summary.run_id == id);
    index
        .iter()
        .filter(|(_, indexed)| holds_it(indexed))
        .max_by_key(|(path, indexed)| (indexed.stamp.0, *path))
}

fn is_idle(modified: SystemTime, stale: Duration) -> bool {
    modified.elapsed().is_ok_and(|idle| idle >= stale)
}

impl Indexed {
    fn of(path: &Path, earlier: Option<Self>) -> io::Result<Self> {
        let about = fs::metadata(path)?;
        let stamp = (about.modified()?, about.len());
        let fresh = || Self { tail: Tail::new(path.to_owned()), stamp, summary: None, seen: Seen::default() };
        let mut indexed = match earlier {
            Some(earlier) if earlier.stamp == stamp => return Ok(earlier),
            Some(earlier) => Self { stamp, ..earlier },
            None => fresh(),
        };
        loop {
            match indexed.tail.read()? {
                Found::Replaced => indexed = fresh(),
                Found::Events(events) if !events.is_empty() || indexed.summary.is_some() => {
                    for event in events {
                        let summary = indexed.summary.get_or_insert_with(|| Summary::before(&event));
                        if event.run_id == summary.run_id && summary.status == Status::Running {
                            summary.note(&event);
                            indexed.seen.insert(event.seq);
                        }
                    }
                }
                // A file that does not begin as a recording is not read to its end.
                Found::Events(_) | Found::Nothing => return Ok(indexed),
            }
        }
    }
}

impl Source for Recordings {
    fn list(&self) -> Result<Vec<Summary>, String> {
        let index = self.refreshed()?;
        let mut oldest_first: Vec<_> = index.iter().collect();
        oldest_first.sort_by_key(|(path, indexed)| (indexed.stamp.0, *path));
        let summaries = oldest_first.into_iter().filter_map(|(_, indexed)| {
            let summary = indexed.summary.clone()?;
            let is_stale = summary.status == Status::Running && is_idle(indexed.stamp.0, self.stale);
            Some((summary.run_id.clone(), if is_stale { summary.broken_off() } else { summary }))
        });
        Ok(summaries.collect::<HashMap<_, _>>().into_values().collect())
    }

    fn open(&self, id: &str) -> Option<Box<dyn Cursor>> {
        let path = find(&*self.refreshed().ok()?, id)?.0.clone();
        Some(Box::new(Reader { id: id.to_owned(), tail: Tail::new(path.clone()), path, stale: self.stale }))
    }
}

struct Reader {
    id: String,
    tail: Tail,
    path: PathBuf,
    stale: Duration,
}

impl Cursor for Reader {
    fn read(&mut self) -> Batch {
        // Before the read, so that the last lines of a file that then turns stale are not missed.
        let modified = fs::metadata(&self.path).and_then(|about| about.modified());
        let is_stale = modified.is_ok_and(|modified| is_idle(modified, self.stale));
        match self.tail.read() {
            Ok(Found::Events(mut events)) => {
                events.retain(|event| event.run_id == self.id);
                Batch::Events(events)
            }
            Ok(Found::Nothing) if !is_stale => Batch::Waiting,
            _ => Batch::BrokenOff,
        }
    }
}
