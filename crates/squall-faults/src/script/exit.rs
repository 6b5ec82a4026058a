//! `script.exit`: a shell script that gives up partway.

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{About, Declaration, Impact, PodAgent, Reversal, Surface};
use squall_core::secrets::Text;

use super::Function;
use crate::file::declaration;
use crate::linux_kind::LinuxKind;

const LONGEST_MESSAGE: usize = 4 << 10;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Exit {
    #[serde(rename = "..function")]
    #[schemars(flatten)]
    function: Function,
    /// The script's exit code, from 0 to 255. Default: 1.
    code: Option<u32>,
    /// A line of up to 4KB that the script prints on stdout before it exits. The shell expands nothing in it. Default: none.
    message: Option<Text>,
}

impl Exit {
    fn code(&self) -> u32 {
        self.code.unwrap_or(1)
    }
}

impl LinuxKind for Exit {
    const ABOUT: About = About {
        name: "script.exit",
        summary: "Make a shell script exit when it calls a function",
        lands_when: "the function was called",
        impact: Impact::Varies,
        acts_on: Surface::Machine,
        only_disrupts: false,
        reversal: Reversal::Leased,
        in_container: true,
        example: &[("path", "deploy.sh"), ("function", "start"), ("code", "3")],
    };
    const POD_AGENT: PodAgent = PodAgent::Files;

    fn check(&self) -> Vec<Problem> {
        let mut problems = self.function.check();
        if self.code() > u8::MAX.into() {
            let message = format!("{} is not an exit code", self.code());
            problems.push(Problem::new("code", message, "write a number from 0 to 255"));
        }
        if self
            .message
            .as_ref()
            .map(Text::expose)
            .is_some_and(|text| text.len() > LONGEST_MESSAGE || text.contains('\0'))
        {
            problems.push(Problem::new(
                "message",
                "a script cannot print this message",
                "write up to 4KB of text, with no NUL",
            ));
        }
        problems
    }

    fn declare(&self) -> Declaration {
        declaration(format!("make {} exit with code {}", self.function.describe(), self.code()))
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
    impl Mechanism for Exit {
        type Target = FileTarget;
        type Undo = Restore;

        async fn plan(&self, site: &Site) -> Result<Plan<FileTarget>, Error> {
            self.function.plan(site).await
        }

        async fn start(&self, script: FileTarget, cx: &Context) -> Result<Box<dyn Active>, Error> {
            let message = self.message.as_ref().map(|message| message.expose().to_owned());
            let addition = Addition { message, command: format!("exit {}", self.code()) };
            self.function.prepend(script, addition, "exited at", cx).await
        }
    }
}
