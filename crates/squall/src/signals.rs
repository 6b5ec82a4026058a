//! Turns the signals that would end or stop this process into a request to roll back.

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::failure::{Failure, Outcome};

/// Holds the first signal's name. Later ones change nothing: a rollback is never cut short.
pub(crate) fn listen() -> Outcome<watch::Receiver<Option<String>>> {
    Ok(channel()?.subscribe())
}

/// Like `listen`, for one who may also give a reason of its own.
pub(crate) fn channel() -> Outcome<watch::Sender<Option<String>>> {
    let tell = watch::Sender::new(None);
    // Ctrl-Z would freeze Squall with its faults in place.
    let kinds = [
        (SignalKind::interrupt(), "SIGINT"),
        (SignalKind::terminate(), "SIGTERM"),
        (SignalKind::hangup(), "SIGHUP"),
        (SignalKind::quit(), "SIGQUIT"),
        (SignalKind::from_raw(squall_os::Signal::TSTP.as_raw()), "SIGTSTP"),
    ];
    for (kind, name) in kinds {
        let mut signals =
            signal(kind).map_err(|error| Failure::error(format!("cannot handle {name}: {error}")))?;
        let tell = tell.clone();
        tokio::spawn(async move {
            signals.recv().await;
            tell.send_modify(|reason| _ = reason.get_or_insert(format!("got {name}")));
        });
    }
    Ok(tell)
}
