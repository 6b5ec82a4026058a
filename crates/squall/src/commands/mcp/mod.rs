//! `squall mcp serve`: tools for an AI agent. Each is a command line, run as a child under `--untrusted`.

mod answer;
mod child;
mod gate;
mod invocation;
mod protocol;
mod tools;

use crate::failure::CommandResult;
use crate::output::Output;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Serve tools on stdin and stdout. SQUALL_MCP_ALLOW lists the grants that an agent may pass
    #[command(after_help = "Example:\n  SQUALL_MCP_ALLOW=allow-commands,allow-pid squall mcp serve")]
    Serve,
}

pub(crate) async fn execute(args: Args, _: Output) -> CommandResult {
    let Action::Serve = args.action;
    // Stdout is the protocol's, so a failure is never printed there as JSON.
    protocol::serve(gate::Gate::from_environment()).await.or_else(|failure| {
        crate::output::error(&failure.message);
        Ok(failure.exit)
    })
}
