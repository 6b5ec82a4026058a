//! `file.add`: a file or folder that should not be there.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, Plan, PodAgent, Reversal, Site, Surface,
};
use squall_core::secrets::Text;
use squall_core::words::quote;

use super::find::Found;
use super::undo::{Restore, holds};
use super::{LONGEST_CONTENT, NOT_IN_PODS, Watched, check_path, declaration, steps};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Add {
    /// What to make. It must not exist.
    path: Text,
    /// What the file holds, up to 1MB. No newline is added. Default: nothing.
    content: Option<Text>,
    /// Make a folder instead of a file.
    #[serde(default)]
    directory: bool,
    /// Make the missing folders above it. The undo removes those that are empty.
    #[serde(default)]
    parents: bool,
}

#[async_trait]
impl Kind for Add {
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
    const POD_AGENT: PodAgent = NOT_IN_PODS;
    type Target = Found;
    type Undo = Restore;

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

    async fn plan(&self, site: &Site) -> Result<Plan<Found>, Error> {
        let found = Found::at(&self.path, site).await?;
        if found.facts.is_some() {
            return Err(found.unfit("already exists, so it is left alone; choose another `path`"));
        }
        if !self.parents {
            found.require_folder("make it, or set `parents`")?;
        }
        Ok(found.plan("add"))
    }

    async fn start(
        &self,
        Found { spot, missing, .. }: Found,
        cx: &Context,
    ) -> Result<Box<dyn Active>, Error> {
        let content = (!self.directory).then(|| self.content.as_ref().map_or("", Text::expose).to_owned());
        steps::make_folders(&cx.leases, &missing).await?;
        let identity = steps::make(&cx.leases, &spot, content.clone(), vec![spot.claim()]).await?;
        let detail = format!("added {spot}, and read it back");
        Watched::start(spot, detail, move |entry| {
            entry.is_some_and(|entry| {
                entry.is(identity)
                    && content.as_ref().is_none_or(|content| holds(&entry, content).unwrap_or(false))
            })
        })
        .await
    }
}
