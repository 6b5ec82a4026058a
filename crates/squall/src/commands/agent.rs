//! `squall agent`: what runs in a pod's ephemeral container, or in the load's own pod. Only Squall itself starts it.

use squall_agent::Task;
use squall_core::exit::Exit;
use squall_runner::Failure;
use tokio::io::{stdin, stdout};

use crate::output::CommandResult;

pub(crate) async fn execute(arguments: &[String]) -> CommandResult {
    if arguments == [squall_core::load::remote::TASK] {
        squall_engine::serve_load(stdin(), stdout()).await?;
        return Ok(Exit::Success);
    }
    let misused = || Failure::error("Squall runs this command by itself, inside pods; use `--in-pods`");
    let task = Task::parse(arguments).ok_or_else(misused)?;
    if task == Task::Proxy {
        squall_redirect::serve(stdin(), stdout()).await;
        return Ok(Exit::Success);
    }
    let agent = squall_k8s::pod_agent(crate::kinds::registry());
    // An idle agent may be PID 1, which ignores SIGTERM unless it handles it, and would then delay its pod's deletion.
    let mut signals = (task == Task::Idle).then(squall_runner::signals::listen).transpose()?;
    tokio::select! {
        outcome = agent.run(task, stdin(), stdout()) => outcome?,
        Some(()) = async { signals.as_mut()?.changed().await.ok() } => {}
    }
    Ok(Exit::Success)
}
