//! One file for each command.

mod agent;
pub(crate) mod ci;
pub(crate) mod compare;
pub(crate) mod completions;
pub(crate) mod create;
pub(crate) mod daemon;
pub(crate) mod demo;
pub(crate) mod destroy;
pub(crate) mod diagnose;
pub(crate) mod doctor;
mod dry_run;
pub(crate) mod explore;
pub(crate) mod export;
pub(crate) mod faults;
pub(crate) mod find;
mod halt;
pub(crate) mod hub;
pub(crate) mod init;
mod man_pages;
pub(crate) mod mcp;
pub(crate) mod move_to;
pub(crate) mod new;
pub(crate) mod prepare;
mod recover;
pub(crate) mod report;
mod roundup;
pub(crate) mod run;
pub(crate) mod serve;
pub(crate) mod status;
pub(crate) mod stream;
mod tls_flags;
pub(crate) mod toxiproxy;
pub(crate) mod validate;

use serde_json::json;
use squall_core::exit::Exit;

use crate::cli::Command;
use crate::failure::{CommandResult, Failure};
use crate::output::{Output, print_json};

pub(crate) fn dispatch(command: Command, output: Output) -> CommandResult {
    match command {
        Command::Demo(args) => block_on(demo::execute(args, output)),
        Command::New(args) => new::execute(&args, output),
        Command::Faults(args) => faults::execute(&args, output),
        Command::Validate(args) => validate::execute(&args, output),
        Command::Run(args) => block_on(run::execute(&args, output)),
        Command::Find(args) => block_on(find::execute(&args, output)),
        Command::Explore(args) => block_on(explore::execute(&args, output)),
        Command::Daemon(args) => block_on(daemon::execute(&args, output)),
        Command::Create(args) => block_on(create::execute(args, output)),
        Command::Destroy(args) => block_on(destroy::execute(&args, output)),
        Command::Status(args) => block_on(status::execute(&args, output)),
        Command::Prepare(what) => block_on(prepare::execute(what, output)),
        Command::Revoke { id } => block_on(prepare::revoke(&id, output)),
        Command::Recover(flags) => block_on(recover::execute(&flags.grants(), output)),
        Command::Retire { namespace, deployment, grants } => {
            block_on(recover::retire(&namespace, &deployment, &grants.grants(), output))
        }
        Command::Halt(args) => block_on(halt::halt(&args, output)),
        Command::Resume(args) => block_on(halt::resume(&args, output)),
        Command::Report(args) => block_on(report::execute(&args, output)),
        Command::Compare(args) => compare::execute(&args, output),
        Command::Diagnose(args) => diagnose::execute(&args, output),
        Command::Export(what) => export::execute(&what, output),
        Command::Hub(args) => block_on(hub::execute(args, output)),
        Command::Init(args) => block_on(init::execute(args, output)),
        Command::Mcp(args) => block_on(mcp::execute(args, output)),
        Command::Serve(args) => block_on(serve::execute(args, output)),
        Command::Stream(args) => block_on(stream::execute(args, output)),
        Command::MoveTo(args) => move_to::execute(&args, output),
        Command::Ci(args) => ci::execute(&args, output),
        Command::Toxiproxy(args) => block_on(toxiproxy::execute(args, output)),
        Command::Doctor(args) => block_on(doctor::execute(&args, output)),
        Command::Hold => block_on(crate::detached::hold()),
        Command::Watchdog { id } => block_on(crate::state::watchdog::watch(&id)),
        Command::Completions(args) => completions::execute(&args, output),
        Command::ManPages { folder } => man_pages::execute(&folder),
        Command::Agent { task } => block_on(agent::execute(&task)),
        #[cfg(target_os = "linux")]
        Command::Worker => Ok(squall_faults::work()),
        Command::Schema => {
            print_json(&squall_core::scenario::json_schema(&crate::kinds::registry()));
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
