//! `squall stream validate`.

use std::path::PathBuf;

use serde::Serialize;
use squall_core::Error;
use squall_core::exit::Exit;
use squall_core::words::{count, printable};
use squall_stream::{ValidStream, validate_file};

use crate::output::{self, Output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Recordings, each of one run
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

/// What `--output json` prints for each file: either the fields of `stream`, or `error`.
#[derive(Serialize)]
struct FileResult {
    file: String,
    valid: bool,
    #[serde(flatten)]
    stream: Option<ValidStream>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Error>,
}

pub(super) fn execute(args: &Args, output: Output) -> Exit {
    let mut results = Vec::new();
    for path in &args.files {
        let file = path.to_string_lossy().into_owned();
        results.push(match validate_file(path) {
            Ok(stream) => {
                let note = if stream.complete { "" } else { ", but the run has no end yet" };
                output.text(&format!("{}: valid, {}{note}", printable(&file), count(stream.events, "event")));
                FileResult { file, valid: true, stream: Some(stream), error: None }
            }
            Err(error) => {
                output::error(&format!("{file}: {error}"));
                FileResult { file, valid: false, stream: None, error: Some(error) }
            }
        });
    }
    output.json(&results);
    if results.iter().all(|result| result.valid) { Exit::Success } else { Exit::Error }
}
