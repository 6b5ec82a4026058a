//! The state that the handlers of one server share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use jiff::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::ApiError;
use crate::page::{Figure, SharedHistory, Sides};
use crate::site::Site;

const MAX_FOLLOWERS: usize = 32;

pub(crate) struct AppState {
    pub(crate) site: Site,
    /// The figures of ended runs by id and start time, so that the trend page reads each run once.
    pub(crate) trend_cache: Mutex<HashMap<(String, Timestamp), Vec<Figure>>>,
    /// What each concluded `find` found, by its id, so that its report is read once.
    pub(crate) sides_cache: Mutex<HashMap<String, Sides>>,
    pub(crate) history: SharedHistory,
    followers: Arc<Semaphore>,
}

impl AppState {
    pub(crate) fn new(site: Site) -> Self {
        Self {
            site,
            trend_cache: Mutex::default(),
            sides_cache: Mutex::default(),
            history: SharedHistory::default(),
            followers: Arc::new(Semaphore::new(MAX_FOLLOWERS)),
        }
    }

    /// Does work that blocks, such as reading a source, on a thread that is meant for it.
    pub(crate) async fn run_blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let state = self.clone();
        blocking(move || work(&state)).await?
    }

    /// Admits one more follower of a run or a page, for as long as the permit is held.
    pub(crate) fn follower_permit(&self) -> Result<OwnedSemaphorePermit, ApiError> {
        self.followers.clone().try_acquire_owned().map_err(|_| {
            let message = format!("{MAX_FOLLOWERS} others are following; try again");
            ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message)
        })
    }

    pub(crate) fn has_followers(&self) -> bool {
        self.followers.available_permits() < MAX_FOLLOWERS
    }
}

/// Runs `work` on a thread that may block. A panic in it becomes an error for this request alone.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work).await.map_err(|_| ApiError::internal("this run cannot be read"))
}
