//! Exit codes, and which one wins when several apply.

/// The outcome that the exit code reports. When several apply, the greatest wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Exit {
    Success,
    Inconclusive,
    Violated,
    Refused,
    Error,
    Interrupted,
    LeftBehind,
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::Error => 1,
            Self::Refused => 2,
            Self::Violated => 3,
            Self::Inconclusive => 4,
            Self::LeftBehind => 5,
            Self::Interrupted => 130,
        }
    }
}
