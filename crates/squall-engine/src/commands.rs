//! The lease on the commands that the engine itself starts: services, and probes.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use squall_core::fault::{Holder, Injection, Leases, UndoAction};
use squall_core::scenario::Scenario;
use squall_os::{Group, plain};

use crate::Setting;

/// Ends every process of a group. Whoever carries out undos must know it.
#[derive(Serialize, Deserialize)]
pub struct EndCommands {
    pub(crate) group: Group,
    /// Between SIGTERM and SIGKILL.
    pub(crate) grace: Duration,
}

#[async_trait]
impl UndoAction for EndCommands {
    const NAME: &'static str = "commands.end/1";

    async fn carry_out(&self, _: Injection) -> Result<(), String> {
        self.group.end(self.grace).await.map_err(|error| plain(&error))
    }
}

/// Leases that are meant to stand until the run is over.
pub(crate) fn for_the_run(holder: Holder, scenario: &Scenario, setting: &Setting) -> Leases {
    Leases::new(setting.ledger.clone(), holder, scenario.outline.length())
}
