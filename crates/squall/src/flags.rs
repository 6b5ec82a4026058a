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
    #[arg(long, global = true, value_name = "HOST", value_delimiter = ',')]
    allow_target: Vec<String>,
    /// Allow signalling this process
    #[arg(long, global = true, value_name = "PID", value_delimiter = ',')]
    allow_pid: Vec<i32>,
    /// Allow signalling processes with exactly this name
    #[arg(long, global = true, value_name = "NAME", value_delimiter = ',')]
    allow_process: Vec<String>,
    /// Allow touching containers whose name fits, and anything inside them; * is any text
    #[arg(long, global = true, value_name = "GLOB", value_delimiter = ',')]
    allow_container: Vec<String>,
    /// Allow touching this Kubernetes namespace, and anything in its pods
    #[arg(long, global = true, value_name = "NAME", value_delimiter = ',')]
    allow_namespace: Vec<String>,
    /// Allow touching Kubernetes nodes whose name fits; * is any text
    #[arg(long, global = true, value_name = "GLOB", value_delimiter = ',')]
    allow_node: Vec<String>,
    /// Use the cluster of this kubeconfig context
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The image of Squall that carries faults into pods
    #[arg(long, global = true, value_name = "IMAGE")]
    agent_image: Option<String>,
    /// Allow what is irreversible, large or long
    #[arg(long, global = true)]
    yes: bool,
    /// The caller is not a person: commands, and `create`, need grants too
    #[arg(long, global = true)]
    untrusted: bool,
    /// Allow commands under --untrusted
    #[arg(long, global = true)]
    allow_commands: bool,
}

impl GrantFlags {
    pub(crate) fn grants(&self) -> Grants {
        Grants {
            targets: self.allow_target.clone(),
            pids: self.allow_pid.clone(),
            processes: self.allow_process.clone(),
            containers: self.allow_container.clone(),
            namespaces: self.allow_namespace.clone(),
            nodes: self.allow_node.clone(),
            context: self.context.clone(),
            agent_image: self.agent_image.clone(),
            yes: self.yes,
            untrusted: self.untrusted,
            commands: self.allow_commands,
            ..Grants::default()
        }
    }
}
