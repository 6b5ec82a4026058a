//! Runs trials one after another, each a run of its own. `upkeep` looks after the system in between.

use std::time::{Duration, Instant};

use squall_core::event::{RunEnd, Symptom, UNHEALTHY_START};
use squall_core::exit::Exit;
use squall_core::output::Capture;
use squall_core::result::{RunResult, Verdict};
use squall_core::search::Trial;
use squall_core::{Error, failed};
use squall_engine::{Echo, Extent, Purpose, SharedEnvironment};
use squall_journal::{SearchCommand, SearchRole};

use super::calls::{CallWatch, Calls, PhaseCounts, PhaseWatch};
use super::subject::Subject;
use super::upkeep::{HEALTHY_ROUNDS, Upkeep};
use super::{SearchOptions, trial};
use crate::failure::{Failure, Result};
use crate::files::Loaded;
use crate::notice::Notice;
use crate::random;
use crate::runner::RunOptions;
use crate::stage::{Stage, unless_stopped};

const LEAST_SETTLING: Duration = Duration::from_secs(5);
/// The same for a stack that was already running, where no restart can cut a slow recovery short.
const LEAST_SETTLING_OF_A_STACK: Duration = Duration::from_secs(30);
const REPEATS_AFTER_A_STALL: usize = 2;

pub(super) struct TrialRunner {
    pub(super) stage: Stage,
    /// Whether a trial goes on although most of its baseline failed.
    pub(super) tolerates_unhealthy_baseline: bool,
    pub(super) settle: Duration,
    recover: Duration,
    pub(super) seed: u64,
    began: Instant,
    pub(super) calls: CallWatch,
    /// What the command called when it ran with no fault, if it was run.
    pub(super) calls_of_command: Option<Calls>,
    pub(super) upkeep: Upkeep,
    pub(super) trials: Vec<Trial>,
}

/// What one trial showed, besides its entry in `trials`.
pub(super) struct Ran {
    pub(super) result: RunResult,
    pub(super) calls: PhaseCounts,
    /// When a service that the faults have harmed would have died at the latest, by the scenario's `recover`.
    pub(super) recovered_at: Instant,
    /// How the system showed that it was unhealthy afterwards, if it did not recover by itself.
    pub(super) aftermath: Option<String>,
    /// Why no other trial can follow, if none can.
    pub(super) stop: Option<Stop>,
}

/// What a search has learnt, once its environment is down.
pub(super) struct Finished {
    pub(super) trials: Vec<Trial>,
    /// The trial from which the system did not recover, if that ended the search.
    pub(super) outlived: Option<Trial>,
    /// Why the search ended early, in one line.
    pub(super) stopped: Option<String>,
    pub(super) exit: Exit,
    pub(super) logs: Vec<Capture>,
}

/// Why no further trial can be run.
pub(super) enum Stop {
    /// The system stayed unhealthy after the last trial's faults had ended. The text says how that shows.
    Outlived(String),
    /// The system is not as it was before the first trial, so no further trial would mean anything.
    Spoilt(String),
    BudgetSpent,
    Failed(Failure),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl TrialRunner {
    /// Starts the environment of `whole`, and waits until its probes pass. With `runs_command`, its command is then run
    /// once with no fault, which gives `subject` the limits past which it hangs.
    pub(super) async fn open(
        subject: &mut Subject,
        whole: &Loaded,
        options: &SearchOptions,
        search: SearchCommand,
        runs_command: bool,
    ) -> Result<Self> {
        let experiment = &whole.scenario.experiment;
        let seed = random::seed(options.seed)?;
        let stage = Stage::open(&subject.invocation, whole, &options.grants, seed, Some(search)).await?;
        let is_a_stack = whole.scenario.environment.places().next().is_some();
        let least = if is_a_stack { LEAST_SETTLING_OF_A_STACK } else { LEAST_SETTLING };
        let settle = options.settle.unwrap_or(experiment.recover.max(least));
        let environment = &stage.environment;
        let mut calls = CallWatch::new(environment.proxies());
        whole.scenario.environment.proxies.iter().for_each(|proxy| calls.follow(&proxy.name));
        let check = async {
            environment.reset().await.map_err(Failure::error)?;
            environment.await_health(HEALTHY_ROUNDS, settle).await.map_err(|error| {
                let output = environment.output_of_failed_probes();
                Failure::error(error.map_message(|why| format!("{why}{output}"))).help(UNHEALTHY_START)
            })?;
            let mut calls_of_command = None;
            if experiment.command.is_some() && runs_command {
                let (before, reading) = (calls.counts(), calls.reading());
                let clean = environment.run_clean(Echo::Nowhere, false, std::future::pending()).await;
                calls.measure_rates(&reading);
                subject.limit_command(&clean.map_err(Failure::error)?)?;
                calls_of_command = Some(calls.since(&before));
            }
            Ok((calls_of_command, Upkeep::new(environment, experiment, options.settle.is_none()).await?))
        };
        let (calls_of_command, upkeep) = match unless_stopped(&stage.session, check).await.flatten() {
            Ok(checked) => checked,
            Err(failure) => {
                stage.record().gave_up(&failure);
                return Err(stage.give_up(failure).await);
            }
        };
        subject.invocation.notify(Notice::SearchStarted { name: &experiment.name, seed });
        Ok(Self {
            stage,
            tolerates_unhealthy_baseline: false,
            settle,
            recover: experiment.recover,
            seed,
            began: Instant::now(),
            calls,
            calls_of_command,
            upkeep,
            trials: Vec::new(),
        })
    }

    pub(super) fn environment(&self) -> &SharedEnvironment {
        &self.stage.environment
    }

    pub(super) fn warn(&self, warning: Error) {
        self.stage.runner.invocation().notify(Notice::Warning(warning));
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    /// Runs a trial and adds it to `trials`, then waits for the system to be healthy. `label` says what it
    /// tries, and `subject` is the fault that is being varied.
    pub(super) async fn run(
        &mut self,
        loaded: &Loaded,
        extent: Extent,
        label: &str,
        subject: Option<&str>,
    ) -> Result<Ran, Stop> {
        self.prepare().await?;
        let (result, calls) = self.complete_unstalled(loaded, extent, label).await?;
        self.upkeep.note_trial(&result, &loaded.scenario, self.calls.counts())?;
        let faults_ended = result.fault_log.iter().filter_map(|fault| fault.end_s).fold(0.0, f64::max);
        let watched_for = result.elapsed.saturating_sub(Duration::from_secs_f64(faults_ended));
        let recovered_at = Instant::now() + self.recover.saturating_sub(watched_for);
        self.upkeep.recovered_at = recovered_at;
        let quick = matches!(extent, Extent::Quick { .. });
        let mut trial = if quick { trial::of_quick(&result, subject) } else { trial::of(&result, subject) };
        let healed = self.heal(if quick { 1 } else { HEALTHY_ROUNDS }).await;
        // A trial ends as soon as its verdict is certain, which may be just before the service's exit is seen.
        let has_crashed = std::mem::take(&mut self.upkeep.has_seen_a_crash);
        trial.needed_restart = matches!(healed, Ok(Some(_)));
        let (aftermath, stop) = match healed {
            Ok(aftermath) => (aftermath, None),
            Err(Stop::Outlived(how)) => (Some(how.clone()), Some(Stop::Outlived(how))),
            Err(stop) => (None, Some(stop)),
        };
        if aftermath.is_some() && trial.verdict != Verdict::Violated && trial.landed == trial.faults {
            (trial.verdict, trial.cause) = (Verdict::Violated, Some("recovery".to_owned()));
            "No hypothesis failed, but the system did not become healthy again by itself."
                .clone_into(&mut trial.reason);
        }
        if has_crashed && trial.verdict == Verdict::Violated {
            trial.symptom = Some(Symptom::Crashes);
        }
        self.stage.record().note_trial(&trial);
        self.trials.push(trial);
        Ok(Ran { result, calls, recovered_at, aftermath, stop })
    }

    /// Runs a trial, and repeats it if Squall stalled. A stalled trial may look like a break, or like a proxy that
    /// nothing calls.
    async fn complete_unstalled(
        &mut self,
        loaded: &Loaded,
        extent: Extent,
        label: &str,
    ) -> Result<(RunResult, PhaseCounts), Stop> {
        let give_up = |why: String| Stop::Failed(Failure::new(Exit::Inconclusive, why));
        let mut result = self.complete(loaded, extent, label).await?;
        let mut repeats = 0;
        while let Some(why) = &result.0.stalled {
            if repeats == REPEATS_AFTER_A_STALL {
                return Err(give_up(format!("a trial stalled {} times in a row: {why}", repeats + 1)));
            }
            repeats += 1;
            self.warn(failed!("repeating the trial ({repeats} of {REPEATS_AFTER_A_STALL}): {why}"));
            let again = async {
                self.heal(HEALTHY_ROUNDS).await?;
                self.prepare().await?;
                self.complete(loaded, extent, label).await
            };
            result = again.await.map_err(|stop| match stop {
                // The proxies were stalled too, so the fault may not be to blame.
                Stop::Outlived(how) => give_up(format!("the system stayed unhealthy after a stall: {how}")),
                failed => failed,
            })?;
        }
        Ok(result)
    }

    pub(super) async fn complete(
        &mut self,
        loaded: &Loaded,
        extent: Extent,
        label: &str,
    ) -> Result<(RunResult, PhaseCounts), Stop> {
        let (mut result, mut calls) = self.attempt(loaded, extent, label).await?;
        // A trial's baseline sees more than the check between trials does, such as the load.
        if result.outcome.unhealthy_symptom().is_some() && !self.trials.is_empty() && result.stalled.is_none()
        {
            // A quick trial's baseline is a single sample, and one failure is too little to restart for.
            if matches!(extent, Extent::Quick { .. }) {
                self.heal(HEALTHY_ROUNDS).await?;
                (result, calls) = self.attempt(loaded, extent, label).await?;
            }
            if result.outcome.unhealthy_symptom().is_some() {
                if self.mend().await? {
                    self.trials.last_mut().into_iter().for_each(|last| last.needed_restart = true);
                } else {
                    self.pause(self.settle).await?;
                }
                (result, calls) = self.attempt(loaded, extent, label).await?;
            }
        }
        match (&result.outcome, result.outcome.unhealthy_symptom()) {
            (_, Some(_)) if result.stalled.is_some() => {}
            (_, Some(_)) if self.tolerates_unhealthy_baseline => {}
            (_, Some(why)) if !self.trials.is_empty() => return Err(Stop::Outlived(why.to_owned())),
            (RunEnd::Completed, _) if result.left_behind.is_empty() => {}
            (RunEnd::Completed, _) => {
                return Err(Failure::new(result.exit(), "a fault could not be undone").into());
            }
            (RunEnd::Interrupted { reason }, _) => {
                return Err(Failure::new(result.exit(), format!("interrupted ({reason})")).into());
            }
            (RunEnd::Failed { reason, .. } | RunEnd::Refused { reason }, _) => {
                return Err(Failure::new(result.exit(), reason).into());
            }
        }
        Ok((result, calls))
    }

    async fn attempt(
        &self,
        loaded: &Loaded,
        extent: Extent,
        label: &str,
    ) -> Result<(RunResult, PhaseCounts)> {
        let shared = Some(&self.stage.environment);
        // A container that the last trial killed must have its proxies back.
        self.stage.environment.catch_up().await;
        let admitted =
            unless_stopped(&self.stage.session, self.stage.runner.admission.admit_into(shared, loaded))
                .await??;
        let options = RunOptions {
            purpose: Purpose::Trial {
                tolerates_unhealthy_baseline: self.tolerates_unhealthy_baseline,
                extent,
            },
            seed: Some(self.seed.wrapping_add(self.trials.len() as u64)),
            shared,
        };
        let mut follower = PhaseWatch { watch: &self.calls, counts: PhaseCounts::default() };
        let result = {
            let mut run = std::pin::pin!(self.stage.runner.run_with(
                random::new_id()?,
                Some(SearchRole::Trial { search: self.stage.session.key, label: label.to_owned() }),
                admitted,
                options,
                &mut follower
            ));
            match unless_stopped(&self.stage.session, &mut run).await {
                Ok(result) => result?,
                Err(_) => {
                    self.stage.runner.interrupt("its search was ended");
                    run.await?
                }
            }
        };
        for leftover in &result.left_behind {
            self.stage.runner.invocation().notify(Notice::LeftBehind { run: &result.run_id, leftover });
        }
        Ok((result, follower.counts))
    }

    /// Tells how the last trial went, and about how long the `remaining` ones will take.
    pub(super) fn tell(&self, label: &str, remaining: usize, at_most: Duration) {
        let Some(trial) = self.trials.last() else { return };
        let number = self.trials.len();
        let seconds = self.elapsed().mul_f64(remaining as f64 / number as f64).min(at_most).as_secs() + 1;
        let time_left = (remaining > 0).then(|| Duration::from_secs(seconds));
        self.stage.runner.invocation().notify(Notice::TrialEnded { number, label, trial, time_left });
    }

    /// Ends the search. `stop` is why it ended early, if it did.
    pub(super) async fn finish(mut self, stop: Option<Stop>) -> Finished {
        let trials = std::mem::take(&mut self.trials);
        let outlived = trials.last().filter(|_| matches!(stop, Some(Stop::Outlived(_)))).cloned();
        let (exit, stopped) = match stop {
            None => (Exit::Success, None),
            Some(Stop::Outlived(how)) => {
                (Exit::Violated, Some(format!("the failure outlived its fault: {how}")))
            }
            Some(Stop::Spoilt(why)) => (Exit::Inconclusive, Some(why)),
            Some(Stop::BudgetSpent) => (Exit::Inconclusive, Some("the budget was spent".to_owned())),
            Some(Stop::Failed(failure)) => {
                let headline = failure.error.headline().to_owned();
                self.stage.runner.invocation().notify(Notice::Error(*failure.error));
                (failure.exit, Some(headline))
            }
        };
        let logs = self.stage.environment.logs();
        Finished {
            exit: self.stage.tear_down(stopped.clone()).await.max(exit),
            trials,
            outlived,
            stopped,
            logs,
        }
    }
}
