//! `squall stream receive`: a destination for pushes, which can be made slow or unreliable on purpose.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use squall_core::units::{Dur, Percent};
use squall_stream::RECORDINGS;
use squall_stream::envelope::Envelope;
use squall_web::{Ingest, Mode, Recordings, Site};

use crate::output::{self, CommandResult, Output};
use crate::serving;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to take pushes, at /v1/ingest. Any address but loopback needs SQUALL_STREAM_TOKEN
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9000")]
    listen: String,
    /// The folder in which each run gets a RUNID.ndjson
    #[arg(long, value_name = "DIR", default_value = RECORDINGS)]
    dir: PathBuf,
    /// Also print each new event
    #[arg(long)]
    print: bool,
    /// Wait this long before each answer
    #[arg(long, value_name = "DURATION", default_value = "0")]
    delay: Dur,
    /// Answer this share of pushes with 503
    #[arg(long, value_name = "PERCENT", default_value = "0")]
    fail_percent: Percent,
}

pub(super) async fn execute(args: Args, output: Output) -> CommandResult {
    let listener = serving::listen(&args.listen, None).await?;
    let mut ingest = Ingest::new(Arc::new(Recordings::in_folder(args.dir, Duration::MAX)));
    ingest.delay = args.delay.0;
    ingest.failing_share = args.fail_percent.0 / 100.0;
    ingest.echo = args.print.then_some(|event: &Envelope| output::line(&event.to_line()));
    serving::until_stopped(
        listener,
        Site { ingest: Some(ingest), ..Site::new(Mode::Receive, Vec::new()) },
        output,
    )
    .await
}
