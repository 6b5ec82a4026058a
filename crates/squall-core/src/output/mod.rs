//! What a scenario's commands write, kept so that a report can show why a run failed.
//!
//! A [`Capture`] is fed raw bytes, and gives them back only masked: as an [`Excerpt`] for reports, or as a whole log.

mod capture;
mod clean;
mod novelty;

use serde::{Deserialize, Serialize};

pub use self::capture::{Capture, Feed, MOST_LOG_LINES, MOST_LOG_MEBIBYTES, Position, Tail};
pub(crate) use self::clean::without_ansi;
use crate::words::quote;

/// The kind of thing that wrote some output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    Service,
    Probe,
    /// A command that is neither a service nor a probe.
    Command,
}

impl Source {
    pub const ALL: [Self; 3] = [Self::Service, Self::Probe, Self::Command];

    pub fn noun(self) -> &'static str {
        match self {
            Self::Service => "service",
            Self::Probe => "probe",
            Self::Command => "command",
        }
    }

    /// Such as "service `shop`", or "the command" if there is no name.
    pub fn describe(self, name: &str) -> String {
        if name.is_empty() {
            format!("the {}", self.noun())
        } else {
            format!("{} {}", self.noun(), quote(name))
        }
    }
}

/// The last lines that something wrote. They are masked, bounded and free of control characters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Excerpt {
    pub source: Source,
    pub name: String,
    /// When the lines were written, such as `under the faults`.
    pub when: String,
    pub lines: Vec<String>,
    /// Whether earlier lines of that time are left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// For a service, the kinds of line that it wrote only once the faults had begun.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub new_lines: Vec<NewLine>,
}

/// The first of some lines that differ only in their times, ids and other numbers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewLine {
    pub line: String,
    pub times: u64,
}

impl Excerpt {
    /// A heading, such as "output of service `shop` under the faults".
    pub fn title(&self) -> String {
        let part = if self.truncated { "last output" } else { "output" };
        format!("{part} of {} {}", self.source.describe(&self.name), self.when).trim_end().to_owned()
    }

    /// The lines with a bar before each, formatted to follow a message.
    pub fn quoted(&self) -> String {
        self.lines.iter().map(|line| format!("\n  | {line}")).collect()
    }
}
