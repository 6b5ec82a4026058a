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
    match task {
        Task::Proxy => squall_redirect::serve(stdin(), stdout()).await,
        task => squall_k8s::pod_agent(crate::kinds::registry()).run(task, stdin(), stdout()).await?,
    }
    Ok(Exit::Success)
}
