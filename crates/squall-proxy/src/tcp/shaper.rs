//! Decides, without I/O, what the rules allow one direction to do next.
//!
//! Deadlines are worked out from the rules in force each time, and never stored with the bytes. So a
//! rule that is armed takes hold of what is queued, and one that is disarmed lets go of it.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::grip::Grip;
use super::queue::Chunk;
use super::{Direction, Ending, TcpAction};
use crate::limits;

/// A throttled direction writes this often.
const PACES_PER_SECOND: u64 = 100;
/// A throttle makes up for this much lateness of its own, so that high rates are reached.
const CATCH_UP: Duration = Duration::from_millis(10);

pub(super) enum Verdict {
    /// Write at most this many bytes of the head, or pass it on if it is a close or a reset.
    Pass(usize),
    Drop,
    /// Until then, or until something changes.
    Wait(Option<Instant>),
    End(Ending),
}

/// One rule's state in one direction.
struct Stage {
    grip: Rc<Grip>,
    /// When it took hold, or last wrote or dropped bytes.
    last: Instant,
    passed: u64,
    /// A throttle's or a slicer's next turn, or the moment of a reset.
    mark: Option<Instant>,
    /// What is done to bytes whose receiver has closed proves nothing, and is not counted.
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

/// Who is there to feel what the rules do in one direction.
#[derive(Clone, Copy)]
pub(super) struct Audience {
    /// The connection has carried bytes.
    pub(super) in_use: bool,
    /// The receiver has not closed its side.
    pub(super) is_there: bool,
}

#[derive(Default)]
pub(super) struct Shaper {
    stages: Vec<Stage>,
    /// When a rule last let go.
    released: Option<Instant>,
}

impl Shaper {
    pub(super) fn is_empty(&self) -> bool {
        self.stages.is_empty()
    }

    /// Only a delay needs to know when later chunks arrive. Other rules make the sender wait.
    pub(super) fn reads_ahead(&self) -> bool {
        self.stages.iter().any(|stage| matches!(stage.grip.action(), TcpAction::Delay { .. }))
    }

    /// Takes on the grips that act in `direction`. Gives an ending if the stream cannot go on without an old one.
    pub(super) fn adopt(&mut self, grips: &[Rc<Grip>], direction: Direction) -> Option<Ending> {
        if self.stages.iter().any(|stage| !grips.iter().any(|grip| Rc::ptr_eq(grip, &stage.grip))) {
            self.released = Some(Instant::now());
        }
        let mut old = std::mem::take(&mut self.stages);
        let ours =
            grips.iter().filter(|grip| [direction, Direction::Both].contains(&grip.live.rule.direction));
        for grip in ours {
            let earlier = old.iter().position(|stage| stage.grip.live.id == grip.live.id);
            self.stages.push(match earlier.map(|index| old.swap_remove(index)) {
                Some(stage) if Rc::ptr_eq(&stage.grip, grip) => stage,
                updated => {
                    let passed = updated.map_or(0, |stage| stage.passed);
                    Stage {
                        grip: grip.clone(),
                        last: Instant::now(),
                        passed,
                        mark: None,
                        has_receiver: true,
                        close: HeldClose::Unnoticed,
                    }
                }
            });
        }
        old.iter()
            .any(|stage| matches!(stage.grip.action(), TcpAction::Discard { .. }))
            .then_some(Ending::Close)
    }

    pub(super) fn decide(&mut self, head: Option<&mut Chunk>, audience: Audience, now: Instant) -> Verdict {
        let mut give_up = None;
        self.stages.iter_mut().for_each(|stage| stage.has_receiver = audience.is_there);
        for stage in &mut self.stages {
            match stage.grip.action() {
                TcpAction::Discard { .. } if head.as_ref().is_some_and(|head| head.size() > 0) => {
                    stage.touch();
                    stage.record(head.map_or(0, |head| head.size()), Duration::ZERO);
                    stage.last = now;
                    return Verdict::Drop;
                }
                TcpAction::Discard { close_after: Some(silence) } => {
                    give_up = earliest(give_up, Some(stage.last + silence));
                }
                TcpAction::Limit { bytes } if stage.passed >= bytes.max(1) => return stage.cut_off(),
                _ => {}
            }
        }
        if give_up.is_some_and(|moment| moment <= now) {
            return Verdict::End(Ending::Close);
        }
        match head.map_or(Verdict::Wait(None), |head| self.decide_on(head, audience.in_use, now)) {
            Verdict::Wait(until) => Verdict::Wait(earliest(until, give_up)),
            verdict => verdict,
        }
    }

    fn decide_on(&mut self, head: &mut Chunk, in_use: bool, now: Instant) -> Verdict {
        let ready = self.ready_at(head);
        let mut wake_at = None;
        // Stacked delays each answer for their own share and for the timer's lateness,
        // but not for a longer one that has just let go.
        let is_own_doing = self.released.is_none_or(|released| released <= ready);
        for stage in &mut self.stages {
            let delay = stage.delay_of(head);
            if delay.is_zero() {
                continue;
            }
            if matches!(stage.grip.action(), TcpAction::SlowClose { .. }) {
                if in_use {
                    let lateness =
                        if is_own_doing { now.saturating_duration_since(ready) } else { Duration::ZERO };
                    wake_at = earliest(wake_at, stage.time_close(head, delay + lateness, ready, now));
                }
                continue;
            }
            // A close that is merely late is no proof that a delay met traffic.
            if head.size() > 0 {
                stage.touch();
            }
            if head.is_timed && ready <= now && is_own_doing {
                stage.record(head.size(), delay + (now - ready));
            }
        }
        head.is_timed = now < ready;
        if now < ready {
            return Verdict::Wait(earliest(wake_at, Some(ready)));
        }
        if let Some(verdict) = self.obstacle(head, now) {
            return verdict;
        }
        let piece = self.stages.iter().map(Stage::largest_piece).min().unwrap_or(u64::MAX);
        let piece = head.size().min(usize::try_from(piece).unwrap_or(usize::MAX));
        match self.stages.iter().filter_map(|stage| stage.turn(piece, ready)).max() {
            Some(turn) if piece > 0 && now < turn => Verdict::Wait(Some(turn)),
            _ => Verdict::Pass(piece),
        }
    }

    /// The rules that let nothing through. A close alone may only be an idle connection being put away.
    fn obstacle(&mut self, head: &Chunk, now: Instant) -> Option<Verdict> {
        let mut is_held = false;
        let mut until = None;
        for stage in &mut self.stages {
            match stage.grip.action() {
                TcpAction::Limit { bytes: 0 } if head.size() > 0 => return Some(stage.cut_off()),
                TcpAction::Stall => {
                    is_held = true;
                    if head.size() > 0 {
                        stage.touch();
                    }
                }
                TcpAction::Reset { after } => {
                    let moment = *stage.mark.get_or_insert(now + after);
                    if moment <= now {
                        if head.size() > 0 {
                            stage.touch();
                        }
                        return Some(Verdict::End(Ending::Reset));
                    }
                    (is_held, until) = (true, earliest(until, Some(moment)));
                }
                _ => {}
            }
        }
        is_held.then_some(Verdict::Wait(until))
    }

    /// Books `written` bytes of `head`, which still holds them.
    pub(super) fn wrote(&mut self, head: &Chunk, written: usize, now: Instant) {
        let ready = self.ready_at(head);
        for stage in &mut self.stages {
            match stage.grip.action() {
                TcpAction::Throttle { .. } => {
                    stage.touch();
                    stage.record(written, now.saturating_duration_since(ready.max(stage.last)));
                    stage.mark = stage.turn(written, ready).max(now.checked_sub(CATCH_UP));
                }
                TcpAction::Slice { pause, .. } => {
                    let made_it_wait = stage.mark.is_some_and(|turn| turn > ready);
                    if made_it_wait || head.size() as u64 > stage.largest_piece() {
                        stage.touch();
                    }
                    stage.record(written, Duration::ZERO);
                    stage.mark = (!pause.is_zero()).then(|| now + pause);
                }
                _ => {}
            }
            stage.passed += written as u64;
            stage.last = now;
        }
    }

    fn ready_at(&self, chunk: &Chunk) -> Instant {
        chunk.arrived + self.stages.iter().map(|stage| stage.delay_of(chunk)).sum::<Duration>()
    }
}

impl Stage {
    fn touch(&self) {
        if self.has_receiver {
            self.grip.touch();
        }
    }

    fn record(&self, bytes: usize, time: Duration) {
        if self.has_receiver {
            self.grip.record(bytes, time);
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
            self.grip.touch();
        }
        if self.close == HeldClose::Noticed && (ready <= now || !self.has_receiver) {
            self.close = HeldClose::Timed;
            self.grip.record(0, most.min(now - held_since));
        }
        None
    }

    fn delay_of(&self, chunk: &Chunk) -> Duration {
        // A delay that grew under waiting bytes would hold them for longer than was ever asked.
        match self.grip.action_at(chunk.arrived) {
            _ if self.grip.live.wound_down.get().is_some_and(|since| chunk.arrived > *since) => {
                Duration::ZERO
            }
            TcpAction::Delay { delay, early, late } => {
                (delay + (early + late).mul_f64(self.grip.random(chunk.number))).saturating_sub(early)
            }
            TcpAction::SlowClose { delay } if chunk.size() == 0 => delay,
            _ => Duration::ZERO,
        }
    }

    fn largest_piece(&self) -> u64 {
        match self.grip.action() {
            TcpAction::Throttle { rate } => (rate / PACES_PER_SECOND).max(1),
            TcpAction::Slice { size, variation, .. } => {
                let above_least = (2.0 * variation as f64 + 1.0) * self.grip.random(self.passed);
                size.saturating_add(above_least as u64).saturating_sub(variation).max(1)
            }
            TcpAction::Limit { bytes } => bytes.saturating_sub(self.passed),
            _ => u64::MAX,
        }
    }

    /// When a piece that has been ready since `ready` may be written.
    fn turn(&self, piece: usize, ready: Instant) -> Option<Instant> {
        match self.grip.action() {
            TcpAction::Throttle { rate } => {
                let is_streaming = ready <= self.last + CATCH_UP;
                let start = self.mark.filter(|_| is_streaming).unwrap_or(ready.max(self.last));
                Some(start + Duration::from_secs_f64(piece as f64 / rate as f64))
            }
            TcpAction::Slice { .. } => self.mark,
            _ => None,
        }
    }

    fn cut_off(&self) -> Verdict {
        self.touch();
        self.record(usize::try_from(self.passed).unwrap_or(usize::MAX), Duration::ZERO);
        Verdict::End(Ending::Close)
    }
}

pub(super) fn earliest(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    one.into_iter().chain(other).min()
}
