//! Decides which trial comes next, and what the trials so far show. It runs none of them.

mod catalog;
mod explore;
mod find;
mod harm;
mod lab;
mod result;
mod tally;
mod value;

pub use catalog::{Candidate, Catalog, Set, Target, Way};
pub use explore::{Coverage, Explorer, Failure, Grade, Start};
pub use find::{Boundary, Finder, Range, Shape};
pub use harm::{Class, FindingId, Harm};
pub use lab::{Lab, Manner, Outcome, Request, Sign, Watch};
pub use result::{
    Dependency, Exploration, FaultSite, Finding, Required, Search, Traffic, Trial, VariedFault,
};
pub use value::{Scale, Vary};

/// A trial to run.
#[derive(Clone, Debug, PartialEq)]
pub struct NextTrial<T> {
    pub what: T,
    /// Whether this repeats an earlier trial in order to confirm its outcome.
    pub is_confirmation: bool,
}
