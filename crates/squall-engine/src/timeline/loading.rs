//! Starts and stops the load, and turns what its generator reports into events.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use squall_core::event::{Backlog, EventKind};
use squall_core::judge::{Answer, Correction, RELEASED};
use squall_core::load::{Demand, FailureCount, LoadEnd, Tally};
use squall_core::outline::Phase;
use squall_core::scenario::{Experiment, Generator as Described, Load, Pace, Traffic};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::buckets::Buckets;
use super::releases::Releases;
use super::users::UserPace;
use crate::load::{Entry, Feed, Finished, Generator, OldestInFlight};
use crate::log::Log;

/// How often the generator's entries are polled. They are not awaited, so that a request never wakes the timeline.
const FETCH_EVERY: Duration = Duration::from_millis(50);
const BACKLOG: usize = 1 << 16;
/// How long a bucket stays open for an external tool, which cannot say what requests it has in flight.
const PROGRAM_LAG: Duration = Duration::from_secs(2);
const MOST_REASONS: usize = 20;

pub(super) struct Loading {
    /// The generator before it has started, with the phase in which it will start.
    waiting: Option<(Generator, Phase)>,
    running: Option<Running>,
    duration: Option<Duration>,
    lag: Duration,
    /// The time between two requests, if that is known.
    spacing: Option<Duration>,
    /// The users' normal request pace. Only a load with `vus` has one.
    users: Option<UserPace>,
    buckets: Buckets,
    next_closing: Duration,
    /// How many requests have been counted.
    requests: u64,
    series_step: Option<Duration>,
    failures: BTreeMap<Cow<'static, str>, u64>,
    /// Whether the generator reports over a network, so that its silence does not show that no request has finished.
    is_remote: bool,
    /// Whether such a generator has just been heard up to the present.
    is_heard: bool,
    /// The requests that `advance` has yet to return.
    finished: Demand,
    is_troubled: bool,
}

struct Running {
    task: JoinHandle<LoadEnd>,
    entries: mpsc::Receiver<Entry>,
    horizon: OldestInFlight,
    stop: watch::Sender<Option<Instant>>,
    abandon: CancellationToken,
    until: Option<Duration>,
}

impl Loading {
    pub(super) fn new(experiment: &Experiment, generator: Option<Generator>) -> Self {
        let is_program =
            experiment.load.as_ref().is_some_and(|load| matches!(load.generator, Described::External(_)));
        let users = experiment.load.as_ref().and_then(|load| match load.generator {
            Described::Builtin(Traffic { pace: Pace::Users { interval, .. }, .. }) => {
                Some(UserPace::new(interval))
            }
            _ => None,
        });
        Self {
            is_remote: matches!(generator, Some(Generator::InPod(_))),
            is_heard: false,
            finished: Demand::default(),
            is_troubled: false,
            users,
            spacing: experiment.load.as_ref().and_then(Load::spacing),
            waiting: generator.zip(experiment.load.as_ref().map(|load| load.outline.start)),
            running: None,
            duration: experiment.load.as_ref().and_then(|load| load.outline.duration),
            lag: if is_program { PROGRAM_LAG } else { Duration::ZERO },
            buckets: Buckets::new(experiment.outline().length().unwrap_or_default()),
            next_closing: Duration::ZERO,
            requests: 0,
            series_step: None,
            failures: BTreeMap::new(),
        }
    }

    /// Notes the start of a phase, and starts the load if it is due. `None` is the wait between the baseline and
    /// inject.
    pub(super) fn enter(&mut self, phase: Option<Phase>, log: &mut Log<'_>) {
        let due = self.waiting.take_if(|(_, start)| Some(*start) == phase);
        if due.is_some() || self.running.is_some() {
            self.buckets.enter(phase, log.now());
        }
        let Some((generator, _)) = due else { return };
        log.emit(EventKind::LoadStarted);
        let (report, entries) = mpsc::channel(BACKLOG);
        let (stop, stopped) = watch::channel(None);
        let horizon = OldestInFlight::default();
        let abandon = CancellationToken::new();
        let feed =
            Feed { entries: report, horizon: horizon.clone(), stop: stopped, abandon: abandon.clone() };
        let task = tokio::spawn(generator.run(feed));
        let until = self.duration.map(|duration| log.now() + duration);
        self.running = Some(Running { task, entries, horizon, stop, abandon, until });
    }

    /// Begins a new bucket, to keep the requests before a fault's start or end apart from those after it.
    pub(super) fn cut(&mut self, now: Duration) {
        self.buckets.cut(now);
    }

    /// Tells the generator to send no more requests. Those in flight are still waited for.
    pub(super) fn stop(&mut self, log: &mut Log<'_>) {
        if let Some(running) = self.running.as_ref().filter(|running| running.stop.borrow().is_none()) {
            let now = log.now();
            self.buckets.end(now);
            running.stop.send_replace(Some(log.instant(now)));
            log.emit(EventKind::LoadStopped);
        }
    }

    /// Gives up on the requests that are under way.
    pub(super) fn abandon(&self) {
        self.running.iter().for_each(|running| running.abandon.cancel());
    }

    /// Whether Squall has failed to send some of the load, for a reason of its own.
    pub(super) fn is_troubled(&self) -> bool {
        self.is_troubled
    }

    pub(super) fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// When the oldest request that has not finished was, or will be, due.
    pub(super) fn oldest(&self, log: &Log<'_>) -> Option<Duration> {
        self.running.as_ref()?.horizon.get().map(|due| log.offset(due))
    }

    /// The requests that have no answer yet, if there are any and the generator can tell.
    pub(super) fn backlog(&self, log: &Log<'_>) -> Option<Backlog> {
        Some(Backlog {
            probe: None,
            requests: self.running.as_ref()?.horizon.count(),
            since: self.oldest(log)?,
        })
    }

    /// Describes the failure if most requests so far have failed, or if Squall could not send them. Call it as the
    /// baseline ends.
    pub(super) fn unhealthy_baseline(&self) -> Option<String> {
        if self.is_troubled {
            return Some("the load could not be sent".to_owned());
        }
        let failed: u64 = self.failures.values().sum();
        let (reason, _) = self.failures.iter().max_by_key(|(_, requests)| **requests)?;
        (failed * 2 > self.requests)
            .then(|| format!("the load failed {failed} of its {} baseline requests: {reason}", self.requests))
    }

    /// Stops the load and closes buckets as they fall due. Returns the requests that have finished since it last
    /// returned any, or `None` if that is not known now.
    pub(super) fn advance(&mut self, releases: &mut Releases<'_>, log: &mut Log<'_>) -> Option<Demand> {
        let now = log.now();
        if self.running.as_ref()?.until.is_some_and(|until| until <= now) {
            self.stop(log);
        }
        // The horizon is read first, so that every request before it is among those fetched.
        let horizon = self.oldest(log).unwrap_or(now).min(now.saturating_sub(self.lag));
        let finished = self.fetch(releases, log);
        self.finished.add(&finished);
        if now >= self.next_closing {
            self.next_closing = now + self.buckets.width / 2;
            self.close_buckets(horizon, log);
        }
        (std::mem::take(&mut self.is_heard) || !self.is_remote).then(|| std::mem::take(&mut self.finished))
    }

    fn fetch(&mut self, releases: &mut Releases<'_>, log: &mut Log<'_>) -> Demand {
        let mut finished = Demand::default();
        for _ in 0..BACKLOG {
            match self.running.as_mut().and_then(|running| running.entries.try_recv().ok()) {
                Some(Entry::Request(request)) => self.take(request, &mut finished, releases, log),
                Some(Entry::Hindered(shortage)) => log.note_shortage(shortage),
                Some(Entry::Trouble(reason)) => {
                    self.is_troubled = true;
                    log.note_hindrance(&reason);
                }
                Some(Entry::Stalled { since }) => log.emit(EventKind::Stalled { since: log.offset(since) }),
                Some(Entry::Heard) => self.is_heard = true,
                Some(Entry::Counts { from, to, requests, failed }) => {
                    self.series_step = self.series_step.max(Some(to.saturating_duration_since(from)));
                    finished.sent.add(&Tally { requests, failed, ..Tally::default() });
                    self.buckets.spread(log.offset(from), log.offset(to), requests, failed);
                }
                None => break,
            }
        }
        finished
    }

    /// Counts a request in its bucket, and in `finished`.
    fn take(
        &mut self,
        mut request: Finished,
        finished: &mut Demand,
        releases: &mut Releases<'_>,
        log: &Log<'_>,
    ) {
        let due = log.offset(request.due);
        let answer = Answer {
            probe: None,
            spacing: self.spacing.unwrap_or(Duration::MAX),
            started: due,
            finished: due + request.latency,
            ok: request.failure.is_none(),
            timed_out: request.timed_out,
        };
        match releases.watch(log).observe(answer) {
            Correction::Keep => {}
            Correction::CountAsTimeout => {
                (request.failure, request.timed_out) = (Some(RELEASED.into()), true)
            }
            Correction::Discard => return,
        }
        count(&request, &mut finished.sent, 1);
        let Some(tally) = self.buckets.tally_at(due) else { return };
        count(&request, tally, 1);
        self.requests += 1;
        if let Some(users) = &mut self.users {
            self.buckets.spread_unsent(due, answer.finished, users.pace(), |tally, unsent| {
                count(&request, tally, unsent);
                count(&request, &mut finished.unsent, unsent);
            });
            if answer.ok && self.buckets.is_in_the_baseline(due) {
                users.note_baseline(request.latency);
            }
        }
        request.failure.into_iter().for_each(|reason| self.note_failure(reason));
    }

    fn note_failure(&mut self, reason: Cow<'static, str>) {
        let has_room = self.failures.len() < MOST_REASONS || self.failures.contains_key(&reason);
        *self.failures.entry(if has_room { reason } else { "other reasons".into() }).or_default() += 1;
    }

    fn close_buckets(&mut self, horizon: Duration, log: &mut Log<'_>) {
        while let Some(bucket) = self.buckets.close_one(horizon) {
            log.emit(EventKind::LoadBucket(bucket));
        }
    }

    pub(super) fn next_due(&self, now: Duration) -> Option<Duration> {
        let until = self.running.as_ref()?.until.filter(|until| *until > now);
        until.into_iter().chain([now + FETCH_EVERY]).min()
    }

    /// Waits for the generator to return. This is cancel-safe.
    pub(super) async fn ended(&mut self) -> LoadEnd {
        let Some(running) = &mut self.running else { return std::future::pending().await };
        let crashed = |_| LoadEnd { error: Some("its generator crashed".to_owned()), ..LoadEnd::default() };
        (&mut running.task).await.unwrap_or_else(crashed)
    }

    pub(super) fn finish(&mut self, end: LoadEnd, releases: &mut Releases<'_>, log: &mut Log<'_>) {
        let is_early = self.running.as_ref().is_some_and(|running| running.stop.borrow().is_none());
        self.stop(log);
        self.fetch(releases, log);
        self.running = None;
        self.close_buckets(Duration::MAX, log);
        let failures = std::mem::take(&mut self.failures).into_iter();
        let mut failures: Vec<_> =
            failures.map(|(reason, requests)| FailureCount { reason: reason.into(), requests }).collect();
        failures.sort_by_key(|failure| std::cmp::Reverse(failure.requests));
        log.emit(EventKind::LoadEnded(LoadEnd { failures, is_early, series_step: self.series_step, ..end }));
    }
}

fn count(request: &Finished, tally: &mut Tally, times: u64) {
    tally.requests += times;
    tally.failed += times * u64::from(request.failure.is_some());
    tally.timed_out += times * u64::from(request.timed_out);
    tally.late += times * u64::from(request.is_late);
    tally.latencies.record(request.latency, times);
    let class = request.status.and_then(|status| usize::from(status / 100).checked_sub(1));
    if let Some(answers) = class.and_then(|class| tally.answers.get_mut(class)) {
        *answers += times;
    }
}
