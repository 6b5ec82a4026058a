//! `squall report`: judges a recorded run again and draws it, whether or not it finished.

use std::path::{Path, PathBuf};

use squall_core::exit::Exit;
use squall_core::result::RunResult;
use squall_journal::RunType;
use squall_report::JunitRun;
use squall_runner::store::Store;
use squall_runner::{Failure, Invocation};

use crate::output::{self, CommandResult, Output};
use crate::reports::{self, ReportFlags};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A run's id, as `squall status` lists it, or `last` for the newest scenario run
    #[arg(required_unless_present = "file")]
    run: Option<String>,
    /// Print this JSON report instead, and write nothing
    #[arg(long, value_name = "PATH", conflicts_with_all = ["run", "out", "html", "junit", "markdown", "out_dir"])]
    file: Option<PathBuf>,
    #[command(flatten)]
    reports: ReportFlags,
}

pub(crate) async fn execute(args: &Args, invocation: &Invocation, output: Output) -> CommandResult {
    if let Some(path) = &args.file {
        let result = crate::reports::recorded::read(path)?.result;
        output.data(&squall_report::summary(&result), &result);
        return Ok(Exit::Success);
    }
    let id = args.run.as_deref().unwrap_or_default();
    let result = match judge_again(invocation, id) {
        Ok(result) => result,
        Err(failure) if crate::reports::stale::is_report(Path::new(id)) => {
            return Err(failure.help("to print a report that is a file, pass it with --file"));
        }
        Err(failure) => {
            args.reports.remove_stale(&[], 1, &[], invocation.trust);
            return Err(failure);
        }
    };
    let destinations = args.reports.destinations(&[&result.name], 1, &[], invocation.trust)?;
    args.reports.remove_stale(std::slice::from_ref(&result.name), 1, &[], invocation.trust);
    for destination in destinations {
        destination.write(&result)?;
        output::notice(&format!("wrote {} and {}", destination.json.display(), destination.html.display()));
    }
    if let Some(path) = &args.reports.junit {
        reports::write(path, &squall_report::junit(&[JunitRun::Judged(&result)]))?;
    }
    if let Some(path) = &args.reports.markdown {
        reports::write(path, &squall_report::markdown(&[JunitRun::Judged(&result)], &[]))?;
    }
    output.data(&squall_report::summary(&result), &result);
    Ok(Exit::Success)
}

fn judge_again(invocation: &Invocation, id: &str) -> CommandResult<RunResult> {
    let store = Store::open(invocation)?;
    let run = match store.find(id) {
        Err(failure) if id == "last" => store
            .with(|journal| journal.runs())?
            .into_iter()
            .find(|run| run.run_type == RunType::Run)
            .ok_or(failure)?,
        found => found?,
    };
    let result = squall_core::judge::judge(&store.with(|journal| journal.events(run.key))?)
        .map(squall_compat::with_impacts);
    let mut result = result.ok_or_else(|| Failure::error(format!("{} has no events to draw", run.id)))?;
    result.note_stored_verdict(run.verdict).into_iter().for_each(output::warning);
    Ok(result)
}
