//! Watches a queue's length over time, since the kernel does not say how long packets waited.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::device::{Device, Queue};
use super::rules::Counts;

#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    /// The seconds that all packets together have waited.
    waited: f64,
    /// The time for which packets were waiting, and what was sent in it.
    busy_seconds: f64,
    busy_bytes: u64,
    is_draining: bool,
}

/// Samples a queue on a thread, which ends when the gauge is dropped.
pub(super) struct Gauge(Arc<Mutex<Reading>>);

impl Gauge {
    pub(super) fn start(device: Device, every: Duration) -> io::Result<Self> {
        let reading = Arc::new(Mutex::new(Reading::default()));
        let shared = Arc::downgrade(&reading);
        std::thread::Builder::new().name("gauge".to_owned()).spawn(move || {
            let mut then = Instant::now();
            let mut waiting = 0;
            let mut sent = 0;
            loop {
                std::thread::sleep(every);
                let Some(shared) = shared.upgrade() else { return };
                let Ok(Some(queue)) = device.queue() else { continue };
                let now = Instant::now();
                let mut reading = shared.lock().unwrap_or_else(PoisonError::into_inner);
                let seconds = (now - then).as_secs_f64();
                reading.waited += seconds * (f64::from(waiting) + f64::from(queue.waiting)) / 2.0;
                if waiting > 0 && queue.waiting > 0 && !reading.is_draining {
                    reading.busy_seconds += seconds;
                    reading.busy_bytes += queue.sent_bytes.saturating_sub(sent);
                }
                (then, waiting, sent) = (now, queue.waiting, queue.sent_bytes);
            }
        })?;
        Ok(Self(reading))
    }

    pub(super) fn read(&self) -> Reading {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn stop_rating(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).is_draining = true;
    }
}

/// What was counted, over both directions.
#[derive(Default)]
pub(super) struct Totals {
    pub(super) rules: Counts,
    pub(super) delivered: u64,
    pub(super) waiting: u64,
    pub(super) dropped: u64,
    pub(super) throttled: u64,
    pub(super) waited: f64,
    pub(super) busy_seconds: f64,
    pub(super) busy_bytes: u64,
    pub(super) has_ended: bool,
}

impl Totals {
    pub(super) fn add(&mut self, queue: &Queue, delivered: u64, reading: Reading) {
        self.delivered += delivered;
        self.waiting += u64::from(queue.waiting);
        self.dropped += u64::from(queue.dropped);
        self.throttled += u64::from(queue.throttled);
        self.waited += reading.waited;
        self.busy_seconds += reading.busy_seconds;
        self.busy_bytes += reading.busy_bytes;
    }
}
