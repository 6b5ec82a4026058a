//! `squall stream validate`.

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

use serde_json::json;
use squall_core::exit::Exit;
use squall_core::words::{count, printable};
use squall_stream::feed::{Checked, check};

use crate::output::{self, Output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Recordings, each of one run
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub(super) fn execute(args: &Args, output: Output) -> Exit {
    let mut exit = Exit::Success;
    let mut results = Vec::new();
    for path in &args.files {
        let name = path.to_string_lossy();
        let file = File::open(path).map_err(|error| squall_os::error_text(&error));
        results.push(match file.and_then(|file| check(BufReader::new(file))) {
            Ok(Checked { run_id, events, complete }) => {
                let note = if complete { "" } else { ", but the run has no end yet" };
                output.text(&format!("{}: valid, {}{note}", printable(&name), count(events, "event")));
                json!({ "file": name, "valid": true, "runId": run_id, "events": events, "complete": complete })
            }
            Err(why) => {
                exit = Exit::Error;
                output::error(&format!("{name}: {why}"));
                json!({ "file": name, "valid": false, "error": why })
            }
        });
    }
    output.json(&results);
    exit
}
