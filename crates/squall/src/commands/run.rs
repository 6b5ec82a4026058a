//! `squall run`: checks every scenario, runs them one after another, and writes their reports.

use std::path::{Path, PathBuf};

use squall_core::event::{RunEnd, Sink};
use squall_core::exit::Exit;
use squall_core::fault::Reversal;
use squall_core::result::RunResult;
use squall_core::words::printable;
use squall_report::Progress;
use squall_runner::files::{Loaded, announce_commands};
use squall_runner::{Admission, Admitted, Both, Failure, Invocation, Notice, Runner};

use super::dry_run;
use crate::flags::{CommandFlags, GrantFlags, ScenarioFlags};
use crate::output::{self, CommandResult, Output};
use crate::reports::{Destination, Logs, Ran, ReportFlags, Summary};
use crate::streaming::{self, LiveFlags, Plan, StreamFlags};

pub(crate) const AFTER_HELP: &str = "\
Example:
  squall run checkout.chaos.yaml --set slow.delay=300ms --junit junit.xml
  squall run slow-db.chaos.yaml -- pytest

Exit codes:
  0 held   3 violated   4 inconclusive   1 error   2 refused   5 left behind   130 interrupted";

#[derive(Default, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    pub(crate) scenarios: ScenarioFlags,
    /// Resolve the targets and print the plan, but change nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Repeat the random draws of an earlier run
    #[arg(long, value_name = "N")]
    pub(crate) seed: Option<u64>,
    /// Run each scenario N times, each with its own seed, and flag a verdict that changes
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub(crate) repeat: Option<u16>,
    #[command(flatten)]
    pub(crate) command: CommandFlags,
    #[command(flatten)]
    pub(crate) reports: ReportFlags,
    #[command(flatten)]
    pub(crate) grants: GrantFlags,
    #[command(flatten)]
    pub(crate) stream: StreamFlags,
    #[command(flatten)]
    pub(crate) live: LiveFlags,
}

impl Args {
    fn times(&self) -> usize {
        self.repeat.map_or(1, usize::from)
    }
}

pub(crate) async fn execute(args: &Args, invocation: &Invocation, output: Output) -> CommandResult {
    let invocation = &args.command.apply(invocation, Some(output));
    let loaded = load_in_place_of_earlier(args, invocation)?;
    let mut streams = Plan::new(&args.stream, &args.grants.grants())?;
    for each in loaded.iter().filter(|each| each.scenario.dry_run) {
        output::notice(&format!(
            "{}: {}",
            printable(&each.scenario.experiment.name),
            squall_runner::ONLY_PLANNED
        ));
    }
    if args.dry_run || loaded.iter().all(|each| each.scenario.dry_run) {
        return dry_run::execute(&loaded, &args.grants.grants(), output).await;
    }
    streams.start_live_view(&args.live, &args.grants.grants()).await?;
    let (ran, planned) = run_loaded(&loaded, args, &mut streams, invocation, output).await?;
    let summary = Summary::new(&ran, args.times());
    let exit = ran.iter().map(Ran::exit).fold(summary.write(&args.reports), Exit::max);
    match ran.as_slice() {
        [Ran { result: Ok(result), .. }] if planned == 1 => output.json(result),
        [only] if planned == 1 => output.json(&only.to_json()),
        _ => summary.print(output),
    }
    streams.close(exit >= Exit::Interrupted).await;
    Ok(exit)
}

/// Runs the scenarios, and returns the runs that were tried with the number that were planned. Each verdict is printed
/// as text when it comes.
pub(crate) async fn run_all(
    args: &Args,
    invocation: &Invocation,
    output: Output,
) -> CommandResult<(Vec<Ran>, usize)> {
    run_loaded(&load_in_place_of_earlier(args, invocation)?, args, &mut Plan::default(), invocation, output)
        .await
}

/// Reads the scenarios, and removes the earlier reports that this call would replace, even if a scenario is invalid.
fn load_in_place_of_earlier(args: &Args, invocation: &Invocation) -> CommandResult<Vec<Loaded>> {
    let loaded = args.scenarios.load(invocation).map(|(loaded, _)| loaded);
    let names = match &loaded {
        Ok(all) => {
            let to_run = all.iter().filter(|each| !each.scenario.dry_run);
            to_run.map(|each| each.scenario.experiment.name.clone()).collect()
        }
        Err(_) => crate::reports::stale::guess_names(&args.scenarios.paths),
    };
    let only_plans = args.dry_run || (loaded.is_ok() && names.is_empty());
    if !only_plans {
        args.reports.remove_stale(&names, args.times(), &args.scenarios.paths, invocation.trust);
    }
    loaded
        .and_then(|loaded| squall_runner::check_unused_flags(&loaded, &args.grants.grants()).map(|()| loaded))
}

async fn run_loaded(
    all: &[Loaded],
    args: &Args,
    streams: &mut Plan,
    invocation: &Invocation,
    output: Output,
) -> CommandResult<(Vec<Ran>, usize)> {
    let grants = args.grants.grants();
    squall_runner::files::check_policy(invocation, all, &grants)?;
    let (only_planned, loaded): (Vec<_>, Vec<_>) = all.iter().partition(|each| each.scenario.dry_run);
    for each in only_planned {
        for target in squall_runner::rehearse(each, &grants).await? {
            output::notice(&printable(&format!("{} would act on {target}", each.scenario.experiment.name)));
        }
    }
    let admission = Admission::open(invocation, grants, all).await?;
    let mut admitted = Vec::new();
    for each in &loaded {
        admitted.push(admission.admit(each).await?);
    }
    let names: Vec<&str> = loaded.iter().map(|each| each.scenario.experiment.name.as_str()).collect();
    let bases = all.iter().flat_map(|each| &each.bases).map(PathBuf::as_path);
    let inputs: Vec<&Path> = all.iter().map(|each| Path::new(&each.source.name)).chain(bases).collect();
    let destinations = args.reports.destinations(&names, args.times(), &inputs, invocation.trust)?;
    let reports = destinations.iter().flat_map(|each| [each.json.as_path(), each.html.as_path()]);
    let others: Vec<&Path> = inputs.iter().copied().chain(reports).chain(args.reports.summaries()).collect();
    let mut slots = streams.slots(destinations.len(), &others, invocation.trust)?;
    let ids = slots.iter().map(|_| squall_runner::new_id()).collect::<CommandResult<Vec<_>>>()?;
    squall_stream::Slot::link(&mut slots, &ids);

    let runner = Runner::new(admission)?.streaming_to(streams.describe());
    let mut ran = Vec::new();
    let runs =
        admitted.into_iter().flat_map(|each| (0..args.times() as u64).map(move |earlier| (each, earlier)));
    for (((admitted, earlier), destination), (slot, id)) in
        runs.zip(&destinations).zip(slots.into_iter().zip(ids))
    {
        let each = admitted.loaded();
        let name = &each.scenario.experiment.name;
        if args.times() > 1 {
            output::notice(&format!("\n{}: run {} of {}", printable(name), earlier + 1, args.times()));
        }
        let mut stream = streams.open(slot, &each.source.text, &id);
        let mut logs = Logs::default();
        let seed = args.seed.map(|seed| seed.wrapping_add(earlier));
        let result = run_one(&runner, id, admitted, seed, &mut Both(&mut stream, &mut logs))
            .await
            .and_then(|result| conclude(result, &logs, each, destination, invocation, output));
        let result = result.map_err(|failure| failure.with("name", name));
        if let Err(failure) = &result {
            output::error(&failure.to_string());
        }
        streaming::finish(stream).await;
        // With a fault still in place, the next verdict would mean nothing.
        if ran.push_mut(Ran { name: name.clone(), result }).exit() >= Exit::Interrupted {
            break;
        }
    }
    Ok((ran, destinations.len()))
}

async fn run_one(
    runner: &Runner,
    id: String,
    admitted: Admitted<'_>,
    seed: Option<u64>,
    follower: &mut dyn Sink,
) -> CommandResult<RunResult> {
    announce_commands(runner.invocation(), &admitted.loaded().scenario);
    let mut progress = Progress::start(admitted.loaded().scenario.experiment.command.is_some());
    let result = runner.run(id, admitted, seed, &mut Both(&mut progress, follower)).await;
    progress.finish();
    result
}

/// Writes and prints the reports of a run that came to a verdict.
fn conclude(
    result: RunResult,
    logs: &Logs,
    loaded: &Loaded,
    destination: &Destination,
    invocation: &Invocation,
    output: Output,
) -> CommandResult<RunResult> {
    let written = (result.outcome == RunEnd::Completed).then(|| destination.write(&result));
    // A run that failed has no report, but its logs may be all that says why.
    let is_interrupted = matches!(result.outcome, RunEnd::Interrupted { .. });
    let logs = if is_interrupted { None } else { destination.write_logs(logs) };
    // The warnings from reading the file were shown before the run.
    result
        .warnings
        .iter()
        .skip(loaded.scenario.experiment.warnings.len())
        .for_each(|warning| output::warning(warning));
    result
        .left_behind
        .iter()
        .for_each(|leftover| invocation.notify(Notice::LeftBehind { run: &result.run_id, leftover }));
    let failure = match &result.outcome {
        RunEnd::Completed => {
            output.text(&format!("\n{}", squall_report::summary(&result)));
            logs.filter(|_| !result.passed).inspect(|line| output.text(&format!("  {line}")));
            if let Some(Err(failure)) = written {
                return Err(failure.at_least(result.exit()));
            }
            let name = printable(&result.name);
            let json = destination.json.display();
            let html = destination.html.display();
            output.text(&format!(
                "\n{name} passed={} hypotheses={} report={json} html={html}",
                result.passed,
                result.hypotheses.len()
            ));
            return Ok(result);
        }
        RunEnd::Interrupted { reason } if result.left_behind.is_empty() => {
            let help = format!("`squall report {}` draws what was recorded", result.run_id);
            let may_last =
                loaded.scenario.experiment.faults.iter().any(|fault| fault.fault.declaration().uses_cluster)
                    || result.fault_log.iter().any(|fault| {
                        fault.reversal == Reversal::Irreversible || !fault.effect.lasting.is_empty()
                    });
            let what = if may_last { "what can be undone" } else { "everything" };
            Failure::new(
                result.exit(),
                format!("interrupted ({reason}); {what} was rolled back, and no report was written"),
            )
            .help(help)
        }
        RunEnd::Interrupted { reason } => Failure::new(result.exit(), format!("interrupted ({reason})")),
        RunEnd::Failed { reason, .. } | RunEnd::Refused { reason } => {
            logs.inspect(|line| output::notice(line));
            Failure::new(result.exit(), reason)
        }
    };
    Err(failure.with("runId", &result.run_id))
}
