//! Runs the trials that the strategy of `explore` asks for, and tells it what each showed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use squall_core::fault::Impact;
use squall_core::outline::Phase;
use squall_core::result::Verdict;
use squall_core::scenario::{Experiment, Generator};
use squall_core::search::{Catalog, FindingId, Harm, Lab, Manner, Outcome, Request, Set, Start, Watch, Way};
use squall_core::words::quote;
use squall_engine::Extent;

use super::attempts::Attempts;
use super::calls::Calls;
use super::documents::Lessons;
use super::evidence::{self, Circumstances};
use super::explore::Explore;
use super::extent;
use super::outages::Outages;
use super::signs::{self, Facts};
use super::targets::Targets;
use super::trial_runner::{Ran, Stop, TrialRunner};
use super::upkeep::CleanCalls;
use crate::survey::Survey;

/// How many rounds of requests show what the system calls with no fault. They take about a second.
const CLEAN_ROUNDS: usize = 12;
/// With a file's own faults, the rounds only show which calls to wait for between trials.
pub(super) const FEW_CLEAN_ROUNDS: usize = 2;
/// How many of the latest trials are suspected of a crash.
const MOST_SUSPECTS: usize = 64;
const MOST_IN_A_LABEL: usize = 3;

pub(super) struct Laboratory {
    pub(super) explore: Explore,
    pub(super) runner: TrialRunner,
    pub(super) targets: Targets,
    /// How long each phase of a quick trial lasts. `None` if every trial is an ordinary run.
    pub(super) quick_phase: Option<Duration>,
    /// The sentence for each harm of each trial.
    pub(super) evidence: BTreeMap<(usize, Harm), String>,
    /// The shortest time after which each proxy's callers were seen to give up.
    pub(super) client_timeouts: BTreeMap<String, Duration>,
    tried: BTreeSet<Set>,
    /// The sets that have had a run of their full length. What that showed takes another such run to confirm.
    unabridged: BTreeSet<Set>,
    /// The hypotheses on calls for which no trial has had data.
    pub(super) unmeasured: BTreeSet<String>,
    attempts: Attempts,
    pub(super) lessons: Lessons,
    pub(super) outages: Outages,
    pub(super) last_set: Option<Set>,
    /// The sets that were tried since the system was last mended, the oldest first.
    recent: Vec<Set>,
    /// How many mendings the strategy has been told of.
    mendings: usize,
    /// When the time to recover is over: from the last trial that tried something new, and from the last of all.
    recovered_at: [Instant; 2],
    /// Why no trial can follow the last one.
    pub(super) stop: Option<Stop>,
}

impl Laboratory {
    pub(super) fn new(
        explore: Explore,
        runner: TrialRunner,
        targets: Targets,
        quick_phase: Option<Duration>,
    ) -> Self {
        let hypotheses = explore.whole.scenario.experiment.hypotheses.iter();
        let on_calls = hypotheses.filter(|each| each.condition.metric.counts_calls());
        Self {
            unmeasured: on_calls.map(|each| each.name.clone()).collect(),
            unabridged: BTreeSet::new(),
            lessons: Lessons::default(),
            outages: Outages::default(),
            explore,
            runner,
            targets,
            quick_phase,
            evidence: BTreeMap::new(),
            client_timeouts: BTreeMap::new(),
            tried: BTreeSet::new(),
            attempts: Attempts::default(),
            last_set: None,
            recent: Vec::new(),
            mendings: 0,
            recovered_at: [Instant::now(); 2],
            stop: None,
        }
    }

    pub(super) fn experiment(&self) -> &Experiment {
        &self.explore.whole.scenario.experiment
    }

    /// Whether the load's requests can be sent only by a run, since a tool or the cluster sends them.
    fn has_external_load(&self) -> bool {
        self.experiment().load.as_ref().is_some_and(|load| match &load.generator {
            Generator::Builtin(traffic) => !traffic.services().is_empty(),
            Generator::External(_) => true,
        })
    }

    /// Finds out what the system calls with no fault.
    pub(super) async fn start(&mut self) -> Result<Start, Stop> {
        if !self.targets.are_generated() {
            self.runner.learn_calls(FEW_CLEAN_ROUNDS).await?;
            return Ok(Start { steady: (0..self.catalog().targets.len()).collect(), occasional: Set::new() });
        }
        let mapped: Vec<_> = self.explore.subject.survey.iter().flat_map(Survey::targets).cloned().collect();
        for dependency in &mapped {
            self.add_outages(dependency).await;
        }
        let CleanCalls { mut steady, mut seen, times } =
            match self.experiment().probes.is_empty() && self.experiment().command.is_some() {
                true => CleanCalls::default(),
                false => self.runner.learn_calls(CLEAN_ROUNDS).await?,
            };
        self.targets.note_times(times);
        steady.extend(self.runner.calls_of_command.take().into_iter().flatten());
        if self.has_external_load() {
            seen.extend(self.run_the_load().await?);
        }
        seen.extend(self.take_in_newcomers(false).await?);
        let steady = self.targets.of_calls(&steady, &self.runner);
        Ok(Start { occasional: &self.targets.of_calls(&seen, &self.runner) - &steady, steady })
    }

    /// Makes a run with no fault, since only the load's own tool knows its requests.
    async fn run_the_load(&mut self) -> Result<Calls, Stop> {
        let mut loaded = self.explore.subject.read(
            self.explore.subject.document.clone(),
            &self.explore.options.search,
            false,
        )?;
        let experiment = &mut loaded.scenario.experiment;
        (experiment.faults, experiment.hypotheses, experiment.read_backs, experiment.command) =
            Default::default();
        experiment.baseline += self.explore.options.duration.0;
        experiment.load.iter_mut().for_each(|load| load.outline.start = Phase::Steady);
        let (before, reading) = (self.runner.calls.counts(), self.runner.calls.reading());
        self.runner
            .complete(&loaded, Extent::Ordinary { ends_early: false, watches_services: false }, "no fault")
            .await?;
        self.runner.calls.measure_rates(&reading);
        Ok(self.runner.seen_since(&before))
    }

    fn has(&self, set: &Set, way: Way) -> bool {
        set.iter().any(|member| self.catalog().way_of(*member) == way)
    }

    fn extent_of(&self, set: &Set, manner: Manner) -> Extent {
        let experiment = self.experiment();
        let ordinary = |ends_early, watches_services| Extent::Ordinary { ends_early, watches_services };
        match manner {
            // A load is there to fill pools and queues, and that takes a delay which lasts.
            Manner::Quick { awaits_landing }
                if self.runs_quick_trials()
                    && !(experiment.load.is_some() && self.has(set, Way::Slow))
                    && !set.iter().any(|member| self.catalog().way_of(*member).stops_the_server()) =>
            {
                Extent::Quick { awaits_landing }
            }
            Manner::Quick { .. } | Manner::Ordinary => {
                ordinary(!extent::checks_data(experiment), !self.runs_quick_trials())
            }
            Manner::Proof(Harm::Lost | Harm::Doubled | Harm::Spoilt) | Manner::Unabridged => {
                ordinary(false, false)
            }
            Manner::Proof(Harm::Crash) | Manner::Watched => ordinary(false, true),
            Manner::Proof(_) => ordinary(!self.unabridged.contains(set), false),
        }
    }

    /// Whether a fault loses the answer to a write, so that a second copy may arrive long after a quick trial.
    fn may_double_late(&self, set: &Set) -> bool {
        let catalog = self.catalog();
        let loses_a_write = |member: &usize| {
            let target = catalog.target_of(*member);
            catalog.way_of(*member) == Way::LostResponse
                && target.writes
                && (target.call.is_some() || !catalog.has_parts(catalog.candidates[*member].target))
        };
        extent::checks_data(self.experiment()) && set.iter().any(loses_a_write)
    }

    /// The sets that may be to blame if the system has been mended since this was last asked.
    fn take_suspects(&mut self) -> Vec<Set> {
        let mendings = self.runner.upkeep.mendings;
        if std::mem::replace(&mut self.mendings, mendings) == mendings {
            Vec::new()
        } else {
            std::mem::take(&mut self.recent)
        }
    }

    fn outcome_of(&mut self, set: &Set, ran: &Ran, extent: Extent, called: Set) -> Outcome {
        let (index, catalog) = (self.runner.trials.len() - 1, &self.targets.catalog);
        let (trial, result) = (&self.runner.trials[index], &ran.result);
        let faults = || set.iter().copied().zip(&result.fault_log);
        let landed: Set =
            faults().filter(|(_, fault)| fault.effect.landed).map(|(member, _)| member).collect();
        let retries = self.attempts.note(set, result, &ran.calls, catalog, &called);
        let facts = Facts {
            result,
            trial,
            set,
            stayed_down: ran.aftermath.is_some(),
            is_transient: catalog.is_transient(set),
            retries,
            is_on_calls: set.iter().any(|member| catalog.target_of(*member).proxy.is_some()),
        };
        let signs = facts.signs();
        self.lessons.note(&facts, &signs, catalog);
        for measured in result.hypotheses.iter().filter(|each| !each.worst.no_data) {
            self.unmeasured.remove(&measured.name);
        }
        let mut client_timeout = None;
        for (member, fault) in faults().filter(|_| !facts.stayed_down) {
            let timeout = signs::client_timeout(result, fault, &self.explore.whole.scenario.experiment);
            if let Some((proxy, timeout)) = catalog.target_of(member).proxy.clone().zip(timeout) {
                self.client_timeouts
                    .entry(proxy)
                    .and_modify(|known| *known = timeout.min(*known))
                    .or_insert(timeout);
                client_timeout = Some(timeout);
            }
        }
        let words =
            |set: &Set| catalog.places_of(set).into_iter().map(quote).collect::<Vec<_>>().join(" and ");
        let slowing: Set =
            faults().filter(|(_, fault)| fault.impact == Impact::Slows).map(|(member, _)| member).collect();
        for sign in &signs {
            let circumstances = Circumstances {
                places: &words(&sign.guilty_of(set)),
                slowed: (!slowing.is_empty()).then(|| words(&slowing)),
                aftermath: ran.aftermath.as_deref(),
                settle: self.runner.settle,
                client_timeout,
            };
            self.evidence.insert((index, sign.harm), evidence::sentence(sign.harm, &facts, &circumstances));
        }
        let verdict = match trial.verdict {
            _ if signs.iter().any(|sign| sign.culprit.is_none()) => Verdict::Violated,
            Verdict::Held | Verdict::Violated if landed == *set => Verdict::Held,
            _ => Verdict::Inconclusive,
        };
        let has_queued = extent == Extent::Quick { awaits_landing: false }
            && verdict == Verdict::Held
            && signs::shows_a_queue(result);
        let may_double = trial.quick
            && landed == *set
            && self.may_double_late(set)
            && signs.iter().all(|sign| sign.harm > Harm::Crash);
        Outcome {
            trial: index,
            is_quick: trial.quick,
            verdict,
            signs,
            called: &called | &catalog.targets_of(&landed),
            landed,
            wait: signs::longest_wait(result),
            needs_ordinary_run: has_queued || may_double,
            suspects: Vec::new(),
        }
    }
}

impl Lab for Laboratory {
    type Stop = Stop;

    fn catalog(&self) -> &Catalog {
        &self.targets.catalog
    }

    fn runs_quick_trials(&self) -> bool {
        self.quick_phase.is_some()
    }

    fn ends_trials_early(&self) -> bool {
        self.experiment().probes.iter().any(|probe| probe.outline.mode.repeats())
            || self.experiment().command.is_none()
    }

    fn patience(&self) -> Duration {
        extent::patience(self.experiment())
    }

    fn accepts(&self, id: &FindingId) -> bool {
        self.explore.options.accepts_all || self.explore.whole.scenario.accepted.contains(id)
    }

    async fn run(&mut self, request: Request<'_>) -> Result<Outcome, Stop> {
        let Request { set, manner, pending, has_failed } = request;
        self.runner.upkeep.has_failed = has_failed;
        self.unabridged.extend((manner == Manner::Unabridged).then(|| set.clone()));
        let budget = self.explore.options.budget;
        self.stop
            .take()
            .or((!budget.allows_a_trial(&self.runner)).then_some(Stop::BudgetSpent))
            .map_or(Ok(()), Err)?;
        let harm = if let Manner::Proof(harm) = manner { Some(harm) } else { None };
        let mut loaded =
            self.explore.subject.read(self.document_for(set, harm), &self.explore.options.search, false)?;
        // Only some of the faults can be measured by such a hypothesis.
        let hypotheses = loaded.scenario.experiment.hypotheses.iter_mut();
        hypotheses
            .filter(|each| each.condition.metric.counts_calls())
            .for_each(|each| each.allow_no_data = true);
        let extent = self.extent_of(set, manner);
        match (extent, self.quick_phase) {
            (Extent::Quick { .. }, Some(phase)) => extent::quicken(&mut loaded.scenario.experiment, phase),
            (_, Some(_)) => extent::shorten_baseline(&mut loaded.scenario.experiment),
            (_, None) => {}
        }
        let label = label_of(&self.catalog().names_of(set));
        self.runner.environment().set_under_fault(true);
        let ran = self.runner.run(&loaded, extent, &label, None).await;
        self.runner.environment().set_under_fault(false);
        let mut ran = ran?;
        self.stop = ran.stop.take();

        let is_new = self.tried.insert(set.clone());
        self.runner.trials.last_mut().into_iter().for_each(|trial| trial.confirmation = !is_new);
        // A run of many faults that have each been tried is new only in how long they last.
        let first = usize::from(!is_new || (manner == Manner::Ordinary && self.runs_quick_trials()));
        self.recovered_at[first..].iter_mut().for_each(|known| *known = ran.recovered_at.max(*known));
        self.recent.retain(|other| other != set);
        self.recent.drain(..self.recent.len().saturating_sub(MOST_SUSPECTS - 1));
        self.recent.push(set.clone());
        self.last_set = Some(set.clone());

        let (trials_left, time_left) = budget.left(&self.runner);
        self.runner.tell(&label, pending.min(trials_left), time_left);
        let has_landed = ran.result.fault_log.iter().any(|fault| fault.effect.landed);
        let calls = &ran.calls.calls_of_inject() | &self.take_in_newcomers(has_landed).await?;
        let called = self.targets.of_calls(&calls, &self.runner);
        Ok(Outcome { suspects: self.take_suspects(), ..self.outcome_of(set, &ran, extent, called) })
    }

    async fn refresh(&mut self) -> Result<(), Stop> {
        self.stop.take().map_or(Ok(()), Err)?;
        self.runner.refresh().await
    }

    async fn watch(&mut self, is_thorough: bool, awaited: &Set) -> Result<Watch, Stop> {
        self.stop.take().map_or(Ok(()), Err)?;
        // An external load is not running now, so its calls cannot be waited for.
        let (excused, awaited) =
            if self.has_external_load() { (awaited, &Set::new()) } else { (&Set::new(), awaited) };
        let proxies = awaited.iter().filter_map(|target| self.catalog().targets[*target].proxy.clone());
        let awaited: Calls = proxies.map(|proxy| (proxy, None)).collect();
        let until = match self.runner.environment().has_services() {
            true => self.recovered_at[usize::from(is_thorough)],
            false => Instant::now(),
        };
        let latest = Instant::now() + 2 * self.explore.options.duration.0;
        let mut calls = self.runner.watch(until, &awaited, latest).await?;
        calls.extend(self.take_in_newcomers(false).await?);
        let called = &self.targets.of_calls(&calls, &self.runner) | excused;
        Ok(Watch { called, suspects: self.take_suspects() })
    }
}

/// The faults of a trial in one short line.
fn label_of(names: &[String]) -> String {
    match names.split_at_checked(MOST_IN_A_LABEL) {
        Some((first, rest @ [_, _, ..])) => format!("{} + {} more", first.join(" + "), rest.len()),
        _ => names.join(" + "),
    }
}
