//! Wires `run` to its streams: one for each run. They are checked before anything starts, and only warn after that.

mod files;
mod flags;
mod live;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use squall_core::event::{Event, Sink};
use squall_core::policy::{Grants, Need};
use squall_stream::envelope::Outlet;
use squall_stream::feed::{Destination, FileSink, Options, Place, Push, Relay};
use tokio::task::JoinSet;
use tokio::time::Instant;

pub(crate) use self::flags::{StreamFlags, labels, run_id};
pub(crate) use self::live::LiveFlags;
use self::live::Watchers;
use crate::failure::{CommandResult, Failure};
use crate::load::Loaded;
use crate::{home, output};

const FLUSH_LIMIT: Duration = Duration::from_secs(5);

/// `SQUALL_STREAM_TOKEN`. It has no flag, which other users could read.
pub(crate) fn token() -> Option<String> {
    text_variable("SQUALL_STREAM_TOKEN")
}

fn text_variable(name: &str) -> Option<String> {
    home::variable(name).map(|value| value.to_string_lossy().into_owned())
}

/// Where the streams of one call go. The default is nowhere.
#[derive(Default)]
pub(crate) struct Plan {
    /// Further places for every run's events, each with its name in the audit log.
    outlets: Vec<(String, Arc<dyn Outlet>)>,
    /// Each with its name in the audit log.
    pushes: Vec<(String, Destination)>,
    file: Option<PathBuf>,
    options: Options,
    sends_scenario: bool,
    is_insecure: bool,
    watchers: Watchers,
}

impl Plan {
    pub(crate) fn new(flags: &StreamFlags, grants: &Grants) -> CommandResult<Self> {
        let mut plan = Self {
            file: flags
                .stream_file
                .clone()
                .or_else(|| home::variable("SQUALL_STREAM_FILE").map(PathBuf::from)),
            options: Options {
                run_id: run_id(flags.run_id.clone().or_else(|| text_variable("SQUALL_RUN_ID")))?,
                labels: labels(&flags.label)?,
                samples: flags.stream_samples,
                scenario: None,
            },
            sends_scenario: flags.stream_scenario,
            is_insecure: flags.stream_insecure,
            ..Self::default()
        };
        let listed = text_variable("SQUALL_STREAM_PUSH").filter(|_| flags.stream_push.is_empty());
        let listed = listed.iter().flat_map(|urls| urls.split(',')).filter(|url| !url.trim().is_empty());
        for url in flags.stream_push.iter().map(String::as_str).chain(listed) {
            plan.push_to("push", url, flags.stream_push.is_empty(), grants)?;
        }
        Ok(plan)
    }

    /// Adds a destination, which the audit log calls `ROLE:HOST`.
    fn push_to(
        &mut self,
        role: &str,
        url: &str,
        is_from_environment: bool,
        grants: &Grants,
    ) -> CommandResult<()> {
        // The token is the owner's, and so is the environment.
        let token = token().filter(|_| is_from_environment || !grants.untrusted);
        let destination =
            Destination::new(url, token.as_deref(), self.is_insecure).map_err(Failure::refused)?;
        if grants.untrusted {
            let allowed = grants.check(&Need::for_address(destination.address()));
            allowed.map_err(|why| Failure::refused(format!("cannot push: {why}")))?;
        }
        self.pushes.push((format!("{role}:{}", destination.address().host), destination));
        Ok(())
    }

    /// Such as `file,push:example.com`. `None` if nothing is streamed.
    pub(crate) fn describe(&self) -> Option<String> {
        let names: Vec<&str> = (self.file.iter().map(|_| "file"))
            .chain(self.pushes.iter().map(|(name, _)| name.as_str()))
            .chain(self.outlets.iter().map(|(name, _)| name.as_str()))
            .collect();
        (!names.is_empty()).then(|| names.join(","))
    }

    /// Gives each run an id and a file of its own. No such file may be one of `others`.
    pub(crate) fn slots(&self, runs: usize, others: &[&Path]) -> CommandResult<Vec<Slot>> {
        let slot = |place: usize| {
            let suffix = if runs > 1 { format!("-{place}") } else { String::new() };
            let id = run_id(self.options.run_id.as_ref().map(|id| format!("{id}{suffix}")))?;
            let file = self.file.as_ref().map(|path| files::place(path, id.as_deref(), &suffix));
            if let Some(Place::File(path)) = &file {
                files::check(path, others)?;
            }
            Ok(Slot { id, file })
        };
        (1..=runs).map(slot).collect()
    }

    /// After the last run.
    pub(crate) async fn close(self, was_interrupted: bool) {
        self.watchers.dismiss(was_interrupted).await;
    }

    pub(crate) fn open(&mut self, slot: Slot, loaded: &Loaded, run_id: &str) -> Stream {
        self.watchers.invite(slot.id.as_deref().unwrap_or(run_id));
        let file = slot.file.map(|place| Arc::new(FileSink::new(place)));
        let pushes: Vec<_> = self.pushes.iter().map(|(_, to)| Arc::new(Push::to(to.clone()))).collect();
        let mut outlets: Vec<_> = self.outlets.iter().map(|(_, outlet)| outlet.clone()).collect();
        outlets.extend(file.iter().map(|file| file.clone() as Arc<dyn Outlet>));
        outlets.extend(pushes.iter().map(|push| push.clone() as Arc<dyn Outlet>));
        let scenario = self.sends_scenario.then(|| loaded.source.text.clone());
        let options = Options { run_id: slot.id, scenario, ..self.options.clone() };
        Stream { relay: (!outlets.is_empty()).then(|| Relay::start(options, outlets)), file, pushes }
    }
}

/// What sets one run's stream apart from the others of its call.
pub(crate) struct Slot {
    id: Option<String>,
    file: Option<Place>,
}

/// One run's stream.
pub(crate) struct Stream {
    relay: Option<Relay>,
    file: Option<Arc<FileSink>>,
    pushes: Vec<Arc<Push>>,
}

impl Stream {
    /// Flushes every sink at once, and warns of what was lost.
    pub(crate) async fn finish(self) {
        let deadline = Instant::now() + FLUSH_LIMIT;
        if let Some(relay) = self.relay
            && !relay.finish("the run left no record of its end", FLUSH_LIMIT).await
        {
            output::warning("the stream lacks its end, which was not ready in time");
        }
        let limit = deadline.saturating_duration_since(Instant::now());
        let mut flushes = JoinSet::new();
        if let Some(file) = self.file {
            flushes.spawn(async move { file.finish(limit).await });
        }
        for push in self.pushes {
            flushes.spawn(async move { push.finish(limit).await });
        }
        for warning in flushes.join_all().await.concat() {
            output::warning(&format!("stream: {warning}"));
        }
    }
}

impl Sink for Stream {
    fn event(&mut self, event: &Event) {
        self.relay.iter_mut().for_each(|relay| relay.event(event));
    }
}
