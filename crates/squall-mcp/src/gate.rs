//! The grants that an agent may pass: only those that the server's owner has listed.

use squall_core::failed;
use squall_core::words::{quote, suggest};
use squall_runner::{Failure, Invocation, Notice, Result, home};

pub(crate) const VARIABLE: &str = "SQUALL_MCP_ALLOW";

/// A flag of the command line that gives a grant.
pub struct GrantFlag {
    /// The flag's name without its dashes, such as `allow-pid`.
    pub name: String,
    pub about: String,
    pub takes_value: bool,
}

pub(crate) struct Gate {
    pub(crate) grants: Vec<GrantFlag>,
    /// The names of the grants that the server's owner has allowed.
    allowed: Vec<String>,
}

impl Gate {
    pub(crate) fn from_environment(invocation: &Invocation, grants: Vec<GrantFlag>) -> Self {
        let listed = home::variable(VARIABLE).unwrap_or_default().to_string_lossy().replace('_', "-");
        let allowed =
            listed.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect();
        let gate = Self { grants, allowed };
        for unknown in gate.allowed.iter().filter(|name| gate.find(name).is_none()) {
            let help = suggest(unknown, gate.grants.iter().map(|grant| grant.name.as_str()));
            let warning = failed!("{VARIABLE} lists {}, which is no grant", quote(unknown)).with_help(help);
            invocation.notify(Notice::Warning(warning));
        }
        gate
    }

    pub(crate) fn find(&self, name: &str) -> Option<&GrantFlag> {
        self.grants.iter().find(|grant| grant.name == name)
    }

    pub(crate) fn allows(&self, grant: &GrantFlag) -> bool {
        self.allowed.contains(&grant.name)
    }

    pub(crate) fn check(&self, grant: &GrantFlag) -> Result<()> {
        if self.allows(grant) {
            return Ok(());
        }
        let name = &grant.name;
        Err(Failure::refused(format!(
            "`{name}` is refused: the server's owner has not allowed it. Nothing was run"
        ))
        .help(format!(
            "ask the owner to add `{name}` to {VARIABLE} (a comma-separated list in the server's \
                 environment) and to restart the server, or to run the command themselves"
        )))
    }
}
