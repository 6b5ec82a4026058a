//! `script.delay`: a step of a shell script that takes long.

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{About, Declaration, Impact, PodAgent, Reversal, Surface};
use squall_core::units::Dur;

use super::Function;
use crate::file::declaration;
use crate::linux_kind::LinuxKind;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Delay {
    #[serde(rename = "..function")]
    #[schemars(flatten)]
    function: Function,
    /// How long each call of the function sleeps before it begins.
    delay: Dur,
}

impl LinuxKind for Delay {
    const ABOUT: About = About {
        name: "script.delay",
        summary: "Make a function of a shell script sleep before it begins",
        lands_when: "the function was called, and slept",
        impact: Impact::Slows,
        acts_on: Surface::Machine,
        only_disrupts: true,
        reversal: Reversal::Leased,
        in_container: true,
        example: &[("path", "deploy.sh"), ("function", "start"), ("delay", "2s")],
    };
    const POD_AGENT: PodAgent = PodAgent::Files;

    fn check(&self) -> Vec<Problem> {
        let mut problems = self.function.check();
        if self.delay.0.is_zero() {
            problems.push(Problem::new(
                "delay",
                "a delay of zero would do nothing",
                "write a time such as `2s`",
            ));
        }
        problems
    }

    fn declare(&self) -> Declaration {
        let summary = format!("delay {} by {}", self.function.describe(), self.delay);
        Declaration { intensity: self.delay.0.as_secs_f64() * 1e3, ..declaration(summary) }
    }
}

#[cfg(target_os = "linux")]
mod mechanism {
    use async_trait::async_trait;
    use squall_core::Error;
    use squall_core::fault::{Active, Context, Plan, Site};

    use super::*;
    use crate::linux::file::find::FileTarget;
    use crate::linux::file::undo::Restore;
    use crate::linux::script::Addition;
    use crate::linux_kind::Mechanism;

    #[async_trait]
    impl Mechanism for Delay {
        type Target = FileTarget;
        type Undo = Restore;

        async fn plan(&self, site: &Site) -> Result<Plan<FileTarget>, Error> {
            self.function.plan(site).await
        }

        async fn start(&self, script: FileTarget, cx: &Context) -> Result<Box<dyn Active>, Error> {
            let command = format!("command sleep {}", self.delay.0.as_secs_f64());
            self.function.prepend(script, Addition { message: None, command }, "delayed", cx).await
        }
    }
}
