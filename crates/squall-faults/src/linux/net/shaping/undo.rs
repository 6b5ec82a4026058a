//! Removes a fault's devices, from any process and any namespace.

use std::io;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use squall_core::Error;
use squall_core::fault::{Injection, Undo, UndoAction};
use squall_os::ProcessId;

use super::device::{Device, drain};
use crate::io_error::io_failure;
use crate::linux::net::namespace::NetNamespace;

const DRAIN_LIMIT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub(crate) struct RemoveDevices {
    namespace: u64,
    names: Vec<String>,
    maker: ProcessId,
}

impl RemoveDevices {
    pub(super) fn of(netns: &NetNamespace, names: &[String]) -> io::Result<Self> {
        Ok(Self { namespace: netns.inode()?, names: names.to_vec(), maker: ProcessId::own()? })
    }

    pub(super) fn undo(&self, netns: &NetNamespace) -> Undo {
        let container = netns.container.as_ref().filter(|_| !netns.is_the_machines());
        let enter =
            container.map(|it| format!("nsenter --net --target {} ", it.init.pid)).unwrap_or_default();
        let commands: Vec<String> =
            self.names.iter().map(|name| format!("{enter}ip link delete {name}")).collect();
        let change =
            format!("{} has the extra network device {}", netns.describe(), self.names.join(" and "));
        Undo::new(self, change, commands.join("; "))
    }

    async fn remove_from(&self, netns: &NetNamespace) -> io::Result<()> {
        let found = self.names.iter().filter_map(|name| Device::find(netns, name).transpose());
        let devices = found.collect::<io::Result<Vec<_>>>()?;
        drain(&devices.iter().collect::<Vec<_>>(), DRAIN_LIMIT).await;
        devices.iter().try_for_each(Device::remove)
    }

    /// Removes the devices at once, and returns whether none is left.
    pub(super) async fn is_done_in(&self, netns: &NetNamespace) -> bool {
        self.remove_from(netns).await.is_ok()
    }
}

#[async_trait]
impl UndoAction for RemoveDevices {
    const NAME: &'static str = "net.remove-devices/1";

    async fn carry_out(&self, _: Injection) -> Result<(), Error> {
        let removed = match NetNamespace::find(self.namespace).map_err(io_failure)? {
            Some(netns) => self.remove_from(&netns).await,
            // They went with their namespace, unless we see other processes than their maker did, which is an error.
            None => self.maker.is_alive().map(drop),
        };
        removed.map_err(io_failure)
    }
}
