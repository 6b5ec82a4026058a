//! `file.add`: a file or folder that should not be there.

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{About, Declaration, Impact, PodAgent, Reversal, Surface};
use squall_core::secrets::Text;
use squall_core::words::quote;

use super::{LONGEST_CONTENT, check_path, declaration};
use crate::linux_kind::LinuxKind;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Add {
    /// The path of the file or folder to create. It must not exist yet.
    path: Text,
    /// The content of the file, up to 1MB. No newline is added. Default: an empty file.
    content: Option<Text>,
    /// Make a folder instead of a file.
    #[serde(default)]
    directory: bool,
    /// Create the parent folders if they are missing. The undo removes those that are still empty.
    #[serde(default)]
    parents: bool,
}

impl LinuxKind for Add {
    const ABOUT: About = About {
        name: "file.add",
        summary: "Make a file or a folder",
        lands_when: "it was read back, and stayed as it was made",
        impact: Impact::Varies,
        acts_on: Surface::Machine,
        only_disrupts: false,
        reversal: Reversal::Leased,
        in_container: true,
        example: &[("path", "app.lock")],
    };
    const POD_AGENT: PodAgent = PodAgent::Files;

    fn check(&self) -> Vec<Problem> {
        let content = self.content.as_ref().and_then(|content| match content.expose().len() {
            _ if self.directory => {
                Some(Problem::new("content", "a folder has no `content`", "remove it, or `directory`"))
            }
            length if length > LONGEST_CONTENT => {
                Some(Problem::new("content", "`content` is over 1MB", "shorten it"))
            }
            _ => None,
        });
        check_path("path", &self.path).into_iter().chain(content).collect()
    }

    fn declare(&self) -> Declaration {
        let what = if self.directory { "folder" } else { "file" };
        declaration(format!("add the {what} {}", quote(self.path.written())))
    }
}

#[cfg(target_os = "linux")]
mod mechanism {
    use async_trait::async_trait;
    use squall_core::Error;
    use squall_core::fault::{Active, Context, Plan, Site};

    use super::*;
    use crate::linux::file::find::FileTarget;
    use crate::linux::file::undo::{Restore, holds};
    use crate::linux::file::{Watched, steps};
    use crate::linux_kind::Mechanism;

    #[async_trait]
    impl Mechanism for Add {
        type Target = FileTarget;
        type Undo = Restore;

        async fn plan(&self, site: &Site) -> Result<Plan<FileTarget>, Error> {
            let found = FileTarget::at(&self.path, site).await?;
            if found.metadata.is_some() {
                return Err(found.wrong_state("already exists, so it is left alone", "choose another `path`"));
            }
            if !self.parents {
                found.require_folder("make it, or set `parents`")?;
            }
            Ok(found.plan("add"))
        }

        async fn start(
            &self,
            FileTarget { location, missing, .. }: FileTarget,
            cx: &Context,
        ) -> Result<Box<dyn Active>, Error> {
            let content =
                (!self.directory).then(|| self.content.as_ref().map_or("", Text::expose).to_owned());
            steps::make_folders(&cx.leases, &missing).await?;
            let identity =
                steps::make(&cx.leases, &location, content.clone(), vec![location.claim()]).await?;
            let detail = format!("added {location}, and read it back");
            Watched::start(location, detail, move |entry| {
                entry.is_some_and(|entry| {
                    entry.is(identity)
                        && content.as_ref().is_none_or(|content| holds(&entry, content).unwrap_or(false))
                })
            })
            .await
        }
    }
}
