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

/// Adds a span that ends no earlier than any of `parts`, and joins it with those that it overlaps.
pub(super) fn push_joined(parts: &mut Vec<Span>, mut span: Span) {
    while let Some(last) = parts.pop_if(|last| last.end > span.start) {
        span.start = span.start.min(last.start);
    }
    parts.push(span);
}

/// How much of `span` the `parts` cover. They are in order of time, and do not overlap each other.
pub(super) fn covered(span: &Span, parts: &[Span]) -> Duration {
    let from = parts.partition_point(|part| part.end <= span.start);
    let touching = parts[from..].iter().take_while(|part| part.start < span.end);
    touching.map(|part| overlap(span, part)).fold(Duration::ZERO, Duration::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_that_two_stalls_share_is_covered_once() {
        let span = |start, end| Duration::from_secs(start)..Duration::from_secs(end);
        let mut parts = Vec::new();
        [span(0, 1), span(3, 4), span(2, 6), span(5, 7)]
            .into_iter()
            .for_each(|each| push_joined(&mut parts, each));
        assert_eq!(parts, [span(0, 1), span(2, 7)]);
    }
}
