//! What stands in for the redirects of containers, and for the agent, on a system other than Linux.

use std::sync::Arc;

use squall_core::Error;
use squall_core::fault::{Plan, Scope};
use squall_core::map::Server;
use squall_core::policy::Grants;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::lines::Lines;

pub(crate) enum Containers {}

impl Containers {
    pub(crate) async fn plan(_: &Scope) -> Result<(Plan<Self>, Vec<Server>), Error> {
        Err(Error::refused("a proxy can move into a container only on Linux, beside the Docker engine")
            .with_help("use a proxy with `listen`, or one of the `docker.*` kinds"))
    }

    pub(crate) async fn start(
        self,
        _: Arc<Lines>,
        _: &Grants,
        _: CancellationToken,
    ) -> Result<JoinHandle<()>, Error> {
        match self {}
    }
}

/// Pods run Linux, so there is nothing to serve here.
pub async fn serve(_input: impl Sized, _output: impl Sized) {}
