//! `file.delete`: a file that has gone missing.

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{About, Declaration, Impact, PodAgent, Reversal, Surface};
use squall_core::secrets::Text;
use squall_core::words::quote;

use super::{check_path, declaration};
use crate::linux_kind::LinuxKind;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Delete {
    /// The file, folder or symlink to delete. Until the undo, it is kept under a hidden name in the same folder.
    path: Text,
    /// Delete the path permanently, with no undo. A folder must be empty.
    #[serde(default)]
    permanent: bool,
}

impl LinuxKind for Delete {
    const ABOUT: About = About {
        name: "file.delete",
        summary: "Make a file or a folder disappear",
        lands_when: "its path was seen empty, and stayed so",
        impact: Impact::Varies,
        acts_on: Surface::Machine,
        only_disrupts: false,
        reversal: Reversal::Leased,
        in_container: true,
        example: &[("path", "app.conf")],
    };
    const POD_AGENT: PodAgent = PodAgent::Files;

    fn check(&self) -> Vec<Problem> {
        check_path("path", &self.path).into_iter().collect()
    }

    fn declare(&self) -> Declaration {
        let how = if self.permanent { " for good" } else { "" };
        let summary = format!("delete {}{how}", quote(self.path.written()));
        Declaration { acts_once: self.permanent, ..declaration(summary) }
    }
}

#[cfg(target_os = "linux")]
mod mechanism {
    use async_trait::async_trait;
    use squall_core::Error;
    use squall_core::fault::{Active, Context, Plan, Site};

    use super::*;
    use crate::io_error::{blocking, cannot};
    use crate::linux::file::find::FileTarget;
    use crate::linux::file::undo::Restore;
    use crate::linux::file::{Watched, steps};
    use crate::linux_kind::Mechanism;

    #[async_trait]
    impl Mechanism for Delete {
        type Target = FileTarget;
        type Undo = Restore;

        async fn plan(&self, site: &Site) -> Result<Plan<FileTarget>, Error> {
            let found = FileTarget::at(&self.path, site).await?;
            if found.existing()?.is_dir() && self.permanent {
                let location = found.location.clone();
                let look = move || {
                    let first = location.with_path(|path| Ok(std::fs::read_dir(path)?.next()));
                    first.map(|first| first.is_some()).map_err(cannot(format!("list {location}")))
                };
                if blocking(look).await? {
                    return Err(found
                        .wrong_state("is a folder that is not empty", "remove `permanent` to set it aside"));
                }
            }
            Ok(found.plan(if self.permanent { "delete, with no undo," } else { "set aside" }))
        }

        async fn start(
            &self,
            FileTarget { location, .. }: FileTarget,
            cx: &Context,
        ) -> Result<Box<dyn Active>, Error> {
            let detail = format!("saw {location} gone");
            if self.permanent {
                let doomed = location.clone();
                let remove = move || {
                    let removed = doomed.stable_entry().and_then(|entry| doomed.remove(&entry));
                    removed.map_err(cannot(format!("delete {doomed}")))
                };
                let identity = steps::stable_entry(&location).await?.identity();
                blocking(remove).await?;
                // A new file in its place does not bring this one back.
                return Watched::start(location, detail, move |entry| {
                    entry.is_none_or(|entry| !entry.is(identity))
                })
                .await;
            }
            steps::set_aside(&cx.leases, &location).await?;
            Watched::start(location, detail, |entry| entry.is_none()).await
        }
    }
}
