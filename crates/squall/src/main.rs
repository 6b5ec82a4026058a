//! The `squall` command. The product is this command line and its formats; the crates behind it are internal.

mod audit;
mod blade;
mod cli;
mod commands;
mod detached;
mod failure;
mod flags;
mod home;
mod kinds;
mod load;
mod output;
mod params;
mod places;
mod recorded;
mod reports;
mod runner;
mod scenario_file;
mod search;
mod serving;
mod signals;
mod stale;
mod state;
mod streaming;

use std::process::ExitCode;

fn main() -> ExitCode {
    squall_os::stop_adopting_orphans();
    let args: Vec<_> = std::env::args_os().collect();
    let exit = blade::execute(&args).unwrap_or_else(|| match cli::parse(args) {
        Ok(cli) => {
            let output = output::Output::new(cli.output);
            commands::dispatch(cli.command, output).unwrap_or_else(|failure| output.failure(&failure))
        }
        Err(exit) => exit,
    });
    ExitCode::from(output::conclude(exit).code())
}
