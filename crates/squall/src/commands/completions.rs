//! `squall completions`.

use serde_json::json;
use squall_core::exit::Exit;

use crate::output::{CommandResult, Output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The shell to write the script for
    shell: clap_complete::Shell,
}

pub(crate) fn execute(args: &Args, mut grammar: clap::Command, output: Output) -> CommandResult {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut grammar, "squall", &mut script);
    let script = String::from_utf8_lossy(&script);
    output.data(&script, &json!({ "shell": args.shell.to_string(), "script": script }));
    Ok(Exit::Success)
}
