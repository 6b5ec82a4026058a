//! Searches over runs. `find` varies one parameter, and `explore` combines faults.
//!
//! The core's strategies choose each trial. A trial is a run of an experiment, in an environment that stays up for the
//! whole search.

mod attempts;
mod calls;
mod candidates;
mod documents;
mod evidence;
mod explore;
mod extent;
mod find;
mod findings;
mod laboratory;
mod mapped;
mod outages;
mod record;
mod signs;
mod sites;
mod subject;
mod targets;
mod trial;
mod trial_runner;
mod upkeep;

use std::time::Duration;

pub use explore::{Budget, Explore, ExploreOptions};
pub use find::{Find, FindOptions};
pub(crate) use record::SearchRecord;
use squall_core::policy::Grants;
use squall_core::scenario::Override;
pub use subject::Subject;

/// The options that both searches take.
pub struct SearchOptions {
    /// Parameters that are set in every trial.
    pub overrides: Vec<Override>,
    /// Whether warnings about the file count as errors.
    pub is_strict: bool,
    pub seed: Option<u64>,
    /// How long the system may take to be healthy again after a trial. The default follows the file's `recover`.
    pub settle: Option<Duration>,
    pub grants: Grants,
}
