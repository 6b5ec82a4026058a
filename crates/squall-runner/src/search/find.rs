//! Finds the value of one parameter at which the service breaks.

use std::time::Duration;

use squall_core::document::{Node, Value};
use squall_core::event::Symptom;
use squall_core::exit::Exit;
use squall_core::result::Verdict;
use squall_core::scenario::{Override, Scenario};
use squall_core::search::{Boundary, Finder, Required, Search, Shape, Trial, Vary};
use squall_core::units::{Dur, Percent};
use squall_core::words::{count, quote, suggest};

use super::subject::Subject;
use super::trial_runner::{Finished, Stop, TrialRunner};
use super::{SearchOptions, candidates, trial};
use crate::failure::{Failure, Result};
use crate::files::Loaded;

pub struct FindOptions {
    pub search: SearchOptions,
    pub vary: Vary,
    /// How close the two sides of the boundary must come.
    pub precision: Percent,
    /// A value, as it was typed, at which the service must hold.
    pub require: Option<String>,
}

/// A search whose file and range have been checked.
pub struct Find {
    options: FindOptions,
    subject: Subject,
    required: Option<f64>,
    /// The scenario at the gentle end of the range.
    gentlest: Loaded,
}

impl FindOptions {
    /// The scenario with the varied parameter at `value`.
    fn at(&self, value: f64, subject: &Subject, shows_warnings: bool) -> Result<Loaded> {
        let varied = Override {
            path: self.vary.parameter.clone(),
            value: self.vary.scale.write(value),
            flag: "--vary",
        };
        let document = subject.with(self.search.overrides.iter().chain([&varied]))?;
        subject.read(document, &self.search, shows_warnings)
    }
}

impl Find {
    /// Reads the scenario at both ends of the range and at the required value. Starts nothing.
    pub fn prepare(mut subject: Subject, options: FindOptions) -> Result<Self> {
        let vary = &options.vary;
        subject.limits_silence = subject.timeout.is_some();
        if subject.survey.is_some() {
            add_varied_fault(&mut subject, vary)?;
        }
        let required = options.require.as_deref().map(|text| vary.value(text)).transpose();
        let required = required.map_err(|error| Failure::refused(error).context("--require"))?;
        let gentlest = options.at(vary.range.gentle, &subject, true)?;
        for value in required.into_iter().chain([vary.range.harsh]) {
            options.at(value, &subject, false)?;
        }
        Ok(Self { options, subject, required, gentlest })
    }

    /// The fault whose parameter is varied, or `None` if that is the load's. Names may hold dots, so the longest wins.
    fn varied_fault(&self) -> Option<&str> {
        let names = self.subject.document.items("faults").iter().filter_map(|fault| fault.get_str("name"));
        let parameter = &self.options.vary.parameter;
        let fits = |name: &&str| parameter.strip_prefix(*name).is_some_and(|rest| rest.starts_with('.'));
        names.filter(fits).max_by_key(|name| name.len())
    }

    /// Runs the trials, and returns the result with the exit code for it.
    pub async fn run(mut self) -> Result<(Search, Exit)> {
        let FindOptions { search, vary, precision, .. } = &self.options;
        // A rate that is too high fails in the baseline too, and that is what such a search looks for.
        let is_on_the_load = self.varied_fault().is_none();
        let mut runner = TrialRunner::open(&mut self.subject, &self.gentlest, search, is_on_the_load).await?;
        let mut finder = Finder::new(vary.range, precision.0 / 100.0, self.required);
        let stop = self.run_trials(&mut finder, &mut runner).await.err();
        let Finished { trials, outlived, stopped, exit, logs } = runner.finish(stop).await;

        // The failure may have shown only in the next trial's baseline.
        if let Some(trial) = outlived.as_ref().filter(|trial| trial.verdict == Verdict::Held) {
            finder.note(trial.amount, Verdict::Violated);
        }
        let boundary = finder.boundary();
        let write = |value| vary.scale.write(value);
        let hangs =
            |trial: &Trial| Some(trial.amount) == boundary.breaks_at && trial.symptom == Some(Symptom::Hangs);
        let own_limit = (self.subject.survey.is_some() && trials.iter().any(hangs)).then(|| {
            "what broke is Squall's own patience, and no limit of the program's; `--timeout` raises it"
                .to_owned()
        });
        let result = Search {
            name: self.gentlest.scenario.experiment.name.clone(),
            parameter: vary.parameter.clone(),
            holds_at: boundary.holds_at.map(write),
            breaks_at: boundary.breaks_at.map(write),
            shape: boundary.shape,
            summary: summary(&boundary, &trials, vary),
            notes: notes(&boundary, &trials, vary, stopped.as_deref()).into_iter().chain(own_limit).collect(),
            required: self
                .required
                .zip(boundary.required)
                .map(|(value, verdict)| Required { value: write(value), verdict }),
            outlived: outlived.and_then(|trial| trial.value),
            stopped,
            output: trial::output_of(trials.iter().filter(|trial| Some(trial.amount) == boundary.breaks_at)),
            trials,
            logs,
        };
        let verdict = match boundary.required {
            Some(Verdict::Violated) => Exit::Violated,
            _ if boundary.shape == Shape::NoneHolds => Exit::Violated,
            Some(Verdict::Inconclusive) => Exit::Inconclusive,
            None if boundary.shape == Shape::Inconclusive => Exit::Inconclusive,
            _ => Exit::Success,
        };
        Ok((result, exit.max(verdict)))
    }

    async fn run_trials(&self, finder: &mut Finder, runner: &mut TrialRunner) -> Result<(), Stop> {
        let vary = &self.options.vary;
        let varied = self.varied_fault();
        while let Some(ask) = finder.next() {
            let value = vary.scale.write(ask.what);
            let loaded = self.options.at(ask.what, &self.subject, false)?;
            let has_tried = |end| runner.trials.iter().any(|trial| trial.amount == end);
            if !ask.is_confirmation
                && [vary.range.gentle, vary.range.harsh].into_iter().all(has_tried)
                && varied.is_some_and(|name| is_bypassed(name, &loaded.scenario, &runner.trials))
            {
                break;
            }
            let (trial, goes_on) = runner.run(&loaded, varied).await?;
            trial.value = Some(value.clone());
            trial.amount = ask.what;
            trial.confirmation = ask.is_confirmation;
            finder.note(ask.what, trial.verdict);
            runner.tell(&format!("{}={value}", vary.parameter), finder.remaining(), Duration::MAX);
            goes_on?;
        }
        Ok(())
    }
}

/// Gives a mapped command the one fault that is varied. That is any of those that `explore` would make, and the name
/// of a dependency stands for its delay.
fn add_varied_fault(subject: &mut Subject, vary: &Vary) -> Result<()> {
    let document = &mut subject.document;
    if !subject.limits_silence {
        document.remove("commandSilence");
    }
    let duration = Dur(candidates::longest_timeout(document) + Duration::from_secs(1));
    let all = candidates::for_proxies(&subject.invocation, document, duration);
    let wanted = vary.parameter.rsplit_once('.').map_or("", |(fault, _)| fault);
    let is_it = |fault: &&Node| {
        fault.get_str("name").is_some_and(|name| name == wanted || name == format!("{wanted}-slow"))
    };
    let Value::List(faults) = &all.value else { return Ok(()) };
    let Some(mut fault) = faults.iter().find(is_it).cloned() else {
        let names: Vec<&str> =
            document.items("proxies").iter().filter_map(|proxy| proxy.get_str("name")).collect();
        let help = if names.is_empty() {
            "`squall map` shows why there is none".to_owned()
        } else {
            suggest(wanted, names)
        };
        return Err(Failure::error(format!(
            "--vary: there is no dependency {} that may get a fault",
            quote(wanted)
        ))
        .help(help));
    };
    fault.set("name", Node::from_json(&wanted.into()));
    document.set("faults", Node { value: Value::List(vec![fault]), ..all });
    Ok(())
}

/// Whether the fault acts on a proxy and affected no traffic in any trial. If it touched nothing at either end of the
/// range, it will touch nothing in between.
fn is_bypassed(name: &str, scenario: &Scenario, trials: &[Trial]) -> bool {
    let mut faults = scenario.experiment.faults.iter();
    faults.any(|each| each.outline.name == name && each.fault.declaration().proxy.is_some())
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
