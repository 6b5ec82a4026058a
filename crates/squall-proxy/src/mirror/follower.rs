//! The side of the proxy that is a mirror: it carries out orders, and reports what is new.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Order, Orders, Report, RuleReport};
use crate::call::{CallCount, RouteOf, WatchedWrites};
use crate::rule::Action;
use crate::{Armed, CallName, Obstacle, Proxy, RuleStats, Shortage};

/// A proxy that does as its original says. Dropping this disarms its rules.
pub struct Mirror {
    proxy: Arc<Proxy>,
    route_of: RouteOf,
    naming: fn(&CallName) -> String,
    rules: BTreeMap<u64, Followed>,
    writes: Option<(u64, WatchedWrites)>,
    /// The calls, connections and bytes that have been reported.
    totals: [u64; 4],
    census: BTreeMap<CallName, CallCount>,
    shortage: Option<Shortage>,
}

struct Followed {
    /// `None` if the rule is an error that this database has turned out to lack.
    armed: Option<Armed>,
    revision: u64,
    is_wound_down: bool,
    reported: Option<RuleStats>,
    reported_calls: usize,
}

impl Mirror {
    /// `route_of` and `naming` must be those with which the original takes its census and watches writes.
    pub fn new(proxy: Arc<Proxy>, route_of: RouteOf, naming: fn(&CallName) -> String) -> Self {
        let (rules, writes, totals, census, shortage) = Default::default();
        Self { proxy, route_of, naming, rules, writes, totals, census, shortage }
    }

    pub fn obey(&mut self, Orders { rules, takes_census, writes }: Orders) {
        if takes_census {
            self.proxy.start_census(self.route_of);
        }
        if writes != self.writes.as_ref().map(|(key, _)| *key) {
            // The old watch must end first, since it takes whichever watch is in place with it.
            self.writes = None;
            let start = |key| (key, WatchedWrites::for_mirror(self.proxy.shared().clone(), self.naming, key));
            self.writes = writes.map(start);
        }
        self.rules.retain(|id, _| rules.iter().any(|order| order.id == *id));
        for Order { id, rule, revision, is_wound_down } in rules {
            if is_wound_down && !self.rules.contains_key(&id) {
                continue;
            }
            let followed = self.rules.entry(id).or_insert_with(|| Followed {
                armed: self.proxy.arm(rule.clone()).ok(),
                revision,
                is_wound_down: false,
                reported: None,
                reported_calls: 0,
            });
            let Some(armed) = &followed.armed else { continue };
            if let Action::Call(wanted, _) = &rule.action {
                armed.live().set_times(wanted.times);
            }
            if std::mem::replace(&mut followed.revision, revision) != revision {
                // The original has made the same check, and passed it.
                let _ = armed.retune(rule);
            }
            if is_wound_down && !std::mem::replace(&mut followed.is_wound_down, true) {
                armed.wind_down();
            }
        }
    }

    /// What has happened since the previous report. `None` if nothing has.
    pub fn report(&mut self) -> Option<Report> {
        let shared = self.proxy.shared();
        let unnamed = shared.census.get().map_or(0, |census| census.unnamed());
        let totals = [
            shared.calls.load(Relaxed),
            shared.connections.load(Relaxed),
            self.proxy.traffic()[0].received,
            unnamed,
        ];
        let earlier = std::mem::replace(&mut self.totals, totals);
        let [calls, connections, received, unnamed_calls] =
            std::array::from_fn(|place| totals[place] - earlier[place]);
        let counted = shared.census.get().map(|census| census.read()).unwrap_or_default();
        let census = counted.iter().filter_map(|(name, count)| {
            let calls = count.calls - self.census.get(name).map_or(0, |earlier| earlier.calls);
            (calls > 0).then(|| (name.clone(), CallCount { calls, ..*count }))
        });
        let census: Vec<_> = census.collect();
        self.census = counted;
        let latest = self.proxy.shortage();
        let shortage = latest.filter(|_| std::mem::replace(&mut self.shortage, latest) != latest);
        let rules: Vec<_> = self.rules.iter_mut().filter_map(|(id, followed)| followed.report(*id)).collect();
        let writes = self.writes.as_ref().map(|(key, watched)| (*key, watched.take_events()));
        let writes = writes.filter(|(_, events)| !events.is_empty());
        let is_new = totals != earlier
            || !census.is_empty()
            || !rules.is_empty()
            || shortage.is_some()
            || writes.is_some();
        let dialect = shared.database.dialect();
        is_new.then_some(Report {
            rules,
            calls,
            connections,
            received,
            census,
            unnamed_calls,
            dialect,
            shortage,
            writes,
        })
    }
}

impl Followed {
    fn report(&mut self, id: u64) -> Option<RuleReport> {
        let refused = RuleStats { obstacle: Some(Obstacle::NoSuchError), ..RuleStats::default() };
        let stats = self.armed.as_ref().map_or(refused, Armed::stats);
        let chosen = self.armed.as_ref().map(|armed| armed.live().calls_after(self.reported_calls));
        let chosen = chosen.unwrap_or_default();
        self.reported_calls += chosen.len();
        (self.reported.replace(stats) != Some(stats) || !chosen.is_empty()).then_some(RuleReport {
            id,
            stats,
            chosen,
        })
    }
}
