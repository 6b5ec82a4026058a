//! Turns the signals that would end or stop this process into a request to roll back.

use squall_os::{ProcessId, Signal, error_text};
use tokio::sync::watch;

use crate::failure::{Failure, Result};

/// Installs the signal handlers. The channel gets the first signal's name; later signals change nothing, so a rollback
/// is never cut short.
pub fn listen() -> Result<watch::Receiver<Option<String>>> {
    Ok(channel()?.subscribe())
}

/// Like `listen`, but the caller may also send a reason of its own.
pub(crate) fn channel() -> Result<watch::Sender<Option<String>>> {
    let tell = watch::Sender::new(None);
    // Each signal of Windows has a type of its own.
    macro_rules! relay {
        ($name:literal, $signals:expr) => {{
            let mut signals =
                $signals.map_err(|error| Failure::error(format!("cannot handle {}: {error}", $name)))?;
            let tell = tell.clone();
            tokio::spawn(async move {
                signals.recv().await;
                tell.send_modify(|reason| _ = reason.get_or_insert(format!("got {}", $name)));
            });
        }};
    }
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        relay!("SIGINT", signal(SignalKind::interrupt()));
        relay!("SIGTERM", signal(SignalKind::terminate()));
        // Handling an ignored SIGHUP would defeat `nohup`, for Squall's child commands as well.
        if !squall_os::is_ignored(squall_os::Signal::HUP) {
            relay!("SIGHUP", signal(SignalKind::hangup()));
        }
        relay!("SIGQUIT", signal(SignalKind::quit()));
        // Ctrl-Z would freeze Squall with its faults in place.
        relay!("SIGTSTP", signal(SignalKind::from_raw(squall_os::Signal::TSTP.as_raw())));
    }
    #[cfg(windows)]
    {
        use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close, ctrl_shutdown};
        relay!("Ctrl-C", ctrl_c());
        relay!("Ctrl-Break", ctrl_break());
        relay!("the closing of its console", ctrl_close());
        relay!("a shutdown", ctrl_shutdown());
    }
    Ok(tell)
}

/// Sends this process SIGTERM, and so rolls it back, once `caller` has ended.
///
/// The kernel's parent-death signal would not reach a created fault, whose parent exits at once.
pub fn end_with(caller: ProcessId) -> Result<()> {
    let watch = ProcessId::own().and_then(|own| {
        std::thread::Builder::new().spawn(move || {
            caller.wait_for_exit();
            let _ = own.signal(Signal::TERM);
        })
    });
    watch
        .map(drop)
        .map_err(|error| Failure::error(format!("cannot watch the caller: {}", error_text(&error))))
}
