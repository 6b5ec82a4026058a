//! The limit that a cgroup puts on the number of processes and threads.

use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{folder_ancestry, number_in};
use crate::linux::container::Container;
use crate::params::amount::Level;

/// The folder of a cgroup that limits the number of its tasks.
#[derive(Serialize, Deserialize)]
pub(crate) struct PidsLimit(PathBuf);

impl PidsLimit {
    /// The limits of the container's cgroup, or else ours, and of its ancestors.
    pub(crate) fn over(container: Option<&Container>) -> impl Iterator<Item = Self> {
        folder_ancestry(container, "pids").into_iter().map(Self).filter(|limit| limit.level().is_some())
    }

    pub(crate) fn level(&self) -> Option<Level> {
        Some(Level {
            used: number_in(&self.0.join("pids.current"))?,
            total: number_in(&self.0.join("pids.max"))?,
        })
    }

    /// The processes in the cgroup and in those below it.
    pub(crate) fn processes(&self) -> Vec<i32> {
        let (mut pids, mut folders) = (Vec::new(), vec![self.0.clone()]);
        while let Some(folder) = folders.pop() {
            let listed = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
            pids.extend(listed.lines().filter_map(|pid| pid.parse::<i32>().ok()));
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            folders.extend(entries.map(|entry| entry.path()).filter(|path| path.is_dir()));
        }
        pids
    }
}
