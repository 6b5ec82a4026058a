//! The Compose project or the pods that `map` and `explore` are pointed at.

use squall_core::diagnostic::Diagnostics;
use squall_core::document::{Node, decode};
use squall_core::policy::Grants;
use squall_core::scenario::Caller;
use squall_core::words::quote;
use squall_core::{Error, failed};
use squall_faults::Docker;
use squall_k8s::{Access, Mapped};

pub enum Stack {
    /// With no name, the only project that is running.
    Compose(Option<String>),
    Pods(Mapped),
}

/// The parts of a stack whose calls are to be mapped.
pub struct Callers {
    /// A name for the whole.
    pub name: String,
    pub all: Vec<Caller>,
}

impl Stack {
    /// Finds the services or the workloads that are running now.
    pub async fn callers(&self, grants: &Grants) -> Result<Callers, Error> {
        let (name, places): (String, Vec<_>) = match self {
            Self::Compose(project) => {
                let (project, services) = Docker::connect().await?.project(project.as_deref()).await?;
                (project, services.into_iter().collect())
            }
            Self::Pods(mapped) => {
                grants.check(&mapped.needs())?;
                (mapped.name(), Access::new(grants).callers(mapped).await?)
            }
        };
        let caller = |(name, written): (String, serde_json::Value)| {
            let place = decode(&Node::from_json(&written), &mut Diagnostics::default());
            let place =
                place.ok_or_else(|| failed!("{} has a name that a scenario cannot hold", quote(&name)))?;
            Ok(Caller { name, place, written })
        };
        Ok(Callers { name, all: places.into_iter().map(caller).collect::<Result<_, Error>>()? })
    }
}
