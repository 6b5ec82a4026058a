//! `squall man-pages`, for the release archive.

use std::path::Path;

use squall_core::exit::Exit;

use crate::failure::{CommandResult, Failure};

pub(super) fn execute(folder: &Path) -> CommandResult {
    let written = std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(crate::cli::grammar(), folder));
    written.map(|()| Exit::Success).map_err(|error| Failure::io("write to", folder, &error))
}
