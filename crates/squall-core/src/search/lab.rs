//! What the strategy of `explore` needs from whoever runs its trials.

use std::time::Duration;

use super::{Catalog, FindingId, Harm, Set};
use crate::result::Verdict;

/// Runs trials on a system, and keeps the catalog up with the calls that they show.
pub trait Lab {
    /// Why no further trial can be run.
    type Stop;

    fn catalog(&self) -> &Catalog;

    /// Whether a few requests can stand for a whole run of this scenario.
    fn runs_quick_trials(&self) -> bool;

    /// Whether a trial may end at its first failures. One that is judged by a command alone runs that to its end.
    fn ends_trials_early(&self) -> bool;

    /// The longest that a request may take and still count as healthy.
    fn patience(&self) -> Duration;

    fn accepts(&self, id: &FindingId) -> bool;

    fn run(&mut self, request: Request<'_>) -> impl Future<Output = Result<Outcome, Self::Stop>>;

    /// Gets rid of state that earlier trials have left in the system, such as a circuit breaker that is open.
    fn refresh(&mut self) -> impl Future<Output = Result<(), Self::Stop>>;

    /// Watches the system with no fault until the scenario's `recover` has passed since the last trial that tried
    /// something new, or with `is_thorough` since the last trial of all. It also waits for a call to each target in
    /// `awaited`.
    fn watch(&mut self, is_thorough: bool, awaited: &Set) -> impl Future<Output = Result<Watch, Self::Stop>>;
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub set: &'a Set,
    pub manner: Manner,
    /// How many sets are known to be waiting for their turn.
    pub pending: usize,
    /// The search fails whatever else it finds, so the lab may save time at the risk of missing a late crash.
    pub has_failed: bool,
}

/// How a trial is to be run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manner {
    /// A few requests, of which none may fail. Where that cannot tell, the lab makes an ordinary run.
    Quick {
        /// Requests go on until every fault has met a call, for as long as the faults last.
        awaits_landing: bool,
    },
    /// The faults last as planned, and the scenario's hypotheses judge.
    Ordinary,
    /// An ordinary run of the scenario that would be saved for a finding of this harm.
    Proof(Harm),
    /// An ordinary run that goes on although its verdict is certain.
    Unabridged,
    /// An ordinary run that goes through all of its recover phase, in which a service may die.
    Watched,
}

/// What a trial showed.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The trial's index among those of the search.
    pub trial: usize,
    pub is_quick: bool,
    /// `Violated` only if one of `signs` breaks the system, and `Held` only if every fault landed.
    pub verdict: Verdict,
    /// The worst first.
    pub signs: Vec<Sign>,
    pub landed: Set,
    /// The targets that were called while the faults were on.
    pub called: Set,
    /// How long the slowest request took under the faults.
    pub wait: Duration,
    /// A quick trial saw a reason why only an ordinary one can tell, such as requests that queued.
    pub needs_ordinary_run: bool,
    /// If the services had to be restarted, the sets that were tried since they had last been started, in order.
    pub suspects: Vec<Set>,
}

/// Evidence of one harm.
#[derive(Clone, Debug, PartialEq)]
pub struct Sign {
    pub harm: Harm,
    /// The write that was doubled, if the wire showed which.
    pub call: Option<String>,
    /// Set if the harm showed only in the calls that this fault met. It then does not break the system for its users.
    pub culprit: Option<usize>,
}

impl Sign {
    /// The faults of `set` that are to blame.
    pub fn guilty_of(&self, set: &Set) -> Set {
        self.culprit.map_or_else(|| set.clone(), |culprit| Set::from([culprit]))
    }
}

/// What a watch with no fault showed.
#[derive(Default)]
pub struct Watch {
    /// As in [`Outcome::suspects`].
    pub suspects: Vec<Set>,
    /// The targets that were called.
    pub called: Set,
}

impl Outcome {
    pub fn sign_of(&self, harm: Harm) -> Option<&Sign> {
        self.signs.iter().find(|sign| sign.harm == harm)
    }
}
