//! `squall validate`: reads files and applies policy, and touches nothing.

use serde_json::json;
use squall_core::exit::Exit;
use squall_runner::Invocation;
use squall_runner::files::{announce_commands, check_policy};

use crate::flags::{CommandFlags, GrantFlags, ScenarioFlags};
use crate::output::{CommandResult, Output};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    pub(crate) scenarios: ScenarioFlags,
    #[command(flatten)]
    pub(crate) command: CommandFlags,
    #[command(flatten)]
    grants: GrantFlags,
}

pub(crate) fn execute(args: &Args, invocation: &Invocation, output: Output) -> CommandResult {
    let invocation = &args.command.apply(invocation, None);
    let (loaded, diagnostics) = args.scenarios.load(invocation)?;
    squall_runner::check_unused_flags(&loaded, &args.grants.grants())?;
    check_policy(invocation, &loaded, &args.grants.grants())?;
    let scenarios = || loaded.iter().map(|each| &each.scenario);
    scenarios().for_each(|scenario| announce_commands(invocation, scenario));
    let names: Vec<&str> = scenarios().map(|scenario| scenario.experiment.name.as_str()).collect();
    let warnings: Vec<String> = diagnostics.iter().map(ToString::to_string).collect();
    let commands: Vec<&str> =
        scenarios().flat_map(|scenario| &scenario.commands).map(|(_, command)| command.written()).collect();
    let mut json =
        json!({ "valid": true, "name": names.first(), "scenarios": names, "diagnostics": diagnostics });
    if !warnings.is_empty() {
        json["warnings"] = warnings.into();
    }
    if !commands.is_empty() {
        json["runsCommands"] = commands.into();
    }
    output.data("valid", &json);
    Ok(Exit::Success)
}
