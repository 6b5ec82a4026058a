//! `squall man-pages`, for the release archive.

use std::path::Path;

use squall_core::exit::Exit;
use squall_runner::Failure;

use crate::output::CommandResult;

pub(crate) fn execute(folder: &Path, grammar: clap::Command) -> CommandResult {
    let written = std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(grammar, folder));
    written.map(|()| Exit::Success).map_err(|error| Failure::io("write to", folder, &error))
}
