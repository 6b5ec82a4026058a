//! `process.kill`: a process that dies.

use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::{Invalid, Problem};
use squall_core::fault::{About, Declaration, Impact, Reversal, Surface};
use squall_core::units::Dur;
use squall_core::words::{quote, suggest};

use crate::linux_kind::LinuxKind;
use crate::params::processes::Selector;
use crate::params::signal::{AnySignal, bare_name};

const LONGEST_GRACE: Duration = Duration::from_secs(300);
/// The signals that can end a process.
const SIGNALS: [&str; 9] = ["TERM", "KILL", "INT", "HUP", "QUIT", "ABRT", "SEGV", "USR1", "USR2"];

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Kill {
    #[serde(rename = "..selector")]
    #[schemars(flatten)]
    selector: Selector,
    /// The first signal, by name or number: TERM, KILL, INT, HUP, QUIT, ABRT, SEGV, USR1 or USR2. Default: TERM.
    signal: Option<FirstSignal>,
    /// How long a process has to exit before it gets SIGKILL, up to 5m. Default: 2s.
    sigkill_after: Option<Dur>,
}

#[derive(Clone, Copy)]
struct FirstSignal(&'static str, i32);

squall_core::parsed_from_text!(FirstSignal, { "type": ["string", "integer"], "x-value": "signal" });

impl FromStr for FirstSignal {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let ending = |signal: AnySignal| {
            signal.name().filter(|name| SIGNALS.contains(name)).map(|name| Self(name, signal.number()))
        };
        text.parse().ok().and_then(ending).ok_or_else(|| {
            Invalid::new(
                format!("{} is not a signal that ends a process", quote(text)),
                suggest(&bare_name(text), SIGNALS),
            )
        })
    }
}

impl LinuxKind for Kill {
    const ABOUT: About = About {
        name: "process.kill",
        summary: "End processes with a signal, and with SIGKILL if they linger",
        lands_when: "they were seen gone",
        impact: Impact::Kills,
        acts_on: Surface::Machine,
        only_disrupts: true,
        reversal: Reversal::Irreversible,
        in_container: true,
        example: &[("service", "app"), ("signal", "KILL")],
    };

    fn check(&self) -> Vec<Problem> {
        let mut problems = self.selector.check();
        if self.sigkill_after.is_some_and(|grace| grace.0 > LONGEST_GRACE) {
            problems.push(Problem::new("sigkillAfter", "`sigkillAfter` is too long", "the limit is `5m`"));
        }
        problems
    }

    fn declare(&self) -> Declaration {
        self.selector.declare("kill")
    }
}

#[cfg(target_os = "linux")]
mod mechanism {
    use std::io;

    use async_trait::async_trait;
    use squall_core::fault::{Active, Context, Effect, Plan, Site, Undo};
    use squall_core::{Error, failed};
    use squall_os::{ProcessId, ServiceGroups, Signal, wait_until};

    use super::*;
    use crate::linux::process::{Targets, cannot_signal};
    use crate::linux_kind::Mechanism;

    const DEFAULT_GRACE: Duration = Duration::from_secs(2);
    const KILL_WAIT: Duration = Duration::from_secs(5);
    /// A service whose process was killed may take this long to follow it, as a wrapping shell does.
    const SERVICE_EXIT_WAIT: Duration = Duration::from_secs(1);

    #[async_trait]
    impl Mechanism for Kill {
        type Target = Targets;
        type Undo = ();

        async fn plan(&self, site: &Site) -> Result<Plan<Targets>, Error> {
            self.selector.plan(site).await
        }

        async fn start(&self, targets: Targets, cx: &Context) -> Result<Box<dyn Active>, Error> {
            // There is nothing to undo. The lease only keeps this run off another's target.
            let undo =
                Undo::new(&(), format!("{} is being killed", targets.description), "nothing".to_owned());
            cx.leases.take(Undo { claims: targets.claims(), ..undo }).await?.finish();
            let services = cx.site.resources.services.get::<ServiceGroups>();
            let effect =
                self.kill(&targets, services).await.map_err(|error| cannot_signal(&targets, &error))?;
            match effect {
                None => Err(Error::no_match(format!("{} had already exited", targets.description))),
                Some(effect) if !effect.landed => {
                    Err(failed!("{} is still there 5s after SIGKILL", targets.description))
                }
                Some(effect) => Ok(Box::new(Killed(effect))),
            }
        }
    }

    impl Kill {
        /// Signals the targets and waits for them to exit. `None` if all had already exited, which is not a kill.
        async fn kill(
            &self,
            targets: &Targets,
            services: Option<&ServiceGroups>,
        ) -> io::Result<Option<Effect>> {
            let (mut name, number) =
                self.signal.map_or(("TERM", libc::SIGTERM), |signal| (signal.0, signal.1));
            let first = Signal::from_named_raw(number).ok_or(io::ErrorKind::InvalidInput)?;
            let mut hit: Vec<ProcessId> = Vec::new();
            let processes = targets.current()?;
            let doomed = services
                .map(|services| services.expect_exit(&processes, LONGEST_GRACE + KILL_WAIT))
                .transpose()?;
            for process in processes {
                if process.signal(first)? {
                    hit.push(process);
                }
            }
            let alive =
                || hit.iter().map(|process| process.is_alive().map(usize::from)).sum::<io::Result<usize>>();
            let all_gone = || alive().map(|left| left == 0);
            if !wait_until(self.sigkill_after.map_or(DEFAULT_GRACE, |grace| grace.0), all_gone).await? {
                tracing::debug!(first = name, "the processes outlasted `sigkillAfter`, so they get SIGKILL");
                name = "KILL";
                hit.iter().try_for_each(|process| process.signal(Signal::KILL).map(drop))?;
                wait_until(KILL_WAIT, all_gone).await?;
            }
            if let Some((services, doomed)) = services.zip(doomed) {
                services.confirm_killed(&doomed, SERVICE_EXIT_WAIT);
            }
            let gone = hit.len() - alive()?;
            let detail = format!("saw {} gone after SIG{name}", targets.description);
            Ok((!hit.is_empty()).then(|| {
                Effect::measured(
                    gone == hit.len(),
                    targets.processes.len() as f64,
                    gone as f64,
                    "processes",
                    detail,
                )
            }))
        }
    }

    struct Killed(Effect);

    impl Active for Killed {
        fn effect(&self) -> Effect {
            self.0.clone()
        }
    }
}
