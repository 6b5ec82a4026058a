//! `squall move-to`: a scenario file in another format.

use std::path::PathBuf;

use serde_json::Value;
use squall_compat::move_to::{ADAPTER_HELP, Adapter, move_to};
use squall_core::document::Node;
use squall_core::exit::Exit;

use crate::failure::{Failure, Outcome};
use crate::load::{load_file, reader};
use crate::output::{self, Output};
use crate::reports;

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

pub(crate) fn execute(args: &Args, output: Output) -> Outcome {
    let adapter: Adapter = args.adapter.parse().map_err(Failure::error)?;
    let (loaded, source) = load_file(&args.file)?;
    let scenarios: Vec<_> = loaded.iter().map(|each| &each.scenario).collect();
    let moved = move_to(adapter, &source, &scenarios, &reader(&crate::kinds::registry(), &[]));
    let moved = moved.map_err(|why| Failure::error(format!("{} cannot be rewritten: {why}", source.name)))?;
    let text = match moved.documents.as_slice() {
        all if adapter != Adapter::Neutral && !output.is_json() => {
            all.iter().map(Node::to_yaml).collect::<Vec<_>>().join("---\n")
        }
        [only] => format!("{:#}\n", only.to_json()),
        all => format!("{:#}\n", all.iter().map(Node::to_json).collect::<Value>()),
    };
    if let Some(path) = &args.out {
        reports::check_untrusted(path, if adapter == Adapter::Neutral { "json" } else { "yaml" }, || false)?;
        reports::check([path], &[&args.file])?;
        reports::write(path, &text)?;
    }
    output::line(text.trim_end_matches('\n'));
    moved.notes.iter().for_each(|note| output::warning(note));
    Ok(Exit::Success)
}
