//! Every fault kind that this program knows: its own, and those of the plugins in `SQUALL_HOME`.

use std::sync::LazyLock;

use clap::Args;
use squall_core::fault::Registry;
use squall_faults::plugin::Plugins;
use squall_runner::home::Home;

use crate::flags::GrantFlags;
use crate::output;

/// The flags of `create` besides the grants. They are listed here because its grammar is built from the registry, and
/// so is not available while plugins are read.
const CREATE_FLAGS: [&str; 19] = [
    "allow-no-effect",
    "async",
    "dry-run",
    "help",
    "in-compose-service",
    "in-container",
    "in-count",
    "in-nodes",
    "in-pods",
    "in-ssh",
    "in-ssh-key",
    "in-sudo",
    "output",
    "ramp-from",
    "ramp-over",
    "spelt",
    "timeout",
    "uid",
    "version",
];
/// The commands that say what is wrong with a plugin.
const REPORTING: [&str; 7] = ["create", "doctor", "explore", "faults", "find", "run", "validate"];

static PLUGINS: LazyLock<Plugins> = LazyLock::new(|| {
    let Ok(home) = Home::locate() else { return Plugins::default() };
    let grants = GrantFlags::augment_args(clap::Command::new("grants"));
    let reserved: Vec<&str> =
        grants.get_arguments().filter_map(clap::Arg::get_long).chain(CREATE_FLAGS).collect();
    let plugins = Plugins::read(&home.join("plugins"), &built_in(), &reserved);
    if command_word().is_some_and(|word| REPORTING.contains(&word.as_str())) {
        plugins.problems().iter().for_each(|problem| output::warning(&problem.to_string()));
    }
    plugins
});

pub(crate) fn registry() -> Registry {
    PLUGINS.register(built_in())
}

fn built_in() -> Registry {
    squall_k8s::register(squall_k8s::with_pod_agent(squall_ssh::register(squall_faults::registry())))
}

/// The subcommand's name. It is found without the parser, which fails on the name of a skipped plugin's kind, just when
/// the warning about that plugin is needed.
fn command_word() -> Option<String> {
    let is_option =
        |word: &str| word.starts_with('-') || matches!(word, "text" | "json") || word.parse::<u32>().is_ok();
    std::env::args_os().skip(1).filter_map(|word| word.into_string().ok()).find(|word| !is_option(word))
}
