//! Pushes or serves recordings at the pace at which they were made.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use squall_core::{Error, failed};
use squall_stream::{Destination, PushSink, StreamSink};
use tokio::time::{Instant, sleep_until};

use crate::pace::Pace;
use crate::site::{Mode, Site};
use crate::store::{Batch, Recordings, RunSource};

/// How long a destination may take no events before it is given up on.
const PUSH_TIMEOUT: Duration = Duration::from_secs(15);

/// Recordings that are ready to be replayed.
pub struct Replay {
    /// The id of the run in each file, in the order in which the files were given.
    pub run_ids: Vec<String>,
    recordings: Arc<Recordings>,
    pace: Pace,
}

/// How the push of one recording went. The field names are a public format.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pushed {
    pub run_id: String,
    /// How many events were read from the recording.
    pub events: u64,
    /// A sentence for each way in which events were lost.
    pub errors: Vec<String>,
}

impl Replay {
    /// Checks that each file is the recording of a run of its own.
    pub fn open(files: Vec<PathBuf>, pace: Pace) -> Result<Self, Error> {
        let mut run_ids = Vec::new();
        let mut holders = HashMap::new();
        for path in &files {
            let shown = path.display();
            let about = std::fs::metadata(path)
                .map_err(|error| failed!("cannot read {shown}: {}", squall_os::error_text(&error)))?;
            let runs = about.is_file().then(|| Recordings::of_files(vec![path.clone()]).list());
            let run = runs.and_then(|runs| runs.ok()?.pop()).ok_or_else(|| {
                failed!("{shown} is not a recording")
                    .with_help("`squall run --stream-file` and `squall stream from-report` write them")
            })?;
            if let Some(other) = holders.insert(run.run_id.clone(), path) {
                return Err(
                    failed!("{} and {shown} hold the same run", other.display()).with_help("leave one out")
                );
            }
            run_ids.push(run.run_id);
        }
        Ok(Self { run_ids, recordings: Arc::new(Recordings::of_files(files)), pace })
    }

    /// The site that serves these recordings.
    pub fn into_site(self) -> Site {
        Site { pace: Some(self.pace), ..Site::new(Mode::Replay, vec![self.recordings]) }
    }

    /// Pushes the run `recorded_id` under the id `run_id`. With `is_fresh`, its events get the present time.
    pub async fn push(
        &self,
        recorded_id: &str,
        run_id: String,
        is_fresh: bool,
        to: &[Destination],
    ) -> Pushed {
        let mut pushed = Pushed { run_id, events: 0, errors: Vec::new() };
        let Some(mut cursor) = self.recordings.open(recorded_id) else {
            pushed.errors.push(format!("the recording of {recorded_id} is gone"));
            return pushed;
        };
        let mut sinks: Vec<_> = to.iter().map(|to| (PushSink::new(to.clone()), PUSH_TIMEOUT)).collect();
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
                event.run_id.clone_from(&pushed.run_id);
                if is_fresh {
                    event.ts = Timestamp::now();
                }
                for (sink, timeout) in &mut sinks {
                    if !timeout.is_zero() && !sink.wait_for_room(*timeout).await {
                        tracing::debug!(
                            "a destination takes no events, so the replay no longer waits for it"
                        );
                        *timeout = Duration::ZERO;
                    }
                    sink.offer(&event);
                }
                pushed.events += 1;
            }
        }
        for (sink, timeout) in sinks {
            pushed.errors.extend(sink.finish(timeout).await);
        }
        pushed
    }
}
