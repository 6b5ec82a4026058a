//! `k8s.pod-kill` with `every`: the rounds after the first.
//!
//! The fault has landed only if every round that was due has. Otherwise a run could hold under fewer kills than its
//! scenario asks for.

use std::time::Duration;

use async_trait::async_trait;
use squall_core::Error;
use squall_core::fault::{Active, Context, Effect, Kind, Moment, Recovery, Site};
use squall_core::words::count;
use tokio::time::Instant;

use super::health::WorkloadHealth;
use super::monitor::Monitor;
use super::pod_kill::PodKill;
use super::removal::{Outcome, Removal};
use crate::access::Access;
use crate::cluster::Cluster;
use crate::names::listed;

/// The time that a round is given. None is due so late that the fault would end within it.
const ROUND_TIME: Duration = Duration::from_secs(1);

/// How many rounds a fault of this duration has, with the first.
pub(super) fn rounds_in(duration: Duration, every: Duration) -> u64 {
    (duration.saturating_sub(ROUND_TIME).as_nanos() / every.as_nanos().max(1)) as u64 + 1
}

pub(super) struct RepeatedKill {
    kill: PodKill,
    cluster: Cluster,
    site: Site,
    seed: u64,
    every: Duration,
    /// When the first round began.
    began: Instant,
    /// When the first round ended. The later rounds and the fault's duration both count from then.
    in_place: Instant,
    /// The round that is removing pods. It is kept here because the fault may end at any step of it.
    current: Option<Round>,
    tally: Tally,
    monitor: Monitor,
}

struct Round {
    removal: Removal,
    workloads: Vec<WorkloadHealth>,
    acted: Instant,
}

/// What the rounds have come to so far.
#[derive(Default)]
struct Tally {
    rounds: u64,
    /// How many pods the latest draw took, which stands in for a round that made none.
    take: f64,
    requested: f64,
    removed: f64,
    /// The names of the pods that were removed, or that may have been.
    struck: Vec<String>,
    /// The numbers of the rounds that fell short, counted from 1.
    short: Vec<u64>,
    /// Why the first of those did.
    why_short: String,
    acts: Vec<f64>,
    lasting: Vec<String>,
}

impl Tally {
    /// Adds the pods of a round that began to remove them `after` the start of the fault.
    fn add_pods(&mut self, Outcome { struck, effect, .. }: &Outcome, after: Duration) {
        self.requested += effect.requested;
        self.removed += effect.measured;
        self.struck.extend(struck.iter().map(|pod| pod.name.clone()));
        self.acts.extend((!struck.is_empty()).then_some(after.as_secs_f64()));
        self.lasting.extend(effect.lasting.iter().cloned());
    }

    fn add_round(&mut self, why_short: Option<String>) {
        self.rounds += 1;
        let Some(why) = why_short else { return };
        if self.short.is_empty() {
            self.why_short = why;
        }
        self.short.push(self.rounds);
    }

    /// Adds a round that never came to remove a pod.
    fn miss_round(&mut self, why: &str) {
        self.requested += self.take;
        self.add_round(Some(why.to_owned()));
    }

    fn effect(&self, verb: &str) -> Effect {
        let removed = self.removed as u64;
        let mut detail = format!(
            "the cluster showed {} removed in {}",
            count(removed, "pod"),
            count(self.rounds, "round")
        );
        if !self.struck.is_empty() {
            detail += &format!(" ({verb}: {})", listed(self.struck.iter().map(String::as_str)));
        }
        if let [first, others @ ..] = self.short.as_slice() {
            detail += &format!("; round {first} fell short ({})", self.why_short);
            if !others.is_empty() {
                let numbers = others.iter().map(u64::to_string).collect::<Vec<_>>().join(", ");
                detail += &format!(", as did round{} {numbers}", if others.len() > 1 { "s" } else { "" });
            }
        }
        Effect {
            touched: Some(removed),
            // `allowNoEffect` must not excuse a round that fell short.
            blocked: !self.short.is_empty(),
            acts: self.acts.clone(),
            lasting: self.lasting.clone(),
            ..Effect::measured(self.short.is_empty(), self.requested, self.removed, "pods", detail)
        }
    }
}

fn why_short(Outcome { effect, failure, .. }: &Outcome) -> Option<String> {
    (!effect.landed).then(|| failure.as_ref().map_or(&effect.detail, |error| &error.message).clone())
}

impl RepeatedKill {
    /// The first round must then be told of, with `after` or `after_a_miss`.
    pub(super) fn new(
        cluster: Cluster,
        began: Instant,
        kill: PodKill,
        every: Duration,
        monitor: Monitor,
        cx: &Context,
    ) -> Self {
        Self {
            kill,
            cluster,
            site: cx.site.clone(),
            seed: cx.seed,
            every,
            began,
            in_place: Instant::now(),
            current: None,
            tally: Tally { take: 1.0, ..Tally::default() },
            monitor,
        }
    }

    /// Goes on from the `first` round, which the monitor has already been told of.
    pub(super) fn after(mut self, first: &Removal) -> Self {
        let outcome = first.outcome();
        self.tally.take = outcome.effect.requested;
        self.tally.add_pods(&outcome, Duration::ZERO);
        self.tally.add_round(why_short(&outcome));
        self.tell_monitor();
        self
    }

    /// Goes on from a first round that found no pod.
    pub(super) fn after_a_miss(mut self, why: &Error) -> Self {
        self.tally.miss_round(&why.message);
        self.tell_monitor();
        self
    }

    /// How many rounds have been due for at least `time`, with the first.
    fn rounds_due_for(&self, time: Duration) -> u64 {
        let passed = self.in_place.elapsed().saturating_sub(time).as_nanos() / self.every.as_nanos();
        let planned = self.site.duration.map_or(u64::MAX, |duration| rounds_in(duration, self.every));
        planned.min(passed as u64 + 1)
    }

    /// Counts the rounds up to number `last` as missed, unless they have been counted.
    fn miss_rounds_up_to(&mut self, last: u64, why: &str) {
        while self.tally.rounds < last {
            self.tally.miss_round(why);
        }
    }

    /// Draws pods under the rules of the first round, and removes them.
    async fn play_round(&mut self) -> Result<(), Error> {
        Access::of(&self.site)?.refuse_if_halted(&self.kill.declare().needs).await?;
        let candidates = self.kill.candidates(&self.cluster).await?;
        let all = 0..candidates.take();
        self.tally.take = all.len() as f64;
        let (pods, workloads) = candidates.pick(Context::derive_seed(self.seed, self.tally.rounds as usize));
        let removal = self.kill.removal(self.cluster.clone(), pods);
        let round = self.current.insert(Round { removal, workloads, acted: Instant::now() });
        round.removal.remove(all, &|| ()).await;
        Ok(())
    }

    /// Counts the current round as far as it has got. One that is not `overdue` is not blamed for being unfinished.
    fn close_round(&mut self, is_overdue: bool) {
        let Some(Round { removal, workloads, acted }) = self.current.take() else { return };
        let outcome = removal.outcome();
        if !outcome.struck.is_empty() {
            self.monitor.record_more_targets(&outcome.struck, workloads, acted);
        } else if !is_overdue {
            return;
        }
        self.tally.add_pods(&outcome, acted - self.began);
        self.tally.add_round(why_short(&outcome));
    }

    fn tell_monitor(&mut self) {
        self.monitor.restate(self.tally.effect(self.kill.strategy().verb()));
    }
}

#[async_trait]
impl Active for RepeatedKill {
    async fn observe(&mut self) -> Option<String> {
        let due = self.rounds_due_for(Duration::ZERO);
        if due > self.tally.rounds {
            // Rounds that are overdue are never made up for, since that would remove pods in a burst.
            self.miss_rounds_up_to(due - 1, "the next one was due before it could begin");
            match self.play_round().await {
                Ok(()) => self.close_round(true),
                Err(error) => self.tally.miss_round(&error.message),
            }
            self.tell_monitor();
        }
        self.monitor.observe().await
    }

    async fn stop(&mut self) {
        // The fault's duration begins a moment after `in_place`, so a last round has always been due for this long.
        let overdue = self.rounds_due_for(ROUND_TIME);
        self.close_round(overdue > self.tally.rounds);
        self.miss_rounds_up_to(overdue, "the fault ended before it had removed a pod");
        self.tell_monitor();
        // Such a pod may have served its open connections throughout, so that no caller has missed one yet.
        if self.tally.short.is_empty() && self.monitor.has_lingering_pod().await {
            self.tally.short.push(1);
            self.tally.why_short =
                "a pod was still shutting down as the fault ended; shorten `gracePeriod`".to_owned();
            self.tell_monitor();
        }
        self.monitor.stop().await;
    }

    async fn follow_recovery(&mut self, moment: Moment) -> Recovery {
        self.monitor.follow_recovery(moment).await
    }

    fn effect(&self) -> Effect {
        self.monitor.effect()
    }
}
