//! Shows the progress of a run on stderr.
//!
//! The engine's side only counts and queues. A thread does all the writing, so a reader that
//! has stalled or gone away costs progress lines and never delays a rollback.

mod narrator;
mod screen;
mod tally;

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};
use std::{env, thread};

use squall_core::event::{Event, EventKind, Sink};

use self::narrator::Narrator;
use self::screen::{BarScreen, LineScreen, Screen};
use self::tally::{Counts, Tally};

const QUEUE_LENGTH: usize = 1024;
const HEARTBEAT: Duration = Duration::from_secs(30);
const FRAME: Duration = Duration::from_millis(100);
const LONGEST_FINISH: Duration = Duration::from_millis(500);

/// Shows a run as it goes: a bar on a terminal, plain lines anywhere else.
pub struct Progress {
    queue: SyncSender<Update>,
    tally: Arc<Tally>,
    /// How many events in a row have been dropped because the queue was full.
    dropped: u64,
    /// A channel that disconnects when the writing thread ends.
    thread_alive: Receiver<()>,
}

/// An event, with what was known when it happened; the thread may get to it much later.
struct Update {
    event: Event,
    counts: Counts,
    sent: Instant,
    dropped_before: u64,
}

impl Progress {
    /// `shares_terminal` says that a command writes there too, which would garble a bar.
    pub fn start(shares_terminal: bool) -> Progress {
        // A descriptor of our own: a blocked write through `io::stderr()` would hold its lock.
        #[cfg(unix)]
        let own = std::os::fd::AsFd::as_fd(&io::stderr()).try_clone_to_owned();
        #[cfg(windows)]
        let own = std::os::windows::io::AsHandle::as_handle(&io::stderr()).try_clone_to_owned();
        let Ok(stderr) = own.map(File::from) else {
            return Self::to_writer(io::sink(), HEARTBEAT);
        };
        let in_ci = env::var_os("CI").is_some_and(|value| !value.is_empty());
        let dumb = env::var_os("TERM").is_some_and(|value| value == "dumb");
        if stderr.is_terminal() && !in_ci && !dumb && !shares_terminal {
            let colour = anstream::AutoStream::choice(&stderr) != anstream::ColorChoice::Never;
            Self::with_screen(BarScreen::new(stderr, colour))
        } else {
            Self::to_writer(stderr, HEARTBEAT)
        }
    }

    /// Writes unstyled lines to `out`, with a status line after each `heartbeat` of silence.
    pub fn to_writer(out: impl Write + Send + 'static, heartbeat: Duration) -> Progress {
        Self::with_screen(LineScreen::new(out, heartbeat))
    }

    /// Writes what is queued and clears the bar, but gives up if the reader has stalled.
    pub fn finish(self) {
        drop(self.queue);
        let _ = self.thread_alive.recv_timeout(LONGEST_FINISH);
    }

    fn with_screen(screen: impl Screen + Send + 'static) -> Self {
        let (queue, updates) = sync_channel(QUEUE_LENGTH);
        let (alive, thread_alive) = sync_channel(0);
        let tally = Arc::new(Tally::default());
        let shared = Arc::clone(&tally);
        // Without a thread the queue is closed, and the run goes on unseen.
        let _ = thread::Builder::new().name("progress".to_owned()).spawn(move || {
            show(&updates, &shared, screen);
            drop(alive);
        });
        Self { queue, tally, dropped: 0, thread_alive }
    }
}

impl Sink for Progress {
    fn event(&mut self, event: &Event) {
        match &event.kind {
            EventKind::Sample(sample) => return self.tally.add(sample),
            EventKind::LoadBucket(bucket) => return self.tally.add_load(bucket),
            EventKind::MetricFetched(_)
            | EventKind::OutputCaptured(_)
            | EventKind::Warning { .. }
            | EventKind::TicksSkipped { .. }
            | EventKind::Waiting { .. }
            | EventKind::Stalled { .. } => return,
            EventKind::RunStarted(_) => self.tally.reset(),
            _ => {}
        }
        let counts = self.tally.counts();
        let dropped_before = self.dropped;
        let update = Update { event: event.clone(), counts, sent: Instant::now(), dropped_before };
        self.dropped = if self.queue.try_send(update).is_ok() { 0 } else { dropped_before + 1 };
    }
}

fn show(updates: &Receiver<Update>, tally: &Tally, mut screen: impl Screen) {
    let mut narrator = Narrator::default();
    let mut last_at = Duration::ZERO;
    let mut last_sent = Instant::now();
    loop {
        match updates.recv_timeout(FRAME) {
            Ok(Update { event, counts, sent, dropped_before }) => {
                last_at = event.at;
                last_sent = sent;
                if dropped_before > 0 {
                    screen.line(event.at, &narrator::dropped(dropped_before));
                }
                if let Some(line) = narrator.narrate(&event, &counts) {
                    screen.line(event.at, &line);
                }
            }
            Err(RecvTimeoutError::Timeout) => {
                screen.status(&narrator.status(last_at + last_sent.elapsed(), &tally.counts()));
            }
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
