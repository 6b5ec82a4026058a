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
    /// When requests were last logged as waiting, unless they have been answered since.
    logged: Option<Duration>,
}

impl Waiting {
    pub(super) fn note(&mut self, sampling: &Sampling<'_>, loading: &Loading, log: &mut Log<'_>) {
        let now = log.now();
        let all = sampling.backlogs().chain(loading.backlog(log));
        let backlogs: Vec<_> = all.filter(|backlog| backlog.since + LONG_WAIT <= now).collect();
        let is_due = match self.logged {
            None => !backlogs.is_empty(),
            Some(logged) => logged + LONG_WAIT <= now || backlogs.is_empty(),
        };
        if is_due {
            self.logged = (!backlogs.is_empty()).then_some(now);
            log.emit(EventKind::Waiting { backlogs });
        }
    }
}
