//! The grades as the picture shows them. Each has its own word and icon, so that none depends on colour.

use squall_core::search::{Dependency, Grade};

/// A grade, or that the dependency got no fault. The picture lists dependencies in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    Hard,
    Soft,
    Fallback,
    Unknown,
    NotTried,
    Unused,
}

impl Standing {
    pub(crate) fn of(dependency: &Dependency) -> Self {
        match dependency.grade {
            _ if dependency.spared.is_some() => Self::NotTried,
            Grade::Hard => Self::Hard,
            Grade::Soft => Self::Soft,
            Grade::Fallback => Self::Fallback,
            Grade::Unknown => Self::Unknown,
            Grade::Unused => Self::Unused,
        }
    }

    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Hard => "hard",
            Self::Soft => "soft",
            Self::Fallback => "fallback",
            Self::Unknown => "unknown",
            Self::NotTried => "not tried",
            Self::Unused => "unused",
        }
    }

    pub(super) fn meaning(self) -> &'static str {
        match self {
            Self::Hard => "its failure alone does harm",
            Self::Soft => "its failure alone was tolerated",
            Self::Fallback => "called only when another fails",
            Self::Unknown => "the trials do not tell",
            Self::NotTried => "it got no fault",
            Self::Unused => "no trial called it",
        }
    }

    /// The CSS class of its colour. Only a dependency whose faults were tolerated is green.
    pub(crate) fn tone(self) -> &'static str {
        match self {
            Self::Hard => "bad",
            Self::Soft => "good",
            Self::Fallback => "neutral",
            Self::Unknown => "doubtful",
            Self::NotTried | Self::Unused => "excused",
        }
    }

    /// The CSS classes of a call's line. A call has no standing on a map that was only watched.
    pub(super) fn wire_class(standing: Option<Self>) -> String {
        match standing {
            None => "wire neutral".to_owned(),
            Some(Self::Hard) => "wire thick bad".to_owned(),
            Some(Self::Fallback) => "wire dashed neutral".to_owned(),
            Some(other) => format!("wire {}", other.tone()),
        }
    }

    /// A path that starts at the icon's centre, and stays within 5 of it.
    pub(super) fn icon(self) -> &'static str {
        match self {
            Self::Hard => "m-3.5 -3.5l7 7m0 -7l-7 7",
            Self::Soft => "m-4 0.5l3 3l5 -7",
            Self::Fallback => "m-4 -4v3q0 2.5 2.5 2.5h5.5m-2.5 -3l3 3l-3 3",
            Self::Unknown => "m-2.5 -2.5c0 -3 5 -3 5 0c0 2 -2.5 1.5 -2.5 3.5m0 3v0.2",
            Self::NotTried => "m-4 0h8",
            Self::Unused => "m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0 -7 0",
        }
    }
}
