//! `squall stream from-report`.

use std::path::{Path, PathBuf};

use serde::Serialize;
use squall_core::exit::Exit;
use squall_core::result::Point;
use squall_core::words::count;
use squall_runner::Trust;
use squall_runner::files::decode_text;
use squall_stream::{foreign_points, from_report, is_recording};

use crate::output::{self, CommandResult, Output};
use crate::reports::recorded;
use crate::{reports, streaming};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A JSON report
    report: PathBuf,
    /// Write the stream to this file instead of stdout
    #[arg(long, value_name = "PATH")]
    out: Option<PathBuf>,
    /// The stream's id, instead of the run's own
    #[arg(long, value_name = "ID")]
    run_id: Option<String>,
    /// Put this label on every event; repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// Give every probe sample too
    #[arg(long)]
    samples: bool,
}

/// What `--output json` prints about a file that was written.
#[derive(Serialize)]
struct Written<'a> {
    path: &'a str,
    events: usize,
}

pub(super) fn execute(args: Args, trust: Trust, output: Output) -> CommandResult {
    let options = streaming::options(args.run_id, &args.label, args.samples)?;
    let mut report = recorded::read(&args.report)?;
    if report.foreign_tool.is_some() {
        report.result.timeseries = reread_points(&args.report).unwrap_or_default();
    }
    let events = from_report(report, &options);
    let Some(path) = &args.out else {
        events.iter().for_each(|event| output::line(&event.to_line()));
        return Ok(Exit::Success);
    };
    reports::check_untrusted(path, "ndjson", trust, || is_recording(path))?;
    reports::check([path], &[&args.report])?;
    reports::write(path, &events.iter().map(|event| event.to_line() + "\n").collect::<String>())?;
    let text = format!("wrote {} to {}", count(events.len() as u64, "event"), path.display());
    output.data(&text, &Written { path: &path.to_string_lossy(), events: events.len() });
    Ok(Exit::Success)
}

/// Reads another tool's report a second time, for its points. That is not possible if `path` is a pipe.
fn reread_points(path: &Path) -> Option<Vec<Point>> {
    let bytes = path.is_file().then(|| std::fs::read(path))?.ok()?;
    foreign_points(&decode_text(&bytes)?)
}
