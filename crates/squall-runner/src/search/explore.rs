//! Finds the smallest sets of faults that take the service down.

use std::str::FromStr;
use std::time::Duration;

use squall_core::document::{Node, Value};
use squall_core::exit::Exit;
use squall_core::result::Verdict;
use squall_core::scenario::Scenario;
use squall_core::search::{Candidate, Dependency, Exploration, Explorer, Grade, MOST_COMBINATIONS, Trial};
use squall_core::units::Dur;
use squall_core::words::{count, quote};

use super::mapped::Newcomers;
use super::subject::Subject;
use super::trial_runner::{Finished, Stop, TrialRunner};
use super::{SearchOptions, candidates};
use crate::failure::{Failure, Result};
use crate::files::Loaded;
use crate::notice::Notice;
use crate::survey::Survey;

/// A result lists at most this many of the sets that were not tried.
const MOST_LISTED: usize = 50;
/// How much longer than its probe's timeout a mapped server's fault lasts at least.
const OUTLAST: Duration = Duration::from_secs(1);

pub struct ExploreOptions {
    pub search: SearchOptions,
    /// The most faults to combine.
    pub depth: usize,
    pub budget: Budget,
    /// Whether to generate faults for each proxy even if the file has faults of its own.
    pub makes_own_faults: bool,
    /// How long each generated fault lasts.
    pub duration: Dur,
}

/// How often a closing trial is run before its lack of a verdict counts.
const CLOSING_ATTEMPTS: usize = 2;

/// No trial starts after this much time, or after this many trials.
#[derive(Clone, Copy)]
pub struct Budget {
    time: Duration,
    trials: usize,
}

impl Budget {
    pub const NONE: Self = Self { time: Duration::MAX, trials: usize::MAX };

    fn allows_a_trial(self, runner: &TrialRunner) -> bool {
        runner.elapsed() < self.time && runner.trials.len() < self.trials
    }
}

impl FromStr for Budget {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text.trim().parse(), text.parse()) {
            (Ok(trials @ 1..), _) => Ok(Self { trials, ..Self::NONE }),
            (_, Ok(Dur(time))) if !time.is_zero() => Ok(Self { time, ..Self::NONE }),
            _ => Err("write a duration such as 10m, or a number of trials"),
        }
    }
}

/// An `explore` search whose file has been checked. A set of faults is given by their indexes in `names`.
pub struct Explore {
    pub(super) options: ExploreOptions,
    pub(super) subject: Subject,
    /// The scenario with all its faults.
    pub(super) whole: Loaded,
    pub(super) candidates: Vec<Candidate>,
    pub(super) names: Vec<String>,
    pub(super) explorer: Explorer,
    pub(super) newcomers: Newcomers,
}

impl Explore {
    /// Reads the scenario, and makes its faults if it has none. Starts nothing.
    pub fn prepare(mut subject: Subject, mut options: ExploreOptions) -> Result<Self> {
        subject.survey.iter_mut().for_each(|survey| survey.discovery.reports_gaps = true);
        // A hang shows only in a fault that outlasts the probe's timeout.
        if subject.survey.as_ref().is_some_and(Survey::is_of_a_server) {
            options.duration.0 =
                options.duration.0.max(candidates::longest_timeout(&subject.document) + OUTLAST);
        }
        let written = subject.document.get("faults");
        let has_none =
            written.is_none_or(|faults| matches!(&faults.value, Value::List(all) if all.is_empty()));
        let makes_own_faults = options.makes_own_faults || has_none;
        if options.makes_own_faults && subject.document.items("proxies").is_empty() {
            return Err(Failure::refused("--auto makes faults for the file's `proxies`, and it has none")
                .help("list a proxy for each dependency, or leave out --auto"));
        }
        if makes_own_faults {
            subject.document.set(
                "faults",
                candidates::for_proxies(&subject.invocation, &subject.document, options.duration),
            );
        }
        subject.document = subject.with(&options.search.overrides)?;
        let whole = subject.read(subject.document.clone(), &options.search, true)?;
        let candidates = candidates_of(&whole.scenario, makes_own_faults)?;
        let explorer = Explorer::new(candidates.clone(), options.depth).ok_or_else(|| {
            Failure::refused(format!("there are more than {MOST_COMBINATIONS} combinations"))
                .help("lower --depth, or list fewer faults")
        })?;
        let names = whole.scenario.experiment.faults.iter().map(|fault| fault.outline.name.clone()).collect();
        Ok(Self { options, subject, whole, candidates, names, explorer, newcomers: Newcomers::default() })
    }

    /// Runs the trials, and returns the result with the exit code for it.
    ///
    /// `save` stores a finding, given as a document and the names of its faults, and returns where it is.
    pub async fn run(
        mut self,
        save: impl FnMut(&Node, &[String]) -> Result<String>,
    ) -> Result<(Exploration, Exit)> {
        let mut runner =
            TrialRunner::open(&mut self.subject, &self.whole, &self.options.search, false).await?;
        let (doubts, stop) = match self.run_all_trials(&mut runner).await {
            Ok(doubts) => (doubts, None),
            Err(stop) => (Vec::new(), Some(stop)),
        };
        let Finished { trials, outlived, stopped, exit, logs } = runner.finish(stop).await;

        let explorer = &self.explorer;
        let scenario = &self.whole.scenario;
        let findings =
            self.findings(&trials, outlived.as_ref(), save).map_err(|failure| failure.at_least(exit))?;
        let unsettled: Vec<_> = explorer.unsettled().map(|set| self.names_of(set)).collect();
        let dependencies = scenario.environment.proxies.iter().enumerate().map(|(place, proxy)| Dependency {
            proxy: proxy.name.clone(),
            grade: grade(explorer, scenario, &self.candidates, place),
            spared: None,
        });
        let (mut dependencies, mut gaps) = self.complete_from_the_map(dependencies.collect());
        for (place, dependency) in
            dependencies.iter_mut().enumerate().filter(|(_, each)| each.grade == Grade::Soft)
        {
            if let Some(fault) = self.silenced_by(place, &trials) {
                dependency.grade = Grade::Unknown;
                let name = quote(&dependency.proxy);
                gaps.push(format!(
                    "no fault reached {name} after {}, so its caller may have died",
                    quote(fault)
                ));
            }
        }
        for (place, doubt) in doubts {
            if dependencies[place].grade == Grade::Soft {
                dependencies[place].grade = Grade::Unknown;
            }
            gaps.push(doubt);
        }
        let has_shown_all = stopped.is_none()
            && explorer.next().is_none()
            && unsettled.is_empty()
            && gaps.is_empty()
            && trials.iter().any(|trial| trial.verdict == Verdict::Held);
        let map = self.subject.survey.as_ref().map(|survey| survey.map.clone());
        let caveat = if map.as_ref().is_some_and(|map| !map.complete) {
            ", on a map that may be incomplete"
        } else {
            ""
        };
        let (verdict, summary) = match (findings.len() as u64, count(trials.len() as u64, "trial")) {
            (0, trials) if has_shown_all => (Exit::Success, format!("no failure found in {trials}{caveat}")),
            (0, trials) => (Exit::Inconclusive, format!("inconclusive after {trials}")),
            (found, trials) => (Exit::Violated, format!("{} in {trials}", count(found, "finding"))),
        };
        let result = Exploration {
            name: scenario.experiment.name.clone(),
            summary,
            findings,
            dependencies,
            map,
            gaps,
            candidates: self.names.clone(),
            unsettled,
            untried_count: explorer.untried().count(),
            untried: explorer.untried().take(MOST_LISTED).map(|set| self.names_of(set)).collect(),
            stopped: stopped.or_else(|| explorer.next().map(|_| "the budget was spent".to_owned())),
            trials,
            logs,
        };
        Ok((result, exit.max(verdict)))
    }

    /// The last generated fault that touched the proxy by itself, if a later one was tried and touched nothing.
    fn silenced_by<'a>(&self, proxy: usize, trials: &'a [Trial]) -> Option<&'a str> {
        let is_on_it = |trial: &&Trial| matches!(self.set_of(&trial.faults)[..], [only] if self.is_generated_for(only, proxy));
        let alone: Vec<&Trial> = trials.iter().filter(is_on_it).collect();
        let last_landed = alone.iter().rposition(|trial| !trial.landed.is_empty())?;
        (last_landed + 1 < alone.len()).then(|| alone[last_landed].landed[0].as_str())
    }

    fn is_generated_for(&self, fault: usize, proxy: usize) -> bool {
        self.candidates[fault].proxy == Some(proxy) && self.candidates[fault].way.is_some()
    }

    /// Runs the search, and then its closing trials if it found nothing. Gives the proxies that those left in doubt,
    /// each with the reason.
    async fn run_all_trials(&mut self, runner: &mut TrialRunner) -> Result<Vec<(usize, String)>, Stop> {
        let mut doubts = Vec::new();
        let mut place = 0;
        loop {
            // The search goes on if a closing trial has shown a new dependency.
            self.run_trials(runner).await?;
            let may_pass = self.explorer.next().is_none() && self.explorer.failures().is_empty();
            if !may_pass || place == self.whole.scenario.environment.proxies.len() {
                return Ok(doubts);
            }
            doubts.extend(self.run_closing_trial(runner, place).await?.map(|doubt| (place, doubt)));
            place += 1;
        }
    }

    /// Repeats the first trial that held with a generated fault on the proxy, and says what is wrong if it no longer
    /// holds. A caller that no probe sees may have died of a later fault, and then this one meets no call.
    async fn run_closing_trial(
        &mut self,
        runner: &mut TrialRunner,
        proxy: usize,
    ) -> Result<Option<String>, Stop> {
        let first = runner.trials.iter().find(|trial| {
            let has_held = trial.verdict == Verdict::Held && trial.landed == trial.faults;
            has_held && self.set_of(&trial.faults).iter().any(|fault| self.is_generated_for(*fault, proxy))
        });
        let Some(faults) = first.map(|trial| trial.faults.clone()) else { return Ok(None) };
        let (set, label) = (self.set_of(&faults), faults.join(" + "));
        let name = quote(&self.whole.scenario.environment.proxies[proxy].name).to_string();
        let mut doubt = format!("the budget left no trial to check that {name} is still called");
        for _ in 0..CLOSING_ATTEMPTS {
            if !self.options.budget.allows_a_trial(runner) {
                break;
            }
            let loaded = self.subject.read(self.with_only(&set), &self.options.search, false)?;
            let (trial, goes_on) = runner.run(&loaded, None).await?;
            trial.confirmation = true;
            let (verdict, has_landed) = (trial.verdict, trial.landed == faults);
            doubt = match has_landed {
                true => format!("{} held at first, but not at the end: {}", quote(&label), trial.reason),
                false => format!(
                    "{} no longer landed at the end, so a caller of {name} may have died",
                    quote(&label)
                ),
            };
            if let Some(map) = runner.map().await {
                self.take_in(map, has_landed)?;
            }
            runner.tell(&label, 0, Duration::ZERO);
            goes_on?;
            match verdict {
                Verdict::Held if has_landed => return Ok(None),
                Verdict::Violated => break,
                _ => {}
            }
        }
        Ok(Some(doubt))
    }

    /// The document with only the faults of `set`.
    pub(super) fn with_only(&self, set: &[usize]) -> Node {
        let mut document = self.subject.document.clone();
        let faults =
            set.iter().filter_map(|member| self.subject.document.items("faults").get(*member)).cloned();
        document.set(
            "faults",
            Node { origin: document.origin_of("faults").clone(), value: Value::List(faults.collect()) },
        );
        document
    }

    pub(super) fn names_of(&self, set: &[usize]) -> Vec<String> {
        set.iter().map(|member| self.names[*member].clone()).collect()
    }

    pub(super) fn set_of(&self, names: &[String]) -> Vec<usize> {
        (0..self.names.len()).filter(|member| names.contains(&self.names[*member])).collect()
    }

    async fn run_trials(&mut self, runner: &mut TrialRunner) -> Result<(), Stop> {
        let Budget { time, trials } = self.options.budget;
        while let Some(ask) = self.explorer.next().filter(|_| self.options.budget.allows_a_trial(runner)) {
            let (trial, goes_on) = runner
                .run(&self.subject.read(self.with_only(&ask.what), &self.options.search, false)?, None)
                .await?;
            trial.confirmation = ask.is_confirmation;
            let landed = self.set_of(&trial.landed);
            self.explorer.note(&ask.what, trial.verdict, &landed);
            let newcomers = match runner.map().await {
                Some(map) => self.take_in(map, !landed.is_empty())?,
                None => Vec::new(),
            };
            let remaining = self
                .explorer
                .untried()
                .count()
                .max(self.explorer.next().map_or(0, |_| 1))
                .min(trials - runner.trials.len());
            runner.tell(
                &self.names_of(&ask.what).join(" + "),
                remaining,
                time.saturating_sub(runner.elapsed()),
            );
            for name in newcomers {
                let note = format!("{} was first called in that trial, and joins the search", quote(&name));
                self.subject.invocation.notify(Notice::Note(&note));
            }
            goes_on?;
        }
        Ok(())
    }
}

pub(super) fn candidates_of(scenario: &Scenario, are_ours: bool) -> Result<Vec<Candidate>> {
    let faults = scenario.experiment.outline().faults;
    if let Some((_, twice)) = faults
        .iter()
        .enumerate()
        .find(|(place, fault)| faults[..*place].iter().any(|other| other.name == fault.name))
    {
        return Err(Failure::error(format!("several faults are named {}", quote(&twice.name)))
            .help("give each its own name"));
    }
    let candidates = scenario.experiment.faults.iter().enumerate().map(|(place, fault)| {
        let key = fault.fault.declaration().proxy.map(|proxy| proxy.key());
        let proxy = key.and_then(|key| {
            scenario.environment.proxies.iter().position(|proxy| proxy.keys().contains(&key))
        });
        Candidate { proxy, way: are_ours.then_some(place % candidates::FAILURE_MODES) }
    });
    Ok(candidates.collect())
}

/// The proxy's grade. A fault that picks its requests can miss a proxy that is in use, so it cannot show `Unused`.
fn grade(explorer: &Explorer, scenario: &Scenario, candidates: &[Candidate], proxy: usize) -> Grade {
    let mut own = scenario
        .experiment
        .faults
        .iter()
        .zip(candidates)
        .filter(|(_, candidate)| candidate.proxy == Some(proxy));
    match explorer.grade(proxy) {
        Grade::Unused
            if own.all(|(fault, _)| {
                ["match", "percent"].iter().any(|key| fault.outline.params.get(key).is_some())
            }) =>
        {
            Grade::Unknown
        }
        grade => grade,
    }
}
