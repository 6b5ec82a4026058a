//! `process.pause`: a process that is frozen, as in a long garbage collection.

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{About, Declaration, Impact, Reversal, Surface};

use crate::linux_kind::LinuxKind;
use crate::params::processes::Selector;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Pause {
    #[serde(rename = "..selector")]
    #[schemars(flatten)]
    selector: Selector,
}

impl LinuxKind for Pause {
    const ABOUT: About = About {
        name: "process.pause",
        summary: "Freeze processes with SIGSTOP, and let them go on afterwards",
        lands_when: "they were seen stopped",
        impact: Impact::Slows,
        acts_on: Surface::Machine,
        only_disrupts: true,
        reversal: Reversal::Leased,
        in_container: true,
        example: &[("service", "app")],
    };

    fn check(&self) -> Vec<Problem> {
        self.selector.check()
    }

    fn declare(&self) -> Declaration {
        self.selector.declare("pause")
    }
}

#[cfg(target_os = "linux")]
mod mechanism {
    use std::io;
    use std::time::Duration;

    use async_trait::async_trait;
    use serde::Serialize;
    use squall_core::fault::{Active, Context, Effect, Injection, Plan, Site, Undo, UndoAction};
    use squall_core::{Error, failed};
    use squall_os::{Group, ProcessId, Signal, wait_until};

    use super::*;
    use crate::io_error::io_failure;
    use crate::linux::container::Container;
    use crate::linux::process::{Targets, cannot_signal};
    use crate::linux_kind::Mechanism;

    const SIGNAL_WAIT: Duration = Duration::from_secs(5);
    /// How soon a job that has lost its terminal stops again when it reads from it.
    const TERMINAL_WAIT: Duration = Duration::from_millis(100);
    /// How long to wait for a container to exit. One that is being killed runs again briefly, which is not a
    /// resumption.
    const DYING_WAIT: Duration = Duration::from_secs(1);
    const RESUMED: &str = "was resumed by someone else";

    #[async_trait]
    impl Mechanism for Pause {
        type Target = Targets;
        type Undo = Continue;

        async fn plan(&self, site: &Site) -> Result<Plan<Targets>, Error> {
            self.selector.plan(site).await
        }

        async fn start(&self, targets: Targets, cx: &Context) -> Result<Box<dyn Active>, Error> {
            let failed = |error: io::Error| cannot_signal(&targets, &error);
            // We must not wake what someone else has stopped. The claim is still made, to name another run if it was one.
            let was_stopped = stopped(&targets.processes).map_err(failed)? > 0;
            let action = match was_stopped {
                true => Continue::default(),
                false => Continue { processes: targets.processes.clone(), group: targets.group.clone() },
            };
            let undo = Undo::new(
                &action,
                format!("{} is stopped", targets.description),
                format!("kill -CONT {}", targets.pids()),
            );
            let injecting = cx.leases.take(Undo { claims: targets.claims(), ..undo }).await?;
            if was_stopped {
                return Err(failed!("{} is already stopped", targets.description));
            }
            let mut processes = Vec::new();
            let stop_all = || {
                processes = targets.current()?;
                // Listed again after they have all stopped, in case one of a service's forked meanwhile.
                Ok(signal_all(&processes, Signal::STOP)? == stopped(&processes)?
                    && targets.current()? == processes)
            };
            let have_stopped = wait_until(SIGNAL_WAIT, stop_all).await.map_err(failed)?;
            injecting.finish();
            match stopped(&processes).map_err(failed)? {
                _ if !have_stopped => Err(failed!("{} did not stop within 5s", targets.description)),
                0 => {
                    Err(Error::no_match(format!("{} exited before it could be paused", targets.description)))
                }
                seen => Ok(Box::new(Paused {
                    processes,
                    seen,
                    was_resumed: false,
                    description: targets.description,
                    container: targets.container,
                    loss: None,
                })),
            }
        }
    }

    fn stopped(processes: &[ProcessId]) -> io::Result<usize> {
        processes.iter().map(|process| process.is_stopped().map(usize::from)).sum()
    }

    /// Signals each process, and returns how many of them still existed.
    fn signal_all(processes: &[ProcessId], signal: Signal) -> io::Result<usize> {
        processes.iter().map(|process| process.signal(signal).map(usize::from)).sum()
    }

    struct Paused {
        processes: Vec<ProcessId>,
        seen: usize,
        was_resumed: bool,
        description: String,
        container: Option<Container>,
        /// Set if the container has exited, since it may have been restarted and be serving again.
        loss: Option<String>,
    }

    #[async_trait]
    impl Active for Paused {
        async fn observe(&mut self) -> Option<String> {
            if stopped(&self.processes).ok()? > 0 {
                return None;
            }
            // Set first, because the wait may be cancelled. A killed process runs briefly in order to exit.
            self.was_resumed = self.processes.iter().any(|process| !process.is_doomed());
            if let Some(container) = &self.container {
                let _ = wait_until(DYING_WAIT, || container.init.is_alive().map(|alive| !alive)).await;
                self.was_resumed &= container.loss().is_none();
            }
            let end = format!("{} {}", self.description, if self.was_resumed { RESUMED } else { "exited" });
            Some(self.container.as_ref().and_then(Container::loss).unwrap_or(end))
        }

        async fn stop(&mut self) {
            self.loss = self.container.as_ref().and_then(Container::loss);
        }

        /// The fault has landed unless a process was resumed, since that one may have served the samples that passed.
        fn effect(&self) -> Effect {
            let end = if self.was_resumed { format!(", but it {RESUMED}") } else { String::new() };
            let detail = format!("saw {} stopped{end}", self.description);
            Effect::measured(
                !self.was_resumed,
                self.processes.len() as f64,
                self.seen as f64,
                "processes",
                detail,
            )
            .unless_lost(self.loss.as_deref())
        }
    }

    #[derive(Default, Serialize, Deserialize)]
    pub(crate) struct Continue {
        processes: Vec<ProcessId>,
        group: Option<Group>,
    }

    #[async_trait]
    impl UndoAction for Continue {
        const NAME: &'static str = "process.continue/1";

        async fn carry_out(&self, _: Injection) -> Result<(), Error> {
            let members = self.group.as_ref().map(Group::members).transpose().map_err(io_failure)?;
            let all = [self.processes.clone(), members.unwrap_or_default()].concat();
            // One that may not be signalled must not keep the others stopped, and is no failure if it runs.
            let refusal =
                all.iter().filter_map(|process| process.signal(Signal::CONT).err()).collect::<Vec<_>>().pop();
            if all.iter().any(ProcessId::is_background_job) {
                tokio::time::sleep(TERMINAL_WAIT).await;
                if all
                    .iter()
                    .any(|process| process.is_background_job() && process.is_stopped().unwrap_or(false))
                    && refusal.is_none()
                {
                    return Err(Error::failed(
                        "its shell has taken the terminal back, so it stops again; run `fg` there",
                    ));
                }
            }
            let patience = if refusal.is_some() { Duration::ZERO } else { SIGNAL_WAIT };
            match wait_until(patience, || stopped(&all).map(|left| left == 0)).await {
                Ok(true) => Ok(()),
                Ok(false) => Err(refusal.map_or(Error::failed("it stays stopped after SIGCONT"), io_failure)),
                Err(error) => Err(io_failure(error)),
            }
        }
    }
}
