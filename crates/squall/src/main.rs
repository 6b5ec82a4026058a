//! The `squall` command. The product is this command line and its formats; the crates behind it are internal.

mod blade;
mod cli;
mod commands;
mod dispatch;
mod flags;
mod kinds;
mod logging;
mod output;
mod params;
mod reports;
mod serving;
mod stack_flags;
mod streaming;
mod subject;

use std::process::ExitCode;

fn main() -> ExitCode {
    squall_os::stop_adopting_orphans();
    let log = logging::Log::start();
    let args: Vec<_> = std::env::args_os().collect();
    let exit = blade::execute(&args).unwrap_or_else(|| match cli::parse(args) {
        Ok(parsed) => {
            let output = output::Output::new(parsed.format);
            dispatch::dispatch(parsed, output).unwrap_or_else(|failure| output.failure(&failure))
        }
        Err(exit) => exit,
    });
    log.iter().for_each(|log| log.finish());
    ExitCode::from(output::conclude(exit).code())
}
