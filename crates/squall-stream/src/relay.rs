//! Carries a run's events from the engine to its sinks, on a thread of its own.

use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use squall_core::event::{Event, Sink};
use tokio::sync::oneshot;

use crate::envelope::Envelope;
use crate::lock;
use crate::sink::StreamSink;
use crate::translate::{StreamOptions, Translator};

/// The longest that a stream is silent while its run lives.
const HEARTBEAT: Duration = Duration::from_secs(1);

/// The events that the relay's thread has yet to translate.
/// The verdict needs all of them, so none is dropped. The run's log holds them too, and bounds their number.
#[derive(Default)]
struct Inbox {
    events: Vec<Event>,
    /// Set once no more events will come, to the reason to give if the run has not ended.
    end: Option<String>,
}

pub(crate) struct Relay {
    inbox: Arc<Mutex<Inbox>>,
    thread: Option<Thread>,
    done: oneshot::Receiver<()>,
}

impl Relay {
    pub(crate) fn start(options: StreamOptions, sinks: Vec<Arc<dyn StreamSink>>) -> Self {
        let inbox = Arc::new(Mutex::default());
        let (finished, done) = oneshot::channel();
        let shared = Arc::clone(&inbox);
        let thread = thread::Builder::new().name("stream".to_owned()).spawn(move || {
            carry(&shared, Translator::new(StreamOptions { heartbeat: Some(HEARTBEAT), ..options }), &sinks);
            let _ = finished.send(());
        });
        Self { inbox, thread: thread.ok().map(|handle| handle.thread().clone()), done }
    }

    /// Waits until the last event has been offered to the sinks. Returns false if that takes longer than `limit`.
    ///
    /// If the run got no end of its own, its stream fails with `reason`.
    pub(crate) async fn finish(mut self, reason: &str, limit: Duration) -> bool {
        self.end(reason);
        matches!(tokio::time::timeout(limit, &mut self.done).await, Ok(Ok(())))
    }

    fn end(&self, reason: &str) {
        lock(&self.inbox).end.get_or_insert_with(|| reason.to_owned());
        self.thread.iter().for_each(Thread::unpark);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.end("the run was abandoned");
    }
}

impl Sink for Relay {
    fn event(&mut self, event: &Event) {
        if let Some(thread) = &self.thread {
            lock(&self.inbox).events.push(event.clone());
            thread.unpark();
        }
    }
}

fn carry(inbox: &Mutex<Inbox>, mut translator: Translator, sinks: &[Arc<dyn StreamSink>]) {
    let offer = |envelope: &Envelope| sinks.iter().for_each(|sink| sink.offer(envelope));
    // The time of the run's latest event, and when that came here.
    let mut clock = (Duration::ZERO, Instant::now());
    let mut sent = Instant::now();
    loop {
        let Inbox { events, end } = std::mem::take(&mut *lock(inbox));
        clock = events.last().map_or(clock, |latest| (latest.at, Instant::now()));
        for envelope in events.iter().flat_map(|event| translator.translate(event)) {
            offer(&envelope);
            sent = Instant::now();
        }
        if let Some(reason) = end {
            return translator.abandon(&reason).iter().for_each(offer);
        }
        if events.is_empty() && sent.elapsed() >= HEARTBEAT {
            translator.beat(clock.0 + clock.1.elapsed()).iter().for_each(offer);
            sent = Instant::now();
        }
        thread::park_timeout(HEARTBEAT.saturating_sub(sent.elapsed()));
    }
}
