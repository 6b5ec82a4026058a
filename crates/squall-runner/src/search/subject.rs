//! The scenario that a search is about, as a document that each trial changes and reads again.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use squall_core::diagnostic::{Diagnostics, Origin, Severity, Source};
use squall_core::document::{Node, Value};
use squall_core::exit::Exit;
use squall_core::scenario::Override;
use squall_core::units::format_duration;
use squall_core::words::suggest;
use squall_engine::{CleanRun, Nature};

use super::SearchOptions;
use crate::failure::{Failure, Result};
use crate::files::{Loaded, Problems, ScenarioFile, check_policy, place};
use crate::invocation::Invocation;
use crate::survey::{Survey, whole_seconds};

/// What a command gets beyond twice its longest silence with no fault, and beyond five times its length.
const SILENCE_MARGIN: Duration = Duration::from_secs(5);
const TIMEOUT_MARGIN: Duration = Duration::from_secs(60);

/// The scenario document that a search changes and reads again for each trial.
pub struct Subject {
    pub(super) document: Node,
    source: Arc<Source>,
    path: PathBuf,
    pub(super) invocation: Invocation,
    /// What the document was made from, if it is not a file's.
    pub(super) survey: Option<Survey>,
    /// How long an answer, or a sign of life from the command, may take.
    pub(super) timeout: Option<Duration>,
    /// Whether a command that is silent for long counts as hanging. It does not while a delay is being varied.
    pub(super) limits_silence: bool,
}

impl Subject {
    pub fn open(invocation: &Invocation, path: &Path) -> Result<Self> {
        let ScenarioFile { source, mut documents, found, exit, .. } = ScenarioFile::open(invocation, path)?;
        report_errors(invocation, found, &source, exit)?;
        match (documents.pop(), documents.is_empty()) {
            (Some(mut document), true) => {
                // The format is pinned, so that a trial that leaves out a fault or sets a key cannot change it.
                if document.get("apiVersion").is_none() && squall_compat::is_versioned(&document) {
                    let version = squall_compat::implied_version(&document, &invocation.registry);
                    document.set("apiVersion", Node::scalar(version, &Origin::Unknown));
                }
                let (path, invocation) = (path.to_owned(), invocation.clone());
                Ok(Self {
                    document,
                    source,
                    path,
                    invocation,
                    survey: None,
                    timeout: None,
                    limits_silence: true,
                })
            }
            _ => Err(Failure::error(format!("{} must hold one scenario", source.name))
                .help("give each its own file")),
        }
    }

    /// The scenario that tests what a survey has found. It has no faults yet.
    pub fn of_survey(survey: Survey, timeout: Option<Duration>) -> Result<Self> {
        let mut subject = Self {
            document: survey.document(timeout)?,
            source: Arc::new(Source { name: "the map's scenario".to_owned(), text: String::new() }),
            path: ".".into(),
            invocation: survey.invocation.clone(),
            survey: None,
            timeout,
            limits_silence: true,
        };
        subject.limit_command(&survey.clean)?;
        Ok(Self { survey: Some(survey), ..subject })
    }

    /// Whether the file has faults of its own.
    pub fn has_faults(&self) -> bool {
        self.document
            .get("faults")
            .is_some_and(|faults| !matches!(&faults.value, Value::List(all) if all.is_empty()))
    }

    pub fn has_proxies(&self) -> bool {
        !self.document.items("proxies").is_empty()
    }

    /// Sets how long a file's command may be silent.
    pub fn with_timeout(self, timeout: Option<Duration>) -> Self {
        Self { timeout, ..self }
    }

    /// Fails if the command failed with no fault. Otherwise gives the document the limits that it lacks, from how
    /// long the command took.
    pub(super) fn limit_command(&mut self, clean: &CleanRun) -> Result<()> {
        let Nature::Ends { end, longest_silence } = &clean.nature else { return Ok(()) };
        if end.symptom.is_some() {
            let output = clean.output.iter().map(|output| format!("\nits last output:{}", output.quoted()));
            let message = format!("with no fault, the command {}{}", end.how, output.collect::<String>());
            return Err(Failure::error(message).help("it must succeed before a fault can show anything"));
        }
        let silence = self.timeout.unwrap_or(whole_seconds(2 * *longest_silence + SILENCE_MARGIN));
        let limits = [
            ("commandTimeout", Some(whole_seconds(5 * end.elapsed + TIMEOUT_MARGIN).max(2 * silence))),
            ("commandSilence", Some(silence).filter(|_| self.limits_silence)),
        ];
        for (key, limit) in limits.into_iter().filter_map(|(key, limit)| Some((key, limit?))) {
            if self.document.get(key).is_none() || (key == "commandSilence" && self.timeout.is_some()) {
                self.document.set(key, Node::scalar(&format_duration(limit), &Origin::Unknown));
            }
        }
        Ok(())
    }

    /// The document, with these parameters set.
    pub fn with<'a>(&self, overrides: impl IntoIterator<Item = &'a Override>) -> Result<Node> {
        let mut document = self.document.clone();
        let mut found = Diagnostics::default();
        if let Some(unused) = overrides.into_iter().find(|each| !each.apply(&mut document, &mut found)) {
            let name = unused.path.split('.').next().unwrap_or_default();
            if name == "load" {
                return Err(Failure::error(format!("{}: the file has no `load`", unused.path))
                    .help("add one, with a `rate`"));
            }
            let known = self.document.items("faults").iter().filter_map(|fault| fault.get_str("name"));
            let help = suggest(name, known.chain(self.document.get("load").map(|_| "load")));
            return Err(Failure::error(format!("{}: there is no fault `{name}`", unused.path)).help(help));
        }
        report_errors(&self.invocation, found, &self.source, Exit::Error).map(|()| document)
    }

    /// Reads the document and says nothing of its problems. `None` if it has an error.
    pub(super) fn read_quietly(&self, document: Node) -> Option<Loaded> {
        let reading =
            self.invocation.reader(&[]).read_parsed(vec![document], &self.source, Diagnostics::default());
        place(reading.scenarios, &self.source, &self.path).ok()?.pop()
    }

    /// Reads the document as `run` would, policy included. Warnings are shown only with `shows_warnings`.
    pub(super) fn read(
        &self,
        document: Node,
        options: &SearchOptions,
        shows_warnings: bool,
    ) -> Result<Loaded> {
        let reading =
            self.invocation.reader(&[]).read_parsed(vec![document], &self.source, Diagnostics::default());
        let mut problems = Problems::new(&self.invocation).strict(options.is_strict);
        let diagnostics =
            reading.diagnostics.into_iter().filter(|each| shows_warnings || each.severity == Severity::Error);
        problems.report(diagnostics, &self.source);
        problems.unless_errors(Exit::Error, "not valid")?;
        let mut loaded = place(reading.scenarios, &self.source, &self.path)?;
        for each in &mut loaded {
            let environment = &mut each.scenario.environment;
            environment.discovery = self.survey.as_ref().and_then(|survey| survey.discovery);
            environment.callers = self.survey.iter().flat_map(|survey| survey.callers.clone()).collect();
        }
        check_policy(&self.invocation, &loaded, &options.grants)?;
        let runnable = loaded.into_iter().find(|loaded| !loaded.scenario.dry_run);
        runnable.ok_or_else(|| {
            Failure::refused("it has `dryRun: true`, and a search injects faults").help("remove that key")
        })
    }
}

fn report_errors(invocation: &Invocation, found: Diagnostics, source: &Source, exit: Exit) -> Result<()> {
    let mut problems = Problems::new(invocation);
    problems.report(found.into_sorted(), source);
    problems.unless_errors(exit, "not valid").map(drop)
}
