//! The flags that send a run's events somewhere.

use std::path::PathBuf;

use squall_core::secrets::{MASK, is_secret_key, mask_text};
use squall_core::words::quote;
use squall_stream::envelope::{Labels, check_run_id};

use crate::failure::{CommandResult, Failure};

const MOST_LABELS: usize = 32;
const LONGEST_LABEL: usize = 512;

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Streaming")]
pub(crate) struct StreamFlags {
    /// Write the run's events to this file; `auto` is .squall/runs/RUNID.ndjson [env: SQUALL_STREAM_FILE]
    #[arg(long, value_name = "PATH|auto")]
    pub(crate) stream_file: Option<PathBuf>,
    /// Post the events to this URL, with the token in SQUALL_STREAM_TOKEN; repeatable [env: SQUALL_STREAM_PUSH]
    #[arg(long, value_name = "URL")]
    pub(crate) stream_push: Vec<String>,
    /// Stream every probe sample too
    #[arg(long)]
    pub(crate) stream_samples: bool,
    /// Stream the scenario too, with its credentials masked
    #[arg(long)]
    pub(crate) stream_scenario: bool,
    /// Allow plain HTTP to a destination that is not loopback
    #[arg(long)]
    pub(crate) stream_insecure: bool,
    /// The stream's id, instead of the run's own [env: SQUALL_RUN_ID]
    #[arg(long, value_name = "ID")]
    pub(crate) run_id: Option<String>,
    /// Put this label on every event; repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    pub(crate) label: Vec<String>,
}

pub(crate) fn labels(given: &[String]) -> CommandResult<Labels> {
    if given.len() > MOST_LABELS || given.iter().any(|label| label.len() > LONGEST_LABEL) {
        let help = format!("the limits are {MOST_LABELS} labels, and {LONGEST_LABEL} bytes for each");
        return Err(Failure::refused("the labels are too many or too long").help(&help));
    }
    let parse = |label: &String| match label.split_once('=') {
        Some((key, _)) if is_secret_key(key) => Ok((key.trim().to_owned(), MASK.to_owned())),
        Some((key, value)) if !key.trim().is_empty() => {
            Ok((key.trim().to_owned(), mask_text(value).into_owned()))
        }
        _ => Err(Failure::refused(format!("{} is not a label", quote(label)))
            .help("write `KEY=VALUE`, as in `--label env=staging`")),
    };
    given.iter().map(parse).collect()
}

pub(crate) fn run_id(id: Option<String>) -> CommandResult<Option<String>> {
    id.as_deref().map(check_run_id).transpose().map_err(Failure::refused)?;
    Ok(id)
}
