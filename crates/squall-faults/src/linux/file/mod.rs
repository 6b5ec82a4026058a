//! The `file.*` kinds.
//!
//! Each is a series of small steps with a lease of their own, so undoing them newest first is right
//! wherever the series broke off.

pub(crate) mod add;
pub(crate) mod append;
pub(crate) mod chmod;
pub(crate) mod delete;
mod find;
mod lines;
pub(crate) mod relocate;
mod spot;
mod steps;
mod template;
mod trail;
mod undo;

use std::sync::Arc;

use async_trait::async_trait;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{Active, Declaration, Effect, PodAgent};
use squall_core::policy::Need;
use squall_core::secrets::Text;

use self::spot::{Entry, Spot};
use crate::linux::container::Container;
use crate::linux::disk::place::Place;
use crate::linux::worker::cannot;

const NOT_IN_PODS: PodAgent =
    PodAgent::Impossible("the agent ends with its container, and could not put a volume's file back");
/// What is written at once is also kept in a lease.
const LONGEST_CONTENT: usize = 1 << 20;

fn check_path(key: &'static str, path: &Text) -> Option<Problem> {
    Place::check(Some(path)).map(|_| {
        Problem::new(
            key,
            format!("`{key}` is not a usable path"),
            "write one such as `/var/lib/app/data` or `~/data`",
        )
    })
}

fn declaration(summary: String) -> Declaration {
    Declaration {
        needs: vec![Need::Consent(summary.clone())],
        summary,
        intensity: 1.0,
        ..Declaration::default()
    }
}

/// A network filesystem can hang, and must not take one of the runtime's threads with it.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(error.to_string()))
}

/// A change that is read back for as long as its fault lasts.
struct Watched {
    spot: Spot,
    holds: Arc<dyn Fn(Option<Entry>) -> bool + Send + Sync>,
    detail: String,
    loss: Option<String>,
}

impl Watched {
    /// `holds` is given whatever is at the spot.
    async fn start(
        spot: Spot,
        detail: String,
        holds: impl Fn(Option<Entry>) -> bool + Send + Sync + 'static,
    ) -> Result<Box<dyn Active>, Error> {
        let mut watched = Self { spot, holds: Arc::new(holds), detail, loss: None };
        match watched.observe().await {
            Some(loss) => Err(Error::failed(format!("the change could not be read back: {loss}"))),
            None => Ok(Box::new(watched)),
        }
    }
}

#[async_trait]
impl Active for Watched {
    async fn observe(&mut self) -> Option<String> {
        if self.loss.is_none() {
            let spot = self.spot.clone();
            let holds = self.holds.clone();
            let look = move || match holds(spot.entry().map_err(cannot(format!("look at {spot}")))?) {
                true => Ok(()),
                false => Err(format!("{spot} was changed by someone else")),
            };
            let seen = blocking(look).await;
            self.loss = self.spot.container.as_ref().and_then(Container::loss).or(seen.err());
        }
        self.loss.clone()
    }

    async fn stop(&mut self) {
        self.observe().await;
    }

    fn effect(&self) -> Effect {
        Effect::measured(true, 1.0, 1.0, "files", self.detail.clone()).unless_lost(self.loss.as_deref())
    }
}
