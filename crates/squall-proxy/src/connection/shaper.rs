//! Decides, without I/O, what the rules allow one direction to do next.
//!
//! Deadlines are worked out from the rules in force each time, and never stored with the bytes. So a
//! rule that is armed takes hold of what is queued, and one that is disarmed lets go of it.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::applied::AppliedRule;
use super::queue::Chunk;
use crate::limits;
use crate::rule::{ConnectionAction, Direction};

/// How often a throttled direction writes.
const PACES_PER_SECOND: u64 = 100;
/// A throttle makes up for this much lateness of its own, so that high rates are reached.
const CATCH_UP: Duration = Duration::from_millis(10);

/// How a connection ends before both of its directions are done.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Teardown {
    /// An orderly close, while the peers may still be sending.
    Close,
    Reset,
}

pub(super) enum Decision {
    /// Write at most this many bytes of the head, or pass it on if it is a close or a reset.
    Pass(usize),
    Drop,
    /// Wait until this moment, or until something changes.
    Wait(Option<Instant>),
    End(Teardown),
}

/// One rule's state in one direction.
struct RuleState {
    rule: Rc<AppliedRule>,
    /// When the rule took hold, or last wrote or dropped bytes.
    last: Instant,
    passed: u64,
    /// A throttle's or a slicer's next turn, or the moment of a reset.
    mark: Option<Instant>,
    /// How long a throttle has held bytes back since the sender last paused.
    held_back: Duration,
    /// Whether the receiver is still open. What is done to bytes after it has closed is not counted.
    has_receiver: bool,
    close: HeldClose,
}

/// How far a slow close has come.
#[derive(PartialEq)]
enum HeldClose {
    Unnoticed,
    /// The receiver has stayed for long enough to have been kept waiting.
    Noticed,
    Timed,
}

/// The state of the peers, which decides whether what rules do in one direction counts as an effect.
#[derive(Clone, Copy)]
pub(super) struct Peers {
    /// The connection has carried bytes.
    pub(super) in_use: bool,
    /// The receiver has not closed its side.
    pub(super) has_receiver: bool,
    /// The close would reach a receiver. Under a protocol, it does so only while an upstream connection is open.
    pub(super) gets_close: bool,
}

#[derive(Default)]
pub(super) struct Shaper {
    states: Vec<RuleState>,
    /// When a rule last let go.
    released: Option<Instant>,
}

impl Shaper {
    pub(super) fn is_empty(&self) -> bool {
        self.states.is_empty()
    }

    /// Only a delay needs to know when later chunks arrive. Other rules make the sender wait.
    pub(super) fn reads_ahead(&self) -> bool {
        self.states.iter().any(|state| matches!(state.rule.action(), ConnectionAction::Delay { .. }))
    }

    /// Takes on the rules that act in `direction`. Gives a teardown if a rule has gone that dropped bytes, or that
    /// chose the upstream.
    pub(super) fn adopt(&mut self, rules: &[Rc<AppliedRule>], direction: Direction) -> Option<Teardown> {
        if self.states.iter().any(|state| !rules.iter().any(|rule| Rc::ptr_eq(rule, &state.rule))) {
            self.released = Some(Instant::now());
        }
        let mut old = std::mem::take(&mut self.states);
        let in_direction = rules.iter().filter(|rule| [direction, Direction::Both].contains(&rule.direction));
        for rule in in_direction {
            let earlier = old.iter().position(|state| state.rule.live.id == rule.live.id);
            self.states.push(match earlier.map(|index| old.swap_remove(index)) {
                Some(state) if Rc::ptr_eq(&state.rule, rule) => state,
                updated => {
                    let passed = updated.map_or(0, |state| state.passed);
                    RuleState {
                        rule: rule.clone(),
                        last: Instant::now(),
                        passed,
                        mark: None,
                        held_back: Duration::ZERO,
                        has_receiver: true,
                        close: HeldClose::Unnoticed,
                    }
                }
            });
        }
        old.iter().find_map(|state| match state.rule.action() {
            ConnectionAction::Discard { .. } => Some(Teardown::Close),
            ConnectionAction::Failover { .. } => Some(Teardown::Reset),
            _ => None,
        })
    }

    pub(super) fn decide(&mut self, head: Option<&mut Chunk>, peers: Peers, now: Instant) -> Decision {
        let mut give_up = None;
        for state in &mut self.states {
            let acts_on_close = matches!(state.rule.action(), ConnectionAction::SlowClose { .. });
            state.has_receiver = peers.has_receiver && (peers.gets_close || !acts_on_close);
        }
        for state in &mut self.states {
            match state.rule.action() {
                ConnectionAction::Drop | ConnectionAction::Failover { .. } if state.rule.was_open => {
                    state.touch();
                    return Decision::End(Teardown::Reset);
                }
                ConnectionAction::Discard { .. } if head.as_ref().is_some_and(|head| head.size() > 0) => {
                    state.touch();
                    state.record(head.map_or(0, |head| head.size()), Duration::ZERO);
                    state.last = now;
                    return Decision::Drop;
                }
                ConnectionAction::Discard { close_after: Some(silence) } => {
                    give_up = earliest(give_up, Some(state.last + silence));
                }
                ConnectionAction::Limit { bytes } if state.passed >= bytes.max(1) => return state.cut_off(),
                _ => {}
            }
        }
        if give_up.is_some_and(|moment| moment <= now) {
            return Decision::End(Teardown::Close);
        }
        match head.map_or(Decision::Wait(None), |head| self.decide_on(head, peers.in_use, now)) {
            Decision::Wait(until) => Decision::Wait(earliest(until, give_up)),
            decision => decision,
        }
    }

    fn decide_on(&mut self, head: &mut Chunk, in_use: bool, now: Instant) -> Decision {
        let ready = self.ready_at(head);
        let mut wake_at = None;
        // Stacked delays each answer for their own share and for the timer's lateness,
        // but not for a longer one that has just let go.
        let is_own_doing = self.released.is_none_or(|released| released <= ready);
        for state in &mut self.states {
            let delay = state.delay_of(head);
            if delay.is_zero() {
                continue;
            }
            if matches!(state.rule.action(), ConnectionAction::SlowClose { .. }) {
                if in_use {
                    let lateness =
                        if is_own_doing { now.saturating_duration_since(ready) } else { Duration::ZERO };
                    wake_at = earliest(wake_at, state.time_close(head, delay + lateness, ready, now));
                }
                continue;
            }
            // A close that is merely late is no proof that a delay met traffic.
            if head.size() > 0 {
                state.touch();
            }
            if head.is_timed && ready <= now && is_own_doing {
                state.record(head.size(), delay + (now - ready));
            }
        }
        head.is_timed = now < ready;
        if now < ready {
            return Decision::Wait(earliest(wake_at, Some(ready)));
        }
        if let Some(decision) = self.obstacle(head, now) {
            return decision;
        }
        let piece = self.states.iter().map(RuleState::largest_piece).min().unwrap_or(u64::MAX);
        let piece = head.size().min(usize::try_from(piece).unwrap_or(usize::MAX));
        match self.states.iter().filter_map(|state| state.turn(piece, ready)).max() {
            Some(turn) if piece > 0 && now < turn => Decision::Wait(Some(turn)),
            _ => Decision::Pass(piece),
        }
    }

    /// Applies the rules that let nothing through. A close alone is no touch, since it may only end an idle connection.
    fn obstacle(&mut self, head: &Chunk, now: Instant) -> Option<Decision> {
        let mut is_held = false;
        let mut until = None;
        for state in &mut self.states {
            match state.rule.action() {
                ConnectionAction::Limit { bytes: 0 } if head.size() > 0 => return Some(state.cut_off()),
                ConnectionAction::Stall => {
                    is_held = true;
                    if head.size() > 0 {
                        state.touch();
                    }
                }
                ConnectionAction::Reset { after } => {
                    let moment = *state.mark.get_or_insert(now + after);
                    if moment <= now {
                        if head.size() > 0 {
                            state.touch();
                        }
                        return Some(Decision::End(Teardown::Reset));
                    }
                    (is_held, until) = (true, earliest(until, Some(moment)));
                }
                _ => {}
            }
        }
        is_held.then_some(Decision::Wait(until))
    }

    /// Records that `written` bytes of `head`, which still holds them, were passed on.
    /// `keeps_pieces` says whether the receiver gets them as the piece that they were written in.
    pub(super) fn wrote(&mut self, head: &Chunk, written: usize, keeps_pieces: bool, now: Instant) {
        let ready = self.ready_at(head);
        for state in &mut self.states {
            match state.rule.action() {
                ConnectionAction::Throttle { .. } => {
                    let waiting_since = ready.max(state.last);
                    let turn = state.turn(written, ready);
                    if !state.is_streaming(ready) {
                        state.held_back = Duration::ZERO;
                    }
                    state.held_back += turn.unwrap_or(waiting_since).saturating_duration_since(waiting_since);
                    if state.held_back >= limits::THROTTLE_NOTICED {
                        state.touch();
                    }
                    state.record(written, now.saturating_duration_since(waiting_since));
                    state.mark = turn.max(now.checked_sub(CATCH_UP));
                }
                ConnectionAction::Slice { pause, .. } => {
                    let made_it_wait = state.mark.is_some_and(|turn| turn > ready);
                    if made_it_wait || (keeps_pieces && head.size() as u64 > state.largest_piece()) {
                        state.touch();
                    }
                    state.record(written, Duration::ZERO);
                    state.mark = (!pause.is_zero()).then(|| now + pause);
                }
                _ => {}
            }
            state.passed += written as u64;
            state.last = now;
        }
    }

    fn ready_at(&self, chunk: &Chunk) -> Instant {
        chunk.arrived + self.states.iter().map(|state| state.delay_of(chunk)).sum::<Duration>()
    }
}

impl RuleState {
    fn touch(&self) {
        if self.has_receiver {
            self.rule.touch();
        }
    }

    fn record(&self, bytes: usize, time: Duration) {
        if self.has_receiver {
            self.rule.record(bytes, time);
        }
    }

    /// Counts a held close for as long as its receiver stayed, up to `most`. Gives the moment to look again.
    ///
    /// Many receivers close as soon as they have their last bytes, just after the sender did. Those never
    /// waited for the close, so it counts only once the receiver has stayed a while, or until `ready`.
    fn time_close(&mut self, close: &Chunk, most: Duration, ready: Instant, now: Instant) -> Option<Instant> {
        // Until the bytes before it had gone, it was not this rule that held it.
        let held_since = close.arrived.max(self.last);
        if self.close == HeldClose::Unnoticed && self.has_receiver && held_since < ready {
            let noticed = ready.min(held_since + limits::CLOSE_NOTICED);
            if now < noticed {
                return Some(noticed);
            }
            self.close = HeldClose::Noticed;
            self.rule.touch();
        }
        if self.close == HeldClose::Noticed && (ready <= now || !self.has_receiver) {
            self.close = HeldClose::Timed;
            self.rule.record(0, most.min(now - held_since));
        }
        None
    }

    fn delay_of(&self, chunk: &Chunk) -> Duration {
        // A delay that grew under waiting bytes would hold them for longer than was ever asked.
        match self.rule.action_at(chunk.arrived) {
            _ if self.rule.live.wound_down_at().is_some_and(|since| chunk.arrived > since) => Duration::ZERO,
            ConnectionAction::Delay { delay, early, late } => {
                (delay + (early + late).mul_f64(self.rule.random(chunk.number))).saturating_sub(early)
            }
            ConnectionAction::SlowClose { delay } if chunk.size() == 0 => delay,
            _ => Duration::ZERO,
        }
    }

    fn largest_piece(&self) -> u64 {
        match self.rule.action() {
            ConnectionAction::Throttle { rate } => (rate / PACES_PER_SECOND).max(1),
            ConnectionAction::Slice { size, variation, .. } => {
                let above_least = (2.0 * variation as f64 + 1.0) * self.rule.random(self.passed);
                size.saturating_add(above_least as u64).saturating_sub(variation).max(1)
            }
            ConnectionAction::Limit { bytes } => bytes.saturating_sub(self.passed),
            _ => u64::MAX,
        }
    }

    /// Whether a piece that has been ready since `ready` follows the one before it without a pause.
    fn is_streaming(&self, ready: Instant) -> bool {
        ready <= self.last + CATCH_UP
    }

    /// When a piece that has been ready since `ready` may be written.
    fn turn(&self, piece: usize, ready: Instant) -> Option<Instant> {
        match self.rule.action() {
            ConnectionAction::Throttle { rate } => {
                let start = self.mark.filter(|_| self.is_streaming(ready)).unwrap_or(ready.max(self.last));
                Some(start + Duration::from_secs_f64(piece as f64 / rate as f64))
            }
            ConnectionAction::Slice { .. } => self.mark,
            _ => None,
        }
    }

    fn cut_off(&self) -> Decision {
        self.touch();
        self.record(usize::try_from(self.passed).unwrap_or(usize::MAX), Duration::ZERO);
        Decision::End(Teardown::Close)
    }
}

pub(super) fn earliest(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    one.into_iter().chain(other).min()
}
