//! Finds, reads and checks the scenario files of one call. All are checked before any is used.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use squall_core::diagnostic::{Diagnostic, Located, Severity, Source};
use squall_core::document::{MAX_FILE_BYTES, Node};
use squall_core::exit::Exit;
use squall_core::fault::{Registry, Resources};
use squall_core::policy::Grants;
use squall_core::scenario::{Override, Reader, Scenario};
use squall_core::words::{count, printable, suggest};

use crate::failure::{CommandResult, Failure};
use crate::flags::ScenarioFlags;
use crate::output;
use crate::scenario_file::ScenarioFile;

pub(crate) struct Loaded {
    pub(crate) scenario: Scenario,
    pub(crate) source: Rc<Source>,
    /// The files that it extends, which no report may replace.
    pub(crate) bases: Vec<PathBuf>,
    /// The file's folder, in which its services run.
    pub(crate) folder: PathBuf,
    /// What its faults may use that the scenario itself does not start.
    pub(crate) resources: Resources,
}

/// What has been printed, kept for the JSON output.
#[derive(Default)]
pub(crate) struct Shown {
    pub(crate) diagnostics: Vec<Located>,
}

impl Shown {
    pub(crate) fn show(&mut self, diagnostic: &Diagnostic, source: &Source) {
        output::notice(&format!("{}\n", diagnostic.render(source)));
        self.diagnostics.push(diagnostic.locate(source));
    }

    /// With `strict`, warnings are errors.
    pub(crate) fn show_all(
        &mut self,
        diagnostics: impl IntoIterator<Item = Diagnostic>,
        source: &Source,
        strict: bool,
    ) {
        for mut diagnostic in diagnostics {
            if strict {
                diagnostic.severity = Severity::Error;
            }
            self.show(&diagnostic, source);
        }
    }

    fn errors(&self) -> impl Iterator<Item = &Located> {
        self.diagnostics.iter().filter(|each| each.severity == Severity::Error)
    }

    pub(crate) fn unless_errors(self, exit: Exit, conclusion: &str) -> CommandResult<Self> {
        if self.errors().next().is_none() { Ok(self) } else { Err(self.failure(exit, conclusion)) }
    }

    pub(crate) fn failure(self, exit: Exit, conclusion: &str) -> Failure {
        let errors: Vec<String> = self.errors().map(Located::to_string).collect();
        let failure = Failure::new(exit, format!("{conclusion} ({})", count(errors.len() as u64, "problem")));
        // On stderr the problems stand above that line. JSON has to carry them itself.
        failure.with("error", errors.join("\n")).with("valid", false).with("diagnostics", self.diagnostics)
    }
}

/// Prints every problem. Fails if any is an error, or under `--strict` a warning.
pub(crate) fn load(flags: &ScenarioFlags) -> CommandResult<(Vec<Loaded>, Shown)> {
    let paths = flags.paths.iter().map(|path| files_at(path)).collect::<CommandResult<Vec<_>>>()?.concat();
    let mut files = paths.iter().map(|path| ScenarioFile::open(path)).collect::<CommandResult<Vec<_>>>()?;
    let bases: BTreeSet<PathBuf> = files.iter().flat_map(ScenarioFile::real_bases).collect();
    for base in files.extract_if(.., |file| file.is_only_a_base(&bases)) {
        let name = printable(&base.source.name);
        output::notice(&format!("note: {name} is no whole scenario, so it is used only as a base"));
    }
    check(files, flags)
}

fn check(files: Vec<ScenarioFile>, flags: &ScenarioFlags) -> CommandResult<(Vec<Loaded>, Shown)> {
    let registry = crate::kinds::registry();
    let mut shown = Shown::default();
    let exit = if files.iter().any(|file| file.exit == Exit::Refused) { Exit::Refused } else { Exit::Error };
    let mut loaded = Vec::new();
    let mut applied = Vec::new();
    for file in files {
        let bases: Vec<PathBuf> = file.real_bases().collect();
        let ScenarioFile { path, source, documents, found, .. } = file;
        let reading = reader(&registry, &flags.overrides).read_parsed(documents, &source, found);
        shown.show_all(reading.diagnostics, &source, flags.strict);
        applied.extend(reading.applied);
        let placed = place(reading.scenarios, &source, &path)?;
        loaded.extend(placed.into_iter().map(|each| Loaded { bases: bases.clone(), ..each }));
    }
    let shown = shown.unless_errors(exit, "not valid")?;
    if let Some((_, unused)) = flags.overrides.iter().enumerate().find(|(place, _)| !applied.contains(place))
    {
        let faults =
            loaded.iter().flat_map(|each| &each.scenario.outline.faults).map(|fault| fault.name.as_str());
        let name = unused.path.split('.').next().unwrap_or_default();
        return Err(Failure::error(format!("--set {}: there is no fault `{name}`", unused.path))
            .help(&suggest(name, faults)));
    }
    Ok((loaded, shown))
}

/// One file's good scenarios, and its problems. Prints nothing.
pub(crate) fn read_file(file: ScenarioFile) -> CommandResult<(Vec<Loaded>, Vec<Located>)> {
    let ScenarioFile { path, source, documents, found, .. } = file;
    let reading = reader(&crate::kinds::registry(), &[]).read_parsed(documents, &source, found);
    let problems = reading.diagnostics.iter().map(|each| each.locate(&source)).collect();
    Ok((place(reading.scenarios, &source, &path)?, problems))
}

/// A file without errors, for a command that writes it out again.
pub(crate) struct LoadedFile {
    pub(crate) loaded: Vec<Loaded>,
    pub(crate) source: Rc<Source>,
    /// One for each scenario, as written and merged with its bases.
    pub(crate) documents: Vec<Node>,
    pub(crate) bases: Vec<PathBuf>,
}

/// For a command that takes one file, and no folder.
pub(crate) fn load_file(path: &Path) -> CommandResult<LoadedFile> {
    if path.is_dir() {
        return Err(
            Failure::refused(format!("{} is a folder", path.display())).help("give one file at a time")
        );
    }
    let file = ScenarioFile::open(path)?;
    let source = file.source.clone();
    let documents = file.documents.clone();
    let bases = file.real_bases().collect();
    let (loaded, _) = check(vec![file], &ScenarioFlags::default())?;
    Ok(LoadedFile { loaded, source, documents, bases })
}

pub(crate) fn reader<'a>(registry: &'a Registry, overrides: &'a [Override]) -> Reader<'a> {
    Reader { registry, env: &crate::flags::scenario_variable, overrides, dialect: squall_compat::dialect }
}

pub(crate) fn place(
    scenarios: Vec<Scenario>,
    source: &Rc<Source>,
    path: &Path,
) -> CommandResult<Vec<Loaded>> {
    let own = folder_of(path)?;
    let loaded = |scenario: Scenario| {
        let folder = own.join(scenario.workdir.clone().unwrap_or_default());
        // With the dot, a file is not taken for a folder.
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

/// Refuses what the files alone show to need a grant.
pub(crate) fn check_policy(loaded: &[Loaded], grants: &Grants) -> CommandResult<()> {
    let mut shown = Shown::default();
    for each in loaded {
        each.scenario.refusals(grants).iter().for_each(|refusal| shown.show(refusal, &each.source));
    }
    shown.unless_errors(Exit::Refused, "refused by policy; nothing was started").map(drop)
}

/// Shows every command that a scenario will run, as it is written but for its secrets.
pub(crate) fn announce_commands(scenario: &Scenario) {
    if !scenario.commands.is_empty() {
        let lines = scenario.commands.iter().map(|(runner, command)| {
            format!(
                "\n  {runner}: {}",
                command.written().lines().map(printable).collect::<Vec<_>>().join("\n    ")
            )
        });
        output::notice(&format!(
            "{} runs these commands:{}",
            printable(&scenario.experiment.name),
            lines.collect::<String>()
        ));
    }
}

fn files_at(path: &Path) -> CommandResult<Vec<PathBuf>> {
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

/// A folder stands for its `*.chaos.yaml` files, or if it has none, for its other YAML files.
pub(crate) fn files_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files: Vec<PathBuf> =
        folder.read_dir()?.flatten().map(|entry| entry.path()).filter(|file| file.is_file()).collect();
    files.sort();
    let mut choices = [[".chaos.yaml", ".chaos.yml"], [".yaml", ".yml"]].into_iter().map(|endings| {
        let is_scenario = |file: &&PathBuf| {
            let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            !name.starts_with('.') && endings.iter().any(|ending| name.ends_with(ending))
        };
        files.iter().filter(is_scenario).cloned().collect::<Vec<_>>()
    });
    Ok(choices.find(|scenarios| !scenarios.is_empty()).unwrap_or_default())
}

pub(crate) fn read_source(path: &Path) -> CommandResult<Source> {
    let mut bytes = Vec::new();
    let name = path.display().to_string();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| Failure::io("read", path, &error))? > MAX_FILE_BYTES {
        return Err(Failure::error(format!("{name} is too large: the limit is 1 MiB"))
            .help("split it into several files"));
    }
    let text = decode_text(&bytes)
        .ok_or_else(|| Failure::error(format!("{name} is not UTF-8 text")).help("save it as UTF-8"))?;
    Ok(Source { name, text })
}

/// UTF-8, or UTF-16 with a byte-order mark, as Windows tools save it.
pub(crate) fn decode_text(bytes: &[u8]) -> Option<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
        (pairs, []) => {
            char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok()
        }
        _ => None,
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    // The YAML parser would take a NUL for the end of the file.
    text.filter(|text| !text.contains('\0'))
}

pub(crate) fn folder_of(file: &Path) -> CommandResult<PathBuf> {
    // A pipe, such as /dev/stdin, has no folder worth running in.
    let folder = file
        .parent()
        .filter(|folder| file.is_file() && !file.starts_with("/dev/stdin") && !folder.as_os_str().is_empty());
    let folder = folder.unwrap_or(Path::new("."));
    folder.canonicalize().map_err(|error| Failure::io("find", folder, &error))
}
