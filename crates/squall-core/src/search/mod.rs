//! Decides which trial comes next, and what the trials so far show. It runs none of them.

mod explore;
mod find;
mod result;
mod tally;
mod value;

pub use explore::{Candidate, Explorer, Failure, Grade, MOST_COMBINATIONS};
pub use find::{Boundary, Finder, Range, Shape};
pub use result::{Dependency, Exploration, Finding, Required, Search, Trial};
pub use value::{Scale, Vary};

/// A trial to run.
#[derive(Clone, Debug, PartialEq)]
pub struct NextTrial<T> {
    pub what: T,
    /// Whether this repeats an earlier trial in order to confirm its outcome.
    pub is_confirmation: bool,
}
