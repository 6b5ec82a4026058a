//! A rule that stands on a proxy, ours or a prepared one, as the engine sees it.

use std::io;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use squall_core::Error;
use squall_core::fault::{Active, Context, Effect};
use squall_core::units::Quantity;
use squall_proxy::{RemoteRule, RuleError};

use crate::average::Average;
use crate::proxy::remote_term;

const GONE: &str = "its proxy is gone";

/// A rule on a proxy in this process.
pub(crate) trait LocalRule: Send + 'static {
    type Rule: Clone + Send;
    type Stats: Copy + Default + DeserializeOwned + Send;

    /// The rule with its kind's main parameter at `value`.
    fn moved(rule: Self::Rule, value: Quantity) -> Self::Rule;

    fn tune(&self, rule: Self::Rule) -> Result<(), RuleError>;

    fn tune_prepared(
        remote: &mut RemoteRule<Self::Stats>,
        rule: Self::Rule,
    ) -> impl Future<Output = io::Result<()>> + Send;

    fn read(&self) -> Self::Stats;

    /// Grows whenever the rule acts on traffic.
    fn activity(stats: &Self::Stats) -> u64;

    /// Touches nothing new.
    fn end(&self);

    /// The rule as it is to be armed: at the foot of its ramp, if it has one.
    fn at_first(rule: Self::Rule, cx: &Context) -> Self::Rule {
        match &cx.site.ramp {
            Some(ramp) => Self::moved(rule, ramp.from),
            None => rule,
        }
    }
}

pub(crate) enum Placed<R: LocalRule> {
    Here(R),
    Prepared(Box<RemoteRule<R::Stats>>),
}

/// What a ramp has asked for, on average over time. `None` without a ramp.
pub(crate) type Ramped = Option<Quantity>;

impl<R: LocalRule> Placed<R> {
    /// `effect` reads the fault's effect from the counters of `rule`.
    pub(crate) fn measured_by(
        self,
        rule: R::Rule,
        cx: &Context,
        effect: impl Fn(R::Stats, Ramped) -> Effect + Send + 'static,
    ) -> Box<dyn Active> {
        let ramp = cx.site.ramp.as_ref();
        let asked = Average::starting_at(ramp.map_or(0.0, |ramp| ramp.from.amount));
        let goal = ramp.map(|ramp| ramp.to);
        let effect = Box::new(effect);
        let expires = remote_term(cx).and_then(|term| Instant::now().checked_add(term));
        Box::new(ArmedRule {
            placed: self,
            rule,
            goal,
            asked,
            activity_at_goal: None,
            expires,
            is_lost: false,
            effect,
        })
    }

    fn stats(&self) -> R::Stats {
        match self {
            Self::Here(rule) => rule.read(),
            Self::Prepared(rule) => rule.stats(),
        }
    }
}

struct ArmedRule<R: LocalRule> {
    placed: Placed<R>,
    rule: R::Rule,
    /// Where its ramp ends, if it has one.
    goal: Option<Quantity>,
    asked: Average,
    activity_at_goal: Option<u64>,
    /// When a prepared proxy drops the rule by itself.
    expires: Option<Instant>,
    /// Its prepared proxy went away before the fault's time was up.
    is_lost: bool,
    effect: Box<dyn Fn(R::Stats, Ramped) -> Effect + Send>,
}

impl<R: LocalRule> ArmedRule<R> {
    /// Takes note that the prepared proxy did not answer a request that was made at `asked`.
    fn lose(&mut self, asked: Instant) -> String {
        self.is_lost |= self.expires.is_none_or(|expires| asked < expires);
        GONE.to_owned()
    }
}

#[async_trait]
impl<R: LocalRule> Active for ArmedRule<R> {
    async fn observe(&mut self) -> Option<String> {
        let Placed::Prepared(rule) = &mut self.placed else { return None };
        let asked = Instant::now();
        rule.refresh().await.err().map(|_| self.lose(asked))
    }

    async fn adjust(&mut self, value: Quantity) -> Result<(), Error> {
        let rule = R::moved(self.rule.clone(), value);
        let asked = Instant::now();
        match &mut self.placed {
            Placed::Here(armed) => armed.tune(rule).map_err(|error| error.to_string())?,
            Placed::Prepared(remote) => R::tune_prepared(remote, rule).await.map_err(|_| self.lose(asked))?,
        }
        self.asked.set(value.amount);
        if self.goal == Some(value) {
            self.activity_at_goal = Some(R::activity(&self.placed.stats()));
        }
        Ok(())
    }

    async fn stop(&mut self) {
        self.asked.stop();
        match &mut self.placed {
            Placed::Here(rule) => rule.end(),
            // If it does not answer, closing the connection disarms it.
            Placed::Prepared(rule) => {
                let asked = Instant::now();
                if rule.disarm().await.is_err() {
                    self.lose(asked);
                }
            }
        }
    }

    fn effect(&self) -> Effect {
        let stats = self.placed.stats();
        let mut effect =
            (self.effect)(stats, self.goal.map(|goal| Quantity { amount: self.asked.get(), ..goal }));
        if let Some(goal) =
            self.goal.filter(|_| effect.landed && self.activity_at_goal == Some(R::activity(&stats)))
        {
            effect.detail += &format!(", but no new traffic met the ramp's end of {goal}");
        }
        // The engine itself watches the proxies of this process.
        if let Placed::Prepared(rule) = &self.placed
            && let Some(shortage) = rule.shortage()
        {
            effect.landed = false;
            effect.detail += &format!("; but its proxy {shortage}");
        }
        effect.unless_lost(self.is_lost.then_some(GONE))
    }
}

/// The unit in which waits are reported.
pub(crate) fn milliseconds(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}
