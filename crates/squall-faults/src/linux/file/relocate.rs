//! `file.move`: a file that is in the wrong folder.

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
use super::undo::{Change, Restore};
use super::{NOT_IN_PODS, Watched, check_path, declaration, steps};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Move {
    /// The file, folder or symlink.
    path: Text,
    /// The folder to move it into, on the same filesystem.
    to: Text,
    /// Set aside a file of the same name there, and bring it back afterwards.
    #[serde(default)]
    replace: bool,
    /// Make `to` and the folders above it if they are missing. The undo removes those that are empty.
    #[serde(default)]
    parents: bool,
}

#[async_trait]
impl Kind for Move {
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
    const POD_AGENT: PodAgent = NOT_IN_PODS;
    type Target = (Found, Found);
    type Undo = Restore;

    fn check(&self) -> Vec<Problem> {
        check_path("path", &self.path).into_iter().chain(check_path("to", &self.to)).collect()
    }

    fn declare(&self) -> Declaration {
        declaration(format!("move {} into {}", quote(self.path.written()), quote(self.to.written())))
    }

    async fn plan(&self, site: &Site) -> Result<Plan<(Found, Found)>, Error> {
        let from = Found::at(&self.path, site).await?;
        from.existing()?;
        let to = Found::within(&self.to, &from.spot.name, site).await?;
        if !self.parents {
            to.require_folder("make it, or set `parents`")?;
        }
        let old = from.spot.path();
        let new = to.spot.path();
        if new.starts_with(&old) || old.starts_with(&new) {
            return Err(from.unfit("cannot be moved onto or into itself; choose another `to`"));
        }
        if from.device != to.device {
            return Err(to.unfit("is on another filesystem; set `to` to a folder on the same one"));
        }
        if to.facts.is_some() && !self.replace {
            return Err(to.unfit("already exists; set `replace` to set it aside meanwhile"));
        }
        let Plan { target, mut targets, needs, mut claims } = from.plan("move");
        targets.push(format!("{} {}", if to.facts.is_some() { "in place of" } else { "to" }, to.spot));
        claims.push(to.spot.claim());
        Ok(Plan { target: (target, to), targets, needs, claims })
    }

    async fn start(&self, (from, to): (Found, Found), cx: &Context) -> Result<Box<dyn Active>, Error> {
        let (from, mut claims) = (from.spot.clone(), vec![from.spot.claim()]);
        steps::make_folders(&cx.leases, &to.missing).await?;
        match to.facts {
            Some(_) => steps::set_aside(&cx.leases, &to.spot).await?,
            None => claims.push(to.spot.claim()),
        }
        let to = to.spot;
        let identity = steps::settled(&from).await?.identity();
        let detail = format!("saw {from} gone, and at {to}");
        let change = Change::Moved { to: Box::new(to.clone()), identity: Some(identity) };
        let restore = Restore { spot: from.clone(), change };
        let goal = to.clone();
        steps::apply(&cx.leases, restore, claims, "move", move |from| from.rename(&goal)).await?;
        Watched::start(from, detail, move |entry| {
            entry.is_none() && to.entry().is_ok_and(|moved| moved.is_some_and(|moved| moved.is(identity)))
        })
        .await
    }
}
