//! `file.chmod`: a file with the wrong permissions.

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{About, Declaration, Impact, PodAgent, Reversal, Surface};
use squall_core::secrets::Text;
use squall_core::words::quote;

use super::{check_path, declaration};
use crate::linux_kind::LinuxKind;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Chmod {
    /// The file or folder whose mode is changed. A folder's contents keep their own modes.
    path: Text,
    /// The new mode, as three or four octal digits, such as `"000"` or `"0644"`.
    mode: Text,
}

impl Chmod {
    fn bits(&self) -> Option<u32> {
        let digits = self.mode.expose();
        let is_octal = matches!(digits.len(), 3 | 4) && digits.bytes().all(|digit| digit.is_ascii_digit());
        u32::from_str_radix(digits, 8).ok().filter(|_| is_octal)
    }
}

impl LinuxKind for Chmod {
    const ABOUT: About = About {
        name: "file.chmod",
        summary: "Change the permissions of a file or a folder",
        lands_when: "the new mode was read back, and stayed",
        impact: Impact::Varies,
        acts_on: Surface::Machine,
        only_disrupts: false,
        reversal: Reversal::Leased,
        in_container: true,
        example: &[("path", "app.conf"), ("mode", "400")],
    };
    const POD_AGENT: PodAgent = PodAgent::Files;

    fn check(&self) -> Vec<Problem> {
        let mode = self.bits().is_none().then(|| {
            let message = format!("{} is not a mode", quote(self.mode.written()));
            Problem::new("mode", message, "write three or four octal digits, such as `\"000\"` or `\"0644\"`")
        });
        check_path("path", &self.path).into_iter().chain(mode).collect()
    }

    fn declare(&self) -> Declaration {
        declaration(format!("set the mode of {} to {}", quote(self.path.written()), self.mode))
    }
}

#[cfg(target_os = "linux")]
mod mechanism {
    use async_trait::async_trait;
    use squall_core::Error;
    use squall_core::fault::{Active, Context, Plan, Site};

    use super::*;
    use crate::linux::file::find::FileTarget;
    use crate::linux::file::undo::{Change, Restore};
    use crate::linux::file::{Watched, steps};
    use crate::linux_kind::Mechanism;

    #[async_trait]
    impl Mechanism for Chmod {
        type Target = FileTarget;
        type Undo = Restore;

        async fn plan(&self, site: &Site) -> Result<Plan<FileTarget>, Error> {
            let found = FileTarget::at(&self.path, site).await?;
            found.existing()?;
            found.refuse_symlink()?;
            Ok(found.plan("change the mode of"))
        }

        async fn start(
            &self,
            FileTarget { location, .. }: FileTarget,
            cx: &Context,
        ) -> Result<Box<dyn Active>, Error> {
            let during = self.bits().ok_or_else(|| Error::failed("`mode` is not a mode"))?;
            let entry = steps::stable_entry(&location).await?;
            let identity = entry.identity();
            let before = entry.mode();
            if before == during {
                return Err(Error::no_match(format!("{location} already has mode {during:03o}")));
            }
            let restore =
                Restore { location: location.clone(), change: Change::Mode { identity, before, during } };
            let act = move |_: &_| entry.set_mode(during);
            steps::apply(&cx.leases, restore, vec![location.claim()], "change the mode of", act).await?;
            let detail = format!("the mode of {location} went from {before:03o} to {during:03o}");
            Watched::start(location, detail, move |entry| entry.is_some_and(|entry| entry.mode() == during))
                .await
        }
    }
}
