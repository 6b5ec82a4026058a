//! Flags that several commands share, so that each means the same everywhere.

use std::path::PathBuf;

use squall_core::diagnostic::Located;
use squall_core::policy::Grants;
use squall_core::scenario::{Override, Typed};
use squall_core::units::Dur;
use squall_runner::files::{self, LoadOptions, Loaded};
use squall_runner::search::SearchOptions;
use squall_runner::{Echo, Failure, Invocation};

use crate::output::{CommandResult, Output};
use crate::stack_flags::StackFlags;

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

impl ScenarioFlags {
    /// Reads the scenarios, and returns them with their warnings.
    pub(crate) fn load(&self, invocation: &Invocation) -> CommandResult<(Vec<Loaded>, Vec<Located>)> {
        files::load(
            invocation,
            &self.paths,
            LoadOptions { overrides: &self.overrides, is_strict: self.strict },
        )
    }
}

#[derive(Clone, Default, clap::Args)]
pub(crate) struct CommandFlags {
    /// Read HTTPS too, with a CA that the intercepted programs are told to trust for this run
    #[arg(long)]
    pub(crate) decrypt: bool,
    /// A program to run, such as a test suite or a server, with its arguments
    #[arg(last = true, value_name = "COMMAND")]
    pub(crate) command: Vec<String>,
}

/// Lets the scenario paths of a command that also takes `-- COMMAND` come after the `--`.
pub(crate) fn paths_or_command(command: clap::Command) -> clap::Command {
    let optional = |paths: clap::Arg| paths.required(false).required_unless_present("command");
    // Changing an argument moves it to the end, and `command` must stay the last.
    command.mut_arg("paths", optional).mut_arg("command", |command| command)
}

impl CommandFlags {
    /// With no scenario before it, `--` only ends the flags, as it usually does. The words after it are then paths.
    pub(crate) fn yield_to(&mut self, scenarios: &mut ScenarioFlags) {
        if scenarios.paths.is_empty() {
            scenarios.paths = self.command.drain(..).map(PathBuf::from).collect();
        }
    }

    /// The invocation in which scenarios have this command. With `output`, what the command writes passes through.
    pub(crate) fn apply(&self, invocation: &Invocation, output: Option<Output>) -> Invocation {
        let echo = output
            .map_or(Echo::Nowhere, |output| if output.is_json() { Echo::ToStderr } else { Echo::Through });
        invocation.with_command(Typed { command: self.command.clone(), decrypts: self.decrypt }, echo)
    }
}

#[derive(Default, clap::Args)]
#[command(group = clap::ArgGroup::new("mapped").args(["command", "compose", "pods"]))]
pub(crate) struct SearchFlags {
    /// A scenario file. Without one, COMMAND or the stack is mapped first
    #[arg(required_unless_present_any = ["command", "compose", "pods"], conflicts_with_all = StackFlags::NAMES)]
    pub(crate) file: Option<PathBuf>,
    /// A page at which to probe the stack, or COMMAND, which is then a server; may be repeated
    #[arg(long = "url", value_name = "URL", conflicts_with = "file")]
    pub(crate) urls: Vec<String>,
    /// How long a page may take, or COMMAND be silent, before it hangs [default: from a run with no fault]
    #[arg(long, value_name = "DURATION", requires = "mapped")]
    pub(crate) timeout: Option<Dur>,
    /// Override a parameter in every trial, as in slow.duration=3s
    #[arg(long = "set", value_name = "FAULT.PARAM=VALUE")]
    pub(crate) overrides: Vec<Override>,
    /// Treat warnings about the file as errors
    #[arg(long)]
    pub(crate) strict: bool,
    /// Repeat the random draws of an earlier search
    #[arg(long, value_name = "N")]
    pub(crate) seed: Option<u64>,
    /// How long the system may take to be healthy again after a trial [default: `recover`, at least 5s; 30s for a running stack]
    #[arg(long, value_name = "DURATION")]
    pub(crate) settle: Option<Dur>,
    /// The folder for the reports, and for the scenarios that reproduce findings
    #[arg(long, value_name = "DIR", default_value = "reports")]
    pub(crate) out_dir: PathBuf,
    /// Also write the result as JUnit XML
    #[arg(long, value_name = "PATH")]
    pub(crate) junit: Option<PathBuf>,
    /// Also write a Markdown summary, for a pull request
    #[arg(long, value_name = "PATH")]
    pub(crate) markdown: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) stack: StackFlags,
    #[command(flatten)]
    pub(crate) command: CommandFlags,
    #[command(flatten)]
    pub(crate) grants: GrantFlags,
}

impl SearchFlags {
    /// A YAML file that stands alone after `--` is no program, but the scenario.
    pub(crate) fn settle_file(&mut self) {
        if self.file.is_none()
            && matches!(self.command.command.as_slice(), [only] if files::is_yaml(only.as_ref()))
        {
            self.file = self.command.command.pop().map(PathBuf::from);
        }
    }

    pub(crate) fn options(&self) -> SearchOptions {
        SearchOptions {
            overrides: self.overrides.clone(),
            is_strict: self.strict,
            seed: self.seed,
            settle: self.settle.map(|settle| settle.0),
            grants: self.grants.grants(),
        }
    }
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
    /// Allow commands, and reading the environment, under --untrusted
    #[arg(long, global = true)]
    allow_commands: bool,
}

impl GrantFlags {
    /// The same flags, for a Squall that runs in a pod.
    pub(crate) fn for_pod(&self) -> CommandResult<Vec<String>> {
        let local = [
            ("--context", self.context.is_some()),
            ("--allow-pid", !self.allow_pid.is_empty()),
            ("--allow-process", !self.allow_process.is_empty()),
            ("--allow-container", !self.allow_container.is_empty()),
        ];
        if let Some((flag, _)) = local.iter().find(|(_, is_given)| *is_given) {
            return Err(Failure::refused(format!("{flag} means nothing inside a pod"))
                .help("leave it out; a Job acts on the cluster that it runs in"));
        }
        Ok(self.words())
    }

    /// The flags as they would be typed.
    pub(crate) fn words(&self) -> Vec<String> {
        let pids: Vec<String> = self.allow_pid.iter().map(i32::to_string).collect();
        let lists = [
            ("--allow-target", self.allow_target.as_slice()),
            ("--allow-pid", &pids),
            ("--allow-process", &self.allow_process),
            ("--allow-container", &self.allow_container),
            ("--context", self.context.as_slice()),
            ("--allow-namespace", &self.allow_namespace),
            ("--allow-node", &self.allow_node),
            ("--agent-image", self.agent_image.as_slice()),
        ];
        let switches =
            [("--yes", self.yes), ("--untrusted", self.untrusted), ("--allow-commands", self.allow_commands)];
        let lists = lists
            .into_iter()
            .flat_map(|(flag, values)| values.iter().map(move |value| format!("{flag}={value}")));
        lists
            .chain(switches.into_iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag.to_owned()))
            .collect()
    }

    /// The flags for the end of a command that a person is to paste, each after a space.
    pub(crate) fn for_shell(&self) -> String {
        self.words().iter().map(|word| format!(" {}", squall_core::words::shell_word(word))).collect()
    }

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
