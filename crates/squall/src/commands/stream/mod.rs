//! `squall stream`: works on recorded event streams.

mod from_report;
mod validate;

use squall_core::exit::Exit;

use crate::failure::Outcome;
use crate::output::{Output, print_json};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a stream from a JSON report
    #[command(after_help = "Example:\n  squall stream from-report report.json --out run.ndjson")]
    FromReport(from_report::Args),
    /// Check recorded streams
    #[command(after_help = "Example:\n  squall stream validate .squall/runs/*.ndjson")]
    Validate(validate::Args),
    /// Print the JSON Schema of an event
    #[command(after_help = "Example:\n  squall stream schema > event.schema.json")]
    Schema,
}

pub(crate) async fn execute(args: Args, output: Output) -> Outcome {
    match args.command {
        Command::FromReport(args) => from_report::execute(args, output),
        Command::Validate(args) => Ok(validate::execute(&args, output)),
        Command::Schema => {
            print_json(&squall_stream::feed::json_schema());
            Ok(Exit::Success)
        }
    }
}
