//! Keeps the latest output of one source in memory.
//!
//! Writing only copies bytes, so a chatty command costs little and never waits for a disk. Masking happens on the way
//! out, on whole lines, and before any line is shortened.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::clean::{LEFT_OUT, LONGEST_LINE, UNFINISHED, clean};
use super::{Excerpt, NewLine, Source, novelty};
use crate::secrets::Redactor;

/// A whole log is the end of the output, up to this size and up to [`MOST_LOG_LINES`].
pub const MOST_LOG_MEBIBYTES: usize = 4;
pub const MOST_LOG_LINES: usize = 50_000;
const EXCERPT_LINES: usize = 20;
/// The most characters of one line in an excerpt.
const EXCERPT_WIDTH: usize = 400;
/// How many lines from the end an excerpt looks for ones that are not blank.
const SEARCHED_LINES: usize = 1_000;
/// How many earlier lines show what a source usually writes.
const USUAL_LINES: usize = 5_000;

/// The output of one source. Clones share it.
#[derive(Clone)]
pub struct Capture {
    writer: Arc<Writer>,
    kept: Arc<Mutex<Kept>>,
}

/// Who wrote the output, and what must be hidden in it.
struct Writer {
    source: Source,
    name: String,
    redactor: Arc<Redactor>,
}

#[derive(Default)]
struct Kept {
    /// The latest lines, each with its newline. Once bytes were dropped, the first may have lost its beginning.
    lines: VecDeque<u8>,
    dropped: u64,
    /// The line that each feed is in the middle of.
    open: BTreeMap<u64, Vec<u8>>,
    feeds: u64,
}

/// A place between two lines of a capture. The default is its beginning.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position(u64);

/// One stream of bytes into a capture. Each stream has its own, so that their lines do not mix.
pub struct Feed {
    capture: Capture,
    id: u64,
}

/// The last lines of a capture at one moment. Taking it is cheap, because nothing is masked yet.
pub struct Tail {
    writer: Arc<Writer>,
    lines: Vec<Vec<u8>>,
    truncated: bool,
}

impl Capture {
    pub fn new(source: Source, name: &str, redactor: Arc<Redactor>) -> Self {
        Self { writer: Arc::new(Writer { source, name: name.to_owned(), redactor }), kept: Arc::default() }
    }

    /// An empty capture of the same source, such as for one run of a command that runs many times.
    pub fn fresh(&self) -> Self {
        Self { writer: self.writer.clone(), kept: Arc::default() }
    }

    pub fn source(&self) -> Source {
        self.writer.source
    }

    pub fn name(&self) -> &str {
        &self.writer.name
    }

    fn lock(&self) -> MutexGuard<'_, Kept> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn feed(&self) -> Feed {
        let mut kept = self.lock();
        kept.feeds += 1;
        Feed { capture: self.clone(), id: kept.feeds }
    }

    /// The place after the last finished line.
    pub fn position(&self) -> Position {
        let kept = self.lock();
        Position(kept.dropped + kept.lines.len() as u64)
    }

    /// Adds a line of Squall's own, and then all that `other` holds.
    pub fn append(&self, heading: &str, other: &Self) {
        let (lines, _) = other.lock().last(Position::default(), MOST_LOG_LINES, |_| true);
        let mut kept = self.lock();
        for line in [heading.as_bytes()].into_iter().chain(lines.iter().map(Vec::as_slice)) {
            kept.push(line);
            kept.push(b"\n");
        }
    }

    /// The last lines that are not blank, of those after `since`.
    pub fn tail(&self, since: Position) -> Tail {
        let (lines, truncated) = self.lock().last(since, EXCERPT_LINES, |line| !line.trim_ascii().is_empty());
        Tail { writer: self.writer.clone(), lines, truncated }
    }

    /// The kinds of line that were written after `since`, but not in the time before it.
    ///
    /// There are none if the output from before `since` has been dropped, since nothing then says what is usual.
    pub fn new_lines(&self, since: Position) -> Vec<NewLine> {
        let (bytes, start) = {
            let mut kept = self.lock();
            let Some(start) = since.0.checked_sub(kept.dropped) else { return Vec::new() };
            (kept.lines.make_contiguous().to_vec(), start as usize)
        };
        let (before, after) = bytes.split_at(start.min(bytes.len()));
        let is_newline = |byte: &u8| *byte == b'\n';
        let found = novelty::new_lines(before.rsplit(is_newline).take(USUAL_LINES), after.split(is_newline));
        let shown = found.into_iter().map(|(line, times)| NewLine { line: self.writer.show(line), times });
        shown.filter(|new| !new.line.is_empty()).collect()
    }

    /// The masked text of all that is kept, which is empty if nothing was written. Masking it may take a while.
    pub fn whole_log(&self) -> String {
        let (lines, truncated) = self.lock().last(Position::default(), MOST_LOG_LINES, |_| true);
        let note = truncated.then(|| {
            format!("[earlier output is left out: a log keeps {MOST_LOG_MEBIBYTES} MiB, and {MOST_LOG_LINES} lines]")
        });
        let lines = lines.iter().map(|line| clean(line, &self.writer.redactor));
        note.into_iter().chain(lines).map(|line| line + "\n").collect()
    }
}

/// Shows no output, since that is not masked yet.
impl fmt::Debug for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Capture({})", self.source().describe(self.name()))
    }
}

impl Writer {
    /// A line as a report shows it: masked first, and then shortened.
    fn show(&self, line: &[u8]) -> String {
        let line = clean(line, &self.redactor);
        match line.char_indices().nth(EXCERPT_WIDTH) {
            Some((end, _)) => format!("{}…", &line[..end]),
            None => line,
        }
    }
}

impl Kept {
    fn push(&mut self, bytes: &[u8]) {
        self.lines.extend(bytes);
        let excess = self.lines.len().saturating_sub(MOST_LOG_MEBIBYTES << 20);
        self.lines.drain(..excess);
        self.dropped += excess as u64;
    }

    /// Up to `most` of the last wanted lines after `since`, the unfinished ones included, and whether there were more.
    fn last(&mut self, since: Position, most: usize, is_wanted: fn(&[u8]) -> bool) -> (Vec<Vec<u8>>, bool) {
        let has_lost_start = since.0 < self.dropped;
        let all = &*self.lines.make_contiguous();
        // The line that lost its beginning may begin with the second half of a secret.
        let start = match has_lost_start {
            true => all.iter().position(|byte| *byte == b'\n').map_or(all.len(), |end| end + 1),
            false => ((since.0 - self.dropped) as usize).min(all.len()),
        };
        let finished =
            all[start..].strip_suffix(b"\n").into_iter().flat_map(|all| all.rsplit(|byte| *byte == b'\n'));
        let finished = finished.take(most + SEARCHED_LINES).filter(|line| is_wanted(line));
        let open =
            self.open.values().filter(|line| !line.trim_ascii().is_empty()).map(|line| unfinished(line));
        let mut lines: Vec<_> = open.chain(finished.map(<[u8]>::to_vec)).take(most + 1).collect();
        let truncated = has_lost_start || lines.len() > most;
        lines.truncate(most);
        lines.reverse();
        (lines, truncated)
    }
}

fn unfinished(line: &[u8]) -> Vec<u8> {
    [line, &[UNFINISHED]].concat()
}

impl Feed {
    /// Adds bytes, which may begin and end anywhere in a line.
    pub fn write(&mut self, chunk: &[u8]) {
        let mut kept = self.capture.lock();
        let mut open = kept.open.remove(&self.id).unwrap_or_default();
        let mut rest = chunk;
        let is_newline = |byte: &u8| *byte == b'\n';
        if let Some((first, last)) = chunk.iter().position(is_newline).zip(chunk.iter().rposition(is_newline))
        {
            if open.len() + first > LONGEST_LINE {
                kept.push(LEFT_OUT.as_bytes());
            } else {
                kept.push(&open);
                kept.push(&chunk[..first]);
            }
            kept.push(&chunk[first..=last]);
            open.clear();
            rest = &chunk[last + 1..];
        }
        // One byte over the limit is enough to show that the line is too long.
        open.extend_from_slice(&rest[..rest.len().min(LONGEST_LINE + 1 - open.len())]);
        kept.open.insert(self.id, open);
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        let mut kept = self.capture.lock();
        if let Some(open) = kept.open.remove(&self.id).filter(|open| !open.is_empty()) {
            kept.push(&unfinished(&open));
            kept.push(b"\n");
        }
    }
}

impl Tail {
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// The lines as a report shows them, or `None` if there are none. `when` says when they were written.
    pub fn excerpt(&self, when: &str) -> Option<Excerpt> {
        let Writer { source, name, .. } = &*self.writer;
        let lines = self.lines.iter().map(|line| self.writer.show(line));
        let lines: Vec<String> = lines.filter(|line| !line.is_empty()).collect();
        (!lines.is_empty()).then(|| Excerpt {
            source: *source,
            name: name.clone(),
            when: when.to_owned(),
            lines,
            truncated: self.truncated,
            new_lines: Vec::new(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "hunter2-swordfish";

    fn capture() -> Capture {
        let mut redactor = Redactor::default();
        redactor.hide(SECRET, "***");
        redactor.hide("fish-and-chips", "***");
        Capture::new(Source::Service, "app", Arc::new(redactor))
    }

    fn lines(capture: &Capture, since: Position) -> Vec<String> {
        capture.tail(since).excerpt("").map(|excerpt| excerpt.lines).unwrap_or_default()
    }

    fn shown(output: &str) -> Vec<String> {
        let capture = capture();
        capture.feed().write(output.as_bytes());
        lines(&capture, Position::default())
    }

    #[test]
    fn a_secret_is_masked_however_it_is_split_among_chunks_and_streams() {
        let capture = capture();
        let (mut stdout, mut stderr) = (capture.feed(), capture.feed());
        for byte in "login hunter2-\x1b[1;31msword\x1b[0mfish\r\n".bytes() {
            stdout.write(&[byte]);
            stderr.write(b"\n");
        }
        assert_eq!(lines(&capture, Position::default()), ["login ***"]);
        assert_eq!(capture.whole_log().trim(), "login ***");
    }

    #[test]
    fn no_cut_exposes_a_part_of_a_secret() {
        let padding = "x".repeat(EXCERPT_WIDTH - 8);
        assert_eq!(shown(&format!("{padding}{SECRET}\n")), [format!("{padding}***")]);
        assert_eq!(shown(&format!("{}{SECRET}\nnext\n", "x".repeat(LONGEST_LINE - 8))), [LEFT_OUT, "next"]);
        assert_eq!(shown("killed at hunter2-sw"), ["killed at ***"]);
        assert_eq!(shown(SECRET), ["***"]);
        assert_eq!(shown("to postgres://me:unkno"), ["to postgres://me:***"]);
        assert!(!shown(r#"{"password": "unkno"#)[0].contains("unkno"));

        let full = capture();
        let mut feed = full.feed();
        feed.write(format!("{SECRET}\n").as_bytes());
        // The filler pushes out the first half of the secret.
        let filler = (MOST_LOG_MEBIBYTES << 20) - "swordfish\n".len();
        feed.write(format!("\n{}\n", "x".repeat(filler - 2)).as_bytes());
        assert!(!full.whole_log().contains("fish"));
    }

    #[test]
    fn an_excerpt_has_the_last_lines_after_a_position() {
        let capture = capture();
        let mut feed = capture.feed();
        feed.write(b"before\n");
        let since = capture.position();
        assert!(capture.tail(since).is_empty());
        feed.write(b"a\tb\x07\n\n\xc3\n");
        assert_eq!(lines(&capture, since), ["a    b\\u{7}", "\u{fffd}"]);
        assert!(!capture.tail(since).truncated);
        (0..30).for_each(|number| feed.write(format!("{number}\n").as_bytes()));
        feed.write(b"still running");
        let excerpt = capture.tail(since).excerpt("under the faults").unwrap();
        assert_eq!(excerpt.title(), "last output of service `app` under the faults");
        assert_eq!(excerpt.lines.len(), EXCERPT_LINES);
        assert_eq!([&excerpt.lines[0], &excerpt.lines[19]], ["11", "still running"]);
    }

    #[test]
    fn endless_output_takes_bounded_memory() {
        let capture = capture();
        let mut feed = capture.feed();
        for chunk in ["y\n".repeat(1 << 19), "x".repeat(1 << 20)] {
            (0..5).for_each(|_| feed.write(chunk.as_bytes()));
        }
        let log = capture.whole_log();
        assert!(log.starts_with("[earlier output is left out") && log.ends_with(&format!("y\n{LEFT_OUT}\n")));
        assert_eq!(log.lines().count(), MOST_LOG_LINES + 1);
        let kept = capture.lock();
        assert_eq!((kept.lines.len(), kept.open[&1].len()), (MOST_LOG_MEBIBYTES << 20, LONGEST_LINE + 1));
    }
}
