//! The rules of one proxy: an immutable list, replaced whole, which requests read without a lock.

use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;
use http::request::Parts;

use super::delay::{Delay, Delays};
use super::live::{Decision, LiveRule, Reply};
use super::{Pick, Rule, RuleStats};
use crate::RuleError;

#[derive(Debug, Default)]
pub(crate) struct RuleList(ArcSwap<Vec<Arc<LiveRule>>>);

/// What is left to do with a request once the rules are done with it.
pub(crate) enum Outcome {
    /// With the rules that will act on its response, and the waits that come before that.
    Forward(Vec<Pick>, Option<Delays>),
    Reset,
    Respond(Reply),
    ClientLeft,
}

impl RuleList {
    pub(crate) fn arm(self: &Arc<Self>, rule: Rule) -> Result<Armed, RuleError> {
        let rule = Arc::new(LiveRule::new(rule)?);
        self.0.rcu(|rules| rules.iter().chain([&rule]).cloned().collect::<Vec<_>>());
        Ok(Armed { list: self.clone(), rule })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.load().is_empty()
    }

    /// Takes a request through the rules that are armed now. `client_left` is polled only during waits.
    pub(crate) async fn apply(&self, request: &Parts, client_left: impl Future) -> Outcome {
        let rules = self.0.load_full();
        if rules.is_empty() {
            return Outcome::Forward(Vec::new(), None);
        }
        let mut client_left = pin!(client_left);
        let asked = Instant::now();
        let mut stays_for = async |delay: &Delay| {
            tokio::select! {
                biased;
                _ = &mut client_left => false,
                () = delay.wait(asked) => true,
            }
        };
        let mut picks = Vec::new();
        let mut delays = Vec::new();
        for rule in rules.iter() {
            match rule.decide(request) {
                Decision::Pass => {}
                Decision::Pick(pick) => picks.push(pick),
                Decision::DelayResponse(delay) => delays.push(delay),
                Decision::DelayRequest(delay) => {
                    if !stays_for(&delay).await {
                        return Outcome::ClientLeft;
                    }
                }
                Decision::End(outcome) => {
                    for delay in std::mem::take(&mut delays) {
                        if !stays_for(&delay).await {
                            return Outcome::ClientLeft;
                        }
                    }
                    // A rule that let go during those waits leaves the request alone.
                    if !rule.released.is_cancelled() {
                        rule.record(|stats| stats.touched += 1);
                        return outcome;
                    }
                }
            }
        }
        Outcome::Forward(picks, (!delays.is_empty()).then(|| Delays { each: delays.into(), asked }))
    }
}

/// A rule in force. Dropping this disarms it and releases the requests that it holds, which then go
/// on intact.
#[derive(Debug)]
#[must_use = "dropping this disarms the rule"]
pub struct Armed {
    list: Arc<RuleList>,
    rule: Arc<LiveRule>,
}

impl Armed {
    /// Stops the rule from touching any more requests. Those that it has chosen get its full effect.
    /// Calling it again does nothing.
    pub fn disarm(&self) {
        self.rule.disarm();
        self.list.0.rcu(|rules| {
            rules.iter().filter(|rule| !Arc::ptr_eq(rule, &self.rule)).cloned().collect::<Vec<_>>()
        });
    }

    /// Takes on the `percent` and `action` of `rule`, and keeps its matcher, counters and random stream.
    /// A wait that has begun keeps its time; a body under way follows a new rate or share of corruption.
    pub fn retune(&self, rule: Rule) -> Result<(), RuleError> {
        self.rule.retune(rule)
    }

    /// What the rule has done so far. Still works after disarming, and after the proxy has gone.
    pub fn stats(&self) -> RuleStats {
        self.rule.stats()
    }
}

impl Drop for Armed {
    fn drop(&mut self) {
        self.disarm();
        self.rule.release();
    }
}
