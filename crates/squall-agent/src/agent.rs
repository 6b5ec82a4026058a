//! The agent's own side: the tasks that `squall agent` carries out on a target.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use squall_core::diagnostic::Diagnostics;
use squall_core::fault::{
    Context, Fault, Holder, Injection, Leases, Ledger, Neighbour, PodAgent, Registry, Site,
};
use squall_core::secrets::Redactor;
use squall_core::{Error, failed};
use squall_lifecycle::Lifecycle;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch::{Receiver, Sender, channel};
use tokio::time::{sleep, timeout};

use crate::copying::CopyingLedger;
use crate::ledger::{self, FileLedger};
use crate::machine::{Machine, kill_when_silent, own_digest};
use crate::protocol::{
    self, Confirmation, ExitReason, HEARTBEAT, Inbox, RUNNER_SILENCE, Request, Status, Task, VERSION,
};
use crate::supervisor::AgentSupervisor;

/// How long a fault has for its last measurement, which is less than the runner waits for the agent.
const STOP_LIMIT: Duration = Duration::from_secs(5);
/// How long a fault's process has to let go of its leases.
const LOCK_WAIT: Duration = Duration::from_secs(30);
/// The same on a whole machine, where an undo may have to wait for a service to start.
const SLOWEST_UNDO: Duration = Duration::from_secs(540);
const SWEEP_EVERY: Duration = Duration::from_secs(1);
const HOLDER: Holder = Holder::Fault(0);

/// What a person should do about an agent that differs from the runner, which depends on how it got to the target.
#[derive(Clone, Copy)]
pub struct InstallHelp {
    pub other_version: &'static str,
    pub other_build: &'static str,
}

/// Squall on a target, where it runs the faults that a runner sends.
#[derive(Clone)]
pub struct Agent {
    pub registry: Arc<Registry>,
    /// The folder for leases, which all agent processes on one target share.
    pub ledger_root: PathBuf,
    pub help: InstallHelp,
    /// Set if the agent acts on a whole machine, and not in a pod.
    pub machine: Option<Machine>,
}

impl Agent {
    /// Carries out a task, talking to the runner over `input` and `output`.
    pub async fn run(
        &self,
        task: Task<'_>,
        input: impl AsyncRead + Unpin,
        mut output: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Result<(), Error> {
        match task {
            Task::Idle => loop {
                ledger::sweep(&self.ledger_root, &self.registry).await;
                sleep(SWEEP_EVERY).await;
            },
            Task::Proxy => return Err(failed!("this agent runs no proxy")),
            Task::Check { version: VERSION } => {}
            Task::Check { version } => return Err(failed!("this is Squall {VERSION}, not {version}")),
            Task::IsBuild { digest } if digest == own_digest()? => {}
            Task::IsBuild { .. } => return Err(failed!("this is another build of Squall")),
            Task::Guard { id } => {
                let ledger = FileLedger::at(&self.ledger_root, id, self.registry.clone())?;
                let lock = ledger.lock_file()?;
                protocol::send(&mut output, &()).await;
                kill_when_silent(input).await;
                ledger.guard(lock).await?;
            }
            Task::Undo => {
                let undo = Inbox::from_runner(input).receive().await?;
                let confirmation: Confirmation = self.registry.carry_out(&undo, Injection::BrokenOff).await;
                protocol::send(&mut output, &confirmation).await;
            }
            Task::Fault => {
                let (status, statuses) = channel(Status::default());
                // The reports have a task of their own, so that a runner which does not read cannot delay the undo.
                let reporter = tokio::spawn(keep_reporting(statuses, output));
                let reason = self.run_fault(input, &status).await.unwrap_or_else(ExitReason::from);
                status.send_modify(|status| status.end_with(reason));
                let _ = timeout(RUNNER_SILENCE, reporter).await;
            }
            Task::Term => _ = protocol::send(&mut output, &crate::term::first_process()).await,
            Task::End { id } => {
                let mut ending = std::pin::pin!(self.end_fault(id));
                loop {
                    // A runner that has hung up is no reason to break the undo off.
                    let answer = timeout(RUNNER_SILENCE, &mut ending).await.ok();
                    protocol::send(&mut output, &answer).await;
                    if answer.is_some() {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    fn ledger(&self, id: &str) -> Result<FileLedger, Error> {
        FileLedger::open(&self.ledger_root, id, self.registry.clone())
    }

    /// Returns once nothing of the fault is left, whatever became of its process.
    async fn end_fault(&self, id: &str) -> Confirmation {
        if self.machine == Some(Machine::Host) {
            FileLedger::at(&self.ledger_root, id, self.registry.clone())?.check_none_beside()?;
        }
        let ledger = self.ledger(id)?;
        ledger.mark_ended()?;
        let _lock = ledger.lock_within(if self.machine.is_some() { SLOWEST_UNDO } else { LOCK_WAIT }).await?;
        ledger.undo_all().await?;
        // In a pod the idle agent clears up later, and several leases may ask about one fault.
        if self.machine.is_some() {
            ledger.forget_if_begun();
        }
        Ok(())
    }

    async fn run_fault(
        &self,
        input: impl AsyncRead + Unpin,
        status: &Sender<Status>,
    ) -> Result<ExitReason, Error> {
        let mut inbox = Inbox::from_runner(input);
        let request: Request = inbox.receive().await?;
        if request.version != VERSION {
            let mismatch = failed!("the agent is Squall {VERSION}, not {}", request.version);
            return Err(mismatch.with_help(self.help.other_version));
        }
        let ledger = Arc::new(self.ledger(&request.id)?);
        let _lock = ledger.lock_within(LOCK_WAIT).await?;
        if ledger.is_ended() {
            return Ok(ExitReason::Stopped);
        }
        if let Some(machine) = self.machine {
            ledger.mark_begun()?;
            // A restart of the machine ends a fault's process and its guard alike.
            ledger::sweep(&self.ledger_root, &self.registry).await;
            machine.start_guard(&request.id)?;
        }
        let unreadable = || failed!("the agent cannot read the fault; {}", self.help.other_build);
        let (fault, site) = self.read_fault(&request).ok_or_else(unreadable)?;
        let peers = site.resources.peer_addresses.clone();
        peers.set(request.peers.clone());
        let supervisor = AgentSupervisor::new(&request, status);
        let lender: Arc<dyn Ledger> = match self.registry.find(&request.kind).map(|kind| kind.pod_agent) {
            Ok(PodAgent::Files) if self.machine.is_none() => {
                Arc::new(CopyingLedger::new(FileLedger::clone(&ledger), status.clone(), supervisor.control()))
            }
            _ => ledger.clone(),
        };
        let leases = Leases::new(lender, HOLDER, request.term);
        let lifecycle = Lifecycle {
            supervisor: &supervisor,
            fault: fault.as_ref(),
            cx: &Context { site, seed: request.seed, leases, redactor: Redactor::default() },
            ledger: ledger.as_ref(),
            holder: HOLDER,
            stop: &supervisor.stop,
            stop_limit: STOP_LIMIT,
        };
        let undone = tokio::select! {
            undone = lifecycle.run() => undone,
            never = supervisor.watch(inbox, &ledger, &peers, request.term) => match never {},
        };
        // The runner will not ask about this fault again.
        if status.borrow().is_undone {
            let _ = ledger.mark_ended();
            ledger.forget_if_begun();
        }
        Ok(supervisor.conclude(undone.effect()))
    }

    fn read_fault(&self, request: &Request) -> Option<(Arc<dyn Fault>, Site)> {
        let kind = self.registry.find(&request.kind).ok()?;
        let mut site = Site {
            folder: "/".into(),
            duration: request.term,
            ramp: request.ramp.clone(),
            allows_no_effect: request.allows_no_effect,
            ..Site::default()
        };
        site.resources.link_port = request.link_port;
        if self.machine.is_some() {
            site.folder = std::env::current_dir().unwrap_or(site.folder);
            site.allowed_pids.clone_from(&request.grants.pids);
            site.resources.state_folder = Some(self.ledger_root.clone());
        }
        if let Some(container) = &request.container {
            if !kind.about.in_container {
                return None;
            }
            let joins_cgroups = kind.pod_agent == PodAgent::Privileged;
            site.scope.container = Some(container.name.clone());
            site.resources.neighbour = Some(Neighbour {
                id: container.id.clone(),
                joins_cgroups,
                probing: container.probing.clone(),
            });
        }
        Some((kind.read(&request.params.to_node(), &mut Diagnostics::default())?, site))
    }
}

/// Sends the status whenever it changes and at every heartbeat, until it has an end or the runner is gone.
async fn keep_reporting(mut statuses: Receiver<Status>, mut output: impl AsyncWrite + Unpin) {
    loop {
        let status = statuses.borrow_and_update().clone();
        if !protocol::send(&mut output, &status).await || status.end.is_some() {
            return;
        }
        if let Ok(Err(_)) = timeout(HEARTBEAT, statuses.changed()).await {
            return;
        }
    }
}
