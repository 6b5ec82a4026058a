//! The record of one writer's samples: when each was under way, and whether the system acknowledged it.
//!
//! A sample writes its own entry. So the book has what the system really answered, even if the timeline later counts the
//! sample as a timeout or leaves it out after an abort.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rand::TryRng;
use rand::rngs::SysRng;
use squall_core::writes::{IdSeries, MOST_WRITES, SampleId};
use squall_core::{Error, failed};
use tokio::time::Instant;

use crate::redirect::may_accept;

pub(crate) struct Book {
    series: IdSeries,
    /// How many writes are kept. It is zero for samples that will not be read back.
    capacity: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    issued: u64,
    /// The writes, by the number in their id.
    writes: Vec<Entry>,
}

pub(super) struct Entry {
    pub(super) opened: Instant,
    /// When the write was first attempted. A flow may fail before that.
    pub(super) sent: Option<Instant>,
    pub(super) finished: Instant,
    pub(super) acknowledged: bool,
    /// Whether it got a redirect with which the system may have accepted the write.
    pub(super) redirected: bool,
}

/// One sample's id, and its place in the book. The sample counts as finished when this is dropped.
pub(crate) struct Ticket<'a> {
    book: &'a Book,
    number: u64,
}

impl Book {
    pub(super) fn kept() -> Result<Self, Error> {
        Self::new(MOST_WRITES)
    }

    pub(crate) fn unkept() -> Result<Self, Error> {
        Self::new(0)
    }

    fn new(capacity: usize) -> Result<Self, Error> {
        let series = IdSeries::new(SysRng.try_next_u64().map_err(Error::failed)?);
        Ok(Self { series, capacity, state: Mutex::default() })
    }

    pub(crate) fn series(&self) -> IdSeries {
        self.series
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes that a sample begins.
    pub(crate) fn open(&self) -> Ticket<'_> {
        let state = &mut *self.lock();
        if state.writes.len() < self.capacity {
            let now = Instant::now();
            state.writes.push(Entry {
                opened: now,
                sent: None,
                finished: now,
                acknowledged: false,
                redirected: false,
            });
        }
        state.issued += 1;
        Ticket { book: self, number: state.issued - 1 }
    }

    /// Takes the writes out, with an error if there were more than the book could keep.
    pub(super) fn close(&self) -> (Vec<Entry>, Result<(), Error>) {
        let State { issued, writes } = std::mem::take(&mut *self.lock());
        let is_whole = if issued > writes.len() as u64 {
            let limit = self.capacity;
            Err(failed!(
                "there were {issued} writes, and the limit is {limit}; write less often, or shorten the run"
            ))
        } else {
            Ok(())
        };
        (writes, is_whole)
    }
}

impl Ticket<'_> {
    pub(crate) fn id(&self) -> SampleId {
        self.book.series.id(self.number)
    }

    /// Notes that the write is about to be sent. Only the first attempt sets its time.
    pub(crate) fn note_sent(&self) {
        self.update(|entry| _ = entry.sent.get_or_insert_with(Instant::now));
    }

    /// Notes the status of a response to the write, which matters if it is a redirect.
    pub(crate) fn note_status(&self, status: u16) {
        if may_accept(status) {
            self.update(|entry| entry.redirected = true);
        }
    }

    /// Notes that the write got an HTTP answer that passed. An error promises nothing, even if it was expected.
    pub(crate) fn note_passed(&self, status: u16) {
        if status < 400 {
            self.acknowledge();
        }
    }

    pub(crate) fn acknowledge(&self) {
        self.update(|entry| entry.acknowledged = true);
    }

    fn update(&self, change: impl FnOnce(&mut Entry)) {
        let mut state = self.book.lock();
        if let Some(entry) = usize::try_from(self.number).ok().and_then(|number| state.writes.get_mut(number))
        {
            change(entry);
        }
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.update(|entry| entry.finished = Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_book_still_gives_new_ids_and_says_that_it_is_not_whole() {
        let book = Book::new(2).unwrap();
        let tickets = [book.open(), book.open(), book.open()];
        tickets[1..].iter().for_each(Ticket::acknowledge);
        assert_eq!(tickets.map(|ticket| ticket.id()), [0, 1, 2].map(|number| book.series().id(number)));
        let (writes, is_whole) = book.close();
        assert_eq!(writes.iter().map(|write| write.acknowledged).collect::<Vec<_>>(), [false, true]);
        assert!(is_whole.unwrap_err().to_string().contains("3 writes"));
    }
}
