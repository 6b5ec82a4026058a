//! `squall diagnose`: explains a report in plain words.

use std::path::PathBuf;

use serde_json::json;
use squall_core::exit::Exit;

use crate::output::{CommandResult, Output};
use crate::reports::recorded;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A JSON report
    report: PathBuf,
}

pub(crate) fn execute(args: &Args, output: Output) -> CommandResult {
    let text = squall_report::diagnose(&recorded::read(&args.report)?);
    output.data(&text, &json!({ "text": text }));
    Ok(Exit::Success)
}
