//! `squall agent`: what runs in a pod, on a node, or on a host that SSH reaches. Only Squall itself starts it.

use squall_agent::{Machine, Task};
use squall_core::exit::Exit;
use squall_runner::Failure;
use squall_runner::home::Home;
use tokio::io::{stdin, stdout};

use crate::dispatch::block_on;
use crate::output::CommandResult;

pub(crate) fn execute(arguments: &[String]) -> CommandResult {
    squall_os::take_own_name();
    let (machine, arguments) = Machine::split(arguments);
    #[cfg(target_os = "linux")]
    if machine == Some(Machine::Node) {
        squall_faults::enter_node()?;
    }
    block_on(serve(machine, arguments))
}

async fn serve(machine: Option<Machine>, arguments: &[String]) -> CommandResult {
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
    let registry = crate::kinds::registry();
    let agent = match machine {
        None => squall_k8s::pod_agent(registry),
        Some(Machine::Node) => squall_k8s::node_agent(registry),
        Some(Machine::Host) => squall_ssh::host_agent(registry, &Home::locate()?),
    };
    // The end of a login may send SIGTERM to all of its processes, and a guard must outlast that.
    let _unheeded = matches!(task, Task::Guard { .. }).then(squall_runner::signals::listen).transpose()?;
    // An idle agent may be PID 1, which ignores SIGTERM unless it handles it, and would then delay its pod's deletion.
    let mut signals = (task == Task::Idle).then(squall_runner::signals::listen).transpose()?;
    tokio::select! {
        outcome = agent.run(task, stdin(), stdout()) => outcome?,
        Some(()) = async { signals.as_mut()?.changed().await.ok() } => {}
    }
    Ok(Exit::Success)
}
