//! Looks after the system between trials, so that what one trial did is never blamed on the next.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use squall_core::outline::Mode;
use squall_core::result::RunResult;
use squall_core::scenario::{Experiment, Scenario};
use squall_core::units::format_duration;
use squall_core::words::quote;
use squall_core::{Error, failed};
use squall_engine::SharedEnvironment;

use super::calls::{Call, Calls, Counts};
use super::targets::proxy_of;
use super::trial_runner::{Stop, TrialRunner};
use crate::failure::{Failure, Result};
use crate::notice::Notice;
use crate::stage::unless_stopped;

/// The system counts as healthy after this many healthy rounds of samples in a row.
pub(super) const HEALTHY_ROUNDS: usize = 3;
/// How long a call may trail the answer to its request.
const TRAIL: Duration = Duration::from_millis(20);
/// The time with no request under way between two rounds of traffic. A call in it comes from the background.
const IDLE: Duration = Duration::from_millis(60);
/// How long a circuit breaker may take to close, unless `--settle` is given.
const LONGEST_COOLDOWN: Duration = Duration::from_secs(90);
/// How long to wait for a breaker that is known to be slow, before a restart closes it.
const SHORT_COOLDOWN: Duration = Duration::from_millis(200);

pub(super) struct Upkeep {
    closing: Vec<Closing>,
    /// The calls that every request makes with no fault.
    steady: Calls,
    /// The proxies of the last trial's faults, each with its fault's name, and the counts of calls as it ended.
    faulted: Option<(BTreeMap<String, String>, Counts)>,
    waits_out_cooldowns: bool,
    /// Whether the latest check of health found that a service had exited.
    pub(super) has_seen_a_crash: bool,
    /// How often the system had to be mended, because it did not become healthy again by itself.
    pub(super) mendings: usize,
    /// The proxies that were called again only after a restart, although the system was healthy.
    pub(super) abandoned: BTreeSet<String>,
    /// The proxies that were called again by themselves, but only after `--settle`, with the faults that did that.
    slow_to_return: BTreeMap<String, BTreeSet<String>>,
    /// When the time to recover from the last trial is over.
    pub(super) recovered_at: Instant,
    /// Whether the search fails anyway. Until then, no restart may cut short what a trial still does to the services.
    pub(super) has_failed: bool,
}

/// One of the scenario's closing probes.
struct Closing {
    index: usize,
    name: String,
    has_passed: bool,
    /// Whether it passed just before the first trial, and so must before each. `None` until then.
    is_checked: Option<bool>,
}

/// What the system calls with no fault.
#[derive(Default)]
pub(super) struct CleanCalls {
    pub(super) steady: Calls,
    /// All dependencies that were called, and the routes and statements that were called more than once.
    pub(super) seen: Calls,
    /// How often each steady call is made by one round of requests, at least.
    pub(super) times: BTreeMap<Call, u64>,
}

impl Upkeep {
    pub(super) async fn new(
        environment: &SharedEnvironment,
        experiment: &Experiment,
        waits_out_cooldowns: bool,
    ) -> Result<Self> {
        let mut closing = Vec::new();
        for (index, probe) in
            experiment.probes.iter().enumerate().filter(|(_, probe)| probe.outline.mode == Mode::End)
        {
            let has_passed = environment.sample(index).await.map_err(Failure::error)?.is_none();
            closing.push(Closing { index, name: probe.outline.name.clone(), has_passed, is_checked: None });
        }
        Ok(Self {
            closing,
            steady: Calls::new(),
            faulted: None,
            waits_out_cooldowns,
            has_seen_a_crash: false,
            mendings: 0,
            abandoned: BTreeSet::new(),
            slow_to_return: BTreeMap::new(),
            recovered_at: Instant::now(),
            has_failed: false,
        })
    }

    /// Whether each closing probe can pass without the traffic and the faults of a whole run.
    pub(super) fn closing_probes_pass(&self) -> bool {
        self.closing.iter().all(|closing| closing.has_passed)
    }

    /// Fails if the trial's verdict rests on a closing probe that has never passed.
    pub(super) fn note_trial(
        &mut self,
        result: &RunResult,
        scenario: &Scenario,
        counts: Counts,
    ) -> Result<(), Stop> {
        let faults = scenario.experiment.faults.iter();
        let proxies = faults
            .filter_map(|fault| Some((proxy_of(fault, scenario)?.to_owned(), fault.outline.name.clone())));
        self.faulted = Some((proxies.collect(), counts));
        for closing in &mut self.closing {
            let Some(probe) = result.probe_summary.get(closing.index).filter(|probe| probe.samples > 0)
            else {
                continue;
            };
            if let Some(why) = probe.end_error.as_ref().filter(|_| !closing.has_passed) {
                return Err(Stop::Spoilt(format!(
                    "the closing probe {} fails with no fault too ({why}); put the data back, or add a `reset` command that does",
                    quote(&closing.name)
                )));
            }
            closing.has_passed = true;
        }
        Ok(())
    }
}

impl TrialRunner {
    async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T> {
        unless_stopped(&self.stage.session, work).await?.map_err(Failure::error)
    }

    pub(super) async fn pause(&self, time: Duration) -> Result<()> {
        let pause = async {
            tokio::time::sleep(time).await;
            // The calls are counted after each pause.
            self.environment().catch_up().await;
        };
        unless_stopped(&self.stage.session, pause).await
    }

    /// Sends one round of the scenario's requests, and waits for the calls that trail them.
    async fn send_traffic(&self) -> Result<()> {
        self.unless_stopped(self.environment().send_traffic()).await?;
        self.pause(TRAIL).await
    }

    /// Sends the scenario's requests with no fault, and tells their calls from those of the background.
    pub(super) async fn learn_calls(&mut self, rounds: usize) -> Result<CleanCalls> {
        let (first, reading) = (self.calls.counts(), self.calls.reading());
        let mut steady: Option<BTreeMap<Call, u64>> = None;
        for _ in 0..if self.calls.follows_any() { rounds } else { 0 } {
            let before = self.calls.counts();
            self.send_traffic().await?;
            let after = self.calls.counts();
            self.pause(IDLE).await?;
            let own = &after.more_than(&before, 1) - &self.calls.since(&after);
            let fewest = own.into_iter().filter_map(|call| {
                let earlier = steady.as_ref().map_or(Some(&u64::MAX), |steady| steady.get(&call))?;
                let times = after.times(&call, &before).min(*earlier);
                Some((call, times))
            });
            steady = Some(fewest.collect());
        }
        self.calls.measure_rates(&reading);
        let times = steady.unwrap_or_default();
        self.upkeep.steady = times.keys().cloned().collect();
        Ok(CleanCalls { steady: self.upkeep.steady.clone(), seen: self.seen_since(&first), times })
    }

    /// The dependencies that were called since then, and the routes and statements that were called more than once.
    pub(super) fn seen_since(&self, earlier: &Counts) -> Calls {
        let now = self.calls.counts();
        let dependencies = now.more_than(earlier, 1).into_iter().filter(|(_, part)| part.is_none());
        dependencies.chain(now.more_than(earlier, 2)).collect()
    }

    /// Brings the system back to how it was before the first trial.
    pub(super) async fn prepare(&mut self) -> Result<(), Stop> {
        let has_reset = self.unless_stopped(self.environment().reset()).await?;
        if has_reset {
            self.heal(1).await?;
        }
        self.await_steady_calls().await?;
        for place in 0..self.upkeep.closing.len() {
            let Closing { index, is_checked, .. } = self.upkeep.closing[place];
            let deadline = Instant::now() + self.settle;
            let failure = loop {
                let failure = self.unless_stopped(self.environment().sample(index)).await?;
                if failure.is_none() || is_checked != Some(true) || Instant::now() >= deadline {
                    break failure;
                }
                self.pause(IDLE).await?;
            };
            let closing = &mut self.upkeep.closing[place];
            if let (Some(why), true) = (&failure, *closing.is_checked.get_or_insert(failure.is_none())) {
                let remedy = if has_reset {
                    "make `reset` put its data back"
                } else {
                    "add a `reset` command that puts the data back"
                };
                return Err(Stop::Spoilt(format!(
                    "an earlier trial has spoilt the closing probe {}, which now fails with no fault ({why}); {remedy}",
                    quote(&closing.name)
                )));
            }
        }
        Ok(())
    }

    /// Waits until requests call the dependencies of the last faults again. While a circuit breaker is open, a
    /// fallback would look like a dependency that the service cannot do without.
    async fn await_steady_calls(&mut self) -> Result<(), Stop> {
        let Some((proxies, counts)) = self.upkeep.faulted.take() else { return Ok(()) };
        let awaited: Calls =
            self.upkeep.steady.iter().filter(|(proxy, _)| proxies.contains_key(proxy)).cloned().collect();
        let can_restart = self.environment().has_services();
        let longest =
            if self.upkeep.waits_out_cooldowns { self.settle.max(LONGEST_COOLDOWN) } else { self.settle };
        let began = Instant::now();
        let mut late = None;
        while let Some((proxy, _)) = (&awaited - &self.calls.since(&counts)).pop_first() {
            if self.environment().has_dead_service() {
                return self.heal(1).await.map(drop);
            }
            // A restart is quicker than the wait, which can no longer change the verdict.
            let waited_out = self.upkeep.slow_to_return.get(&proxy);
            let is_known = self.upkeep.abandoned.contains(&proxy)
                || waited_out
                    .is_some_and(|faults| self.upkeep.has_failed || faults.contains(&proxies[&proxy]));
            if is_known && can_restart && began.elapsed() >= SHORT_COOLDOWN {
                return self.refresh().await;
            }
            if began.elapsed() >= longest {
                let what = format!(
                    "{} was not called again within {} of its fault",
                    quote(&proxy),
                    format_duration(longest)
                );
                if !can_restart {
                    return Err(Stop::Spoilt(format!(
                        "{what}; if a circuit breaker stays open for longer, raise --settle"
                    )));
                }
                self.warn(failed!("{what}, so the services are restarted"));
                self.upkeep.abandoned.insert(proxy);
                return self.refresh().await;
            }
            if began.elapsed() >= self.settle && late.is_none() {
                let note = format!(
                    "waiting for {} to be called again, as when a circuit breaker closes",
                    quote(&proxy)
                );
                self.stage.runner.invocation().notify(Notice::Note(&note));
                late = Some(proxy);
            }
            self.send_traffic().await?;
        }
        if let Some(proxy) = late {
            let fault = proxies[&proxy].clone();
            self.upkeep.slow_to_return.entry(proxy).or_default().insert(fault);
        }
        Ok(())
    }

    /// Restarts the services to clear what they remember, or gives a system that Squall did not start time to forget.
    pub(super) async fn refresh(&mut self) -> Result<(), Stop> {
        let Upkeep { recovered_at, has_failed, .. } = self.upkeep;
        if self.environment().has_services() && !has_failed {
            self.watch(recovered_at, &Calls::new(), recovered_at).await?;
        }
        if !self.restart().await? {
            self.pause(self.settle).await?;
        }
        self.heal(HEALTHY_ROUNDS).await.map(drop)
    }

    /// Sends traffic with no fault until `until`, and then until `latest` for as long as a call in `awaited` is missing.
    /// Gives the calls that it saw.
    pub(super) async fn watch(
        &mut self,
        until: Instant,
        awaited: &Calls,
        latest: Instant,
    ) -> Result<Calls, Stop> {
        let before = self.calls.counts();
        let mut has_waited = false;
        loop {
            let is_waiting = Instant::now() < latest && !awaited.is_subset(&self.calls.since(&before));
            if self.environment().has_dead_service() || !(is_waiting || Instant::now() < until) {
                break;
            }
            self.send_traffic().await?;
            self.pause(IDLE).await?;
            has_waited = true;
        }
        let calls = self.calls.since(&before);
        if has_waited || self.environment().has_dead_service() {
            self.heal(HEALTHY_ROUNDS).await?;
        }
        Ok(calls)
    }

    /// Waits until the system is healthy. If it had to be mended, this gives how it showed that it was not.
    pub(super) async fn heal(&mut self, rounds: usize) -> Result<Option<String>, Stop> {
        let health =
            unless_stopped(&self.stage.session, self.environment().await_health(rounds, self.settle)).await?;
        self.environment().warnings().into_iter().for_each(|warning| self.warn(Error::failed(warning)));
        self.upkeep.has_seen_a_crash = self.environment().has_dead_service();
        let Err(mut error) = health else { return Ok(None) };
        if self.mend().await? {
            let health = self.environment().await_health(HEALTHY_ROUNDS, self.settle);
            match unless_stopped(&self.stage.session, health).await? {
                Ok(()) => return Ok(Some(error.one_line())),
                Err(still) => error = still,
            }
        }
        Err(Stop::Outlived(error.to_string()))
    }

    /// Restarts the services and runs `reset`. Returns false if the scenario has neither.
    pub(super) async fn mend(&mut self) -> Result<bool, Stop> {
        let has_restarted = self.restart().await?;
        let has_reset = self.unless_stopped(self.environment().reset()).await?;
        if has_restarted || has_reset {
            let what = if has_restarted { "its services were restarted" } else { "it was reset" };
            self.warn(failed!("the system did not become healthy again by itself, so {what}"));
            self.upkeep.mendings += 1;
        }
        Ok(has_restarted || has_reset)
    }

    /// Returns false if there are no services.
    async fn restart(&mut self) -> Result<bool, Stop> {
        let restarted =
            unless_stopped(&self.stage.session, self.stage.environment.restart_services()).await?;
        // The reports have room for only one line of this error.
        restarted.map_err(|error| Stop::Outlived(error.one_line()))
    }
}
