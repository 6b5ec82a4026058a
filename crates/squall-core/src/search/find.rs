//! The search for the parameter value at which a system breaks.
//!
//! Each step is computed from the trials so far and no other state, so a repeat that disagrees simply moves the
//! boundary.

use serde::{Deserialize, Serialize};

use super::NextTrial;
use super::tally::Tally;
use crate::result::Verdict;

/// The most trials in one search. Only a system that answers at random comes near this.
const MOST_TRIALS: usize = 80;

/// The range of values to search. Neither end is negative, and the gentle end may be the larger number.
#[derive(Clone, Copy, Debug)]
pub struct Range {
    pub gentle: f64,
    pub harsh: f64,
    /// The smallest meaningful difference between two values of the parameter.
    pub step: f64,
}

/// The strategy of `find`, which bisects the range from the trials so far.
pub struct Finder {
    range: Range,
    /// The relative precision at which the search stops, such as 0.1 for 10%.
    precision: f64,
    required: Option<f64>,
    /// The values tried so far with their outcomes, the gentlest first.
    tried: Vec<(f64, Tally)>,
    trials: usize,
    /// A value at which the system is likely to begin to break, such as the timeout of a client.
    expected: Option<f64>,
}

/// The pattern of holds and breaks that a search saw across its range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Shape {
    Boundary,
    AllHolds,
    NoneHolds,
    /// A value held that is harsher than one that broke.
    NotMonotonic,
    Inconclusive,
}

/// The values between which the system goes from holding to breaking.
#[derive(Clone, Debug)]
pub struct Boundary {
    /// The harshest value that held, of those gentler than every break.
    pub holds_at: Option<f64>,
    /// The gentlest value that broke the system.
    pub breaks_at: Option<f64>,
    pub holds_again_at: Option<f64>,
    pub shape: Shape,
    /// The values that held in some trials and broke the system in others.
    pub unsteady: Vec<f64>,
    /// Whether `holds_at` and `breaks_at` are within the requested precision of each other.
    pub is_precise: bool,
    pub required: Option<Verdict>,
}

impl Finder {
    pub fn new(range: Range, precision: f64, required: Option<f64>) -> Self {
        Self { range, precision, required, tried: Vec::new(), trials: 0, expected: None }
    }

    /// Has the search try the values on both sides of this one before it bisects. The first call counts.
    pub fn expect_break_at(&mut self, value: f64) {
        self.expected.get_or_insert(value);
    }

    /// Round values just below the expected break, just above it, and well below it. The first has more room, since
    /// the dependency's own time counts towards a timeout.
    pub fn guesses(&self) -> impl Iterator<Item = f64> {
        let factors = [-0.55, 0.3, -2.0].map(|share| (1.0 + self.precision).powf(share));
        let guesses =
            self.expected.into_iter().flat_map(move |expected| factors.map(|factor| expected * factor));
        guesses.map(|guess| {
            let unit = 10f64.powf((guess * self.precision / 8.0).log10().floor()).max(self.range.step);
            let unit = if unit * 5.0 <= guess * self.precision / 8.0 { unit * 5.0 } else { unit };
            tidy((guess / unit).round() * unit)
        })
    }

    pub fn note(&mut self, value: f64, verdict: Verdict) {
        let place = self.place(value).unwrap_or_else(|place| {
            self.tried.insert(place, (value, Tally::default()));
            place
        });
        self.tried[place].1.add(verdict);
        self.trials += 1;
    }

    fn harshness(&self, value: f64) -> f64 {
        if self.range.gentle < self.range.harsh { value } else { -value }
    }

    fn place(&self, value: f64) -> Result<usize, usize> {
        self.tried.binary_search_by(|(tried, _)| self.harshness(*tried).total_cmp(&self.harshness(value)))
    }

    /// The indexes in `tried` of the last hold before the first break, of that break, and of the first hold after it.
    fn sides(&self) -> [Option<usize>; 3] {
        let is = |wanted| move |(_, tally): &(f64, Tally)| tally.verdict() == wanted;
        let breaks = self.tried.iter().position(is(Verdict::Violated));
        let (before, after) = self.tried.split_at(breaks.unwrap_or(self.tried.len()));
        let again = after.iter().position(is(Verdict::Held)).map(|place| before.len() + place);
        [before.iter().rposition(is(Verdict::Held)), breaks, again]
    }

    pub fn next(&self) -> Option<NextTrial<f64>> {
        if self.trials >= MOST_TRIALS {
            return None;
        }
        let Range { gentle, harsh, .. } = self.range;
        let sides = self.sides();
        let is_new = |value: &f64| self.place(*value).is_err();
        let open = self.tried.iter().find(|(_, tally)| tally.is_open()).map(|(value, _)| *value);
        let ends = || [Some(gentle), self.required, Some(harsh)].into_iter().flatten().find(is_new);
        let is_in_a_gap = |guess: &f64| {
            self.gaps().any(|(one, other)| {
                one.min(other) < *guess && *guess < one.max(other) && !self.is_close(one, other)
            })
        };
        let guess = || self.guesses().find(is_in_a_gap);
        let halving = || self.gaps().find_map(|(one, other)| self.between(one, other));
        // Bisection assumes monotonic behaviour, so a few values that it skipped are checked too.
        let spot_check = || {
            let is_useful = |value: &f64| match sides {
                [Some(holds), Some(_), _] => self.harshness(*value) < self.harshness(self.tried[holds].0),
                _ => true,
            };
            self.quarters().into_iter().filter(is_new).find(is_useful)
        };
        let confirmation = || {
            let places =
                sides.into_iter().flatten().chain(self.required.and_then(|value| self.place(value).ok()));
            places
                .map(|place| self.tried[place])
                .find(|(_, tally)| tally.lacks_confirmation())
                .map(|(value, _)| value)
        };
        let what =
            open.or_else(ends).or_else(guess).or_else(halving).or_else(spot_check).or_else(confirmation)?;
        Some(NextTrial { what, is_confirmation: !is_new(&what) })
    }

    /// The intervals left to bisect: from each side of the boundary to the next value tried. That is the other side,
    /// unless a value between them was inconclusive.
    fn gaps(&self) -> impl Iterator<Item = (f64, f64)> {
        let [holds, breaks, _] = self.sides();
        let starts = [holds, breaks.and_then(|place| place.checked_sub(1))];
        starts
            .into_iter()
            .flatten()
            .filter_map(|place| Some((self.tried[place].0, self.tried.get(place + 1)?.0)))
    }

    fn is_close(&self, one: f64, other: f64) -> bool {
        (one - other).abs() <= (one.min(other) * self.precision).max(self.range.step * 1.001)
    }

    /// A round value near the geometric mean of two values, or `None` if they are already close enough.
    fn between(&self, one: f64, other: f64) -> Option<f64> {
        if self.is_close(one, other) {
            return None;
        }
        let low = one.min(other);
        let high = one.max(other);
        let from = if low > 0.0 { low } else { high / 64.0 };
        let middle = (from * high).sqrt();
        let slack = (high / from).powf(0.125);
        let rounded =
            (1..6).map(|digits| 10f64.powi(middle.log10().floor() as i32 - digits).max(self.range.step));
        let rounded = rounded.map(|unit| tidy((middle / unit).round() * unit));
        let mut inside =
            rounded.chain([tidy(low + self.range.step)]).filter(|value| low < *value && *value < high);
        inside
            .clone()
            .find(|value| (middle / slack..=middle * slack).contains(value))
            .or_else(|| inside.next())
    }

    fn quarters(&self) -> Vec<f64> {
        let Range { gentle, harsh, .. } = self.range;
        let Some(middle) = self.between(gentle, harsh) else { return Vec::new() };
        [Some(middle), self.between(gentle, middle), self.between(middle, harsh)]
            .into_iter()
            .flatten()
            .collect()
    }

    /// About how many trials are still to come.
    pub fn remaining(&self) -> usize {
        let value_at = |place: Option<usize>, otherwise| place.map_or(otherwise, |place| self.tried[place].0);
        let [holds, breaks, _] = self.sides();
        let boundary = (value_at(holds, self.range.gentle) * value_at(breaks, self.range.harsh)).sqrt();
        let mut rest = Self { tried: self.tried.clone(), ..*self };
        while let Some(NextTrial { what, .. }) = rest.next() {
            let holds = self.harshness(what) <= self.harshness(boundary);
            rest.note(what, if holds { Verdict::Held } else { Verdict::Violated });
        }
        rest.trials - self.trials
    }

    pub fn boundary(&self) -> Boundary {
        let [holds_at, breaks_at, holds_again_at] = self.sides().map(|place| Some(self.tried[place?].0));
        let is_all = |verdict| self.tried.iter().all(|(_, tally)| tally.verdict() == verdict);
        let has_both_ends = [self.range.gentle, self.range.harsh].iter().all(|end| self.place(*end).is_ok());
        let shape = match (holds_at, breaks_at, holds_again_at) {
            (.., Some(_)) => Shape::NotMonotonic,
            (Some(_), Some(_), _) => Shape::Boundary,
            _ if has_both_ends && is_all(Verdict::Held) => Shape::AllHolds,
            _ if has_both_ends && breaks_at == Some(self.range.gentle) => Shape::NoneHolds,
            _ => Shape::Inconclusive,
        };
        let required = self.required.map(|required| {
            let mut up_to =
                self.tried.iter().filter(|(value, _)| self.harshness(*value) <= self.harshness(required));
            match self.place(required).map(|place| self.tried[place].1) {
                _ if up_to.any(|(_, tally)| tally.broke > 0) => Verdict::Violated,
                Ok(tally) if tally.held >= 2 => Verdict::Held,
                _ => Verdict::Inconclusive,
            }
        });
        Boundary {
            holds_at,
            breaks_at,
            holds_again_at,
            shape,
            unsteady: self
                .tried
                .iter()
                .filter(|(_, tally)| tally.is_unsteady())
                .map(|(value, _)| *value)
                .collect(),
            is_precise: holds_at.zip(breaks_at).is_some_and(|(holds, breaks)| self.is_close(holds, breaks)),
            required,
        }
    }
}

/// Rounds to six decimals, to remove floating-point error.
fn tidy(value: f64) -> f64 {
    (value * 1e6).round() / 1e6
}
