//! The command line's grammar.

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use squall_core::exit::Exit;

use crate::commands::{completions, demo, faults, new, run, validate};
use crate::output::Format;

/// Break a system on purpose, prove that it broke, judge whether it coped, and put everything back.
#[derive(Parser)]
#[command(name = "squall", version, max_term_width = 100, after_help = "Start with: squall demo")]
pub(crate) struct Cli {
    /// The form of what is printed on stdout
    #[arg(
        long,
        global = true,
        value_enum,
        default_value = "text",
        value_name = "FORMAT",
        display_order = 900
    )]
    pub(crate) output: Format,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// See a naive shop fail an experiment and a resilient one pass it
    #[command(after_help = "Example:\n  squall demo")]
    Demo(demo::Args),
    /// Write a scenario to start from
    #[command(after_help = "Example:\n  squall new --kind http.timeout --name slow-database")]
    New(new::Args),
    /// List the fault kinds, or describe one
    #[command(after_help = "Example:\n  squall faults http.latency")]
    Faults(faults::Args),
    /// Print the JSON Schema of a scenario file, for editors
    #[command(after_help = "Example:\n  squall schema > squall.schema.json")]
    Schema,
    /// Check scenarios without touching anything
    #[command(after_help = "Example:\n  squall validate --strict chaos/")]
    Validate(validate::Args),
    /// Run scenarios, and give a verdict on each
    #[command(after_help = run::AFTER_HELP)]
    Run(run::Args),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(squall completions bash)")]
    Completions(completions::Args),
    /// Print the version alone
    #[command(hide = true)]
    Version,
}

pub(crate) fn grammar() -> clap::Command {
    Cli::command()
}

/// The error is the exit code, after the help or the usage error has been printed.
pub(crate) fn parse() -> Result<Cli, Exit> {
    let grammar = grammar();
    let args: Vec<OsString> =
        squall_compat::translate_flags(std::env::args_os(), |name| takes_value(&grammar, name));
    grammar.try_get_matches_from(args).and_then(|matches| Cli::from_arg_matches(&matches)).map_err(|error| {
        // A closed pipe leaves nobody to tell.
        let _ = error.print();
        if error.use_stderr() { Exit::Refused } else { Exit::Success }
    })
}

/// `None` if no command has such a flag.
fn takes_value(command: &clap::Command, name: &str) -> Option<bool> {
    if matches!(name, "help" | "version") {
        return Some(false);
    }
    let own = command.get_arguments().find(|arg| arg.get_long() == Some(name));
    own.map(|arg| arg.get_action().takes_values())
        .or_else(|| command.get_subcommands().find_map(|sub| takes_value(sub, name)))
}
