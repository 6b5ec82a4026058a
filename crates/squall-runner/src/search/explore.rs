//! Finds the smallest sets of faults that take the service down.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use squall_core::document::{Node, Value};
use squall_core::exit::Exit;
use squall_core::scenario::Scenario;
use squall_core::search::{Exploration, Explorer, Way};
use squall_core::secrets::Withheld;
use squall_core::units::Dur;
use squall_core::words::quote;
use squall_journal::SearchCommand;

use super::candidates::{self, FaultMaker};
use super::laboratory::Laboratory;
use super::mapped::Newcomers;
use super::subject::Subject;
use super::targets::{MOST_PARTS, Making, Targets};
use super::trial_runner::TrialRunner;
use super::{SearchOptions, extent, findings};
use crate::failure::{Failure, Result};
use crate::files::Loaded;
use crate::survey::{Survey, withheld};

/// How much longer than its probe's timeout a mapped server's fault lasts at least.
const OUTLAST: Duration = Duration::from_secs(1);

pub struct ExploreOptions {
    pub search: SearchOptions,
    /// The most faults to combine.
    pub depth: Option<usize>,
    pub budget: Budget,
    /// Whether to generate faults for each proxy even if the file has faults of its own.
    pub makes_own_faults: bool,
    /// How long each generated fault lasts.
    pub duration: Dur,
    /// Whether every finding counts as accepted, because the list of them is being made.
    pub accepts_all: bool,
    /// What `squall run` needs after a finding's file, as words for a shell, each after a space.
    pub run_flags: String,
}

/// No trial starts after this much time, or after this many trials.
#[derive(Clone, Copy)]
pub struct Budget {
    time: Duration,
    trials: usize,
}

impl Budget {
    pub const NONE: Self = Self { time: Duration::MAX, trials: usize::MAX };

    pub(super) fn allows_a_trial(self, runner: &TrialRunner) -> bool {
        runner.elapsed() < self.time && runner.trials.len() < self.trials
    }

    /// The trials and the time that are left.
    pub(super) fn left(self, runner: &TrialRunner) -> (usize, Duration) {
        (self.trials.saturating_sub(runner.trials.len()), self.time.saturating_sub(runner.elapsed()))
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

/// An `explore` search whose file has been checked.
pub struct Explore {
    pub(super) options: ExploreOptions,
    pub(super) subject: Subject,
    /// The scenario with the file's own faults, or else with one that stands in for those of each proxy.
    pub(super) whole: Loaded,
    makes_own_faults: bool,
    pub(super) newcomers: Newcomers,
}

impl Explore {
    /// Reads the scenario. Starts nothing.
    pub fn prepare(mut subject: Subject, mut options: ExploreOptions) -> Result<Self> {
        subject
            .survey
            .iter_mut()
            .flat_map(|survey| &mut survey.discovery)
            .for_each(|each| each.reports_gaps = true);
        // A hang shows only in a fault that outlasts the probe's timeout.
        if subject.survey.as_ref().is_some_and(Survey::is_of_a_server) {
            options.duration.0 =
                options.duration.0.max(candidates::longest_timeout(&subject.document) + OUTLAST);
        }
        let makes_own_faults = options.makes_own_faults || !subject.has_faults();
        if options.makes_own_faults && !subject.has_proxies() {
            return Err(Failure::refused("--auto makes faults for the file's `proxies`, and it has none")
                .help("list a proxy for each dependency, or leave out --auto"));
        }
        let maker = FaultMaker::new(&subject.invocation, &subject.document, options.duration);
        if makes_own_faults {
            let is_set = |fault: &Node| {
                let prefix = format!("{}.", fault.get_str("name").unwrap_or_default());
                options.search.overrides.iter().any(|each| each.path.starts_with(&prefix))
            };
            let checked =
                maker.for_proxies().into_iter().filter(|(way, fault)| *way == Way::Down || is_set(fault));
            let value = Value::List(checked.map(|(_, fault)| fault).collect());
            subject.document.set("faults", Node { value, ..Node::default() });
        }
        subject.document = subject.with(&options.search.overrides)?;
        let mut whole = subject.read(subject.document.clone(), &options.search, true)?;
        check_names(&whole.scenario)?;
        let proxies = whole.scenario.environment.proxies.iter_mut().enumerate();
        for (_, proxy) in proxies.filter(|(place, _)| makes_own_faults && maker.is_undeclared(*place)) {
            proxy.is_explored = true;
            proxy.protocol = None;
        }
        Ok(Self { options, subject, whole, makes_own_faults, newcomers: Newcomers::default() })
    }

    /// What keeps this search's secrets out of the commands that it saves.
    pub fn withheld(&self) -> Withheld {
        withheld(&self.subject.invocation).knowing(&self.whole.scenario.redactor)
    }

    /// Runs the trials, and returns the result with the exit code for it.
    ///
    /// `save` stores a finding, given as a document, the names of its faults and a name for its file, and returns
    /// where it is.
    pub async fn run(
        mut self,
        save: impl FnMut(&Node, &[String], &str) -> Result<String>,
    ) -> Result<(Exploration, Exit)> {
        let runner = TrialRunner::open(
            &mut self.subject,
            &self.whole,
            &self.options.search,
            SearchCommand::Explore,
            true,
        )
        .await?;
        let record = runner.stage.record();
        let quick_phase = extent::quick_phase(&self.whole.scenario.experiment)
            .filter(|_| self.makes_own_faults && runner.upkeep.closing_probes_pass());
        let targets = match self.makes_own_faults {
            false => Targets::written(&self.whole.scenario, &self.subject.document),
            true => Targets::generated(Making {
                maker: FaultMaker::new(
                    &self.subject.invocation,
                    &self.subject.document,
                    self.options.duration,
                ),
                overrides: self.options.search.overrides.clone(),
                most_parts: MOST_PARTS[usize::from(quick_phase.is_none())],
                spoken: BTreeMap::new(),
                known: BTreeMap::new(),
                times: BTreeMap::new(),
                outages: BTreeMap::new(),
            }),
        };
        let depth = self.options.depth;
        let mut explorer = Explorer::new(Laboratory::new(self, runner, targets, quick_phase), depth);
        let searched = match explorer.lab.start().await {
            Ok(start) => explorer.search(start).await,
            Err(stop) => Err(stop),
        };
        let concluded = findings::conclude(explorer, searched.err(), save).await;
        match &concluded {
            Ok((result, exit)) => record.explored(result, *exit),
            Err(failure) => record.gave_up(failure),
        }
        concluded
    }
}

fn check_names(scenario: &Scenario) -> Result<()> {
    let names: Vec<&String> = scenario.experiment.faults.iter().map(|fault| &fault.outline.name).collect();
    match (0..names.len()).find(|place| names[..*place].contains(&names[*place])) {
        Some(twice) => Err(Failure::error(format!("several faults are named {}", quote(names[twice])))
            .help("give each its own name")),
        None => Ok(()),
    }
}
