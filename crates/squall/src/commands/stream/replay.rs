//! `squall stream replay`: serves or pushes recordings, at the pace at which they were made.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use squall_core::exit::Exit;
use squall_core::units::Dur;
use squall_core::words::count;
use squall_stream::envelope::Outlet;
use squall_stream::feed::{Destination, Push};
use squall_stream::runs::{Batch, Recordings, Source};
use squall_stream::server::{Mode, Pace, Site};
use tokio::time::{Instant, sleep_until};

use crate::failure::{CommandResult, Failure};
use crate::output::{self, Output};
use crate::{runner, serving, streaming};

const DEFAULT_ADDRESS: &str = "127.0.0.1:7070";
/// A destination that takes nothing for this long is given up on.
const PATIENCE: Duration = Duration::from_secs(15);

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
    let given_id = streaming::run_id(args.run_id.clone())?;
    if given_id.is_some() && args.files.len() > 1 {
        return Err(Failure::refused("--run-id names one run").help("give one file, or use --fresh"));
    }
    let token = streaming::token();
    let to = |url: &String| {
        Destination::new(url, token.as_deref(), args.stream_insecure).map_err(Failure::refused)
    };
    let destinations = args.stream_push.iter().map(to).collect::<CommandResult<Vec<_>>>()?;
    let ids = run_ids(&args.files)?;
    let address = args.stream_pull.as_deref().or(destinations.is_empty().then_some(DEFAULT_ADDRESS));
    let listener = match address {
        Some(address) => Some(serving::listen(address, args.cors_origin.as_deref()).await?),
        None => None,
    };
    let recordings = Arc::new(Recordings::of_files(args.files));
    let pace = Pace { speed: args.speed, max_gap: args.max_gap.map(|gap| gap.0) };

    let mut exit = Exit::Success;
    let mut pushed = Vec::new();
    for id in ids.iter().filter(|_| !destinations.is_empty()) {
        let new_id = if args.fresh { runner::new_id()? } else { given_id.as_ref().unwrap_or(id).clone() };
        let sending = Sending { id: &new_id, is_fresh: args.fresh, pace };
        let (events, losses) = sending.push(&recordings, id, &destinations).await;
        if losses.is_empty() {
            output.text(&format!("{new_id}: pushed {}", count(events, "event")));
        } else {
            losses.iter().for_each(|loss| output::error(loss));
            exit = Exit::Error;
        }
        pushed.push(json!({ "runId": new_id, "events": events, "errors": losses }));
    }
    let Some(listener) = listener else {
        output.json(&pushed);
        return Ok(exit);
    };
    let site = Site { pace: Some(pace), ..Site::new(Mode::Replay, vec![recordings]) };
    Ok(serving::until_stopped(listener, site, output).await?.max(exit))
}

/// Each file must hold a run of its own.
fn run_ids(files: &[PathBuf]) -> CommandResult<Vec<String>> {
    let mut holders = HashMap::new();
    let id_of = |path| {
        let path: &PathBuf = path;
        let about = std::fs::metadata(path).map_err(|error| Failure::io("read", path, &error))?;
        let runs = about.is_file().then(|| Recordings::of_files(vec![path.clone()]).list());
        let run = runs.and_then(|runs| runs.ok()?.pop()).ok_or_else(|| {
            Failure::error(format!("{} is not a recording", path.display()))
                .help("`squall run --stream-file` and `squall stream from-report` write them")
        })?;
        match holders.insert(run.run_id.clone(), path) {
            Some(other) => {
                Err(Failure::error(format!("{} and {} hold the same run", other.display(), path.display()))
                    .help("leave one out"))
            }
            None => Ok(run.run_id),
        }
    };
    files.iter().map(id_of).collect()
}

struct Sending<'a> {
    id: &'a str,
    is_fresh: bool,
    pace: Pace,
}

impl Sending<'_> {
    /// How many events it read, and what was lost of them.
    async fn push(&self, from: &Recordings, recorded_id: &str, to: &[Destination]) -> (u64, Vec<String>) {
        let Some(mut cursor) = from.open(recorded_id) else {
            return (0, vec![format!("the recording of {recorded_id} is gone")]);
        };
        let mut pushes: Vec<_> = to.iter().map(|to| (Push::to(to.clone()), PATIENCE)).collect();
        let mut sent = 0;
        let mut due = Instant::now();
        let mut reached = None;
        while let Batch::Events(events) = cursor.read() {
            for mut event in events {
                let before: f64 = reached.unwrap_or(event.offset_s);
                due += self.pace.gap(before, event.offset_s);
                reached = Some(before.max(event.offset_s));
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                self.id.clone_into(&mut event.run_id);
                if self.is_fresh {
                    event.ts = Timestamp::now();
                }
                for (push, patience) in &mut pushes {
                    if !patience.is_zero() && !push.wait_for_room(*patience).await {
                        *patience = Duration::ZERO;
                    }
                    push.offer(&event);
                }
                sent += 1;
            }
        }
        let mut losses = Vec::new();
        for (push, patience) in pushes {
            losses.extend(push.finish(patience).await);
        }
        (sent, losses)
    }
}
