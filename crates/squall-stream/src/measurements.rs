//! Checks and weighs what a reader keeps of a stream. Anyone who may push can write one, and the judge trusts its input.

use squall_core::event::EventKind;
use squall_core::load::{Bucket, Histogram, Tally};
use squall_core::outline::ProbeOutline;

/// How many bytes of a name or a message a reader keeps. A report shows fewer of an error.
const LONGEST_TEXT: usize = 1024;
/// About how many bytes an event takes, without its texts and lists.
const EVENT_BYTES: usize = 256;
/// About how many bytes the judge needs for a skipped tick, or for a step of a histogram.
const ITEM_BYTES: usize = 64;
/// The highest count in a bucket. It keeps the sum of all buckets far from overflowing.
const MAX_COUNT: u64 = u32::MAX as u64;
/// More steps than a histogram can have.
const MAX_STEPS: usize = 4096;

pub(crate) fn cut_short(text: &str) -> String {
    let fitting = (0..=LONGEST_TEXT).rfind(|end| text.is_char_boundary(*end));
    text[..fitting.unwrap_or_default()].to_owned()
}

/// About how many bytes an event takes once it is judged, or `None` if no run with these probes can have made it.
pub(crate) fn weight(event: &EventKind, probes: &[ProbeOutline]) -> Option<usize> {
    let more = match event {
        EventKind::Sample(sample) => {
            let texts = probes.get(sample.probe)?.name.len() + sample.error.as_ref().map_or(0, String::len);
            texts + sample.skipped_ticks.len() * ITEM_BYTES
        }
        EventKind::LoadBucket(Bucket { demand, .. }) => {
            (steps(&demand.sent)? + steps(&demand.unsent)?) * ITEM_BYTES
        }
        _ => 0,
    };
    Some(EVENT_BYTES + more)
}

/// The number of steps in a tally's histogram, or `None` if the tally is not one that Squall would write.
fn steps(tally: &Tally) -> Option<usize> {
    let bins = || tally.latencies.bins().take(MAX_STEPS);
    let timed = bins().fold(0, |sum: u64, (_, count)| sum.saturating_add(count));
    let counts = [tally.requests, tally.failed, tally.timed_out, tally.late, timed];
    if counts.into_iter().chain(tally.answers).any(|count| count > MAX_COUNT) {
        return None;
    }
    // Counting the latencies again gives the same histogram only if its steps are the usual ones, and in order.
    let mut recounted = Histogram::default();
    bins().for_each(|(latency, count)| recounted.record(latency, count));
    (recounted == tally.latencies).then(|| bins().count())
}
