//! The command line's grammar.

use std::ffi::OsString;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use squall_core::exit::Exit;
use squall_os::ProcessId;
use squall_runner::{Failure, Trust};

use crate::commands::{
    compare, completions, create, demo, destroy, diagnose, doctor, faults, hub, init, mcp, new, prepare,
    report, run, serve, status, stream, toxiproxy, validate,
};
use crate::flags::paths_or_command;
use crate::output::{CommandResult, Format, Output};

const FIRST_SCREEN: &str = "\
Break a system on purpose, prove that it broke, judge whether it coped,
and put everything back.

Usage: squall COMMAND [--output text|json] [--untrusted]

  Try it                demo
  Write a scenario      new, hub, faults, schema, validate
  Run it                run, daemon
  Find the weakness     explore, find, map
  One fault by hand     create, destroy, status, prepare, revoke
  Undo everything       recover, halt, resume
  Read the results      report, compare, diagnose, serve, stream
  Let others drive      mcp, toxiproxy
  Set up                doctor, init, completions
  Take it elsewhere     ci, export, move-to

`squall COMMAND --help` explains one, and `squall --version` prints the version.

Example:
  squall demo
";

/// Break a system on purpose, prove that it broke, judge whether it coped, and put everything back.
#[derive(Parser)]
#[command(name = "squall", version, max_term_width = 100, override_help = FIRST_SCREEN)]
struct Cli {
    /// The form of what is printed on stdout
    #[arg(
        long,
        global = true,
        value_enum,
        default_value = "text",
        value_name = "FORMAT",
        display_order = 900
    )]
    output: Format,
    /// The caller is not a person: commands, and `create`, need grants too
    #[arg(long, global = true, display_order = 901)]
    untrusted: bool,
    /// Roll back and exit when this process ends
    #[arg(long, value_name = "PID", hide = true)]
    ends_with: Option<i32>,
    #[command(subcommand)]
    command: Command,
}

/// A command line that has been read.
pub(crate) struct Parsed {
    pub(crate) command: Command,
    pub(crate) format: Format,
    pub(crate) trust: Trust,
    /// The process whose exit makes this one roll back and exit.
    pub(crate) ends_with: Option<ProcessId>,
}

/// The command that started a background process.
#[derive(Subcommand)]
pub(crate) enum HeldJob {
    Create,
    Prepare,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// See a naive shop fail an experiment and a resilient one pass it
    #[command(after_help = "Example:\n  squall demo")]
    Demo(demo::Args),
    /// Write a scenario to start from
    #[command(after_help = "Example:\n  squall new --kind http.timeout --name slow-database")]
    New(new::Args),
    /// Find and import ready-made scenarios
    #[command(after_help = "Example:\n  squall hub search database\n  squall hub import slow-database")]
    Hub(hub::Args),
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
    Run(Box<run::Args>),
    /// Find the value of a parameter at which the service breaks
    #[command(after_help = crate::commands::find::AFTER_HELP)]
    Find(crate::commands::find::Args),
    /// Find the smallest sets of faults that take the service down
    #[command(after_help = crate::commands::explore::AFTER_HELP)]
    Explore(crate::commands::explore::Args),
    /// Watch a command, and show what it calls
    #[command(after_help = crate::commands::map::AFTER_HELP)]
    Map(crate::commands::map::Args),
    /// Run scenarios on their schedules, until it is stopped
    #[command(after_help = "Example:\n  squall daemon chaos/ --metrics-addr 127.0.0.1:9090")]
    Daemon(crate::commands::daemon::Args),
    /// Inject one fault by hand, and print its id
    #[command(
        alias = "c",
        after_help = "Example:\n  id=$(squall create process pause --pid 4242 --timeout 30s)"
    )]
    Create(create::Args),
    /// Undo a fault now
    #[command(alias = "d", after_help = "Example:\n  squall destroy \"$id\"")]
    Destroy(destroy::Args),
    /// Show how faults, runs and prepared proxies stand
    #[command(alias = "s", after_help = "Example:\n  squall status --status active,stuck --output json")]
    Status(status::Args),
    /// Start a lasting proxy to create faults on
    #[command(subcommand, after_help = prepare::EXAMPLE)]
    Prepare(prepare::Preparation),
    /// Stop a prepared proxy, and the faults on it
    #[command(after_help = "Example:\n  squall revoke payments")]
    Revoke {
        /// What `prepare` printed, or the proxy's name
        id: String,
    },
    /// Undo whatever dead runs have left behind
    #[command(after_help = "Example:\n  squall run chaos/ || squall recover")]
    Recover(crate::flags::GrantFlags),
    /// Undo every fault now, and refuse new ones
    #[command(after_help = "Example:\n  squall halt\n  squall halt --context staging --allow-namespace shop")]
    Halt(crate::flags::GrantFlags),
    /// Allow faults again after `halt`
    #[command(after_help = "Example:\n  squall resume")]
    Resume(crate::flags::GrantFlags),
    /// Ends a daemon's Deployment, and undoes what it leaves
    #[command(hide = true)]
    Retire {
        namespace: String,
        deployment: String,
        #[command(flatten)]
        grants: crate::flags::GrantFlags,
    },
    /// Draw a recorded run, finished or not
    #[command(after_help = "Example:\n  squall report last --html last.html")]
    Report(report::Args),
    /// Tell whether a run did worse than an earlier one
    #[command(after_help = compare::AFTER_HELP)]
    Compare(compare::Args),
    /// Explain a report in plain words: what broke, and what usually helps
    #[command(after_help = "Example:\n  squall diagnose report.json")]
    Diagnose(diagnose::Args),
    /// Make, check, replay and receive event streams
    #[command(after_help = "Example:\n  squall stream validate run.ndjson")]
    Stream(stream::Args),
    /// Show runs and active faults on a web page, and take in runs from elsewhere
    #[command(after_help = "Example:\n  squall serve --listen 127.0.0.1:7070")]
    Serve(serve::Args),
    /// Let an AI agent drive Squall, over the Model Context Protocol
    #[command(after_help = "Example:\n  SQUALL_MCP_ALLOW=allow-commands squall mcp serve")]
    Mcp(mcp::Args),
    /// Add Squall's MCP server to an editor's settings
    #[command(after_help = "Example:\n  squall init --editor claude-code")]
    Init(init::Args),
    /// Write a scenario in a form that something else runs
    #[command(subcommand, after_help = crate::commands::export::EXAMPLE)]
    Export(crate::commands::export::Export),
    /// Rewrite a scenario in another format
    #[command(after_help = "Example:\n  squall move-to old.yaml --adapter squall --out new.chaos.yaml")]
    MoveTo(crate::commands::move_to::Args),
    /// Write a CI workflow that runs the scenarios
    #[command(after_help = "Example:\n  squall ci github")]
    Ci(crate::commands::ci::Args),
    /// Serve Toxiproxy's HTTP API, for test suites that use its clients
    #[command(after_help = "Example:\n  squall toxiproxy -port 8474 -config proxies.json")]
    Toxiproxy(toxiproxy::Args),
    /// Keeps a created fault or a prepared proxy
    #[command(subcommand, hide = true)]
    Hold(HeldJob),
    /// Undoes a run's leases if its runner dies
    #[command(hide = true)]
    Watchdog { id: String },
    /// Say which kinds work on this machine, and what the others need
    #[command(after_help = "Example:\n  squall doctor --file checkout.chaos.yaml")]
    Doctor(doctor::Args),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(squall completions bash)")]
    Completions(completions::Args),
    /// Write the man pages into a folder
    #[command(hide = true)]
    ManPages { folder: std::path::PathBuf },
    /// Print the version alone
    #[command(hide = true)]
    Version,
    /// Carry out a fault for another Squall process
    #[cfg(target_os = "linux")]
    #[command(hide = true)]
    Worker,
    /// Lets intercepted programs connect once their Squall is gone
    #[cfg(target_os = "linux")]
    #[command(hide = true, name = squall_intercept::KEEPER_COMMAND)]
    Keeper,
    /// Carry out faults inside a pod
    #[command(hide = true)]
    Agent { task: Vec<String> },
}

pub(crate) fn grammar() -> clap::Command {
    Cli::command().mut_subcommand("run", paths_or_command).mut_subcommand("validate", paths_or_command)
}

/// Parses the command line. On an error or `--help`, it prints the message and returns the exit code as `Err`.
pub(crate) fn parse(args: Vec<OsString>) -> Result<Parsed, Exit> {
    let (cli, matches) = read(args.clone()).map_err(|error| {
        let printed = error.print();
        if error.use_stderr() {
            crate::reports::bad_usage::remove_reports(&args, grammar());
            return Exit::Refused;
        }
        crate::output::note_failure(printed);
        Exit::Success
    })?;
    let output = Output::new(cli.output);
    resolve(cli, &matches).map_err(|failure| output.failure(&failure))
}

/// Parses a command line that Squall built itself. Errors leave out the usage text, since nobody typed the command.
pub(crate) fn try_parse(args: Vec<OsString>) -> CommandResult<Parsed> {
    let (cli, matches) = read(args).map_err(|error| {
        let text = error.render().to_string();
        Failure::refused(text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: "))
    })?;
    resolve(cli, &matches)
}

fn read(args: Vec<OsString>) -> Result<(Cli, ArgMatches), clap::Error> {
    let grammar = grammar();
    // The chosen subcommand is asked first: `--markdown` takes a path in one command, and no value in another.
    let chosen = args.iter().skip(1).find_map(|arg| grammar.find_subcommand(arg));
    let args = squall_compat::translate_flags(args, |name| {
        chosen.into_iter().chain([&grammar]).find_map(|command| takes_value(command, name))
    });
    let matches = grammar.try_get_matches_from(args)?;
    Ok((Cli::from_arg_matches(&matches)?, matches))
}

fn resolve(mut cli: Cli, matches: &ArgMatches) -> CommandResult<Parsed> {
    match &mut cli.command {
        Command::Run(args) => args.command.yield_to(&mut args.scenarios),
        Command::Validate(args) => args.command.yield_to(&mut args.scenarios),
        Command::Find(args) => args.search.settle_file(),
        Command::Explore(args) => args.search.settle_file(),
        _ => {}
    }
    let may_run_commands = std::iter::successors(Some(matches), |outer| Some(outer.subcommand()?.1))
        .any(|matches| matches!(matches.try_get_one("allow_commands"), Ok(Some(true))));
    let trust = match (cli.untrusted, may_run_commands) {
        (false, _) => Trust::Person,
        (true, false) => Trust::Untrusted,
        (true, true) => Trust::UntrustedWithCommands,
    };
    let find = |pid| {
        let process = ProcessId::of(pid).ok().flatten();
        process.ok_or_else(|| Failure::refused(format!("--ends-with: there is no process {pid}")))
    };
    Ok(Parsed {
        command: cli.command,
        format: cli.output,
        trust,
        ends_with: cli.ends_with.map(find).transpose()?,
    })
}

/// Whether the flag `name` takes a value. `None` if no command has such a flag.
fn takes_value(command: &clap::Command, name: &str) -> Option<bool> {
    if matches!(name, "help" | "version") {
        return Some(false);
    }
    let own = command.get_arguments().find(|arg| arg.get_long() == Some(name));
    own.map(|arg| arg.get_action().takes_values())
        .or_else(|| command.get_subcommands().find_map(|sub| takes_value(sub, name)))
}
