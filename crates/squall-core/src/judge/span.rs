//! Arithmetic on stretches of a run's time.

use std::ops::Range;
use std::time::Duration;

/// From one moment to another, both counted from the start of the run.
pub(super) type Span = Range<Duration>;

pub(super) fn length(span: &Span) -> Duration {
    span.end.saturating_sub(span.start)
}

/// The time that both have in common, which may be empty.
pub(super) fn intersection(one: &Span, other: &Span) -> Span {
    one.start.max(other.start)..one.end.min(other.end)
}

pub(super) fn overlap(one: &Span, other: &Span) -> Duration {
    length(&intersection(one, other))
}

/// How much of `span` the `parts` cover. They are in order of time, and do not overlap each other.
pub(super) fn covered(span: &Span, parts: &[Span]) -> Duration {
    let from = parts.partition_point(|part| part.end <= span.start);
    let touching = parts[from..].iter().take_while(|part| part.start < span.end);
    touching.map(|part| overlap(span, part)).fold(Duration::ZERO, Duration::saturating_add)
}
