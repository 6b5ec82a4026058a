//! Where the streams of one command go. Destinations are checked before any run starts, and only warn after that.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use squall_core::Error;
use squall_core::event::{Event, Sink};
use squall_core::policy::{Grants, Need};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::envelope::check_run_id;
use crate::payload::Series;
use crate::relay::Relay;
use crate::sink::{Destination, FileSink, FileTarget, PushSink, StreamSink};
use crate::translate::StreamOptions;

/// The folder of recordings unless the user names another, relative to the working folder.
pub const RECORDINGS: &str = ".squall/runs";
const FLUSH_LIMIT: Duration = Duration::from_secs(5);

/// The sinks that each run of a command streams to. By default there are none.
#[derive(Default)]
pub struct StreamPlan {
    options: StreamOptions,
    /// The file to write, or `auto` for one in [`RECORDINGS`].
    file: Option<PathBuf>,
    /// The destinations to push to, each with its name in the audit log.
    pushes: Vec<(String, Destination)>,
    /// The sinks that all runs share, each with its name in the audit log.
    shared: Vec<(String, Arc<dyn StreamSink>)>,
}

/// The id and the file that set one run's stream apart from the others of its command.
pub struct Slot {
    /// The stream's id. `None` is the run's own id.
    pub id: Option<String>,
    file: Option<FileTarget>,
    series: Option<Series>,
}

impl Slot {
    /// Tells each of several runs which come before and after it. `own_ids` are their ids in the journal.
    pub fn link(slots: &mut [Self], own_ids: &[String]) {
        let ids: Vec<_> =
            slots.iter().zip(own_ids).map(|(slot, own)| slot.id.as_ref().unwrap_or(own).clone()).collect();
        for (place, slot) in slots.iter_mut().enumerate().filter(|_| ids.len() > 1) {
            slot.series = Some(Series {
                number: place + 1,
                count: ids.len(),
                previous: place.checked_sub(1).and_then(|before| ids.get(before)).cloned(),
                next: ids.get(place + 1).cloned(),
            });
        }
    }

    /// The file that the stream will overwrite, with links resolved, if the user chose its name.
    pub fn named_file(&self) -> Option<PathBuf> {
        match &self.file {
            Some(FileTarget::File(path)) => Some(resolve(path)),
            _ => None,
        }
    }
}

impl StreamPlan {
    pub fn new(options: StreamOptions, file: Option<PathBuf>) -> Self {
        Self { options, file, ..Self::default() }
    }

    /// Makes every sink get what a page needs for the whole report. They all get the same events, so as to share `seq`.
    pub fn add_detail(&mut self) {
        self.options.detail = true;
    }

    /// Adds a destination if policy allows it. The audit log calls it `ROLE:HOST`.
    pub fn push_to(&mut self, role: &str, destination: Destination, grants: &Grants) -> Result<(), Error> {
        if grants.untrusted {
            let allowed = grants.check(&Need::for_address(destination.address()));
            allowed.map_err(|why| Error::refused(why).context("cannot push"))?;
        }
        self.pushes.push((format!("{role}:{}", destination.address().host), destination));
        Ok(())
    }

    /// Adds a sink that gets the events of every run. The audit log calls it `name`.
    pub fn share_with(&mut self, name: &str, sink: Arc<dyn StreamSink>) {
        self.shared.push((name.to_owned(), sink));
    }

    /// Lists the sinks for the audit log, as in `file,push:example.com`. `None` if nothing is streamed.
    pub fn describe(&self) -> Option<String> {
        let names: Vec<&str> = (self.file.iter().map(|_| "file"))
            .chain(self.pushes.iter().map(|(name, _)| name.as_str()))
            .chain(self.shared.iter().map(|(name, _)| name.as_str()))
            .collect();
        (!names.is_empty()).then(|| names.join(","))
    }

    /// Gives each run an id and a file of its own, and refuses a file that is one of `protected`.
    pub fn slots(&self, runs: usize, protected: &[&Path]) -> Result<Vec<Slot>, Error> {
        let slot = |number: usize| {
            let suffix = if runs > 1 { format!("-{number}") } else { String::new() };
            let id = self.options.run_id.as_ref().map(|id| format!("{id}{suffix}"));
            id.as_deref().map(check_run_id).transpose()?;
            let file = self.file.as_ref().map(|path| file_target(path, id.as_deref(), &suffix));
            if let Some(FileTarget::File(path)) = &file {
                refuse_protected(path, protected)?;
            }
            Ok(Slot { id, file, series: None })
        };
        (1..=runs).map(slot).collect()
    }

    /// Starts one run's sinks. `scenario` is the scenario's text, if it is to be sent.
    pub fn open(&self, slot: Slot, scenario: Option<String>) -> RunStream {
        let file = slot.file.map(|target| Arc::new(FileSink::new(target)));
        let pushes: Vec<_> = self.pushes.iter().map(|(_, to)| Arc::new(PushSink::new(to.clone()))).collect();
        let mut sinks: Vec<_> = self.shared.iter().map(|(_, sink)| sink.clone()).collect();
        sinks.extend(file.iter().map(|file| file.clone() as Arc<dyn StreamSink>));
        sinks.extend(pushes.iter().map(|push| push.clone() as Arc<dyn StreamSink>));
        // An `auto` file is where `squall serve` looks for runs.
        let is_for_a_page = self.file.as_deref().is_some_and(is_auto);
        let detail = self.options.detail || self.options.samples || is_for_a_page;
        let options = StreamOptions {
            detail,
            run_id: slot.id,
            scenario,
            series: slot.series,
            host: detail.then(squall_os::host_name),
            ..self.options.clone()
        };
        RunStream { relay: (!sinks.is_empty()).then(|| Relay::start(options, sinks)), file, pushes }
    }
}

fn is_auto(file: &Path) -> bool {
    file.as_os_str() == "auto"
}

/// Chooses one run's file. `suffix` is empty unless the command has several runs.
fn file_target(given: &Path, run_id: Option<&str>, suffix: &str) -> FileTarget {
    if is_auto(given) {
        let named = |id| FileTarget::File(Path::new(RECORDINGS).join(format!("{id}.ndjson")));
        return run_id.map_or_else(|| FileTarget::Folder(RECORDINGS.into()), named);
    }
    // A pipe or a device takes one run after another, and loses none.
    if suffix.is_empty() || given.metadata().is_ok_and(|about| !about.is_file()) {
        return FileTarget::File(given.to_owned());
    }
    let mut name = given.file_stem().unwrap_or_default().to_owned();
    name.push(suffix);
    if let Some(extension) = given.extension() {
        name.push(".");
        name.push(extension);
    }
    FileTarget::File(given.with_file_name(name))
}

fn refuse_protected(path: &Path, protected: &[&Path]) -> Result<(), Error> {
    let own = resolve(path);
    if protected.iter().any(|other| other.file_name() == own.file_name() && resolve(other) == own) {
        let message =
            format!("cannot stream to {}: it is also a scenario or a report of this run", path.display());
        return Err(Error::refused(message).with_help("choose another path for --stream-file, or `auto`"));
    }
    Ok(())
}

/// Finds the file that a path will lead to once its missing folders have been made, as for `new/../file`.
fn resolve(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for part in &std::path::absolute(path).unwrap_or_else(|_| path.to_owned()) {
        if part == ".." {
            resolved.pop();
        } else {
            resolved.push(part);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    resolved
}

/// One run's stream, which takes the engine's events.
pub struct RunStream {
    relay: Option<Relay>,
    file: Option<Arc<FileSink>>,
    pushes: Vec<Arc<PushSink>>,
}

impl RunStream {
    /// Flushes all sinks at the same time, and returns warnings about the events that were lost.
    #[must_use]
    pub async fn finish(self) -> Vec<String> {
        let deadline = Instant::now() + FLUSH_LIMIT;
        let mut warnings = Vec::new();
        if let Some(relay) = self.relay
            && !relay.finish("the run left no record of its end", FLUSH_LIMIT).await
        {
            warnings.push("the stream lacks its end, which was not ready in time".to_owned());
        }
        let limit = deadline.saturating_duration_since(Instant::now());
        let mut flushes = JoinSet::new();
        if let Some(file) = self.file {
            flushes.spawn(async move { file.finish(limit).await });
        }
        for push in self.pushes {
            flushes.spawn(async move { push.finish(limit).await });
        }
        warnings.extend(flushes.join_all().await.concat().iter().map(|loss| format!("stream: {loss}")));
        warnings
    }
}

impl Sink for RunStream {
    fn event(&mut self, event: &Event) {
        self.relay.iter_mut().for_each(|relay| relay.event(event));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(run_id: Option<&str>, file: &str) -> StreamPlan {
        StreamPlan::new(
            StreamOptions { run_id: run_id.map(Into::into), ..Default::default() },
            Some(file.into()),
        )
    }

    #[test]
    fn several_runs_each_get_an_id_and_a_file() {
        let last = |plan: StreamPlan, runs| {
            plan.slots(runs, &[]).unwrap().pop().map(|slot| (slot.id, slot.file.unwrap()))
        };
        let file = |path: &str| FileTarget::File(path.into());
        assert_eq!(last(plan(None, "out/run.ndjson"), 1), Some((None, file("out/run.ndjson"))));
        assert_eq!(last(plan(None, "out/run.ndjson"), 2), Some((None, file("out/run-2.ndjson"))));
        assert_eq!(last(plan(None, "auto"), 2), Some((None, FileTarget::Folder(RECORDINGS.into()))));
        assert_eq!(
            last(plan(Some("a"), "auto"), 2),
            Some((Some("a-2".into()), file(".squall/runs/a-2.ndjson")))
        );
    }

    #[test]
    fn a_stream_never_overwrites_a_protected_file() {
        let slots = plan(None, "new/../report.json").slots(1, &[Path::new("report.json")]);
        assert!(slots.is_err_and(|error| error.is_refusal()));
    }
}
