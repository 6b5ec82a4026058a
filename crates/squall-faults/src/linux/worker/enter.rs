//! How a worker gets into a container. It keeps this machine's files, so it needs nothing in the image.

use std::os::fd::AsFd;

use rustix::thread::{CpuSet, LinkNameSpaceType, move_into_link_name_space, sched_setaffinity};
use serde::{Deserialize, Serialize};
use squall_core::{Error, failed};

use crate::io_error::cannot;
use crate::linux::cgroup;
use crate::linux::container::Container;

#[derive(Serialize, Deserialize)]
pub(super) struct ContainerEntry {
    pub(super) container: Container,
    pub(super) joins_network: bool,
}

impl ContainerEntry {
    /// Enters the container. Call it before any other thread is started, so that each inherits the result.
    pub(super) fn enter(&self) -> Result<(), Error> {
        let container = &self.container;
        if self.joins_network {
            move_into_link_name_space(container.open("ns/net")?.as_fd(), Some(LinkNameSpaceType::Network))
                .map_err(cannot(format!("enter the network of {}", container.describe())))?;
        }
        cgroup::join(container)?;
        // Whatever Squall was pinned to is forgotten. The kernel cuts this down to the container's CPU set.
        let mut all = CpuSet::new();
        (0..CpuSet::MAX_CPU).for_each(|cpu| all.set(cpu));
        sched_setaffinity(None, &all).map_err(cannot(format!("use the CPUs of {}", container.describe())))
    }

    /// Blocks until the container is gone. The worker must then go too, or its cgroup could not be removed.
    pub(super) fn wait_for_container_exit(&self) -> Error {
        self.container.init.wait_for_exit();
        self.container
            .loss()
            .map_or_else(|| failed!("{} is out of sight", self.container.describe()), Error::failed)
    }
}
