//! Faults inside pods. The runner adds an ephemeral container to each, and runs the ordinary kind in there.
//!
//! `carried`, `fleet`, `visit`, `sidecar`, `trial` and `undo` are the runner's side. `serve` and `records` are the
//! pod's, and `wire` is what passes between them.

mod carried;
mod fleet;
mod records;
mod serve;
mod sidecar;
mod trial;
mod undo;
mod visit;
mod wire;

use std::sync::Arc;

use squall_core::fault::Registry;

/// Lets the registry's kinds take `in: {pods: …}`.
pub fn with_pod_agent(registry: Registry) -> Registry {
    registry
        .with_pod_carrier(carried::carry)
        .with_undo::<undo::EndInPod>()
        .with_undo::<trial::DeleteTrialPod>()
}

/// The whole life of a process in the ephemeral container. `task` is its arguments.
pub async fn run_agent(task: &[String], registry: Registry) -> Result<(), String> {
    let registry = Arc::new(registry);
    match task.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [wire::IDLE] => records::keep_watch(registry).await,
        [wire::CHECK, wire::VERSION] => Ok(()),
        [wire::CHECK, other] => Err(format!("this is Squall {}, not {other}", wire::VERSION)),
        [wire::FAULT] => serve::fault(registry).await,
        [wire::END, id] => serve::end(id, registry).await,
        _ => Err("Squall runs this command by itself, inside pods; use `--in-pods`".to_owned()),
    }
}
