//! The speed at which a recording is replayed.

use std::time::Duration;

const LONGEST_GAP: Duration = Duration::from_secs(24 * 3600);

/// How the time between recorded events is scaled.
#[derive(Clone, Copy)]
pub struct Pace {
    /// A multiple of the recorded speed. At 0, events are sent without waiting.
    pub speed: f64,
    /// The longest wait between two events.
    pub max_gap: Option<Duration>,
}

impl Pace {
    /// The wait between two events with these offsets.
    pub(crate) fn gap(self, from_s: f64, to_s: f64) -> Duration {
        let seconds = if self.speed > 0.0 { ((to_s - from_s) / self.speed).max(0.0) } else { 0.0 };
        Duration::try_from_secs_f64(seconds).unwrap_or(LONGEST_GAP).min(self.max_gap.unwrap_or(LONGEST_GAP))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_is_scaled_capped_and_never_negative() {
        let pace = Pace { speed: 4.0, max_gap: Some(Duration::from_secs(5)) };
        assert_eq!([3.0, 900.0, 0.0].map(|to| pace.gap(1.0, to).as_millis()), [500, 5000, 0]);
        assert_eq!(Pace { speed: 0.0, ..pace }.gap(1.0, 3.0), Duration::ZERO);
        assert_eq!(Pace { speed: 1.0, max_gap: None }.gap(0.0, f64::MAX), LONGEST_GAP);
    }
}
