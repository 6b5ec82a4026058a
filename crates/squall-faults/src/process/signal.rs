//! `process.signal`: a signal that a process is meant to survive, such as one that asks for a reload.

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{About, Declaration, Impact, Reversal, Surface};

use crate::linux_kind::LinuxKind;
use crate::params::processes::Selector;
use crate::params::signal::AnySignal;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Notify {
    #[serde(rename = "..selector")]
    #[schemars(flatten)]
    selector: Selector,
    /// The signal, by name or number. No other signal follows it. For STOP, use `process.pause`.
    signal: AnySignal,
}

impl LinuxKind for Notify {
    const ABOUT: About = About {
        name: "process.signal",
        summary: "Send processes one signal, such as HUP for a reload",
        lands_when: "it was sent to a process that does not ignore it",
        impact: Impact::Varies,
        acts_on: Surface::Machine,
        only_disrupts: true,
        reversal: Reversal::Irreversible,
        in_container: true,
        example: &[("service", "app"), ("signal", "HUP")],
    };

    fn check(&self) -> Vec<Problem> {
        let mut problems = self.selector.check();
        if self.signal.name() == Some("STOP") {
            let help = "use `process.pause`, which lets them go on afterwards";
            problems.push(Problem::new("signal", "SIGSTOP would leave the processes stopped", help));
        }
        problems
    }

    fn declare(&self) -> Declaration {
        self.selector.declare(&format!("send {} to", self.signal))
    }
}

#[cfg(target_os = "linux")]
mod mechanism {
    use async_trait::async_trait;
    use squall_core::Error;
    use squall_core::fault::{Active, Context, Effect, Plan, Site};
    use squall_os::{ProcessId, Signal};

    use super::*;
    use crate::docker::change::Done;
    use crate::linux::process::{Targets, cannot_signal};
    use crate::linux_kind::Mechanism;

    /// The signals that do nothing to a process without a handler.
    const HARMLESS: [&str; 4] = ["CHLD", "CONT", "URG", "WINCH"];
    /// The signals that stop a process without a handler.
    const STOPPING: [&str; 3] = ["TSTP", "TTIN", "TTOU"];

    /// What a process does with a signal.
    #[derive(PartialEq)]
    enum Response {
        Nothing,
        Stops,
        Other,
    }

    impl Notify {
        fn response_of(&self, process: &ProcessId) -> Response {
            let status = procfs::process::Process::new(process.pid).and_then(|process| process.status());
            let Ok(status) = status else { return Response::Nothing };
            let is_in = |mask: u64| mask & (1 << (self.signal.number() - 1)) != 0;
            let is_init = status.nspid.is_some_and(|pids| pids.last() == Some(&1));
            match self.signal.name().unwrap_or_default() {
                "KILL" => Response::Other,
                "CONT" if process.is_stopped().unwrap_or(false) => Response::Other,
                // A process that blocks a signal reads it with `sigwait` or `signalfd`.
                _ if is_in(status.sigcgt | status.sigblk) => Response::Other,
                name if is_in(status.sigign) || is_init || HARMLESS.contains(&name) => Response::Nothing,
                name if STOPPING.contains(&name) => Response::Stops,
                _ => Response::Other,
            }
        }

        fn check_none_stops(&self, targets: &Targets) -> Result<(), Error> {
            if targets.processes.iter().all(|process| self.response_of(process) != Response::Stops) {
                return Ok(());
            }
            let why = format!("{} would leave {} stopped for good", self.signal, targets.description);
            Err(Error::unsafe_now(why).with_help("pause it instead, which has an undo"))
        }
    }

    #[async_trait]
    impl Mechanism for Notify {
        type Target = Targets;
        type Undo = ();

        async fn plan(&self, site: &Site) -> Result<Plan<Targets>, Error> {
            let plan = self.selector.plan(site).await?;
            self.check_none_stops(&plan.target)?;
            // It claims nothing, so that CONT can reach a process that another fault has paused.
            Ok(Plan { claims: Vec::new(), ..plan })
        }

        async fn start(&self, targets: Targets, _: &Context) -> Result<Box<dyn Active>, Error> {
            // SAFETY: `AnySignal` is a valid signal. It goes only to other programs, so it cannot disturb a signal that
            // the C library uses in this one.
            let signal = unsafe { Signal::from_raw_unchecked(self.signal.number()) };
            let (mut sent, mut ignoring) = (0_u32, 0_u32);
            for process in &targets.processes {
                let ignores = self.response_of(process) == Response::Nothing;
                if process.signal(signal).map_err(|error| cannot_signal(&targets, &error))? {
                    sent += 1;
                    ignoring += u32::from(ignores);
                }
            }
            if sent == 0 {
                return Err(Error::no_match(format!("{} had already exited", targets.description)));
            }
            let ignored = if ignoring > 0 { format!(", and {ignoring} ignored it") } else { String::new() };
            Ok(Box::new(Done(Effect::measured(
                ignoring < sent,
                targets.processes.len() as f64,
                f64::from(sent - ignoring),
                "processes",
                format!("sent {} to {}{ignored}", self.signal, targets.description),
            ))))
        }
    }
}
