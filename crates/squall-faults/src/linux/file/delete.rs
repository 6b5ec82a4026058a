//! `file.delete`: a file that has gone missing.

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
use super::undo::Restore;
use super::{NOT_IN_PODS, Watched, blocking, check_path, declaration, steps};
use crate::linux::worker::cannot;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Delete {
    /// The file, folder or symlink. It waits under a hidden name in its folder.
    path: Text,
    /// Really delete it, with no undo. A folder must be empty.
    #[serde(default)]
    permanent: bool,
}

#[async_trait]
impl Kind for Delete {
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
    const POD_AGENT: PodAgent = NOT_IN_PODS;
    type Target = Found;
    type Undo = Restore;

    fn check(&self) -> Vec<Problem> {
        check_path("path", &self.path).into_iter().collect()
    }

    fn declare(&self) -> Declaration {
        let how = if self.permanent { " for good" } else { "" };
        let summary = format!("delete {}{how}", quote(self.path.written()));
        Declaration { acts_once: self.permanent, ..declaration(summary) }
    }

    async fn plan(&self, site: &Site) -> Result<Plan<Found>, Error> {
        let found = Found::at(&self.path, site).await?;
        if found.existing()?.is_dir() && self.permanent {
            let spot = found.spot.clone();
            let look = move || {
                let first = spot.reach(|path| Ok(std::fs::read_dir(path)?.next()));
                first.map(|first| first.is_some()).map_err(cannot(format!("list {spot}")))
            };
            if blocking(look).await.map_err(Error::failed)? {
                return Err(found.unfit("is a folder that is not empty; remove `permanent` to set it aside"));
            }
        }
        Ok(found.plan(if self.permanent { "delete, with no undo," } else { "set aside" }))
    }

    async fn start(&self, Found { spot, .. }: Found, cx: &Context) -> Result<Box<dyn Active>, Error> {
        let detail = format!("saw {spot} gone");
        if self.permanent {
            let doomed = spot.clone();
            let remove = move || {
                let removed = doomed.settled().and_then(|entry| doomed.remove(&entry));
                removed.map_err(cannot(format!("delete {doomed}")))
            };
            let identity = steps::settled(&spot).await?.identity();
            blocking(remove).await.map_err(Error::failed)?;
            // A new file in its place does not bring this one back.
            return Watched::start(spot, detail, move |entry| entry.is_none_or(|entry| !entry.is(identity)))
                .await;
        }
        steps::set_aside(&cx.leases, &spot).await?;
        Watched::start(spot, detail, |entry| entry.is_none()).await
    }
}
