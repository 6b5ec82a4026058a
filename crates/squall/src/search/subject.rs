//! The scenario that a search is about, as a document that each trial changes and reads again.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use squall_core::diagnostic::{Diagnostics, Origin, Severity, Source};
use squall_core::document::Node;
use squall_core::exit::Exit;
use squall_core::fault::Registry;
use squall_core::scenario::Override;
use squall_core::words::suggest;

use super::SearchFlags;
use crate::failure::{CommandResult, Failure};
use crate::load::{Loaded, Shown, check_policy, place, reader};
use crate::scenario_file::ScenarioFile;

pub(crate) struct Subject {
    pub(crate) document: Node,
    source: Rc<Source>,
    path: PathBuf,
    registry: Registry,
}

impl Subject {
    pub(crate) fn open(path: &Path) -> CommandResult<Self> {
        let ScenarioFile { source, mut documents, found, exit, .. } = ScenarioFile::open(path)?;
        show_errors(found, &source, exit)?;
        match (documents.pop(), documents.is_empty()) {
            (Some(mut document), true) => {
                let registry = crate::kinds::registry();
                // A trial that leaves out a fault, or sets a key, must not change the file's format.
                if document.get("apiVersion").is_none() && squall_compat::is_versioned(&document) {
                    let version = squall_compat::implied_version(&document, &registry);
                    document.set("apiVersion", Node::scalar(version, &Origin::Unknown));
                }
                Ok(Self { document, source, path: path.to_owned(), registry })
            }
            _ => Err(Failure::error(format!("{} must hold one scenario", source.name))
                .help("give each its own file")),
        }
    }

    /// The document, with these parameters set.
    pub(crate) fn with<'a>(&self, overrides: impl IntoIterator<Item = &'a Override>) -> CommandResult<Node> {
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
            return Err(Failure::error(format!("{}: there is no fault `{name}`", unused.path)).help(&help));
        }
        show_errors(found, &self.source, Exit::Error).map(|()| document)
    }

    /// Reads it as `run` would, policy included. Warnings are shown only with `shows_warnings`.
    pub(crate) fn read(
        &self,
        document: Node,
        flags: &SearchFlags,
        shows_warnings: bool,
    ) -> CommandResult<Loaded> {
        let reading =
            reader(&self.registry, &[]).read_parsed(vec![document], &self.source, Diagnostics::default());
        let mut shown = Shown::default();
        let diagnostics =
            reading.diagnostics.into_iter().filter(|each| shows_warnings || each.severity == Severity::Error);
        shown.show_all(diagnostics, &self.source, flags.strict);
        shown.unless_errors(Exit::Error, "not valid")?;
        let loaded = place(reading.scenarios, &self.source, &self.path)?;
        check_policy(&loaded, &flags.grants.grants())?;
        let runnable = loaded.into_iter().find(|loaded| !loaded.scenario.dry_run);
        runnable.ok_or_else(|| {
            Failure::refused("it has `dryRun: true`, and a search injects faults").help("remove that key")
        })
    }
}

fn show_errors(found: Diagnostics, source: &Source, exit: Exit) -> CommandResult<()> {
    let mut shown = Shown::default();
    shown.show_all(found.into_sorted(), source, false);
    shown.unless_errors(exit, "not valid").map(drop)
}
