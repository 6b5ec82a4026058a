//! Changes files so that each change can be undone, and watches that it stays.

pub(crate) mod find;
pub(crate) mod lines;
pub(crate) mod location;
mod renames;
pub(crate) mod steps;
mod tree;
pub(crate) mod undo;

use std::sync::Arc;

use async_trait::async_trait;
use squall_core::fault::{Active, Effect};
use squall_core::{Error, failed};

use self::location::{Entry, Location};
use super::container::Container;
use crate::io_error::{blocking, cannot};

/// A change that is read back for as long as its fault lasts.
pub(crate) struct Watched {
    location: Location,
    holds: Arc<dyn Fn(Option<Entry>) -> bool + Send + Sync>,
    detail: String,
    loss: Option<String>,
}

impl Watched {
    /// Starts watching. `holds` gets whatever is at the location, and says whether the change is still in place.
    pub(crate) async fn start(
        location: Location,
        detail: String,
        holds: impl Fn(Option<Entry>) -> bool + Send + Sync + 'static,
    ) -> Result<Box<dyn Active>, Error> {
        let mut watched = Self { location, holds: Arc::new(holds), detail, loss: None };
        match watched.observe().await {
            Some(loss) => Err(failed!("the change could not be read back: {loss}")),
            None => Ok(Box::new(watched)),
        }
    }
}

#[async_trait]
impl Active for Watched {
    async fn observe(&mut self) -> Option<String> {
        if self.loss.is_none() {
            let location = self.location.clone();
            let holds = self.holds.clone();
            let look = move || match holds(location.entry().map_err(cannot(format!("look at {location}")))?) {
                true => Ok(()),
                false => Err(failed!("{location} was changed by someone else")),
            };
            let seen = blocking(look).await;
            self.loss = self
                .location
                .container
                .as_ref()
                .and_then(Container::loss)
                .or(seen.err().map(|error| error.to_string()));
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
