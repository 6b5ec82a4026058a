//! The last good version of each scenario file, kept up to date by polling.
//!
//! Polling follows links anew each time, so it sees a ConfigMap's swap, which touches no watched file.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use squall_core::diagnostic::Severity;
use squall_core::policy::Grants;
use squall_core::words::quote;
use squall_os::FileStamp;
use squall_runner::files::{Loaded, ScenarioFile, files_in, read_file, stamp_of};
use squall_runner::{Failure, Invocation, Result};
use tokio::sync::mpsc;

use super::job::Job;
use super::log::Log;

const POLL: Duration = Duration::from_secs(1);

/// A fingerprint that changes when a scenario file does, or any file that it extends.
#[derive(Clone, PartialEq)]
struct Stamp {
    own: FileStamp,
    bases: Vec<(PathBuf, Option<FileStamp>)>,
}

impl Stamp {
    /// Takes a file's stamp. The file is parsed to find its bases only if something has changed since `before`.
    fn of(file: &Path, before: Option<&Self>, invocation: &Invocation) -> Option<Self> {
        let own = stamp_of(file)?;
        let still_holds = |before: &&Self| {
            before.own == own && before.bases.iter().all(|(base, stamp)| stamp_of(base) == *stamp)
        };
        let read = || Self {
            own,
            bases: ScenarioFile::open(invocation, file).map(|file| file.bases).unwrap_or_default(),
        };
        Some(before.filter(still_holds).cloned().unwrap_or_else(read))
    }
}

#[derive(Clone, Default)]
pub(crate) struct Stamps(BTreeMap<PathBuf, Stamp>);

impl Stamps {
    /// Stamps every scenario file at `paths`. A file that cannot be examined, but is not known to be gone, keeps its
    /// stamp from `before`.
    pub(crate) fn take(paths: &[PathBuf], before: &Self, invocation: &Invocation) -> Self {
        let mut stamps = BTreeMap::new();
        for path in paths {
            let files = match path.metadata() {
                Ok(found) if found.is_dir() => files_in(path),
                found => found.map(|_| vec![path.clone()]),
            };
            match files {
                Ok(files) => stamps.extend(files.into_iter().filter_map(|file| {
                    let stamp = Stamp::of(&file, before.0.get(&file), invocation)?;
                    Some((file, stamp))
                })),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(_) => {
                    stamps.extend(before.0.clone().into_iter().filter(|(file, _)| file.starts_with(path)))
                }
            }
        }
        Self(stamps)
    }

    /// The canonical paths of all files that these files extend.
    fn bases(&self) -> BTreeSet<PathBuf> {
        let bases = self.0.values().flat_map(|stamp| &stamp.bases);
        bases.filter_map(|(base, _)| base.canonicalize().ok()).collect()
    }
}

/// Jobs, keyed by the name of their file.
type Files = BTreeMap<String, Vec<Arc<Job>>>;

pub(crate) struct Catalog {
    invocation: Invocation,
    paths: Vec<PathBuf>,
    grants: Grants,
    log: Log,
    /// The files' stamps at the last poll.
    seen: Stamps,
    /// Each file's stamp from when it was last read.
    read: Stamps,
    /// The jobs in effect. No two of them share a name.
    accepted: Files,
    /// Valid files that are held back until another file stops using one of their scenario names.
    waiting: Files,
}

impl Catalog {
    pub(crate) fn new(
        invocation: &Invocation,
        paths: Vec<PathBuf>,
        read: Stamps,
        loaded: Vec<Loaded>,
        grants: Grants,
        log: Log,
    ) -> Self {
        let mut accepted = Files::new();
        for job in loaded.into_iter().filter_map(Job::new) {
            accepted.entry(job.file.clone()).or_default().push(job);
        }
        Self {
            invocation: invocation.clone(),
            paths,
            grants,
            log,
            seen: read.clone(),
            read,
            accepted,
            waiting: Files::new(),
        }
    }

    pub(crate) fn jobs(&self) -> Vec<Arc<Job>> {
        self.accepted.values().flatten().cloned().collect()
    }

    /// Polls the files, and sends the full list of jobs after each change. It has its own thread, because a file system
    /// can hang.
    pub(crate) fn watch(mut self) -> mpsc::Receiver<Vec<Arc<Job>>> {
        let (tell, changes) = mpsc::channel(1);
        std::thread::spawn(move || {
            while !tell.is_closed() {
                std::thread::sleep(POLL);
                if self.poll() {
                    let _ = tell.blocking_send(self.jobs());
                }
            }
        });
        changes
    }

    fn poll(&mut self) -> bool {
        let now = Stamps::take(&self.paths, &self.seen, &self.invocation);
        // A file must be unchanged between two polls: a half-written one can be valid, and lack its `dryRun`.
        let has_settled = |file: &&PathBuf| {
            let stamp = now.0.get(*file);
            stamp != self.read.0.get(*file) && stamp == self.seen.0.get(*file)
        };
        let changed: BTreeSet<PathBuf> =
            now.0.keys().chain(self.read.0.keys()).filter(has_settled).cloned().collect();
        for file in &changed {
            let name = file.display().to_string();
            let jobs = if let Some(stamp) = now.0.get(file) {
                self.read.0.insert(file.clone(), stamp.clone());
                self.check(file, &now.bases())
            } else {
                self.read.0.remove(file);
                Ok(Vec::new())
            };
            match jobs {
                Ok(jobs) => drop(self.waiting.insert(name, jobs)),
                Err(failure) => {
                    self.waiting.remove(&name);
                    self.reject(&name, &failure);
                }
            }
        }
        self.seen = now;
        if !changed.is_empty() {
            self.accept_waiting();
        }
        !changed.is_empty()
    }

    fn check(&self, file: &Path, bases: &BTreeSet<PathBuf>) -> Result<Vec<Arc<Job>>> {
        let file = ScenarioFile::open(&self.invocation, file)?;
        if file.is_only_a_base(bases) {
            return Ok(Vec::new());
        }
        let (loaded, mut problems) = read_file(&self.invocation, file)?;
        let (scheduled, others): (Vec<_>, Vec<_>) =
            loaded.into_iter().partition(|each| each.scenario.schedule.is_some());
        for each in &scheduled {
            let refusals = each.scenario.refusals(&self.grants);
            problems.extend(refusals.iter().map(|refusal| refusal.locate(&each.source)));
        }
        problems.retain(|problem| problem.severity == Severity::Error);
        if !problems.is_empty() {
            return Err(Failure::error(
                problems.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"),
            ));
        }
        others.iter().for_each(|each| log_unscheduled(&self.log, each));
        Ok(scheduled.into_iter().filter_map(Job::new).collect())
    }

    /// Accepts the waiting files, except those with a scenario name that is in use. They are accepted together, so that
    /// a scenario can move between files.
    fn accept_waiting(&mut self) {
        let mut offered = std::mem::take(&mut self.waiting);
        while let Some((file, failure)) = self.first_clash(&offered) {
            self.reject(&file, &failure);
            self.waiting.extend(offered.remove_entry(&file));
        }
        self.accepted.extend(offered);
        self.accepted.retain(|_, jobs| !jobs.is_empty());
    }

    /// The first offered file that uses a scenario name twice, or a name that another file had first.
    fn first_clash(&self, offered: &Files) -> Option<(String, Failure)> {
        let had_name = |job: &Job| {
            self.accepted.get(&job.file).is_some_and(|old| old.iter().any(|old| old.name() == job.name()))
        };
        let kept = self.accepted.iter().filter(|(file, _)| !offered.contains_key(*file));
        let (old, new): (Vec<_>, Vec<_>) = offered.values().flatten().partition(|job| had_name(job));
        let mut files = BTreeMap::new();
        kept.flat_map(|(_, jobs)| jobs).chain(old).chain(new).find_map(|job| {
            let first = files.insert(job.name(), &job.file)?;
            Some((job.file.clone(), name_clash(job.name(), first, &job.file)))
        })
    }

    fn reject(&self, file: &str, failure: &Failure) {
        let kept = self.accepted.get(file).map_or(0, Vec::len);
        self.log.error("rejected", json!({ "file": file, "reason": failure.to_string(), "kept": kept }));
    }
}

pub(crate) fn name_clash(name: &str, first: &str, second: &str) -> Failure {
    Failure::error(format!("two scenarios are named {}, in {first} and in {second}", quote(name)))
        .help("give each its own `metadata.name`")
}

pub(crate) fn log_unscheduled(log: &Log, loaded: &Loaded) {
    let name = &loaded.scenario.experiment.name;
    let file = &loaded.source.name;
    log.warn("ignored", json!({ "name": name, "file": file, "reason": "it has no `schedule`" }));
}
