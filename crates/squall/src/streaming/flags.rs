//! The flags that send a run's events somewhere.

use std::path::PathBuf;

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Streaming")]
pub(crate) struct StreamFlags {
    /// Write the run's events to this file; `auto` is .squall/runs/RUNID.ndjson [env: SQUALL_STREAM_FILE]
    #[arg(long, value_name = "PATH|auto")]
    pub(crate) stream_file: Option<PathBuf>,
    /// Post the events to this URL, with the token in SQUALL_STREAM_TOKEN; repeatable [env: SQUALL_STREAM_PUSH]
    #[arg(long, value_name = "URL")]
    pub(crate) stream_push: Vec<String>,
    /// Stream every probe sample too, which `squall serve` needs for the whole report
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
