//! `squall find`: the value of one parameter at which the service breaks.

use squall_core::Error;
use squall_core::search::Vary;
use squall_core::units::Percent;
use squall_core::words::printable;
use squall_runner::Invocation;
use squall_runner::search::{Find, FindOptions};

use crate::flags::SearchFlags;
use crate::output::{CommandResult, Output};
use crate::reports::{Renderings, SearchReports, reproduction};
use crate::subject::Start;

pub(crate) const AFTER_HELP: &str = "\
Example:
  squall find checkout.chaos.yaml --vary slow.delay=10ms..5s --require 300ms
  squall find --vary postgres.delay=10ms..5s -- pytest

Exit codes:
  0 searched   3 none of the range holds, --require not met, or a failure outlived its fault
  4 inconclusive   others as for `run`";

/// The default of `--precision`.
pub(crate) const USUAL_PRECISION: Percent = Percent(10.0);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The parameter and its range, as in slow.delay=10ms..5s or load.rate=100..5000
    #[arg(long, value_name = "FAULT.PARAM=GENTLE..HARSH")]
    pub(crate) vary: Vary,
    /// How close the two sides of the boundary must come
    #[arg(long, value_name = "PERCENT", default_value_t = USUAL_PRECISION, value_parser = precision)]
    pub(crate) precision: Percent,
    /// Exit with 3 if the service breaks at this value or sooner
    #[arg(long, value_name = "VALUE")]
    pub(crate) require: Option<String>,
    #[command(flatten)]
    pub(crate) search: SearchFlags,
}

pub(super) fn precision(text: &str) -> Result<Percent, Error> {
    match text.parse::<Percent>().map_err(Error::failed)? {
        Percent(..0.1) => Err(Error::failed("it is below 0.1%, and no measurement is that steady")),
        precision => Ok(precision),
    }
}

pub(crate) async fn execute(args: &Args, invocation: &Invocation, output: Output) -> CommandResult {
    let invocation = &args.search.command.apply(invocation, None);
    let reports = SearchReports::replace_earlier(&args.search, "find", invocation.trust);
    let options = FindOptions {
        search: args.search.options(),
        vary: args.vary.clone(),
        precision: args.precision,
        require: args.require.clone(),
    };
    let search = async {
        let find =
            Find::prepare(Start::from(&args.search, invocation).await?.into_subject(&args.search)?, options)?;
        reports.check()?;
        let withheld = find.withheld();
        find.run().await.map(|(result, exit)| (result, exit, withheld))
    };
    let (result, exit, withheld) = search.await.inspect_err(|failure| reports.tell_of(failure))?;
    let timeout = result.client_timeout.iter().map(|timeout| format!("the caller gives up after {timeout}"));
    let gate = result
        .required
        .iter()
        .map(|required| format!("required {}: {}", required.value, required.verdict.name()));
    let lines = timeout.chain(result.notes.iter().cloned()).chain(gate).chain([result.summary.clone()]);
    let excerpts = squall_report::output_text(&result.output);
    let text = excerpts + &lines.map(|line| printable(&line)).collect::<Vec<_>>().join("\n");
    let renderings = Renderings {
        text,
        html: squall_report::search_html(&result, &reproduction::of(args, &result, withheld)),
        svg: None,
        junit: squall_report::search_junit(&result, reports.elapsed()),
        markdown: squall_report::search_markdown(&result),
        logs: &result.logs,
    };
    let delivered = reports.deliver(&result, &renderings, output);
    delivered.map(|()| exit).map_err(|failure| failure.at_least(exit))
}
