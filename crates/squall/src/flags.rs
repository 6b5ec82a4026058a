//! Flags that several commands share, so that each means the same everywhere.

use std::path::PathBuf;

use squall_core::policy::Grants;
use squall_core::scenario::Override;

#[derive(Clone, Default, clap::Args)]
pub(crate) struct ScenarioFlags {
    /// Scenario files, or folders of *.chaos.yaml files
    #[arg(required = true, value_name = "PATH")]
    pub(crate) paths: Vec<PathBuf>,
    /// Override a parameter, as in slow.delay=300ms
    #[arg(long = "set", value_name = "FAULT.PARAM=VALUE")]
    pub(crate) overrides: Vec<Override>,
    /// Treat warnings about the files as errors
    #[arg(long)]
    pub(crate) strict: bool,
}

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Grants")]
pub(crate) struct GrantFlags {
    /// Allow reaching, or listening on, a host other than loopback
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    allow_target: Vec<String>,
    /// Allow what is irreversible, large or long
    #[arg(long)]
    yes: bool,
    /// The caller is not a person: commands need --allow-commands
    #[arg(long)]
    untrusted: bool,
    /// Allow commands under --untrusted
    #[arg(long)]
    allow_commands: bool,
}

impl GrantFlags {
    pub(crate) fn grants(&self) -> Grants {
        Grants {
            targets: self.allow_target.clone(),
            yes: self.yes,
            untrusted: self.untrusted,
            commands: self.allow_commands,
            ..Grants::default()
        }
    }
}
