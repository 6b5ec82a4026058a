//! Confidence intervals for a proportion, such as an error rate, when failures come in bursts.
//!
//! The bounds are Chernoff bounds for independent samples, applied to a reduced, effective sample size. The count is
//! divided by the overdispersion: how much more the proportion varies between batches of the run than it would for
//! independent samples. A run with few failures cannot reveal its bursts, so the divisor has a minimum.

/// The minimum divisor of the sample count. It allows for bursts that average five samples, even if none was seen.
const LEAST_DIVISOR: f64 = 5.0;
/// The numbers of batches into which the samples are split. Few batches reveal long bursts, and many give a steadier
/// estimate. The largest resulting divisor is used.
const STRETCHES: [usize; 3] = [8, 16, 32];

/// Samples that follow one another, and how many of them had the property that is counted.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub(super) samples: u64,
    pub(super) marked: u64,
}

pub(super) struct Evidence {
    pub(super) samples: u64,
    marked: u64,
    divisor: f64,
    /// The ratio of `samples`, which includes skipped ticks, to the samples really taken.
    repetition: f64,
    /// The log-likelihood ratio at which a proportion is rejected.
    threshold: f64,
}

impl Evidence {
    /// `blocks` are in order of time, and hold at least one sample. `confidence` is in percent.
    ///
    /// Only `taken` of their samples were really taken. The others repeat those, and so prove nothing more.
    pub(super) fn new(blocks: &[Block], taken: u64, confidence: f64) -> Self {
        let Block { samples, marked } = sum(blocks);
        let repetition = (samples as f64 / taken.max(1) as f64).max(1.0);
        let share = marked as f64 / samples as f64;
        let divisors = STRETCHES.map(|stretches| spread(blocks, stretches, share) / samples as f64);
        Self {
            samples,
            marked,
            repetition,
            // `max` passes over the NaN of a share that never varied.
            divisor: divisors.into_iter().fold(LEAST_DIVISOR * repetition, f64::max),
            threshold: (2.0 / (1.0 - confidence / 100.0)).ln(),
        }
    }

    /// Whether counting `marked` of these samples would rule out that the true share is `share`.
    fn rules_out(&self, marked: f64, share: f64) -> bool {
        let samples = self.samples as f64;
        samples / self.divisor * divergence(marked / samples, share) >= self.threshold
    }

    /// The lower and upper confidence bounds of the true proportion.
    pub(super) fn shares(&self) -> [f64; 2] {
        let share = self.marked as f64 / self.samples as f64;
        [0.0, 1.0].map(|far| edge(share, far, |other| self.rules_out(self.marked as f64, other)))
    }

    /// The confidence bounds of the quantile `below`, as ranks among the samples. `None` means unbounded on that side.
    pub(super) fn ranks(&self, below: f64) -> [Option<u64>; 2] {
        let samples = self.samples as f64;
        let rules_out = |count| self.rules_out(count, below);
        let count_at = |far: f64| rules_out(far).then(|| edge(below * samples, far, rules_out));
        [
            count_at(0.0).map(|count| count.floor() as u64 + 1),
            count_at(samples).map(|count| count.ceil() as u64),
        ]
    }

    /// How many samples like these would settle on which side of `share` the true one lies.
    pub(super) fn samples_to_settle(&self, share: f64) -> Option<u64> {
        let needed =
            self.divisor * self.threshold / divergence(self.marked as f64 / self.samples as f64, share);
        // No count can prove that a share is exactly none, or all.
        let needed = Some(needed).filter(|needed| share > 0.0 && share < 1.0 && *needed < 1e12)?;
        Some((needed.max(self.samples as f64 + 1.0) / self.repetition).ceil() as u64)
    }
}

fn sum(blocks: &[Block]) -> Block {
    Block {
        samples: blocks.iter().map(|block| block.samples).sum(),
        marked: blocks.iter().map(|block| block.marked).sum(),
    }
}

/// The variance of the total count, estimated from batches, divided by the variance of one independent sample.
fn spread(blocks: &[Block], stretches: usize, share: f64) -> f64 {
    let parts = blocks.chunks(blocks.len().div_ceil(stretches)).map(sum);
    let count = parts.len() as f64;
    let squares: f64 = parts.map(|part| (part.marked as f64 - share * part.samples as f64).powi(2)).sum();
    if count < 2.0 { 0.0 } else { squares * count / (count - 1.0) / (share * (1.0 - share)) }
}

/// The Kullback-Leibler divergence of the observed proportion `seen` from the proportion `truth`.
fn divergence(seen: f64, truth: f64) -> f64 {
    let term = |seen: f64, truth: f64| if seen <= 0.0 { 0.0 } else { seen * (seen / truth).ln() };
    term(seen, truth) + term(1.0 - seen, 1.0 - truth)
}

/// Bisects for the first point from `near` towards `far` that is ruled out. Returns `far` if there is none.
fn edge(mut near: f64, mut far: f64, is_ruled_out: impl Fn(f64) -> bool) -> f64 {
    for _ in 0..60 {
        let middle = near.midpoint(far);
        *(if is_ruled_out(middle) { &mut far } else { &mut near }) = middle;
    }
    far
}
