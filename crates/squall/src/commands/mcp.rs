//! `squall mcp serve`: Squall's commands as tools for an AI agent.

use clap::Args as _;
use squall_mcp::{CommandLine, GrantFlag};
use squall_runner::Invocation;

use super::create;
use crate::flags::GrantFlags;
use crate::output::{self, CommandResult};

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

pub(crate) async fn execute(args: Args, invocation: &Invocation) -> CommandResult {
    let Action::Serve = args.action;
    let command_line = CommandLine { grants: grant_flags(), parameter_flags: create::flags_for };
    // Stdout carries the protocol, so a failure is never printed there as JSON.
    squall_mcp::serve(invocation, command_line).await.or_else(|failure| {
        output::error(&failure.to_string());
        Ok(failure.exit)
    })
}

/// The grant flags, read from the command line's grammar so that a new one is gated automatically.
fn grant_flags() -> Vec<GrantFlag> {
    let grammar = GrantFlags::augment_args(clap::Command::new("grants"));
    let flags = grammar.get_arguments().filter_map(|flag| {
        Some(GrantFlag {
            name: flag.get_long().filter(|name| *name != "untrusted")?.to_owned(),
            about: flag.get_help().map(ToString::to_string).unwrap_or_default(),
            takes_value: flag.get_action().takes_values(),
        })
    });
    flags.collect()
}
