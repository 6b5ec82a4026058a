//! What the mirrors of one rule have done, and which of them may use up its `times`.
//!
//! `times` counts over all mirrors, and a mirror cannot wait for an answer before each call. So only one at a time has
//! the turn. If that one gets no matching calls while another does, the turn is taken from it, and passes on once it
//! has confirmed that.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Link;
use crate::RuleStats;

/// How long a mirror may have the turn without a matching call, before it can lose it.
const IDLE: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(crate) struct Mirrored {
    /// The latest counters of each link.
    pub(crate) stats: BTreeMap<u64, RuleStats>,
    turn: Turn,
}

#[derive(Clone, Copy, Debug, Default)]
enum Turn {
    #[default]
    Open,
    Held {
        by: u64,
        busy_at: Instant,
    },
    /// Nobody has it, until `from` has confirmed this round.
    Passing {
        from: u64,
        to: u64,
        round: u64,
    },
}

impl Mirrored {
    /// How many calls this link may choose in all, of the rule's `times`.
    pub(super) fn allowance(&mut self, link: &Link, times: u64) -> u64 {
        let held = Turn::Held { by: link.id, busy_at: Instant::now() };
        match self.turn {
            Turn::Open => self.turn = held,
            Turn::Passing { from, to, round } if to == link.id && link.mirrors.has_confirmed(from, round) => {
                self.turn = held;
            }
            _ => {}
        }
        let others = self.stats.iter().filter(|(id, _)| **id != link.id).map(|(_, stats)| stats.drawn);
        let has_turn = matches!(self.turn, Turn::Held { by, .. } if by == link.id);
        if has_turn { times.saturating_sub(others.sum()) } else { 0 }
    }

    /// Takes a link's latest counters.
    pub(super) fn note(&mut self, link: &Link, stats: RuleStats, times: Option<u64>) {
        let earlier = self.stats.insert(link.id, stats).unwrap_or_default();
        let drawn: u64 = self.stats.values().map(|stats| stats.drawn).sum();
        if stats.matched == earlier.matched || times.is_none_or(|times| drawn >= times) {
            return;
        }
        match &mut self.turn {
            Turn::Held { by, busy_at } if *by == link.id => *busy_at = Instant::now(),
            Turn::Held { by, busy_at } if busy_at.elapsed() >= IDLE => {
                self.turn = Turn::Passing { from: *by, to: link.id, round: link.mirrors.begin_round() };
            }
            // The link that asked first may be gone by now. The new round brings this one its orders.
            Turn::Passing { to, .. } => {
                *to = link.id;
                link.mirrors.begin_round();
            }
            _ => {}
        }
    }
}
