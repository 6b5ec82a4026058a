//! Writes debug logs to stderr, if `SQUALL_LOG` asks for them.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{FilterExt, Targets};
use tracing_subscriber::prelude::*;

use crate::output;

const VARIABLE: &str = "SQUALL_LOG";

pub(crate) fn start() {
    let Some(wanted) = std::env::var_os(VARIABLE).filter(|wanted| !wanted.is_empty()) else { return };
    let Some(wanted) = parse(&wanted.to_string_lossy()) else {
        return output::warning(&format!(
            "{VARIABLE} is ignored: write a level such as `debug`, or a list such as `squall_runner=debug`"
        ));
    };
    // Libraries log URLs and headers, which may hold secrets, so only Squall's own crates are logged.
    let ours = Targets::new().with_target("squall", LevelFilter::TRACE);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    tracing_subscriber::registry().with(lines.with_filter(wanted.and(ours))).init();
}

/// Parses the log filter. A word that is neither a level nor one of Squall's crates is rejected, since it would
/// silently log nothing.
fn parse(text: &str) -> Option<Targets> {
    let targets: Targets = text.replace(' ', "").replace('-', "_").parse().ok()?;
    targets.iter().all(|(target, _)| target.starts_with("squall")).then_some(targets)
}
