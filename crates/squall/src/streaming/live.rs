//! Lets people watch a run: on a page of its own, on a `squall serve` elsewhere, or by pulling its events.

use std::sync::Arc;
use std::time::Duration;

use squall_core::policy::Grants;
use squall_core::units::{Dur, format_duration};
use squall_runner::signals;
use squall_web::{MemoryRuns, Mode, RunningServer, Site, check_pull_address, ingest_url};

use super::{Plan, text_variable};
use crate::output::CommandResult;
use crate::{output, serving};

/// How long an open page gets to fetch the verdict.
const LAST_FRAME_LIMIT: Duration = Duration::from_secs(3);
const DEFAULT_LINGER: Duration = Duration::from_secs(15);

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Watching")]
pub(crate) struct LiveFlags {
    /// Show the run on a web page as it happens
    #[arg(long)]
    live: bool,
    /// Show it on the `squall serve` at this URL instead [env: SQUALL_LIVE_URL]
    #[arg(long, value_name = "URL")]
    live_url: Option<String>,
    /// Do neither; SQUALL_LIVE=off and CI do the same
    #[arg(long)]
    no_live: bool,
    /// Print the page's address, but open no browser [env: SQUALL_OPEN=off]
    #[arg(long)]
    no_open: bool,
    /// Serve the run's events here, over SSE [env: SQUALL_STREAM_PULL]
    #[arg(long, value_name = "HOST:PORT")]
    stream_pull: Option<String>,
    /// Keep serving them for this long after the run [default: 15s]
    #[arg(long, value_name = "DURATION")]
    stream_pull_linger: Option<Dur>,
    /// Let the pages of this origin read them
    #[arg(long, value_name = "ORIGIN")]
    stream_cors_origin: Option<String>,
}

/// The page and the server on which a command's runs can be watched. By default there are none.
#[derive(Default)]
pub(super) struct LiveView {
    /// The URL of the server that has the page, without a path.
    page: Option<String>,
    opens_browser: bool,
    /// This process's own server, and how long it keeps serving after the last run.
    server: Option<(RunningServer, Duration)>,
}

fn is_off(value: &str) -> bool {
    ["off", "0", "false", "no"].contains(&value.trim().to_lowercase().as_str())
}

impl LiveFlags {
    /// The flag or variable that turns the page off, if one does.
    fn veto(&self) -> Option<&'static str> {
        let vetoes = [
            (self.no_live, "--no-live"),
            (text_variable("SQUALL_LIVE").is_some_and(|value| is_off(&value)), "SQUALL_LIVE"),
            (std::env::var("CI").is_ok_and(|value| !value.is_empty() && !is_off(&value)), "CI"),
        ];
        vetoes.into_iter().find_map(|(holds, name)| holds.then_some(name))
    }
}

impl Plan {
    /// Starts the live view and the server that the flags ask for. An address that is in use is only a warning.
    pub(crate) async fn start_live_view(&mut self, flags: &LiveFlags, grants: &Grants) -> CommandResult<()> {
        let pull = flags.stream_pull.clone().or_else(|| text_variable("SQUALL_STREAM_PULL"));
        let is_asked = flags.live || flags.live_url.is_some();
        if let Some(veto) = flags.veto().filter(|_| is_asked && !flags.no_live) {
            output::notice(&format!(
                "no live view, because {veto} turns it off; --stream-push works regardless"
            ));
        }
        // Someone who names a sink wants that one, and not also the one in their environment.
        let has_sink = pull.is_some() || self.describe().is_some();
        let from_environment = text_variable("SQUALL_LIVE_URL").filter(|_| flags.live || !has_sink);
        let remote = flags.live_url.clone().or(from_environment).filter(|_| flags.veto().is_none());
        let shows_own_page = flags.live && flags.veto().is_none() && remote.is_none();

        if remote.is_some() || shows_own_page {
            self.streams.add_detail();
        }
        if let Some(base) = remote.as_deref().map(|url| url.trim().trim_end_matches('/')) {
            self.push_to("live", &ingest_url(base)?, flags.live_url.is_none(), grants)?;
            self.view.page = Some(base.to_owned());
        }
        if pull.is_some() || shows_own_page {
            let url = self.serve(pull.as_deref(), flags, grants).await?;
            self.view.page = self.view.page.take().or(url.filter(|_| shows_own_page));
        }
        let browser_is_off =
            flags.no_open || text_variable("SQUALL_OPEN").is_some_and(|value| is_off(&value));
        self.view.opens_browser = !browser_is_off && !grants.untrusted;
        Ok(())
    }

    async fn serve(
        &mut self,
        pull: Option<&str>,
        flags: &LiveFlags,
        grants: &Grants,
    ) -> CommandResult<Option<String>> {
        let address = pull.unwrap_or("127.0.0.1:0");
        check_pull_address(address, grants)?;
        let listener = match serving::listen(address, flags.stream_cors_origin.as_deref()).await {
            Err(busy) if !busy.is_refusal() => {
                output::warning(&format!("stream: {busy}"));
                return Ok(None);
            }
            listener => listener?,
        };
        let url = listener.url();
        let memory = Arc::new(MemoryRuns::default());
        self.streams.share_with(if pull.is_some() { "pull" } else { "live" }, memory.clone());
        let linger = pull.map(|_| flags.stream_pull_linger.map_or(DEFAULT_LINGER, |linger| linger.0));
        self.view.server =
            Some((listener.serve(Site::new(Mode::Pull, vec![memory])), linger.unwrap_or_default()));
        if pull.is_some() {
            output::notice(&format!("events: {url}/v1/events"));
        }
        Ok(Some(url))
    }
}

impl LiveView {
    /// Says where a run that is about to begin can be seen.
    pub(super) fn announce(&mut self, run_id: &str) {
        let Some(page) = &self.page else { return };
        let url = format!("{page}/runs/{run_id}");
        output::notice(&format!("live view: {url}"));
        if std::mem::take(&mut self.opens_browser) {
            squall_os::open_browser(&url);
        }
    }

    /// Keeps serving for a while, so that clients can read the last events. A signal cuts the wait short.
    pub(super) async fn close(self, was_interrupted: bool) {
        let Some((serving, linger)) = self.server else { return };
        if let Some(mut signal) = signals::listen().ok().filter(|_| !was_interrupted && !linger.is_zero()) {
            output::notice(&format!(
                "serving the events for {} more; Ctrl-C ends it",
                format_duration(linger)
            ));
            let _ = tokio::time::timeout(linger, signal.wait_for(Option::is_some)).await;
        }
        let _ = tokio::time::timeout(LAST_FRAME_LIMIT, serving.followers_gone()).await;
    }
}
