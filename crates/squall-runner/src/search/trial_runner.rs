//! Runs trials one after another, each an ordinary run, and checks that the system is healthy in between.

use std::time::{Duration, Instant};

use squall_core::event::{Event, RunEnd, Sink, Symptom, UNHEALTHY_START};
use squall_core::exit::Exit;
use squall_core::map::Map;
use squall_core::output::Capture;
use squall_core::result::{RunResult, Verdict};
use squall_core::search::Trial;
use squall_core::{Error, failed};
use squall_engine::{Echo, Purpose};

use super::subject::Subject;
use super::{SearchOptions, trial};
use crate::failure::{Failure, Result};
use crate::files::Loaded;
use crate::notice::Notice;
use crate::random;
use crate::runner::RunOptions;
use crate::stage::{Stage, unless_stopped};

const LEAST_SETTLING: Duration = Duration::from_secs(5);
const REPEATS_AFTER_A_STALL: usize = 2;

pub(super) struct TrialRunner {
    stage: Stage,
    /// Whether a trial goes on although most of its baseline failed.
    tolerates_unhealthy_baseline: bool,
    settle: Duration,
    seed: u64,
    began: Instant,
    /// Whether the latest check of health found that a service had exited.
    has_seen_a_crash: bool,
    pub(super) trials: Vec<Trial>,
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
    Failed(Failure),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

struct Unwatched;

impl Sink for Unwatched {
    fn event(&mut self, _: &Event) {}
}

impl TrialRunner {
    /// Starts the environment of `whole`, and waits until its probes pass. A file's command is then run once with no
    /// fault, which gives `subject` the limits past which it hangs.
    pub(super) async fn open(
        subject: &mut Subject,
        whole: &Loaded,
        options: &SearchOptions,
        tolerates_unhealthy_baseline: bool,
    ) -> Result<Self> {
        let experiment = &whole.scenario.experiment;
        let seed = random::seed(options.seed)?;
        let stage = Stage::open(&subject.invocation, whole, &options.grants, seed).await?;
        let settle = options.settle.unwrap_or(experiment.recover.max(LEAST_SETTLING));
        let environment = &stage.environment;
        let check = async {
            environment.await_health(settle).await.map_err(|error| {
                let output = environment.output_of_failed_probes();
                Failure::error(error.map_message(|why| format!("{why}{output}"))).help(UNHEALTHY_START)
            })?;
            if experiment.command.is_some() && subject.survey.is_none() {
                let clean = environment.run_clean(Echo::Nowhere, false, std::future::pending()).await;
                subject.limit_command(&clean.map_err(Failure::error)?)?;
            }
            Ok(())
        };
        if let Err(failure) = unless_stopped(&stage.session, check).await.flatten() {
            return Err(stage.give_up(failure).await);
        }
        subject.invocation.notify(Notice::SearchStarted { name: &experiment.name, seed });
        Ok(Self {
            stage,
            tolerates_unhealthy_baseline,
            settle,
            seed,
            began: Instant::now(),
            has_seen_a_crash: false,
            trials: Vec::new(),
        })
    }

    /// What has been called since the environment was started, if it discovers dependencies.
    pub(super) async fn map(&self) -> Option<Map> {
        self.stage.environment.map().await
    }

    fn warn(&self, warning: Error) {
        self.stage.runner.invocation().notify(Notice::Warning(warning));
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    /// Runs and records a trial, then waits for the system to be healthy. `subject` is the fault that is being varied.
    ///
    /// The trial is returned with the reason why no other can follow it, if there is one.
    pub(super) async fn run(
        &mut self,
        loaded: &Loaded,
        subject: Option<&str>,
    ) -> Result<(&mut Trial, Result<(), Stop>), Stop> {
        let mut trial = trial::of(&self.complete_unstalled(loaded).await?, subject);
        let healed = self.heal().await;
        // A trial ends as soon as its verdict is certain, which may be just before the service's exit is seen.
        if std::mem::take(&mut self.has_seen_a_crash) && trial.verdict == Verdict::Violated {
            trial.symptom = Some(Symptom::Crashes);
        }
        trial.needed_restart = matches!(healed, Ok(true));
        let is_no_break_yet = trial.verdict != Verdict::Violated && trial.landed == trial.faults;
        if (trial.verdict == Verdict::Held || is_no_break_yet)
            && matches!(healed, Ok(true) | Err(Stop::Outlived(_)))
        {
            (trial.verdict, trial.cause) = (Verdict::Violated, Some("recovery".to_owned()));
            "No hypothesis failed, but the system did not become healthy again by itself."
                .clone_into(&mut trial.reason);
        }
        Ok((self.trials.push_mut(trial), healed.map(drop)))
    }

    /// Runs a trial, and repeats it if Squall stalled. A stalled trial may look like a break, or like a proxy that
    /// nothing calls.
    async fn complete_unstalled(&mut self, loaded: &Loaded) -> Result<RunResult, Stop> {
        let give_up = |why: String| Stop::Failed(Failure::new(Exit::Inconclusive, why));
        let mut result = self.complete(loaded).await?;
        let mut repeats = 0;
        while let Some(why) = &result.stalled {
            if repeats == REPEATS_AFTER_A_STALL {
                return Err(give_up(format!("a trial stalled {} times in a row: {why}", repeats + 1)));
            }
            repeats += 1;
            self.warn(failed!("repeating the trial ({repeats} of {REPEATS_AFTER_A_STALL}): {why}"));
            let again = async {
                self.heal().await?;
                self.complete(loaded).await
            };
            result = again.await.map_err(|stop| match stop {
                // The proxies were stalled too, so the fault may not be to blame.
                Stop::Outlived(how) => give_up(format!("the system stayed unhealthy after a stall: {how}")),
                failed => failed,
            })?;
        }
        Ok(result)
    }

    async fn complete(&mut self, loaded: &Loaded) -> Result<RunResult, Stop> {
        let mut result = self.attempt(loaded).await?;
        // A trial's baseline sees more than the check between trials does, such as the load.
        if result.outcome.unhealthy_symptom().is_some() && !self.trials.is_empty() && result.stalled.is_none()
        {
            if self.restart().await? {
                if let Some(last) = self.trials.last_mut() {
                    last.needed_restart = true;
                }
            } else {
                unless_stopped(&self.stage.session, tokio::time::sleep(self.settle)).await?;
            }
            result = self.attempt(loaded).await?;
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
        Ok(result)
    }

    async fn attempt(&self, loaded: &Loaded) -> Result<RunResult> {
        let shared = Some(&self.stage.environment);
        let admitted =
            unless_stopped(&self.stage.session, self.stage.runner.admission.admit_into(shared, loaded))
                .await??;
        let options = RunOptions {
            purpose: Purpose::Trial { tolerates_unhealthy_baseline: self.tolerates_unhealthy_baseline },
            seed: Some(self.seed.wrapping_add(self.trials.len() as u64)),
            shared,
        };
        let mut follower = Unwatched;
        let mut run =
            std::pin::pin!(self.stage.runner.run_with(random::new_id()?, admitted, options, &mut follower));
        let result = match unless_stopped(&self.stage.session, &mut run).await {
            Ok(result) => result?,
            Err(_) => {
                self.stage.runner.interrupt("its search was ended");
                run.await?
            }
        };
        for leftover in &result.left_behind {
            self.stage.runner.invocation().notify(Notice::LeftBehind { run: &result.run_id, leftover });
        }
        Ok(result)
    }

    /// Tells how the last trial went, and about how long the `remaining` ones will take.
    pub(super) fn tell(&self, label: &str, remaining: usize, at_most: Duration) {
        let Some(trial) = self.trials.last() else { return };
        let number = self.trials.len();
        let seconds = self.elapsed().mul_f64(remaining as f64 / number as f64).min(at_most).as_secs() + 1;
        let time_left = (remaining > 0).then(|| Duration::from_secs(seconds));
        self.stage.runner.invocation().notify(Notice::TrialEnded { number, label, trial, time_left });
    }

    /// Waits until the system is healthy. Returns true if that took a restart of its services.
    async fn heal(&mut self) -> Result<bool, Stop> {
        let mut health =
            unless_stopped(&self.stage.session, self.stage.environment.await_health(self.settle)).await?;
        self.stage.environment.warnings().into_iter().for_each(|warning| self.warn(Error::failed(warning)));
        self.has_seen_a_crash = self.stage.environment.has_dead_service();
        let has_restarted = health.is_err() && self.restart().await?;
        if has_restarted {
            health =
                unless_stopped(&self.stage.session, self.stage.environment.await_health(self.settle)).await?;
        }
        health.map(|()| has_restarted).map_err(|error| Stop::Outlived(error.to_string()))
    }

    /// Restarts the services. Returns false if there are none.
    async fn restart(&mut self) -> Result<bool, Stop> {
        let restarted =
            unless_stopped(&self.stage.session, self.stage.environment.restart_services()).await?;
        // The reports have room for only one line of this error.
        let has_restarted = restarted.map_err(|error| Stop::Outlived(error.one_line()))?;
        if has_restarted {
            self.warn(failed!(
                "the system did not become healthy again by itself, so its services were restarted"
            ));
        }
        Ok(has_restarted)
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
