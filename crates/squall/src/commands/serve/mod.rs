//! `squall serve`: the journal and the recordings as a web page and a read API, and a place to send runs to.

mod in_place;

use std::path::PathBuf;
use std::sync::Arc;

use squall_core::units::Dur;
use squall_runner::Invocation;
use squall_runner::store::Store;
use squall_stream::RECORDINGS;
use squall_web::{Ingest, JournalRuns, Mode, Recordings, Site};

use self::in_place::InPlace;
use crate::output::{CommandResult, Output};
use crate::serving;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to serve. Any address but loopback needs SQUALL_STREAM_TOKEN
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7070")]
    listen: String,
    /// The folder of recordings, which also takes the runs that are sent here
    #[arg(long, value_name = "DIR", default_value = RECORDINGS)]
    dir: PathBuf,
    /// Let the pages of this origin read the API
    #[arg(long, value_name = "ORIGIN")]
    cors_origin: Option<String>,
    /// A recording that has no end and no heartbeat, and has been idle for this long, has broken off
    #[arg(long, value_name = "DURATION", default_value = "2m")]
    stale: Dur,
}

pub(crate) async fn execute(args: Args, invocation: &Invocation, output: Output) -> CommandResult {
    let listener = serving::listen(&args.listen, args.cors_origin.as_deref()).await?;
    let store = Store::open(invocation)?;
    let recordings = Arc::new(Recordings::in_folder(args.dir, args.stale.0));
    // The pages only read, and they are most needed when the disk is full or a writer is stuck.
    if let Err(error) = store.with(|journal| journal.prepare_history()) {
        tracing::debug!("the trials of older searches stay listed as plain runs: {error}");
    }
    let in_place = InPlace::default();
    let journal = Arc::new(JournalRuns::new(store.with(|journal| journal.reopen())?));
    let site = Site {
        ingest: Some(Ingest::new(recordings.clone())),
        active_faults: Some(Box::new(move || {
            in_place.list(&store).map_err(|failure| squall_core::Error::failed(failure.to_string()))
        })),
        ..Site::new(Mode::Serve, vec![recordings, journal])
    };
    serving::until_stopped(listener, site, output).await
}
