//! Sums up a fault's effects on several targets as one effect.

use squall_core::fault::Effect;
use squall_core::words::{count, printable, quote};

use crate::session::{SessionEnd, SessionState};

/// Each state comes with its target's name. The figures are means over the targets that had the fault.
pub(crate) fn summarize(states: &[(&str, SessionState)], noun: &str, joins_cgroups: bool) -> Effect {
    let effects: Vec<_> = states.iter().filter_map(|(_, state)| state.effect.clone()).collect();
    let landed: Vec<_> = effects.iter().filter(|effect| effect.landed).cloned().collect();
    let landings = landed.len();
    let has_failed = |state: &SessionState| {
        matches!(state.end, Some(SessionEnd::CouldNotStart(_) | SessionEnd::Broken(_) | SessionEnd::Lost(_)))
    };
    let mut worst_first: Vec<_> = states.iter().collect();
    worst_first
        .sort_by_key(|(_, state)| (!has_failed(state), !matches!(state.end, Some(SessionEnd::Early(_)))));
    let mut parts = vec![format!("took effect in {landings} of {}", count(states.len() as u64, noun))];
    parts.extend(worst_first.iter().map(|(name, state)| describe(name, state, joins_cgroups)));
    let mean = Effect::mean_of(&effects);
    Effect {
        landed: landings > 0 && !states.iter().any(|(_, state)| has_failed(state)),
        // `allowNoEffect` must not excuse Squall's own trouble.
        blocked: mean.blocked
            || states.iter().any(|(_, state)| matches!(state.end, Some(SessionEnd::Broken(_)))),
        // A target with nothing to measure, such as one without traffic, says nothing of the fault's strength.
        measured: if landed.is_empty() { mean.measured } else { Effect::mean_of(&landed).measured },
        detail: parts.join("; "),
        ..mean
    }
}

fn describe(name: &str, state: &SessionState, joins_cgroups: bool) -> String {
    // `quote` would cut a long name short, and the end of a name is often what tells two targets apart.
    let target = format!("`{}`", printable(name));
    let limits = match &state.container {
        Some(container) if joins_cgroups => format!(", under the limits of container {}", quote(container)),
        _ => String::new(),
    };
    match (&state.effect, &state.end) {
        (_, Some(SessionEnd::Missed(error))) => error.message.lines().next().unwrap_or_default().to_owned(),
        (_, Some(SessionEnd::CouldNotStart(error))) => {
            format!("it could not start: {}", error.message.lines().next().unwrap_or_default())
        }
        (Some(effect), Some(SessionEnd::Early(why) | SessionEnd::Broken(why) | SessionEnd::Lost(why)))
            if !effect.detail.contains(why) =>
        {
            format!("in {target}{limits}: {}, then {why}", effect.detail)
        }
        (Some(effect), _) => format!("in {target}{limits}: {}", effect.detail),
        (None, Some(SessionEnd::Early(why) | SessionEnd::Broken(why) | SessionEnd::Lost(why))) => {
            format!("not in {target}: {why}")
        }
        (None, _) => format!("not yet in {target}"),
    }
}

#[cfg(test)]
mod tests {
    use squall_core::failed;

    use super::*;

    fn landed(measured: f64) -> SessionState {
        let effect =
            Effect { touched: Some(3), ..Effect::measured(true, 10.0, measured, "%", "burned".to_owned()) };
        SessionState { container: Some("app".to_owned()), effect: Some(effect), ..SessionState::default() }
    }

    #[test]
    fn figures_are_means_over_the_targets_that_had_the_fault() {
        let effect = summarize(
            &[("a", landed(8.0)), ("b", landed(12.0)), ("c", SessionState::default())],
            "host",
            false,
        );
        assert!(effect.landed);
        assert_eq!((effect.measured, effect.touched), (10.0, Some(6)));
        assert_eq!(
            effect.detail,
            "took effect in 2 of 3 hosts; in `a`: burned; in `b`: burned; not yet in `c`"
        );
    }

    #[test]
    fn a_target_on_which_it_could_not_start_comes_first_and_keeps_it_from_landing() {
        let end = Some(SessionEnd::CouldNotStart(failed!("no room").with_help("make some")));
        let effect = summarize(
            &[("a", landed(8.0)), ("b", SessionState { end, ..SessionState::default() })],
            "host",
            true,
        );
        assert!(!effect.landed);
        assert_eq!(
            effect.detail,
            "took effect in 1 of 2 hosts; it could not start: no room; in `a`, under the limits of container `app`: burned"
        );
    }
}
