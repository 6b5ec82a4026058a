//! The grants that an agent may pass: only those that the server's owner has listed.

use clap::Args;
use squall_core::words::{quote, suggest};

use crate::failure::{CommandResult, Failure};
use crate::flags::GrantFlags;
use crate::{home, output};

pub(super) const VARIABLE: &str = "SQUALL_MCP_ALLOW";

pub(super) struct Grant {
    pub(super) name: String,
    pub(super) about: String,
    pub(super) takes_value: bool,
    pub(super) is_allowed: bool,
}

pub(super) struct Gate(pub(super) Vec<Grant>);

impl Gate {
    /// The grants come from the grammar, so a new one is gated from its first day.
    pub(super) fn from_environment() -> Self {
        let listed = home::variable(VARIABLE).unwrap_or_default().to_string_lossy().replace('_', "-");
        let listed: Vec<&str> = listed.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
        let grammar = GrantFlags::augment_args(clap::Command::new("grants"));
        let grants = grammar.get_arguments().filter_map(|flag| {
            let name = flag.get_long().filter(|name| *name != "untrusted")?;
            Some(Grant {
                name: name.to_owned(),
                about: flag.get_help().map(ToString::to_string).unwrap_or_default(),
                takes_value: flag.get_action().takes_values(),
                is_allowed: listed.contains(&name),
            })
        });
        let gate = Self(grants.collect());
        for unknown in listed.iter().filter(|name| gate.find(name).is_none()) {
            let help = suggest(unknown, gate.0.iter().map(|grant| grant.name.as_str()));
            output::warning(&format!("{VARIABLE} lists {}, which is no grant\nhelp: {help}", quote(unknown)));
        }
        gate
    }

    pub(super) fn find(&self, name: &str) -> Option<&Grant> {
        self.0.iter().find(|grant| grant.name == name)
    }
}

impl Grant {
    pub(super) fn check(&self) -> CommandResult<()> {
        if self.is_allowed {
            return Ok(());
        }
        let name = &self.name;
        Err(Failure::refused(format!(
            "`{name}` is refused: the server's owner has not allowed it. Nothing was run"
        ))
        .help(&format!(
            "ask the owner to add `{name}` to {VARIABLE} (a comma-separated list in the server's \
                 environment) and to restart the server, or to run the command themselves"
        )))
    }
}
