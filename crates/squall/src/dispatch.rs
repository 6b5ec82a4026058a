//! Hands a parsed command line to the file of its command.

use serde_json::json;
use squall_core::exit::Exit;
use squall_runner::{Failure, Invocation, detached};

use crate::cli::{Command, HeldJob, Parsed, grammar};
use crate::commands::{
    agent, ci, compare, completions, create, daemon, demo, destroy, diagnose, doctor, explore, export,
    faults, find, halt, hub, init, man_pages, map, mcp, move_to, new, prepare, recover, report, run, serve,
    status, stream, toxiproxy, validate,
};
use crate::output::{CommandResult, Output, print_json};

pub(crate) fn dispatch(Parsed { command, trust, ends_with, .. }: Parsed, output: Output) -> CommandResult {
    let invocation = &Invocation::new(crate::kinds::registry(), trust, crate::output::tell);
    ends_with.clone().map(squall_runner::signals::end_with).transpose()?;
    match command {
        Command::Demo(args) => block_on(demo::execute(args, invocation, output)),
        Command::New(args) => new::execute(&args, invocation, output),
        Command::Faults(args) => faults::execute(&args, invocation, output),
        Command::Validate(args) => validate::execute(&args, invocation, output),
        Command::Run(args) => block_on(run::execute(&args, invocation, output)),
        Command::Find(args) => block_on(find::execute(&args, invocation, output)),
        Command::Explore(args) => block_on(explore::execute(&args, invocation, output)),
        Command::Map(args) => block_on(map::execute(&args, invocation, output)),
        Command::Daemon(args) => block_on(daemon::execute(&args, invocation, output)),
        Command::Create(args) => block_on(create::execute(args, ends_with, invocation, output)),
        Command::Destroy(args) => block_on(destroy::execute(&args, invocation, output)),
        Command::Status(args) => block_on(status::execute(&args, invocation, output)),
        Command::Prepare(what) => block_on(prepare::execute(what, invocation, output)),
        Command::Revoke { id } => block_on(prepare::revoke(&id, invocation, output)),
        Command::Recover(flags) => block_on(recover::execute(&flags.grants(), invocation, output)),
        Command::Retire { namespace, deployment, grants } => {
            block_on(recover::retire(&namespace, &deployment, &grants.grants(), invocation, output))
        }
        Command::Halt(args) => block_on(halt::halt(&args, invocation, output)),
        Command::Resume(args) => block_on(halt::resume(&args, output)),
        Command::Report(args) => block_on(report::execute(&args, invocation, output)),
        Command::Compare(args) => compare::execute(&args, trust, output),
        Command::Diagnose(args) => diagnose::execute(&args, output),
        Command::Export(what) => export::execute(&what, invocation, output),
        Command::Hub(args) => block_on(hub::execute(args, invocation, output)),
        Command::Init(args) => init::execute(&args, output),
        Command::Mcp(args) => block_on(mcp::execute(args, invocation)),
        Command::Serve(args) => block_on(serve::execute(args, invocation, output)),
        Command::Stream(args) => block_on(stream::execute(args, trust, output)),
        Command::MoveTo(args) => move_to::execute(&args, invocation, output),
        Command::Ci(args) => ci::execute(&args, invocation, output),
        Command::Toxiproxy(args) => block_on(toxiproxy::execute(args, output)),
        Command::Doctor(args) => block_on(doctor::execute(&args, invocation, output)),
        Command::Hold(HeldJob::Create) => {
            block_on(detached::hold(async |job| create::hold(invocation, job).await))
        }
        Command::Hold(HeldJob::Prepare) => {
            block_on(detached::hold(async |job| prepare::hold(invocation, job).await))
        }
        Command::Watchdog { id } => block_on(squall_runner::store::watchdog::watch(invocation, &id)),
        Command::Completions(args) => completions::execute(&args, grammar(), output),
        Command::ManPages { folder } => man_pages::execute(&folder, grammar()),
        Command::Agent { task } => agent::execute(&task),
        #[cfg(target_os = "linux")]
        Command::Worker => {
            squall_os::take_own_name();
            Ok(squall_faults::work())
        }
        #[cfg(target_os = "linux")]
        Command::Keeper => {
            squall_intercept::keep();
            Ok(Exit::Success)
        }
        Command::Schema => {
            print_json(&squall_core::scenario::json_schema(&invocation.registry));
            Ok(Exit::Success)
        }
        Command::Version => {
            output.data(env!("CARGO_PKG_VERSION"), &json!({ "version": env!("CARGO_PKG_VERSION") }));
            Ok(Exit::Success)
        }
    }
}

pub(crate) fn block_on<T>(command: impl Future<Output = CommandResult<T>>) -> CommandResult<T> {
    let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let runtime = runtime
        .map_err(|error| Failure::error(format!("cannot start: {}", squall_os::error_text(&error))))?;
    let outcome = runtime.block_on(command);
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_timeout(std::time::Duration::from_millis(200));
    outcome
}
