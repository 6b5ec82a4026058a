//! `squall move-to`: a scenario file in another format.

use std::path::{Path, PathBuf};

use serde_json::Value;
use squall_compat::move_to::{ADAPTER_HELP, Adapter, move_to};
use squall_core::document::Node;
use squall_core::exit::Exit;
use squall_core::scenario::folders;
use squall_runner::files::{LoadedFile, folder_of, load_file, relative_path};
use squall_runner::{Failure, Invocation};

use crate::output::{self, CommandResult, Output};
use crate::reports;

/// The keys, of an entry or of its parameters, that hold a command or a path.
const FOLDER_KEYS: [&str; 10] = [
    "command",
    "inject",
    "scenario",
    "path",
    "caFile",
    "clientCertFile",
    "clientKeyFile",
    "certFile",
    "keyFile",
    "generateCa",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A scenario file, in any format that `squall run` takes
    file: PathBuf,
    #[arg(long, value_name = "NAME", default_value = "ir", help = ADAPTER_HELP)]
    adapter: String,
    /// Also write it to this file
    #[arg(long, value_name = "PATH")]
    out: Option<PathBuf>,
}

pub(crate) fn execute(args: &Args, invocation: &Invocation, output: Output) -> CommandResult {
    let adapter: Adapter = args.adapter.parse()?;
    let LoadedFile { loaded, source, mut documents, bases } = load_file(invocation, &args.file)?;
    let home = folder_of(&args.file)?;
    documents.iter_mut().try_for_each(|document| keep_folder(document, &home, adapter))?;
    let scenarios: Vec<_> = loaded.iter().map(|each| &each.scenario).collect();
    let moved = move_to(adapter, &source, documents, &scenarios, &invocation.reader(&[]));
    let moved = moved.map_err(|why| why.context(format!("{} cannot be rewritten", source.name)))?;
    let text = match moved.documents.as_slice() {
        all if adapter != Adapter::Neutral && !output.is_json() => {
            all.iter().map(Node::to_yaml).collect::<Vec<_>>().join("---\n")
        }
        [only] => format!("{:#}\n", only.to_json()),
        all => format!("{:#}\n", all.iter().map(Node::to_json).collect::<Value>()),
    };
    if let Some(path) = &args.out {
        reports::check_untrusted(
            path,
            if adapter == Adapter::Neutral { "json" } else { "yaml" },
            invocation.trust,
            || false,
        )?;
        let inputs: Vec<&Path> = bases.iter().chain([&args.file]).map(PathBuf::as_path).collect();
        reports::check([path], &inputs)?;
        reports::write(path, &text)?;
    }
    output::line(text.trim_end_matches('\n'));
    moved.notes.iter().for_each(|note| output::warning(note));
    Ok(Exit::Success)
}

/// A merged document no longer shows which file an entry came from, so its `workdir` must say where it runs.
fn keep_folder(document: &mut Node, home: &Path, adapter: Adapter) -> CommandResult<()> {
    let uses_a_folder = |entry: &&Node| {
        let maps = [Some(*entry), entry.get("params"), entry.get("prometheus")];
        maps.into_iter().flatten().any(|map| FOLDER_KEYS.iter().any(|key| map.get(key).is_some()))
    };
    let workdir = document.get("workdir");
    let users: Vec<&Node> = match workdir {
        Some(workdir) => vec![workdir],
        None => folders::entries(document)
            .filter(uses_a_folder)
            .chain(["command", "reset"].into_iter().filter_map(|key| document.get(key)))
            .collect(),
    };
    let Some(folder) = users.iter().find_map(|user| user.origin.folder()) else { return Ok(()) };
    if adapter == Adapter::Squall && users.iter().any(|user| user.origin.folder() != Some(folder)) {
        let message =
            "the scenario has commands or paths from files in several folders, and one file has one folder";
        return Err(Failure::error(message).help("give it a `workdir`, from which all of them then start"));
    }
    let path = relative_path(home, folder).join(document.get_str("workdir").unwrap_or("."));
    document.set("workdir", Node::from_json(&path.components().as_path().to_string_lossy().into()));
    Ok(())
}
