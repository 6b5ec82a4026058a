//! `file.move`: a file that is in the wrong folder.

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{About, Declaration, Impact, PodAgent, Reversal, Surface};
use squall_core::secrets::Text;
use squall_core::words::quote;

use super::{check_path, declaration};
use crate::linux_kind::LinuxKind;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Move {
    /// The file, folder or symlink to move.
    path: Text,
    /// The folder to move `path` into. On another filesystem it gets a copy, while the original is kept under a hidden name.
    to: Text,
    /// If `to` already holds a file of the same name, set that file aside and restore it afterwards.
    #[serde(default)]
    replace: bool,
    /// Create `to` and its parent folders if they are missing. The undo removes those that are still empty.
    #[serde(default)]
    parents: bool,
}

impl LinuxKind for Move {
    const ABOUT: About = About {
        name: "file.move",
        summary: "Move a file or a folder into another folder",
        lands_when: "it was seen in the new folder, and its old path stayed empty",
        impact: Impact::Varies,
        acts_on: Surface::Machine,
        only_disrupts: false,
        reversal: Reversal::Leased,
        in_container: true,
        example: &[("path", "app.conf"), ("to", "old")],
    };
    const POD_AGENT: PodAgent = PodAgent::Files;

    fn check(&self) -> Vec<Problem> {
        check_path("path", &self.path).into_iter().chain(check_path("to", &self.to)).collect()
    }

    fn declare(&self) -> Declaration {
        declaration(format!("move {} into {}", quote(self.path.written()), quote(self.to.written())))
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
    impl Mechanism for Move {
        type Target = (FileTarget, FileTarget);
        type Undo = Restore;

        async fn plan(&self, site: &Site) -> Result<Plan<(FileTarget, FileTarget)>, Error> {
            let from = FileTarget::at(&self.path, site).await?;
            from.existing()?;
            let to = FileTarget::within(&self.to, &from.location.name, site).await?;
            if !self.parents {
                to.require_folder("make it, or set `parents`")?;
            }
            let old = from.location.path();
            let new = to.location.path();
            if new.starts_with(&old) || old.starts_with(&new) {
                return Err(from.wrong_state("cannot be moved onto or into itself", "choose another `to`"));
            }
            if to.metadata.is_some() && !self.replace {
                return Err(to.wrong_state("already exists", "set `replace` to set it aside meanwhile"));
            }
            let Plan { target, mut targets, needs, mut claims } = from.plan("move");
            targets.push(format!(
                "{} {}",
                if to.metadata.is_some() { "in place of" } else { "to" },
                to.location
            ));
            claims.push(to.location.claim());
            Ok(Plan { target: (target, to), targets, needs, claims })
        }

        async fn start(
            &self,
            (from, to): (FileTarget, FileTarget),
            cx: &Context,
        ) -> Result<Box<dyn Active>, Error> {
            let can_rename = from.can_rename_to(&to);
            let from = from.location;
            let mut claims = Vec::new();
            steps::make_folders(&cx.leases, &to.missing).await?;
            match to.metadata {
                Some(_) => steps::set_aside(&cx.leases, &to.location).await?,
                None => claims.push(to.location.claim()),
            }
            let to = to.location;
            let identity = if can_rename {
                let identity = steps::stable_entry(&from).await?.identity();
                let change = Change::Moved { to: Box::new(to.clone()), identity: Some(identity) };
                let restore = Restore { location: from.clone(), change };
                let goal = to.clone();
                claims.insert(0, from.claim());
                steps::apply(&cx.leases, restore, claims, "move", move |from| from.rename(&goal)).await?;
                identity
            } else {
                // The original is never deleted, so the way back is a rename, which needs no space and loses nothing.
                let identity = steps::copy(cx, &from, &to, claims).await?;
                steps::set_aside(&cx.leases, &from).await?;
                identity
            };
            let detail = format!("saw {from} gone, and at {to}");
            Watched::start(from, detail, move |entry| {
                entry.is_none() && to.entry().is_ok_and(|moved| moved.is_some_and(|moved| moved.is(identity)))
            })
            .await
        }
    }
}
