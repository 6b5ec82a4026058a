//! Starts a scenario's services, watches them, and ends them with all that they started.

use std::sync::Arc;
use std::time::Duration;

use squall_core::address::Upstream;
use squall_core::fault::{Holder, Leases, Ledger, Leftover};
use squall_core::scenario::folders::Owner;
use squall_core::scenario::{Scenario, Service};
use squall_core::secrets::Redactor;
use squall_core::units::format_duration;
use squall_core::words::quote;
use squall_os::{Group, Keep, Running, ServiceGroups, Shell, describe_exit, plain};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::Setting;
use crate::commands::{EndCommands, for_the_run};
use crate::probe::answers;

const READY_POLL: Duration = Duration::from_millis(25);
/// How long a service without `ready` is watched for a failure to start.
const SETTLE: Duration = Duration::from_millis(100);
const STOP_GRACE: Duration = Duration::from_secs(3);
const RESTART_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_RESTART_PAUSE: Duration = Duration::from_secs(2);
const OUTPUT_BYTES: usize = 8 << 10;

/// Something left over from an earlier run would otherwise be tested in place of the service.
pub(crate) async fn check_address_is_free(service: &Service) -> Result<(), String> {
    match &service.ready {
        Some(ready) if answers(ready).await.is_ok() => Err(format!(
            "service {} was not started: its port is in use, because something already answers at {ready}\n\
             help: stop that first, or give the service another port",
            quote(&service.name)
        )),
        _ => Ok(()),
    }
}

pub(crate) struct Supervised {
    ready: oneshot::Receiver<Result<(), String>>,
    stop: CancellationToken,
    task: JoinHandle<Vec<Leftover>>,
}

impl Supervised {
    pub(crate) fn start(
        scenario: &Scenario,
        index: usize,
        setting: &Setting,
        groups: Arc<ServiceGroups>,
        warn: mpsc::Sender<String>,
    ) -> Self {
        let (service, holder) = (&scenario.services[index], Holder::Service(index));
        let own_env = service.env.iter().map(|(name, value)| (name.clone(), value.expose().into()));
        let shell = Shell {
            command: service.command.expose().to_owned(),
            folder: Some(scenario.folders.of(Owner::Service(index), &setting.folder)),
            env: setting.env.iter().cloned().chain(own_env).collect(),
            inherits_env: true,
            keep: Keep::Last(OUTPUT_BYTES),
        };
        let mut supervisor = Supervisor {
            service: service.clone(),
            shell,
            holder,
            leases: for_the_run(holder, scenario, setting),
            ledger: setting.ledger.clone(),
            groups,
            redactor: scenario.redactor.clone(),
            warn,
            current: None,
        };
        let ((tell_ready, ready), stop) = (oneshot::channel(), CancellationToken::new());
        let stopped = stop.clone();
        let task = tokio::spawn(async move {
            stopped.run_until_cancelled(supervisor.supervise(tell_ready)).await;
            supervisor.end().await
        });
        Self { ready, stop, task }
    }

    pub(crate) async fn ready(&mut self) -> Result<(), String> {
        (&mut self.ready)
            .await
            .unwrap_or_else(|_| Err("a service's supervisor stopped unexpectedly".to_owned()))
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
    warn: mpsc::Sender<String>,
    current: Option<(Group, Running)>,
}

impl Supervisor {
    async fn supervise(&mut self, tell_ready: oneshot::Sender<Result<(), String>>) {
        let name = quote(&self.service.name);
        let started = match self.launch().await {
            Ok(()) => self.await_ready().await,
            Err(why) => Err(why),
        };
        if let Err(why) = started {
            let _ = tell_ready.send(Err(format!("service {name} {why}{}", self.last_output().await)));
            return;
        }
        let _ = tell_ready.send(Ok(()));
        let mut pause = RESTART_PAUSE;
        loop {
            let (since, exit) = (Instant::now(), self.exit().await);
            if !self.service.restart {
                let output = self.last_output().await;
                let _ = self.warn.try_send(format!("service {name} {exit} during the run{output}"));
                return std::future::pending().await;
            }
            let _ = self.warn.try_send(format!("service {name} {exit} and was started again"));
            let is_crash_loop = since.elapsed() < LONGEST_RESTART_PAUSE / 2;
            pause = if is_crash_loop { (pause * 2).min(LONGEST_RESTART_PAUSE) } else { RESTART_PAUSE };
            if !self.end().await.is_empty() {
                return std::future::pending().await;
            }
            sleep(pause).await;
            if let Err(why) = self.launch().await {
                let _ = self.warn.try_send(format!("service {name} {why}"));
                return std::future::pending().await;
            }
        }
    }

    async fn launch(&mut self) -> Result<(), String> {
        let cannot_start = |error: std::io::Error| format!("could not be started: {}", plain(&error));
        let held = self.shell.hold().map_err(cannot_start)?;
        let group = held.group.clone();
        let change = format!("service {} is running", quote(&self.redactor.redact(&self.service.name)));
        let undo = EndCommands::undo(&group, STOP_GRACE, change);
        let injecting = self.leases.take(undo).await.map_err(|error| format!("was not started: {error}"))?;
        self.groups.set(&self.service.name, group.clone());
        self.current = Some((group, held.release().await.map_err(cannot_start)?));
        injecting.finish();
        Ok(())
    }

    async fn await_ready(&mut self) -> Result<(), String> {
        let (ready, limit) = (self.service.ready.clone(), self.service.ready_timeout());
        tokio::select! {
            result = poll_ready(ready.as_ref(), limit) => result,
            exit = self.exit() => Err(format!("{exit} before it was ready")),
        }
    }

    /// Resolves when the service is gone. A command may end well and leave it running in the background.
    async fn exit(&mut self) -> String {
        let Some((group, running)) = &mut self.current else { return std::future::pending().await };
        let status = running.wait().await;
        while status.as_ref().is_ok_and(|status| status.success())
            && group.members().is_ok_and(|left| !left.is_empty())
        {
            sleep(SETTLE).await;
        }
        status.map_or_else(|error| format!("was lost ({})", plain(&error)), describe_exit)
    }

    async fn last_output(&mut self) -> String {
        let Some((_, running)) = &mut self.current else { return String::new() };
        self.redactor.quote_output(&running.output().await)
    }

    async fn end(&mut self) -> Vec<Leftover> {
        let leftovers = self.ledger.release(self.holder).await;
        if let Some((_, mut running)) = self.current.take().filter(|_| leftovers.is_empty()) {
            // It is gone, so this only reaps it.
            let _ = timeout(STOP_GRACE, running.wait()).await;
        }
        leftovers
    }
}

async fn poll_ready(ready: Option<&Upstream>, limit: Duration) -> Result<(), String> {
    let Some(ready) = ready else {
        sleep(SETTLE).await;
        return Ok(());
    };
    let (deadline, mut last) = (Instant::now() + limit, "no answer".to_owned());
    while let Ok(answer) = timeout_at(deadline, answers(ready)).await {
        let Err(why) = answer else { return Ok(()) };
        last = why;
        if timeout_at(deadline, sleep(READY_POLL)).await.is_err() {
            break;
        }
    }
    Err(format!("was not ready within {} (`readyTimeout`): {ready}: {last}", format_duration(limit)))
}
