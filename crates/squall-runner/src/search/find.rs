//! Finds the value of one parameter at which the service breaks.

use std::time::{Duration, Instant};

use squall_core::document::{Node, Value};
use squall_core::event::Symptom;
use squall_core::exit::Exit;
use squall_core::fault::Impact;
use squall_core::result::Verdict;
use squall_core::scenario::{Override, Scenario};
use squall_core::search::{Boundary, Finder, Required, Search, Shape, Trial, VariedFault, Vary};
use squall_core::secrets::Withheld;
use squall_core::units::format_duration;
use squall_core::units::{Dur, Percent};
use squall_core::words::{count, quote, suggest};
use squall_engine::Extent;
use squall_journal::SearchCommand;

use super::calls::Calls;
use super::candidates::{self, FaultMaker};
use super::laboratory::FEW_CLEAN_ROUNDS;
use super::subject::Subject;
use super::trial_runner::{Finished, Stop, TrialRunner};
use super::{SearchOptions, extent, signs, trial};
use crate::failure::{Failure, Result};
use crate::files::Loaded;
use crate::notice::Notice;
use crate::survey::withheld;

/// How much time the trials take. A search goes on to the next pace when a trial shows that its own is too hasty.
#[derive(Clone, Copy, PartialEq)]
enum Pace {
    /// Quick trials find the boundary, and ordinary ones confirm its two sides.
    Quick,
    /// Every trial is an ordinary run, and the services are watched for a late crash once, at the end.
    Ordinary,
    /// The services are watched after each trial, so that a crash is put down to the right value.
    Watched,
}

/// What a search has learnt so far.
struct Progress {
    finder: Finder,
    pace: Pace,
    client_timeout: Option<Duration>,
    /// The first of the trials that count at this pace.
    first_trial: usize,
}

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

    /// What keeps this search's secrets out of the commands that repeat it.
    pub fn withheld(&self) -> Withheld {
        withheld(&self.subject.invocation).knowing(&self.gentlest.scenario.redactor)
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
        let FindOptions { search, vary, .. } = &self.options;
        let runs_command = self.subject.survey.is_none();
        let [gentle, harsh] = [vary.range.gentle, vary.range.harsh].map(|end| vary.scale.write(end));
        let command = SearchCommand::Find { vary: format!("{}={gentle}..{harsh}", vary.parameter) };
        let mut runner =
            TrialRunner::open(&mut self.subject, &self.gentlest, search, command, runs_command).await?;
        let record = runner.stage.record();
        // A rate that is too high fails in the baseline too, and that is what such a search looks for.
        runner.tolerates_unhealthy_baseline = self.varied_fault().is_none();
        let pace = if self.quick_phase().is_some() { Pace::Quick } else { Pace::Ordinary };
        let mut progress = Progress { finder: self.finder(), pace, client_timeout: None, first_trial: 0 };
        let stop = self.run_at_any_pace(&mut progress, &mut runner).await.err();
        let is_spoilt = matches!(stop, Some(Stop::Spoilt(_)));
        let Progress { mut finder, client_timeout, .. } = progress;
        let seed = runner.seed;
        let Finished { trials, outlived, stopped, exit, logs } = runner.finish(stop).await;

        // The failure may have shown only in the next trial's baseline.
        if let Some(trial) = outlived.as_ref().filter(|trial| trial.verdict == Verdict::Held) {
            finder.note(trial.amount, Verdict::Violated);
        }
        let mut boundary = finder.boundary();
        if is_spoilt {
            boundary.shape = Shape::Inconclusive;
            boundary.required = boundary
                .required
                .map(|verdict| if verdict == Verdict::Held { Verdict::Inconclusive } else { verdict });
        }
        let verdict = match boundary.required {
            _ if outlived.is_some() || boundary.shape == Shape::NoneHolds => Verdict::Violated,
            Some(verdict @ (Verdict::Violated | Verdict::Inconclusive)) => verdict,
            None if boundary.shape == Shape::Inconclusive => Verdict::Inconclusive,
            _ if stopped.is_some() => Verdict::Inconclusive,
            _ => Verdict::Held,
        };
        let write = |value| vary.scale.write(value);
        let hangs =
            |trial: &Trial| Some(trial.amount) == boundary.breaks_at && trial.symptom == Some(Symptom::Hangs);
        let own_limit = (self.subject.survey.is_some() && trials.iter().any(hangs)).then(|| {
            "what broke is Squall's own patience, and no limit of the program's; `--timeout` raises it"
                .to_owned()
        });
        // The other results say by themselves that the search did not find its answer.
        let is_cut_short = stopped.is_some() && outlived.is_none() && boundary.shape != Shape::Inconclusive;
        let caveat = if is_cut_short { "stopped early: " } else { "" };
        let result = Search {
            name: self.gentlest.scenario.experiment.name.clone(),
            verdict,
            client_timeout: client_timeout.map(format_duration),
            parameter: vary.parameter.clone(),
            fault: self.describe_fault(&trials),
            unit: vary
                .scale
                .unit()
                .or((vary.parameter == "load.rate").then_some("requests a second"))
                .map(str::to_owned),
            seed,
            holds_at: boundary.holds_at.map(write),
            breaks_at: boundary.breaks_at.map(write),
            shape: boundary.shape,
            summary: format!("{caveat}{}", summary(&boundary, &trials, vary)),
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
        record.found(&result, exit);
        Ok((result, exit.max(verdict.exit())))
    }

    fn describe_fault(&self, trials: &[Trial]) -> Option<VariedFault> {
        let name = self.varied_fault()?;
        let fault = self.gentlest.scenario.experiment.faults.iter().find(|each| each.outline.name == name)?;
        let targets = trials.iter().map(|trial| &trial.targets).rfind(|targets| !targets.is_empty());
        Some(VariedFault {
            name: name.to_owned(),
            kind: fault.outline.kind.clone(),
            targets: targets.cloned().unwrap_or_default(),
        })
    }

    fn finder(&self) -> Finder {
        Finder::new(self.options.vary.range, self.options.precision.0 / 100.0, self.required)
    }

    /// Whether the varied parameter is how long a fault on a proxy keeps its callers waiting.
    fn varies_a_delay(&self) -> bool {
        let faults = &self.gentlest.scenario.experiment.faults;
        faults.iter().filter(|each| Some(each.outline.name.as_str()) == self.varied_fault()).any(|each| {
            let is_varied = |key: &str| self.options.vary.parameter == format!("{}.{key}", each.outline.name);
            each.outline.impact == Impact::Slows
                && each.fault.declaration().proxy.is_some()
                && (is_varied("delay") || is_varied("hold"))
        })
    }

    /// How long each phase of a quick trial lasts. `None` unless a lone delay treats every request alike, and nothing
    /// but the answers to those requests is judged.
    fn quick_phase(&self) -> Option<Duration> {
        let experiment = &self.gentlest.scenario.experiment;
        let [only] = experiment.faults.as_slice() else { return None };
        let is_uneven =
            ["percent", "jitter", "skip", "times"].iter().any(|key| only.outline.params.get(key).is_some());
        let is_plain = !is_uneven && only.outline.ramp.is_none() && only.outline.start.is_zero();
        extent::quick_phase(experiment).filter(|_| {
            is_plain && self.varies_a_delay() && experiment.load.is_none() && !extent::checks_data(experiment)
        })
    }

    async fn run_at_any_pace(&self, progress: &mut Progress, runner: &mut TrialRunner) -> Result<(), Stop> {
        runner.learn_calls(FEW_CLEAN_ROUNDS).await?;
        let mut mendings = 0;
        while let Some((pace, why)) = self.run_trials(progress, runner).await? {
            self.subject.invocation.notify(Notice::Note(why));
            (progress.pace, progress.finder) = (pace, self.finder());
            if pace == Pace::Watched {
                (progress.first_trial, mendings) = (runner.trials.len(), runner.upkeep.mendings);
            }
            let kept = runner.trials[progress.first_trial..].iter().filter(|trial| !trial.quick);
            kept.for_each(|trial| progress.finder.note(trial.amount, trial.verdict));
        }
        if progress.pace == Pace::Watched && runner.upkeep.mendings == mendings {
            return Err(Stop::Spoilt(
                "the services had to be restarted after an earlier trial, and no value did that again"
                    .to_owned(),
            ));
        }
        Ok(())
    }

    /// Runs trials until the search is over, or until it needs a slower pace, which it then gives with the reason.
    async fn run_trials(
        &self,
        progress: &mut Progress,
        runner: &mut TrialRunner,
    ) -> Result<Option<(Pace, &'static str)>, Stop> {
        const CRASHED: (Pace, &str) =
            (Pace::Watched, "the search starts again, and now watches the services recover after each trial");
        const MISLED: (Pace, &str) = (
            Pace::Ordinary,
            "a few requests do not tell for this service, so the search goes on with whole runs",
        );
        let Progress { finder, pace, client_timeout, .. } = progress;
        let vary = &self.options.vary;
        let varied = self.varied_fault();
        let mendings = runner.upkeep.mendings;
        let may_blame_another = |runner: &TrialRunner| {
            *pace != Pace::Watched && runner.upkeep.mendings > mendings && runner.environment().has_services()
        };
        let mut recovered_at = Instant::now();
        loop {
            client_timeout.inspect(|timeout| finder.expect_break_at(timeout.as_secs_f64() * 1e3));
            let Some(ask) = finder.next() else { break };
            let value = vary.scale.write(ask.what);
            let mut loaded = self.options.at(ask.what, &self.subject, false)?;
            let has_tried = |end| runner.trials.iter().any(|trial| trial.amount == end);
            if !ask.is_confirmation
                && [vary.range.gentle, vary.range.harsh].into_iter().all(has_tried)
                && varied.is_some_and(|name| is_bypassed(name, &loaded.scenario, &runner.trials))
            {
                break;
            }
            let earlier: Vec<(bool, Verdict)> = runner
                .trials
                .iter()
                .filter(|trial| trial.amount == ask.what)
                .map(|trial| (trial.quick, trial.verdict))
                .collect();
            // The likely side that holds gets its ordinary run first, so that the services are watched meanwhile.
            let is_a_side = ask.is_confirmation || finder.guesses().next() == Some(ask.what);
            let needs_ordinary_run = is_a_side
                && earlier.iter().all(|(is_quick, verdict)| *is_quick || *verdict == Verdict::Inconclusive);
            let experiment = &mut loaded.scenario.experiment;
            let extent = match self.quick_phase().filter(|_| *pace != Pace::Watched) {
                Some(phase) if *pace == Pace::Quick && !needs_ordinary_run => {
                    extent::quicken(experiment, phase);
                    Extent::Quick { awaits_landing: false }
                }
                phase => {
                    phase.inspect(|_| extent::shorten_baseline(experiment));
                    Extent::Ordinary { ends_early: true, watches_services: *pace == Pace::Watched }
                }
            };
            let label = format!("{}={value}", vary.parameter);
            let ran = runner.run(&loaded, extent, &label, varied).await?;
            let Some(trial) = runner.trials.last_mut() else { break };
            (trial.value, trial.amount, trial.confirmation) = (Some(value), ask.what, ask.is_confirmation);
            let (verdict, is_quick) = (trial.verdict, trial.quick);
            finder.note(ask.what, verdict);
            runner.tell(&label, finder.remaining(), Duration::MAX);
            ran.stop.map_or(Ok(()), Err)?;

            let experiment = &loaded.scenario.experiment;
            let delay = ran.result.fault_log.iter().find(|fault| {
                Some(fault.name.as_str()) == varied && self.varies_a_delay() && ran.aftermath.is_none()
            });
            *client_timeout = client_timeout
                .or(delay.and_then(|fault| signs::client_timeout(&ran.result, fault, experiment)));
            if verdict == Verdict::Held && !is_quick {
                recovered_at = ran.recovered_at;
            }
            // An ordinary trial without a verdict, as when its fault is bypassed, does not contradict a quick one.
            let disagrees = earlier.iter().any(|(was_quick, other)| {
                let of_ordinary = if is_quick { *other } else { verdict };
                *was_quick != is_quick && *other != verdict && of_ordinary != Verdict::Inconclusive
            });
            let cannot_tell = is_quick && verdict == Verdict::Held && signs::shows_a_queue(&ran.result);
            if may_blame_another(runner) {
                return Ok(Some(CRASHED));
            } else if *pace == Pace::Quick && (disagrees || cannot_tell) {
                return Ok(Some(MISLED));
            }
        }
        if runner.environment().has_services() {
            runner.watch(recovered_at, &Calls::new(), recovered_at).await?;
        }
        Ok(may_blame_another(runner).then_some(CRASHED))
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
    let faults = FaultMaker::new(&subject.invocation, document, duration).for_proxies();
    let wanted = vary.parameter.rsplit_once('.').map_or("", |(fault, _)| fault);
    let is_it = |fault: &&Node| {
        fault.get_str("name").is_some_and(|name| name == wanted || name == format!("{wanted}-slow"))
    };
    let Some(mut fault) = faults.iter().map(|(_, fault)| fault).find(is_it).cloned() else {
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
    document.set("faults", Node { value: Value::List(vec![fault]), ..Node::default() });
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
    // The latest trial knows best, since a quick one may end just before a service dies.
    let cause = trials
        .iter()
        .rev()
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
        (Shape::Inconclusive, _) if boundary.holds_at.is_some() && boundary.breaks_at.is_some() => {
            format!("inconclusive: {sides}, but that cannot be relied on")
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
