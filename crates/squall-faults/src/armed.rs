//! Arms a rule on a proxy, in this process or a prepared one, ramps it, and reads its effect.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use squall_core::Error;
use squall_core::fault::{Active, Context, Effect, GaveUp, TouchedCall};
use squall_core::map::route_of;
use squall_core::units::Quantity;
use squall_core::words::count;
use squall_proxy::{
    Action, Armed, CallAction, CallName, ConnectionAction, DatabaseError, Mirrors, RemoteRule, Reply,
    RequestMatch, Rule, RuleStats,
};

use crate::average::Average;
use crate::proxy::{ProxyChoice, ProxyLocation};

const GONE: &str = "its proxy is gone";
/// A prepared proxy drops a rule by itself this long after its time, in case its runner is frozen.
const REMOTE_MARGIN: Duration = Duration::from_secs(1);

/// What a ramp has asked for, on average over time. `None` without a ramp.
pub(crate) type Ramped = Option<Quantity>;

/// How a kind reads its effect from the counters of a rule that has chosen some traffic.
pub(crate) type Measure = Box<dyn Fn(&RuleStats, Ramped) -> Effect + Send>;

/// Arms `action` for `percent` of the traffic of `proxy`, at the foot of the fault's ramp if it has one.
pub(crate) async fn arm(
    proxy: &ProxyChoice,
    percent: f64,
    action: Action,
    measure: Measure,
    cx: &Context,
) -> Result<Box<dyn Active>, Error> {
    let rule = Rule { percent, seed: cx.seed, action };
    let ramp = cx.site.ramp.as_ref();
    let first = ramp.map_or_else(|| rule.clone(), |ramp| with_main_parameter(&rule, ramp.from));
    let term = cx.site.duration.map(|duration| duration + REMOTE_MARGIN);
    let handle = match proxy.find(cx)? {
        ProxyLocation::Here(running) => {
            Handle::Here(running.arm(first).map_err(|error| proxy.failed(error))?)
        }
        ProxyLocation::Prepared(socket) => Handle::Prepared(Box::new(
            socket.arm(first, term).await.map_err(|error| proxy.failed(squall_os::error_text(&error)))?,
        )),
    };
    handle.catch_up().await;
    Ok(Box::new(ArmedRule {
        handle,
        rule,
        goal: ramp.map(|ramp| ramp.to),
        asked: Average::starting_at(ramp.map_or(0.0, |ramp| ramp.from.amount)),
        activity_at_goal: None,
        expires: term.and_then(|term| Instant::now().checked_add(term)),
        is_lost: false,
        measure,
    }))
}

/// A copy of `rule` with its kind's main parameter at `value`.
fn with_main_parameter(rule: &Rule, value: Quantity) -> Rule {
    use {CallAction as Call, ConnectionAction as Connection};
    let mut rule = rule.clone();
    match &mut rule.action {
        Action::Connection(_, Connection::Delay { delay, .. } | Connection::SlowClose { delay })
        | Action::Call(_, Call::Delay { delay, .. } | Call::DelayResponse { delay, .. }) => {
            *delay = value.duration()
        }
        Action::Connection(_, Connection::Throttle { rate: bytes } | Connection::Limit { bytes })
        | Action::Call(_, Call::Throttle { rate: bytes } | Call::TruncateBody { size: bytes }) => {
            *bytes = value.bytes()
        }
        Action::Connection(_, Connection::Slice { size, .. }) => *size = value.bytes().max(1),
        Action::Call(_, Call::CorruptBody { percent }) => *percent = value.amount,
        _ => rule.percent = value.amount,
    }
    rule
}

/// A number that grows whenever a rule acts on traffic.
fn activity(stats: &RuleStats) -> u64 {
    stats.touched + stats.acts + stats.bytes
}

/// Says why a rule chose no traffic, or gives `None` if it chose some.
fn why_nothing_was_chosen(action: &Action, stats: &RuleStats) -> Option<String> {
    let (unit, protocol) = match action {
        Action::Connection(..) => ("connection", ""),
        Action::Call(_, CallAction::Fail(DatabaseError::TooManyConnections)) => ("new connection", ""),
        Action::Call(RequestMatch { statements: Some(_), .. }, _) => {
            ("statement", ", and that they speak its protocol")
        }
        Action::Call(..) => ("request", ", that they speak HTTP, and that no other fault stops them first"),
    };
    Some(match (*stats, action) {
        (RuleStats { seen: 0, .. }, Action::Connection(_, ConnectionAction::Drop)) => {
            "no connection was open through the proxy when it began".to_owned()
        }
        (RuleStats { seen: 0, obstacle: Some(_), .. }, _) => format!("it saw no {unit}"),
        (RuleStats { seen: 0, .. }, _) => {
            format!(
                "no {unit} reached it through the proxy; check that its callers use its `upstream`, or its `listen` address if it has one{protocol}"
            )
        }
        (RuleStats { matched: 0, seen, .. }, Action::Call(_, CallAction::Fail(_))) => {
            format!("none of {} fitted `match` and could get this error", count(seen, unit))
        }
        (RuleStats { matched: 0, seen, .. }, Action::Call(_, CallAction::Respond(Reply::Grpc { .. }))) => {
            format!("there was no matching gRPC call among {}", count(seen, unit))
        }
        (RuleStats { matched: 0, seen, .. }, _) => format!("`match` fitted none of {}", count(seen, unit)),
        (RuleStats { matched, .. }, Action::Call(RequestMatch { skip, .. }, _)) if matched <= *skip => {
            format!("only {} matched, and `skip` is {skip}", count(matched, unit))
        }
        (RuleStats { drawn: 0, matched, .. }, _) => {
            format!("`percent` drew none of {}", count(matched, unit))
        }
        _ => return None,
    })
}

/// What an action does, as the words before a call's name.
fn deed_of(action: &CallAction) -> &'static str {
    match action {
        CallAction::Delay { .. } => "held up",
        CallAction::DelayResponse { .. } | CallAction::Throttle { .. } => "delayed the answer to",
        CallAction::Respond(_) | CallAction::Fail(_) => "failed",
        CallAction::Reset => "reset",
        CallAction::LoseResponse => "dropped the answer to",
        CallAction::ReplaceBody { .. } | CallAction::TruncateBody { .. } | CallAction::CorruptBody { .. } => {
            "changed the answer to"
        }
    }
}

enum Handle {
    Here(Armed),
    Prepared(Box<RemoteRule>),
}

impl Handle {
    /// The containers or pods in which the proxy acts, if it has moved into some.
    fn mirrors(&self) -> Option<&Mirrors> {
        if let Self::Here(rule) = self { rule.mirrors().map(Arc::as_ref) } else { None }
    }

    /// Returns once a change of the rule has reached those containers or pods, and their counters are in.
    async fn catch_up(&self) {
        if let Some(mirrors) = self.mirrors() {
            mirrors.catch_up().await;
        }
    }

    /// Why connections may have gone past the proxy.
    fn gap(&self) -> Option<String> {
        self.mirrors()?.gap()
    }

    fn stats(&self) -> RuleStats {
        match self {
            Self::Here(rule) => rule.stats(),
            Self::Prepared(rule) => rule.stats(),
        }
    }
}

struct ArmedRule {
    handle: Handle,
    rule: Rule,
    /// The value at which the fault's ramp ends, if it has one.
    goal: Option<Quantity>,
    asked: Average,
    activity_at_goal: Option<u64>,
    /// When a prepared proxy drops the rule by itself.
    expires: Option<Instant>,
    /// The rule's prepared proxy went away before the fault's time was up.
    is_lost: bool,
    measure: Measure,
}

impl ArmedRule {
    /// Takes note that the prepared proxy did not answer a request that was made at `asked`.
    fn lose(&mut self, asked: Instant) -> String {
        tracing::debug!("a prepared proxy did not answer");
        self.is_lost |= self.expires.is_none_or(|expires| asked < expires);
        GONE.to_owned()
    }
}

#[async_trait]
impl Active for ArmedRule {
    async fn observe(&mut self) -> Option<String> {
        let Handle::Prepared(rule) = &mut self.handle else { return self.handle.gap() };
        let asked = Instant::now();
        rule.refresh().await.err().map(|_| self.lose(asked))
    }

    async fn refresh(&mut self) {
        self.handle.catch_up().await;
    }

    async fn adjust(&mut self, value: Quantity) -> Result<(), Error> {
        let rule = with_main_parameter(&self.rule, value);
        let asked = Instant::now();
        match &mut self.handle {
            Handle::Here(armed) => armed.retune(rule).map_err(Error::failed)?,
            Handle::Prepared(remote) => {
                remote.retune(rule).await.map_err(|_| Error::failed(self.lose(asked)))?
            }
        }
        self.handle.catch_up().await;
        self.asked.set(value.amount);
        if self.goal == Some(value) {
            self.activity_at_goal = Some(activity(&self.handle.stats()));
        }
        Ok(())
    }

    async fn stop(&mut self) {
        self.asked.stop();
        match &mut self.handle {
            Handle::Here(rule) => rule.wind_down(),
            // If it does not answer, closing the connection disarms it.
            Handle::Prepared(rule) => {
                let asked = Instant::now();
                if rule.wind_down().await.is_err() {
                    self.lose(asked);
                }
            }
        }
        self.handle.catch_up().await;
    }

    fn effect(&self) -> Effect {
        let stats = self.handle.stats();
        let mut effect =
            (self.measure)(&stats, self.goal.map(|goal| Quantity { amount: self.asked.get(), ..goal }));
        effect.touched = Some(stats.touched);
        effect.gave_up = (stats.given_up > 0).then(|| GaveUp {
            callers: stats.given_up,
            after: stats.given_up_time.div_f64(stats.given_up as f64),
        });
        effect.detail = why_nothing_was_chosen(&self.rule.action, &stats).unwrap_or(effect.detail);
        if let Some(goal) =
            self.goal.filter(|_| effect.landed && self.activity_at_goal == Some(activity(&stats)))
        {
            effect.detail += &format!(", but no new traffic met the ramp's end of {goal}");
        }
        if let (Handle::Here(rule), Some(mirrors)) = (&self.handle, self.handle.mirrors())
            && let places @ 2.. = rule.mirror_count()
        {
            effect.detail += &format!(", summed over {}", count(places as u64, mirrors.noun));
        }
        // A session that went past the fault may be the very one that matters.
        if let Some(obstacle) = stats.obstacle {
            effect.landed = false;
            effect.detail += &format!(", but {obstacle}");
        }
        if let (Handle::Here(rule), Action::Call(_, action)) = (&self.handle, &self.rule.action) {
            let touched = |(after, call): (_, CallName)| TouchedCall {
                after,
                did: deed_of(action).to_owned(),
                call: call.spell(route_of),
            };
            effect.calls = rule.chosen_calls().into_iter().map(touched).collect();
        }
        // The engine itself watches the proxies of this process.
        if let Handle::Prepared(rule) = &self.handle
            && let Some(shortage) = rule.shortage()
        {
            effect.landed = false;
            effect.detail += &format!("; but its proxy {shortage}");
        }
        effect.unless_lost(self.handle.gap().as_deref().or(self.is_lost.then_some(GONE)))
    }
}

/// The unit in which waits are reported.
pub(crate) fn milliseconds(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}

#[cfg(test)]
mod tests {
    use squall_core::units::{Dur, Percent};
    use squall_proxy::{Direction, RequestMatch};

    use super::*;

    fn on_connections(action: ConnectionAction) -> Action {
        Action::Connection(Direction::Both, action)
    }

    #[test]
    fn a_ramp_moves_the_quantity_of_an_action_or_else_its_percent() {
        let rule = |action| Rule { percent: 100.0, seed: 0, action: on_connections(action) };
        let second = Duration::from_secs(1);
        let slow = with_main_parameter(
            &rule(ConnectionAction::SlowClose { delay: Duration::ZERO }),
            Dur(second).into(),
        );
        assert!(
            matches!(slow.action, Action::Connection(_, ConnectionAction::SlowClose { delay }) if delay == second)
        );
        assert_eq!(slow.percent, 100.0);
        assert_eq!(with_main_parameter(&rule(ConnectionAction::Stall), Percent(25.0).into()).percent, 25.0);
    }

    #[test]
    fn the_first_counter_at_zero_explains_why_nothing_was_chosen() {
        let why = |action: &Action, seen, matched, drawn| {
            why_nothing_was_chosen(action, &RuleStats { seen, matched, drawn, ..RuleStats::default() })
        };
        let reset = Action::Call(RequestMatch::default(), CallAction::Reset);
        assert_eq!(why(&reset, 3, 0, 0).unwrap(), "`match` fitted none of 3 requests");
        assert_eq!(why(&reset, 3, 2, 0).unwrap(), "`percent` drew none of 2 requests");
        assert_eq!(why(&reset, 3, 2, 1), None);
        assert!(
            why(&on_connections(ConnectionAction::Stall), 0, 0, 0)
                .unwrap()
                .starts_with("no connection reached")
        );
    }
}
