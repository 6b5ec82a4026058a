//! Finds a service that has died behind a wrapper which lives on, such as `server & tail -f log`.
//!
//! Its command never exits, so only its port shows it. The port is tried and not its `ready` URL, because a living
//! service may well say that it is not ready after a fault.

use std::io::ErrorKind;
use std::time::Duration;

use squall_core::address::HostPort;
use squall_core::event::{EventKind, ExitCause, ServiceExit};
use squall_core::words::quote;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::environment::RunningEnvironment;

const TRIES: usize = 5;
/// The timeout of each connection attempt, and the pause between two. A server that reloads may close its port for a
/// moment.
const PAUSE: Duration = Duration::from_millis(200);

/// The names of the services that listen on their `ready` address before any fault.
pub(crate) struct Listeners(Vec<String>);

impl Listeners {
    pub(crate) async fn find(environment: &RunningEnvironment) -> Self {
        let mut names = Vec::new();
        for (name, address) in environment.monitor.addresses() {
            if !refuses(&address).await {
                names.push(name);
            }
        }
        Self(names)
    }

    /// Reports an exit for each service that has stopped listening although its command still runs.
    pub(crate) async fn report_the_dead(self, environment: &RunningEnvironment) {
        let monitor = &environment.monitor;
        for name in self.0 {
            let Some(address) = monitor.addresses().remove(&name) else { continue };
            if !keeps_refusing(&address).await || !monitor.addresses().contains_key(&name) {
                continue;
            }
            let cause = if environment.groups.was_struck(&name) {
                ExitCause::Fault
            } else if monitor.has_run_commands() {
                ExitCause::Unknown
            } else {
                ExitCause::Itself
            };
            let how = "was found with its port closed".to_owned();
            if cause != ExitCause::Fault {
                monitor.note_gone(format!("service {} {how}", quote(&name)), false);
            }
            monitor.post(EventKind::ServiceExited(ServiceExit { name, how, is_clean: false, cause }));
        }
    }
}

async fn refuses(address: &HostPort) -> bool {
    let connected = timeout(PAUSE, TcpStream::connect(address.authority())).await;
    matches!(connected, Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused)
}

async fn keeps_refusing(address: &HostPort) -> bool {
    for _ in 0..TRIES {
        if !refuses(address).await {
            return false;
        }
        sleep(PAUSE).await;
    }
    true
}
