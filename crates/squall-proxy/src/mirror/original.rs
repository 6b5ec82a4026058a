//! The side of the proxy that has mirrors: it gives them orders, and adds up their reports.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Link, Mirrors, Order, Orders, Report};
use crate::Proxy;
use crate::rule::Action;

/// Any odd number whose bits are well mixed, to give each mirror a random stream of its own.
const SEED_STEP: u64 = 0x9e37_79b9_7f4a_7c15;

impl Proxy {
    /// Makes this proxy one that acts in other places. Calling it again does nothing.
    pub fn act_in(&self, mirrors: &Arc<Mirrors>) {
        self.shared().control.rules.mirrors.get_or_init(|| mirrors.clone());
    }

    /// The places in which this proxy acts, unless it acts only here.
    pub fn mirrors(&self) -> Option<&Arc<Mirrors>> {
        self.shared().control.rules.mirrors.get()
    }

    pub fn orders_for(&self, link: &Link) -> Orders {
        let shared = self.shared();
        let rules = shared.control.rules.armed().into_iter().map(|live| {
            let (mut rule, revision) = live.as_rule();
            rule.seed = rule.seed.wrapping_add(link.id.wrapping_mul(SEED_STEP));
            if let Action::Call(wanted, _) = &mut rule.action {
                wanted.times = wanted.times.map(|times| live.with_mirrored(|all| all.allowance(link, times)));
            }
            Order { id: live.id, rule, revision, is_wound_down: live.wound_down_at().is_some() }
        });
        Orders {
            rules: rules.collect(),
            takes_census: shared.census.get().is_some(),
            writes: shared.writes.load().as_ref().map(|watch| watch.key),
        }
    }

    pub fn absorb(&self, link: &Link, report: Report) {
        let shared = self.shared();
        let armed = shared.control.rules.armed();
        for reported in report.rules {
            let Some(live) = armed.iter().find(|live| live.id == reported.id) else { continue };
            let times = live.times();
            live.with_mirrored(|all| all.note(link, reported.stats, times));
            reported.chosen.into_iter().for_each(|(ago, name)| live.note_earlier_call(ago, || name));
        }
        shared.calls.fetch_add(report.calls, Relaxed);
        shared.connections.fetch_add(report.connections, Relaxed);
        shared.control.meters[0].note_received(report.received as usize);
        if let Some(census) = shared.census.get() {
            report.census.into_iter().for_each(|(name, count)| census.add(name, count));
            census.add_unnamed(report.unnamed_calls);
        }
        report.dialect.into_iter().for_each(|dialect| shared.database.note_dialect(dialect));
        report.shortage.into_iter().for_each(|shortage| shared.quota.record(shortage.resource));
        if let Some((watch, (key, events))) = shared.writes.load_full().zip(report.writes)
            && watch.key == key
        {
            watch.keep(events);
        }
    }
}
