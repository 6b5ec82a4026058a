//! `squall stream`: works on recorded event streams.

mod from_report;
mod receive;
mod replay;
mod validate;

use squall_core::exit::Exit;
use squall_runner::Trust;

use crate::output::{CommandResult, Output, print_json};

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
    /// Serve or push recorded streams, at their own pace
    #[command(after_help = "Example:\n  squall stream replay run.ndjson --speed 4")]
    Replay(replay::Args),
    /// Take pushed streams, and record them
    #[command(after_help = "Example:\n  squall stream receive --print")]
    Receive(receive::Args),
    /// Print the JSON Schema of an event
    #[command(after_help = "Example:\n  squall stream schema > event.schema.json")]
    Schema,
}

pub(crate) async fn execute(args: Args, trust: Trust, output: Output) -> CommandResult {
    match args.command {
        Command::FromReport(args) => from_report::execute(args, trust, output),
        Command::Validate(args) => Ok(validate::execute(&args, output)),
        Command::Replay(args) => replay::execute(args, output).await,
        Command::Receive(args) => receive::execute(args, output).await,
        Command::Schema => {
            print_json(&squall_stream::json_schema());
            Ok(Exit::Success)
        }
    }
}
