//! `squall explore`: the smallest sets of faults that harm the service.

use serde_json::json;
use squall_core::document::Node;
use squall_core::exit::Exit;
use squall_core::search::Exploration;
use squall_core::units::Dur;
use squall_runner::Invocation;
use squall_runner::search::{Budget, Explore, ExploreOptions};

use crate::flags::SearchFlags;
use crate::output::{CommandResult, Output};
use crate::reports::findings::Findings;
use crate::reports::{Renderings, SearchReports};
use crate::subject::Start;

pub(crate) const AFTER_HELP: &str = "\
Example:
  squall explore --url http://127.0.0.1:8080/checkout -- ./shop
  squall explore -- pytest
  squall explore --compose --url http://127.0.0.1:8080/checkout --allow-container 'shop*'
  squall explore shop.chaos.yaml --budget 10m --junit explore.xml
  squall explore shop.chaos.yaml --accept

Exit codes:
  0 nothing found, or all of it accepted   3 a failure was found   4 inconclusive, or the budget ended first
  others as for `run`";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The most faults in one trial [default: no limit, and 2 for faults outside proxies]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    pub(crate) depth: Option<u8>,
    /// Start no trial after this long, or after this many trials
    #[arg(long, value_name = "DURATION|N", default_value = "30m")]
    pub(crate) budget: Budget,
    /// Make faults for the calls through each proxy, in place of the file's own [default: only if it has none]
    #[arg(long)]
    pub(crate) auto: bool,
    /// How long each of the faults that it makes itself lasts
    #[arg(long, value_name = "DURATION", default_value = "3s")]
    pub(crate) duration: Dur,
    /// Print the `accepted` list for all that is found, and let none of it fail the search
    #[arg(long)]
    pub(crate) accept: bool,
    #[command(flatten)]
    pub(crate) search: SearchFlags,
}

pub(crate) async fn execute(args: &Args, invocation: &Invocation, output: Output) -> CommandResult {
    let invocation = &args.search.command.apply(invocation, None);
    let reports = SearchReports::replace_earlier(&args.search, "explore", invocation.trust).with_picture();
    let (result, exit) =
        search(args, invocation, &reports).await.inspect_err(|failure| reports.tell_of(failure))?;
    let renderings = Renderings {
        text: squall_report::exploration_text(&result),
        html: squall_report::exploration_html(&result),
        svg: Some(squall_report::exploration_svg(&result)),
        junit: squall_report::exploration_junit(&result, reports.elapsed()),
        markdown: squall_report::exploration_markdown(&result),
        logs: &result.logs,
    };
    let delivered = reports.deliver(&result, &renderings, if args.accept { output.aside() } else { output });
    if args.accept {
        let ids: Vec<_> = result.findings.iter().map(|finding| &finding.id).collect();
        output.text(&Node::from_json(&json!({ "accepted": ids })).to_yaml());
    }
    delivered.map(|()| exit).map_err(|failure| failure.at_least(exit))
}

async fn search(
    args: &Args,
    invocation: &Invocation,
    reports: &SearchReports<'_>,
) -> CommandResult<(Exploration, Exit)> {
    // A scenario cannot hold grants, and one that extends a file does not hold `--decrypt` either.
    let decrypt = if args.search.file.is_some() && invocation.typed.decrypts { " --decrypt" } else { "" };
    let options = ExploreOptions {
        search: args.search.options(),
        depth: args.depth.map(usize::from),
        budget: args.budget,
        makes_own_faults: args.auto,
        duration: args.duration,
        accepts_all: args.accept,
        run_flags: args.search.grants.for_shell() + decrypt,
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
    if let Some(result) = ready_made {
        return Ok(result);
    }
    let explore = Explore::prepare(start.into_subject(&args.search)?, options)?;
    reports.check()?;
    let mut findings = Findings {
        flags: &args.search,
        invocation,
        unset_secrets,
        withheld: explore.withheld(),
        saved: Vec::new(),
    };
    explore.run(|document, faults, name| findings.save(document, faults, name)).await
}
