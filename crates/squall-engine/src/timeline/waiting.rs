//! Logs the requests that wait for an answer. Without that, a service that hangs leaves no event until they time out.

use std::time::Duration;

use squall_core::event::EventKind;

use super::loading::Loading;
use super::sampling::Sampling;
use crate::log::Log;

/// How long a request waits before that is logged, and how often it is logged again.
const LONG_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Waiting {
    /// When requests were last logged as waiting.
    logged: Option<Duration>,
    /// Whether the log still says so.
    is_open: bool,
}

impl Waiting {
    pub(super) fn note(&mut self, sampling: &Sampling<'_>, loading: &Loading, log: &mut Log<'_>) {
        let now = log.now();
        let all = sampling.backlogs().chain(loading.backlog(log));
        let backlogs: Vec<_> = all.filter(|backlog| backlog.since + LONG_WAIT <= now).collect();
        if backlogs.is_empty() {
            if std::mem::take(&mut self.is_open) {
                log.emit(EventKind::Waiting { backlogs });
            }
        } else if self.logged.is_none_or(|logged| logged + LONG_WAIT <= now) {
            (self.logged, self.is_open) = (Some(now), true);
            log.emit(EventKind::Waiting { backlogs });
        }
    }
}
