//! The `docker.*` kinds, and the engine that they talk to.

mod change;
pub(crate) mod disconnect;
mod endpoint;
pub(crate) mod engine;
mod identity;
pub(crate) mod kill;
pub(crate) mod pause;
pub(crate) mod restart;
mod seen;
mod selector;
pub(crate) mod stop;

use squall_core::fault::Requirement;

const ENGINE: Requirement = Requirement {
    name: "Docker",
    check: || {
        Box::pin(async {
            engine::Engine::connect().await.map(|_| "works; the Docker engine answers".to_owned())
        })
    },
};
