//! A rule in force: it decides, without I/O, what happens to one request, and keeps count.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, StatusCode};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use tokio_util::sync::CancellationToken;

use super::delay::Delay;
use super::ledger::Ledger;
use super::matcher::Matcher;
use super::{Action, Change, Outcome, Pick, Rule, RuleStats, grpc, parse_header};
use crate::{RuleError, limits};

#[derive(Debug)]
pub(super) struct LiveRule {
    matcher: Matcher,
    only_grpc: bool,
    /// One lock, never held across a wait, so that no request is chosen after `disarm` returns.
    state: Mutex<State>,
    pub(super) released: CancellationToken,
}

#[derive(Debug)]
enum Effect {
    Delay { delay: Duration, jitter: Duration, is_of_response: bool },
    Respond(Reply),
    Reset,
    Change(Change),
}

#[derive(Debug)]
struct State {
    armed: bool,
    probability: f64,
    effect: Effect,
    random: ChaCha8Rng,
    ledger: Ledger,
}

/// A decision does not count as a touch until it is carried out.
pub(super) enum Decision {
    Pass,
    DelayRequest(Delay),
    DelayResponse(Delay),
    /// The upstream is not called.
    End(Outcome),
    Pick(Pick),
}

impl Effect {
    fn of(action: Action) -> Result<Self, RuleError> {
        Ok(match action {
            Action::Delay { delay, jitter } | Action::DelayResponse { delay, jitter } => Self::Delay {
                is_of_response: matches!(action, Action::DelayResponse { .. }),
                delay: delay.min(limits::LONGEST_DELAY),
                jitter: jitter.min(limits::LONGEST_DELAY),
            },
            Action::Respond { code, body, headers } => Self::Respond(Reply::checked(code, body, &headers)?),
            Action::GrpcStatus { code, message } => Self::Respond(grpc::status(code, &message)?),
            Action::Reset => Self::Reset,
            Action::LoseResponse => Self::Change(Change::Lose),
            Action::ReplaceBody { text } => Self::Change(Change::Replace(text.into())),
            Action::TruncateBody { size } => Self::Change(Change::Truncate(size)),
            Action::CorruptBody { percent } => Self::Change(Change::Corrupt(share(percent)?)),
            Action::Throttle { rate: 0 } => return Err(RuleError::ZeroRate),
            Action::Throttle { rate } => Self::Change(Change::Pace(rate)),
        })
    }
}

impl LiveRule {
    pub(super) fn new(rule: Rule) -> Result<Self, RuleError> {
        let only_grpc = matches!(rule.action, Action::GrpcStatus { .. });
        let state = State {
            armed: true,
            effect: Effect::of(rule.action)?,
            probability: share(rule.percent)?,
            random: ChaCha8Rng::seed_from_u64(rule.seed),
            ledger: Ledger::new(),
        };
        Ok(Self {
            matcher: Matcher::new(&rule.matcher)?,
            only_grpc,
            state: Mutex::new(state),
            released: CancellationToken::new(),
        })
    }

    pub(super) fn decide(self: &Arc<Self>, request: &Parts) -> Decision {
        let selected = self.matcher.selects(request) && (!self.only_grpc || grpc::is_grpc(&request.headers));
        let mut state = self.lock();
        // A request that an earlier rule delayed still holds the list from before the disarming.
        if !state.armed {
            return Decision::Pass;
        }
        state.ledger.stats.seen += 1;
        if !selected {
            return Decision::Pass;
        }
        state.ledger.stats.matched += 1;
        // Always two draws, so that a seed picks the same requests whatever the action is.
        let chance = fraction(&mut state.random);
        let spread = fraction(&mut state.random);
        if chance >= state.probability {
            return Decision::Pass;
        }
        state.ledger.stats.drawn += 1;
        let State { effect, ledger, .. } = &mut *state;
        match effect {
            Effect::Change(change) => {
                Decision::Pick(Pick::new(self.clone(), change.clone(), spread.to_bits()))
            }
            Effect::Reset => Decision::End(Outcome::Reset),
            Effect::Respond(reply) => Decision::End(Outcome::Respond(reply.clone())),
            // A wait of no time, as at the foot of a ramp, is no proof of anything.
            Effect::Delay { delay: Duration::ZERO, jitter: Duration::ZERO, .. } => Decision::Pass,
            Effect::Delay { delay, jitter, is_of_response } => {
                ledger.stats.due += 1;
                let delay = Delay { rule: self.clone(), time: *delay + jitter.mul_f64(spread) };
                if *is_of_response { Decision::DelayResponse(delay) } else { Decision::DelayRequest(delay) }
            }
        }
    }

    pub(super) fn retune(&self, rule: Rule) -> Result<(), RuleError> {
        let probability = share(rule.percent)?;
        let effect = Effect::of(rule.action)?;
        let mut state = self.lock();
        (state.probability, state.effect) = (probability, effect);
        Ok(())
    }

    /// What it now does to responses.
    pub(super) fn change(&self) -> Option<Change> {
        match &self.lock().effect {
            Effect::Change(change) => Some(change.clone()),
            _ => None,
        }
    }

    pub(super) fn disarm(&self) {
        self.lock().armed = false;
    }

    /// Ends every wait now.
    pub(super) fn release(&self) {
        self.released.cancel();
    }

    pub(super) fn stats(&self) -> RuleStats {
        let mut state = self.lock();
        state.ledger.settle();
        state.ledger.stats
    }

    pub(super) fn record(&self, entry: impl FnOnce(&mut RuleStats)) {
        entry(&mut self.lock().ledger.stats);
    }

    pub(super) fn with_ledger<T>(&self, entry: impl FnOnce(&mut Ledger) -> T) -> T {
        entry(&mut self.lock().ledger)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn share(percent: f64) -> Result<f64, RuleError> {
    if (0.0..=100.0).contains(&percent) { Ok(percent / 100.0) } else { Err(RuleError::Percent(percent)) }
}

/// Uniform in `0..1`. Spelled out so that no library upgrade changes what a recorded seed means.
fn fraction(random: &mut ChaCha8Rng) -> f64 {
    (random.next_u64() >> 11) as f64 / (1u64 << 53) as f64
}

/// An answer that the proxy gives by itself.
#[derive(Clone, Debug)]
pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

impl Reply {
    pub(crate) fn text(status: StatusCode, body: String) -> Self {
        let plain = HeaderValue::from_static("text/plain; charset=utf-8");
        Self { status, headers: HeaderMap::from_iter([(CONTENT_TYPE, plain)]), body: body.into() }
    }

    fn checked(code: u16, body: String, headers: &[(String, String)]) -> Result<Self, RuleError> {
        let status = StatusCode::from_u16(code).ok().filter(|_| (200..=599).contains(&code));
        let mut reply = Self::text(status.ok_or(RuleError::Status(code))?, body);
        if headers.len() > limits::HEAD_FIELDS {
            return Err(RuleError::TooManyHeaders(limits::HEAD_FIELDS));
        }
        let mut given = HeaderMap::new();
        for header in headers {
            let (name, value) = parse_header(header)?;
            if name == CONTENT_LENGTH || name == TRANSFER_ENCODING {
                return Err(RuleError::FramingHeader(header.0.clone()));
            }
            given.append(name, value);
        }
        // This replaces the default `Content-Type` if one is given.
        reply.headers.extend(given);
        Ok(reply)
    }
}
