//! `squall validate`: reads files and applies policy, and touches nothing.

use serde_json::json;
use squall_core::exit::Exit;

use crate::failure::CommandResult;
use crate::flags::{GrantFlags, ScenarioFlags};
use crate::load::{announce_commands, check_policy, load};
use crate::output::Output;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    scenarios: ScenarioFlags,
    #[command(flatten)]
    grants: GrantFlags,
}

pub(crate) fn execute(args: &Args, output: Output) -> CommandResult {
    let (loaded, shown) = load(&args.scenarios)?;
    crate::places::check(&loaded, &args.grants.grants())?;
    check_policy(&loaded, &args.grants.grants())?;
    let scenarios = || loaded.iter().map(|each| &each.scenario);
    scenarios().for_each(announce_commands);
    let names: Vec<&str> = scenarios().map(|scenario| scenario.experiment.name.as_str()).collect();
    let warnings: Vec<String> = shown.diagnostics.iter().map(ToString::to_string).collect();
    let commands: Vec<&str> =
        scenarios().flat_map(|scenario| &scenario.commands).map(|(_, command)| command.written()).collect();
    let mut json =
        json!({ "valid": true, "name": names.first(), "scenarios": names, "diagnostics": shown.diagnostics });
    if !warnings.is_empty() {
        json["warnings"] = warnings.into();
    }
    if !commands.is_empty() {
        json["runsCommands"] = commands.into();
    }
    output.data("valid", &json);
    Ok(Exit::Success)
}
