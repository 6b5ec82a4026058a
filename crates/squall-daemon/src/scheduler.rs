//! The one loop that decides what runs when. It never waits for a run, a file, a log or a webhook.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use squall_core::event::RunEnd;
use squall_core::exit::Exit;
use squall_core::scenario::Recurrence;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::clock::{Clock, Now};
use super::job::{Attempt, Dispatcher, Job};
use super::metrics::{Metrics, Skip};
use super::webhook::Webhook;

/// The loop's longest sleep, which is how soon it notices a `resume` or a change of the wall clock.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

struct Entry {
    job: Arc<Job>,
    clock: Clock,
}

struct Finished {
    job: Arc<Job>,
    attempt: Attempt,
    took: Duration,
}

pub(crate) struct Scheduler {
    dispatcher: Arc<Dispatcher>,
    metrics: Arc<Metrics>,
    webhook: Option<Webhook>,
    most_parallel: usize,
    entries: BTreeMap<String, Entry>,
    /// The names of the jobs that are due and wait for a free slot. Each is here at most once.
    queue: VecDeque<String>,
    /// The running jobs. They are tracked by name, so that not even a scenario that was removed and put back overlaps
    /// itself.
    running: BTreeSet<String>,
    runs: JoinSet<Finished>,
    /// Whether this machine is halted.
    is_halted: bool,
    /// The halted namespaces as the loop last saw them. `halts` has their current state.
    halted_namespaces: BTreeSet<String>,
    halts: watch::Receiver<BTreeSet<String>>,
}

impl Scheduler {
    pub(crate) fn new(
        dispatcher: Dispatcher,
        metrics: Arc<Metrics>,
        webhook: Option<Webhook>,
        most_parallel: usize,
        halts: watch::Receiver<BTreeSet<String>>,
    ) -> Self {
        Self {
            dispatcher: Arc::new(dispatcher),
            metrics,
            webhook,
            most_parallel,
            entries: BTreeMap::new(),
            queue: VecDeque::new(),
            running: BTreeSet::new(),
            runs: JoinSet::new(),
            is_halted: false,
            halted_namespaces: BTreeSet::new(),
            halts,
        }
    }

    /// Replaces the set of jobs. A schedule that is unchanged keeps its clock, and a run under way goes on.
    pub(crate) fn adopt(&mut self, jobs: Vec<Arc<Job>>) {
        let now = Now::read();
        let log = &self.dispatcher.log;
        let mut before = std::mem::take(&mut self.entries);
        for job in jobs {
            let old = before.remove(job.name());
            let is_same = old.as_ref().is_some_and(|old| Arc::ptr_eq(&old.job, &job));
            let event = if old.is_some() { "reloaded" } else { "scheduled" };
            if !is_same {
                self.metrics.replace(old.as_ref().map(|old| &*old.job), Some(&job));
            }
            let clock = match old.filter(|old| old.job.schedule == job.schedule) {
                Some(old) => old.clock,
                None => {
                    self.queue.retain(|name| name != job.name());
                    Clock::start(&job.schedule, self.dispatcher.last_runs.of(job.name()), now)
                }
            };
            if !is_same {
                self.metrics.set_next(&job, clock.next(now));
                let commands = job.loaded.scenario.commands.iter().map(|(_, command)| command.written());
                let fields = json!({
                    "file": job.file,
                    "schedule": job.schedule.to_string(),
                    "next": clock.next(now),
                    "dryRun": job.loaded.scenario.dry_run,
                    "commands": commands.collect::<Vec<_>>(),
                });
                log.info(event, job.fields(fields));
            }
            self.entries.insert(job.name().to_owned(), Entry { job, clock });
        }
        for Entry { job, .. } in before.values() {
            self.queue.retain(|name| name != job.name());
            self.metrics.replace(Some(job), None);
            log.info("removed", job.fields(json!({ "file": job.file })));
        }
    }

    /// Runs the scheduler. Returns after a signal, once every run has rolled back.
    pub(crate) async fn run(mut self, mut changes: mpsc::Receiver<Vec<Arc<Job>>>) -> Exit {
        let dispatcher = self.dispatcher.clone();
        let (reason, mut exit) = loop {
            let nap = self.until_next_tick();
            tokio::select! {
                biased;
                reason = dispatcher.runner.interrupted() => break (reason, Exit::Success),
                Some(finished) = self.runs.join_next() => match finished {
                    Ok(finished) => self.conclude(&finished),
                    // The daemon exits, because the crashed run's watchdog undoes its faults only once this process is
                    // gone.
                    Err(panic) => break (format!("a run crashed: {panic}"), Exit::Error),
                },
                Some(jobs) = changes.recv() => self.adopt(jobs),
                () = sleep(nap) => {}
            }
            self.heed_halt();
            self.tick();
            self.start_queued();
        };
        dispatcher.runner.interrupt(&reason);
        dispatcher.log.info("stopping", json!({ "reason": reason, "running": self.running }));
        while let Some(finished) = self.runs.join_next().await {
            match finished {
                Ok(finished) => {
                    self.conclude(&finished);
                    if finished.attempt.exit() == Exit::LeftBehind {
                        exit = Exit::LeftBehind;
                    }
                }
                Err(_) => exit = exit.max(Exit::Error),
            }
        }
        if let Some(webhook) = self.webhook {
            webhook.finish().await;
        }
        exit
    }

    fn until_next_tick(&self) -> Duration {
        let now = Now::read();
        self.entries
            .values()
            .filter_map(|entry| entry.clock.remaining(now))
            .fold(LONGEST_SLEEP, Duration::min)
    }

    /// Logs changes in what is halted. It stops no run, because running ones see a `halt` by themselves.
    fn heed_halt(&mut self) {
        let is_halted = self.dispatcher.runner.admission.store.control.is_halted();
        if is_halted != std::mem::replace(&mut self.is_halted, is_halted) {
            self.dispatcher.log.warn(if is_halted { "halted" } else { "resumed" }, json!({}));
        }
        let before = std::mem::replace(&mut self.halted_namespaces, self.halts.borrow().clone());
        for namespace in self.halted_namespaces.symmetric_difference(&before) {
            let event = if before.contains(namespace) { "resumed" } else { "halted" };
            self.dispatcher.log.warn(event, json!({ "namespace": namespace }));
        }
        self.metrics.halted.set((is_halted || !self.halted_namespaces.is_empty()).into());
    }

    fn tick(&mut self) {
        let now = Now::read();
        let mut skips = Vec::new();
        for (name, Entry { job, clock }) in &mut self.entries {
            let ticks = clock.advance(now);
            if ticks.missed > 0 {
                skips.push((job.clone(), Skip::Missed, ticks.missed));
            }
            if ticks.is_due && !is_once(job) && (self.running.contains(name) || self.queue.contains(name)) {
                skips.push((job.clone(), Skip::Overlap, 1));
            } else if ticks.is_due {
                self.queue.push_back(name.clone());
            }
            if ticks.is_due || ticks.missed > 0 {
                self.metrics.set_next(job, clock.next(now));
            }
        }
        skips.into_iter().for_each(|(job, why, count)| self.skip(&job, why, count));
    }

    fn skip(&self, job: &Job, why: Skip, count: u64) {
        self.metrics.skip(job, why, count);
        self.dispatcher.log.warn("skipped", job.fields(json!({ "reason": why.word(), "ticks": count })));
    }

    fn start_queued(&mut self) {
        for name in std::mem::take(&mut self.queue) {
            let Some(job) = self.entries.get(&name).map(|entry| entry.job.clone()) else { continue };
            let is_halted =
                self.is_halted || job.namespaces().any(|name| self.halted_namespaces.contains(name));
            if is_halted && !is_once(&job) {
                self.skip(&job, Skip::Halted, 1);
            } else if is_halted || self.running.len() >= self.most_parallel || self.running.contains(&name) {
                self.queue.push_back(name);
            } else {
                self.running.insert(name);
                let dispatcher = self.dispatcher.clone();
                let runtime = Handle::current();
                let started = Instant::now();
                let meter = self.metrics.load_meter(&job);
                // A thread each, so that a run that waits for the journal holds up no other's rollback.
                self.runs.spawn_blocking(move || {
                    let attempt = runtime.block_on(dispatcher.attempt(&job, meter));
                    Finished { job, attempt, took: started.elapsed() }
                });
            }
        }
        self.metrics.running.set(self.running.len() as i64);
        self.metrics.queued.set(self.queue.len() as i64);
    }

    fn conclude(&mut self, Finished { job, attempt, took }: &Finished) {
        self.running.remove(job.name());
        // Metrics are not recorded for a scenario that was removed meanwhile, as nothing would drop its series.
        if self
            .entries
            .get(job.name())
            .is_some_and(|now| now.job.loaded.scenario.labels == job.loaded.scenario.labels)
        {
            self.metrics.record(job, attempt, *took);
        }
        let log = &self.dispatcher.log;
        let fields = attempt.describe(job, *took);
        match attempt.exit() {
            Exit::Success => log.info("runEnded", fields),
            Exit::Inconclusive | Exit::Violated | Exit::Interrupted => log.warn("runEnded", fields),
            Exit::Refused | Exit::Error | Exit::LeftBehind => log.error("runEnded", fields),
        }
        let failed = attempt.result().filter(|result| result.outcome == RunEnd::Completed && !result.passed);
        if let Some((webhook, result)) = self.webhook.as_ref().zip(failed) {
            webhook.send(job, result);
        }
    }
}

/// Whether the job runs only once, in which case its tick is kept until it can run.
fn is_once(job: &Job) -> bool {
    job.schedule.recurrence == Recurrence::Once
}
