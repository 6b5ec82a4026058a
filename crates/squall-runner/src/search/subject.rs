//! The scenario that a search is about, as a document that each trial changes and reads again.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use squall_core::diagnostic::{Diagnostics, Origin, Severity, Source};
use squall_core::document::Node;
use squall_core::exit::Exit;
use squall_core::scenario::Override;
use squall_core::words::suggest;

use super::SearchOptions;
use crate::failure::{Failure, Result};
use crate::files::{Loaded, Problems, ScenarioFile, check_policy, place};
use crate::invocation::Invocation;

/// The scenario document that a search changes and reads again for each trial.
pub struct Subject {
    pub(super) document: Node,
    source: Arc<Source>,
    path: PathBuf,
    pub(super) invocation: Invocation,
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
                Ok(Self { document, source, path: path.to_owned(), invocation: invocation.clone() })
            }
            _ => Err(Failure::error(format!("{} must hold one scenario", source.name))
                .help("give each its own file")),
        }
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
        let loaded = place(reading.scenarios, &self.source, &self.path)?;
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
