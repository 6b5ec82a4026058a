//! Rewrites scenarios in another format, and says what does not carry over.

mod native;
mod neutral;

use std::str::FromStr;

use squall_core::diagnostic::Source;
use squall_core::document::Node;
use squall_core::scenario::{Reader, Scenario};
use squall_core::words::{quote, suggest};
use squall_core::{Error, failed};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Adapter {
    Neutral,
    Litmus,
    Squall,
}

const ADAPTERS: [(&str, Adapter); 3] =
    [("ir", Adapter::Neutral), ("litmus", Adapter::Litmus), ("squall", Adapter::Squall)];

pub const ADAPTER_HELP: &str = "`squall` for squall/v1, `ir` for neutral JSON, or `litmus` for a YAML outline that LitmusChaos cannot run";

impl FromStr for Adapter {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let known = ADAPTERS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        known.map(|(_, adapter)| *adapter).ok_or_else(|| {
            failed!("there is no adapter {}", quote(name))
                .with_help(suggest(name, ADAPTERS.map(|(name, _)| name)))
        })
    }
}

pub struct Moved {
    pub documents: Vec<Node>,
    /// What was left out, or will mean something else.
    pub notes: Vec<String>,
}

/// Rewrites the `documents` of `source`, which are merged with their bases. `reader` has found `scenarios` in
/// them, and no error.
pub fn move_to(
    adapter: Adapter,
    source: &Source,
    documents: Vec<Node>,
    scenarios: &[&Scenario],
    reader: &Reader,
) -> Result<Moved, Error> {
    let mut moved = Moved { documents: Vec::new(), notes: Vec::new() };
    for (document, scenario) in documents.into_iter().zip(scenarios) {
        let mut notes = Vec::new();
        let document = match adapter {
            Adapter::Squall => native::rewrite(document, scenario, reader, &mut notes)?,
            _ if document.get("faults").is_some() => neutral::write(adapter, &document, scenario, &mut notes),
            _ => {
                let ours = native::rewrite(document, scenario, reader, &mut Vec::new())?;
                neutral::write(adapter, &ours, scenario, &mut notes)
            }
        };
        moved.notes.extend(notes.into_iter().map(|note| format!("{}: {note}", scenario.experiment.name)));
        moved.documents.push(document);
    }
    if source.text.lines().any(|line| line.trim_start().starts_with('#') || line.contains(" # ")) {
        moved.notes.push("comments are not carried over".to_owned());
    }
    Ok(moved)
}
