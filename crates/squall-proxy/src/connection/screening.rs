//! The rules that act on an attempt to connect, before there is a connection.

use tokio_util::sync::WaitForCancellationFutureOwned;

use crate::rule::{Action, ConnectionAction, RuleList};

/// What the rules do to one attempt to connect.
#[derive(Debug)]
pub enum Screening {
    Admit,
    Refuse,
    /// The attempt gets no answer until this future completes, which it does when the rule lets go.
    Ignore(WaitForCancellationFutureOwned),
}

/// Draws the rules for one attempt. The first that chooses it decides.
pub(crate) fn screen(rules: &RuleList) -> Screening {
    for rule in rules.load().iter() {
        let Action::Connection(_, action) = rule.settings().action else { continue };
        if !action.acts_on_attempts()
            || !rule.draw_for_connection().is_some_and(|draw| draw.settings.chooses(draw.rank))
        {
            continue;
        }
        rule.record(|stats| stats.touched += 1);
        return match action {
            ConnectionAction::Refuse => Screening::Refuse,
            _ => Screening::Ignore(rule.released.clone().cancelled_owned()),
        };
    }
    Screening::Admit
}
