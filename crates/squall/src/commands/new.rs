//! `squall new`: a scenario to start from, around any kind's example.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde_json::json;
use squall_core::exit::Exit;
use squall_core::words::quote;
use squall_hub::template;
use squall_runner::{Failure, Invocation};

use crate::output::{self, CommandResult, Output};

const ENDING: &str = ".chaos.yaml";

pub(crate) const NEXT_STEP: &str =
    "Put your own addresses in it, then try it with `squall run --dry-run` and `squall run`.";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The scenario's name, and its file's [default: the kind, with dashes]
    #[arg(long)]
    name: Option<String>,
    /// The same as --name
    #[arg(value_name = "NAME", conflicts_with = "name")]
    bare_name: Option<String>,
    /// The fault to start with; `squall faults` lists the kinds
    #[arg(long, default_value = "http.latency")]
    kind: String,
    /// The folder to write it in
    #[arg(long, value_name = "DIR", default_value = ".")]
    beside: PathBuf,
}

pub(crate) fn execute(args: &Args, invocation: &Invocation, output: Output) -> CommandResult {
    let kind = invocation.registry.find(&args.kind)?;
    let name = scenario_name(args.name.as_deref().or(args.bare_name.as_deref()), &args.kind)?;
    let path = save(&args.beside, &name, &template(&name, kind))?;
    output.data(&path.display().to_string(), &json!({ "path": path.to_string_lossy() }));
    output::notice(NEXT_STEP);
    Ok(Exit::Success)
}

/// The scenario's name: the given one without `.chaos.yaml`, or else `id` with its dots replaced by dashes.
pub(crate) fn scenario_name(given: Option<&str>, id: &str) -> CommandResult<String> {
    let name = given.map_or_else(|| id.replace('.', "-"), str::to_owned);
    let name = name.strip_suffix(ENDING).unwrap_or(&name);
    if name.trim().is_empty() || name.contains(['/', '\\']) || name.contains(char::is_control) {
        return Err(Failure::error(format!("{} cannot name a file", quote(name)))
            .help("give the folder with --beside"));
    }
    Ok(name.to_owned())
}

/// Writes a new scenario file, and creates its folder if necessary. It never overwrites a file.
pub(crate) fn save(folder: &Path, name: &str, yaml: &str) -> CommandResult<PathBuf> {
    let path = folder.join(format!("{name}{ENDING}"));
    let path = path.strip_prefix(".").unwrap_or(&path);
    fs::create_dir_all(folder).map_err(|error| Failure::io("make", folder, &error))?;
    match File::create_new(path).and_then(|mut file| file.write_all(yaml.as_bytes())) {
        Ok(()) => Ok(path.to_owned()),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Err(Failure::error(format!("{} already exists", path.display())).help("choose another --name"))
        }
        Err(error) => Err(Failure::io("write", path, &error)),
    }
}
