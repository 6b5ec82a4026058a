//! How often a dependency is called.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What a dependency got in a stretch of time with no fault.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    pub count: u64,
    pub of: Counted,
    pub seconds: f64,
}

/// What a rate counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Counted {
    /// Requests or statements.
    Calls,
    Connections,
}

impl Rate {
    /// The rate of calls, or of connections if Squall read no call. `None` if there were neither.
    pub fn measure(calls: u64, connections: u64, time: Duration) -> Option<Self> {
        let (count, of) =
            if calls > 0 { (calls, Counted::Calls) } else { (connections, Counted::Connections) };
        (count > 0 && !time.is_zero()).then_some(Self { count, of, seconds: time.as_secs_f64() })
    }

    pub fn per_second(self) -> f64 {
        self.count as f64 / self.seconds
    }
}
