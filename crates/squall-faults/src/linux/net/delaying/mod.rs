//! Delays packets without netem: the kernel hands each to us, and waits for our verdict.
//!
//! Packets go on undelayed if the queue is full or nobody listens, so this can fail but never block a network.
//!
//! The kernel's queue has two flaws, so we keep a copy of each packet. A packet in it still counts against its socket,
//! and TCP sends no more while two or three do (TCP Small Queues). We therefore drop outgoing TCP data at once, and later
//! send its copy. The kernel also empties the queue whenever anybody removes a netfilter hook in the namespace, and we
//! then send the copies of what it dropped. No copy is sent where a policy might treat it differently from its original.
//!
//! Several delays may share a namespace. Each has a rank, and sees what the lower ranks release or send.

mod cgroups;
mod legacy;
mod line;
mod policies;
mod sender;

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::Duration;

use async_trait::async_trait;
use squall_core::Error;
use squall_core::fault::{Active, Context, Effect};
use squall_core::words::{count, number};
use squall_os::wait_until;

use self::line::{Line, Shared};
use self::sender::Sender;
use super::filter::{AFTER_QUEUES, Filter, Flow, LOOPBACK, Stage};
use super::namespace::NetNamespace;
use super::nft::{Cmp, Family, Hook, Meta, Rule, Ruleset, Tables};
use super::queue::{LONGEST_COPY, Queue};
use super::target::PacketTarget;
use crate::armed::milliseconds;
use crate::params::shape::Wait;

pub(crate) const FEATURE: &str = "netem and ifb, or else nfnetlink_queue";
pub(super) const RANKS: u16 = 64;
/// The queue numbers to try, which are far from the low numbers that firewalls use. A delay's place among them is its
/// rank.
const QUEUE_NUMBERS: Range<u16> = 0x5351..0x5351 + RANKS;
const NOTABLE_STALL: u64 = 500;
/// How long a segment may take to cross loopback, since other delays may hold it on the way. TCP waits no longer.
const LONGEST_CROSSING: Duration = Duration::from_secs(120);
/// The length of the longest packet that crosses loopback in one piece.
const LOOPBACK_MTU: u32 = 1 << 16;
/// The packet priority of a released packet that is to go on only if it still has an owner. The low byte is its own.
const OWNED: u32 = 0x5354_0000;
const ABOVE_LOW_BYTE: u32 = !0xff;
const OWNED_CHAIN: &str = "owned";
const LET_GO_WAIT: Duration = Duration::from_secs(2);
/// The packet priority of the copy of an incoming packet, which every fault has seen already.
pub(super) const RESCUED: u32 = 0x5352_0000;

/// The packet priority of the outgoing copies that a rank sends. Its low byte is 0, since qdiscs go by that.
pub(super) fn sent_on(rank: u16) -> u32 {
    0x5353_0000 | u32::from(rank) << 8
}

fn open_queue(netns: &NetNamespace) -> io::Result<Queue> {
    // Without the flag for offloaded batches, the kernel splits them and fills in their checksums, as copies need.
    Queue::bind(netns, QUEUE_NUMBERS, LONGEST_COPY, libc::NFQA_CFG_F_FAIL_OPEN | libc::NFQA_CFG_F_UID_GID)
}

fn ruleset(filter: &Filter, rank: u16, enqueue: &Rule) -> Ruleset {
    let mut ruleset = Ruleset::new();
    let any = Rule::default;
    for &flow in &filter.flows {
        let mut actions = vec![any().count(), enqueue.clone()];
        if flow == Flow::Out {
            // Loopback's largest packets are too long to be copied. Once across, they count against no socket.
            // The table remembers them, since other rules may overwrite a packet's priority or mark on the way.
            let too_long =
                |interface| any().meta(interface, Cmp::Equal, LOOPBACK).longer_than(LONGEST_COPY.into());
            let ends = [Meta::OutInterface, Meta::InInterface].map(too_long);
            let [leaving, arrived] = ruleset.remember_segments(Family::Inet, LONGEST_CROSSING, ends);
            // A longer one is a batch. The queue splits it, and we send its long segments through this chain again.
            let is_batch = any().longer_than(LOOPBACK_MTU).go_to("enqueue");
            let crosses = too_long(Meta::OutInterface).transport(libc::IPPROTO_TCP).pass();
            actions.splice(1..1, [is_batch, leaving, crosses]);
            // A packet whose socket was closed as it waited has no owner, and would get past a rule on that owner.
            let owned = || any().priority_has(ABOVE_LOW_BYTE, OWNED);
            let still_owned = owned().meta(Meta::Owner, Cmp::AtLeast, 0).set_priority_bits(ABOVE_LOW_BYTE, 0);
            let rules = [still_owned, owned().count().discard()];
            ruleset.chain(Family::Inet, OWNED_CHAIN, Some(Hook::Output(AFTER_QUEUES)), rules);
            ruleset.chain(Family::Inet, "enqueue", None, [enqueue.clone()]);
            ruleset.chain(Family::Inet, "across", Some(Hook::Prerouting(0)), [arrived.go_to("enqueue")]);
        }
        filter.add_chains(&mut ruleset, Family::Inet, flow, Stage::Queue { rank }, actions);
    }
    ruleset
}

/// Checks that the kernel supports packet queues. Nothing else may use the namespace.
pub(crate) fn try_out(netns: &NetNamespace) -> io::Result<()> {
    let [own, borrowed] = open_queue(netns)?.rules().map(|rule| {
        let mut ruleset = Ruleset::new();
        ruleset.chain(Family::Inet, "trial", Some(Hook::Output(0)), [rule]);
        ruleset
    });
    own.install(netns).or_else(|_| borrowed.install(netns)).map(drop)
}

/// The delay of each packet in turn. As in netem, a correlated draw is a weighted mean of a new one and the last.
fn waits(Wait { delay, jitter, correlation }: Wait, seed: u64) -> impl FnMut() -> Duration {
    let (weight, mut last, mut draws) = (correlation / 100.0, 0.5, 0..);
    move || {
        let drawn = Context::derive_seed(seed, draws.next().unwrap_or_default()) as f64 / u64::MAX as f64;
        last = weight * last + (1.0 - weight) * drawn;
        delay + jitter.mul_f64(last)
    }
}

pub(crate) fn start(target: PacketTarget, wait: Wait, seed: u64) -> Result<Box<dyn Active>, Error> {
    let (netns, shared) = (&target.netns, Arc::<Shared>::default());
    let explain = |error| netns.explain(FEATURE, &error);
    let queue = open_queue(netns).map_err(explain)?;
    let rank = queue.number - QUEUE_NUMBERS.start;
    let [own, borrowed] = queue.rules().map(|enqueue| ruleset(&target.filter, rank, &enqueue));
    let sender = Sender::open(netns, rank).inspect_err(|error| tracing::debug!(%error, "no raw socket")).ok();
    let counts = shared.clone();
    // The thread stays in the namespace in which it starts, where it watches the policies.
    let run = move || Line::new(queue, sender).run(&counts, waits(wait, seed));
    let thread = std::thread::Builder::new().name("squall-packets".to_owned());
    let thread = netns.enter(|| thread.spawn(run)).map_err(explain)?;
    let requested = milliseconds(wait.mean());
    let mut held =
        Held { tables: None, target, shared, thread, requested, seen: 0, ownerless: 0, loss: None };
    let netns = &held.target.netns;
    let tables = own.install(netns).or_else(|_| borrowed.install(netns));
    held.tables = Some(tables.map_err(|error| netns.explain(FEATURE, &error))?);
    Ok(Box::new(held))
}

struct Held {
    /// The installed rules. `None` once the fault has stopped.
    tables: Option<Tables>,
    target: PacketTarget,
    shared: Arc<Shared>,
    thread: JoinHandle<()>,
    requested: f64,
    /// The packets that the kernel's counters have seen.
    seen: u64,
    /// The packets that were dropped since their socket had been closed.
    ownerless: u64,
    loss: Option<String>,
}

impl Held {
    fn measure(&mut self) -> Option<()> {
        self.target.note_callers(self.tables.as_ref(), |_| Family::Inet);
        let counted =
            |flow: &Flow| self.tables.as_ref()?.counters(Family::Inet, flow.chain()).ok()?.first().copied();
        self.seen = self.target.filter.flows.iter().map(counted).sum::<Option<u64>>()?;
        self.ownerless = *self.tables.as_ref()?.counters(Family::Inet, OWNED_CHAIN).ok()?.first()?;
        Some(())
    }

    /// What the queue did besides delaying packets, if anything.
    fn side_effect(&self) -> Option<String> {
        let lost = self.shared.lost.load(Relaxed) + self.ownerless;
        let harms = [
            self.shared.has_throttled.load(Relaxed).then(|| "limited a sender's throughput".to_owned()),
            (lost > 0).then(|| format!("lost {}", count(lost, "packet"))),
        ];
        let harms: Vec<String> = harms.into_iter().flatten().collect();
        let other = if self.ownerless > 0 {
            policies::FIREWALL
        } else {
            "some packets could not be copied or sent on"
        };
        let why = self.shared.obstacle.get().unwrap_or(&other);
        (!harms.is_empty())
            .then(|| format!("{}, because the kernel lacks netem and {why}", harms.join(" and ")))
    }
}

#[async_trait]
impl Active for Held {
    async fn observe(&mut self) -> Option<String> {
        self.measure();
        self.loss = self.target.keep_up(self.tables.as_ref()).await;
        if self.loss.is_some() {
            self.stop().await;
        }
        self.loss.clone()
    }

    /// Releases the queued packets and then removes the rules, since the kernel drops what is queued when a hook goes.
    async fn stop(&mut self) {
        self.shared.lets_go.store(true, Relaxed);
        let _ = wait_until(LET_GO_WAIT, || Ok::<_, ()>(self.shared.is_empty.load(Relaxed))).await;
        self.measure();
        self.tables = None;
        self.shared.is_over.store(true, Relaxed);
        let _ = wait_until(LET_GO_WAIT, || Ok::<_, ()>(self.thread.is_finished())).await;
    }

    fn effect(&self) -> Effect {
        let Shared { received, missed, delayed, delayed_micros, stall_millis, .. } = &*self.shared;
        let delayed = delayed.load(Relaxed);
        let mean = delayed_micros.load(Relaxed) as f64 / 1e3 / delayed.max(1) as f64;
        let mut detail = match (self.seen, delayed) {
            (0, 0) => super::dropping::NO_PACKET.to_owned(),
            (seen, 0) => format!("none of {} waited its full time", count(seen, "packet")),
            _ => format!(
                "delayed {} by {}ms on average, in a packet queue",
                count(delayed, "packet"),
                number(mean)
            ),
        };
        // Each is a lower bound, since the rules count an offloaded batch as one packet.
        let never_queued =
            self.seen.saturating_sub(received.load(Relaxed)) * u64::from(self.tables.is_none());
        if let missed @ 1.. = never_queued.max(missed.load(Relaxed)) {
            detail += &format!("; {missed} found it full and passed at once");
        }
        let side_effect = self.side_effect();
        if let Some(harm) = &side_effect {
            detail += &format!("; it also {harm}");
        }
        if let stall @ NOTABLE_STALL.. = stall_millis.load(Relaxed) {
            detail += &format!("; Squall stood still for {stall}ms, which held packets for longer");
        }
        let effect = Effect::delay(delayed > 0, self.requested, mean, detail);
        self.target.qualify(Effect { touched: Some(delayed), side_effect, ..effect }, self.loss.as_deref())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.tables = None;
        self.shared.is_over.store(true, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn correlated_jitter_keeps_its_mean_and_follows_the_last_packet() {
        for correlation in [0.0, 75.0] {
            let wait = Wait { delay: Duration::from_secs(1), jitter: Duration::from_secs(2), correlation };
            let times = std::iter::repeat_with(waits(wait, 7)).take(20_000);
            let offsets: Vec<f64> = times.map(|time| time.as_secs_f64() - 2.0).collect();
            let together: f64 = offsets.windows(2).map(|pair| pair[0] * pair[1]).sum();
            let seen = together / offsets.iter().map(|offset| offset * offset).sum::<f64>();
            assert!((offsets.iter().sum::<f64>() / 20_000.0).abs() < 0.02);
            assert!((seen * 100.0 - correlation).abs() < 3.0, "{seen}");
        }
    }
}
