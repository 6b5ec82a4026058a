//! Reaches agents on a list of hosts.

use std::sync::Arc;

use async_trait::async_trait;
use squall_agent::{Container, Pipes, Target, Task, Transport};
use squall_core::Error;
use squall_core::fault::Undo;
use tokio::sync::OnceCell;

use crate::install::{self, Found};
use crate::login::Login;
use crate::undo::EndOnHost;

#[derive(Clone)]
pub(crate) struct Host {
    /// As the scenario writes it.
    name: String,
    login: Login,
    /// The path of Squall on the host, once it is there.
    binary: Arc<OnceCell<String>>,
}

impl Host {
    /// Logs in and looks around, and changes nothing.
    pub(crate) async fn survey(login: Login) -> Result<Self, Error> {
        let Found { machine, binary } = install::find(&login).await?;
        let login = Login { machine: Some(machine), ..login };
        Ok(Self { name: login.host.to_string(), login, binary: Arc::new(OnceCell::new_with(binary)) })
    }

    /// The plan's line for this host.
    pub(crate) fn describe(&self) -> String {
        let agent = match self.binary.get() {
            Some(_) => "which has Squall",
            None => "to which Squall is first sent, and stays in `~/.cache/squall`",
        };
        format!("{}{}, {agent}", self.login.describe(), if self.login.sudo { " as root" } else { "" })
    }
}

impl Target for Host {
    const NOUN: &'static str = "host";

    fn name(&self) -> &str {
        &self.name
    }

    fn id(&self) -> &str {
        &self.name
    }
}

pub(crate) struct HostTransport {
    pub(crate) hosts: Vec<Host>,
}

#[async_trait]
impl Transport for HostTransport {
    type Target = Host;
    /// The login, and the path of Squall on the host.
    type Endpoint = (Login, String);
    const HAS_FIXED_TARGETS: bool = true;

    async fn discover(&self) -> Result<Vec<Host>, Error> {
        Ok(self.hosts.clone())
    }

    async fn prepare(&self, host: &Host) -> Result<Option<Self::Endpoint>, Error> {
        let binary = host.binary.get_or_try_init(|| install::send(&host.login)).await?;
        Ok(Some((host.login.clone(), binary.clone())))
    }

    fn container(&self, _: &Self::Endpoint) -> Option<Container> {
        None
    }

    fn lease(&self, (login, binary): &Self::Endpoint, kind: &str, id: &str) -> Undo {
        EndOnHost::record(login, binary, kind, id)
    }

    async fn connect(&self, (login, binary): &Self::Endpoint, _: &str) -> Result<Pipes, Error> {
        login.start_agent(binary, Task::Fault).await
    }

    /// A host that has gone away cannot be told from a link that has dropped, so either counts as Squall's trouble.
    async fn is_gone(&self, _: &Host) -> bool {
        false
    }

    async fn has_stopped(&self, _: &Self::Endpoint) -> bool {
        false
    }
}
