//! Ready-made scenarios: a template for each kind, the built-in recipes, and the items of a team's git repository.
//!
//! This crate is internal to the `squall` binary and offers no stable Rust API.

mod bases;
mod built_in;
mod git;
mod item;
mod lock;
mod team;
mod template;

use squall_core::exit::Exit;
use squall_core::failed;
use squall_core::words::{nearest, quote};
use squall_runner::{Failure, Invocation, Notice, Result};

pub use self::item::Item;
use self::team::Team;
pub use self::template::{example, template};

pub struct Hub<'a>(pub &'a Invocation);

impl Hub<'_> {
    /// The team's hub, if the project names one. A hub that is broken gives only a warning.
    async fn team(&self) -> Result<Option<Team>> {
        match Team::open(self.0).await {
            Err(failure) if failure.exit != Exit::Interrupted => {
                self.0.notify(Notice::Warning(failed!("your team's hub is left out: {}", failure)));
                Ok(None)
            }
            opened => opened,
        }
    }

    pub async fn items(&self) -> Result<Vec<Item>> {
        let mut items = built_in::items(&self.0.registry);
        for item in self.team().await?.iter().flat_map(Team::items) {
            if items.iter().any(|known| known.id == item.id) {
                self.0.notify(Notice::Warning(failed!(
                    "your team's {} is left out: that id is taken",
                    quote(&item.id)
                )));
            } else {
                items.push(item.clone());
            }
        }
        Ok(items)
    }

    /// Finds an item and its scenario. A built-in one is given `name`, and is found without opening the team's hub.
    pub async fn find(&self, id: &str, name: &str) -> Result<(Item, String)> {
        let mut items = built_in::items(&self.0.registry);
        if let Some(item) = items.iter().find(|item| item.id == id) {
            return Ok((item.clone(), built_in::scenario(&self.0.registry, id, name)?));
        }
        if let Some(team) = self.team().await? {
            if let Some(found) = team.find(id).await? {
                return Ok(found);
            }
            items.extend(team.items().cloned());
        }
        let help = match nearest(id, items.iter().map(|item| item.id.as_str())) {
            Some(near) => format!("did you mean {}?", quote(near)),
            None => "`squall hub list` shows the items".to_owned(),
        };
        Err(Failure::error(format!("the hub has no item {}", quote(id))).help(help))
    }
}
