//! Turns the flags and variables of `run` into a plan for its streams.

mod flags;
mod live;

use std::path::{Path, PathBuf};

use squall_core::Error;
use squall_core::policy::Grants;
use squall_runner::{Trust, home};
use squall_stream::envelope::check_run_id;
use squall_stream::{Destination, RunStream, Slot, StreamOptions, StreamPlan, is_recording, parse_labels};

pub(crate) use self::flags::StreamFlags;
pub(crate) use self::live::LiveFlags;
use self::live::LiveView;
use crate::output::CommandResult;
use crate::{output, reports, serving};

fn text_variable(name: &str) -> Option<String> {
    home::variable(name).map(|value| value.to_string_lossy().into_owned())
}

/// Checks the values of `--run-id`, `--label` and the flag for samples.
pub(crate) fn options(
    run_id: Option<String>,
    labels: &[String],
    samples: bool,
) -> Result<StreamOptions, Error> {
    run_id.as_deref().map(check_run_id).transpose()?;
    Ok(StreamOptions { run_id, labels: parse_labels(labels)?, samples, ..StreamOptions::default() })
}

/// Flushes a run's stream, and warns of the events that were lost.
pub(crate) async fn finish(stream: RunStream) {
    stream.finish().await.iter().for_each(|warning| output::warning(warning));
}

/// The streams and the live view of one command. By default there are none.
#[derive(Default)]
pub(crate) struct Plan {
    streams: StreamPlan,
    sends_scenario: bool,
    is_insecure: bool,
    view: LiveView,
}

impl Plan {
    pub(crate) fn new(flags: &StreamFlags, grants: &Grants) -> CommandResult<Self> {
        let run_id = flags.run_id.clone().or_else(|| text_variable("SQUALL_RUN_ID"));
        let file =
            flags.stream_file.clone().or_else(|| home::variable("SQUALL_STREAM_FILE").map(PathBuf::from));
        let mut plan = Self {
            streams: StreamPlan::new(options(run_id, &flags.label, flags.stream_samples)?, file),
            sends_scenario: flags.stream_scenario,
            is_insecure: flags.stream_insecure,
            view: LiveView::default(),
        };
        let listed = text_variable("SQUALL_STREAM_PUSH").filter(|_| flags.stream_push.is_empty());
        let listed = listed.iter().flat_map(|urls| urls.split(',')).filter(|url| !url.trim().is_empty());
        for url in flags.stream_push.iter().map(String::as_str).chain(listed) {
            plan.push_to("push", url, flags.stream_push.is_empty(), grants)?;
        }
        Ok(plan)
    }

    fn push_to(
        &mut self,
        role: &str,
        url: &str,
        is_from_environment: bool,
        grants: &Grants,
    ) -> Result<(), Error> {
        // An untrusted caller chooses the flags but not the environment, so a URL from a flag gets no token.
        let token = serving::token().filter(|_| is_from_environment || !grants.untrusted);
        self.streams.push_to(role, Destination::new(url, token.as_deref(), self.is_insecure)?, grants)
    }

    /// Lists the sinks for the audit log. `None` if nothing is streamed.
    pub(crate) fn describe(&self) -> Option<String> {
        self.streams.describe()
    }

    /// Gives each run an id and a file of its own, and refuses a file that must not be overwritten.
    pub(crate) fn slots(&self, runs: usize, protected: &[&Path], trust: Trust) -> CommandResult<Vec<Slot>> {
        let slots = self.streams.slots(runs, protected)?;
        for file in slots.iter().filter_map(Slot::named_file) {
            reports::check_untrusted(&file, "ndjson", trust, || is_recording(&file))?;
        }
        Ok(slots)
    }

    /// Starts the stream of a run that is about to begin, and says where the run can be watched.
    pub(crate) fn open(&mut self, slot: Slot, scenario_text: &str, run_id: &str) -> RunStream {
        self.view.announce(slot.id.as_deref().unwrap_or(run_id));
        self.streams.open(slot, self.sends_scenario.then(|| scenario_text.to_owned()))
    }

    /// Stops the live view after the last run.
    pub(crate) async fn close(self, was_interrupted: bool) {
        self.view.close(was_interrupted).await;
    }
}
