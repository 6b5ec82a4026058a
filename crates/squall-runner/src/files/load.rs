//! Finds, reads and checks the scenario files of one call. All are checked before any is used.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use squall_core::diagnostic::{Located, Source};
use squall_core::document::Node;
use squall_core::exit::Exit;
use squall_core::fault::Resources;
use squall_core::policy::Grants;
use squall_core::scenario::{Override, Scenario};
use squall_core::words::suggest;

use super::problems::Problems;
use super::scenario_file::ScenarioFile;
use super::text::{files_in, folder_of};
use crate::failure::{Failure, Result};
use crate::invocation::Invocation;
use crate::notice::Notice;

/// A scenario that has been read and checked, with where it came from.
pub struct Loaded {
    pub scenario: Scenario,
    pub source: Arc<Source>,
    /// The files that the scenario extends, which no report may overwrite.
    pub bases: Vec<PathBuf>,
    /// The file's folder, in which its services run.
    pub folder: PathBuf,
    /// Resources that the scenario's faults may use, but that the scenario itself does not start.
    pub resources: Resources,
}

#[derive(Clone, Copy, Default)]
pub struct LoadOptions<'a> {
    pub overrides: &'a [Override],
    /// Whether warnings count as errors.
    pub is_strict: bool,
}

/// Reads the files and folders, and reports every problem. Returns the scenarios and the warnings.
pub fn load(
    invocation: &Invocation,
    paths: &[PathBuf],
    options: LoadOptions<'_>,
) -> Result<(Vec<Loaded>, Vec<Located>)> {
    let paths = paths.iter().map(|path| files_at(path)).collect::<Result<Vec<_>>>()?.concat();
    let mut files =
        paths.iter().map(|path| ScenarioFile::open(invocation, path)).collect::<Result<Vec<_>>>()?;
    let bases: BTreeSet<PathBuf> = files.iter().flat_map(ScenarioFile::real_bases).collect();
    for base in files.extract_if(.., |file| file.is_only_a_base(&bases)) {
        invocation.notify(Notice::OnlyABase { file: &base.path });
    }
    check(invocation, files, options)
}

fn check(
    invocation: &Invocation,
    files: Vec<ScenarioFile>,
    options: LoadOptions<'_>,
) -> Result<(Vec<Loaded>, Vec<Located>)> {
    let mut problems = Problems::new(invocation).strict(options.is_strict);
    let exit = if files.iter().any(|file| file.exit == Exit::Refused) { Exit::Refused } else { Exit::Error };
    let mut loaded = Vec::new();
    let mut applied = Vec::new();
    for file in files {
        let bases: Vec<PathBuf> = file.real_bases().collect();
        let ScenarioFile { path, source, documents, found, .. } = file;
        let reading = invocation.reader(options.overrides).read_parsed(documents, &source, found);
        problems.report(reading.diagnostics, &source);
        applied.extend(reading.applied);
        let placed = place(reading.scenarios, &source, &path)?;
        loaded.extend(placed.into_iter().map(|each| Loaded { bases: bases.clone(), ..each }));
    }
    let warnings = problems.unless_errors(exit, "not valid")?;
    if let Some((_, unused)) =
        options.overrides.iter().enumerate().find(|(place, _)| !applied.contains(place))
    {
        let faults = loaded
            .iter()
            .flat_map(|each| &each.scenario.experiment.faults)
            .map(|fault| fault.outline.name.as_str());
        let name = unused.path.split('.').next().unwrap_or_default();
        return Err(Failure::error(format!("--set {}: there is no fault `{name}`", unused.path))
            .help(suggest(name, faults)));
    }
    Ok((loaded, warnings))
}

/// Returns one file's good scenarios and its problems, and reports nothing.
pub fn read_file(invocation: &Invocation, file: ScenarioFile) -> Result<(Vec<Loaded>, Vec<Located>)> {
    let ScenarioFile { path, source, documents, found, .. } = file;
    let reading = invocation.reader(&[]).read_parsed(documents, &source, found);
    let problems = reading.diagnostics.iter().map(|each| each.locate(&source)).collect();
    Ok((place(reading.scenarios, &source, &path)?, problems))
}

/// A file without errors, for a command that writes it out again.
pub struct LoadedFile {
    pub loaded: Vec<Loaded>,
    pub source: Arc<Source>,
    /// The document of each scenario, as written and merged with the files that it extends.
    pub documents: Vec<Node>,
    pub bases: Vec<PathBuf>,
}

/// Reads and checks a single file, for a command that does not accept a folder.
pub fn load_file(invocation: &Invocation, path: &Path) -> Result<LoadedFile> {
    if path.is_dir() {
        return Err(
            Failure::refused(format!("{} is a folder", path.display())).help("give one file at a time")
        );
    }
    let file = ScenarioFile::open(invocation, path)?;
    let source = file.source.clone();
    let documents = file.documents.clone();
    let bases = file.real_bases().collect();
    let (loaded, _) = check(invocation, vec![file], LoadOptions::default())?;
    Ok(LoadedFile { loaded, source, documents, bases })
}

/// Gives each scenario of the file at `path` the folder in which it runs.
pub(crate) fn place(scenarios: Vec<Scenario>, source: &Arc<Source>, path: &Path) -> Result<Vec<Loaded>> {
    let own = folder_of(path)?;
    let loaded = |scenario: Scenario| {
        let folder = own.join(scenario.workdir.clone().unwrap_or_default());
        // The trailing dot makes this fail if the path is a file and not a folder.
        let folder = folder
            .join(".")
            .canonicalize()
            .map_err(|error| Failure::io("use the `workdir`", &folder, &error))?;
        Ok(Loaded {
            scenario,
            source: source.clone(),
            bases: Vec::new(),
            folder,
            resources: Resources::default(),
        })
    };
    scenarios.into_iter().map(loaded).collect()
}

/// Refuses the scenarios if they need a grant that is missing, as far as the files alone show.
pub fn check_policy(invocation: &Invocation, loaded: &[Loaded], grants: &Grants) -> Result<()> {
    let mut problems = Problems::new(invocation);
    loaded.iter().for_each(|each| problems.report(each.scenario.refusals(grants), &each.source));
    problems.unless_errors(Exit::Refused, "refused by policy; nothing was started").map(drop)
}

/// Shows every command that a scenario will run, as written but with secrets masked.
pub fn announce_commands(invocation: &Invocation, scenario: &Scenario) {
    if !scenario.commands.is_empty() {
        invocation.notify(Notice::RunsCommands(scenario));
    }
}

fn files_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let files = files_in(path).map_err(|error| Failure::io("read", path, &error))?;
    if files.is_empty() {
        return Err(Failure::error(format!("{} holds no *.chaos.yaml file", path.display()))
            .help("`squall new` writes one"));
    }
    Ok(files)
}
