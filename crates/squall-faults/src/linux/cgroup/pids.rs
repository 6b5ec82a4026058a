//! The limit that a cgroup puts on the number of processes and threads.

use super::{folder_ancestry, number_in};
use crate::linux::container::Container;
use crate::params::amount::Level;

/// The tasks and the limit of the cgroup that has the least room, among the container's or ours and its ancestors.
pub(crate) fn tightest_pids(container: Option<&Container>) -> Option<Level> {
    let levels = folder_ancestry(container, "pids").into_iter().filter_map(|folder| {
        Some(Level {
            used: number_in(&folder.join("pids.current"))?,
            total: number_in(&folder.join("pids.max"))?,
        })
    });
    levels.min_by_key(|level| level.free())
}
