//! `docker.kill`: a container that dies.

use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, FaultError, Kind, Plan, Requirement, Reversal, Site, Undo,
};
use tokio::time::{Instant, sleep};

use super::change::{Change, Done, LOOK_EVERY, ended, look};
use super::selector::{Selector, Targets};

/// Beyond the container's own time to stop.
const EXIT_WAIT: Duration = Duration::from_secs(5);

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Kill {
    #[serde(rename = "..selector")]
    #[schemars(flatten)]
    selector: Selector,
    /// The signal for its first process, which must exit on it. Default: KILL.
    signal: Option<Signal>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
enum Signal {
    Kill,
    Term,
    Int,
    Hup,
    Quit,
    Abrt,
    Segv,
    Usr1,
    Usr2,
}

#[async_trait]
impl Kind for Kill {
    const ABOUT: About = About {
        name: "docker.kill",
        summary: "End containers with a signal",
        lands_when: "Docker showed that each had exited",
        reversal: Reversal::Irreversible,
        in_container: false,
        example: &[("composeService", "db")],
    };
    const REQUIRES: &'static [Requirement] = &[super::ENGINE];
    type Target = Targets;
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        self.selector.check()
    }

    fn declare(&self) -> Declaration {
        self.selector.declare("kill")
    }

    async fn plan(&self, _: &Site) -> Result<Plan<Targets>, FaultError> {
        self.selector.plan().await
    }

    async fn start(&self, targets: Targets, cx: &Context) -> Result<Box<dyn Active>, FaultError> {
        targets.check_unpaused()?;
        let (engine, signal) =
            (&targets.engine, format!("SIG{:?}", self.signal.unwrap_or(Signal::Kill)).to_uppercase());
        for container in &targets.containers {
            let undo =
                Undo::new(&(), format!("{} is being killed", container.describe()), "nothing".to_owned());
            Change::new("kill", container, &format!("?signal={signal}"))
                .make(engine, container, undo.claiming(container.claim()), cx)
                .await?;
        }
        let sent = Instant::now();
        for container in &targets.containers {
            let limit = container.grace() + EXIT_WAIT;
            while look(engine, container)
                .await
                .map_err(FaultError::Failed)?
                .is_some_and(|now| ended(container, &now).is_none())
            {
                if sent.elapsed() > limit {
                    return Err(FaultError::Failed(format!(
                        "{} still runs {}s after {signal}\nhelp: a container's first process ignores any signal but KILL unless it handles it",
                        container.describe(),
                        limit.as_secs()
                    )));
                }
                sleep(LOOK_EVERY).await;
            }
        }
        Ok(Box::new(Done(targets.effect(&format!("exited after {signal}")))))
    }
}
