//! `squall stream from-report`.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::json;
use squall_core::exit::Exit;
use squall_core::result::Point;
use squall_core::words::count;
use squall_stream::feed::{Options, from_report};

use crate::failure::CommandResult;
use crate::load::decode_text;
use crate::output::{self, Output};
use crate::{recorded, reports, streaming};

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

pub(super) fn execute(args: Args, output: Output) -> CommandResult {
    let options = Options {
        run_id: streaming::run_id(args.run_id)?,
        labels: streaming::labels(&args.label)?,
        samples: args.samples,
        scenario: None,
    };
    let mut report = recorded::read(&args.report)?;
    if report.foreign_tool.is_some() {
        report.result.timeseries = foreign_points(&args.report).unwrap_or_default();
    }
    let events = from_report(report, options);
    let Some(path) = &args.out else {
        events.iter().for_each(|event| output::line(&event.to_line()));
        return Ok(Exit::Success);
    };
    reports::check_untrusted(path, "ndjson", || squall_stream::feed::is_recording(path))?;
    reports::check([path], &[&args.report])?;
    reports::write(path, &events.iter().map(|event| event.to_line() + "\n").collect::<String>())?;
    let text = format!("wrote {} to {}", count(events.len() as u64, "event"), path.display());
    output.data(&text, &json!({ "path": path.to_string_lossy(), "events": events.len() }));
    Ok(Exit::Success)
}

/// Another tool's report is read without its points, which only a stream needs.
fn foreign_points(path: &Path) -> Option<Vec<Point>> {
    #[derive(Deserialize)]
    struct Report {
        timeseries: Vec<Point>,
    }

    // A pipe cannot be read again.
    let bytes = path.is_file().then(|| std::fs::read(path))?.ok()?;
    serde_json::from_str::<Report>(&decode_text(&bytes)?).ok().map(|report| report.timeseries)
}
