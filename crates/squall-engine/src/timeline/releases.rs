//! Feeds the run's log to the `ReleaseWatch`, which detects requests that succeeded only because a fault ended.

use squall_core::judge::ReleaseWatch;
use squall_core::outline::Outline;

use crate::log::Log;

pub(super) struct Releases<'a> {
    watch: ReleaseWatch<'a>,
    /// How many events the watch has been given.
    followed: usize,
}

impl<'a> Releases<'a> {
    pub(super) fn new(outline: &'a Outline) -> Self {
        Self { watch: ReleaseWatch::new(outline), followed: 0 }
    }

    pub(super) fn watch(&mut self, log: &Log<'_>) -> &mut ReleaseWatch<'a> {
        log.events()[self.followed..].iter().for_each(|event| self.watch.follow(event));
        self.followed = log.events().len();
        &mut self.watch
    }
}
