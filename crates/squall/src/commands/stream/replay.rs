//! `squall stream replay`: serves or pushes recordings, at the pace at which they were made.

use std::path::PathBuf;

use squall_core::Error;
use squall_core::exit::Exit;
use squall_core::units::Dur;
use squall_core::words::count;
use squall_stream::Destination;
use squall_stream::envelope::check_run_id;
use squall_web::{Pace, Replay};

use crate::output::{self, CommandResult, Output};
use crate::serving;

const DEFAULT_ADDRESS: &str = "127.0.0.1:7070";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Recordings, each of one run
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Serve them here [default: 127.0.0.1:7070, unless they are pushed]
    #[arg(long, value_name = "HOST:PORT")]
    stream_pull: Option<String>,
    /// Post them to this URL; repeatable
    #[arg(long, value_name = "URL")]
    stream_push: Vec<String>,
    /// Allow plain HTTP to a destination that is not loopback
    #[arg(long)]
    stream_insecure: bool,
    /// Times the recorded pace; 0 is at once
    #[arg(long, value_name = "N", default_value = "1", value_parser = speed)]
    speed: f64,
    /// Wait no longer than this between two events
    #[arg(long, value_name = "DURATION")]
    max_gap: Option<Dur>,
    /// Let the pages of this origin read the API
    #[arg(long, value_name = "ORIGIN")]
    cors_origin: Option<String>,
    /// Push each as a new run, with a new id and the present time
    #[arg(long, requires = "stream_push", conflicts_with = "run_id")]
    fresh: bool,
    /// Push the one recording under this id
    #[arg(long, value_name = "ID", requires = "stream_push")]
    run_id: Option<String>,
}

fn speed(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|speed: &f64| speed.is_finite() && *speed >= 0.0)
        .ok_or("write a number, 0 or more")
}

pub(super) async fn execute(args: Args, output: Output) -> CommandResult {
    args.run_id.as_deref().map(check_run_id).transpose()?;
    if args.run_id.is_some() && args.files.len() > 1 {
        return Err(Error::refused("--run-id names one run")
            .with_help("give one file, or use --fresh")
            .into());
    }
    let token = serving::token();
    let to = |url: &String| Destination::new(url, token.as_deref(), args.stream_insecure);
    let destinations = args.stream_push.iter().map(to).collect::<Result<Vec<_>, _>>()?;
    let replay =
        Replay::open(args.files, Pace { speed: args.speed, max_gap: args.max_gap.map(|gap| gap.0) })?;
    let listener = match args.stream_pull.as_deref().or(destinations.is_empty().then_some(DEFAULT_ADDRESS)) {
        Some(address) => Some(serving::listen(address, args.cors_origin.as_deref()).await?),
        None => None,
    };

    let mut exit = Exit::Success;
    let mut results = Vec::new();
    for id in replay.run_ids.iter().filter(|_| !destinations.is_empty()) {
        let new_id =
            if args.fresh { squall_runner::new_id()? } else { args.run_id.as_ref().unwrap_or(id).clone() };
        let pushed = replay.push(id, new_id, args.fresh, &destinations).await;
        if pushed.errors.is_empty() {
            output.text(&format!("{}: pushed {}", pushed.run_id, count(pushed.events, "event")));
        } else {
            pushed.errors.iter().for_each(|loss| output::error(loss));
            exit = Exit::Error;
        }
        results.push(pushed);
    }
    let Some(listener) = listener else {
        output.json(&results);
        return Ok(exit);
    };
    Ok(serving::until_stopped(listener, replay.into_site(), output).await?.max(exit))
}
