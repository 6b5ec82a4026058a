//! A rule in force: its current settings, its random stream and its counters.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use tokio_util::sync::CancellationToken;

use super::action::{Action, CallAction, Rule};
use super::matcher::{Call, CallName, Fit, Matcher};
use super::stats::{Counters, RuleStats};
use crate::error::RuleError;
use crate::mirror::Mirrored;

/// How many earlier settings are kept, which is several minutes of a ramp.
const REMEMBERED_SETTINGS: usize = 4096;
const REMEMBERED_CALLS: usize = 1000;

#[derive(Debug)]
pub(crate) struct LiveRule {
    /// The rule's identity, which a rule that replaces it inherits.
    pub(crate) id: u64,
    /// Cancelled when the rule lets go of the calls that it holds.
    pub(crate) released: CancellationToken,
    pub(crate) armed_at: Instant,
    seed: u64,
    matcher: Matcher,
    wound_down: OnceLock<Instant>,
    /// The lock is never held across a wait. Draws take it, so nothing is chosen after `wind_down` returns.
    state: Mutex<State>,
}

/// The part of a rule that can change while it is armed.
#[derive(Debug)]
pub(crate) struct Settings {
    percent: f64,
    pub(crate) action: Action,
    pub(crate) since: Instant,
}

/// A rule's random draw for one connection or call.
pub(crate) struct Draw {
    /// A number in `0..1`, which [`Settings::chooses`] compares with `percent`.
    pub(crate) rank: f64,
    /// Random bits for what is then done to the connection or call.
    pub(crate) seed: u64,
    pub(crate) settings: Arc<Settings>,
}

#[derive(Debug)]
struct State {
    random: ChaCha8Rng,
    counters: Counters,
    settings: Arc<Settings>,
    /// Earlier settings, the oldest first, so that waiting bytes keep the delay that they met.
    earlier: VecDeque<Arc<Settings>>,
    /// The first calls that were chosen, each with its time since the rule was armed.
    chosen: Vec<(Duration, CallName)>,
    /// The most calls to choose. In a mirror it changes with the mirror's turn.
    times: Option<u64>,
    /// How often the rule has been retuned.
    revision: u64,
    mirrored: Mirrored,
}

impl Settings {
    fn of(rule: Rule) -> Arc<Self> {
        Arc::new(Self { percent: rule.percent, action: rule.action, since: Instant::now() })
    }

    pub(crate) fn chooses(&self, rank: f64) -> bool {
        rank < self.percent / 100.0
    }
}

impl LiveRule {
    pub(super) fn new(id: u64, rule: Rule) -> Result<Arc<Self>, RuleError> {
        let matcher = match &rule.action {
            Action::Call(wanted, _) => Matcher::new(wanted)?,
            Action::Connection(..) => Matcher::default(),
        };
        let seed = rule.seed;
        let state = Mutex::new(State {
            random: ChaCha8Rng::seed_from_u64(seed),
            counters: Counters::new(),
            settings: Settings::of(rule),
            earlier: VecDeque::new(),
            chosen: Vec::new(),
            times: matcher.wanted.times,
            revision: 0,
            mirrored: Mirrored::default(),
        });
        Ok(Arc::new(Self {
            id,
            released: CancellationToken::new(),
            armed_at: Instant::now(),
            seed,
            matcher,
            wound_down: OnceLock::new(),
            state,
        }))
    }

    /// Counts a connection and draws for it, unless the rule has wound down.
    pub(crate) fn draw_for_connection(&self) -> Option<Draw> {
        self.draw(&mut self.lock(), Fit::Matches)
    }

    /// Counts a call, and gives the draw if the rule chooses it.
    pub(crate) fn draw_for_call(&self, call: &impl Call) -> Option<Draw> {
        let Action::Call(_, action) = &self.settings().action else { return None };
        let fit = call.fit(&self.matcher, action);
        let draw = self.draw(&mut self.lock(), fit).filter(|draw| draw.settings.chooses(draw.rank))?;
        // A statement that is to fail may never be reached, so it is noted only once it has failed.
        if !matches!(action, CallAction::Fail(_)) {
            self.note_call(|| call.name());
        }
        Some(draw)
    }

    pub(crate) fn note_call(&self, name: impl FnOnce() -> CallName) {
        self.note_earlier_call(Duration::ZERO, name);
    }

    pub(crate) fn note_earlier_call(&self, ago: Duration, name: impl FnOnce() -> CallName) {
        let after = self.armed_at.elapsed().saturating_sub(ago);
        let chosen = &mut self.lock().chosen;
        chosen.extend((chosen.len() < REMEMBERED_CALLS).then(|| (after, name())));
    }

    /// The chosen calls after the first `skipped`, each with how long ago it was chosen.
    pub(crate) fn calls_after(&self, skipped: usize) -> Vec<(Duration, CallName)> {
        let (state, now) = (self.lock(), self.armed_at.elapsed());
        state
            .chosen
            .iter()
            .skip(skipped)
            .map(|(after, name)| (now.saturating_sub(*after), name.clone()))
            .collect()
    }

    /// The rule as it stands now, and how often it has been retuned.
    pub(crate) fn as_rule(&self) -> (Rule, u64) {
        let State { settings, revision, .. } = &*self.lock();
        (Rule { percent: settings.percent, seed: self.seed, action: settings.action.clone() }, *revision)
    }

    pub(crate) fn times(&self) -> Option<u64> {
        self.lock().times
    }

    pub(crate) fn set_times(&self, times: Option<u64>) {
        self.lock().times = times;
    }

    pub(crate) fn with_mirrored<T>(&self, entry: impl FnOnce(&mut Mirrored) -> T) -> T {
        entry(&mut self.lock().mirrored)
    }

    fn draw(&self, State { random, counters, settings, times, .. }: &mut State, fit: Fit) -> Option<Draw> {
        // A call that an earlier rule delayed may still hold a list with this rule in it.
        if self.wound_down_at().is_some() || matches!(fit, Fit::Unrelated) {
            return None;
        }
        let stats = &mut counters.stats;
        stats.seen += 1;
        if let Fit::Blocked(obstacle) = fit {
            stats.obstacle = Some(obstacle);
        }
        if !matches!(fit, Fit::Matches) {
            return None;
        }
        stats.matched += 1;
        if stats.matched <= self.matcher.wanted.skip || times.is_some_and(|times| stats.drawn >= times) {
            return None;
        }
        // Always two numbers, so that a seed chooses the same traffic whatever the action is.
        let rank = fraction(random.next_u64());
        stats.drawn += u64::from(settings.chooses(rank));
        Some(Draw { rank, seed: random.next_u64(), settings: settings.clone() })
    }

    pub(crate) fn is_on_statements(&self) -> bool {
        self.matcher.wanted.statements.is_some()
    }

    pub(super) fn chosen_calls(&self) -> Vec<(Duration, CallName)> {
        let mut chosen = self.lock().chosen.clone();
        // The reports of mirrors come in no order.
        chosen.sort_by_key(|(after, _)| *after);
        chosen
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.lock().settings.clone()
    }

    /// The settings that were in force at `moment`, or the oldest that are remembered.
    pub(crate) fn settings_at(&self, moment: Instant) -> Arc<Settings> {
        let State { settings, earlier, .. } = &*self.lock();
        let index = earlier.partition_point(|earlier| earlier.since <= moment).saturating_sub(1);
        earlier.get(index).filter(|_| moment < settings.since).unwrap_or(settings).clone()
    }

    pub(super) fn retune(&self, rule: Rule) {
        let State { settings, earlier, revision, .. } = &mut *self.lock();
        *revision += 1;
        let old = std::mem::replace(settings, Settings::of(rule));
        // A call is given its whole wait when it is chosen, so only connections look back.
        if let Action::Connection(..) = old.action {
            if earlier.len() == REMEMBERED_SETTINGS {
                earlier.pop_front();
            }
            earlier.push_back(old);
        }
    }

    pub(super) fn wind_down(&self) {
        let _no_draw_under_way = self.lock();
        let _ = self.wound_down.set(Instant::now());
    }

    /// The moment since which the rule touches nothing new.
    pub(crate) fn wound_down_at(&self) -> Option<Instant> {
        self.wound_down.get().copied()
    }

    pub(super) fn stats(&self) -> RuleStats {
        let State { counters, mirrored, .. } = &mut *self.lock();
        counters.settle();
        mirrored.stats.values().fold(counters.stats, |sum, stats| sum + *stats)
    }

    pub(crate) fn record(&self, entry: impl FnOnce(&mut RuleStats)) {
        entry(&mut self.lock().counters.stats);
    }

    pub(crate) fn with_counters<T>(&self, entry: impl FnOnce(&mut Counters) -> T) -> T {
        entry(&mut self.lock().counters)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Maps random bits to `0..1`. This is spelled out so that no library upgrade changes what a recorded seed means.
pub(crate) fn fraction(bits: u64) -> f64 {
    (bits >> 11) as f64 / (1u64 << 53) as f64
}
