//! Starts a scenario's services, watches them, and ends them with all that they started.

use std::io;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use squall_core::address::Upstream;
use squall_core::event::{EventKind, ExitCause, ServiceExit};
use squall_core::fault::{Holder, Leases, Ledger, Leftover};
use squall_core::output::{Capture, Position, Source};
use squall_core::scenario::Service;
use squall_core::secrets::Redactor;
use squall_core::words::quote;
use squall_core::{Error, failed};
use squall_os::{Group, Keep, Running, ServiceGroups, Shell, describe_exit, ending_signal, error_text};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::commands::EndCommands;
use crate::context::RunContext;
use crate::environment::RunningEnvironment;
use crate::interception::Interception;
use crate::outputs::{Outputs, quote_last, tap_into};
use crate::probe::answers;
use crate::readiness::{Readiness, SETTLE};
use crate::service_monitor::{HeldEnd, ServiceMonitor};

pub(crate) const STOP_GRACE: Duration = Duration::from_secs(3);
const RESTART_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_RESTART_PAUSE: Duration = Duration::from_secs(2);
/// The numbers of SIGHUP, SIGINT, SIGKILL and SIGTERM, by which a process is told to stop.
const STOP_SIGNALS: [i32; 4] = [1, 2, 9, 15];

/// Fails if something already answers at the service's `ready` address. A process left from an earlier run would
/// otherwise be tested in place of the service.
pub(crate) async fn check_address_is_free(service: &Service) -> Result<(), Error> {
    match service.ready_address() {
        Some(ready) if answers(ready).await.is_ok() => Err(failed!(
            "service {} was not started: its port is in use, because something already answers at {ready}",
            quote(&service.name)
        )
        .with_help("stop that first, or give the service another port")),
        _ => Ok(()),
    }
}

pub(crate) struct Supervised {
    ready: oneshot::Receiver<Result<(), Error>>,
    stop: CancellationToken,
    task: JoinHandle<Vec<Leftover>>,
}

impl Supervised {
    pub(crate) fn start(
        service: &Service,
        index: usize,
        context: &RunContext,
        environment: &RunningEnvironment,
    ) -> Self {
        let holder = Holder::Service(index);
        let own_env = service.env.iter().map(|(name, value)| (name.clone(), value.expose().into()));
        let shell = Shell {
            command: service.command.expose().to_owned(),
            folder: Some(service.folder.or(&context.folder)),
            env: context.env.iter().cloned().chain(own_env).collect(),
            inherits_env: true,
            keep: Keep::Last(0),
        };
        let mut supervisor = Supervisor {
            service: service.clone(),
            shell,
            holder,
            leases: context.leases(holder),
            ledger: context.ledger.clone(),
            groups: environment.groups.clone(),
            redactor: context.redactor.clone(),
            interception: environment.interception.clone(),
            monitor: environment.monitor.clone(),
            outputs: environment.outputs.clone(),
            output: environment.outputs.capture(Source::Service, &service.name),
            launched_at: Position::default(),
            readiness: Readiness::default(),
            current: None,
        };
        let (tell_ready, ready) = oneshot::channel();
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let task = tokio::spawn(async move {
            stopped.run_until_cancelled(supervisor.supervise(tell_ready)).await;
            supervisor.end().await
        });
        Self { ready, stop, task }
    }

    pub(crate) async fn ready(&mut self) -> Result<(), Error> {
        (&mut self.ready)
            .await
            .unwrap_or_else(|_| Err(Error::failed("a service's supervisor stopped unexpectedly")))
    }

    pub(crate) async fn stop(self) -> Vec<Leftover> {
        self.stop.cancel();
        self.task.await.unwrap_or_default()
    }
}

struct Supervisor {
    service: Service,
    shell: Shell,
    holder: Holder,
    leases: Leases,
    ledger: Arc<dyn Ledger>,
    groups: Arc<ServiceGroups>,
    redactor: Redactor,
    interception: Interception,
    monitor: Arc<ServiceMonitor>,
    outputs: Arc<Outputs>,
    output: Capture,
    /// Where the output of the latest start begins.
    launched_at: Position,
    /// The check of the latest start.
    readiness: Readiness,
    current: Option<(Group, Running)>,
}

impl Supervisor {
    async fn supervise(&mut self, tell_ready: oneshot::Sender<Result<(), Error>>) {
        let name = quote(&self.service.name);
        let started = match self.launch().await {
            Ok(()) => self.await_ready().await,
            Err(why) => Err(why),
        };
        if let Err(error) = started {
            let output = self.last_output().await;
            let _ = tell_ready.send(Err(error.map_message(|why| format!("service {name} {why}{output}"))));
            return;
        }
        self.publish_address();
        let _ = tell_ready.send(Ok(()));
        let mut pause = RESTART_PAUSE;
        let mut since = Instant::now();
        let mut was_ready = true;
        loop {
            let exit = self.exit().await;
            let cause = self.report(&exit).await;
            let is_crash_loop = since.elapsed() < LONGEST_RESTART_PAUSE / 2;
            pause = if is_crash_loop { (pause * 2).min(LONGEST_RESTART_PAUSE) } else { RESTART_PAUSE };
            if !self.service.restart {
                return std::future::pending().await;
            }
            // The run waits for the restart, or its verdict would depend on whether it happens to end during the pause.
            let awaited = (was_ready && cause != ExitCause::Fault).then(|| self.monitor.hold_the_end());
            if !self.end().await.is_empty() {
                break;
            }
            sleep(pause).await;
            if let Err(why) = self.launch().await {
                self.monitor.warn(format!("service {name} {why}"));
                break;
            }
            since = Instant::now();
            was_ready = self.await_restart(awaited).await;
        }
        std::future::pending().await
    }

    /// Waits until the restarted service is ready, and returns false if it exits first. The end of the run is delayed
    /// for at most the service's `readyTimeout`.
    async fn await_restart(&mut self, mut awaited: Option<HeldEnd>) -> bool {
        let readiness = self.readiness.clone();
        let limit = self.service.ready_timeout();
        let gets_ready = async {
            while readiness.wait(limit.max(SETTLE)).await.is_err() {
                awaited = None;
            }
        };
        let is_ready = tokio::select! {
            () = gets_ready => true,
            _ = self.exit() => false,
        };
        if is_ready {
            self.publish_address();
            self.monitor.post(EventKind::ServiceRestarted { name: self.service.name.clone() });
        }
        drop(awaited);
        is_ready
    }

    fn publish_address(&self) {
        self.monitor.set_address(&self.service.name, self.service.ready_address().map(Upstream::address));
    }

    async fn report(&mut self, exit: &io::Result<ExitStatus>) -> ExitCause {
        self.monitor.set_address(&self.service.name, None);
        let name = quote(&self.service.name);
        let how = describe(exit);
        let status = exit.as_ref().ok().copied();
        let is_clean = status.is_some_and(|status| status.success());
        let cause = match self.monitor.may_be_the_work_of_a_command() {
            _ if self.groups.is_doomed(&self.service.name) => ExitCause::Fault,
            true if status.is_some_and(was_told_to_stop) => ExitCause::Fault,
            true if is_clean => ExitCause::Unknown,
            _ => ExitCause::Itself,
        };
        let exit = ServiceExit { name: self.service.name.clone(), how: how.clone(), is_clean, cause };
        self.monitor.post(EventKind::ServiceExited(exit));
        if cause != ExitCause::Fault {
            self.drain_output().await;
            self.outputs.has_crashed(&self.output);
        }
        if self.service.restart {
            self.monitor.warn(format!("service {name} {how} and was started again"));
            return cause;
        }
        let description = format!("service {name} {how} during the run{}", self.last_output().await);
        if cause != ExitCause::Fault {
            self.monitor.note_gone(description.clone(), is_clean);
        }
        self.monitor.warn(description);
        cause
    }

    async fn launch(&mut self) -> Result<(), Error> {
        let cannot_start = |error: std::io::Error| failed!("could not be started: {}", error_text(&error));
        let prepared =
            Readiness::prepare(self.service.ready.as_ref(), &self.shell, &self.output, &self.leases);
        let (readiness, mut listen) = prepared.await.map_err(|error| error.context("was not started"))?;
        (self.readiness, self.launched_at) = (readiness, self.output.position());
        let own_address = self.service.ready_address().map(Upstream::address);
        let held =
            self.interception.hold(&self.shell, own_address, Shell::hold).await.map_err(cannot_start)?;
        let mut capture = tap_into(&self.output);
        held.tap(move |chunk| {
            capture(chunk);
            listen(chunk);
        });
        let group = held.group.clone();
        let change = format!("service {} is running", quote(&self.redactor.redact(&self.service.name)));
        let undo = EndCommands::undo(&group, STOP_GRACE, change);
        let injecting = self.leases.take(undo).await.map_err(|error| error.context("was not started"))?;
        self.groups.set(&self.service.name, group.clone());
        self.current = Some((group, held.release().await.map_err(cannot_start)?));
        injecting.finish();
        Ok(())
    }

    async fn await_ready(&mut self) -> Result<(), Error> {
        let readiness = self.readiness.clone();
        let limit = self.service.ready_timeout();
        let exit = tokio::select! {
            result = readiness.wait(limit) => return result,
            exit = self.exit() => exit,
        };
        // A job that announces itself and then ends is ready, whichever of the two is noticed first.
        self.drain_output().await;
        if readiness.was_announced() {
            Ok(())
        } else {
            Err(failed!("{} before it was ready", describe(&exit)))
        }
    }

    /// Resolves when the service is gone. Its command may exit with status 0 and leave it running in the background.
    async fn exit(&mut self) -> io::Result<ExitStatus> {
        let Some((group, running)) = &mut self.current else { return std::future::pending().await };
        let status = running.wait().await;
        while status.as_ref().is_ok_and(|status| status.success())
            && group.members().is_ok_and(|left| !left.is_empty())
        {
            sleep(SETTLE).await;
        }
        status
    }

    /// Waits briefly for what a command that has exited wrote last.
    async fn drain_output(&mut self) {
        if let Some((_, running)) = &mut self.current {
            running.output().await;
        }
    }

    async fn last_output(&mut self) -> String {
        self.drain_output().await;
        quote_last(&self.output, self.launched_at, "its last output")
    }

    async fn end(&mut self) -> Vec<Leftover> {
        let leftovers = self.ledger.release(self.holder).await;
        if let Some((_, mut running)) = self.current.take().filter(|_| leftovers.is_empty()) {
            // The process has already ended, so this only reaps it.
            let _ = timeout(STOP_GRACE, running.wait()).await;
            running.output().await;
        }
        leftovers
    }
}

fn describe(exit: &io::Result<ExitStatus>) -> String {
    exit.as_ref()
        .map_or_else(|error| format!("was lost ({})", error_text(error)), |status| describe_exit(*status))
}

/// Whether the process was ended by a signal that tells a program to stop, and not by a crash.
fn was_told_to_stop(status: ExitStatus) -> bool {
    // A shell passes on the signal that ended its child as a status above 128.
    let signal = ending_signal(status).or(status.code().map(|code| code - 128));
    signal.is_some_and(|signal| STOP_SIGNALS.contains(&signal))
}
