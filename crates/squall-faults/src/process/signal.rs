//! `process.signal`: a signal that a process is meant to survive, such as one that asks for a reload.

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{About, Declaration, Impact, Reversal, Surface};

use crate::linux_kind::LinuxKind;
use crate::params::processes::Selector;
use crate::params::signal::AnySignal;

/// The signals that stop a process. A handler is no safeguard, since the usual one tidies up and then stops it.
const STOPPING: [&str; 4] = ["STOP", "TSTP", "TTIN", "TTOU"];

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Notify {
    #[serde(rename = "..selector")]
    #[schemars(flatten)]
    selector: Selector,
    /// The signal, by name or number. No other signal follows it. In place of STOP, TSTP, TTIN and TTOU, use `process.pause`.
    signal: AnySignal,
}

impl LinuxKind for Notify {
    const ABOUT: About = About {
        name: "process.signal",
        summary: "Send processes one signal, such as HUP for a reload",
        lands_when: "a process that does not ignore it was seen to take it",
        impact: Impact::Varies,
        acts_on: Surface::Machine,
        only_disrupts: true,
        reversal: Reversal::Irreversible,
        in_container: true,
        example: &[("service", "app"), ("signal", "HUP")],
    };

    fn check(&self) -> Vec<Problem> {
        let mut problems = self.selector.check();
        if self.signal.name().is_some_and(|name| STOPPING.contains(&name)) {
            let why = format!("{} could leave the processes stopped for good", self.signal);
            let help = "use `process.pause`, which lets them go on afterwards";
            problems.push(Problem::new("signal", why, help));
        }
        problems
    }

    fn declare(&self) -> Declaration {
        self.selector.declare(&format!("send {} to", self.signal))
    }
}

#[cfg(target_os = "linux")]
mod mechanism {
    use std::convert::Infallible;
    use std::time::Duration;

    use async_trait::async_trait;
    use squall_core::Error;
    use squall_core::fault::{Active, Context, Effect, Plan, Site};
    use squall_os::wait_until;

    use super::*;
    use crate::docker::change::Done;
    use crate::linux::process::delivery::{Delivery, Fate};
    use crate::linux::process::{Targets, cannot_signal};
    use crate::linux_kind::Mechanism;

    /// How long the processes have to take the signal.
    const PATIENCE: Duration = Duration::from_secs(3);

    #[async_trait]
    impl Mechanism for Notify {
        type Target = Targets;
        type Undo = ();

        async fn plan(&self, site: &Site) -> Result<Plan<Targets>, Error> {
            let plan = self.selector.plan(site).await?;
            // It claims nothing, so that CONT can reach a process that another fault has paused.
            Ok(Plan { claims: Vec::new(), ..plan })
        }

        async fn start(&self, targets: Targets, _: &Context) -> Result<Box<dyn Active>, Error> {
            let mut sent = Vec::new();
            for process in &targets.processes {
                sent.extend(
                    Delivery::send(process, self.signal).map_err(|error| cannot_signal(&targets, &error))?,
                );
            }
            if sent.is_empty() {
                return Err(Error::no_match(format!("{} had already exited", targets.description)));
            }
            let mut fates = vec![Fate::Pending; sent.len()];
            let are_settled = || {
                let pending = fates.iter_mut().zip(&sent).filter(|(fate, _)| **fate == Fate::Pending);
                pending.for_each(|(fate, delivery)| *fate = delivery.fate());
                Ok::<_, Infallible>(!fates.contains(&Fate::Pending))
            };
            let Ok(_) = wait_until(PATIENCE, are_settled).await;
            let with = |wanted| fates.iter().filter(|fate| **fate == wanted).count();
            let mut detail = format!("sent {} to {}", self.signal, targets.description);
            for (fate, words) in [(Fate::Ignored, "ignored it"), (Fate::Pending, "left it pending")] {
                if with(fate) > 0 {
                    detail += &format!(", and {} {words}", with(fate));
                }
            }
            let (all, taken) = (targets.processes.len(), with(Fate::Taken));
            Ok(Box::new(Done(Effect::measured(taken > 0, all as f64, taken as f64, "processes", detail))))
        }
    }
}
