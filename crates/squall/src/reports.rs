//! Where a call's reports go. Every path is tried before the first fault starts.

use std::collections::HashSet;
use std::fs::{self, OpenOptions};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use squall_core::result::RunResult;
use tempfile::NamedTempFile;

use crate::failure::{CommandResult, Failure};

const LONGEST_FILE_STEM: usize = 60;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Reports")]
pub(crate) struct ReportFlags {
    /// The JSON report of a single scenario [default: report.json]
    #[arg(long, value_name = "PATH", conflicts_with = "out_dir")]
    pub(crate) out: Option<PathBuf>,
    /// The HTML report of a single scenario [default: beside the JSON report]
    #[arg(long, value_name = "PATH", conflicts_with = "out_dir")]
    pub(crate) html: Option<PathBuf>,
    /// Also write one JUnit XML file for all scenarios
    #[arg(long, value_name = "PATH")]
    pub(crate) junit: Option<PathBuf>,
    /// Also write one Markdown summary of all scenarios, for a pull request
    #[arg(long, value_name = "PATH")]
    pub(crate) markdown: Option<PathBuf>,
    /// The folder for NAME.json and NAME.html [default with several runs: reports]
    #[arg(long, value_name = "DIR")]
    pub(crate) out_dir: Option<PathBuf>,
}

pub(crate) struct Destination {
    pub(crate) json: PathBuf,
    pub(crate) html: PathBuf,
}

impl Destination {
    pub(crate) fn write(&self, result: &RunResult) -> CommandResult<()> {
        self.check_trust()?;
        let json = serde_json::to_string_pretty(result).map_err(|error| Failure::error(error.to_string()))?;
        write(&self.json, &(json + "\n"))?;
        write(&self.html, &squall_report::html(result))
    }

    /// Under `--untrusted`, a report replaces only another report.
    fn check_trust(&self) -> CommandResult<()> {
        check_untrusted(&self.json, "json", || crate::recorded::read(&self.json).is_ok())?;
        check_untrusted(&self.html, "html", || is_run_page(&head_of(&self.html)))
    }
}

/// Whether a file that begins like this is the HTML report of a run.
pub(crate) fn is_run_page(head: &str) -> bool {
    let verdicts = ["<title>Held: ", "<title>Violated: ", "<title>Inconclusive: "];
    head.starts_with("<!DOCTYPE html>") && verdicts.iter().any(|title| head.contains(title))
}

/// Under `--untrusted`, a file that is to be written must have the `ending`, and be new or an earlier one of its kind.
pub(crate) fn check_untrusted(
    path: &Path,
    ending: &str,
    is_ours: impl FnOnce() -> bool,
) -> CommandResult<()> {
    let problem = match path.symlink_metadata() {
        _ if !crate::flags::is_untrusted() || path == Path::new("/dev/null") => return Ok(()),
        _ if path.extension().is_none_or(|found| found != ending) => format!("does not end in .{ending}"),
        Ok(existing) if !(existing.is_file() && is_ours()) => "exists, and is not a report".to_owned(),
        _ => return Ok(()),
    };
    Err(Failure::refused(format!("{} {problem}", path.display()))
        .help(&format!("under --untrusted, name a new .{ending} file or one that Squall wrote")))
}

/// Empty if the file cannot be read.
pub(crate) fn head_of(path: &Path) -> String {
    let mut head = Vec::new();
    let _ = fs::File::open(path).and_then(|file| file.take(16 << 10).read_to_end(&mut head));
    String::from_utf8_lossy(&head).into_owned()
}

impl ReportFlags {
    /// `times` for each scenario name, in the order of the runs.
    pub(crate) fn destinations(
        &self,
        names: &[&str],
        times: usize,
        inputs: &[&Path],
    ) -> CommandResult<Vec<Destination>> {
        let destinations = self.paths(names, times);
        if let Some(folder) = self.folder(names.len() * times) {
            if self.out.is_some() || self.html.is_some() {
                let message =
                    format!("--out and --html name one file, but there are {} runs", destinations.len());
                return Err(Failure::refused(message).help("use --out-dir"));
            }
            fs::create_dir_all(&folder)
                .map_err(|error| Failure::io("make the report folder", &folder, &error))?;
        }
        destinations.iter().try_for_each(Destination::check_trust)?;
        if let Some(junit) = &self.junit {
            check_untrusted(junit, "xml", || head_of(junit).contains("<testsuite"))?;
        }
        self.markdown.iter().try_for_each(|markdown| check_untrusted(markdown, "md", || false))?;
        let own = destinations.iter().flat_map(|each| [&each.json, &each.html]);
        check(own.chain(&self.junit).chain(&self.markdown), inputs)?;
        Ok(destinations)
    }

    /// The files that tell of all runs together.
    pub(crate) fn summaries(&self) -> impl Iterator<Item = &Path> {
        self.junit.iter().chain(&self.markdown).map(PathBuf::as_path)
    }

    /// Removes the earlier reports from where those of these runs are to go. One that is among the `inputs` stays.
    pub(crate) fn remove_stale(&self, names: &[String], times: usize, inputs: &[PathBuf]) {
        let mut destinations = self.paths(&names.iter().map(String::as_str).collect::<Vec<_>>(), times);
        if self.out.is_some() || self.html.is_some() {
            destinations.extend(self.paths(&[], 1));
        }
        let own = destinations.iter().flat_map(|each| [&each.json, &each.html]).map(PathBuf::as_path);
        let inputs: HashSet<PathBuf> = inputs.iter().map(|input| identity(input)).collect();
        crate::stale::remove(own.chain(self.summaries()).filter(|path| !inputs.contains(&identity(path))));
    }

    /// `None` if there is one run, whose reports have paths of their own.
    fn folder(&self, runs: usize) -> Option<PathBuf> {
        self.out_dir.clone().or_else(|| (runs > 1).then(|| "reports".into()))
    }

    fn paths(&self, names: &[&str], times: usize) -> Vec<Destination> {
        let Some(folder) = self.folder(names.len() * times) else {
            let json = self.out.clone().unwrap_or_else(|| "report.json".into());
            let beside =
                if is_replaceable(&json) { json.with_extension("html") } else { "report.html".into() };
            return vec![Destination { html: self.html.clone().unwrap_or(beside), json }];
        };
        let mut stems: Vec<String> = Vec::new();
        for base in names.iter().map(|name| file_stem(name)) {
            let mut candidates =
                [base.clone()].into_iter().chain((2..).map(|number| format!("{base}-{number}")));
            stems.extend(candidates.find(|stem| !stems.iter().any(|taken| taken.eq_ignore_ascii_case(stem))));
        }
        if times > 1 {
            stems = stems
                .iter()
                .flat_map(|stem| (1..=times).map(move |run| format!("{stem}.run-{run}")))
                .collect();
        }
        let destination = |stem: &String| Destination {
            json: folder.join(format!("{stem}.json")),
            html: folder.join(format!("{stem}.html")),
        };
        stems.iter().map(destination).collect()
    }
}

/// Each path must be writable, and may not replace one of the `inputs` or another of the `paths`.
pub(crate) fn check<'a>(paths: impl IntoIterator<Item = &'a PathBuf>, inputs: &[&Path]) -> CommandResult<()> {
    let mut taken: HashSet<PathBuf> = inputs.iter().map(|input| identity(input)).collect();
    for path in paths {
        check_writable(path).map_err(|error| cannot_write(path, &error))?;
        let is_stream = path.metadata().is_ok_and(|existing| !existing.is_file());
        if !is_stream && !taken.insert(identity(path)) {
            let message = format!("the report {} would replace a scenario or another report", path.display());
            return Err(Failure::refused(message).help("give each its own path"));
        }
    }
    Ok(())
}

/// A scenario's name as a file name that stays inside its folder.
pub(crate) fn file_stem(name: &str) -> String {
    let safe = |c: char| if c.is_alphanumeric() || "-_.".contains(c) { c } else { '-' };
    let stem: String = name.chars().take(LONGEST_FILE_STEM).map(safe).collect();
    Some(stem.trim_matches(['.', '-'])).filter(|stem| !stem.is_empty()).unwrap_or("scenario").to_owned()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The same for two spellings of one file, whether or not it exists.
fn identity(path: &Path) -> PathBuf {
    let in_folder =
        || folder_of(path).canonicalize().map(|folder| folder.join(path.file_name().unwrap_or_default()));
    path.canonicalize().or_else(|_| in_folder()).unwrap_or_else(|_| path.to_owned())
}

/// False for a device, a pipe or a link, which are written through.
fn is_replaceable(path: &Path) -> bool {
    !path.symlink_metadata().is_ok_and(|existing| !existing.is_file())
}

fn check_writable(path: &Path) -> io::Result<()> {
    match path.metadata() {
        Ok(existing) if existing.is_file() || existing.is_dir() => {
            drop(OpenOptions::new().append(true).open(path)?)
        }
        Ok(_) => return Ok(()),
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        Err(_) if path.as_os_str().to_string_lossy().ends_with('/') => {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        Err(_) => _ = folder_of(path).metadata()?,
    }
    if is_replaceable(path) { draft_beside(path).map(drop) } else { Ok(()) }
}

fn draft_beside(path: &Path) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    if let Some(permissions) = squall_os::usual_permissions() {
        builder.permissions(permissions);
    }
    let draft = builder.prefix(".squall").tempfile_in(folder_of(path));
    // The crate's own message would name the draft.
    draft.map_err(|error| error.kind().into())
}

/// Replaces the file whole, so that a failure leaves no half of a report.
pub(crate) fn write(path: &Path, text: &str) -> CommandResult<()> {
    let written = if is_replaceable(path) {
        draft_beside(path).and_then(|draft| {
            draft.as_file().write_all(text.as_bytes())?;
            draft.persist(path).map(drop).map_err(|failed| failed.error)
        })
    } else {
        fs::write(path, text)
    };
    written.map_err(|error| cannot_write(path, &error))
}

fn cannot_write(path: &Path, error: &io::Error) -> Failure {
    Failure::io("write the report", path, error)
        .help("choose a file in a folder that exists and that you can write to")
}
