//! `squall find`: the value of one parameter at which the service breaks.

use std::time::Duration;

use squall_core::exit::Exit;
use squall_core::result::Verdict;
use squall_core::scenario::{Override, Scenario};
use squall_core::search::{Boundary, Finder, Required, Search, Shape, Trial, Vary};
use squall_core::units::Percent;
use squall_core::words::{count, printable};

use crate::failure::{CommandResult, Failure};
use crate::load::Loaded;
use crate::output::Output;
use crate::search::{Lab, Reports, SearchFlags, Stop, Subject};

pub(crate) const AFTER_HELP: &str = "\
Example:
  squall find checkout.chaos.yaml --vary slow.delay=10ms..5s --require 300ms

Exit codes:
  0 searched   3 none of the range holds, --require not met, or a failure outlived its fault
  4 inconclusive   others as for `run`";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The parameter and its range, as in slow.delay=10ms..5s or load.rate=100..5000
    #[arg(long, value_name = "FAULT.PARAM=GENTLE..HARSH")]
    pub(crate) vary: Vary,
    /// How close the two sides of the boundary must come
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = precision)]
    pub(crate) precision: Percent,
    /// Exit with 3 if the service breaks at this value or sooner
    #[arg(long, value_name = "VALUE")]
    pub(crate) require: Option<String>,
    #[command(flatten)]
    pub(crate) search: SearchFlags,
}

pub(super) fn precision(text: &str) -> Result<Percent, String> {
    match text.parse::<Percent>().map_err(|invalid| invalid.to_string())? {
        Percent(..0.1) => Err("it is below 0.1%, and no measurement is that steady".to_owned()),
        precision => Ok(precision),
    }
}

impl Args {
    fn is_on_the_load(&self, subject: &Subject) -> bool {
        self.varied_fault(subject).is_none()
    }

    /// A name may hold dots, so the longest that fits is meant.
    fn varied_fault<'a>(&self, subject: &'a Subject) -> Option<&'a str> {
        let names = subject.document.items("faults").iter().filter_map(|fault| fault.get_str("name"));
        let fits =
            |name: &&str| self.vary.parameter.strip_prefix(*name).is_some_and(|rest| rest.starts_with('.'));
        names.filter(fits).max_by_key(|name| name.len())
    }

    fn at(&self, value: f64, subject: &Subject, shows_warnings: bool) -> CommandResult<Loaded> {
        let own = Override {
            path: self.vary.parameter.clone(),
            value: self.vary.scale.write(value),
            flag: "--vary",
        };
        let document = subject.with(self.search.overrides.iter().chain([&own]))?;
        let mut loaded = subject.read(document, &self.search, shows_warnings)?;
        // A rate that is too high fails before the fault too, and that is the very thing sought.
        loaded.scenario.tolerates_unhealthy_baseline = self.is_on_the_load(subject);
        Ok(loaded)
    }
}

pub(crate) async fn execute(args: &Args, output: Output) -> CommandResult {
    Reports::remove_stale(&args.search, "find");
    let vary = &args.vary;
    let subject = Subject::open(&args.search.file)?;
    let required = args.require.as_deref().map(|text| vary.value(text)).transpose();
    let required = required.map_err(|why| Failure::refused(format!("--require: {why}")))?;
    let gentlest = args.at(vary.range.gentle, &subject, true)?;
    for value in required.into_iter().chain([vary.range.harsh]) {
        args.at(value, &subject, false)?;
    }
    let reports = Reports::prepare(&args.search, "find")?;

    let mut lab = Lab::open(&gentlest, &args.search).await?;
    let mut finder = Finder::new(vary.range, args.precision.0 / 100.0, required);
    let stop = search(args, &subject, &mut finder, &mut lab).await.err();
    let (stop_exit, stopped) = stop.as_ref().map(Stop::announce).unzip();
    let trials = std::mem::take(&mut lab.trials);
    let exit = lab.close(stopped.as_deref()).await.max(stop_exit.unwrap_or(Exit::Success));

    let outlived = trials.last().filter(|_| matches!(stop, Some(Stop::Outlived(_))));
    // It may have shown only in the next trial's baseline.
    if let Some(trial) = outlived.filter(|trial| trial.verdict == Verdict::Held) {
        finder.note(trial.amount, Verdict::Violated);
    }
    let boundary = finder.boundary();
    let write = |value| vary.scale.write(value);
    let result = Search {
        name: gentlest.scenario.experiment.name.clone(),
        parameter: vary.parameter.clone(),
        holds_at: boundary.holds_at.map(write),
        breaks_at: boundary.breaks_at.map(write),
        shape: boundary.shape,
        summary: summary(&boundary, &trials, vary),
        notes: notes(&boundary, &trials, vary, stopped.as_deref()),
        required: required
            .zip(boundary.required)
            .map(|(value, verdict)| Required { value: write(value), verdict }),
        outlived: outlived.and_then(|trial| trial.value.clone()),
        stopped,
        trials,
    };
    let gate = result
        .required
        .iter()
        .map(|required| format!("required {}: {}", required.value, required.verdict.name()));
    let lines: Vec<String> = result
        .notes
        .iter()
        .cloned()
        .chain(gate)
        .chain([result.summary.clone()])
        .map(|line| printable(&line))
        .collect();
    let delivered = reports.deliver(&result, &squall_report::search_html(&result), &lines.join("\n"), output);
    delivered.map_err(|failure| Failure { exit: failure.exit.max(exit), ..failure })?;
    Ok(exit.max(match boundary.required {
        Some(Verdict::Violated) => Exit::Violated,
        _ if boundary.shape == Shape::NoneHolds => Exit::Violated,
        Some(Verdict::Inconclusive) => Exit::Inconclusive,
        None if boundary.shape == Shape::Inconclusive => Exit::Inconclusive,
        _ => Exit::Success,
    }))
}

async fn search(args: &Args, subject: &Subject, finder: &mut Finder, lab: &mut Lab) -> Result<(), Stop> {
    let range = args.vary.range;
    let varied = args.varied_fault(subject);
    while let Some(ask) = finder.next() {
        let value = args.vary.scale.write(ask.what);
        let loaded = args.at(ask.what, subject, false)?;
        let has_tried = |end| lab.trials.iter().any(|trial| trial.amount == end);
        if !ask.is_confirmation
            && [range.gentle, range.harsh].into_iter().all(has_tried)
            && varied.is_some_and(|name| is_bypassed(name, &loaded.scenario, &lab.trials))
        {
            break;
        }
        let (trial, goes_on) = lab.run(loaded, varied).await?;
        (trial.value, trial.amount, trial.confirmation) =
            (Some(value.clone()), ask.what, ask.is_confirmation);
        finder.note(ask.what, trial.verdict);
        lab.tell(&format!("{}={value}", args.vary.parameter), finder.remaining(), Duration::MAX);
        goes_on?;
    }
    Ok(())
}

/// A proxy's fault that touched nothing at either end of the range will touch nothing in between.
fn is_bypassed(name: &str, scenario: &Scenario, trials: &[Trial]) -> bool {
    let mut faults = scenario.outline.faults.iter().zip(&scenario.experiment.faults);
    faults.any(|(outline, each)| outline.name == name && each.fault.declaration().proxy.is_some())
        && !trials.iter().flat_map(|trial| &trial.landed).any(|landed| landed == name)
}

fn summary(boundary: &Boundary, trials: &[Trial], vary: &Vary) -> String {
    let write = |value| vary.scale.write(value);
    let cause = trials
        .iter()
        .filter(|trial| Some(trial.amount) == boundary.breaks_at)
        .find_map(|trial| trial.cause.as_deref());
    let holds = boundary.holds_at.map(|value| format!("holds at {}", write(value)));
    let breaks =
        boundary.breaks_at.map(|value| format!("breaks at {}: {}", write(value), cause.unwrap_or_default()));
    let sides = holds.into_iter().chain(breaks).collect::<Vec<_>>().join(", ");
    let range = format!("{}..{}", write(vary.range.gentle), write(vary.range.harsh));
    match (boundary.shape, boundary.holds_again_at) {
        (_, Some(again)) => format!("not monotonic: {sides}, yet holds at {}", write(again)),
        (Shape::AllHolds, _) => format!("the whole range holds: {range}"),
        (Shape::NoneHolds, _) => format!("none of the range holds: {sides}"),
        (Shape::Inconclusive, _) if sides.is_empty() => {
            format!("inconclusive: no trial in {range} gave a verdict")
        }
        (Shape::Inconclusive, _) => format!("inconclusive: {sides}, and the other side is not known"),
        _ => sides,
    }
}

fn notes(boundary: &Boundary, trials: &[Trial], vary: &Vary, stopped: Option<&str>) -> Vec<String> {
    let unsteady =
        boundary.unsteady.iter().map(|value| format!("{} both held and broke", vary.scale.write(*value)));
    let restarts = trials.iter().filter(|trial| trial.needed_restart).count() as u64;
    let restarted = (restarts > 0)
        .then(|| format!("the services had to be restarted after {}", count(restarts, "trial")));
    let mut notes: Vec<String> = unsteady.chain(restarted).collect();
    if let Some(unsure) = trials.iter().rfind(|trial| trial.verdict == Verdict::Inconclusive) {
        notes.push(format!(
            "{} was inconclusive: {}",
            unsure.value.as_deref().unwrap_or_default(),
            unsure.reason
        ));
    }
    if boundary.breaks_at == Some(vary.range.gentle) && boundary.holds_again_at.is_some() {
        notes.push("the first end broke: if it is the harsh one, swap the ends of --vary".to_owned());
    }
    if boundary.shape == Shape::Boundary && !boundary.is_precise {
        notes.push("the two sides are further apart than --precision".to_owned());
    }
    let last = trials.last().and_then(|trial| trial.value.as_ref()).map(|value| format!(" after {value}"));
    notes.extend(
        stopped.map(|why| format!("stopped{}, so this may be unconfirmed: {why}", last.unwrap_or_default())),
    );
    notes
}
