//! `squall agent`: what runs in a pod's ephemeral container. Only Squall itself starts it.

use squall_core::exit::Exit;

use crate::failure::{CommandResult, Failure};

pub(super) async fn execute(task: &[String]) -> CommandResult {
    squall_k8s::run_agent(task, crate::kinds::registry()).await.map_err(Failure::error)?;
    Ok(Exit::Success)
}
