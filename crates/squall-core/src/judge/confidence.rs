//! How far a share that was counted may lie from the true one, when events come in bursts.
//!
//! The bounds are Chernoff's for independent samples, applied to fewer samples than there were. The count
//! is divided by how much more the share varies between stretches of the run than independence explains.
//! A run with few failures cannot show its bursts, so the divisor has a floor.

/// With no failure in sight, this allows for bursts that average five samples.
const LEAST_DIVISOR: f64 = 5.0;
/// Few stretches show long bursts, and many give a steadier figure. The largest divisor counts.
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
    /// How many of `samples` each real one stands for.
    repetition: f64,
    /// How much surprise it takes to rule a share out.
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

    /// The lowest and highest true share that the count leaves open.
    pub(super) fn shares(&self) -> [f64; 2] {
        let share = self.marked as f64 / self.samples as f64;
        [0.0, 1.0].map(|far| edge(share, far, |other| self.rules_out(self.marked as f64, other)))
    }

    /// The ranks between which the value lies that a true share of `below` stays under. `None` is open.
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

/// The variance of the whole count as the stretches show it, over that of one independent sample.
fn spread(blocks: &[Block], stretches: usize, share: f64) -> f64 {
    let parts = blocks.chunks(blocks.len().div_ceil(stretches)).map(sum);
    let count = parts.len() as f64;
    let squares: f64 = parts.map(|part| (part.marked as f64 - share * part.samples as f64).powi(2)).sum();
    if count < 2.0 { 0.0 } else { squares * count / (count - 1.0) / (share * (1.0 - share)) }
}

/// Kullback and Leibler's: how surprising it is, for each sample, to count `seen` if `truth` holds.
fn divergence(seen: f64, truth: f64) -> f64 {
    let term = |seen: f64, truth: f64| if seen <= 0.0 { 0.0 } else { seen * (seen / truth).ln() };
    term(seen, truth) + term(1.0 - seen, 1.0 - truth)
}

/// The first point from `near` towards `far` that is ruled out, or `far` itself.
fn edge(mut near: f64, mut far: f64, is_ruled_out: impl Fn(f64) -> bool) -> f64 {
    for _ in 0..60 {
        let middle = near.midpoint(far);
        *(if is_ruled_out(middle) { &mut far } else { &mut near }) = middle;
    }
    far
}
