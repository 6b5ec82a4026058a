//! `squall compare`: tells whether a run did worse than an earlier one.

use std::path::PathBuf;
use std::time::Duration;

use squall_core::Error;
use squall_core::exit::Exit;
use squall_core::units::{Dur, Percent};
use squall_report::{Compared, Thresholds};
use squall_runner::{Failure, Trust};

use crate::output::{self, CommandResult, Output};
use crate::reports;
use crate::reports::recorded;

pub(crate) const AFTER_HELP: &str = "\
Example:
  squall compare main.json report.json --html comparison.html --markdown comparison.md

Exit codes:
  0 no regression   3 regression   1 error   2 bad usage";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The JSON report to compare with
    base: PathBuf,
    /// The JSON report of the new run
    candidate: PathBuf,
    /// By how much p50 and p95 may grow
    #[arg(long, value_name = "PERCENT", default_value = "20%", value_parser = growth)]
    latency_threshold: f64,
    /// By how many percentage points an error rate may grow
    #[arg(long, value_name = "PERCENT", default_value = "1%", value_parser = points)]
    error_threshold: f64,
    /// A p50 that grows by less is noise; 0 makes no allowance for noise or chance
    #[arg(long, value_name = "DURATION", default_value = "5ms", value_parser = duration)]
    noise_floor: Duration,
    /// Also write a page with both runs on each chart
    #[arg(long, value_name = "PATH")]
    html: Option<PathBuf>,
    /// Also write a summary for a pull request
    #[arg(long, value_name = "PATH")]
    markdown: Option<PathBuf>,
}

/// Parses a percentage of growth. Unlike a `Percent`, it may exceed 100.
fn growth(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse().ok();
    percent
        .filter(|percent: &f64| percent.is_finite() && *percent >= 0.0)
        .ok_or("write a percentage, as in `20%`")
}

fn points(text: &str) -> Result<f64, Error> {
    text.parse().map(|Percent(points)| points).map_err(|invalid| Error::failed(invalid.help))
}

fn duration(text: &str) -> Result<Duration, Error> {
    text.parse().map(|Dur(duration)| duration).map_err(|invalid| Error::failed(invalid.help))
}

/// Checks that the reports may be written. Under `--untrusted`, a page replaces only an earlier comparison.
fn check_destinations(args: &Args, trust: Trust) -> CommandResult<()> {
    if let Some(html) = &args.html {
        reports::check_untrusted(html, "html", trust, || {
            reports::head_of(html).contains("<title>Squall compare: ")
        })?;
    }
    if let Some(markdown) = &args.markdown {
        reports::check_untrusted(markdown, "md", trust, || false)?;
    }
    reports::check(args.html.iter().chain(&args.markdown), &[&args.base, &args.candidate])
}

pub(crate) fn execute(args: &Args, trust: Trust, output: Output) -> CommandResult {
    let writable = check_destinations(args, trust);
    let earlier = args.html.iter().chain(&args.markdown).filter(|_| writable.is_ok());
    reports::stale::remove(earlier.map(PathBuf::as_path), trust);
    let base = recorded::read(&args.base)?;
    let candidate = recorded::read(&args.candidate)?;
    writable?;
    let thresholds = Thresholds {
        latency: args.latency_threshold,
        error_rate: args.error_threshold,
        noise_floor: args.noise_floor,
    };
    let comparison = squall_report::compare(&base, &candidate, &thresholds).ok_or_else(|| {
        Failure::error("nothing to compare: no probe or load has samples in the same phase of both reports")
            .help("compare two runs of one scenario; probes are matched by name")
    })?;
    if let Some(path) = &args.html {
        let [base_file, candidate_file] = [&args.base, &args.candidate].map(|file| file.to_string_lossy());
        let runs =
            [Compared { file: &base_file, run: &base }, Compared { file: &candidate_file, run: &candidate }];
        reports::write(path, &squall_report::comparison_html(&comparison, runs))?;
    }
    if let Some(path) = &args.markdown {
        reports::write(path, &squall_report::comparison_markdown(&comparison))?;
    }
    comparison.warnings.iter().for_each(|warning| output::warning(warning));
    output.data(&comparison.text(), &comparison.rows);
    output::notice(&format!("{}.", comparison.conclusion()));
    Ok(if comparison.regressions() == 0 { Exit::Success } else { Exit::Violated })
}
