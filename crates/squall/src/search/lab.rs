//! Runs trials one after another, each an ordinary run, and sees that the system is healthy in between.

use std::sync::Arc;
use std::time::{Duration, Instant};

use squall_core::event::{Event, RunEnd, Sink};
use squall_core::exit::Exit;
use squall_core::result::{RunResult, Verdict};
use squall_core::search::Trial;
use squall_core::units::format_duration;
use squall_core::words::printable;
use squall_engine::{Bench, unhealthy_start};
use squall_journal::{Ending, RunType, Status};

use super::{SearchFlags, trial};
use crate::failure::{CommandResult, Failure};
use crate::load::{Loaded, announce_commands};
use crate::output;
use crate::runner::{self, Runner};
use crate::state::{Session, Store};

const LEAST_SETTLING: Duration = Duration::from_secs(5);
const REPEATS_AFTER_A_STALL: usize = 2;

pub(crate) struct Lab {
    store: Arc<Store>,
    runner: Runner,
    session: Arc<Session>,
    bench: Bench,
    settle: Duration,
    seed: u64,
    began: Instant,
    pub(crate) trials: Vec<Trial>,
}

/// Why no further trial can be run.
pub(crate) enum Stop {
    /// The last trial's failure outlived its faults. It says how that shows.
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

impl Lab {
    /// Starts the proxies and services of `whole`, and waits until its probes pass.
    pub(crate) async fn open(whole: &Loaded, flags: &SearchFlags) -> CommandResult<Self> {
        let store = Store::open()?;
        let grants = flags.grants.grants();
        let scenario = &whole.scenario;
        crate::places::check(std::slice::from_ref(whole), &grants)?;
        runner::tidy(&store).await?;
        runner::admit(&store, whole, &grants).await?;
        announce_commands(scenario);
        let (runner, seed) = (Runner::new(store.clone(), grants)?, runner::seed(flags.seed)?);
        let session = runner.begin(runner::new_id()?, RunType::Search, scenario)?;
        let bench = Bench::new(scenario.clone(), runner.setting(&session, whole, seed));
        let settle = flags.settle.map_or(scenario.experiment.recover.max(LEAST_SETTLING), |settle| settle.0);
        let mut lab =
            Self { store, runner, session, bench, settle, seed, began: Instant::now(), trials: Vec::new() };
        let start = async {
            lab.session.mark_active(None)?;
            lab.bench.set_up().await.map_err(Failure::error)?;
            lab.bench.await_health(settle).await.map_err(|why| {
                Failure::error(why).help("the system was unhealthy before any fault, so nothing was injected")
            })
        };
        let session = lab.session.clone();
        if let Err(failure) = unless_stopped(&session, start).await.flatten() {
            let exit = lab.close(Some(&failure.message)).await;
            return Err(Failure { exit: failure.exit.max(exit), ..failure });
        }
        output::notice(&format!("{} (seed {seed})", printable(&scenario.experiment.name)));
        lab.began = Instant::now();
        Ok(lab)
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    /// Adds a trial, and sees that the system is healthy after it. `subject` is the fault that is being varied.
    ///
    /// Beside a trial there may be a reason why no other can follow it.
    pub(crate) async fn run(
        &mut self,
        loaded: Loaded,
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

    /// A trial that stalled may look like a break, or like a proxy that nothing calls, so it is not kept.
    async fn complete_unstalled(&mut self, mut loaded: Loaded) -> Result<RunResult, Stop> {
        let give_up = |why: String| Stop::Failed(Failure::new(Exit::Inconclusive, why));
        let mut result = self.complete(&mut loaded).await?;
        let mut repeats = 0;
        while let Some(why) = &result.stalled {
            if repeats == REPEATS_AFTER_A_STALL {
                return Err(give_up(format!("a trial stalled {} times in a row: {why}", repeats + 1)));
            }
            repeats += 1;
            output::warning(&format!("repeating the trial ({repeats} of {REPEATS_AFTER_A_STALL}): {why}"));
            let again = async {
                self.heal().await?;
                self.complete(&mut loaded).await
            };
            result = again.await.map_err(|stop| match stop {
                // The proxies stood still too, so the fault may not be to blame.
                Stop::Outlived(how) => give_up(format!("the system stayed unhealthy after a stall: {how}")),
                failed => failed,
            })?;
        }
        Ok(result)
    }

    async fn complete(&mut self, loaded: &mut Loaded) -> Result<RunResult, Stop> {
        let scenario = &mut loaded.scenario;
        (scenario.is_trial, scenario.environment.proxies, scenario.environment.services) = (true, Vec::new(), Vec::new());
        loaded.resources = self.bench.resources();
        let mut result = self.attempt(loaded).await?;
        // Its baseline sees more than the check between trials does, such as the load.
        if unhealthy_start(&result.outcome).is_some() && !self.trials.is_empty() && result.stalled.is_none() {
            if self.restart().await? {
                if let Some(last) = self.trials.last_mut() {
                    last.needed_restart = true;
                }
            } else {
                unless_stopped(&self.session, tokio::time::sleep(self.settle)).await?;
            }
            result = self.attempt(loaded).await?;
        }
        match (&result.outcome, unhealthy_start(&result.outcome)) {
            (_, Some(_)) if result.stalled.is_some() => {}
            (_, Some(_)) if loaded.scenario.tolerates_unhealthy_baseline => {}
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

    async fn attempt(&mut self, loaded: &Loaded) -> CommandResult<RunResult> {
        unless_stopped(&self.session, runner::admit(&self.store, loaded, self.runner.grants())).await??;
        let seed = self.seed.wrapping_add(self.trials.len() as u64);
        let mut follower = Unwatched;
        let mut run = std::pin::pin!(self.runner.run(runner::new_id()?, loaded, Some(seed), &mut follower));
        let result = match unless_stopped(&self.session, &mut run).await {
            Ok(result) => result?,
            Err(_) => {
                self.runner.interrupt("its search was ended");
                run.await?
            }
        };
        result.left_behind.iter().for_each(|left| output::left_behind(&result.run_id, left));
        Ok(result)
    }

    /// Says how the last trial went, and how long about `remaining` more will take.
    pub(crate) fn tell(&self, what: &str, remaining: usize, at_most: Duration) {
        let (Some(trial), done) = (self.trials.last(), self.trials.len()) else { return };
        let how = match (trial.verdict, &trial.cause) {
            (Verdict::Violated, Some(cause)) => format!("broke: {cause}"),
            (Verdict::Held, _) => "held".to_owned(),
            _ if trial.landed.is_empty() => "touched nothing".to_owned(),
            _ if trial.landed.len() < trial.faults.len() => {
                format!("only {} landed", trial.landed.join(" + "))
            }
            _ => format!("inconclusive: {}", trial.reason),
        };
        let left = self.elapsed().mul_f64(remaining as f64 / done as f64).min(at_most).as_secs() + 1;
        let left = format_duration(Duration::from_secs(left));
        let left = if remaining == 0 { String::new() } else { format!(" (about {left} left)") };
        let again = if trial.confirmation { " again" } else { "" };
        output::notice(&printable(&format!("{done:>4}  {what}{again}: {how}{left}")));
    }

    /// Waits until the system is healthy. True if that took a restart of its services.
    async fn heal(&mut self) -> Result<bool, Stop> {
        let mut health = unless_stopped(&self.session, self.bench.await_health(self.settle)).await?;
        self.bench.warnings().iter().for_each(|warning| output::warning(warning));
        let has_restarted = health.is_err() && self.restart().await?;
        if has_restarted {
            health = unless_stopped(&self.session, self.bench.await_health(self.settle)).await?;
        }
        health.map(|()| has_restarted).map_err(Stop::Outlived)
    }

    /// False if there are no services.
    async fn restart(&mut self) -> Result<bool, Stop> {
        let restarted = unless_stopped(&self.session, self.bench.restart_services()).await?;
        // The reports have one line for it.
        let has_restarted = restarted.map_err(|why| Stop::Outlived(why.replace("\nhelp: ", "; ")))?;
        if has_restarted {
            output::warning(
                "the system did not become healthy again by itself, so its services were restarted",
            );
        }
        Ok(has_restarted)
    }

    /// Takes everything down. The exit says whether anything was left behind.
    pub(crate) async fn close(self, error: Option<&str>) -> Exit {
        let leftovers = self.bench.strike().await;
        leftovers.iter().for_each(|left| output::left_behind(&self.session.id, left));
        self.session
            .end(&Ending { status: Status::Undone, error: error.map(str::to_owned), verdict: None })
            .await;
        if leftovers.is_empty() { Exit::Success } else { Exit::LeftBehind }
    }
}

/// Gives up on `work` at a signal, a `halt` or a `destroy` of the search.
async fn unless_stopped<T>(session: &Session, work: impl Future<Output = T>) -> CommandResult<T> {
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

impl Stop {
    /// Prints it, and gives its exit code and its words.
    pub(crate) fn announce(&self) -> (Exit, String) {
        match self {
            Self::Outlived(how) => (Exit::Violated, format!("the failure outlived its fault: {how}")),
            Self::Failed(failure) => {
                output::error(&failure.message);
                (failure.exit, failure.message.lines().next().unwrap_or_default().to_owned())
            }
        }
    }
}
