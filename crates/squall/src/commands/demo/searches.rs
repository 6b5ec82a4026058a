//! `squall demo find` and `squall demo explore`.

use std::path::Path;
use std::time::Duration;

use squall_core::exit::Exit;
use squall_core::units::Dur;
use squall_runner::{Failure, Invocation};

use super::write_scenario;
use crate::commands::{explore, find};
use crate::flags::SearchFlags;
use crate::output::{self, CommandResult, Output};

const RANGE: &str = "slow.delay=10ms..5s";

fn flags(folder: &Path, command: &str, text: &str, more: &str) -> CommandResult<SearchFlags> {
    let file = write_scenario(folder, command, text.to_owned())?;
    output::notice(&format!("$ squall {command} {} {more}\n", file.display()));
    Ok(SearchFlags { file: Some(file), out_dir: folder.to_owned(), ..SearchFlags::default() })
}

pub(super) async fn find(folder: &Path, invocation: &Invocation, output: Output) -> CommandResult {
    output::notice("The shop gives up on payments after a while. How slow may payments be?\n");
    let search = flags(folder, "find", include_str!("find.yaml"), &format!("--vary {RANGE}"))?;
    let args = find::Args {
        vary: RANGE.parse().map_err(Failure::error)?,
        precision: find::USUAL_PRECISION,
        require: None,
        search,
    };
    find::execute(&args, invocation, output).await
}

pub(super) async fn explore(folder: &Path, invocation: &Invocation, output: Output) -> CommandResult {
    output::notice("The shop has four dependencies. Which of them can take it down?\n");
    let search = flags(folder, "explore", include_str!("explore.yaml"), "--duration 800ms")?;
    let args = explore::Args {
        depth: None,
        accept: false,
        auto: true,
        budget: squall_runner::search::Budget::NONE,
        duration: Dur(Duration::from_millis(800)),
        search,
    };
    // The demo is meant to find failures, so they count as success.
    explore::execute(&args, invocation, output)
        .await
        .map(|exit| if exit == Exit::Violated { Exit::Success } else { exit })
}
