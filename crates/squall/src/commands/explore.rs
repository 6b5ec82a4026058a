//! `squall explore`: the smallest sets of faults that take the service down.

use squall_core::units::Dur;
use squall_runner::Invocation;
use squall_runner::search::{Budget, Explore, ExploreOptions};

use crate::flags::SearchFlags;
use crate::output::{CommandResult, Output};
use crate::reports::SearchReports;
use crate::reports::findings::Findings;
use crate::subject::Start;

pub(crate) const AFTER_HELP: &str = "\
Example:
  squall explore --url http://127.0.0.1:8080/checkout -- ./shop
  squall explore -- pytest
  squall explore shop.chaos.yaml --depth 2 --budget 10m

Exit codes:
  0 nothing found   3 a failure was found   4 inconclusive, or the budget ended first
  others as for `run`";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The most faults to combine
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    pub(crate) depth: u8,
    /// Start no trial after this long, or after this many trials
    #[arg(long, value_name = "DURATION|N", default_value = "30m")]
    pub(crate) budget: Budget,
    /// Make four faults for each proxy, in place of the file's own [default: only if it has none]
    #[arg(long)]
    pub(crate) auto: bool,
    /// How long each of the faults that it makes itself lasts
    #[arg(long, value_name = "DURATION", default_value = "3s")]
    pub(crate) duration: Dur,
    #[command(flatten)]
    pub(crate) search: SearchFlags,
}

pub(crate) async fn execute(args: &Args, invocation: &Invocation, output: Output) -> CommandResult {
    let invocation = &args.search.command.apply(invocation, None);
    let reports = SearchReports::replace_earlier(&args.search, "explore", invocation.trust);
    let options = ExploreOptions {
        search: args.search.options(),
        depth: args.depth.into(),
        budget: args.budget,
        makes_own_faults: args.auto,
        duration: args.duration,
    };
    // Mapping may take as long as a test suite does, so the reports' place is checked before it.
    if args.search.file.is_none() {
        reports.check()?;
    }
    let start = Start::from(&args.search, invocation).await?;
    let (ready_made, unset_secrets) = match &start {
        Start::File(_) => (None, Vec::new()),
        Start::Mapped(survey) => (Explore::without_trials(survey), survey.unset_secrets.clone()),
    };
    let (result, exit) = match ready_made {
        Some(result) => result,
        None => {
            let explore = Explore::prepare(start.into_subject(&args.search)?, options)?;
            reports.check()?;
            let mut findings = Findings { flags: &args.search, invocation, unset_secrets, saved: Vec::new() };
            explore.run(|document, faults| findings.save(document, faults)).await?
        }
    };
    let html = squall_report::exploration_html(&result);
    let text = squall_report::exploration_text(&result);
    reports
        .deliver(&result, &html, &text, &result.logs, output)
        .map(|()| exit)
        .map_err(|failure| failure.at_least(exit))
}
