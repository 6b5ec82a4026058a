//! What works alike on the containers of Docker and of containerd.

pub(crate) mod reference;
pub(crate) mod remove;

use squall_core::Error;

use crate::containerd_api::Containerd;
use crate::docker_api::Engine;

/// Fails, with Docker's reason, unless Docker or containerd answers.
pub(crate) async fn check_runtime() -> Result<(), Error> {
    match Engine::connect().await {
        Ok(_) => Ok(()),
        Err(error) => Containerd::check().await.map_err(|_| error),
    }
}
