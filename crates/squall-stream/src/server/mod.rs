//! The read API, ingest and the web page. Only ingest changes anything, and only recordings.

mod api;
mod follower;
mod guard;
mod ingest;
mod listener;
mod page;
mod problem;

use std::collections::HashSet;
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
pub use follower::Pace;
pub use guard::Access;
pub use ingest::Ingest;
pub use listener::{Listener, Serving, Unfit};
pub use page::ActiveFault;
use tokio::sync::Semaphore;

use self::problem::Problem;
use crate::runs::{Source, Summary};

const MOST_FOLLOWERS: usize = 32;

/// Which command serves.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Serve,
    Replay,
    Receive,
    Pull,
}

/// Tells which faults are in place. It may block.
pub type ActiveFaults = Box<dyn Fn() -> Result<Vec<ActiveFault>, String> + Send + Sync>;

/// What a server shows, and takes in.
pub struct Site {
    pub mode: Mode,
    /// Where two have a run, the first counts.
    pub sources: Vec<Arc<dyn Source>>,
    pub ingest: Option<Ingest>,
    pub active_faults: Option<ActiveFaults>,
    /// For a replay.
    pub pace: Option<Pace>,
}

impl Site {
    pub fn new(mode: Mode, sources: Vec<Arc<dyn Source>>) -> Self {
        Self { mode, sources, ingest: None, active_faults: None, pace: None }
    }

    /// The newest first. It blocks.
    fn runs(&self) -> Result<Vec<Summary>, Problem> {
        let mut runs = Vec::new();
        let mut listed = HashSet::new();
        for source in &self.sources {
            let mut own = source.list().map_err(Problem::internal)?;
            own.retain(|run| !listed.contains(&run.run_id));
            listed.extend(own.iter().flat_map(|run| run.journal_id.iter().chain([&run.run_id]).cloned()));
            runs.extend(own);
        }
        runs.sort_by(|one, other| (other.started_at, &other.run_id).cmp(&(one.started_at, &one.run_id)));
        Ok(runs)
    }
}

struct Shared {
    site: Site,
    followers: Arc<Semaphore>,
    trends: page::Trends,
}

impl Shared {
    /// Does work that blocks, such as reading a source.
    async fn ask<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let shared = self.clone();
        blocking(move || work(&shared)).await?
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Problem> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|_| Problem::internal("this run cannot be read".to_owned()))
}

fn router(shared: Arc<Shared>) -> Router {
    let routes = api::routes().merge(ingest::routes()).merge(page::routes());
    routes.fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such page")).with_state(shared)
}
