//! Call faults: decides what the rules do to one call, whatever its protocol, and carries out their waits.
//!
//! The protocol carries out the rest of the [`CallVerdict`], since only it can write an answer.

mod census;
mod change;
mod delay;
mod writes;

use std::pin::pin;
use std::time::Instant;

pub(crate) use self::census::Census;
pub use self::census::{Activity, CallCount, RouteOf};
pub(crate) use self::change::PendingChange;
use self::delay::Delay;
pub(crate) use self::delay::Delays;
pub use self::writes::{WatchedWrites, WriteCount};
pub(crate) use self::writes::{Withheld, Write, WriteEvent, WriteWatch};
use crate::connection::FaultWatch;
use crate::rule::{Action, Call, CallAction, Reply, RuleList, fraction};

/// What the protocol is to do with a call once the rules are done with it.
pub(crate) enum CallVerdict {
    /// Forward the call, hold its response for the delays, and then make the changes.
    Forward(Vec<PendingChange>, Option<Delays>),
    Reset,
    Respond(Reply),
    ClientLeft,
}

/// Takes a call through the rules that are armed now. `client_left` is polled only during waits.
pub(crate) async fn apply(
    rules: &RuleList,
    call: &impl Call,
    connection: &FaultWatch,
    client_left: impl Future,
) -> CallVerdict {
    let rules = rules.load();
    if rules.is_empty() {
        return CallVerdict::Forward(Vec::new(), None);
    }
    let asked = Instant::now();
    let mut client_left = pin!(client_left);
    let mut stays_for = async |delay: &Delay| {
        tokio::select! {
            biased;
            _ = &mut client_left => false,
            () = delay.wait(asked) => true,
        }
    };
    let mut changes = Vec::new();
    let mut delays = Vec::new();
    for rule in rules.iter() {
        let Some(draw) = rule.draw_for_call(call) else { continue };
        let Action::Call(_, action) = &draw.settings.action else { continue };
        let spread = fraction(draw.seed);
        let verdict = match action {
            CallAction::Reset => CallVerdict::Reset,
            CallAction::Respond(reply) => CallVerdict::Respond(reply.clone()),
            CallAction::Delay { delay, jitter } | CallAction::DelayResponse { delay, jitter } => {
                let Some(delay) = Delay::due(rule, *delay, *jitter, spread, Some(connection)) else {
                    continue;
                };
                if let CallAction::DelayResponse { .. } = action {
                    delays.push(delay);
                } else if !stays_for(&delay).await {
                    return CallVerdict::ClientLeft;
                }
                continue;
            }
            _ => {
                changes.push(PendingChange::new(rule.clone(), action.clone(), spread.to_bits()));
                continue;
            }
        };
        for delay in std::mem::take(&mut delays) {
            if !stays_for(&delay).await {
                return CallVerdict::ClientLeft;
            }
        }
        // A rule that let go during those waits leaves the call alone.
        if !rule.released.is_cancelled() {
            rule.record(|stats| stats.touched += 1);
            return verdict;
        }
    }
    CallVerdict::Forward(changes, Delays::of(delays, asked))
}

/// Like [`apply`], for a protocol whose rules only delay or change answers. The first change that is drawn decides.
pub(crate) fn decide(
    rules: &RuleList,
    call: &impl Call,
    connection: Option<&FaultWatch>,
) -> (Option<PendingChange>, Option<Delays>) {
    let mut change = None;
    let mut delays = Vec::new();
    for rule in rules.load().iter() {
        let only_delays = matches!(rule.settings().action, Action::Call(_, CallAction::DelayResponse { .. }));
        let Some(draw) = (only_delays || change.is_none()).then(|| rule.draw_for_call(call)).flatten() else {
            continue;
        };
        match &draw.settings.action {
            Action::Call(_, CallAction::DelayResponse { delay, jitter }) => {
                delays.extend(Delay::due(rule, *delay, *jitter, fraction(draw.seed), connection));
            }
            Action::Call(_, action) => {
                change = Some(PendingChange::new(rule.clone(), action.clone(), draw.seed))
            }
            Action::Connection(..) => {}
        }
    }
    (change, Delays::of(delays, Instant::now()))
}
