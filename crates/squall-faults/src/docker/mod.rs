//! The `docker.*` kinds, and the engine that they talk to.

pub(crate) mod change;
pub(crate) mod directory;
pub(crate) mod disconnect;

mod identity;
pub(crate) mod kill;
pub(crate) mod pause;
pub(crate) mod replicas;
pub(crate) mod restart;
mod selector;
pub(crate) mod snapshot;
pub(crate) mod stack;
pub(crate) mod stop;

use squall_core::fault::Requirement;

use crate::docker_api::Engine;

const ENGINE: Requirement = Requirement {
    name: "Docker",
    check: || {
        Box::pin(async { Engine::connect().await.map(|_| "works; the Docker engine answers".to_owned()) })
    },
};
