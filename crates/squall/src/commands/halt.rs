//! `squall halt` and `resume`: the kill switch of this machine, and of namespaces in a cluster.

use serde_json::json;
use squall_core::exit::Exit;
use squall_core::failed;
use squall_core::policy::Grants;
use squall_core::words::quote;
use squall_k8s::HALT_CONFIG_MAP;
use squall_runner::halt::{self, Halted, Resumed};
use squall_runner::{Failure, Invocation};

use super::destroy;
use crate::flags::GrantFlags;
use crate::output::{self, CommandResult, Output};

fn grants_of(flags: &GrantFlags) -> CommandResult<Grants> {
    let grants = flags.grants();
    if grants.namespaces.is_empty() && (grants.context.is_some() || !grants.nodes.is_empty()) {
        return Err(Failure::refused("a halt in a cluster is kept for each namespace, and none is named")
            .help("add `--allow-namespace NAME`"));
    }
    Ok(grants)
}

pub(crate) async fn halt(flags: &GrantFlags, invocation: &Invocation, output: Output) -> CommandResult {
    let grants = grants_of(flags)?;
    let Halted { ended, namespaces, exit } = halt::halt(invocation, &grants).await?;
    let mut lines: Vec<String> = ended.iter().map(destroy::describe).collect();
    let same = if grants.namespaces.is_empty() { "" } else { " with the same flags" };
    lines.push(format!("halted: new faults are refused until `squall resume`{same}"));
    if grants.namespaces.is_empty() {
        let note = failed!(
            "note: this reaches only the Squalls that share this SQUALL_HOME, \
             and none in a cluster or on another machine"
        );
        let help =
            "to stop all that act on a namespace, run `squall halt --context NAME --allow-namespace NS`";
        output::notice(&note.with_help(help).to_string());
    } else {
        lines.extend(namespaces.iter().map(|name| {
            format!(
                "halted in namespace {}, for every Squall that may read its ConfigMap `{HALT_CONFIG_MAP}`",
                quote(name)
            )
        }));
    }
    output.data(&lines.join("\n"), &json!({ "halted": true, "ended": ended, "namespaces": namespaces }));
    Ok(exit)
}

pub(crate) async fn resume(flags: &GrantFlags, output: Output) -> CommandResult {
    let grants = grants_of(flags)?;
    let Resumed { was_halted, namespaces } = halt::resume(&grants).await?;
    if grants.namespaces.is_empty() {
        output::notice(
            "note: a halt in a cluster stays until `squall resume --context NAME --allow-namespace NS`",
        );
    }
    let here = match (was_halted, namespaces.is_empty()) {
        (true, true) => Some("resumed: faults are allowed again"),
        (true, false) => Some("resumed on this machine"),
        (false, is_alone) => is_alone.then_some("not halted"),
    };
    let there = namespaces.iter().map(|(name, has_changed)| {
        format!("{} in namespace {}", if *has_changed { "resumed" } else { "not halted" }, quote(name))
    });
    let names: Vec<&String> = namespaces.iter().map(|(name, _)| name).collect();
    let lines: Vec<String> = here.map(str::to_owned).into_iter().chain(there).collect();
    output.data(&lines.join("\n"), &json!({ "halted": false, "namespaces": names }));
    Ok(Exit::Success)
}
