//! Runs trials one after another, each an ordinary run, and checks that the system is healthy in between.

use std::sync::Arc;
use std::time::{Duration, Instant};

use squall_core::event::{Event, RunEnd, Sink, UNHEALTHY_START};
use squall_core::exit::Exit;
use squall_core::output::Capture;
use squall_core::result::{RunResult, Verdict};
use squall_core::search::Trial;
use squall_core::{Error, failed};
use squall_engine::{Purpose, SharedEnvironment};
use squall_journal::{RecordedEnd, RunType, Status};

use super::{SearchOptions, trial};
use crate::admission::Admission;
use crate::failure::{Failure, Result};
use crate::files::{Loaded, announce_commands};
use crate::invocation::Invocation;
use crate::notice::Notice;
use crate::random;
use crate::runner::{RunOptions, Runner};
use crate::store::Session;

const LEAST_SETTLING: Duration = Duration::from_secs(5);
const REPEATS_AFTER_A_STALL: usize = 2;

pub(super) struct TrialRunner {
    runner: Runner,
    session: Arc<Session>,
    environment: SharedEnvironment,
    /// Whether a trial goes on although most of its baseline failed.
    tolerates_unhealthy_baseline: bool,
    settle: Duration,
    seed: u64,
    began: Instant,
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
    /// Starts the environment of `whole`, and waits until its probes pass.
    pub(super) async fn open(
        invocation: &Invocation,
        whole: &Loaded,
        options: &SearchOptions,
        tolerates_unhealthy_baseline: bool,
    ) -> Result<Self> {
        let scenario = &whole.scenario;
        let admission =
            Admission::open(invocation, options.grants.clone(), std::slice::from_ref(whole)).await?;
        let admitted = admission.admit(whole).await?;
        announce_commands(invocation, scenario);
        let runner = Runner::new(admission)?;
        let seed = random::seed(options.seed)?;
        let session = runner.begin(random::new_id()?, RunType::Search, &scenario.experiment)?;
        let context = runner.context(&session, admitted, Purpose::Verdict, seed);
        let settle = options.settle.unwrap_or(scenario.experiment.recover.max(LEAST_SETTLING));
        let mut this = Self {
            runner,
            session: session.clone(),
            environment: SharedEnvironment::new(scenario, context),
            tolerates_unhealthy_baseline,
            settle,
            seed,
            began: Instant::now(),
            trials: Vec::new(),
        };
        let start = async {
            session.mark_active(None)?;
            this.environment.set_up().await.map_err(Failure::error)?;
            this.environment.await_health(settle).await.map_err(|error| {
                let output = this.environment.output_of_failed_probes();
                Failure::error(error.map_message(|why| format!("{why}{output}"))).help(UNHEALTHY_START)
            })
        };
        if let Err(failure) = unless_stopped(&session, start).await.flatten() {
            let exit = this.tear_down(Some(failure.to_string())).await;
            return Err(failure.at_least(exit));
        }
        invocation.notify(Notice::SearchStarted { name: &scenario.experiment.name, seed });
        this.began = Instant::now();
        Ok(this)
    }

    fn warn(&self, warning: Error) {
        self.runner.invocation().notify(Notice::Warning(warning));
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
                unless_stopped(&self.session, tokio::time::sleep(self.settle)).await?;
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
        let shared = Some(&self.environment);
        let admitted =
            unless_stopped(&self.session, self.runner.admission.admit_into(shared, loaded)).await??;
        let options = RunOptions {
            purpose: Purpose::Trial { tolerates_unhealthy_baseline: self.tolerates_unhealthy_baseline },
            seed: Some(self.seed.wrapping_add(self.trials.len() as u64)),
            shared,
        };
        let mut follower = Unwatched;
        let mut run =
            std::pin::pin!(self.runner.run_with(random::new_id()?, admitted, options, &mut follower));
        let result = match unless_stopped(&self.session, &mut run).await {
            Ok(result) => result?,
            Err(_) => {
                self.runner.interrupt("its search was ended");
                run.await?
            }
        };
        for leftover in &result.left_behind {
            self.runner.invocation().notify(Notice::LeftBehind { run: &result.run_id, leftover });
        }
        Ok(result)
    }

    /// Tells how the last trial went, and about how long the `remaining` ones will take.
    pub(super) fn tell(&self, label: &str, remaining: usize, at_most: Duration) {
        let Some(trial) = self.trials.last() else { return };
        let number = self.trials.len();
        let seconds = self.elapsed().mul_f64(remaining as f64 / number as f64).min(at_most).as_secs() + 1;
        let time_left = (remaining > 0).then(|| Duration::from_secs(seconds));
        self.runner.invocation().notify(Notice::TrialEnded { number, label, trial, time_left });
    }

    /// Waits until the system is healthy. Returns true if that took a restart of its services.
    async fn heal(&mut self) -> Result<bool, Stop> {
        let mut health = unless_stopped(&self.session, self.environment.await_health(self.settle)).await?;
        self.environment.warnings().into_iter().for_each(|warning| self.warn(Error::failed(warning)));
        let has_restarted = health.is_err() && self.restart().await?;
        if has_restarted {
            health = unless_stopped(&self.session, self.environment.await_health(self.settle)).await?;
        }
        health.map(|()| has_restarted).map_err(|error| Stop::Outlived(error.to_string()))
    }

    /// Restarts the services. Returns false if there are none.
    async fn restart(&mut self) -> Result<bool, Stop> {
        let restarted = unless_stopped(&self.session, self.environment.restart_services()).await?;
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
                self.runner.invocation().notify(Notice::Error(*failure.error));
                (failure.exit, Some(headline))
            }
        };
        let logs = self.environment.logs();
        Finished { exit: self.tear_down(stopped.clone()).await.max(exit), trials, outlived, stopped, logs }
    }

    /// Stops the environment, and ends the search's record. The exit code says whether anything was left behind.
    async fn tear_down(self, error: Option<String>) -> Exit {
        let leftovers = self.environment.tear_down().await;
        for leftover in &leftovers {
            self.runner.invocation().notify(Notice::LeftBehind { run: &self.session.id, leftover });
        }
        self.session.end(&RecordedEnd { status: Status::Undone, error, verdict: None }).await;
        if leftovers.is_empty() { Exit::Success } else { Exit::LeftBehind }
    }
}

/// Gives up on `work` at a signal, a `halt` or a `destroy` of the search.
async fn unless_stopped<T>(session: &Session, work: impl Future<Output = T>) -> Result<T> {
    let mut requests = session.stop_requests();
    let stop = async { requests.wait_for(Option::is_some).await.ok().and_then(|stop| stop.clone()) };
    tokio::select! {
        biased;
        stop = stop => {
            let reason = match &stop {
                Some(RunEnd::Interrupted { reason }) => reason,
                _ => "by `squall destroy`",
            };
            Err(Failure::new(Exit::Interrupted, format!("interrupted ({reason})")))
        }
        result = work => Ok(result),
    }
}
